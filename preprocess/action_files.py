"""Arrays of actions beside a user's frames: `NAME.actions.npy`, a directory's `actions.npy`, or an `.npz` member."""

import io
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from posixpath import basename, dirname, join, splitext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.actions import parse_actions
from ..core.errors import require
from ..core.shards import SourceIssue
from ..media.arrays import ArrayFile, is_action_name
from ..media.files import File
from ..media.frame_sources import FrameChunk, FrameSource, ImageSequence
from ..media.movies import translate_read_errors

type ReadChunks = Callable[[], Iterator[FrameChunk | SourceIssue]]


class ActionArray(NamedTuple):
    file: File
    member: str | None  # of an .npz
    clip_index: int | None  # into the first axis, if the array of frames has clips
    frame_count: int

    def read(self) -> NDArray[np.float32]:
        name, values = "/".join(filter(None, [self.file.name, self.member])), _load_array(self.file, self.member)
        if self.clip_index is not None:
            require(
                values.ndim > 1 and self.clip_index < len(values),
                f"{name} must have the shape [N,T,A], with a row for clip {self.clip_index}, got {[*values.shape]}.",
            )
        return parse_actions(values if self.clip_index is None else values[self.clip_index], self.frame_count, name)


@lru_cache(2)
def _load_array(file: File, member: str | None) -> NDArray:
    with translate_read_errors(file.name), file.open() as stream:
        return np.load(stream)[member] if member else np.load(io.BytesIO(stream.read()))


@lru_cache(2)
def _list_action_members(file: File) -> list[str]:
    with file.open() as stream:
        return [name for name in np.load(stream) if is_action_name(name)]


def find_action_array(source: FrameSource, files: Mapping[str, File], frame_count: int) -> ActionArray | None:
    """`files` are the input's, by name."""
    if isinstance(source, ImageSequence):
        directory = dirname(source.images[0].file.name)
        file = files.get(join(directory, "actions.npy")) or files.get(f"{directory}.actions.npy")
        return file and ActionArray(file, None, None, frame_count)
    source_file: File = vars(source)["file"]
    clip_index = source.clip_index if isinstance(source, ArrayFile) and source.has_clip_axis else None
    if isinstance(source, ArrayFile) and source.member:
        members, stem = _list_action_members(source_file), basename(source.member).removesuffix(".npy")
        member = next((name for name in (f"{stem}.actions", f"{stem}_actions", "actions") if name in members), None)
        return ActionArray(source_file, member, clip_index, frame_count) if member else None
    file = files.get(f"{splitext(source_file.name)[0]}.actions.npy")
    return file and ActionArray(file, None, clip_index, frame_count)


def read_with_actions(read: ReadChunks, actions: ActionArray) -> Iterator[FrameChunk | SourceIssue]:
    actions_TA = actions.read()
    for chunk in read():
        if isinstance(chunk, FrameChunk):
            chunk = chunk._replace(actions_TA=actions_TA[chunk.first : chunk.first + len(chunk.times)])
        yield chunk
