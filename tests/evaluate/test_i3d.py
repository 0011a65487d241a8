"""The I3D network, and the reader for its TorchScript weights file."""

import io
import math
import pickle
import zlib
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from framecast.evaluate.i3d import I3d, pad_same
from framecast.evaluate.torchscript import read_state_dict
from hypothesis import given
from hypothesis import strategies as st


def create_random_tensor(name, shape):
    """Seeded by `name`, so that a renamed weight changes the logits."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("conv3d.weight"):
        values *= math.sqrt(6 / math.prod(shape[1:]))
    elif name.endswith(("batch3d.weight", "running_var")):
        values = 1 + values / 2
    return torch.tensor(values, dtype=torch.float32)


def compute_seeded_logits(network, frame_count):
    network.load_state_dict({key: create_random_tensor(key, old.shape) for key, old in network.state_dict().items()})
    with torch.no_grad():
        return network.eval()(create_random_tensor("clip", (1, 3, frame_count, 224, 224)))[0]


# The first logits of the module in i3d_torchscript.pt, run by TorchScript with these weights and inputs.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("frame_count", "expected"),
    [(9, [5.103058, 18.14233, 14.31786, 6.148458]), (14, [8.271217, 20.84833, 16.87985, 9.093395])],
)
def test_i3d_matches_the_torchscript_module(frame_count, expected):
    logits = compute_seeded_logits(I3d(), frame_count)
    assert logits.shape == (400,)
    assert logits[:4].tolist() == pytest.approx(expected, rel=1e-4)


@given(st.integers(1, 20), st.integers(1, 7), st.integers(1, 3))
def test_same_padding_centres_ceil_length_over_stride_windows(length, kernel, stride):
    padded = pad_same(torch.ones(1, 1, length, 1, 1), (kernel, 1, 1), (stride, 1, 1)).flatten()
    total = max((math.ceil(length / stride) - 1) * stride + kernel - length, 0)
    assert padded.tolist() == [0] * (total // 2) + [1] * length + [0] * math.ceil(total / 2)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_read_state_dict_returns_parameters_buffers_and_strided_views():
    module = torch.nn.Sequential(torch.nn.Conv3d(2, 3, 1, bias=False), torch.nn.Sequential(torch.nn.BatchNorm3d(3)))
    module[1][0].running_mean = torch.arange(7.0)[1::2]
    module[1][0].num_batches_tracked += 5
    content = torch.jit._script.script(module).save_to_buffer()
    torch.testing.assert_close(read_state_dict(content), dict(module.state_dict()), rtol=0, atol=0)


def test_read_state_dict_rejects_other_globals():
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("module/data.pkl", pickle.dumps(math.sqrt))
    with pytest.raises(pickle.UnpicklingError, match=r"math\.sqrt"):
        read_state_dict(buffer.getvalue())
