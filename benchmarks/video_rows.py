"""`predict` without the model: decoding, detecting cuts and repeats, converting and encoding."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from unittest.mock import patch

import av
import cv2
import numpy as np
from framecast.core.frames import FrameShape
from framecast.media.discovery import find_clips
from framecast.models.families import build_network
from framecast.models.serialization import serialize_network
from framecast.models.spec import ClipSpec
from framecast.models.warp.settings import WarpSettings
from framecast.models.windows import Segment, find_nearest_time
from framecast.predict.predictor import VideoPredictor
from framecast.predict.video import predict_video
from numpy.typing import NDArray
from timing import Row, measure_seconds

FRAMES = 100
_X264_OPTIONS = {"crf": "17", "preset": "veryfast", "bf": "0", "rc-lookahead": "3"}  # as `--quality standard`


def write_pan(path: str, frames: int, height: int, width: int) -> None:
    """Write a video of a panning texture."""
    noise_HWC = np.random.default_rng(0).integers(256, size=(height // 16, width // 8, 3), dtype=np.uint8)
    texture_HWC = cv2.resize(noise_HWC, (2 * width, height))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, _X264_OPTIONS)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        for index in range(frames):
            frame_HWC = np.roll(texture_HWC, 2 * index, 1)[:, :width].astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame_HWC, "rgb24")))
        container.mux(stream.encode(None))


def build_video_row(stack: ExitStack) -> Row:
    """Double 100 frames of 720p. BENCH_VIDEO may name a real video to use instead."""
    directory, runs = Path(stack.enter_context(tempfile.TemporaryDirectory())), count()
    if not (source := os.environ.get("BENCH_VIDEO")):
        write_pan(source := f"{directory}/in.mp4", FRAMES, 720, 1280)
    network = build_network(WarpSettings(), ClipSpec(FrameShape(64, 64, 3), 10, 5))
    for name, content in serialize_network(network, {}).items():
        (directory / name).write_bytes(content)

    def copy_nearest(_: object, segment: Segment, frames: dict[float, NDArray]) -> Iterator[tuple[float, NDArray]]:
        return ((time, frames[find_nearest_time(list(frames), time)][None]) for time in segment.target_times)

    stack.enter_context(patch.object(VideoPredictor, "_predict_colour", copy_nearest))
    return Row(
        lambda: measure_seconds(
            lambda: predict_video(source, directory / f"{next(runs)}.mp4", model=directory, rate=2)
        ),
        lambda: measure_seconds(lambda: sum(1 for _ in find_clips(source)[0].decode())),
    )
