"""The pretrained networks for LPIPS and FVD. Frames are `[...,H,W,C]` in [0,1]."""

import hashlib
import io
import pickle
import warnings
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.benchmarks import BENCHMARKS
from ..core.errors import UserError, require
from ..core.storage import resolve_location
from .conventions import Convention
from .i3d import I3d
from .settings import MetricSettings
from .torchscript import read_state_dict

I3D_SHA256 = "bec6519f66ea534e953026b4ae2c65553c17bf105611c746d904657e5860a5e2"
VGG_REPOSITORY = "timm/vgg16.tv_in1k"  # the same weights as torchvision's
_I3D_SIDE = 224


class MissingWeightsError(Exception):
    """Not a user error: the metric is reported as unavailable, and the other metrics are still computed."""


def _get_batch_pixels(device: torch.device) -> int:
    """Input pixels in one forward pass. On a GPU that is 1,024 frames of 64x64, or four 20-frame clips for I3D."""
    return 2**22 if device.type == "cuda" else 2**19


def _read_weights_file(path: str, key: str) -> bytes:
    require(resolve_location(path).is_file(), f"{key}: there is no file {path}.")
    return resolve_location(path).read_bytes()


def _download_backbone(net: str) -> Path:
    try:
        if net == "vgg":
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(VGG_REPOSITORY, "model.safetensors"))
        from torchvision.models import AlexNet_Weights

        weights = AlexNet_Weights.IMAGENET1K_V1
        weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
        return Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    except (OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise MissingWeightsError(
            f"its {net} backbone could not be downloaded ({type(error).__name__}). Name a copy with --lpips-weights "
            "or evaluate.lpips_weights"
        ) from error


class Lpips:
    def __init__(self, settings: MetricSettings) -> None:
        import lpips
        from safetensors import SafetensorError
        from safetensors.torch import load

        path = settings.lpips_weights or str(_download_backbone(settings.lpips_net))
        content = _read_weights_file(path, "lpips_weights")
        self.record = {"net": settings.lpips_net, "sha256": hashlib.sha256(content).hexdigest()}
        is_safetensors = path.lower().endswith(".safetensors")
        require(
            is_safetensors or is_zipfile(io.BytesIO(content)),
            f"{path} is neither safetensors nor a file that torch 1.6 or later saved. An older one can run code: if "
            "you trust it, open it with torch.load(weights_only=False) and save it again with torch.save.",
        )
        with warnings.catch_warnings(action="ignore"):  # it calls torchvision in a deprecated way
            self.network: Any = lpips.LPIPS(pretrained=False, net=settings.lpips_net, pnet_rand=True, verbose=False)
        # The lpips package ships its linear heads in the legacy format. They are as trusted as its code.
        heads_path = Path(lpips.__file__).with_name("weights") / "v0.1" / f"{settings.lpips_net}.pth"
        self.network.load_state_dict(torch.load(heads_path, "cpu", weights_only=False), strict=False)
        try:
            state_dict = load(content) if is_safetensors else torch.load(io.BytesIO(content), "cpu", weights_only=True)
            # The package's slices keep the layer indices of torchvision's `features`.
            self.network.net.load_state_dict(
                {name: state_dict[f"features.{name.partition('.')[2]}"] for name in self.network.net.state_dict()}
            )
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, KeyError, TypeError, EOFError) as error:
            raise UserError(f"{path} does not hold torchvision's weights for {settings.lpips_net}.") from error

    def __call__(
        self, predicted_STHWC: Tensor, true_THWC: Tensor, convention: Convention, source: str | None
    ) -> Tensor:
        """`[S,T]`. The true frames go through the network once for all the samples."""
        device = true_THWC.device
        self.network.to(device)

        def extract_features(frames_NHWC: Tensor) -> list[Tensor]:
            layers = self.network.net(self.network.scaling_layer(_prepare_lpips_input(frames_NHWC, convention, source)))
            return [layer / (layer.square().sum(1, keepdim=True).sqrt() + 1e-10) for layer in layers]

        def compute_distances(samples_STHWC: Tensor, true_features: list[Tensor]) -> Tensor:
            features = extract_features(samples_STHWC.to(device).flatten(0, 1))
            distances_ST = true_THWC.new_zeros(samples_STHWC.shape[:2])
            for head, predicted_NCHW, true_TCHW in zip(self.network.lins, features, true_features, strict=True):
                error_STCHW = (predicted_NCHW.unflatten(0, distances_ST.shape) - true_TCHW).square()
                distances_ST += head(error_STCHW.flatten(0, 1)).mean((1, 2, 3)).view_as(distances_ST)
            return distances_ST

        frame_pixels = max(true_THWC.shape[1:3].numel(), (convention.lpips_side or 0) ** 2)
        batch_frames, columns = max(1, _get_batch_pixels(device) // frame_pixels), []
        chunks = zip(predicted_STHWC.split(batch_frames, 1), true_THWC.split(batch_frames), strict=True)
        for samples_STHWC, chunk_THWC in chunks:
            true_features, batches = extract_features(chunk_THWC), samples_STHWC.split(batch_frames // len(chunk_THWC))
            columns.append(torch.cat([compute_distances(batch, true_features) for batch in batches]))
        return torch.cat(columns, 1)


def _prepare_lpips_input(frames_THWC: Tensor, convention: Convention, source: str | None) -> Tensor:
    if not convention.lpips_as_trained:
        frames_THWC = 2 * frames_THWC - 1
    elif source in BENCHMARKS and BENCHMARKS[source].frame.channels == 3:
        mean, std = map(frames_THWC.new_tensor, (BENCHMARKS[source].mean, BENCHMARKS[source].std))
        frames_THWC = (frames_THWC - mean) / std
    frames_TCHW = frames_THWC.permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
    if side := convention.lpips_side:
        return F.interpolate(frames_TCHW, (side, side), mode="bilinear", antialias=True)
    return frames_TCHW


class FvdFeatureExtractor:
    def __init__(self, settings: MetricSettings) -> None:
        if not settings.fvd_weights:
            raise MissingWeightsError(
                "it needs StyleGAN-V's i3d_torchscript.pt. Name the file with --fvd-weights or evaluate.fvd_weights"
            )
        content = _read_weights_file(settings.fvd_weights, "fvd_weights")
        self.record = {"sha256": hashlib.sha256(content).hexdigest()}
        require(
            self.record["sha256"] == I3D_SHA256,
            f"fvd_weights must be StyleGAN-V's i3d_torchscript.pt, with SHA-256 {I3D_SHA256}, but "
            f"{settings.fvd_weights} has {self.record['sha256']}. Scores from other weights would not be comparable.",
        )
        with torch.random.fork_rng(devices=[]):  # initialisation must not advance the caller's generator
            self.network = I3d().eval().requires_grad_(False)
        self.network.load_state_dict(read_state_dict(content))

    def __call__(self, clip_THWC: Tensor) -> Tensor:
        """One clip's features, `[D]`."""
        return self.extract_features([clip_THWC])[0]

    def extract_features(self, clips: Iterable[Tensor]) -> Tensor:
        """`[B,D]`, for clips `[T,H,W,C]` of one length on one device. Only one batch of them is in memory at a time."""
        inputs, features = map(_prepare_i3d_input, clips), []
        for first_CTHW in inputs:
            batch_size = max(1, _get_batch_pixels(first_CTHW.device) // first_CTHW[0].numel())
            batch_BCTHW = torch.stack([first_CTHW, *islice(inputs, batch_size - 1)])
            network = self.network.to(batch_BCTHW.device)
            features.append(network(batch_BCTHW.contiguous(memory_format=torch.channels_last_3d)))
        return torch.cat(features)


def _prepare_i3d_input(clip_THWC: Tensor) -> Tensor:
    """`[3,T,224,224]` in [-1,1]: the centre square, after resizing the short side to 224."""
    height, width = clip_THWC.shape[1:3]
    size = [-(-side * _I3D_SIDE // min(height, width)) for side in (height, width)]
    clip_TCHW = F.interpolate(clip_THWC.permute(0, 3, 1, 2), size, mode="bilinear").expand(-1, 3, -1, -1)
    top, left = ((side - _I3D_SIDE) // 2 for side in size)
    return 2 * clip_TCHW[..., top : top + _I3D_SIDE, left : left + _I3D_SIDE].transpose(0, 1) - 1
