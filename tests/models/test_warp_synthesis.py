"""Forward warping, and synthesis at full resolution."""

import numpy as np
import pytest
import torch
from framecast.core.frames import normalize_pixels
from framecast.models.resampling import resize_bilinear
from framecast.models.warp.frame_cache import EncodedFrame
from framecast.models.warp.refiner import IntermediateFlow, RefinerOutput
from framecast.models.warp.synthesis import decode_synthesis_parameters, synthesize_full_resolution, warp_and_blend
from framecast.models.warp.warping import forward_warp
from helpers import generate_pan


def test_forward_warp_sums_values_and_discards_those_outside_the_frame():
    values, flow = torch.zeros(1, 1, 1, 3, 4), torch.zeros(1, 1, 2, 3, 4)
    values[..., 0, :3] = torch.tensor([8.0, 2, 5])
    flow[..., 0, :3] = torch.tensor([[1.25, 0, -9], [0.5, 1, 0]])
    assert forward_warp(values, flow).squeeze().tolist() == [[0, 3, 1, 0], [0, 5, 1, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(("dtype", "white_level"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_opencv_synthesis_matches_torch(dtype, white_level, channel_count, monkeypatch):
    monkeypatch.setattr("framecast.models.warp.synthesis._STRIP_PIXELS", 60 * 7)  # the last strip has one row
    torch.manual_seed(0)
    frames = ((generate_pan(4, 36, 60, channel_count) / 510 + 0.25) * white_level).astype(dtype)
    frame_NK = torch.tensor([[1, 2, 0, 1, 2, 3], [2, 3, 1, 2, 0, 1]])
    synthesis_NDHW = torch.randn(2, 9 + channel_count, 12, 20).index_fill(1, torch.tensor(7), 0)  # a gain of 1
    state = IntermediateFlow(torch.randn(2, 6, 2, 6, 10), torch.randn(2, 7, 6, 10))
    output = RefinerOutput(state, None, synthesis_NDHW, torch.rand(2, channel_count, 12, 20))
    parameters, encoded = decode_synthesis_parameters(output), [EncodedFrame(frame, (12, 20), None) for frame in frames]

    flow, mask, residual, _ = (resize_bilinear(part, (36, 60)) for part in parameters)
    frames_NKCHW = torch.from_numpy(normalize_pixels(frames)).movedim(-1, 1)[frame_NK]
    expected_NHWC = warp_and_blend(frames_NKCHW, 3 * flow, mask, residual).movedim(1, -1)
    assert (synthesize_full_resolution(encoded, frame_NK, parameters) - expected_NHWC).abs().max() < 1 / 255
