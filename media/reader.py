"""Reading a source in one pass for prediction, with its bit depth, alpha and timestamps preserved."""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from ..core.decibels import is_decibel_unit
from ..core.errors import require
from ..core.frames import MAX_STORED_SIDE, MAX_TILED_SIDE, FrameShape, is_picture
from ..core.timing import seconds_to_frames
from ..core.values import ValueRange, get_display_range, get_model_range, normalize_values, to_uint8_image
from .clock import read_clock
from .colour import Colour, convert_to_preview, encode_srgb, get_bit_depth, get_default_colour, get_frame_colour
from .frame_sources import DecodedFrame, FrameSource, ImageSequence
from .images import FrameTransform, letterbox_image
from .joined_sources import StackedSlices
from .movies import Movie, number_frames, translate_read_errors
from .numbering import describe_pair_order, require_short_gaps
from .truncation import TRUNCATED

HDR_METADATA = ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL")
_MIN_PREVIEWED_SIDE = 720
_MAX_ASPECT_TERM = 65535  # H.264 stores the ratio in two 16-bit integers
Pixels = Callable[[], NDArray]  # [H,W,C]: RGB or RGBA, in uint8 or uint16; or measured values, as they were stored


class InputFrame(NamedTuple):
    number: int  # from 0, counting lost frames
    time: float  # in frame intervals
    pixels: Pixels
    native: av.VideoFrame | None = None  # the decoder's frame, unless it needed rotation or resizing
    preview: Pixels | None = None  # for an HD `native` frame: `pixels` reduced by `PREVIEW_FACTOR`, which is faster


class VideoFormat(NamedTuple):
    """The properties that all frames of a video share."""

    frame: FrameShape
    depth: int  # bits
    colour: Colour
    grey: bool = False  # whether it was stored with one channel
    native_format: str | None = None  # the pixel format of frames that pass through unconverted
    hdr_metadata: Mapping[str, bytes] = {}  # FFmpeg's side data, by its name
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height, after rotation


