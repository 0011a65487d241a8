"""Parts of the legacy models that have no weights. `test_released_formats.py` checks whole stored models."""

import torch
from framecast.models.legacy.layer_tracking import track_layers
from framecast.models.legacy.warp1.sources import select_sources
from hypothesis import given
from hypothesis import strategies as st


def test_tracking_finds_each_motion_despite_padding_and_flow_outliers():
    motions_LG2 = torch.tensor([[[0.5, 0], [1, 0], [0, -1]], [[-1, 2], [-2, 1], [0.5, 0.5]]])
    flow_G2HW = motions_LG2[0, ..., None, None].repeat(1, 1, 32, 32)
    flow_G2HW[..., :24, 16:] = motions_LG2[1, ..., None, None]
    flow_G2HW[..., 24:, :] = flow_G2HW[..., 5, :8] = 30
    positions_LT2 = track_layers(torch.stack([flow_G2HW, -flow_G2HW]), (192, 192), stride=8, layer_count=2)
    assert torch.allclose(positions_LT2.diff(dim=1), motions_LG2, atol=0.05)
    assert torch.allclose(positions_LT2[:, 2], torch.tensor([[64.0, 96], [160, 96]]), atol=4)


@given(st.lists(st.integers(-30, 30).filter(bool), min_size=1, max_size=8, unique=True))
def test_warp1_sources_are_the_nearest_on_each_side(offsets):
    times = torch.tensor([offsets]).float()
    frames, scaled = (part.flatten() for part in select_sources(times[..., None, None, None], times, torch.zeros(1, 1)))
    assert abs(frames[0]) == min(map(abs, offsets)) and scaled[0] < 0 and scaled.abs().max() == 1
    assert torch.allclose(scaled * frames[0], frames * scaled[0])
    for sign in (1, -1):
        assert set(sorted((offset for offset in offsets if offset * sign > 0), key=abs)[:2]) <= set(frames.tolist())
