"""Input files: in directories, or inside zip and tar archives, which are read in place."""

import os
import posixpath
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, NamedTuple

from fsspec.utils import tokenize
from upath import UPath

from ..core.errors import require
from ..core.shards import SourceIssue
from ..core.storage import LOCK, is_local

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar")
_ZARR_METADATA = (".zgroup", ".zarray", ".zattrs")
_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


class File(NamedTuple):
    name: str  # for messages and manifests: relative to the input directory, through any archive
    size: int
    root: UPath  # the input directory, or the archive
    path: str  # within the root
    change_token: str = ""  # changes whenever the file, or its archive, is written
    archived: bool = False
    member_position: int = 0  # a member's offset in a tar, or its index in a zip, where names may repeat
    crc: int | None = None  # only for zip members

    @property
    def full_name(self) -> str:
        """The path including the input's parent directories, whose names may identify a KITTI drive or a split."""
        return f"{self.root.path}/{self.path}".replace("\\", "/")

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path)[1].lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if not self.archived:
            with _open_file(self.root, f"{self.root.path}/{self.path}") as file:
                yield file
        elif self.crc is None:
            member = tarfile.TarInfo()
            member.size, member.offset_data = self.size, self.member_position
            with _open_file(self.root, self.root.path) as file, tarfile.open(fileobj=file, mode="r:") as archive:
                content = archive.extractfile(member)
                assert content
                yield content
        else:
            archive = _open_zip(self.root, self.change_token)
            with archive.open(archive.filelist[self.member_position]) as file:
                yield file

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()


class Listing(NamedTuple):
    files: list[File]
    skipped: list[SourceIssue]

    def require_files(self, files: list[File], expected: str, root: object) -> Listing:
        """The listing narrowed to `files`. If that is empty, the error names `expected` and what `root` contains."""
        contents = f"{len(self.files):,} other files, such as {self.files[0].name}" if self.files else "no files"
        issue_lines = "".join(f"\n  {issue.source}: {issue.reason}" for issue in self.skipped[:20])
        require(files, f"Expected {expected} in {root}, but found {contents}.{issue_lines}")
        return Listing(files, self.skipped)


def list_files(root: UPath, inner_archives: bool = True) -> Listing:
    """The files under the directory `root`, or the single file `root`, sorted by name.

    Archives are replaced by their members.
    """
    require(root.exists(), f"The input {root} does not exist.")
    is_directory, listing = root.is_dir(), Listing([], [])
    base = root if is_directory else root.parent
    for path, size, stamp in (
        _walk_files(root, listing.skipped) if is_directory else [(root.name, *_read_size_and_stamp(root))]
    ):
        if not path.lower().endswith(ARCHIVES):
            listing.files.append(File(escape_unprintable(path), size, base, path, stamp))
        elif inner_archives or not is_directory:
            _add_archive(base / path, escape_unprintable(path), stamp, listing)
        else:
            reason = "an archive inside the input is not opened; unpack it, or give it as the input"
            listing.skipped.append(SourceIssue(source=escape_unprintable(path), reason=reason))
    listing.files.sort(key=lambda file: file.name)
    listing.skipped.sort(key=lambda issue: issue.source)
    return listing


def escape_unprintable(text: str) -> str:
    """Replace control characters and undecodable bytes with escape sequences."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _is_hidden_or_system(path: str) -> bool:
    return any(
        (part.startswith(".") and part not in (".", "..", *_ZARR_METADATA)) or part in _SYSTEM_DIRECTORIES
        for part in path.split("/")
    )


def _read_size_and_stamp(file: UPath) -> tuple[int, str]:
    return _parse_local_status(os.stat(file.path)) if is_local(file) else _parse_remote_status(file.fs.info(file.path))


def _parse_local_status(status: os.stat_result) -> tuple[int, str]:
    """The size and a change token. The token includes ctime, because tools can restore mtime but not ctime."""
    return status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"


def _parse_remote_status(info: dict[str, Any]) -> tuple[int, str]:
    return info["size"], tokenize(info)


def _walk_files(root: UPath, skipped: list[SourceIssue]) -> Iterator[tuple[str, int, str]]:
    """Each file's path, size and change token.

    Directories that framecast wrote are skipped, since their GIFs and images are not input.
    """
    if not is_local(root):
        entries: Any = root.fs.find(root.path, detail=True)
        files = {posixpath.relpath(path, root.path): _parse_remote_status(info) for path, info in entries.items()}
        output_prefixes = tuple(path.removesuffix(LOCK) for path in files if posixpath.basename(path) == LOCK)
        yield from (
            (path, *files[path])
            for path in files
            if not _is_hidden_or_system(path) and not path.startswith(output_prefixes)
        )
        return

    def record_unreadable(error: OSError) -> None:
        name = escape_unprintable(os.path.relpath(error.filename, root.path))
        skipped.append(SourceIssue(source=name, reason=f"it cannot be read ({error.strerror})"))

    # Datasets are often assembled from symbolic links, which fsspec's walk does not follow.
    visited = set()
    for directory, subdirectories, names in os.walk(root.path, onerror=record_unreadable, followlinks=True):
        if os.path.realpath(directory) in visited or LOCK in names:
            subdirectories.clear()
            continue
        visited.add(os.path.realpath(directory))
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden_or_system(name))
        prefix = "" if directory == root.path else os.path.relpath(directory, root.path) + "/"
        for name in names:
            try:
                if not _is_hidden_or_system(name):
                    yield prefix + name, *_parse_local_status(os.stat(f"{directory}/{name}"))
            except OSError as error:
                record_unreadable(error)


def _add_archive(archive: UPath, name: str, stamp: str, listing: Listing) -> None:
    name_counts: Counter[str] = Counter()
    try:
        for path, size, member_position, crc in _list_archive_members(archive):
            if not _is_hidden_or_system(path):
                name_counts[member_name := f"{name}/{escape_unprintable(posixpath.normpath(path))}"] += 1
                member_name += f" ({name_counts[member_name]})" * (name_counts[member_name] > 1)
                listing.files.append(File(member_name, size, archive, path, stamp, True, member_position, crc))
    except (OSError, ValueError, zipfile.BadZipFile, tarfile.TarError) as error:
        listing.skipped.append(SourceIssue(source=name, reason=f"the archive cannot be read to its end ({error})"))


def _list_archive_members(archive: UPath) -> Iterator[tuple[str, int, int, int | None]]:
    suffix = archive.suffix.lower()
    require(suffix in (".zip", ".tar"), "only .zip and plain .tar can be read in place; unpack it")
    with _open_file(archive, archive.path, block_size=2**14) as file:  # only the headers are read
        if suffix == ".zip":
            members = enumerate(zipfile.ZipFile(file).infolist())
            yield from (
                (entry.filename, entry.file_size, member_position, entry.CRC)
                for member_position, entry in members
                if not entry.is_dir()
            )
        else:
            with tarfile.open(fileobj=file, mode="r:") as tar:
                yield from ((member.name, member.size, member.offset_data, None) for member in tar if member.isfile())


def _open_file(location: UPath, path: str, block_size: int = 2**22) -> Any:
    return location.fs.open(path, "rb", block_size=block_size)


@lru_cache(maxsize=2)
def _open_zip(archive: UPath, _change_token: str) -> zipfile.ZipFile:
    """Cached, because a large zip's central directory takes seconds to read.

    `_change_token` is part of the cache key.
    """
    return zipfile.ZipFile(_open_file(archive, archive.path))
