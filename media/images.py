"""Cropping, resizing and converting frames to the stored size and channel count."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from ..core.errors import require
from ..core.frames import MAX_STORED_SIDE, map_channel_groups
from ..core.values import cast_values


class FrameTransform(NamedTuple):
    size: tuple[int, int] | None  # height and width; None means no crop and the source's size
    channels: int | None  # 1 or 3, for pictures; None keeps the source's channels
    max_side: int | None = None  # a frame with a longer side than this is downscaled

    def __call__(self, image_HWC: NDArray, pixel_aspect: float = 1.0) -> NDArray:
        """Crop the centre to the aspect ratio of `size`, and resize it to square pixels."""
        height, width = self.size or (image_HWC.shape[0], round(image_HWC.shape[1] * pixel_aspect))
        if self.max_side and (downscale_factor := max(height, width) / self.max_side) > 1:
            height, width = max(1, round(height / downscale_factor)), max(1, round(width / downscale_factor))
        require(
            max(height, width) <= MAX_STORED_SIDE,
            f"its frames are {width}x{height}, and a stored side is at most {MAX_STORED_SIDE}; set a size",
        )
        if self.size:
            image_HWC = _crop_centre(image_HWC, width / height / pixel_aspect)
        image_HWC = _resize_image(image_HWC, height, width)
        if (image_HWC.shape[2], self.channels) == (3, 1):
            return _apply_opencv_operation(partial(cv2.cvtColor, code=cv2.COLOR_RGB2GRAY), image_HWC)
        if (image_HWC.shape[2], self.channels) == (1, 3) and image_HWC.dtype == np.uint8:
            return cv2.cvtColor(image_HWC, cv2.COLOR_GRAY2RGB)
        return image_HWC

    def describe(self, image_HWC: NDArray, pixel_aspect: float = 1.0) -> str:
        """The crop and resize applied to `image_HWC`, as a phrase that follows "it is". Empty if there are none."""
        transformed_HWC, steps = self(image_HWC, pixel_aspect), []
        height, width = transformed_HWC.shape[:2]
        rows, columns = (_crop_centre(image_HWC, width / height / pixel_aspect) if self.size else image_HWC).shape[:2]
        if (rows, columns) != image_HWC.shape[:2]:
            steps.append(f"cropped from {image_HWC.shape[1]}x{image_HWC.shape[0]} to its centre {columns}x{rows}")
        if (rows, columns) != (height, width):
            steps.append(f"resized{'' if steps else f' from {columns}x{rows}'} to {width}x{height}")
        return ", then ".join(steps)


def letterbox_image(image_HWC: NDArray, height: int, width: int) -> NDArray:
    """Scale `image_HWC` to fit `height` and `width` without cropping, and centre it on black."""
    scale = min(height / image_HWC.shape[0], width / image_HWC.shape[1])
    rows, columns = (max(1, round(side * scale)) for side in image_HWC.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    frame_HWC = np.zeros((height, width, image_HWC.shape[2]), image_HWC.dtype)
    frame_HWC[top : top + rows, left : left + columns] = _resize_image(image_HWC, rows, columns)
    return frame_HWC


def quantize_pixels(normalized: NDArray[np.float32], dtype: np.dtype) -> NDArray:
    """Convert from [0,1] to uint8 or uint16 with rounding, in one OpenCV pass."""
    rows = normalized.reshape(-1, normalized.shape[-2] * normalized.shape[-1])
    depth = cv2.CV_8U if dtype == np.uint8 else cv2.CV_16U
    return cv2.addWeighted(rows, np.iinfo(dtype).max, rows, 0, 0, dtype=depth).reshape(normalized.shape)


def is_grey(image_HWC: NDArray) -> bool:
    # A subsample is checked first, which rejects almost every colour image.
    return all((sample_HWC[..., :2] == sample_HWC[..., 1:3]).all() for sample_HWC in (image_HWC[::16, ::16], image_HWC))


def is_opaque(image_HWC: NDArray) -> bool:
    return image_HWC.shape[2] != 4 or image_HWC[..., 3].min() == np.iinfo(image_HWC.dtype).max


def composite_over_black(image_HW4: NDArray) -> NDArray:
    """The colour channels multiplied by alpha."""
    if is_opaque(image_HW4):
        return np.ascontiguousarray(image_HW4[..., :3])
    max_value = np.iinfo(image_HW4.dtype).max
    return np.rint(image_HW4[..., :3] * (image_HW4[..., 3:] / np.float32(max_value))).astype(image_HW4.dtype)


def _apply_opencv_operation(operation: Callable[[NDArray], MatLike], image_HWC: NDArray) -> NDArray:
    """Apply `operation` to each channel group. A dtype that OpenCV does not support is converted through float32."""
    if image_HWC.dtype in (np.uint8, np.uint16, np.float32):
        return map_channel_groups(operation, image_HWC)
    return cast_values(map_channel_groups(operation, image_HWC.astype(np.float32)), image_HWC.dtype)


def _resize_image(image_HWC: NDArray, height: int, width: int) -> NDArray:
    if image_HWC.shape[:2] == (height, width):
        return image_HWC
    return _apply_opencv_operation(partial(_resample_channels, height=height, width=width), image_HWC)


def _resample_channels(image: MatLike, height: int, width: int) -> MatLike:
    # The area filter is several times faster at exact halvings, which lose no accuracy at 8 times the target size.
    while image.shape[0] >= 8 * height and image.shape[1] >= 8 * width:
        rows, columns = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    # The area filter antialiases only if neither side grows, so downscaling and upscaling are separate steps.
    downscaled_size = (min(width, image.shape[1]), min(height, image.shape[0]))
    for size, method in ((downscaled_size, cv2.INTER_AREA), ((width, height), cv2.INTER_LINEAR)):
        if size != image.shape[1::-1]:
            image = cv2.resize(image, size, interpolation=method)
    return image


def _crop_centre(image_HWC: NDArray, aspect_ratio: float) -> NDArray:
    height, width = image_HWC.shape[:2]
    rows, columns = min(height, max(1, round(width / aspect_ratio))), min(width, max(1, round(height * aspect_ratio)))
    top, left = (height - rows) // 2, (width - columns) // 2
    return image_HWC[top : top + rows, left : left + columns]
