"""Reading the NPVP authors' Lightning checkpoints."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...core.benchmarks import BENCHMARKS
from ...core.errors import UserError, require
from ...core.frames import FrameShape
from ..spec import ClipSpec
from .network import Npvp
from .settings import NpvpSettings

GRID_SIZE = 8

# From the authors' parameter names to framecast's. Every rule is applied, in order.
_RENAMES = (
    (r"^VPTR_Enc\.block0\.(\d)", lambda m: f"autoencoder.encoder.stem.{int(m[1]) - 1}"),
    (r"^VPTR_Enc\.block(\d+)(_conv)?\.", lambda m: f"autoencoder.encoder.halving{int(m[1]) - 1}."),
    (r"^VPTR_Enc\.block(\d+)_3dConvAttn", lambda m: f"autoencoder.encoder.halving_attention{int(m[1]) - 1}"),
    (r"^VPTR_Enc\.res_3dConvAttn_", "autoencoder.encoder.residual_attention"),
    (
        r"^VPTR_Enc\.res_conv_(\d+)\.conv_block\.([12])",
        lambda m: f"autoencoder.encoder.residual{m[1]}.first.{int(m[2]) - 1}",
    ),
    (
        r"^VPTR_Enc\.res_conv_(\d+)\.conv_block\.([56])",
        lambda m: f"autoencoder.encoder.residual{m[1]}.second.{int(m[2]) - 5}",
    ),
    (r"^VPTR_Dec\.model\.(\d+)", lambda m: f"autoencoder.decoder.doubling{int(m[1]) // 3}.{int(m[1]) % 3}"),
    (r"nrmlp\.MLP", "coordinates.mlp"),
    (r"nrmlp\.mlp_beta", "coordinates.mlp.6"),
    (r"nrmlp\.B", "coordinates.frequencies"),
    (r"EVT_Former\.layers", "encoder"),
    (r"EVT_Former\.norm", "encoder_norm"),
    (r"transformer\.layers\.(\d+)\.(?=EncDecAttn|SpatialFFN1|norm5|norm6)", r"decoder.\1."),
    (r"transformer\.layers\.(\d+)\.", r"decoder.\1.targets."),
    (r"transformer\.norm", "decoder_norm"),
    (r"\.evt_", "."),
)
_RENAMED_PARTS = {
    "spatial_conv": "conv",
    "attn2d.gamma": "gain",
    "attn2d.Wq": "query",
    "attn2d.Wk": "key",
    "attn2d.Wv": "value",
    "attn2d.out_proj": "out.0",
    "attn2d.norm_func": "out.1",
    "SLMHSA.attn": "window_attention",
    "temporal_MHSA": "time_attention",
    "EncDecAttn": "memory_attention",
    "out_proj": "out",
    "SpatialFFN1": "conv_ffn",
    "SpatialFFN": "conv_ffn",
    "fc1": "expand",
    "dw3x3": "depthwise",
    "fc2": "contract",
    "linear1": "mlp.0",
    "linear2": "mlp.3",
    "conv1": "convs.0",
    "conv2": "convs.1",
    "MLP_0": "convs.2",
    "mu_net": "mean",
    "logvar_net": "log_variance",
}


def import_checkpoint(path: Path, dataset: str) -> Npvp:
    source_weights = _read_tensors(path)
    try:
        settings, clip = _infer_settings(source_weights, dataset, path)
    except KeyError as error:
        raise UserError(
            f"{path} has no {error.args[0]}, so it is not a checkpoint of an NPVP predictor. "
            "An autoencoder's checkpoint is not enough."
        ) from error
    network = Npvp(settings, clip)
    stochastic = any(name.startswith("predictor.evt_prior.") for name in source_weights)
    network.set_stage("stochastic" if stochastic else "deterministic")

    expected_weights, weights = network.state_dict(), _convert_weights(source_weights, settings.halvings)
    if not stochastic:  # the authors' deterministic model has one event encoder, a prior without variance
        weights |= {name.replace(".posterior.", ".prior."): weights[name] for name in weights if ".posterior." in name}
        weights |= {name: tensor for name, tensor in expected_weights.items() if ".log_variance." in name}
    mismatched_names = sorted(expected_weights.keys() ^ weights.keys()) or [
        name for name in expected_weights if expected_weights[name].numel() != weights[name].numel()
    ]
    require(
        not mismatched_names,
        f"{path} is an unsupported variant of NPVP: it differs at {', '.join(mismatched_names[:3])}.",
    )
    network.load_state_dict({name: weights[name].reshape(tensor.shape) for name, tensor in expected_weights.items()})
    return network


class _InertPlaceholder:
    """Replaces each non-tensor class that a checkpoint references, so that unpickling runs none of their code."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        unsafe_globals = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_InertPlaceholder, name) for name in unsafe_globals]):
            return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True)["state_dict"])
    except (pickle.UnpicklingError, RuntimeError, ValueError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"{path} is not a complete Lightning checkpoint with a state_dict of plain tensors.") from error


