"""The Ray Train backend. It creates the workers' torch process group on their nodes' Ray IP addresses."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, get_device
from ray.util import get_node_ip_address

from ..core.errors import UserError
from ..core.events import Refused
from ..models.hardware import GPU_REQUIREMENTS_HINT, probe_gpu_error
from .interruptions import catch_sigterm

_RENDEZVOUS_SERVERS: list[dist.TCPStore] = []  # keeps each store referenced, and so its server running


def _serve_rendezvous() -> tuple[str, int]:
    """Start the rendezvous store on the node's Ray address. By default, torch listens on every interface."""
    address = get_node_ip_address()
    listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = listener.getsockname()[1]
    _RENDEZVOUS_SERVERS.append(dist.TCPStore(address, port, is_master=True, master_listen_fd=listener.detach()))
    return address, port


def _join_process_group(backend: str, address: str, port: int, timeout_seconds: int) -> None:
    catch_sigterm()  # the loop runs in a non-main thread, which cannot set a handler
    # By default gloo binds to the host name's address, which on Debian and Ubuntu is a loopback address.
    for name, addresses in psutil.net_if_addrs().items():
        if get_node_ip_address() in {interface_address.address for interface_address in addresses}:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    context, timeout = ray.train.get_context(), timedelta(seconds=timeout_seconds)
    rank, world_size = context.get_world_rank(), context.get_world_size()
    rank_environment = {"RANK": rank, "WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": context.get_local_world_size()}
    # DeepSpeed uses LOCAL_RANK as the GPU index.
    rank_environment["LOCAL_RANK"] = get_device().index or 0
    os.environ.update({name: str(value) for name, value in rank_environment.items()})
    store = dist.TCPStore(address, port, timeout=timeout)
    device_id = get_device() if backend == "nccl" else None
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=timeout, device_id=device_id
    )


def _describe_gpu_error() -> str | None:
    error = probe_gpu_error(torch.device("cuda", get_device().index or 0))
    return error and f"torch cannot use a GPU of the node at {get_node_ip_address()}: {error} {GPU_REQUIREMENTS_HINT}"


class _Backend(TorchConfig().backend_cls):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if backend_config.backend == "nccl":  # a node may have joined since the GPUs were probed
            for message in filter(None, worker_group.execute(_describe_gpu_error)):
                backend_config.refuse(Refused(message))
                raise UserError(message)
        address, port = worker_group.execute_single(0, _serve_rendezvous)
        worker_group.execute(_join_process_group, backend_config.backend, address, port, backend_config.timeout_s)


@dataclass
class GroupConfig(TorchConfig):
    refuse: Callable[[Refused], object] = id

    @property
    def backend_cls(self) -> Any:
        return _Backend
