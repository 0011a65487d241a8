"""Assigns cluster resources to workers, and checks that all nodes share the same files."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import floor, gcd
from pathlib import Path
from typing import Any, Literal

from upath import UPath

from ...core.errors import require
from ...core.events import Notice, Report, ignore_event
from ...core.storage import LOCK, is_local
from ...core.workers import Pool
from ...train.launch import NOT_SHARED, Placement
from ...train.settings import TrainSettings
from .gpus import select_usable_device
from .start import has_external_cluster

_MAX_CPUS_PER_GPU = 4


def plan_training_placement(settings: TrainSettings, device: str, can_grow: bool) -> Placement:
    """`device` is `cpu` or `cuda`."""
    workers = settings.workers
    if workers == "auto":
        # Two processes use two cores more efficiently than two threads do.
        max_workers = _count_resource("GPU") if device == "cuda" else 2 if _count_resource("CPU") >= 2 else 1
        micro_batch_size = gcd(*(stage.batch_size for stage in settings.active_stages.values())) // settings.accumulate
        workers = max(count for count in range(1, max(max_workers, 1) + 1) if micro_batch_size % count == 0)
    return plan_placement(device, workers, can_grow, "train.workers")


def plan_placement(device: str, workers: int, can_grow: bool, key: str) -> Placement:
    """Choose the CPU count per worker. With `can_grow`, the plan may exceed the cluster's current resources."""
    use_gpu, gpu_count, nodes = device == "cuda", _count_resource("GPU"), _list_node_resources()
    require(
        can_grow or not use_gpu or workers <= gpu_count,
        f"{key} must be <= {gpu_count}, this machine's GPU count, got {workers}. Lower it, or set train.device=cpu.",
    )
    max_cpus = _MAX_CPUS_PER_GPU if use_gpu else int(max(node.get("CPU", 0) for node in nodes))
    cpu_counts: list[float] = [*range(max_cpus, 0, -1)]
    if use_gpu or not can_grow:  # fractional CPUs, so that no GPU is idle for lack of a whole core
        cpu_counts += [hundredths / 100 for hundredths in range(99, 0, -1)]
    required_slots = (
        min(workers, gpu_count) if use_gpu else workers
    )  # future nodes are assumed to match the current ones
    candidates = (Placement(workers, use_gpu, cpu_count) for cpu_count in cpu_counts)
    return next(
        (candidate for candidate in candidates if 0 < required_slots <= _count_worker_slots(candidate, nodes)),
        Placement(workers, use_gpu, 1),
    )


def _list_node_resources() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _count_resource(resource: str) -> int:
    return int(sum(node.get(resource, 0) for node in _list_node_resources()))


def _count_worker_slots(placement: Placement, nodes: list[dict[str, float]]) -> int:
    """Count the workers that fit on `nodes`. A worker's resources must all be on one node."""
    requirements = placement.resources.items()
    return sum(min(floor(node.get(resource, 0) / amount + 1e-9) for resource, amount in requirements) for node in nodes)


def describe_placement(placement: Placement, settings: TrainSettings) -> str:
    """Describe the resources that training uses, and why any GPUs are idle."""
    text, gpu_count = f"Starting {placement}.", _count_resource("GPU")
    if not placement.use_gpu or gpu_count <= placement.workers:
        return text
    reason = f"train.workers is {placement.workers}"
    if settings.workers == "auto":
        reason = f"to use them all, make each stage's batch_size a multiple of {gpu_count * settings.accumulate}"
    return f"{text} That leaves {gpu_count - placement.workers} of {gpu_count} GPUs idle: {reason}."


def describe_pending_resources(placement: Placement) -> str | None:
    """Describe why the workers' placement group is pending, or return None if it is not."""
    from ray.util import placement_group_table

    for group in placement_group_table().values():
        bundles = list(group["bundles"].values())
        if group["state"] in ("PENDING", "RESCHEDULING") and bundles == [placement.resources] * placement.workers:
            return _describe_shortage(placement)
    return None


def _describe_shortage(placement: Placement) -> str:
    slot_count = _count_worker_slots(placement, _list_node_resources())
    reason = (
        f"Its nodes have room for {slot_count}"
        if slot_count < placement.workers
        else "Its nodes are busy or unresponsive"
    )
    return f"Waiting for the cluster to take {placement}. {reason}."


def plan_worker_pool(
    workers: int | Literal["auto"], key: str, device: str = "auto", report: Report = ignore_event
) -> Pool:
    """Plan workers for scoring or prediction. `auto` is one per GPU, or one per core on the CPU.

    `key` is the name of the setting that `workers` came from.
    """
    device = select_usable_device(device, report)
    if workers == "auto":
        workers = max(1, _count_resource("GPU" if device == "cuda" else "CPU"))
    placement = plan_placement(device, workers, has_external_cluster(), key)
    if _count_worker_slots(placement, _list_node_resources()) < workers:
        report(Notice(_describe_shortage(placement)))
    return placement.build_pool()


def count_concurrent_groups(placement: Placement) -> int:
    """How many copies of `placement` the cluster has room for, and at least 1."""
    return max(1, _count_worker_slots(placement, _list_node_resources()) // placement.workers)


def require_shared(locations: Iterable[UPath]) -> None:
    """Raise UserError for a local path that is not shared with every node of the cluster."""
    paths = [location.path for location in locations if is_local(location)]
    if not paths or not has_external_cluster():
        return
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    driver_node_id = ray.get_runtime_context().get_node_id()
    other_nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != driver_node_id]
    for path in paths if other_nodes else []:
        with _create_probe_file(Path(path)) as probe_file:
            check_exists: Any = ray.remote(num_cpus=0)(lambda: probe_file.exists())
            # Soft affinity, since Ray lists a node as alive for some seconds after it has died.
            strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in other_nodes]
            tasks = [check_exists.options(scheduling_strategy=strategy).remote() for strategy in strategies]
            for node, is_visible in zip(other_nodes, ray.get(tasks), strict=True):
                require(is_visible, NOT_SHARED.format(path=path, node=node["NodeManagerAddress"]))


@contextmanager
def _create_probe_file(path: Path) -> Iterator[Path]:
    """Yield a path whose existence on another node shows that `path` is shared.

    An output directory gets a temporary file, since a node may have a local directory of the same name. An input is
    never modified.
    """
    if path.exists() and not ((path / LOCK).exists() and os.access(path, os.W_OK)):
        yield next(path.iterdir(), path) if path.is_dir() else path
        return
    path.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path, prefix=".framecast-") as file:
        yield Path(file.name)
