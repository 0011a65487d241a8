"""The description of an output, which selects and configures its writer."""

from fractions import Fraction
from typing import NamedTuple

from .array_writer import ArrayLayout
from .audio import Retiming
from .encoding import Encoding
from .frame_sources import FrameSource
from .reader import VideoFormat


class Output(NamedTuple):
    """The format, timing and source of an output."""

    video_format: VideoFormat
    rate: Fraction  # frames per second
    source: FrameSource  # its audio, subtitles and metadata are copied
    has_constant_rate: bool  # whether every frame's time is a whole number of intervals
    container_format: str | None  # FFmpeg's name; None for PNGs and arrays
    encoding: Encoding | None  # for a video file other than a GIF
    retiming: Retiming
    array_layout: ArrayLayout | None  # for an .npy
    keeps_names: bool  # whether PNGs are named after the source's image files
    lossless_audio: bool  # whether audio that cannot be copied is encoded without loss
    sample_count: int
    netcdf_timing: tuple[float, int] | None  # for a .nc: output frames per input frame, and those before the first

    @property
    def has_timestamps(self) -> bool:
        return self.container_format is not None or self.netcdf_timing is not None
