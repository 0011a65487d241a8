"""Checks that torch can use the GPUs that Ray reports."""

from typing import Any

from ...core.errors import require
from ...core.events import Notice, Report

_PROBE_TIMEOUT_SECONDS = 120  # another job may acquire a GPU first


def select_usable_device(device: str, report: Report) -> str:
    """Resolve `device` to `cpu` or `cuda`, after running one operation on each free GPU."""
    import ray

    if device == "cpu" or not ray.cluster_resources().get("GPU"):
        return "cuda" if device == "cuda" else "cpu"
    probe: Any = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(_probe_gpu)
    tasks = [probe.remote() for _ in range(int(ray.available_resources().get("GPU", 0)))]
    completed, pending = ray.wait(tasks, num_returns=len(tasks), timeout=_PROBE_TIMEOUT_SECONDS) if tasks else ([], [])
    for task in pending:
        ray.cancel(task)
    errors = list(filter(None, ray.get(completed)))
    if not errors:
        return "cuda"
    require(
        len(errors) == len(completed),
        f"{errors[0]} Other GPUs are usable: list only those in that node's CUDA_VISIBLE_DEVICES.",
    )
    require(device == "auto", f"The device is cuda, but {errors[0]}")
    report(Notice(f"Using the CPU, because {errors[0]}"))
    return "cpu"


def _probe_gpu() -> str | None:
    import ray
    import torch

    from ...models.hardware import GPU_REQUIREMENTS_HINT, probe_gpu_error

    if not (error := probe_gpu_error(torch.device("cuda"))):
        return None
    gpu_id, node_address = ray.get_gpu_ids()[0], ray.util.get_node_ip_address()
    return f"torch cannot use GPU {gpu_id} of the node at {node_address}: {error} {GPU_REQUIREMENTS_HINT}"