class Reader:
    def __init__(
        self,
        footage: FrameSource,
        name: str,
        size: tuple[int, int] | None = None,
        model_range: ValueRange | None = None,
        to_array: bool = False,
        allow_truncated: bool = False,
    ) -> None:
        """With `size`, frames are cropped and resized to that height and width, with square pixels.

        Measured values are kept if the output can store them (`to_array` means that it is an .npy), and are otherwise
        converted to 8-bit pictures. A truncated file is refused, unless `allow_truncated` is set.
        """
        self.footage, self.name, self._allow_truncated = footage, name, allow_truncated
        self.notes: list[str] = []  # appended to while frames are read
        with translate_read_errors(name):
            if isinstance(footage, ImageSequence):
                require_short_gaps(footage.images)
                self.notes += describe_pair_order(footage.images)
            self.clock = read_clock(footage)
        self._require_complete([self.clock.truncation or ""])
        self._numbered_frames = number_frames(footage, name, self.notes, preserve_format=True)
        self._first_frame = next(self._numbered_frames)
        (first_HWC, aspect), native = self._first_frame[1].pixels(), self._first_frame[1].native
        height, width = size or first_HWC.shape[:2]
        channels, dtype = first_HWC.shape[2], first_HWC.dtype
        require(to_array or channels in (1, 3, 4), f"{name} has {channels} channels, which only an .npy can hold.")
        is_measured_16_bit = dtype == np.uint16 and (channels == 1 or (channels == 3 and bool(model_range)))
        is_data = (
            not is_picture(first_HWC) or (channels == 1 and bool(model_range)) or isinstance(footage, StackedSlices)
        )
        self.is_measured = not native and (is_measured_16_bit or (to_array and is_data))
        self.nodata_encoding = self._first_frame[1].nodata_encoding
        is_coded = (self.nodata_encoding[1] if self.nodata_encoding else dtype) == np.uint8
        self.is_linear = not is_coded and not is_decibel_unit(getattr(footage, "units", ""))
        max_side = MAX_TILED_SIDE if self.is_measured else MAX_STORED_SIDE
        require(
            max(height, width) <= max_side,
            f"{name} is {width}x{height}, and a model takes at most {max_side} pixels a side.",
        )
        self.data_range: ValueRange | None = None  # None for 8-bit frames and for pictures
        self.range: ValueRange | None = None
        self._encodes_srgb = isinstance(footage, ImageSequence) and footage.is_linear and not self.is_measured
        if self._encodes_srgb:
            self.notes.append("its linear values are clipped at 1 and encoded as 8-bit sRGB; an .npy keeps them")
        elif dtype != np.uint8 and (self.is_measured or dtype != np.uint16):
            self.data_range = data_range = Movie(footage, name, preserve_format=True).extremes
            uses_display_range = not (self.is_measured or model_range)
            self.range = (
                get_display_range(data_range, dtype) if uses_display_range else get_model_range(model_range, data_range)
            )
            if not self.is_measured and self.range not in (((0, 1),), ((0, 255),)):
                self.notes.append("its values are shown in 8 bits; write an .npy to keep them")
        first_HWC = self._convert_for_output(first_HWC)
        self._shape, self._dtype = first_HWC.shape[:2], first_HWC.dtype
        if not self.is_measured and dtype in (np.uint8, np.uint16):
            for sample_HWC in footage.decode_format_samples():  # a later image may have colour, alpha or 16 bits
                channels = max(channels, sample_HWC.shape[2])
                self._dtype = sample_HWC.dtype if sample_HWC.dtype == np.uint16 else self._dtype
        self.transform, self._resizes_to_square = FrameTransform((height, width), None), size is not None
        self.transform_description = self.transform.describe(first_HWC, aspect) if size else ""
        frame_shape = FrameShape(height, width, channels if self.is_measured else max(3, channels))
        pixel_aspect = Fraction(1 if size else aspect).limit_denominator(_MAX_ASPECT_TERM)
        colour = get_default_colour(height, width)
        self.video_format = VideoFormat(
            frame_shape, 8 * self._dtype.itemsize, colour, channels == 1, pixel_aspect=pixel_aspect
        )
        if native:
            hdr_metadata = {
                kind.name: bytes(data) for kind, data in native.side_data.items() if kind.name in HDR_METADATA
            }
            native_format = native.format.name if self._can_pass_through(native) else None
            self.video_format = VideoFormat(
                frame_shape,
                get_bit_depth(native),
                get_frame_colour(native),
                False,
                native_format,
                hdr_metadata,
                pixel_aspect,
            )

    def iterate_frames(self) -> Iterator[InputFrame]:
        interval, (time, first_frame) = float(1 / self.clock.rate), self._first_frame
        seconds, reformatter = first_frame.seconds, VideoReformatter()
        for number, decoded in chain([self._first_frame], self._numbered_frames):
            time += float(seconds_to_frames(np.array([seconds, decoded.seconds]), interval)[1])
            seconds = decoded.seconds
            pixels, native = partial(self._transform_frame, number, decoded), decoded.native
            if native and self._can_pass_through(native) and get_frame_colour(native) == self.video_format.colour:
                # About 12 frames are buffered for the model, and RGB would triple their size, so each use converts
                # again.
                has_preview = self._dtype == np.uint8 and self.video_format.frame.channels == 3
                has_preview &= min(native.height, native.width) >= _MIN_PREVIEWED_SIDE
                preview = cache(partial(convert_to_preview, reformatter, native)) if has_preview else None
                yield InputFrame(number, time, pixels, native, preview)
            else:
                yield InputFrame(number, time, pixels().view)
        self._require_complete(self.notes)

    def close(self) -> None:
        self._numbered_frames.close()

    def _require_complete(self, reasons: list[str]) -> None:
        for reason in reasons:
            require(
                self._allow_truncated or not reason.startswith(TRUNCATED),
                f"Cannot use {self.name}: {reason}. Add --anyway to use the frames that are there.",
            )

    def _can_pass_through(self, native: av.VideoFrame) -> bool:
        """Whether `native` needs no rotation or resizing, so that it can go to the encoder unconverted."""
        upright = native.side_data.get(SideDataType.DISPLAYMATRIX) is None
        return upright and not self.transform_description and (native.height, native.width) == self.transform.size

    def _convert_for_output(self, pixels_HWC: NDArray) -> NDArray:
        """Convert measured values to an 8-bit picture, if the output cannot store them."""
        if self._encodes_srgb:
            return to_uint8_image(encode_srgb(pixels_HWC))
        needs_normalization = self.range and not self.is_measured
        return to_uint8_image(normalize_values(pixels_HWC, self.range)) if needs_normalization else pixels_HWC

    def _transform_frame(self, number: int, decoded: DecodedFrame) -> NDArray:
        """The frame's pixels, in the dtype, channel count and size that all frames share."""
        (pixels_HWC, aspect), frame_shape = decoded.pixels(), self.video_format.frame
        pixels_HWC, dtype = self._convert_for_output(pixels_HWC), self._dtype
        if pixels_HWC.shape[2] == 1 and frame_shape.channels in (3, 4):
            pixels_HWC = pixels_HWC.repeat(3, 2)
        require(
            pixels_HWC.shape[2] <= frame_shape.channels and pixels_HWC.itemsize <= dtype.itemsize,
            f"Frame {number} of {self.name} is {pixels_HWC.dtype} with {pixels_HWC.shape[2]} channels, but the first "
            f"is {dtype} with {frame_shape.channels}. Save them all alike.",
        )
        if pixels_HWC.dtype != dtype:
            pixels_HWC = pixels_HWC.astype(dtype) * 257
        if pixels_HWC.shape[2] < frame_shape.channels:
            pixels_HWC = np.dstack([pixels_HWC, np.full_like(pixels_HWC[..., 0], np.iinfo(dtype).max)])
        if pixels_HWC.shape[:2] != self._shape:
            pixels_HWC = letterbox_image(pixels_HWC, *self._shape)
            if (note := "its frames change size, and are scaled to fit the first") not in self.notes:
                self.notes.append(note)
        return np.ascontiguousarray(self.transform(pixels_HWC, aspect) if self._resizes_to_square else pixels_HWC)
