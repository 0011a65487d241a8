"""Running a segment's windows through a network."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.actions import select_actions
from ..core.errors import require
from .hardware import enter_inference_mode
from .network import Network
from .windows import Segment, Window

# Pixels decoded in one forward pass. A CPU is fastest while the activations fit in its cache.
_PASS_PIXELS = {"cpu": 2**18, "cuda": 2**22}


@dataclass
class Sampler:
    """The state of one request. `seed` determines a window's noise, with the index of the window or of its gap."""

    network: Network
    device: torch.device
    precision: str
    batch_size: int | None
    samples: int
    seed: int
    temperature: float
    clamp: bool = True  # whether to clamp outputs; frames that condition a later window are always clamped
    reuse_flow: bool = False  # as in `Model.predict`
    actions_TA: NDArray | None = None  # one for each source frame, from time 0
    window_count: int = 0
    encoded_frames: dict[float, Any] = field(
        default_factory=dict, init=False
    )  # the previous segment's context, by time

    def run(self, segment: Segment, context: Mapping[float, NDArray]) -> Iterator[tuple[float, NDArray[np.float32]]]:
        """Yield `(time, [S,H,W,C])` for each target time, in generation order.

        `context` maps times to `[H,W,C]` frames.
        """
        draw_count = self.samples if self.network.stochastic and self.temperature > 0 else 1
        target_times = set(segment.target_times)
        last_window_indices = {
            time: window_index for window_index, window in enumerate(segment.windows) for time in window.context
        }
        self.encoded_frames = {
            time: self.encoded_frames[time] for time in last_window_indices if time in self.encoded_frames
        }
        self.encoded_frames |= {
            time: self._encode_frame(context[time])
            for time in last_window_indices
            if time in context and time not in self.encoded_frames
        }
        # Each time has one encoded frame that all samples share, or one per sample.
        frames = {time: [frame] for time, frame in self.encoded_frames.items()}
        pixel_count = context[next(iter(self.encoded_frames))][..., 0].size
        gap_index = segment.context_indices.start + bisect_left(segment.windows[0].context, segment.target_times[0])
        for window_index, window in enumerate(segment.windows):
            # A sample's noise does not depend on the sample count.
            key = [gap_index, window_index] if self.network.has_independent_targets else [self.window_count]
            seeds = [
                int(np.random.SeedSequence([self.seed, *key, draw_index]).generate_state(1)[0])
                for draw_index in range(draw_count)
            ]
            self.window_count += 1
            for time, frames_SHWC in self._run_window(window, frames, seeds, pixel_count):
                if last_window_indices.get(time, 0) > window_index:
                    frames[time] = [
                        *map(self._encode_frame, (frames_SHWC if self.clamp else frames_SHWC.clamp(0, 1)).numpy())
                    ]
                if time in target_times:
                    yield time, frames_SHWC.expand(self.samples, -1, -1, -1).numpy()
            frames = {time: frame for time, frame in frames.items() if last_window_indices[time] > window_index}

    def _encode_frame(self, frame_HWC: NDArray) -> Any:
        with enter_inference_mode(self.device, self.precision):
            return self.network.encode_frame(frame_HWC)

    def _run_window(
        self, window: Window, frames: dict[float, list[Any]], seeds: list[int], pixel_count: int
    ) -> Iterator[tuple[float, Tensor]]:
        start_time = min(window.context[0], window.targets[0])

        def to_relative_times(times: list[float]) -> Tensor:
            return torch.tensor([time - start_time for time in times], device=self.device)

        context_count = max(len(frames[time]) for time in window.context)
        contexts = [
            [frames[time][index % len(frames[time])] for time in window.context] for index in range(context_count)
        ]
        pass_pixels = _PASS_PIXELS.get(self.device.type, _PASS_PIXELS["cpu"])
        predictor = self.network.get_flow_reuse_predictor() if self.reuse_flow else self.network
        sample = predictor.sample
        if self.actions_TA is not None:
            span, stride = max(window.context[-1], window.targets[-1]) - start_time, self.network.clip.frame_step
            actions_LA = select_actions(self.actions_TA, start_time * stride, span, stride)
            sample = self.network.bind_actions(torch.from_numpy(actions_LA).to(self.device))
        for targets in predictor.split_targets(window, pixel_count):
            batch_size = self.batch_size or max(1, pass_pixels // (len(targets) * pixel_count))
            parts_STHWC = []
            for index, encoded_context in enumerate(contexts):
                context_seeds = seeds if context_count == 1 else [seeds[index]]
                seed_batches = [
                    context_seeds[offset : offset + batch_size] for offset in range(0, len(context_seeds), batch_size)
                ]
                with enter_inference_mode(self.device, self.precision):
                    times = to_relative_times(window.context), to_relative_times(targets)
                    parts_STHWC += map(self._to_output, sample(encoded_context, *times, seed_batches, self.temperature))
            frames_STHWC = torch.cat(parts_STHWC) if len(parts_STHWC) > 1 else parts_STHWC[0]
            yield from zip(targets, frames_STHWC.unbind(1), strict=True)

    def _to_output(self, frames: Tensor) -> Tensor:
        is_finite, frames = frames.sum().isfinite(), frames.clamp_(0, 1) if self.clamp else frames
        if frames.is_cuda:  # one copy into pinned memory, which is complete once `is_finite` has been read
            frames = frames.contiguous().to("cpu", non_blocking=True)
        require(
            is_finite.item(),
            "The model outputs pixels that are not numbers (NaN or infinity). "
            "Its weights are corrupt, or its training diverged.",
        )
        return frames.cpu()
