"""The duration of one new 1080p frame with `shipped:general` on a GPU. See docs/performance.md."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from framecast.media.colour import BT709, Colour
from framecast.models import load
from framecast.predict import predict_video
from framecast.predict.batching import choose_batch_shape
from framecast.predict.device_graph import DeviceGraph
from gpu_steps import DEVICE, WARMUP_STEPS, measure_peer, measure_step

HEIGHT, WIDTH, VIDEO_FRAMES = 1080, 1920, 300
SHAPE = choose_batch_shape(HEIGHT * WIDTH, targets_per_gap=1)


def build_batch_call(compiled: bool) -> Callable[[], object]:
    """A warmed-up batch of random frames, from YUV to YUV on the device."""
    model = load("shipped:general", DEVICE, "auto")
    graph = torch.compile(DeviceGraph(model.network, Colour(BT709)), fullgraph=True, disable=not compiled)
    frames_THW = torch.randint(256, (SHAPE.frame_count, HEIGHT * 3 // 2, WIDTH), dtype=torch.uint8, device=DEVICE)
    times_T = torch.arange(float(SHAPE.frame_count), device=DEVICE)
    target_times_U = times_T[1 : 1 + SHAPE.target_count] + 0.5

    def run_batch() -> object:
        with torch.no_grad(), torch.autocast(DEVICE.type, torch.bfloat16, model.precision == "bfloat16"):
            return graph(frames_THW, times_T, target_times_U)

    for _ in range(WARMUP_STEPS):
        run_batch()
    return run_batch


def write_panning_video(path: Path, frame_count: int) -> Path:
    noise = np.random.default_rng(0).integers(256, size=(HEIGHT // 16, WIDTH // 8, 3), dtype=np.uint8)
    texture = cv2.resize(noise, (WIDTH + 4 * frame_count, HEIGHT), interpolation=cv2.INTER_CUBIC)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "veryfast"})
        stream.width, stream.height = WIDTH, HEIGHT
        for left in range(0, 4 * frame_count, 4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(texture[:, left : left + WIDTH].copy(), "rgb24")))
        container.mux(stream.encode(None))
    return path


def measure_video_rate(video: Path, **options: object) -> float:
    """New frames a second, MP4 to MP4, including the model's load."""
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        result = predict_video(video, Path(directory, "out.mp4"), rate=2, **options)  # pyright: ignore
        print(*result.notes, sep="\n", end="\n" * bool(result.notes))
        return result.new_frames / (time.perf_counter() - start)


def print_predict_table(peer_command: str | None) -> None:
    print(f"{'1080p':<10}{'compiled':>10}{'wall ms':>10}{'GPU ms':>10}{'kernels':>10}{'peak GB':>10}")
    for compiled in (False, True):
        torch.cuda.reset_peak_memory_stats()
        *per_batch, peak_gb = measure_step(build_batch_call(compiled))
        values = [*(value / SHAPE.target_count for value in per_batch), peak_gb]
        print(f"{'a frame':<10}{compiled!s:>10}" + "".join(f"{value:>10.1f}" for value in values), flush=True)
    if peer_command:
        print(f"{'RIFE':<20}{measure_peer(peer_command, 'frame_1080p'):>10.1f}")
    with tempfile.TemporaryDirectory() as directory:
        video = write_panning_video(Path(directory, "in.mp4"), VIDEO_FRAMES)
        for hardware_codecs in (False, True):
            rate = measure_video_rate(video, hardware_codecs=hardware_codecs)
            print(f"MP4 to MP4, {hardware_codecs=}: {rate:.0f} new frames a second")
