"""`Model`: predicts the frames at target times from context frames."""

import reprlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil, isfinite
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ..core.actions import parse_actions
from ..core.decibels import is_decibel_unit
from ..core.errors import UserError, require
from ..core.frames import MAX_STORED_SIDE, MAX_TILED_SIDE, FrameShape, normalize_pixels
from ..core.values import ValueRange, compute_channel_ranges, get_float_dtype
from .constant_channels import copy_constant_channels
from .families import plan_request
from .hardware import choose_device, choose_precision
from .labelled import is_data_array, predict_data_array
from .measured import predict_measured
from .network import Network
from .sampler import Sampler
from .spec import ModelSpec
from .windows import DECIMALS, MAX_TARGET_DISTANCE, find_nearest_time

MAX_OUTPUT_BYTES = 16 * 2**30


class Model:
    def __init__(self, network: Network, device: str | torch.device = "auto", precision: str = "float32") -> None:
        self.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        self.network = network.to(self.device).eval()
        self.clip = network.clip
        self.spec = ModelSpec(network.settings, network.clip, network.stage)
        self.batch_size: int | None = None  # samples per forward pass; None selects a count for the device

    @property
    def stochastic(self) -> bool:
        return self.network.stochastic

    def predict(
        self,
        context: ArrayLike,
        times: ArrayLike | None = None,
        target_times: ArrayLike | None = None,
        samples: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        value_range: ValueRange | None = None,
        clamp: bool = True,
        reuse_flow: bool = False,
        actions: ArrayLike | None = None,
        units: str = "",
    ) -> Any:
        """Predict floats `[samples,T',H,W,C]` from `context` frames `[T,H,W,C]`.

        The output is in [0,1] for uint8 input, and otherwise in the input's units. A channel that is constant in the
        context is copied.

        Times are in frames, in any order, and may start anywhere. Temperature 0 takes the prior's mean.
        `value_range` applies to a model with no stored range, and defaults to the range of `context`.
        `clamp=False` returns the network's values even where they are outside the range.
        `reuse_flow=True` lets a deterministic warp share flow between targets within 1/8 of a frame interval. That is
        faster, but a frame then depends slightly on the other target times.
        `actions` is `[L,A]`, for a model that was trained with them: a row for each frame from the earliest of all
        times to the latest. The last row is optional.
        `units` that start with dB turn off a model's decibel transform.

        A `DataArray` gives a `DataArray`. Its `times` and `units` default to its own, and `target_times` may be dates.
        """
        if is_data_array(context):
            units = units or getattr(context, "attrs", {}).get("units", "")
            options = samples, seed, temperature, value_range, clamp, reuse_flow, actions, units
            return predict_data_array(
                lambda frames, *request: self.predict(frames, request[0], request[1], *options),
                context,
                times,
                target_times,
            )
        context_THWC = np.asarray(context)
        context_times, output_times = _parse_times(times, target_times)
        self._validate_request(context_THWC, context_times, output_times, samples, seed, temperature)
        dtype = get_float_dtype(context_THWC.dtype)
        byte_count = dtype.itemsize * int(samples) * len(output_times) * context_THWC[0].size
        require(
            byte_count <= MAX_OUTPUT_BYTES,
            f"samples={samples} with {len(output_times)} target_times takes {byte_count / 2**30:.0f} GiB. "
            f"The limit for one call is {MAX_OUTPUT_BYTES // 2**30} GiB.",
        )
        frames_STHWC = np.empty((samples, len(output_times), *context_THWC.shape[1:]), dtype)
        stream = self.stream(
            context_THWC,
            context_times,
            output_times,
            samples,
            seed,
            temperature,
            value_range,
            clamp,
            reuse_flow,
            actions,
            units,
        )
        for index, frames_SHWC in stream:
            frames_STHWC[:, index] = frames_SHWC
        return frames_STHWC

    def stream(
        self,
        context: ArrayLike,
        times: ArrayLike,
        target_times: ArrayLike,
        samples: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        value_range: ValueRange | None = None,
        clamp: bool = True,
        reuse_flow: bool = False,
        actions: ArrayLike | None = None,
        units: str = "",
    ) -> Iterator[tuple[int, NDArray]]:
        """Like `predict`, in bounded memory: yield `(target index, [samples,H,W,C])` in generation order."""
        context_THWC = np.asarray(context)
        context_times, output_times = _parse_times(times, target_times)
        self._validate_request(context_THWC, context_times, output_times, samples, seed, temperature)
        actions_TA = self._parse_actions(actions, [*context_times, *output_times])
        if actions_TA is not None:  # their rows count from the earliest time
            start_time = min(0, *output_times)
            context_times, output_times = (
                [time - start_time for time in part] for part in (context_times, output_times)
            )
        context_times, output_times = (
            [self.clip.to_model_time(time) for time in time_list] for time_list in (context_times, output_times)
        )
        frames, indices_by_time = dict(zip(context_times, context_THWC, strict=True)), defaultdict(list)
        for index, time in enumerate(output_times):
            indices_by_time[time].append(index)
        context_times = sorted(frames)
        segments = list(
            plan_request(self.spec.settings, self.clip, context_times, sorted(indices_by_time.keys() - frames.keys()))
        )
        sampler = self.create_sampler(samples, seed, temperature, clamp, reuse_flow)
        sampler.actions_TA = actions_TA
        run, convert_frame = sampler.run, normalize_pixels
        if context_THWC.dtype != np.uint8:
            dtype = get_float_dtype(context_THWC.dtype)
            convert_frame = partial(np.array, dtype=dtype)
            scaling = self.clip.choose_scaling(
                compute_channel_ranges(context_THWC), not is_decibel_unit(units), value_range
            )
            run = partial(predict_measured, sampler, scaling=scaling, dtype=dtype)
        for index, time in enumerate(output_times):
            if time in frames:
                frame_HWC = convert_frame(frames[time])
                yield index, np.broadcast_to(frame_HWC, (samples, *frame_HWC.shape))
        for segment in segments:
            for time, frames_SHWC in copy_constant_channels(run(segment, frames), segment, frames, convert_frame):
                yield from ((index, frames_SHWC) for index in indices_by_time[time])

    def create_sampler(
        self, samples: int, seed: int, temperature: float, clamp: bool = True, reuse_flow: bool = False
    ) -> Sampler:
        return Sampler(
            self.network, self.device, self.precision, self.batch_size, samples, seed, temperature, clamp, reuse_flow
        )

    def _parse_actions(self, actions: ArrayLike | None, times: list[float]) -> NDArray | None:
        expected_size = self.clip.action_size
        if actions is None:
            require(not expected_size, f"This model was trained with actions, so it needs actions [L,{expected_size}].")
            return None
        require(expected_size, "actions must be None: this model was not trained with actions.")
        actions_TA = parse_actions(actions, ceil(round(max(times) - min(times), 3)) + 1, "actions")
        require(
            actions_TA.shape[1] == expected_size,
            f"actions must have {expected_size} columns, got {actions_TA.shape[1]}.",
        )
        return actions_TA

    def _validate_request(
        self,
        context: NDArray,
        context_times: list[float],
        output_times: list[float],
        samples: int,
        seed: int,
        temperature: float,
    ) -> None:
        frame, shape = self.clip.frame, context.shape[1:]
        sides = "H,W" if self.spec.settings.any_size else f"{frame.height},{frame.width}"
        require(
            context.dtype.kind in "uif"
            and len(shape) == 3
            and min(shape)
            and self.spec.accepts_frame(FrameShape(*shape)),
            f"context must be an array of numbers [T,{sides},{frame.channels}], "
            f"but it is {context.dtype} {list(context.shape)}.",
        )
        max_side = MAX_STORED_SIDE if context.dtype == np.uint8 else MAX_TILED_SIDE
        require(max(shape) <= max_side, f"context frames' sides must be <= {max_side}, got {max(shape)}.")
        require(
            len(context_times) == len(context),
            f"There are {len(context)} context frames but {len(context_times)} times.",
        )
        duplicate_count = len(context_times) - len(set(context_times))
        require(not duplicate_count, f"times must be distinct, got {duplicate_count} with the same time as another.")
        require(isinstance(samples, Integral) and samples >= 1, f"samples must be an integer >= 1, got {samples}.")
        require(isinstance(seed, Integral) and seed >= 0, f"seed must be an integer >= 0, got {seed}.")
        require(isfinite(temperature) and temperature >= 0, f"temperature must be finite and >= 0, got {temperature}.")
        sorted_times = sorted(context_times)
        max_distance = max(abs(time - find_nearest_time(sorted_times, time)) for time in output_times)
        require(
            max_distance <= MAX_TARGET_DISTANCE,
            f"A target time is {max_distance:g} frames from the nearest context frame. "
            f"The limit is {MAX_TARGET_DISTANCE:,}.",
        )


def _parse_times(times: ArrayLike | None, target_times: ArrayLike | None) -> Sequence[list[float]]:
    """Return `times` and `target_times` as lists, relative to the minimum of `times`."""
    arrays = []
    for name, values in (("times", times), ("target_times", target_times)):
        message = f"{name} must be a list of one or more finite numbers, got {reprlib.repr(values)}."
        try:
            arrays.append(np.asarray(values, dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise UserError(message) from error
        require(arrays[-1].ndim == 1 and arrays[-1].size and np.isfinite(arrays[-1]).all(), message)
    return [[round(time, DECIMALS) for time in (array - arrays[0].min()).tolist()] for array in arrays]
