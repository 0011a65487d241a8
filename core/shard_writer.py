"""Writing shards with webdataset, and the index beside each."""

import hashlib
import io
import json
import sys
import tarfile
from contextlib import ExitStack
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from .frames import is_picture
from .shards import Sample, Shard, get_index_location
from .storage import read_json, remove_file, write_atomically, write_json
from .tiles import encode_tiff

_MAX_RAW_PIXELS = 128 * 128  # frames up to this size are always read whole, which is fastest uncompressed


class StaleShardError(Exception):
    """An interrupted run wrote different samples to this shard, e.g. after a decoder timeout. The shard is removed."""


def _create_tar_writer(file: io.BufferedWriter) -> Any:
    """Import webdataset without torch, which would cost each worker three seconds and 400 MB."""
    is_torch_hidden = sys.modules.setdefault("torch", None) is None  # pyright: ignore[reportArgumentType]
    try:
        from webdataset.writer import TarWriter
    finally:
        if is_torch_hidden:
            del sys.modules["torch"]
    return TarWriter(file, user="", group="", encoder=False, mtime=0)


def _encode_npy(array: NDArray) -> bytes:
    np.save(file := io.BytesIO(), np.ascontiguousarray(array))
    return file.getvalue()


class ShardWriter:
    """Writes one split's samples to `NAME-0000.tar` and onwards. The same samples give the same bytes.

    A tar that already exists was finished by an interrupted run, and is kept.
    """

    def __init__(self, directory: UPath, name: str, max_bytes: int, jpeg_quality: int | None = None) -> None:
        self.directory, self.name, self.max_bytes, self.jpeg_quality = directory, name, max_bytes, jpeg_quality
        self.shards: list[Shard] = []
        self._entries: list[dict[str, Any]] = []
        self._size = 0
        self._tar: Any = None
        self._open_files, self._pending_rename = ExitStack(), ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        with self._pending_rename, self._open_files:
            if exception_info[1]:
                raise exception_info[1]
            self._finish_shard()

    @property
    def _location(self) -> UPath:
        return self.directory / f"{self.name}-{len(self.shards):04d}.tar"

    def write(self, sample: Sample, frames_THWC: NDArray, actions_TA: NDArray | None = None) -> None:
        members, tile_ranges = {"json": json.dumps(sample._asdict()).encode()}, None
        quality = self.jpeg_quality if is_picture(frames_THWC) else None
        if prod(frames_THWC.shape[1:3]) <= _MAX_RAW_PIXELS:
            members["npy"] = _encode_npy(frames_THWC)
        else:
            members["tiff"], tile_ranges = encode_tiff(frames_THWC, quality)
            members["tiles.npy"] = _encode_npy(tile_ranges)
        if actions_TA is not None:
            members["actions.npy"] = _encode_npy(actions_TA)
        member_offsets, size = {}, 0
        for extension, content in sorted(members.items()):  # in webdataset's member order
            member_offsets[extension] = size + tarfile.BLOCKSIZE
            size = member_offsets[extension] + len(content) + -len(content) % tarfile.BLOCKSIZE
        if self._size + size + 2 * tarfile.RECORDSIZE > self.max_bytes:
            self._finish_shard()
        if not self._entries and not self._location.exists():
            self._partial_path = self._pending_rename.enter_context(write_atomically(self._location))
            self._tar = self._open_files.enter_context(
                _create_tar_writer(self._open_files.enter_context(self._partial_path.open("wb")))
            )
        if self._tar:
            self._tar.write({"__key__": f"{self._location.stem}-{len(self._entries):06d}", **members})

        def get_array_offset(extension: str, array: NDArray) -> int:
            return self._size + member_offsets[extension] + len(members[extension]) - array.nbytes

        entry = {"sample": sample._asdict(), "frame": [*frames_THWC.shape[1:]], "dtype": frames_THWC.dtype.name}
        if tile_ranges is None:
            entry |= {"offset": get_array_offset("npy", frames_THWC)}
        else:
            codec = "jpeg" if quality else "zstd"
            entry |= {
                "offset": self._size + member_offsets["tiff"],
                "codec": codec,
                "tiles": get_array_offset("tiles.npy", tile_ranges),
            }
        if actions_TA is not None:
            entry["actions"] = get_array_offset("actions.npy", actions_TA)
        self._entries.append(entry)
        self._size += size

    def _finish_shard(self) -> None:
        if not self._entries:
            return
        index = get_index_location(self._location)
        if self._tar:
            self._open_files.close()
            with self._partial_path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
            frames = sum(len(entry["sample"]["times"]) for entry in self._entries)
            shard = Shard(path=self._location.name, samples=len(self._entries), frames=frames, sha256=checksum)
            write_json(index, {"shard": shard.model_dump(exclude_none=True), "samples": self._entries}, indent=None)
            self._pending_rename.close()  # the tar is renamed last, so an existing tar always has an index
        else:
            saved_index = read_json(index)
            if saved_index["samples"] != self._entries:
                remove_file(self._location)
                raise StaleShardError(self._location.name)
            shard = Shard(**saved_index["shard"])
        shard.index_sha256 = hashlib.sha256(index.read_bytes()).hexdigest()
        self.shards.append(shard)
        self._entries, self._size, self._tar = [], 0, None
