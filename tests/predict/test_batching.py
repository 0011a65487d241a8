"""The batched path that `predict` takes on a GPU. Without one, the same code runs on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from av.video.reformatter import VideoReformatter
from framecast.media.colour import BT601, BT709, FULL_RANGE, Colour, convert_from_rgb, convert_to_rgb
from framecast.models import load
from framecast.predict import batching
from framecast.predict.device_colour import convert_rgb_to_yuv, convert_yuv_to_rgb
from framecast.predict.device_graph import DeviceGraph
from framecast.predict.video import predict_video
from helpers import build_tiny_warp, generate_pan, read_images, read_video, save_images, save_model, write_video
from operator_log import OperatorLog

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAN = generate_pan(12, 32, 48, 3)
CLIPS = {
    "colour": PAN,
    "grey": PAN[..., :1].repeat(3, 3),
    "constant channel": PAN * np.uint8([1, 0, 1]),
    "scene cut": np.concatenate([PAN[:6] // 4, 255 - PAN[6:] // 4]),
}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    network = build_tiny_warp(recipe="general")
    return save_model(network, tmp_path_factory.mktemp("batching") / "model")


@pytest.fixture
def predict_both_ways(model_directory, monkeypatch, tmp_path):
    """Returns the results without and with batches, and the number of batches."""
    calls, forward = [], DeviceGraph.forward

    def predict(video, suffix="", **options):
        options |= {"model": model_directory, "precision": "float32"}
        expected = predict_video(video, tmp_path / f"expected{suffix}", device="cpu", **options)
        monkeypatch.setattr(batching, "BATCHED_DEVICE_TYPES", (DEVICE,))
        monkeypatch.setattr(batching, "_MAX_BATCH_SIZE", 4)
        return expected, predict_video(video, tmp_path / f"actual{suffix}", device=DEVICE, **options), len(calls)

    monkeypatch.setattr(DeviceGraph, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    return predict


def compute_max_difference(first, second):
    return np.abs(first.astype(int) - second).max()


@pytest.mark.parametrize(
    ("clip", "options"),
    [*((clip, {"rate": 2}) for clip in CLIPS), ("colour", {"rate": 3.5}), ("colour", {"fill": "2,7-8"})],
    ids=str,
)
def test_batches_give_the_frames_of_single_predictions(clip, options, predict_both_ways, tmp_path):
    expected, actual, batch_count = predict_both_ways(save_images(tmp_path / "in", CLIPS[clip]), **options)
    assert batch_count and actual[1:] == expected[1:] and bool(actual.repeated) == (clip == "scene cut")
    assert compute_max_difference(*(read_images(result.outputs[0]) for result in (expected, actual))) <= 1


def test_a_video_file_is_converted_on_the_device(predict_both_ways, tmp_path):
    video = write_video(tmp_path / "in.mp4", PAN // 4 + np.uint8([40, 90, 130]), 25)
    expected, actual, batch_count = predict_both_ways(video, ".mp4", rate=2, quality="lossless", cuts=False)
    expected_THWC, actual_THWC = (read_video(result.outputs[0])[0].astype(float) for result in (expected, actual))
    assert batch_count == 3 and (expected_THWC[::2] == actual_THWC[::2]).all()
    assert 0 < np.abs(expected_THWC - actual_THWC).mean() < 1 and abs((expected_THWC - actual_THWC).mean()) < 0.1


def test_a_failing_graph_falls_back_with_one_note(predict_both_ways, monkeypatch, tmp_path):
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(DeviceGraph, "forward", run_out_of_memory)
    expected, actual, _ = predict_both_ways(save_images(tmp_path / "in", PAN), rate=8)
    assert actual.notes == ["Prediction continued without batches, which is slower: out of memory"]
    assert actual.new_frames == expected.new_frames
    assert compute_max_difference(*(read_images(result.outputs[0]) for result in (expected, actual))) <= 1


@pytest.mark.parametrize("colour", [Colour(BT601), Colour(BT709), Colour(BT709, FULL_RANGE), Colour(9)], ids=str)
def test_colour_conversion_matches_ffmpeg(colour):
    rows, columns = np.indices((64, 96))
    pixels_HWC = np.uint8(127 + 100 * np.sin(np.dstack([rows, columns, rows - columns]) / 12))
    frame = convert_from_rgb(VideoReformatter(), pixels_HWC, "yuv420p", colour)
    packed_HW = convert_rgb_to_yuv(torch.from_numpy(pixels_HWC).permute(2, 0, 1)[None], colour)[0].numpy()
    assert compute_max_difference(packed_HW, frame.to_ndarray()) <= 2
    errors_HWC = convert_yuv_to_rgb(torch.from_numpy(frame.to_ndarray())[None], colour)[0].permute(1, 2, 0).numpy()
    errors_HWC = errors_HWC.astype(float) - convert_to_rgb(VideoReformatter(), frame, False)
    assert np.abs(errors_HWC).mean() < 0.5 and abs(errors_HWC.mean()) < 0.1


def test_interpolate_matches_predict_on_downscaled_frames():
    model = load("shipped:general", "cpu")
    model.network.settings = replace(model.network.settings, motion_pixels=3)
    frames_THWC = generate_pan(4, 64, 100, 3)
    with torch.no_grad():
        frames_1TCHW = torch.from_numpy(frames_THWC).permute(0, 3, 1, 2)[None] / 255
        actual = model.network.interpolate(frames_1TCHW, torch.arange(4.0)[None], torch.tensor([[1.5]]))
    errors_HWC = actual[0].permute(1, 2, 0).clamp(0, 1).numpy() - model.predict(frames_THWC, range(4), [1.5])[0, 0]
    assert np.abs(errors_HWC).mean() < 0.5 / 255


@pytest.mark.slow
def test_a_1080p_batch_is_one_graph_with_under_400_operators_a_frame():
    """Each operator that is not a view launches about one kernel, and compiling only fuses them."""
    graph = DeviceGraph(load("shipped:general", "cpu").network, Colour(BT709)).to("meta")
    shape, graphs = batching.choose_batch_shape(1080 * 1920, 1), []
    arguments = [torch.empty(shape.frame_count, 1620, 1920, dtype=torch.uint8, device="meta")]
    arguments += [torch.empty(count, device="meta") for count in shape]
    with torch.no_grad():
        with OperatorLog() as log:
            output, _ = graph(*arguments)
        torch.compile(graph, fullgraph=True, backend=lambda traced, _: graphs.append(traced) or traced)(*arguments)
    operator_count = sum(not operator.is_view for operator, _ in log.calls)
    assert output.shape == (8, 1620, 1920) and len(graphs) == 1 and not log.host_operators
    assert 100 < operator_count / shape.target_count < 400
