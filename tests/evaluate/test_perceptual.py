"""LPIPS and FVD: their weights, preprocessing and batching."""

import hashlib
import warnings

import numpy as np
import pytest
import torch
from framecast.core.benchmarks import BENCHMARKS
from framecast.core.errors import UserError
from framecast.core.frames import FrameShape
from framecast.evaluate import perceptual
from framecast.evaluate.conventions import CONVENTIONS
from framecast.evaluate.metric_suite import MetricSuite
from framecast.evaluate.scoring import Prediction, score_clip
from framecast.evaluate.settings import MetricSettings
from framecast.evaluate.summary import ClipScores, summarise_scores
from helpers import find_free_port, generate_pan
from safetensors.torch import load_file

CPU = torch.device("cpu")


def to_tensors(*frames):
    return [torch.from_numpy(frame) / 255 for frame in frames]


@pytest.fixture(scope="module")
def vgg():
    """Our LPIPS and the lpips package's reference implementation, both with the real weights."""
    import lpips
    from huggingface_hub import hf_hub_download

    suite = MetricSuite(MetricSettings(metrics=["lpips"], lpips_net="vgg"))
    if suite.missing:
        pytest.skip(f"no LPIPS: {suite.missing['lpips']}")
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # the package ships its weights in the legacy format
        reference = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    weights = load_file(hf_hub_download(perceptual.VGG_REPOSITORY, "model.safetensors"))
    for block in reference.net.children():
        for index, layer in block.named_children():
            layer.load_state_dict({name: weights[f"features.{index}.{name}"] for name in layer.state_dict()})
    return suite.networks["lpips"], reference


def normalise_bair(x):
    mean, std = (torch.tensor(values)[:, None, None] for values in (BENCHMARKS["bair"].mean, BENCHMARKS["bair"].std))
    return (x - mean) / std


@pytest.mark.slow
@pytest.mark.parametrize(
    ("convention", "source", "channels", "prepare"),
    [
        ("standard", "kth", 1, lambda x: 2 * x - 1),
        ("openstl", "bair", 3, lambda x: 2 * x - 1),
        ("npvp", "kth", 1, lambda x: x),
        ("npvp", "bair", 3, normalise_bair),
        ("mcvd", "bair", 3, lambda x: 2 * torch.nn.functional.interpolate(x, (128, 128), mode="bilinear") - 1),
    ],
)
@torch.no_grad()
def test_lpips_agrees_with_its_package_on_real_weights(vgg, convention, source, channels, prepare):
    network, reference = vgg
    [clip] = to_tensors(generate_pan(4, 32, 48, channels))
    scores = network(torch.stack([clip[2:], clip[:2]]), clip[:2], CONVENTIONS[convention], source)
    expected = reference(*(prepare(part.permute(0, 3, 1, 2).expand(-1, 3, -1, -1)) for part in (clip[2:], clip[:2])))
    assert scores[0].tolist() == pytest.approx(expected.flatten().tolist(), abs=1e-5)
    assert scores[0].min() > 0.01 and not scores[1].any()