def _infer_settings(source_weights: dict[str, Tensor], dataset: str, path: Path) -> tuple[NpvpSettings, ClipSpec]:
    def count_matches(pattern: str) -> int:
        return len({match[1] for name in source_weights if (match := re.match(pattern, name))})

    base_width, channels = source_weights["VPTR_Enc.block0.1.weight"].shape[:2]
    halvings = count_matches(r"VPTR_Enc\.block([1-9])")
    frame, benchmark = FrameShape(GRID_SIZE << halvings, GRID_SIZE << halvings, channels), BENCHMARKS[dataset]
    require(frame == benchmark.frame, f"{path} is for {frame} frames, but --dataset {dataset} has {benchmark.frame}.")
    block = "predictor.transformer.layers.0"
    settings = NpvpSettings(
        base_width=base_width,
        halvings=halvings,
        residual_stages=count_matches(r"VPTR_Enc\.res_conv_(\d+)"),
        mean=benchmark.mean,
        std=benchmark.std,
        output="sigmoid" if dataset == "smmnist" else "tanh",
        encoder_blocks=count_matches(r"predictor\.EVT_Former\.layers\.(\d+)"),
        decoder_blocks=count_matches(r"predictor\.transformer\.layers\.(\d+)"),
        conv_expansion=len(source_weights[f"{block}.SpatialFFN.fc1.bias"]) // (base_width << halvings),
        mlp_width=len(source_weights[f"{block}.linear1.bias"]),
        event_width=len(source_weights["predictor.evt_posterior.conv2.0.weight"]),
        fourier_features=len(source_weights["predictor.nrmlp.B"]),
        last_frame_mask=True,
    )
    if "predictor.all_coor" in source_weights:
        length = len(source_weights["predictor.all_coor"])
        return settings, ClipSpec(frame, length, length // 2)
    context_length, target_length = (
        len(source_weights[f"predictor.{name}_coor"]) // GRID_SIZE**2 for name in ("observed", "predict")
    )
    return settings, ClipSpec(frame, context_length + target_length, context_length)


def _convert_weights(source_weights: dict[str, Tensor], halvings: int) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in source_weights.items():
        if name.endswith("_coor") or not name.startswith(("VPTR_", "predictor.")):
            continue
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        for old, new in _RENAMED_PARTS.items():
            name = name.replace(f".{old}", f".{new}")
        name = name.replace(f"doubling{halvings}.1", "head")
        if "in_proj_" in name:
            for part, chunk in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                weights[name.replace("in_proj_", f"{part}.")] = chunk
        else:
            is_frame_norm = ".conv_ffn.norm" in name  # stored as [D,H,W]
            weights[name] = tensor.permute(1, 2, 0) if is_frame_norm else tensor
    return weights
