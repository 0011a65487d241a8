"""The names and settings of warp models that formats 1 and 2 stored."""

from collections.abc import Mapping
from typing import Any

from ...core.errors import require

# Regular expressions over a parameter's name, with their replacements. No result matches a pattern again.
RENAMED_WEIGHTS = {
    r"^matcher\.steps\.": "flow_estimator.blocks.",
    r"^matcher$": "flow_estimator",
    r"^timing\b": "time_embedding",
    r"\.keys\.": ".key_projection.",
    r"\.trunk\.": ".backbone.",
    r"\.backbone\.read\.": ".backbone.input_projection.",
    r"\.backbone\.recall\.": ".backbone.hidden_projection.",
    r"\.backbone\.timing\.": ".backbone.modulation.",
    r"\.first\.": ".conv1.",
    r"\.second\.": ".conv2.",
}
RENAMED_KEYS = {"sketcher_width": "sampler_width", "sketcher_depth": "sampler_depth"}
_REMOVED_KEYS = {
    *("layers", "path_width", "path_depth", "contrast_weight"),
    *("samples_by", "least_noise", "most_noise", "passes"),
}


def drop_removed_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Raise UserError if they select a removed mode. In a recipe, the numbers are still strings."""
    layer_count, sampler_depth, best_of = (str(values.get(key, 0)) for key in ("layers", "sampler_depth", "best_of"))
    require(
        layer_count == "0",
        f"model.layers must be 0, got {layer_count}: warp no longer has layers. For rigid images on black, use the "
        "recipe digits-sprites. For other footage, set model.sampler_depth.",
    )
    require(
        values.get("samples_by", "crps") == "crps" or sampler_depth == "0" or best_of != "0",
        f"model.samples_by={values.get('samples_by')} was removed. Set model.best_of=8 for sharp samples, or "
        "model.samples_by=crps for a calibrated ensemble.",
    )
    return {key: value for key, value in values.items() if key not in _REMOVED_KEYS}
