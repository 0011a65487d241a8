"""`export_model`: a model's interpolation as one ONNX graph, checked against torch with ONNX Runtime."""

import re
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require
from ..core.frames import MAX_STORED_SIDE
from ..core.locks import reserve_output
from ..core.storage import resolve_location, write_atomically
from ..models import load

if TYPE_CHECKING:
    from ..models.interpolator import Interpolator

MAX_DIFFERENCE = 1e-3
_OPSET, _MIN_SIDE = 18, 16
_INPUT_NAMES, _OUTPUT_NAME = ("frames", "time"), "frame"


def export_model(model: str | PathLike[str], out: str | PathLike[str], size: str) -> float:
    """Write the graph for frames of `size`, such as `1280x720`. Return its largest difference from torch."""
    location, (width, height) = resolve_location(str(out)), _parse_size(size)
    require(location.suffix.lower() == ".onnx", f"--out must name an .onnx file, got {location.name}.")
    with reserve_output(location), write_atomically(location) as path:
        from ..models.interpolator import Interpolator

        network = load(model, "cpu").network
        require(
            network.can_interpolate and network.clip.frame.channels == 3 and not network.clip.range,
            f"export requires a deterministic warp model for RGB video, such as shipped:general, got {model}.",
        )
        _write_graph(interpolator := Interpolator(network).eval(), height, width, path)
        difference = _measure_difference(interpolator, path, _generate_moving_texture(height, width))
        require(
            difference <= MAX_DIFFERENCE,
            f"The exported graph differs from torch by {difference:.2g}, and the limit is {MAX_DIFFERENCE:g}.",
        )
    return difference


def _parse_size(size: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})x(\d{1,9})", size.strip().lower())):
        raise UserError(f"--size must be WxH, such as 1280x720, got {size}.")
    width, height = int(match[1]), int(match[2])
    require(
        min(width, height) >= _MIN_SIDE and max(width, height) <= MAX_STORED_SIDE,
        f"Each side of --size must be from {_MIN_SIDE} to {MAX_STORED_SIDE}, got {size}.",
    )
    return width, height


def _write_graph(interpolator: Interpolator, height: int, width: int, path: Path) -> None:
    """One item has static shapes, and a Scan runs it over the batch. A symbolic batch size takes minutes to trace."""
    import onnx
    import torch
    from onnx import helper
    from onnxscript import optimizer

    shapes = {"frames": [4, 3, height, width], "time": [], _OUTPUT_NAME: [3, height, width]}
    with torch.no_grad():
        example = tuple(torch.zeros(shapes[name]) for name in _INPUT_NAMES)
        program = torch.onnx.export(interpolator, example, opset_version=_OPSET, optimize=False, verbose=False)
    assert program
    optimizer.fold_constants(program.model)  # the full optimiser takes minutes, and a runtime repeats its work
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    for item in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        item.ClearField("metadata_props")  # stack traces, with this machine's paths
    *inputs, output = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape]) for name, shape in shapes.items()
    )
    scan = helper.make_node("Scan", _INPUT_NAMES, [_OUTPUT_NAME], body=model.graph, num_scan_inputs=len(inputs))
    model.graph.CopyFrom(helper.make_graph([scan], "framecast", inputs, [output]))
    path.write_bytes(model.SerializeToString())


def _generate_moving_texture(height: int, width: int) -> NDArray[np.float32]:
    """`[1,4,3,H,W]`: a smooth texture that moves by two pixels a frame."""
    noise_HWC = np.random.default_rng(0).uniform(0.2, 0.8, (height // 8, width // 8, 3)).astype(np.float32)
    texture_CHW = cv2.resize(noise_HWC, (width + 6, height), interpolation=cv2.INTER_CUBIC).transpose(2, 0, 1)
    return np.stack([texture_CHW[..., 2 * index : 2 * index + width] for index in range(4)])[None]


def _measure_difference(interpolator: Interpolator, path: Path, frames_BTCHW: NDArray[np.float32]) -> float:
    import onnxruntime
    import torch

    inputs = frames_BTCHW, np.array([0.4], np.float32)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    [actual] = session.run(None, dict(zip(_INPUT_NAMES, inputs, strict=True)))
    with torch.no_grad():
        return float(
            np.abs(interpolator(*(torch.from_numpy(part)[0] for part in inputs)).numpy() - np.asarray(actual)).max()
        )
