"""Training batches. Each depends only on the seed and its step, so resuming needs no saved position."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from ..core.actions import select_actions
from ..core.clips import Clips, Crop, Position
from ..core.decibels import compress_fractions, compute_gain
from ..core.storage import is_local
from ..core.streams import map_ahead
from ..core.values import fill_nodata
from ..evaluate.tasks import Task
from ..models.network import Batch
from .augmentation import SpatialAugmentation
from .clip_sampler import AugmentedClipSampler
from .scenes import Scene, draw_scene, render_scenes

_REMOTE_READ_THREADS = 8  # per batch; network latency dominates the time to read a remote clip


@dataclass(frozen=True)
class Loader:
    clips: Clips
    masks: Sequence[Sequence[Task]]
    batch_size: int
    max_targets: int | None
    frame_step: int
    augmentation: SpatialAugmentation
    seed: Sequence[int]
    worker_slice: slice  # this worker's clips of each batch
    varied: bool = False
    synthetic: float = 0.0  # the fraction of steps that use synthetic scenes
    reads_actions: bool = False  # only with plain sampling
    decibel_floor: float | None = None

    def read(self, step: int) -> Batch | Scene:
        """This worker's part of the batch for `step`, on the CPU. 8-bit frames stay uint8."""
        rng = np.random.default_rng([*self.seed, step])
        choices = self.masks[step % len(self.masks)]
        task = choices[int(rng.integers(len(choices)))]
        positions = self.clips.draw_random_clips(self._count_stored_frames(task), self.batch_size, rng)
        # A reconstruction stage has no context frames, and does not benefit from synthetic motion.
        synthetic = bool(self.synthetic and task.context_indices) and rng.random() < self.synthetic

        def read_row(clip_draw: tuple[Position, np.random.Generator]) -> tuple[NDArray, ...]:
            position, clip_rng = clip_draw
            if synthetic:
                row = self._sample_scene_row(task, clip_rng)
            elif self.varied:
                row = self._sample_varied_row(task, clip_rng)
            else:
                row = self._sample_plain_row(position, task, clip_rng)
            return (*row, np.array(clip_rng.integers(2**62)))

        clip_draws = list(zip(positions, rng.spawn(self.batch_size), strict=True))[self.worker_slice]
        rows = map_ahead(read_row, clip_draws, 0 if self.clips.files.is_on_local_disk else _REMOTE_READ_THREADS)
        stacked = [np.stack(column) for column in zip(*rows, strict=True)]
        if synthetic:
            return Scene(*map(torch.from_numpy, stacked))
        actions_BLA = torch.from_numpy(stacked.pop(-2)) if self.reads_actions else None
        single_gap = _has_single_gap(task)
        if not self.clips.manifest.range:
            return Batch(*map(torch.from_numpy, stacked), single_gap=single_gap, actions_BLA=actions_BLA)
        if self.decibel_floor:
            gain = compute_gain(self.clips.manifest.range, self.decibel_floor)
            stacked = [compress_fractions(column, gain) if column.ndim == 5 else column for column in stacked]
        columns = (torch.from_numpy(fill_nodata(column) if column.ndim == 5 else column) for column in stacked)
        return Batch(
            *columns,
            known_BTHWC=torch.from_numpy(~np.isnan(stacked[2])),
            single_gap=single_gap,
            actions_BLA=actions_BLA,
        )

    def _count_stored_frames(self, task: Task) -> int:
        return (task.length - 1) * self.frame_step + 1

    @property
    def _clip_sampler(self) -> AugmentedClipSampler:
        return AugmentedClipSampler(
            self.clips,
            self.augmentation.crop or self.clips.frame_shapes[0][:2],
            self.augmentation.pan,
            self.augmentation.flips,
        )

    def _select_indices(self, task: Task, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        context_indices, target_indices = task.select_indices(rng)
        return context_indices, np.sort(rng.permutation(target_indices)[: self.max_targets])

    def _select_used_indices(self, task: Task, rng: np.random.Generator) -> tuple[NDArray, list[NDArray]]:
        """The sorted indices of all used frames, and the context's and the targets' indices into that array."""
        parts = self._select_indices(task, rng)
        used_indices = np.union1d(*parts)
        return used_indices, [used_indices.searchsorted(part) for part in parts]

    def _build_row(
        self, task: Task, frames_THWC: NDArray, times_T: NDArray, context_indices: NDArray, target_indices: NDArray
    ) -> list[NDArray]:
        times_T = (times_T - times_T[[*context_indices, *target_indices]].min()) * task.time_scale / self.frame_step
        times_T = times_T.astype(np.float32)
        return [
            frames_THWC[context_indices],
            times_T[context_indices],
            frames_THWC[target_indices],
            times_T[target_indices],
        ]

    def _sample_plain_row(self, position: Position, task: Task, rng: np.random.Generator) -> list[NDArray]:
        aligned = position._replace(start=position.start - position.start % self.frame_step)
        if self.augmentation.crop:
            return self._sample_cropped_row(aligned, task, rng)
        clip = self.clips.read(aligned, self._count_stored_frames(task))
        frames_THWC, times_T = (part[:: self.frame_step] for part in clip)
        frames_THWC = self.augmentation.flip_randomly(self.clips.normalize_frames(frames_THWC), rng)
        indices = self._select_indices(task, rng)
        actions = self._read_actions(aligned, task, min(part[0] for part in indices if len(part)))
        return [*self._build_row(task, frames_THWC, times_T, *indices), *actions]

    def _read_actions(self, position: Position, task: Task, first_index: int) -> list[NDArray]:
        """One `[L,A]` from the task's frame `first_index` on, or nothing unless `reads_actions` is set."""
        if not self.reads_actions:
            return []
        actions_TA, stride = self.clips.read_actions(position, self._count_stored_frames(task)), self.frame_step
        return [select_actions(actions_TA, first_index * stride, task.span, stride / task.time_scale)]

    def _sample_cropped_row(self, position: Position, task: Task, rng: np.random.Generator) -> list[NDArray]:
        """Read only the used frames, since decoding dominates the cost."""

        def read_crops(crops: list[Crop]) -> list[NDArray]:
            scaled = [crop._replace(frame_index=crop.frame_index * self.frame_step) for crop in crops]
            return [*map(self.clips.normalize_frames, self.clips.read_crops(position, scaled))]

        used_indices, relative_indices = self._select_used_indices(task, rng)
        frame_size = self.clips.get_frame_shape(position.segment_index)[:2]
        frames_THWC = self.augmentation.crop_frames(read_crops, used_indices.tolist(), frame_size, rng)
        times_T = self.clips.get_times(position, self._count_stored_frames(task))[used_indices * self.frame_step]
        row = self._build_row(task, self.augmentation.flip_randomly(frames_THWC, rng), times_T, *relative_indices)
        return [*row, *self._read_actions(position, task, used_indices[0])]

    def _sample_varied_row(self, task: Task, rng: np.random.Generator) -> list[NDArray]:
        used_indices, relative_indices = self._select_used_indices(task, rng)
        frame_indices = ((used_indices - used_indices[0]) * self.frame_step).tolist()
        frames_THWC, times_T = self._clip_sampler.sample_clip(frame_indices, rng)
        return self._build_row(task, frames_THWC, times_T, *relative_indices)

    def _sample_scene_row(self, task: Task, rng: np.random.Generator) -> list[NDArray]:
        """Interpolated targets may get real-valued times, for which real video has no ground truth."""
        context_indices, target_indices = self._select_indices(task, rng)
        is_interpolated = (target_indices > context_indices[0]) & (target_indices < context_indices[-1])
        offsets = is_interpolated * rng.uniform(-0.9, 0.9, len(target_indices)) * (rng.random() < 0.6)
        target_times_U = target_indices + offsets
        start = min(context_indices[0], target_times_U.min())
        context_times_T = (context_indices - start) * task.time_scale
        target_times_U = (target_times_U - start) * task.time_scale
        return draw_scene(partial(self._clip_sampler.sample_texture, rng), context_times_T, target_times_U, rng)

    def __getitem__(self, step: int) -> Batch | Scene:
        return self.read(step)

    def iterate_batches(self, steps: range, device: torch.device, worker_count: int = 0) -> Iterator[Batch]:
        """Yield the batches for `steps` on `device`. 8-bit frames are copied to a GPU as uint8, from pinned memory."""
        with self.clips.files.cache_in_background():
            if worker_count and device.type == "cuda" and is_local(self.clips.directory):
                # Threads would compete for the GIL with the thread that launches GPU kernels.
                host_batches = self._read_in_processes(steps, worker_count)
            else:  # local reads are CPU-bound, so more threads than cores only add contention
                thread_count = (
                    min(worker_count, os.process_cpu_count() or 1)
                    if self.clips.files.is_on_local_disk
                    else worker_count
                )
                host_batches = map_ahead(self.read, steps, thread_count)
            yield from (_prepare_on_device(columns, device) for columns in host_batches)

    def _read_in_processes(self, steps: range, worker_count: int) -> Iterable[Batch | Scene]:
        """The workers are forked, since spawned interpreters would spend seconds on imports at each stage."""
        cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
        dataset = cast(Dataset, self)
        return DataLoader(
            dataset, None, sampler=steps, num_workers=worker_count, pin_memory=True, multiprocessing_context="fork"
        )


def _has_single_gap(task: Task) -> bool:
    return not task.shuffled and not any(task.targets[0] < index < task.targets[-1] for index in task.context_indices)


def _prepare_on_device(columns: Batch | Scene, device: torch.device) -> Batch:
    if isinstance(columns, Scene):
        scenes = Scene._make([*(column.to(device, non_blocking=True) for column in columns[:-1]), columns.seed])
        return render_scenes(scenes)._replace(seeds_B=columns.seed.to(device, non_blocking=True))
    batch = columns.map_tensors(lambda tensor: tensor.to(device, non_blocking=True))
    return batch.map_tensors(lambda tensor: tensor.float().div_(255) if tensor.dtype == torch.uint8 else tensor)
