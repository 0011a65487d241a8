"""Finding the frames that another tool copied from its input, when `--frames` does not name the predicted ones."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from ..core.errors import require
from ..media.frame_sources import FrameSource, ImageSequence, VideoFile
from .pairs import ALL_FRAMES, Pair, Scales, iterate_frame_pairs

_LOSSY_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".webp")
_MEASURED_CLIP_COUNT = 8  # clips whose errors are searched for inexact copies
_MIN_COPY_PSNR, _MIN_PSNR_GAP = 30, 3  # dB
_FRAMES_HINT = f"Name the predicted frames, as in --frames 1,3,5-9, or pass --frames {ALL_FRAMES} if none was given."


def find_given_frames(pairs: list[Pair], scales: Scales) -> list[int]:
    """Indices at which every sample of every clip equals the truth, unless that would leave nothing to score.

    Raises UserError if given frames may be present as inexact copies, which would be scored as predictions.
    """
    copies, uniform = _find_exact_copies(pairs, scales)
    if copies.issuperset(range(min(pair.true.length for pair in pairs))):
        return []
    if not copies - uniform:  # even a lossy codec may reproduce a frame of one colour exactly
        for movie in (movie for pair in pairs for movie in pair.samples):
            require(
                not _may_be_lossy(movie.footage),
                f"Cannot tell the given frames of {movie.name} from the predicted ones: its format may be lossy, "
                f"and it holds no exact copy of the truth. {_FRAMES_HINT}",
            )
        psnr_by_index = _measure_psnr(pairs[:_MEASURED_CLIP_COUNT], scales, copies)
        candidates = np.array([*psnr_by_index])[find_inexact_copies(np.array([*psnr_by_index.values()]))].tolist()
        require(
            not candidates,
            f"Frames {', '.join(map(str, candidates[:10]))}{' and others' * (len(candidates) > 10)} are much closer to "
            f"the truth than the rest, so they may be given frames that were re-encoded. {_FRAMES_HINT}",
        )
    return sorted(copies)


def find_inexact_copies(psnr_T: NDArray) -> NDArray[np.bool_]:
    """Frames of high PSNR that form a cluster apart from the others, or that regularly exceed both neighbours."""
    is_high_T, descending_T = psnr_T > _MIN_COPY_PSNR, np.sort(psnr_T)[::-1]
    if len(psnr_T) < 3:
        return np.zeros_like(is_high_T)
    gaps = -np.diff(descending_T)
    last = int(gaps.argmax())
    is_cluster = last > 0 and gaps[last] > max(2 * _MIN_PSNR_GAP, descending_T[0] - descending_T[last])
    if is_cluster and descending_T[last] > _MIN_COPY_PSNR:
        return psnr_T >= descending_T[last]
    padded = np.pad(psnr_T, 1, "reflect")
    is_peak_T = is_high_T & (psnr_T > np.maximum(padded[:-2], padded[2:]) + _MIN_PSNR_GAP)
    # The first and last frames are not counted, as they are peaks in any clip of predictions between given frames.
    return is_peak_T & (is_peak_T[1:-1].sum() >= max(2, len(psnr_T) // 20))


def _may_be_lossy(footage: FrameSource) -> bool:
    if isinstance(footage, ImageSequence):
        return any(image.file.suffix in _LOSSY_IMAGE_SUFFIXES for image in footage.images)
    return isinstance(footage, VideoFile)


def _find_exact_copies(pairs: list[Pair], scales: Scales) -> tuple[set[int], set[int]]:
    """The indices of exact copies, and the indices at which the true frame is uniform in every clip."""
    copies = set(range(max(pair.true.length for pair in pairs)))
    uniform = set(copies)
    for pair in pairs:
        if copies.isdisjoint(range(pair.true.length)):
            continue
        for index, (true_HWC, *samples) in enumerate(iterate_frame_pairs(pair, scales)):
            if index in copies and not all(_is_copy(sample_HWC, true_HWC) for sample_HWC in samples):
                copies.remove(index)
            elif index in copies and index in uniform and (true_HWC != true_HWC[0, 0]).any():
                uniform.remove(index)
    return copies, uniform


def _is_copy(predicted_HWC: NDArray, true_HWC: NDArray) -> bool:
    """Every 16th row is compared first, which rejects nearly every frame that differs."""
    return all(np.allclose(predicted_HWC[::step], true_HWC[::step], 0, 2e-7, equal_nan=True) for step in (16, 1))


def _measure_psnr(pairs: list[Pair], scales: Scales, excluded: set[int]) -> dict[int, float]:
    """By frame index, the worst sample's PSNR, averaged over the clips."""
    values = defaultdict(list)
    for pair in pairs:
        for index, (true_HWC, *samples) in enumerate(iterate_frame_pairs(pair, scales)):
            if index not in excluded:
                error = max(np.nan_to_num(np.square(sample_HWC - true_HWC)).mean() for sample_HWC in samples)
                values[index].append(-10 * np.log10(max(error, 1e-8)))
    return {index: float(np.mean(clip_values)) for index, clip_values in values.items()}
