"""`--hardware-codecs`. Where the machine lacks NVDEC or NVENC, this tests the fallback."""

import numpy as np
from framecast.predict.video import predict_video
from helpers import build_tiny_warp, generate_pan, read_video, save_images, save_model, write_video


def test_the_frames_and_times_match_those_of_the_software_codecs(tmp_path):
    model = save_model(build_tiny_warp(recipe="general"), tmp_path / "model")
    video = write_video(tmp_path / "in.mp4", generate_pan(3, 64, 160, 3) // 4, 25)
    results = [
        predict_video(video, tmp_path / f"{is_on}.mp4", model=model, rate=2, quality="high", hardware_codecs=is_on)
        for is_on in (False, True)
    ]
    (expected_THWC, expected_times, _), (actual_THWC, times, _) = (read_video(result.outputs[0]) for result in results)
    assert times == expected_times and np.abs(actual_THWC.astype(int) - expected_THWC).mean() < 2


def test_a_note_names_each_codec_that_stays_on_the_cpu(tmp_path):
    model = save_model(build_tiny_warp(recipe="general"), tmp_path / "model")
    images = save_images(tmp_path / "in", generate_pan(2, 32, 32, 3))
    notes = predict_video(images, tmp_path / "out.webm", model=model, rate=2, hardware_codecs=True).notes
    assert [note.split()[0] for note in notes] == ["NVENC", "NVDEC"]
