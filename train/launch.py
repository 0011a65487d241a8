"""Running the loop on Ray Train workers."""

import os
import tempfile
from math import floor
from typing import NamedTuple, Protocol

from ..core.allocator import ALLOCATOR_ENVIRONMENT
from ..core.errors import UserError, require
from ..core.events import Event, Refused
from ..core.shards import MANIFEST
from ..core.storage import LOCK, get_s3_retry_environment, is_local, translate_storage_errors
from ..core.workers import Pool
from .checkpoints import Checkpoint, find_latest_checkpoint
from .job import Job

COMPILE_CACHE = "compile-cache"
NOT_SHARED = (
    "{path} is on one node's local disk: the node at {node} does not see it. Use a URL such as s3://bucket/directory, "
    "or a file system that every node mounts."
)


class Placement(NamedTuple):
    workers: int
    use_gpu: bool
    cpus: float  # for each worker

    def __str__(self) -> str:
        workers = f"{self.workers} {'GPU' if self.use_gpu else 'CPU'} worker{'s' * (self.workers > 1)}"
        return f"{workers} with {self.cpus:g} core{'s' * (self.cpus != 1)}{' each' * (self.workers > 1)}"

    @property
    def resources(self) -> dict[str, float]:
        """For each worker."""
        return {"CPU": self.cpus} | ({"GPU": 1} if self.use_gpu else {})

    @property
    def environment(self) -> dict[str, str]:
        device = {"DS_ACCELERATOR": "cuda"} if self.use_gpu else {"DS_ACCELERATOR": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        tuning = ALLOCATOR_ENVIRONMENT | {"OMP_NUM_THREADS": str(max(1, floor(self.cpus)))}
        return (
            device | get_s3_retry_environment() | {name: os.environ.get(name, value) for name, value in tuning.items()}
        )

    def build_pool(self, **options: object) -> Pool:
        """Actors with these workers' resources. `options` are further Ray actor options."""
        resources = {"num_cpus": self.cpus, "num_gpus": int(self.use_gpu)}
        return Pool(self.workers, resources | {"runtime_env": {"env_vars": self.environment}} | options)


class Channel(Protocol):
    def report(self, event: Event) -> None: ...

    def should_stop(self) -> bool: ...


def launch_training(job: Job, placement: Placement, channel: Channel, is_dry_run: bool = False) -> None:
    """Run all stages in one `fit()` call, because starting the workers takes many seconds."""
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # the loop does not use it
    environment = placement.environment
    if placement.use_gpu and is_local(job.checkpoints):  # so that a restart reuses the compiled kernels
        cache_directory = os.environ.get("TORCHINDUCTOR_CACHE_DIR", (job.checkpoints.parent / COMPILE_CACHE).path)
        environment["TORCHINDUCTOR_CACHE_DIR"] = cache_directory
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    from .backend import GroupConfig

    while True:
        checkpoint_before_fit = _find_job_checkpoint(job)
        # Ray Train's storage_path is unused, and stays local: on S3, Ray would try to create the bucket.
        with tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir()) as storage_directory:
            trainer = TorchTrainer(
                lambda: _run_worker(job, channel, is_dry_run),
                torch_config=GroupConfig("nccl" if placement.use_gpu else "gloo", refuse=channel.report),
                scaling_config=ScalingConfig(
                    num_workers=placement.workers, use_gpu=placement.use_gpu, resources_per_worker=placement.resources
                ),
                run_config=RunConfig(
                    name="ray",
                    storage_path=storage_directory,
                    failure_config=FailureConfig(max_failures=job.train.restarts),
                    worker_runtime_env={"env_vars": environment},
                ),
            )
            try:
                trainer.fit()
                return
            except TrainingFailedError:
                # Reset the restart budget whenever a new checkpoint was written: a long run may lose many workers.
                if _find_job_checkpoint(job) == checkpoint_before_fit or not job.train.restarts:
                    raise


def train_in_process(job: Job, use_gpu: bool, channel: Channel) -> None:
    """Train with one worker, which is this process. That saves the start-up of Ray Train's processes."""
    import torch
    import torch.distributed as dist

    from .loop import train

    device = torch.device("cuda", 0) if use_gpu else torch.device("cpu")
    if not dist.is_initialized():
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")  # DeepSpeed reads them
        dist.init_process_group("nccl" if use_gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    train(job, device, channel.report, channel.should_stop)


def _find_job_checkpoint(job: Job) -> Checkpoint | None:
    with translate_storage_errors("read", job.checkpoints):
        return find_latest_checkpoint(job.checkpoints, job.train.stages)


def _run_worker(job: Job, channel: Channel, is_dry_run: bool) -> None:
    import ray.train.torch
    from ray.util import get_node_ip_address

    from .dry_run import estimate_training
    from .loop import train

    try:
        for marker_file in (job.shards / MANIFEST, job.checkpoints.parent / LOCK):  # this node may have joined late
            require(marker_file.exists(), NOT_SHARED.format(path=marker_file.parent, node=get_node_ip_address()))
        (estimate_training if is_dry_run else train)(
            job, ray.train.torch.get_device(), channel.report, channel.should_stop
        )
    except (UserError, OSError) as error:
        if isinstance(error, OSError) and "No space left" not in str(error):
            raise  # a storage error may be transient, so let Ray Train restart the workers
        channel.report(Refused(str(error)))  # a restart would fail the same way, so the driver ends the run
