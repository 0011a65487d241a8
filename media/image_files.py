"""Decoding one image file, and reading its header."""

import io
import zlib
from collections.abc import Hashable
from contextlib import suppress
from tarfile import TarError
from zipfile import BadZipFile

import cv2
import numpy as np
from av.error import FFmpegError
from numpy.typing import NDArray
from PIL import ExifTags, Image

from ..core.errors import UserError, require
from ..core.frames import MAX_SOURCE_PIXELS, require_source_size
from .files import File
from .images import composite_over_black, is_grey
from .tiffs import TIFF_SUFFIXES, open_tiff
from .video import open_video

_DAMAGED = "is damaged, too large, or not an image"
_READ_ERRORS = (cv2.error, OSError, Image.DecompressionBombError, BadZipFile, TarError, zlib.error, FFmpegError)
_TO_RGB = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}
_ANIMATED_SUFFIXES = (".png", ".webp", ".gif")
_WEBP_ANIMATION_FLAG = 2


def decode_image(file: File, keep_alpha: bool) -> NDArray:
    """`[H,W,C]`, upright. Without `keep_alpha`, a picture is composited over black.

    The message of a `UserError` is a predicate that follows the file's name.
    """
    try:
        if file.suffix == ".exr":
            return _decode_exr(file.read())
        image_HWC = _decode_measured_tiff(file) if file.suffix in TIFF_SUFFIXES else None
        if image_HWC is not None:
            return image_HWC
        image_HWC = _decode_dpx(file) if file.suffix == ".dpx" else _decode_picture(file.read())
    except _READ_ERRORS:
        raise UserError(_DAMAGED) from None
    return composite_over_black(image_HWC) if image_HWC.shape[2] == 4 and not keep_alpha else image_HWC


def is_animated(file: File) -> bool:
    """Whether `file` is an APNG, or an animated WebP or GIF."""
    if file.suffix in _ANIMATED_SUFFIXES:
        with suppress(ValueError, *_READ_ERRORS), file.open() as stream:
            if (head := stream.read(21))[8:16] == b"WEBPVP8X":  # Pillow cannot open a truncated one
                return bool(int.from_bytes(head[20:]) & _WEBP_ANIMATION_FLAG)
            stream.seek(0)
            return getattr(Image.open(stream), "is_animated", False)
    return False


def read_format_key(file: File) -> Hashable:
    """Images with equal keys decode to the same type and channels. It is None where Pillow cannot read the header."""
    with suppress(ValueError, *_READ_ERRORS), file.open() as stream:
        header = Image.open(stream)
        # Pillow's mode is RGB for both 8 and 16 bits. Its raw mode and the TIFF tag tell them apart.
        raw_mode = header.tile[0].args if header.format == "PNG" and header.tile else None
        bits = getattr(header, "tag_v2", {}).get(ExifTags.Base.BitsPerSample)
        return header.format, header.mode, header.has_transparency_data, raw_mode, bits
    return None


def _decode_measured_tiff(file: File) -> NDArray | None:
    """None for a picture, which OpenCV decodes with its palette, colour space and orientation."""
    try:
        with open_tiff(file) as tiff:
            require(tiff.length == 1, f"it holds several frames ({tiff.length}), not one")
            return None if tiff.is_picture and len(tiff.series) == 1 else next(tiff.iterate_frames())
    except ValueError as error:
        raise UserError(f"cannot be used: {error}") from error


def _decode_exr(content: bytes) -> NDArray:
    """The first part, in linear light. Half floats become float32."""
    import imagecodecs

    try:
        height, width, *channels = imagecodecs.exr_info(content)["shape"][-3:]
        require_source_size(width, height, *channels)
        image_HWC = np.atleast_3d(imagecodecs.exr_decode(content, index=0))
    except (ValueError, imagecodecs.ExrError) as error:
        raise UserError(f"cannot be used: {error}") from error
    return image_HWC.astype(np.float32) if image_HWC.dtype == np.float16 else image_HWC


def _decode_dpx(file: File) -> NDArray:
    """A depth over 8 bits is scaled to 16 bits."""
    try:
        with file.open() as stream, open_video(stream) as video:
            return video.to_upright_rgb(next(video.decode_pictures()).frame, preserve_format=True)[0]
    except StopIteration, UserError:
        raise UserError(_DAMAGED) from None


def _decode_picture(content: bytes) -> NDArray:
    header = Image.open(io.BytesIO(content))
    require(
        header.width * header.height <= MAX_SOURCE_PIXELS,
        f"is {header.width}x{header.height}, over the limit of {MAX_SOURCE_PIXELS:,} pixels",
    )
    # A camera's JPEG may carry a preview as a second picture.
    require(header.format == "MPO" or not getattr(header, "is_animated", False), "holds several frames, not one")
    has_alpha = header.has_transparency_data
    flags = cv2.IMREAD_UNCHANGED if has_alpha else cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if image is None:
        raise UserError(_DAMAGED)
    if header.format == "GIF" and image.ndim == 3 and not has_alpha and is_grey(image):
        return image[..., :1]
    image_HWC = cv2.cvtColor(image, _TO_RGB[image.shape[2]]) if image.ndim == 3 else image[..., None]
    # IMREAD_UNCHANGED is the only flag that keeps alpha, but it ignores the EXIF orientation.
    if has_alpha and "exif" in header.info:
        return _apply_orientation(image_HWC, header.getexif().get(ExifTags.Base.Orientation, 1))
    return image_HWC


def _apply_orientation(image_HWC: NDArray, orientation: int) -> NDArray:
    image_HWC = image_HWC.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else image_HWC
    row_step, column_step = -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(image_HWC[::row_step, ::column_step])