@pytest.mark.slow
def test_lpips_loads_a_weights_file_and_rejects_invalid_ones(tmp_path):
    from torchvision.models import alexnet

    torch.save(alexnet().features.state_dict(prefix="features."), path := tmp_path / "alex.pth")
    suite = MetricSuite(MetricSettings(metrics=["lpips"], lpips_weights=str(path)))
    assert suite.protocol["lpips"] == {"net": "alex", "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    assert "32 pixels" in suite.find_unavailable_metrics(FrameShape(16, 16, 1), 10, 2, True)["lpips"]
    with pytest.raises(UserError, match="does not hold torchvision's weights for vgg"):
        MetricSuite(MetricSettings(metrics=["lpips"], lpips_net="vgg", lpips_weights=str(path)))
    torch.save({}, path, _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match="An older one can run code"):
        MetricSuite(MetricSettings(metrics=["lpips"], lpips_weights=str(path)))
    with pytest.raises(UserError, match="lpips_weights: there is no file"):
        MetricSuite(MetricSettings(metrics=["lpips"], lpips_weights=str(tmp_path / "none.pth")))


def test_metrics_without_weights_are_reported_as_unavailable(tmp_path, monkeypatch):
    from torchvision.models import AlexNet_Weights

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(
        AlexNet_Weights.IMAGENET1K_V1.value, "url", f"http://127.0.0.1:{find_free_port()}/alexnet-0.pth"
    )
    suite = MetricSuite(MetricSettings(metrics=["psnr", "lpips", "fvd"]))
    assert "could not be downloaded" in suite.missing["lpips"] and "i3d_torchscript.pt" in suite.missing["fvd"]
    unavailable = suite.find_unavailable_metrics(FrameShape(32, 32, 1), 10, 2, True)
    summary = summarise_scores([ClipScores({"model": {"psnr": np.ones((1, 2))}})], suite, unavailable)["model"]
    assert list(summary["lpips"]) == list(summary["fvd"]) == ["unavailable"] and summary["psnr"]["mean"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("batch_frames", [1, 2, 6, 100])
@torch.no_grad()
def test_lpips_batch_size_changes_no_score(vgg, batch_frames, monkeypatch):
    network, reference = vgg
    monkeypatch.setattr(perceptual, "_get_batch_pixels", lambda _: batch_frames * 32 * 32)
    clips = torch.rand(4, 3, 32, 32, 3, generator=torch.Generator().manual_seed(0))
    expected = [
        reference(sample, clips[0].movedim(-1, 1), normalize=True).flatten() for sample in clips[1:].movedim(-1, 2)
    ]
    actual = network(clips[1:], clips[0], CONVENTIONS["standard"], None)
    torch.testing.assert_close(actual, torch.stack(expected), atol=1e-5, rtol=0)


class FrameMeans(torch.nn.Module):
    """Replaces I3D where a test needs features in closed form."""

    def forward(self, x):
        assert x.shape[1] == 3 and x.shape[3] == 224 and x.shape[4] == 224
        return x.mean((1, 3, 4))


@pytest.fixture
def fvd_suite(tmp_path, monkeypatch):
    torch.jit._script.script(FrameMeans()).save(path := tmp_path / "i3d_torchscript.pt")
    monkeypatch.setattr(perceptual, "I3D_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setattr(perceptual, "I3d", FrameMeans)
    return MetricSuite(MetricSettings(metrics=["fvd"], fvd_weights=str(path)))


def test_fvd_rejects_a_weights_file_with_another_checksum(tmp_path):
    (path := tmp_path / "i3d_torchscript.pt").write_bytes(b"other weights")
    with pytest.raises(UserError, match=f"{perceptual.I3D_SHA256}.*{hashlib.sha256(b'other weights').hexdigest()}"):
        MetricSuite(MetricSettings(metrics=["fvd"], fvd_weights=str(path)))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("batch_frames", [1, 20, 100])
def test_fvd_batches_keep_every_clip_in_order(fvd_suite, batch_frames, monkeypatch):
    monkeypatch.setattr(perceptual, "_get_batch_pixels", lambda _: batch_frames * 224 * 224)
    clips = (torch.full((10, 8, 12, 1), index / 4) for index in range(5))
    features = fvd_suite.networks["fvd"].extract_features(clips)
    torch.testing.assert_close(features, torch.linspace(-1, 1, 5)[:, None].expand(5, 10))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_fvd_is_computed_over_whole_clips(fvd_suite):
    suite, is_target, scores = fvd_suite, np.arange(10) >= 6, []
    for level in (0, 51, 102):
        clip = np.full((10, 16, 24, 1), level, np.uint8)
        samples = torch.stack([to_tensors(clip[6:])[0] + shift for shift in (0.1, 0.2)])
        scores.append(score_clip(Prediction(clip, is_target, {"model": samples}), suite, [], CPU))
    assert scores[0].true_features_D.tolist() == [-1] * 10
    # Four of the features move by twice the shift, and the samples' distances are averaged.
    assert summarise_scores(scores, suite, {})["model"]["fvd"] == {"mean": pytest.approx((0.16 + 0.64) / 2, abs=1e-5)}
    assert "10 to 300 frames" in suite.find_unavailable_metrics(FrameShape(32, 32, 1), 9, 2, True)["fvd"]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_fvd_uses_only_the_first_ten_samples(fvd_suite):
    levels = torch.linspace(0, 1, 12)
    samples = levels.view(-1, 1, 1, 1, 1).expand(-1, 1, 8, 8, 1)
    prediction = Prediction(np.zeros((10, 8, 8, 1), np.uint8), np.arange(10) == 9, {"model": samples})
    features = score_clip(prediction, fvd_suite, [], CPU).methods["model"]["fvd"]
    assert features[:, -1] == pytest.approx(2 * levels[:10].numpy() - 1, abs=1e-5)
