"""Validation, with the clips divided among the workers. Every worker must call the `validate_` functions."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from ..core.clips import Clips, Position
from ..core.values import fill_nodata, normalize_values, to_uint8_image
from ..evaluate.animation import SHOWN_CLIPS, SHOWN_SAMPLES, Row, render_grid_gif
from ..evaluate.metric_suite import MetricSuite
from ..evaluate.metrics import compute_psnr
from ..evaluate.results import flatten_scores
from ..evaluate.settings import EvaluateSettings
from ..evaluate.summary import summarise_scores
from ..evaluate.tasks import Task, parse_task
from ..evaluate.workers import Scorer, ScoringJob
from ..models.model import Model
from ..models.network import Batch

Validation = tuple[dict[str, float], dict[str, bytes]]  # scores, and GIFs by name


def get_worker_slice() -> slice:
    return slice(dist.get_rank(), None, dist.get_world_size())


def validate_prediction(model: Model, clips: Clips, settings: EvaluateSettings, clip_count: int) -> Validation:
    sample_count = min(settings.samples, SHOWN_SAMPLES)
    settings = settings.model_copy(update={"samples": sample_count, "metrics": ["psnr", "ssim"]})
    metric_suite, summaries, gifs = MetricSuite(settings, clips.manifest.settings.get("source")), {}, {}
    for task in map(parse_task, settings.tasks):
        unavailable = metric_suite.find_unavailable_metrics(
            clips.frame_shapes[0], task.frame_count, clip_count, task.has_gaps
        )
        positions = clips.list_disjoint_clips(task.length, clip_count)[get_worker_slice()]
        scoring_job = ScoringJob(task.name, positions, positions[:SHOWN_CLIPS], list(unavailable))
        result = Scorer(model, clips, settings, metric_suite).score(scoring_job)
        summaries[task.name] = summarise_scores(_gather_items(result.scores), metric_suite, unavailable)
        posterior_psnrs = (_score_posterior(model, clips, position, task, settings.seed) for position in positions)
        if psnrs := _gather_items([psnr for psnr in posterior_psnrs if psnr is not None]):
            summaries[task.name]["posterior"] = {"psnr": {"mean": float(np.mean(psnrs))}}
        if dist.get_rank() == 0:
            gifs[task.name] = render_grid_gif(list(result.rows.values()))
    return flatten_scores(summaries, "val"), gifs


@torch.no_grad()
def _score_posterior(model: Model, clips: Clips, position: Position, task: Task, seed: int) -> float | None:
    """The PSNR of the network's posterior on the frames that `predict_clip` selects, if the task fits one pass."""
    step = task.get_frames_per_step(model.clip) / model.clip.frame_step
    if not model.stochastic or (task.length - 1) * step >= model.clip.length:
        return None
    clip = clips.read(position, task.length)
    frames_THWC = normalize_values(clip.frames_THWC, clips.manifest.range)
    context_indices, target_indices = task.select_indices(np.random.default_rng([seed, *position]))
    arrays = fill_nodata(frames_THWC), (step * clip.times_T).astype(np.float32)
    parts = (array[None, indices] for indices in (context_indices, target_indices) for array in arrays)
    batch = Batch._make(
        [*map(torch.from_numpy, parts), torch.zeros(1, dtype=torch.long), *Batch._field_defaults.values()]
    )
    predicted_1THWC = model.network.predict_from_posterior(batch.map_tensors(lambda tensor: tensor.to(model.device)))
    if predicted_1THWC is None:
        return None
    true_THWC = torch.from_numpy(frames_THWC[target_indices])
    return compute_psnr(predicted_1THWC[0].clamp(0, 1).cpu(), true_THWC).nanmean().item()


def validate_reconstruction(model: Model, clips: Clips, clip_count: int) -> Validation:
    length = min(model.clip.length, int(clips.lengths.max()))
    scores, rows = [], []
    for position in clips.list_disjoint_clips(length, clip_count)[get_worker_slice()]:
        frames_THWC = normalize_values(clips.read(position, length).frames_THWC, clips.manifest.range)
        with torch.no_grad():
            reconstructed_1THWC = model.network.reconstruct(
                torch.from_numpy(fill_nodata(frames_THWC)).to(model.device)[None]
            )
        reconstructed_THWC = reconstructed_1THWC[0].clamp(0, 1).cpu()
        scores.append(compute_psnr(reconstructed_THWC, torch.from_numpy(frames_THWC)).mean().item())
        columns = {"truth": to_uint8_image(frames_THWC), "reconstruction": to_uint8_image(reconstructed_THWC.numpy())}
        rows = [*rows, Row(columns, np.ones(length, bool))][:SHOWN_CLIPS]
    gifs = {"reconstruction": render_grid_gif(rows)} if dist.get_rank() == 0 else {}
    return {"val/reconstruction/psnr": float(np.mean(_gather_items(scores)))}, gifs


def _gather_items[T](items: list[T]) -> list[T]:
    items_by_rank: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(items_by_rank, items)
    return [item for rank_items in items_by_rank for item in rank_items]
