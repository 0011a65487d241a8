"""Train a custom network at two learning rates, and print a LaTeX table that compares it with a shipped model.

python examples/own_model.py OUT [MODEL]
"""

import sys
from pathlib import Path

from framecast.evaluate import compare_runs, evaluate_model
from framecast.pipeline import run_recipe
from torch import Tensor, nn


class ConvPredictor(nn.Module):
    """Predicts each target from the last five context frames and the target's time offset."""

    def __init__(self, frame: tuple[int, int, int], width: int = 32) -> None:
        super().__init__()
        channels = frame[2]
        self.encode = nn.Sequential(
            *(nn.Conv2d(5 * channels, width, 4, 2, 1), nn.GELU()),
            *(nn.Conv2d(width, width, 4, 2, 1), nn.GELU()),
        )
        self.clock = nn.Sequential(nn.Linear(1, width), nn.GELU(), nn.Linear(width, width))
        self.decode = nn.Sequential(
            *(nn.Conv2d(width, width, 5, padding=2), nn.GELU()),
            *(nn.Conv2d(width, 16 * channels, 3, padding=1), nn.PixelShuffle(4)),
        )

    def forward(self, context_BTCHW: Tensor, times_BT: Tensor, target_times_BU: Tensor) -> Tensor:
        features_BDHW = self.encode(context_BTCHW[:, -5:].flatten(1, 2))
        gains_BUD = 1 + self.clock((target_times_BU - times_BT[:, -1:])[..., None])
        features_BUDHW = features_BDHW[:, None] * gains_BUD[..., None, None]
        return self.decode(features_BUDHW.flatten(0, 1)).unflatten(0, target_times_BU.shape)


def main(output_directory: str, reference_model: str = "shipped:digits-npvp") -> None:
    recipe, shards, runs = Path(__file__).with_suffix(".yaml"), None, {}
    for rate in (1e-3, 3e-3):
        directory = f"{output_directory}/lr-{rate}"
        overrides = {"train.stages.deterministic.learning_rate": rate}
        runs[f"ConvPredictor, lr {rate}"] = results = run_recipe(recipe, directory, overrides, data=shards)
        shards = shards or f"{directory}/shards"  # written by the first run

    protocol = {key: results["protocol"][key] for key in ("tasks", "metrics", "convention", "samples")}
    runs[reference_model] = evaluate_model(reference_model, shards, **protocol)
    print(compare_runs(runs, format="latex"), end="")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
