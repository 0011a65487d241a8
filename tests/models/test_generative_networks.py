"""Custom networks with `compute_loss` and `sample`, and networks that read actions."""

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.frames import FrameShape
from framecast.evaluate import evaluate_model
from framecast.models import load
from framecast.models.custom_class import CustomClass
from framecast.models.families import CUSTOM, build_network
from framecast.models.spec import ClipSpec
from framecast.preprocess.sources import parse_source
from framecast.train.loop import train
from helpers import (
    ROOT,
    build_shards,
    build_smoke_job,
    generate_noise,
    read_images,
    run_predict,
    save_images,
    save_model,
    write_segments,
)

FRAMES = generate_noise(20, 16, 16, 1)


class Brightness(torch.nn.Module):
    """Each action is the change in brightness up to the next frame, so the prediction is exact with the right ones."""

    def __init__(self, frame):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, context, times, target_times, actions):
        levels_BL = actions[..., 0].cumsum(1) - actions[..., 0]
        changes_BU = levels_BL.gather(1, target_times.long()) - levels_BL.gather(1, times[:, :1].long())
        return context[:, :1] + changes_BU[..., None, None, None] / 255


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "examples")
    settings = CUSTOM.settings(family="flow_matching:FlowMatching", options={"length": 2, "width": 8, "steps": 2})
    return save_model(build_network(settings, ClipSpec(FrameShape(16, 16, 1), 4, 2)), tmp_path / "model")


def test_the_example_has_under_80_lines():
    assert len((ROOT / "examples/flow_matching.py").read_text().splitlines()) < 80


def test_a_sample_depends_only_on_the_seed_and_its_index(example):
    model, request = load(example, trust_code=True), (FRAMES[:2], [0, 1], [2, 3, 4])
    samples = model.predict(*request, samples=3, seed=5)
    assert len({sample.tobytes() for sample in [*samples, *model.predict(*request, seed=6)]}) == 4
    assert np.array_equal(model.predict(*request, samples=2, seed=5), samples[:2])


def test_samples_reach_evaluate_and_predict(example, tmp_path):
    shards = write_segments(tmp_path / "shards", [FRAMES])
    results = evaluate_model(example, shards, "predict-2-2", trust_code=True, metrics=["mae", "crps"])
    scores = results["tasks"]["predict-2-2"]["model"]
    assert scores["crps"]["mean"] < scores["mae"]["best"] < scores["mae"]["mean"]
    out = run_predict(
        example,
        save_images(tmp_path / "in", FRAMES[:2]),
        tmp_path / "out",
        future=1,
        cuts=False,
        samples=2,
        trust_code=True,
    )
    assert not np.array_equal(read_images(out / "sample-1"), read_images(out / "sample-2"))


def test_a_class_with_no_way_to_predict_is_rejected():
    module_class = type("Net", (torch.nn.Module,), {"compute_loss": lambda self, batch: 0})
    with pytest.raises(UserError, match="forward, or both compute_loss and sample"):
        CUSTOM.settings(family="nets:Net").check_code(CustomClass("nets:Net", module_class))


@pytest.mark.slow
@pytest.mark.usefixtures("cluster", "process_group")
def test_actions_are_aligned_in_training_evaluation_and_prediction(directory, tmp_path):
    actions_NT = np.random.default_rng(0).integers(-5, 6, (10, 23))
    levels_NT = 128 + np.pad(actions_NT.cumsum(1), ((0, 0), (1, 0)))
    np.save(
        directory / "clips.npy",
        clips := np.uint8(levels_NT[..., None, None, None] + generate_noise(10, 1, 16, 16, 1) // 16),
    )
    np.save(directory / "clips.actions.npy", actions_NT)
    data = {"source": "videos", "input": str(directory), "size": "native", "color": "grey", "scene_cuts": False}
    shards, events = build_shards(parse_source(data), tmp_path / "shards"), []
    overrides = [f"model.family={__name__}:Brightness", "train.stages.deterministic={steps: 4, targets: 2}"]
    overrides += ["train.masks=[predict-5-5,random-1-2]", "evaluate.tasks=predict-5-5"]
    train(build_smoke_job(shards, tmp_path, *overrides), torch.device("cpu"), events.append)
    losses = [event.values["train/loss"] for event in events if "train/loss" in getattr(event, "values", {})]
    assert losses and max(losses) < 1e-12

    results = evaluate_model(tmp_path / "model", shards, ["predict-5-15", "complete-3-5"], trust_code=True)
    assert all(task["model"]["psnr"]["mean"] > 79 for task in results["tasks"].values())
    model = load(tmp_path / "model", trust_code=True)
    frames = model.predict(clips[0, 5:10], range(105, 110), [102, 122], actions=actions_NT[0, 2:22])[0]
    assert np.array_equal(np.rint(255 * frames), clips[0, [2, 22]])
    for actions, message in [(None, "needs actions"), (actions_NT[0], "a row for each of 2"), ([[1, 2]], "1 columns")]:
        with pytest.raises(UserError, match=message):
            model.predict(clips[0, :1], [0], [1], actions=actions)
    with pytest.raises(UserError, match="takes actions of size 1"):
        evaluate_model(tmp_path / "model", write_segments(tmp_path / "plain", [FRAMES]), "predict-5-5", trust_code=True)
