"""Predicting one request at a time, for any model, channel count and bit depth."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.frames import MAX_CHANNELS
from ..core.values import cast_values, get_float_dtype
from ..media.images import composite_over_black, is_grey, quantize_pixels
from ..media.reader import VideoFormat
from ..models.constant_channels import copy_constant_channels
from ..models.measured import predict_measured
from ..models.spec import Scaling
from ..models.windows import Segment
from .options import PredictOptions
from .scheduler import PendingPrediction, Request

if TYPE_CHECKING:
    from ..models.model import Model
    from ..models.sampler import Sampler


class FrameFormat(NamedTuple):
    """What a predictor needs to know about the input."""

    video_format: VideoFormat
    is_measured: bool
    scaling: Scaling
    targets_per_gap: int


class VideoPredictor:
    lookahead = 0

    def __init__(self, model: Model, options: PredictOptions, frame_format: FrameFormat) -> None:
        self.spec, self.options = model.spec, options
        self.sampler = model.create_sampler(
            options.samples, options.seed, options.temperature, reuse_flow=options.reuse_flow
        )
        self.band_samplers: list[Sampler] = []
        self.frames: dict[float, NDArray] = {}  # the previous request's decoded context, which the next one reuses
        self.notes: list[str] = []
        self.is_measured, self.scaling = frame_format.is_measured, frame_format.scaling

    def submit(self, request: Request) -> Iterator[PendingPrediction]:
        return (frames_SHWC.view for frames_SHWC in self._predict_in_order(request))

    def _predict_in_order(self, request: Request) -> Iterator[NDArray]:
        indices = {time: index for index, time in enumerate(request.target_times)}
        spooled_indices, next_index = set(), 0
        # The past and long gaps are generated out of order, so predictions that arrive early are spooled to a file.
        with tempfile.TemporaryFile() as spool:
            for time, frames_SHWC in self._predict_by_shot(request):
                if indices[time] != next_index:
                    spool.seek(indices[time] * frames_SHWC.nbytes)
                    spool.write(frames_SHWC.tobytes())
                    spooled_indices.add(indices[time])
                    continue
                yield frames_SHWC
                while (next_index := next_index + 1) in spooled_indices:
                    spool.seek(next_index * frames_SHWC.nbytes)
                    yield np.frombuffer(spool.read(frames_SHWC.nbytes), frames_SHWC.dtype).reshape(frames_SHWC.shape)

    def _predict_by_shot(self, request: Request) -> Iterator[tuple[float, NDArray]]:
        self.frames = frames = {
            time: self.frames[time] if time in self.frames else frame.pixels() for time, frame in request.frames.items()
        }
        for time, nearest_time in request.repeated_times.items():
            yield time, np.broadcast_to(frames[nearest_time], (self.options.samples, *frames[nearest_time].shape))
        window_index = request.window_index
        for segment in request.shot_segments:
            self.sampler.window_count, window_index = window_index, window_index + len(segment.windows)
            predict = self._predict_measured if self.is_measured else self._predict_colour
            yield from copy_constant_channels(predict(segment, frames), segment, frames)

    def _predict_measured(self, segment: Segment, frames: dict[float, NDArray]) -> Iterator[tuple[float, NDArray]]:
        """Predict in the data's units.

        If the model has another channel count, each channel is predicted separately, with the same noise.
        """
        first_HWC, *_ = frames.values()
        channel_count, model_channel_count = first_HWC.shape[2], self.spec.clip.frame.channels
        groups = (
            [[*range(channel_count)]]
            if channel_count == model_channel_count
            else [[channel] * model_channel_count for channel in range(channel_count)]
        )
        self.band_samplers = self.band_samplers or [replace(self.sampler) for _ in groups]
        for sampler in self.band_samplers:
            sampler.window_count = self.sampler.window_count
        streams = [
            predict_measured(
                sampler,
                segment,
                {time: frame[..., group] for time, frame in frames.items()},
                self.scaling._replace(
                    range=tuple(self.scaling.range[channel % len(self.scaling.range)] for channel in group)
                ),
                get_float_dtype(first_HWC.dtype),
            )
            for sampler, group in zip(self.band_samplers, groups, strict=True)
        ]
        if len(groups) > MAX_CHANNELS:  # one slice of a deep stack at a time, since all their features would not fit
            streams = map(_finish_stream, streams, self.band_samplers, strict=True)
        for results in zip(*streams, strict=True):
            parts = [
                part if channel_count == model_channel_count else part.mean(3, keepdims=True) for _, part in results
            ]
            yield results[0][0], cast_values(np.concatenate(parts, 3), first_HWC.dtype)

    def _predict_colour(self, segment: Segment, frames: dict[float, NDArray]) -> Iterator[tuple[float, NDArray]]:
        """Predict RGB(A) frames. Channel groups that need separate passes use the same noise."""
        (first_HWC, *_), model_channel_count = frames.values(), self.spec.clip.frame.channels
        has_alpha, all_grey = first_HWC.shape[2] == 4, all(map(is_grey, frames.values()))
        if has_alpha:  # premultiply, so that the colours of transparent pixels have no effect
            frames = {time: np.dstack([composite_over_black(frame), frame[..., 3]]) for time, frame in frames.items()}
        groups = (
            [slice(0, 3)]
            if model_channel_count == 3
            else [slice(channel, channel + 1) for channel in range(1 if all_grey else 3)]
        )
        groups += [[3] * model_channel_count] * has_alpha
        samplers = [self.sampler, *(replace(self.sampler) for _ in groups[1:])]
        streams = [
            sampler.run(segment, {time: frame[..., group] for time, frame in frames.items()})
            for sampler, group in zip(samplers, groups, strict=True)
        ]
        for results in zip(*streams, strict=True):
            parts = [part_SHWC for _, part_SHWC in results]
            alpha_SHW1 = parts.pop().mean(3, keepdims=True) if has_alpha else None
            predicted_SHWC = parts[0] if len(parts) == 1 else np.concatenate(parts, 3)
            if all_grey:
                predicted_SHWC = predicted_SHWC.mean(3, keepdims=True).repeat(3, 3)
            if alpha_SHW1 is not None:
                predicted_SHWC = np.concatenate(
                    [np.minimum(predicted_SHWC / np.maximum(alpha_SHW1, 1e-6), 1), alpha_SHW1], 3
                )
            yield results[0][0], quantize_pixels(predicted_SHWC, first_HWC.dtype)


def _finish_stream[T](stream: Iterator[T], sampler: Sampler) -> list[T]:
    results = list(stream)
    sampler.encoded_frames.clear()
    return results
