"""Opening the writer for an output: a video file, a GIF, a directory of PNGs, or an array."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from .array_writer import ArrayWriter
from .frame_sources import FrameSource, ImageSequence, VideoFile
from .gif_writer import GifWriter
from .inventory import describe_losses, list_input_contents, list_output_contents, read_image_info
from .output_format import Output
from .png_writer import PngWriter
from .video_writer import VideoWriter, open_container
from .writer import Writer, WriterCheckpoint


@contextmanager
def open_writer(path: Path, output: Output, checkpoint: WriterCheckpoint) -> Iterator[Writer]:
    """After the block, the writer's `notes` name the input contents that the output lacks."""
    with ExitStack() as stack:
        yield (writer := _create_writer(path, output, checkpoint, stack))
    output_contents = list_output_contents(path, is_video=output.encoding is not None)
    writer.notes += describe_losses(list_input_contents(output.source), output_contents)


def can_resume_writer(path: Path, output: Output, checkpoint: WriterCheckpoint) -> bool:
    """Whether the partial output at `path` still has everything that `checkpoint` counts."""
    path = _get_resumable_path(path, output)
    if path.is_dir():
        return sum(1 for _ in path.iterdir()) >= checkpoint.frame_count
    return path.is_file() and path.stat().st_size >= checkpoint.byte_count


def _get_resumable_path(path: Path, output: Output) -> Path:
    return path.with_suffix(".packets") if output.encoding else path


def _create_writer(path: Path, output: Output, checkpoint: WriterCheckpoint, stack: ExitStack) -> Writer:
    source, video_format = output.source, output.video_format

    def open_file() -> IO[bytes]:
        (file_path := _get_resumable_path(path, output)).touch()
        file = stack.enter_context(file_path.open("r+b"))
        file.truncate(file.seek(checkpoint.byte_count))
        return file

    if output.array_layout:
        return ArrayWriter(open_file(), output.array_layout, video_format.grey, output.has_constant_rate, checkpoint)
    if output.container_format == "gif":
        return GifWriter(open_file(), output.rate, video_format.pixel_aspect, _read_loop_count(source), checkpoint)
    if output.encoding:
        container = stack.enter_context(open_container(path, output.container_format))
        return VideoWriter(container, open_file(), output, checkpoint, stack)
    get_name = icc_profile = None
    if isinstance(source, ImageSequence):
        get_name = source.get_image_name if output.keeps_names else None
        icc_profile = read_image_info(source.read_first_image()).get("icc_profile")
    return PngWriter(path, video_format.grey, output.has_constant_rate, get_name, icc_profile, checkpoint)


def _read_loop_count(source: FrameSource) -> int | None:
    """The loop count of a GIF source. For any other source it is 0, which repeats forever."""
    if isinstance(source, VideoFile) and source.file.suffix == ".gif":
        return read_image_info(source.file.read()).get("loop")
    return 0
