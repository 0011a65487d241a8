"""The shard format: WebDataset tars, an index beside each, and `manifest.json`."""

import hashlib
import io
import json
import tarfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from upath import UPath

from .errors import UserError, require, require_format
from .frames import FrameShape
from .storage import read_json
from .tiles import TILE_RANGE_BYTES, Codec, get_tile_range
from .values import ValueRange

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
SPLITS = ("train", "val", "test")
_NPY_HEADER_BYTES = 128  # of any array with four axes


class Shard(BaseModel):
    path: str
    samples: int
    frames: int
    sha256: str
    index_sha256: str | None = None  # versions 1 and 2 have none


class Split(BaseModel):
    shards: list[Shard]
    samples: int
    frames: int
    sources: list[str] = []  # version 1 has none


class SourceIssue(BaseModel):
    source: str
    reason: str


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    frame: FrameShape | None  # None if the frames are of several sizes
    range: ValueRange | None = None  # None for 8-bit frames
    action_size: int | None = None  # the length of each frame's action; None unless every sample has actions
    flips: str  # the flip augmentations that are valid for this data
    splits: dict[str, Split]
    skipped: list[SourceIssue]
    damaged: list[SourceIssue]
    notes: list[str]

    def compute_fingerprint(self, split: str) -> str:
        return hashlib.sha256("".join(shard.sha256 for shard in self.splits[split].shards).encode()).hexdigest()


def read_manifest(directory: UPath) -> Manifest:
    require(directory.exists(), f"The shard directory {directory} does not exist.")
    if not (directory / MANIFEST).exists():
        is_run_directory = (directory / "shards" / MANIFEST).exists()
        hint = (
            f"Did you mean {directory / 'shards'}?"
            if is_run_directory
            else "Make shards, or finish them, with `framecast preprocess`."
        )
        raise UserError(f"{directory} has no {MANIFEST}. {hint}")
    values = read_json(directory / MANIFEST)
    try:
        if isinstance(values, dict) and "format_version" in values:
            require_format(values["format_version"], FORMAT_VERSION, str(directory))
        return Manifest.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{directory / MANIFEST} is not a framecast manifest.") from error


class Sample(NamedTuple):
    """Consecutive frames of one source: the content of `KEY.json`."""

    source: str
    first_frame: int
    times: list[float]  # seconds
    interval: float  # the source's median frame interval in seconds, which is the models' unit of time
    continues: bool  # whether it directly follows the previous sample, so that a clip may span both


class IndexEntry(NamedTuple):
    sample: Sample
    frame: FrameShape
    offset: int  # in the tar: of the first pixel, or of the TIFF
    dtype: str = "uint8"
    codec: Codec | None = None  # of the TIFF's tiles
    tiles: int = 0  # in the tar: of the table of the tiles' byte ranges
    actions: int = 0  # in the tar: of the float32 actions `[T,A]`, if it has them


def get_index_location(tar: UPath) -> UPath:
    return tar.with_suffix(".index.json")


def read_index(directory: UPath, shard: Shard) -> list[IndexEntry]:
    """Read and check a shard's index: by its checksum, or in formats 1 and 2, which have none, by its offsets."""
    tar = directory / shard.path
    location = get_index_location(tar)
    content, advice = location.read_bytes(), "Copy or preprocess it again."
    require(
        shard.index_sha256 in (None, hashlib.sha256(content).hexdigest()),
        f"{location} is damaged: its checksum differs from the manifest's. {advice}",
    )
    try:
        entries = [
            IndexEntry(**entry | {"sample": Sample(**entry["sample"]), "frame": FrameShape(*entry["frame"])})
            for entry in json.loads(content)["samples"]
        ]
        is_trusted = shard.index_sha256 is not None or _has_expected_offsets(tar, entries)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{location} is damaged: it is not a shard index. {advice}") from error
    if not is_trusted:  # another program may lay out a valid tar differently, so the tar's headers decide
        try:
            actual_entries = rebuild_index(tar)
        except (tarfile.TarError, ValueError, KeyError) as error:
            raise UserError(f"{tar} is damaged or cut off. {advice}") from error
        require(
            entries == actual_entries, f"{location} is damaged: its offsets differ from those in {shard.path}. {advice}"
        )
    return entries


