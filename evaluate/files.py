"""`framecast score`: the same metrics for frames that another tool predicted."""

import hashlib
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from ..core.benchmarks import BENCHMARKS
from ..core.errors import format_suggestion, require
from ..core.events import Progress, Report, ignore_event
from ..core.locks import lock_directory
from ..core.storage import require_managed_directory
from ..media.discovery import ReadOptions
from ..media.images import quantize_pixels
from .animation import SHOWN_CLIPS, Row
from .conventions import CONVENTIONS, describe_clamping
from .given_frames import find_given_frames
from .metric_suite import FVD_FRAMES, MetricSuite
from .pairs import ALL_FRAMES, Pair, Scales, find_pairs, find_scales, iterate_frame_pairs
from .report import render_output, write_evaluation_output
from .results import RESULTS, EvaluationOutput, Results, build_results, read_finished_results
from .settings import MetricSettings
from .summary import ClipScores, summarise_scores

TASK = "score"
_CHUNK_VALUES = 2**24


def score_videos(
    predicted: str,
    true: str,
    out: UPath,
    settings: MetricSettings,
    frames: str | None,
    dataset: str | None,
    report: Report = ignore_event,
    axes: str | None = None,
    variable: str | None = None,
    nodata: float | None = None,
    value_range: str | None = None,
) -> Results:
    require(
        dataset in (None, *BENCHMARKS), f"--dataset cannot be {dataset}. {format_suggestion(dataset or '', BENCHMARKS)}"
    )
    require_managed_directory(out, RESULTS)
    # A sum over a grey frame would triple if the frame were converted to RGB.
    default_channels = None if CONVENTIONS[settings.convention].summed_errors else 3
    channels = BENCHMARKS[dataset].frame.channels if dataset else default_channels
    pairs = find_pairs(predicted, true, frames, channels, ReadOptions(axes, variable, nodata))
    counts = {len(pair.samples): pair.name for pair in pairs}
    require(
        len(counts) == 1,
        "Each clip needs as many samples as the others, but "
        + " and ".join(f"{name} has {count}" for count, name in list(counts.items())[:2])
        + ".",
    )

    scales = find_scales(pairs, value_range)
    inputs: dict[str, Any] = {"predicted": predicted, "true": true, "frames": frames or ALL_FRAMES}
    copies = [] if frames else find_given_frames(pairs, scales)
    for pair in pairs:
        pair.is_target_T[[index for index in copies if index < pair.true.length]] = False
    if copies:
        inputs["copies"] = copies
    if scales.is_measured:
        inputs["range"] = [*map(list, scales.true)]

    suite = MetricSuite(settings, dataset)
    suite.report_missing(report)
    with lock_directory(out):
        output = _score_pairs(pairs, scales, suite, inputs, report)
        output.results["notes"] = [*_build_notes(copies, scales)]
        if not read_finished_results(out, output.results["protocol"]):
            write_evaluation_output(output, out)
    return output.results


def _build_notes(copies: list[int], scales: Scales) -> Iterator[str]:
    if copies:
        indices = ", ".join(map(str, copies[:10])) + f" and {len(copies) - 10:,} more" * (len(copies) > 10)
        yield f"Frames {indices} equal the truth, so they count as given. To score them too, name them with --frames."
    if scales.is_measured:
        bounds = ", ".join(f"{low:g} to {high:g}" for low, high in scales.true)
        yield f"The scores take {bounds} as the full range of values. --range sets another."


def _iterate_chunks(pair: Pair, scales: Scales, size: int) -> Iterator[tuple[NDArray[np.float32], NDArray[np.bool_]]]:
    """Yield the truth and the samples, `[1+S,T,H,W,C]`, and the target mask, about `size` frames at a time.

    A chunk never ends on a gap's last frame, because LMS needs the next frame.
    """
    chunk, first_index = [], 0
    for index, frame_group in enumerate(iterate_frame_pairs(pair, scales)):
        chunk.append(frame_group)
        pair.is_target_T[index] &= not (scales.is_measured and np.isnan(frame_group[0]).all())
        ends_gap = pair.is_target_T[index : index + 2].tolist() == [True, False]
        if (len(chunk) >= size and not ends_gap) or index + 1 == pair.true.length:
            yield np.stack(chunk, 1), pair.is_target_T[first_index : index + 1]
            chunk, first_index = [], index + 1


