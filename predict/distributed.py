"""Predicting one video's segments on Ray workers. This process decodes and encodes, so they need no shared files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import cycle
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..core.workers import Pool, start_actors
from ..media.reader import InputFrame
from ..models.saved_model import PackedModel
from .batching import build_predictor
from .options import PredictOptions
from .predictor import FrameFormat
from .scheduler import PendingPrediction, Predictor, Request

_JOB_PIXELS, _MAX_JOB_TARGETS = 2**25, 32  # of the targets: 16 frames of 1080p
_MAX_RESULT_PIXELS = 2**28  # a larger request, such as a long future, is streamed in this process
_JOBS_PER_WORKER = 2  # one runs while the next is transferred

type _JobResult = tuple[list[NDArray], list[str]]  # `[S,H,W,C]` for each target, and notes


@dataclass
class _Job:
    requests: list[Request] = field(default_factory=list)
    frames: dict[float, InputFrame] = field(default_factory=dict)  # decoded once, and shared by the requests
    target_count: int = 0
    get_result: Callable[[], _JobResult] | None = None  # set by the launch


def start_prediction_actors(pool: Pool, model: PackedModel, options: PredictOptions) -> list[Any]:
    return start_actors(pool, partial(_build_job_function, model, options))


class DistributedPredictor:
    def __init__(self, actors: list[Any], options: PredictOptions, frame_format: FrameFormat, local: Predictor) -> None:
        height, width, _ = frame_format.video_format.frame
        self.pixel_count, self.local, self.job = height * width * options.samples, local, _Job()
        self.job_size = min(max(_JOB_PIXELS // self.pixel_count, 1), _MAX_JOB_TARGETS)
        self.actors, self.frame_format = cycle(actors), frame_format
        self.lookahead = 2 * self.job_size * _JOBS_PER_WORKER * len(actors)  # up to half are input frames
        self.notes = local.notes

    def submit(self, request: Request) -> Iterator[PendingPrediction]:
        if (target_count := len(request.target_times)) * self.pixel_count > _MAX_RESULT_PIXELS:
            yield from self.local.submit(request)
            return
        job = self.job
        for time, frame in request.frames.items():
            job.frames[time] = job.frames.get(time) or InputFrame(frame.number, frame.time, frame.pixels().view)
        job.requests.append(request._replace(frames={time: job.frames[time] for time in request.frames}))
        job.target_count += target_count
        if job.target_count >= self.job_size:
            self._launch_job()
        for index in range(job.target_count - target_count, job.target_count):
            yield partial(self._get_prediction, job, index)

    def _launch_job(self) -> Callable[[], _JobResult]:
        import ray

        job, self.job = self.job, _Job()
        reference: Any = next(self.actors).run.remote((self.frame_format, job.requests))
        job.requests, job.frames, job.get_result = [], {}, cache(lambda: cast(_JobResult, ray.get(reference)))
        return job.get_result

    def _get_prediction(self, job: _Job, index: int) -> NDArray:
        predictions, notes = (job.get_result or self._launch_job())()
        self.notes += [note for note in notes if note not in self.notes]
        return predictions[index]


def _build_job_function(
    packed_model: PackedModel, options: PredictOptions
) -> Callable[[tuple[FrameFormat, list[Request]]], _JobResult]:
    model = packed_model.load("auto", options.precision)

    def run_job(job: tuple[FrameFormat, list[Request]]) -> _JobResult:
        frame_format, requests = job
        predictor = build_predictor(model, options, frame_format)  # its caches are valid for one clip only
        results = [pending() for pending in [item for request in requests for item in predictor.submit(request)]]
        predictions = [result.pixels()[None] if isinstance(result, InputFrame) else result for result in results]
        return [*map(np.ascontiguousarray, predictions)], predictor.notes

    return run_job