def _has_expected_offsets(tar: UPath, entries: list[IndexEntry]) -> bool:
    """Whether the offsets follow from the members' sizes in ShardWriter's layout. Reads at most 6 bytes of `tar`."""

    def pad_to_block(size: int) -> int:
        return size + -size % tarfile.BLOCKSIZE

    if not entries:
        return False
    # Format 1 stores each sample's JSON member after its frames, and later formats store it before them.
    is_json_last = entries[0].offset == tarfile.BLOCKSIZE + _NPY_HEADER_BYTES
    member_start = array_start = 0
    for entry in entries:
        json_member_bytes = tarfile.BLOCKSIZE + pad_to_block(len(json.dumps(entry.sample._asdict())))
        frames_start = member_start + tarfile.BLOCKSIZE + (0 if is_json_last else json_member_bytes)
        if entry.codec:
            # The index lacks the TIFF's size, so the next entry's offset is what checks `entry.tiles`.
            is_aligned = entry.tiles % tarfile.BLOCKSIZE == _NPY_HEADER_BYTES
            is_expected = is_aligned and frames_start == entry.offset < entry.tiles
            tile_count = prod(len(get_tile_range(0, side)) for side in entry.frame[:2])
            array_start, bytes_per_frame = entry.tiles, TILE_RANGE_BYTES * tile_count
        else:
            is_expected = entry.offset == frames_start + _NPY_HEADER_BYTES
            array_start, bytes_per_frame = entry.offset, prod(entry.frame) * np.dtype(entry.dtype).itemsize
        if not is_expected:
            return False
        array_stop = array_start + len(entry.sample.times) * bytes_per_frame
        member_start = pad_to_block(array_stop) + (json_member_bytes if is_json_last else 0)
    # No entry follows the last one, so check that its array has an NPY header.
    header_start = array_start - _NPY_HEADER_BYTES
    return tar.fs.cat_file(tar.path, header_start, header_start + len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def rebuild_index(tar: UPath) -> list[IndexEntry]:
    """Derive the index from the headers of the tar's members."""
    with tar.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
        members = {member.name: member for member in archive}
        keys = [name.removesuffix(".json") for name in members if name.endswith(".json")]
        return [_rebuild_entry(archive, members, key) for key in keys]


def _rebuild_entry(archive: tarfile.TarFile, members: dict[str, tarfile.TarInfo], key: str) -> IndexEntry:
    def open_member(extension: str) -> IO[bytes]:
        file = archive.extractfile(members[f"{key}.{extension}"])
        assert file
        return file

    def locate_array(extension: str) -> tuple[int, tuple[int, ...], np.dtype]:
        npy.read_magic(file := open_member(extension))
        shape, _, dtype = npy.read_array_header_1_0(file)
        return members[f"{key}.{extension}"].offset_data + file.tell(), shape, dtype

    sample = Sample(**json.load(open_member("json")))
    actions_offset = locate_array("actions.npy")[0] if f"{key}.actions.npy" in members else 0
    if f"{key}.npy" in members:
        offset, shape, dtype = locate_array("npy")
        return IndexEntry(sample, FrameShape(*shape[1:]), offset, dtype.name, actions=actions_offset)
    import tifffile

    with tifffile.TiffFile(open_member("tiff"), name=key) as tiff:
        page = tiff.pages.first
        frame = FrameShape(page.imagelength, page.imagewidth, page.samplesperpixel)
        codec = "jpeg" if page.compression == tifffile.COMPRESSION.JPEG else "zstd"
        offset, table_offset = members[f"{key}.tiff"].offset_data, locate_array("tiles.npy")[0]
        return IndexEntry(sample, frame, offset, np.dtype(page.dtype).name, codec, table_offset, actions_offset)


def verify_shards(directory: UPath, manifest: Manifest, splits: Iterable[str] = SPLITS) -> None:
    """Read every byte of each shard and index, and raise UserError with a line for each shard that is damaged."""

    def describe_damage(shard: Shard) -> str | None:
        try:
            with (directory / shard.path).open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()  # pyright: ignore[reportArgumentType]
            if checksum != shard.sha256:
                return f"{shard.path}: its checksum differs from the manifest's"
            entries = read_index(directory, shard)
        except FileNotFoundError:
            return f"{shard.path}: it is missing, or its index is missing"
        except UserError:
            return f"{shard.path}: its index is damaged, or is another shard's"
        # An index without a checksum is compared with the tar, which has just been verified.
        if shard.index_sha256 is None and entries != rebuild_index(directory / shard.path):
            return f"{shard.path}: its index is damaged, or is another shard's"
        return None

    with ThreadPoolExecutor(8) as pool:
        descriptions = pool.map(describe_damage, (shard for split in splits for shard in manifest.splits[split].shards))
        lines = [line for line in descriptions if line]
    require(not lines, "\n  ".join([f"{directory} is damaged. Copy or preprocess it again.", *lines]))


def read_shard_sequentially(tar: UPath) -> Iterator[tuple[Sample, NDArray]]:
    """Yield each sample and its frames `[T,H,W,C]` through webdataset, without the index."""
    import tifffile
    from webdataset.tariterators import group_by_keys, tar_file_expander

    with tar.open("rb") as stream:
        for members in group_by_keys(tar_file_expander([{"url": str(tar), "stream": stream}])):
            decode, extension = (np.load, "npy") if "npy" in members else (tifffile.imread, "tiff")
            yield Sample(**json.loads(members["json"])), decode(io.BytesIO(members[extension]))
