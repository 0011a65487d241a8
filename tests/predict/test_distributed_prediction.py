"""`predict` on Ray workers gives the output of one process."""

from contextlib import nullcontext

import numpy as np
import pytest
from framecast.pipeline.cluster.placement import plan_worker_pool
from framecast.predict import distributed, predict_each, predict_video
from helpers import build_tiny_network, generate_pan, read_images, read_video, save_images, save_model, write_video

pytestmark = pytest.mark.slow
FRAMES = generate_pan(24, 32, 32, 3)


@pytest.fixture
def options(cluster, tmp_path):
    return {"model": save_model(build_tiny_network(), tmp_path / "model"), "rate": 2, "precision": "float32"}


def start_two_workers(_):
    return nullcontext(plan_worker_pool(2, "workers"))


def test_segments_on_workers_give_the_same_samples(options, tmp_path, monkeypatch):
    video = save_images(tmp_path / "in", np.concatenate([FRAMES[:9] // 4, 255 - FRAMES[9:] // 4]))
    expected = predict_video(video, tmp_path / "expected", samples=2, **options)
    monkeypatch.setattr(distributed, "_MAX_JOB_TARGETS", 3)
    monkeypatch.setattr("framecast.models.sampler.Sampler.run", None)  # in this process only
    actual = predict_video(video, tmp_path / "actual", samples=2, start_workers=start_two_workers, **options)
    assert actual[1:] == expected[1:] and actual.repeated
    assert np.array_equal(*([*map(read_images, result.outputs)] for result in (actual, expected)))


def test_files_on_workers_give_the_same_frames_despite_a_bad_one(options, directory, tmp_path, monkeypatch):
    for name in ("a.mp4", "c.mp4"):
        write_video(directory / name, FRAMES[:6], 25)
    (directory / "b.mp4").write_bytes(b"not a video")
    expected = predict_video(directory / "c.mp4", tmp_path / "expected.mp4", quality="lossless", **options)
    monkeypatch.setattr("framecast.models.sampler.Sampler.run", None)
    outcomes = [
        *predict_each(directory, tmp_path / "out", quality="lossless", start_workers=start_two_workers, **options)
    ]
    assert [bool(outcome.error) for outcome in outcomes] == [False, True, False]
    assert np.array_equal(read_video(tmp_path / "out/c.mp4")[0], read_video(expected.outputs[0])[0])
