"""Choosing a device and a precision."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..core.errors import UserError, format_suggestion, require

PRECISIONS = ("auto", "float32", "bfloat16")
GPU_REQUIREMENTS_HINT = "Its build must suit the driver and the card; see docs/running.md."


def probe_gpu_error(device: torch.device) -> str | None:
    """The error of a trivial operation on `device`, or None. torch also reports GPUs that it has no kernels for."""
    try:
        (torch.ones(1, device=device) + 1).item()
    except Exception as error:  # the exception type depends on what is missing
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") + "."
    return None


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device(
                "mps" if torch.backends.mps.is_available() and not probe_gpu_error(torch.device("mps")) else "cpu"
            )
        if gpu_error := probe_gpu_error(torch.device("cuda")):
            warnings.warn(
                f"Using the CPU, because torch cannot use the GPU: {gpu_error} {GPU_REQUIREMENTS_HINT}", stacklevel=2
            )
        return torch.device("cpu" if gpu_error else "cuda")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UserError(f"Unknown device {name}. Use auto, cpu, cuda, cuda:N or mps.") from error
    is_available = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}.get(device.type)
    require(not is_available or is_available(), f"The device is {name}, but torch finds no GPU of that type.")
    if is_available and (gpu_error := probe_gpu_error(device)):
        raise UserError(f"The device is {name}, but torch cannot use it: {gpu_error} {GPU_REQUIREMENTS_HINT}")
    return device


def choose_precision(name: str, device: torch.device) -> str:
    """`auto` selects bfloat16 only with native support: emulated bfloat16 is slower than float32."""
    require(name in PRECISIONS, f"Unknown precision {name}. {format_suggestion(name, PRECISIONS)}")
    if name != "auto":
        return name
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and any(
            map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16"))
        )
    return "bfloat16" if is_native else "float32"


@contextmanager
def enter_inference_mode(device: torch.device, precision: str) -> Iterator[None]:
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, precision == "bfloat16"):
        yield


def copy_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the host does not wait for the kernels queued on a GPU."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
