"""Compiling a network's blocks with `torch.compile`."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException
from torch._functorch import config as functorch_config

from ..core.events import Notice, Report, ignore_event
from ..models.network import Network
from .settings import Resources

MIN_COMPILED_STEPS = 2000  # compiling takes about 90 s, and saves up to 45 ms a step


def find_missing_compile_dependency() -> str | None:
    """Describe what Triton lacks to build its C extension module, or return None."""
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "a C compiler"
    # The scheme that Triton uses: Debian's default scheme names a directory without the headers.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    header = Path(sysconfig.get_path("include", scheme), "Python.h")
    return None if header.exists() else f"{header}, which is in a package such as python3-dev"


def should_compile(resources: Resources, step_count: int, device: torch.device, report: Report) -> bool:
    """For a stage of `step_count` steps. On a CPU, compiling takes minutes and gains nothing."""
    if resources.compile != "auto" or device.type != "cuda" or step_count < MIN_COMPILED_STEPS:
        return resources.compile is True
    if missing := find_missing_compile_dependency():
        report(Notice(f"Training without compiling, which is slower. Compiling needs {missing}."))
    return not missing


def compile_blocks(network: Network, backend: Any = "inductor", report: Report = ignore_event) -> None:
    """Compile the blocks for training mode. Without `fixed_shapes`, a dimension that changes becomes dynamic."""
    torch._dynamo.config.recompile_limit = 64  # shared by all blocks of a class, whose shapes may differ
    # Compile the backward pass with the forward pass: a failure in mid-step could not fall back to eager mode.
    functorch_config.force_non_lazy_backward_lowering = True
    has_failed = False

    def wrap_forward(eager_forward: Callable[..., Any]) -> Callable[..., Any]:
        compiled_forward = torch.compile(
            eager_forward, backend=backend, dynamic=False if network.has_fixed_shapes else None
        )

        def forward(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_failed
            if network.training and not has_failed:
                try:
                    return compiled_forward(*args, **kwargs)
                except TorchDynamoException as error:
                    has_failed, reason = True, " ".join(str(error).split("\n\n")[0].split())[:300]
                    report(
                        Notice(f"Compiling failed, so this stage continues in eager mode, which is slower. {reason}")
                    )
            return eager_forward(*args, **kwargs)

        return forward

    for block in network.list_blocks():
        block.forward = wrap_forward(block.forward)
