"""Loading clips and preprocessing, on generated files of the datasets' sizes."""

import os
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from framecast.core.clips import Clips
from framecast.core.network_defaults import apply_network_defaults
from framecast.core.storage import resolve_location
from framecast.evaluate.tasks import parse_task
from framecast.pipeline.cluster.start import open_ray_cluster
from framecast.preprocess.build import ShardDirectory
from framecast.preprocess.sources import parse_source
from timing import Row, measure_seconds

CLIPS, DRIVES, DRIVE_FRAMES = 1024, 8, 60


def _create_temp_directory(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _build_shards(output_directory: Path, **settings: object) -> None:
    ShardDirectory(parse_source(settings), resolve_location(str(output_directory))).build(lambda _: None)


def build_loader_row(stack: ExitStack) -> Row:
    """Load 1,024 clips of 20 grey 64x64 frames (the size of KTH), with shuffling, flips and conversion, on one core."""
    import torch
    from framecast.train.augmentation import SpatialAugmentation
    from framecast.train.loader import Loader

    apply_network_defaults()
    torch.set_num_threads(1)
    shards = _create_temp_directory(stack) / "shards"
    with open_ray_cluster():
        _build_shards(shards, source="smmnist", frames=100, train_sequences=200, val_sequences=1, test_sequences=1)
    clips, masks = Clips(resolve_location(str(shards)), "train"), [[parse_task("predict-10-10")]]
    clip_loader = Loader(clips, masks, 8, None, 1, SpatialAugmentation("both"), [0], slice(None))
    batches = clip_loader.iterate_batches(range(10**9), torch.device("cpu"))

    def read_raw_clips() -> None:
        with next(shards.glob("train-*.tar")).open("rb", 0) as file:
            for _ in range(CLIPS):
                file.seek(0)
                np.divide(np.frombuffer(file.read(20 * 64 * 64), np.uint8), np.float32(255))

    return Row(
        lambda: measure_seconds(lambda: [len(next(batches)) for _ in range(CLIPS // 8)]),
        lambda: measure_seconds(read_raw_clips),
    )


def _load_kitti_pngs() -> list[bytes]:
    """Real frames from the directory BENCH_KITTI, or else generated ones that take about as long to decode."""
    if directory := os.environ.get("BENCH_KITTI"):
        return [path.read_bytes() for path in sorted(Path(directory).rglob("*.png"))[:DRIVE_FRAMES]]
    rng = np.random.default_rng(0)
    smooth_HWC = cv2.resize(rng.uniform(20, 235, (24, 80, 3)), (1242, 375))
    noisy = (smooth_HWC + rng.integers(-4, 5, smooth_HWC.shape) for _ in range(4))
    return [
        cv2.imencode(".png", frame.astype(np.uint8), [cv2.IMWRITE_PNG_COMPRESSION, 3])[1].tobytes() for frame in noisy
    ]


def build_preprocess_row(stack: ExitStack) -> Row:
    """480 PNGs of 1242x375 to 128x128 shards, on a Ray that is already running."""
    apply_network_defaults()
    directory, pngs, runs = _create_temp_directory(stack), _load_kitti_pngs(), count()
    for drive in range(DRIVES):
        frames = directory / f"kitti/2011_09_26_drive_{drive:04d}_sync/image_02/data"
        frames.mkdir(parents=True)
        for index in range(DRIVE_FRAMES):
            (frames / f"{index:010d}.png").write_bytes(pngs[index % len(pngs)])
    stack.enter_context(open_ray_cluster())

    def measure_floor() -> float:
        decoding = measure_seconds(
            lambda: [cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB) for png in pngs]
        )
        return decoding / len(pngs) * DRIVES * DRIVE_FRAMES / len(os.sched_getaffinity(0))

    return Row(
        lambda: measure_seconds(
            lambda: _build_shards(directory / str(next(runs)), source="kitti", input=f"{directory}/kitti")
        ),
        measure_floor,
    )