def _score_pairs(
    pairs: list[Pair], scales: Scales, suite: MetricSuite, inputs: dict[str, Any], report: Report
) -> EvaluationOutput:
    import torch

    from ..models.hardware import choose_device
    from .scoring import Prediction, score_clip

    device, digest, unavailable = choose_device("auto"), hashlib.sha256(), {}
    for pair in pairs:
        has_gaps = bool((pair.is_target_T[:-1] & ~pair.is_target_T[1:]).any())
        unavailable |= suite.find_unavailable_metrics(pair.frame, pair.true.length, len(pairs), has_gaps)
    needs_whole_clips = "fvd" in suite.settings.metrics and "fvd" not in unavailable
    scores, frames_done, total = [], 0, sum(pair.true.length for pair in pairs)
    rows: dict[str, Row] = {}
    for pair in pairs:
        size = FVD_FRAMES[-1] if needs_whole_clips else max(2, _CHUNK_VALUES // (prod(pair.frame) * len(pair.samples)))
        chunk_scores, weights = [], []
        is_high_precision = any(movie.first_HWC.dtype != np.uint8 for movie in (pair.true, *pair.samples))
        for frames_STHWC, is_target_T in _iterate_chunks(pair, scales, size):
            digest.update(
                (frames_STHWC if is_high_precision else quantize_pixels(frames_STHWC, np.dtype(np.uint8))).tobytes()
            )
            if is_target_T.any():
                samples_SUHWC = torch.from_numpy(frames_STHWC[1:, is_target_T])
                units = scales.true if scales.is_measured else None
                prediction = Prediction(frames_STHWC[0], is_target_T, {"model": samples_SUHWC}, units)
                chunk_scores.append(score_clip(prediction, suite, unavailable, device))
                weights.append(is_target_T.sum())
                if len(rows) < SHOWN_CLIPS and pair.name not in rows:
                    rows[pair.name] = prediction.build_gif_row()
            frames_done += len(is_target_T)
            report(Progress(TASK, frames_done, total))
        require(chunk_scores, f"{pair.true.name} has no data in the frames to score.")
        scores.append(_merge_chunk_scores(chunk_scores, weights))

    protocol = suite.protocol | {"samples": len(pairs[0].samples), "clips": {TASK: len(pairs)}}
    protocol |= describe_clamping(suite.settings.convention, suite.settings.metrics)
    protocol["data"] = inputs | {"source": suite.source, "sha256": digest.hexdigest()}
    tasks, videos = {TASK: summarise_scores(scores, suite, unavailable)}, {TASK: {pair.name: 1 for pair in pairs}}
    results = build_results(protocol, tasks, device.type, shown={TASK: list(rows)}, videos=videos)
    return render_output(results, {TASK: list(rows.values())})


def _merge_chunk_scores(chunk_scores: list[ClipScores], frame_counts: list[int]) -> ClipScores:
    """Merge the scores of one clip's chunks. `frame_counts` has the number of scored frames in each chunk."""
    metrics = {
        name: np.hstack([scores_of_chunk.methods["model"][name] for scores_of_chunk in chunk_scores])
        for name in chunk_scores[0].methods["model"]
    }

    def compute_weighted_mean(values: list[Any]) -> Any:
        return None if values[0] is None else np.average(values, 0, frame_counts)

    return chunk_scores[0]._replace(
        methods={"model": metrics},
        diversity=compute_weighted_mean([scores_of_chunk.diversity for scores_of_chunk in chunk_scores]),
        spread=compute_weighted_mean([scores_of_chunk.spread for scores_of_chunk in chunk_scores]),
        in_units={
            name: compute_weighted_mean([scores_of_chunk.in_units[name] for scores_of_chunk in chunk_scores])
            for name in chunk_scores[0].in_units
        },
    )
