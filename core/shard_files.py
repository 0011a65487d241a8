"""Reading byte ranges of local or remote shards. Remote shards are copied to a size-limited disk cache."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate, groupby
from pathlib import Path
from threading import Event, Thread
from typing import Any, NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path
from upath import UPath

from .errors import UserError, require
from .shards import Shard
from .storage import is_local

_LIMIT_VARIABLE = "FRAMECAST_CACHE_GIGABYTES"
_DEFAULT_GIGABYTES = "20"
_DOWNLOAD_THREADS = 8
_BLOCK_BYTES = 2**23
_INITIAL_DOWNLOAD_SECONDS = 20  # range requests wait this long, since they would starve the downloads


class Span(NamedTuple):
    """A byte range of one shard."""

    shard: int
    start: int
    stop: int


def get_cache_directory() -> Path:
    return user_cache_path("framecast") / "shards"


def get_cache_limit() -> float:
    """The maximum size of the cache, in bytes."""
    text = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    require(text.replace(".", "", 1).isdecimal(), f"{_LIMIT_VARIABLE} must be a number, 0 or more, got {text!r}.")
    return float(text) * 1e9


class ShardFiles:
    def __init__(self, directory: UPath, shards: list[Shard]) -> None:
        self.directory, self.shards = directory, shards
        self.paths = [(directory / shard.path).path for shard in shards]
        self.is_on_local_disk = is_local(directory)  # whether every shard is on this machine
        # A cached copy is named by its checksum, so it cannot become stale.
        self.local_paths = (
            self.paths if self.is_on_local_disk else [f"{get_cache_directory()}/{shard.sha256}.tar" for shard in shards]
        )

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        """Return the bytes of each span. Spans that are not on the local disk are requested concurrently."""
        contents: list[Any] = []
        for shard, shard_spans in groupby(spans, lambda span: span.shard):
            try:
                file = os.open(self.local_paths[shard], os.O_RDONLY)
            except OSError:
                if is_local(self.directory):
                    raise
                contents += [None for _ in shard_spans]
                continue
            contents += [os.pread(file, stop - start, start) for _, start, stop in shard_spans]
            os.close(file)
        if remote_indices := [index for index, content in enumerate(contents) if content is None]:
            shards, starts, stops = zip(*(spans[index] for index in remote_indices), strict=True)
            fetched = self.directory.fs.cat_ranges([self.paths[shard] for shard in shards], [*starts], [*stops])
            for index, content in zip(remote_indices, fetched, strict=True):
                if isinstance(content, Exception):
                    raise content
                contents[index] = content
        for span, content in zip(spans, contents, strict=True):
            if len(content) != span.stop - span.start:
                raise self.build_damage_error(span.shard, "cut off")
        return contents

    def build_damage_error(self, shard: int, condition: str) -> UserError:
        return UserError(f"{self.directory / self.shards[shard].path} is {condition}. Copy or preprocess it again.")

    @contextmanager
    def cache_in_background(self) -> Iterator[None]:
        """Download as many shards as fit the cache, in the background. Sampling is uniform, so any subset works."""
        stop = Event()
        if not self.is_on_local_disk and (limit := get_cache_limit()):
            (download_thread := Thread(target=self._fill_cache, args=(limit, stop), daemon=True)).start()
            download_thread.join(_INITIAL_DOWNLOAD_SECONDS)
        try:
            yield
        finally:
            stop.set()

    def _fill_cache(self, limit: float, stop: Event) -> None:
        # After any failure here, `read` continues from the remote store and reports that store's errors.
        with suppress(Exception):
            (directory := get_cache_directory()).mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(directory / "lock", fallback_to_soft=False):  # a machine's workers share the cache
                shard_count = self._evict_files(directory, limit)
                with ThreadPoolExecutor(_DOWNLOAD_THREADS) as pool:
                    copied = list(pool.map(lambda shard: self._download_shard(shard, stop), range(shard_count)))
            self.is_on_local_disk = sum(copied) == len(self.shards)

    def _evict_files(self, directory: Path, limit: float) -> int:
        """Return how many shards fit in `limit` bytes, and evict other files for them, least recently used first."""
        sizes = {path: path.stat().st_size for path in sorted(directory.glob("*.tar*"), key=os.path.getmtime)}
        limit = min(limit, (shutil.disk_usage(directory).free + sum(sizes.values())) / 2)
        shard_sizes = (size or 0 for size in self.directory.fs.sizes(self.paths))
        cumulative_sizes = [total for total in accumulate(shard_sizes) if total <= limit]
        required_paths = set(map(Path, self.local_paths[: len(cumulative_sizes)]))
        evictable_sizes = {path: size for path, size in sizes.items() if path not in required_paths}
        excess_bytes = sum(evictable_sizes.values()) + max(cumulative_sizes, default=0) - limit
        for path, size in evictable_sizes.items():
            if excess_bytes > 0 or path.suffix != ".tar":
                path.unlink()
                excess_bytes -= size
        return len(cumulative_sizes)

    def _download_shard(self, shard: int, stop: Event) -> bool:
        """Return whether the shard is in the cache afterwards."""
        cached_path, checksum = Path(self.local_paths[shard]), hashlib.sha256()
        if cached_path.exists():
            cached_path.touch()
        elif not stop.is_set():
            partial_path = cached_path.with_suffix(f".tar{shard}")
            try:
                remote: Any = self.directory.fs.open(self.paths[shard], cache_type="none")
                with remote, partial_path.open("wb") as file:
                    while not stop.is_set() and (block := remote.read(_BLOCK_BYTES)):
                        checksum.update(block)
                        file.write(block)
                    file.flush()
                    os.fsync(file)
                if checksum.hexdigest() == self.shards[shard].sha256:
                    partial_path.replace(cached_path)
            finally:
                partial_path.unlink(missing_ok=True)
        return cached_path.exists()
