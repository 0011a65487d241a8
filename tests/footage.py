"""Helpers that write input files whose frames encode their own numbers, and that read shards back."""

import io
import zipfile
from collections import defaultdict
from fractions import Fraction

import av
import cv2
import numpy as np
import tifffile
import webdataset
from framecast.core.shards import read_manifest
from framecast.media.discovery import find_clips
from framecast.media.reader import Reader
from framecast.preprocess.sources import parse_source
from helpers import build_shards, generate_noise

BITS = 8
ALL_TRAIN = {"val_fraction": 0, "test_fraction": 0}


def build_numbered_frame(number, side=64):
    """An RGB frame with its number in binary stripes, which survive compression and resizing."""
    stripes = np.repeat([200 * (number >> bit & 1) + 30 for bit in range(BITS)], side // BITS)
    return np.broadcast_to(stripes.astype(np.uint8)[None, :, None], (side, side, 3)).copy()


def decode_frame_numbers(frames):
    stripe_means = frames[:, frames.shape[1] // 2, :, 0].reshape(len(frames), BITS, -1).mean(2)
    return ((stripe_means > 128) @ (1 << np.arange(BITS))).tolist()


def generate_shot(seed, count=40, height=48, width=64):
    """One shot of a camera that pans along a smooth path over a blurred noise image."""
    random = np.random.default_rng(seed)
    picture = cv2.resize(generate_noise(height // 6, width // 6, 3, seed=seed), (2 * width, 2 * height), None, 0, 0, 2)
    phases, frequencies = random.uniform(0, 7, 2), random.uniform(0.05, 0.15, 2)
    corners = (0.5 + 0.49 * np.sin(phases + frequencies * np.arange(count)[:, None])) * (height, width)
    return np.stack([picture[top : top + height, left : left + width] for top, left in corners.astype(int)])


def write_video(
    path, frames, codec="libx264", ticks=None, options=None, prepare=lambda stream: None, rate=25, **container
):
    """`frames` may be a count. `ticks` are their times in frame intervals."""
    frames = [build_numbered_frame(number % 256) for number in range(frames)] if isinstance(frames, int) else frames
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=container) as file:
        stream = file.add_stream(codec, rate=rate, options=options or {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        prepare(stream)
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1])


def read_frames(path, **options):
    """The `Reader` that `predict` uses, and all of its frames."""
    [source] = find_clips(str(path))
    reader = Reader(source, path.name, **options)
    return reader, list(reader.iterate_frames())


def write_zip(path, directory):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(directory.rglob("*"), reverse=True):
            archive.write(file, file.relative_to(directory))
    return path


class StoredShards:
    """A shard directory, read with the webdataset library alone."""

    def __init__(self, directory):
        self.directory, self.manifest, self.samples = directory, read_manifest(directory), defaultdict(list)
        for split, content in self.manifest.splits.items():
            if content.shards:
                tars = [str(directory / shard.path) for shard in content.shards]
                for sample in webdataset.WebDataset(tars, shardshuffle=False).decode():
                    frames = sample["npy"] if "npy" in sample else tifffile.imread(io.BytesIO(sample["tiff"]))
                    self.samples[sample["json"]["source"]].append(sample["json"] | {"split": split, "npy": frames})
        self.skipped = {problem.source: problem.reason for problem in self.manifest.skipped}
        self.damaged = {problem.source: problem.reason for problem in self.manifest.damaged}

    def frames(self, source):
        return np.concatenate([sample["npy"] for sample in self.samples[source]])

    def times(self, source):
        return [time for sample in self.samples[source] for time in sample["times"]]

    def list_segments(self, source):
        """Each segment's split, first frame and length."""
        segments = []
        for sample in self.samples[source]:
            if not sample["continues"]:
                segments.append((sample["split"], sample["first_frame"], 0))
            segments[-1] = (*segments[-1][:2], segments[-1][2] + len(sample["npy"]))
        return segments

    def sources(self, split):
        return sorted(name for name, samples in self.samples.items() if samples[0]["split"] == split)

    def list_checksums(self):
        return [shard.sha256 for split in self.manifest.splits.values() for shard in split.shards]


def run_preprocess(source, input_path, out, **settings):
    return StoredShards(build_shards(parse_source({"source": source, "input": str(input_path), **settings}), out))
