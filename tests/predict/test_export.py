"""`framecast export`."""

import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from framecast.core.errors import UserError
from framecast.models import load
from framecast.models.correlation import cross_correlate, cross_correlate_by_matrices
from framecast.predict import export_model
from helpers import ROOT, generate_pan, save_images

# A subset of the operators that onnx-tensorrt's docs/operators.md lists as supported in TensorRT 11.5.
TENSORRT_OPERATORS = """Abs Add And ArgMax Asinh Cast Clip Concat Constant ConstantOfShape Conv Cos DepthToSpace Div
Equal Exp Expand Floor Gather GatherElements Gemm Greater GridSample Identity LeakyRelu Less Log LogSoftmax MatMul Max
Min Mod Mul Neg Not Or Pad Pow Range Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Reshape Resize Scan
ScatterElements Sigmoid Sign Sin Slice Softmax Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where"""


def test_the_correlation_by_matrices_is_the_one_by_fft():
    images = torch.randn(2, 2, 9, 14, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(cross_correlate_by_matrices(*images), cross_correlate(*images), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("model", "name", "size", "message"),
    [
        ("shipped:general", "x.onnx", "720p", "must be WxH"),
        ("shipped:general", "x.onnx", "9000x64", "from 16 to 4096"),
        ("shipped:general", "x.pt", "64x64", r"\.onnx"),
        ("shipped:digits-npvp", "x.onnx", "64x64", "deterministic warp"),
    ],
)
def test_an_invalid_export_writes_nothing(tmp_path, model, name, size, message):
    with pytest.raises(UserError, match=message):
        export_model(model, tmp_path / name, size)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_graph_gives_the_models_frames_without_framecast(tmp_path):
    path = tmp_path / "general.onnx"
    assert export_model("shipped:general", path, "100x70") < 1e-3
    [scan] = onnx.load(path).graph.node
    assert {node.op_type for node in [scan, *scan.attribute[0].g.node]} <= set(TENSORRT_OPERATORS.split())
    assert str(ROOT).encode() not in path.read_bytes()

    pan = generate_pan(8, 70, 100, 3)
    clips, times = np.stack([pan[:4], pan[::-2]]), np.float32([0.5, 0.2])
    inputs = {"frames": clips.transpose(0, 1, 4, 2, 3) / np.float32(255), "time": times}
    [actual] = onnxruntime.InferenceSession(path).run(None, inputs)
    model = load("shipped:general", "cpu")
    expected = [model.predict(clip, range(4), [1 + time])[0, 0] for clip, time in zip(clips, times, strict=True)]
    assert np.abs(actual.transpose(0, 2, 3, 1) - expected).max() < 1e-3

    save_images(tmp_path / "frames", pan[:4])
    [program] = re.findall(
        r"```python\n(import numpy[^`]*onnxruntime.*?)```", (ROOT / "docs/predict.md").read_text(), re.DOTALL
    )
    subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['torch'] = None\n" + program], cwd=tmp_path, check=True
    )
    assert (tmp_path / "between.png").exists()
