"""Which inputs the `videos` source stores, and how it assigns their splits."""

import json

import numpy as np
import pytest
from footage import (
    ALL_TRAIN,
    build_numbered_frame,
    decode_frame_numbers,
    generate_shot,
    run_preprocess,
    write_image,
    write_video,
    write_zip,
)
from framecast.core.errors import UserError
from helpers import generate_noise

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


def test_sources_are_split_by_seed_in_a_directory_or_a_zip(directory, store, tmp_path):
    for index in range(20):
        np.save(directory / f"{index}.npy", generate_noise(2, 8, 8, seed=index))
    stored = store()
    assert [len(stored.sources(split)) for split in ("train", "val", "test")] == [16, 2, 2]
    assert store("other", seed=1).sources("test") != stored.sources("test")
    assert len(run_preprocess("videos", write_zip(tmp_path / "all.zip", directory), tmp_path / "zipped").samples) == 20


def test_sources_too_short_to_score_are_not_held_out(directory, store):
    for index in range(12):
        np.save(directory / f"{index}.npy", generate_noise(20 if index < 3 else 2, 8, 8, seed=index))
    stored = store()
    held_out = {*stored.sources("val"), *stored.sources("test")}
    assert len(held_out) == 2 and held_out < {"0.npy", "1.npy", "2.npy"}


def test_too_few_sources_are_divided_in_time(directory, store):
    write_video(directory / "long.mp4", 250)
    write_video(directory / "short.mp4", list(generate_shot(0, 30)))
    stored = store()
    assert stored.list_segments("long.mp4") == [("train", 0, 180), ("val", 190, 25), ("test", 225, 25)]
    assert decode_frame_numbers(stored.frames("long.mp4")) == [*range(180), *range(190, 215), *range(225, 250)]
    assert stored.list_segments("short.mp4") == [("train", 0, 30)] and "divided in time" in stored.manifest.notes[0]


def test_changed_input_is_rejected_and_shards_inside_the_input_are_ignored(directory, store):
    write_video(directory / "a.mp4", 3)
    store("in/shards")
    write_image(directory / "shards/contact-sheet.png", build_numbered_frame(0))
    assert list(store("in/shards").samples) == ["a.mp4"]
    write_video(directory / "b.mp4", 3)
    with pytest.raises(UserError, match=r"data\.input_files: was 1 files.*now 2 files"):
        store("in/shards")


def test_photos_true_stores_single_images_in_train(directory, store):
    photo = generate_noise(70, 80, 3)
    write_video(directory / "clip.mp4", 60)
    write_image(directory / "meadow.png", photo)
    assert list(store("without", size="native").skipped) == ["meadow.png"]
    stored = store(size="native", photos=True)
    assert not stored.skipped and np.array_equal(stored.frames("meadow.png"), [photo, photo])
    assert {sample["split"] for sample in stored.samples["meadow.png"]} == {"train"}


def test_shards_from_before_a_setting_existed_count_as_having_its_default(directory, store, tmp_path):
    write_video(directory / "clip.mp4", 12)
    store(**ALL_TRAIN)
    path = tmp_path / "out/manifest.json"
    manifest = json.loads(path.read_bytes())
    del manifest["settings"]["photos"]
    path.write_text(json.dumps(manifest))
    assert "photos" not in store(**ALL_TRAIN).manifest.settings
    with pytest.raises(UserError, match=r"data\.photos"):
        store(photos=True, **ALL_TRAIN)
