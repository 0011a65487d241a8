"""The nearest, black, blend and flow baselines."""

import pytest
import torch
from framecast.evaluate.baselines import predict_baselines
from framecast.evaluate.metrics import compute_psnr
from helpers import generate_pan


def to_tensors(*frames):
    return [torch.from_numpy(frame) / 255 for frame in frames]


def test_baselines_on_uniform_frames():
    context = torch.tensor([0.2, 0.4, 0.8]).reshape(3, 1, 1, 1)
    frames = predict_baselines(context, torch.tensor([0.0, 1, 5]), torch.tensor([-1.0, 2, 3, 4, 9]), has_gaps=True)
    assert frames["nearest"].flatten().tolist() == pytest.approx([0.2, 0.4, 0.4, 0.8, 0.8])
    for name in ("blend", "flow"):
        assert frames[name].flatten().tolist() == pytest.approx([0.2, 0.5, 0.6, 0.7, 0.8])
    assert not frames["black"].any()


@pytest.mark.parametrize("channels", [1, 3])
def test_flow_interpolates_a_pan_better_than_blend(channels):
    [clip] = to_tensors(generate_pan(5, 48, 64, channels))
    frames = predict_baselines(clip[[0, 4]], torch.tensor([0.0, 4]), torch.tensor([1.0, 2, 3]), has_gaps=True)
    inner = {name: compute_psnr(frames[name][:, :, 6:-6], clip[1:4, :, 6:-6]) for name in ("flow", "blend")}
    assert (inner["flow"] > inner["blend"] + 10).all()


@pytest.mark.parametrize("size", [(48, 64), (256, 272)])
def test_flow_extrapolates_a_pan_in_both_directions(size):
    [clip] = to_tensors(generate_pan(8, *size, 1))
    frames = predict_baselines(clip[[2, 3, 5]], torch.tensor([2.0, 3, 5]), torch.tensor([0.0, 7]), has_gaps=False)
    inner = {name: compute_psnr(frames[name][:, :, 6:-6], clip[[0, 7], :, 6:-6]) for name in ("flow", "nearest")}
    assert (inner["flow"] > inner["nearest"] + 10).all()
    assert torch.equal(predict_baselines(clip[:1], torch.zeros(1), torch.ones(1), has_gaps=False)["flow"], clip[:1])


def test_flow_models_acceleration_with_four_context_frames():
    [clip], times = to_tensors(generate_pan(16, 48, 64, 1)[[0, 1, 3, 6, 10]]), torch.arange(5.0)
    four, two = (
        predict_baselines(clip[context], times[context], times[2:3], True)["flow"] for context in ([0, 1, 3, 4], [1, 3])
    )
    assert compute_psnr(four[:, :, 6:-6], clip[2:3, :, 6:-6]) > compute_psnr(two[:, :, 6:-6], clip[2:3, :, 6:-6]) + 3
