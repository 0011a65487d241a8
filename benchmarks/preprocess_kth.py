"""Compare the CPU time of `framecast preprocess kth` with a loop that runs ffmpeg on each video.

    python benchmarks/preprocess_kth.py DIRECTORY

DIRECTORY holds KTH's AVI files. ffmpeg crops, resizes and writes raw grey frames; it does not validate the files, trim
them to 00sequences.txt, or compute checksums. CPU time includes all child processes, and depends less on the machine's
other load than wall time does.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from framecast.core.network_defaults import apply_network_defaults
from framecast.core.storage import resolve_location
from framecast.pipeline.cluster.start import open_ray_cluster
from framecast.preprocess.build import ShardDirectory
from framecast.preprocess.sources import parse_source

FFMPEG_FILTERS = "crop=120:120,scale=64:64:flags=area,format=gray"


def get_cpu_seconds() -> float:
    """User and system time of this process, its running descendants, and the children that they have waited for."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def print_duration(label: str) -> Iterator[None]:
    cpu_start, wall_start = get_cpu_seconds(), time.perf_counter()
    yield
    print(f"{label}: {get_cpu_seconds() - cpu_start:.1f} CPU s, {time.perf_counter() - wall_start:.1f} s", flush=True)


def run_ffmpeg(videos: list[Path], output_directory: Path) -> None:
    for video in videos:
        command = ["ffmpeg", "-nostdin", "-v", "error", "-threads", "1", "-i", video, "-filter_threads", "1"]
        command += ["-vf", FFMPEG_FILTERS, "-f", "rawvideo", output_directory / f"{video.stem}.raw"]
        subprocess.run(command, check=True)


def run_framecast(input_directory: Path, output_directory: Path) -> None:
    apply_network_defaults()
    with ExitStack() as stack:
        with print_duration("framecast, starting Ray"):
            stack.enter_context(open_ray_cluster())
        with print_duration("framecast, writing shards"):
            source = parse_source({"source": "kth", "input": str(input_directory)})
            manifest = ShardDirectory(source, resolve_location(str(output_directory))).build(lambda _: None)
    for name, split in manifest.splits.items():
        print(f"{name}: {split.frames:,} frames, fingerprint {manifest.compute_fingerprint(name)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    input_directory = parser.parse_args().directory
    if not (videos := sorted(input_directory.rglob("*.avi"))):
        parser.error(f"{input_directory} has no .avi files.")
    with tempfile.TemporaryDirectory() as output_directory, print_duration(f"ffmpeg, {len(videos)} videos"):
        run_ffmpeg(videos, Path(output_directory))
    with tempfile.TemporaryDirectory() as output_directory:
        run_framecast(input_directory, Path(output_directory, "shards"))


if __name__ == "__main__":
    main()
