"""Shards at scale: object storage, crops of large frames, size on disk, and one long video. See docs/performance.md."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from unittest.mock import patch

import psutil
import torch
from framecast.core.clips import Clips
from framecast.core.network_defaults import apply_network_defaults
from framecast.core.shard_files import ShardFiles, Span
from framecast.core.storage import resolve_location
from framecast.evaluate.tasks import parse_task
from framecast.pipeline.cluster.start import open_ray_cluster
from framecast.preprocess.build import ShardDirectory
from framecast.preprocess.sources import parse_source
from framecast.train.augmentation import SpatialAugmentation
from framecast.train.loader import Loader
from timing import measure_seconds
from video_rows import write_pan

BATCH, CROP = 8, (128, 128)


def build_shards(output_directory: Path, **settings: object) -> Clips:
    ShardDirectory(parse_source(settings), resolve_location(str(output_directory))).build(lambda _: None)
    return Clips(resolve_location(str(output_directory)), "train")


def measure_clip_rate(
    clips: Clips, task: str, augmentation: SpatialAugmentation, count: int, threads: int = 8
) -> float:
    """Clips per second, including the loader's start-up."""
    loader = Loader(clips, [[parse_task(task)]], BATCH, None, 1, augmentation, [0], slice(None))
    batches = loader.iterate_batches(range(count // BATCH), torch.device("cpu"), threads)
    return count / measure_seconds(lambda: sum(1 for _ in batches))


@contextmanager
def serve_slow_s3(directory: Path) -> Iterator[None]:
    command = [sys.executable, str(Path(__file__).with_name("slow_s3.py")), str(directory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        values = {"ENDPOINT_URL": server.stdout.readline().strip(), "DEFAULT_REGION": "us-east-1"}
        values |= {"ACCESS_KEY_ID": "bench", "SECRET_ACCESS_KEY": "bench", "EC2_METADATA_DISABLED": "true"}
        os.environ.update({f"AWS_{name}": value for name, value in values.items()}, XDG_CACHE_HOME=f"{directory}/cache")
        try:
            yield
        finally:
            server.terminate()


def benchmark_object_storage(directory: Path) -> None:
    """Uses as many frames as KTH's training split has."""
    with open_ray_cluster():
        build_shards(directory / "bucket/kth", source="smmnist", frames=100, train_sequences=1800, test_sequences=1)
    with serve_slow_s3(directory):
        for state, limit, count in (("with no cache", "0", 1024), ("cold", "20", 4096), ("warm", "20", 8192)):
            os.environ["FRAMECAST_CACHE_GIGABYTES"] = limit
            clips = Clips(resolve_location("s3://bucket/kth"), "train")
            speed = measure_clip_rate(clips, "predict-10-10", SpatialAugmentation("both"), count)
            print(f"S3, {state}: {speed:,.0f} clips a second", flush=True)
            while state == "cold" and len([*directory.glob("cache/**/*.tar")]) < len(clips.files.shards):
                with clips.files.cache_in_background():
                    time.sleep(5)


def benchmark_crops(name: str, clips: Clips) -> None:
    sizes, read = [], ShardFiles.read

    def read_and_count(files: ShardFiles, spans: Sequence[Span]) -> list[bytes]:
        sizes.extend(span.stop - span.start for span in spans)
        return read(files, spans)

    with patch.object(ShardFiles, "read", read_and_count):
        measure_clip_rate(clips, "sparse-1", SpatialAugmentation("both", CROP), 256)
    task = parse_task("sparse-1")
    used = 256 * (len(task.context_indices) + len(task.targets)) * prod(CROP) * 3
    raw = sum(int(length) * prod(clips.get_frame_shape(segment)) for segment, length in enumerate(clips.lengths))
    stored = sum(map(os.path.getsize, clips.files.paths))
    speed = measure_clip_rate(clips, "sparse-1", SpatialAugmentation("both", CROP), 2048)
    print(f"{name}: {stored / raw:.3f} of raw; crops read {sum(sizes) / used:.2f}x their bytes, {speed:,.0f} a second")


def benchmark_large_frames(directory: Path) -> None:
    """BENCH_VIDEO may name a real video to use instead of a panning texture."""
    if not (source := os.environ.get("BENCH_VIDEO")):
        write_pan(source := f"{directory}/1080p.mp4", 100, 1080, 1920)
    cases = [(size, quality) for size in ("max320", "native") for quality in (None, 65)]
    with open_ray_cluster():
        datasets = [
            build_shards(
                directory / f"{size}-{quality}", source="videos", input=source, size=size, jpeg_quality=quality
            )
            for size, quality in cases
        ]
    for (size, quality), clips in zip(cases, datasets, strict=True):
        benchmark_crops(f"{size}, {f'jpeg_quality={quality}' if quality else 'lossless'}", clips)


def benchmark_long_video(directory: Path) -> None:
    for frames in (2000, 8000):
        write_pan(source := f"{directory}/{frames}.mp4", frames, 360, 640)
        with open_ray_cluster():
            psutil.cpu_percent()
            seconds = measure_seconds(
                lambda: build_shards(Path(f"{source}-shards"), source="videos", input=source, size="max320")
            )
            cpu_usage = psutil.cpu_percent()
        clips = Clips(resolve_location(f"{source}-shards"), "train")
        speed = measure_clip_rate(clips, "sparse-1", SpatialAugmentation("both", CROP), 2048)
        print(
            f"One video of {frames:,} frames: {seconds:.1f} s, cores {cpu_usage:.0f}% busy; {speed:,.0f} crops a second"
        )


if __name__ == "__main__":
    apply_network_defaults()
    torch.set_num_threads(1)
    benchmarks = {
        "object_storage": benchmark_object_storage,
        "large_frames": benchmark_large_frames,
        "long_video": benchmark_long_video,
    }
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as temp_directory:
            benchmarks[name](Path(temp_directory))
