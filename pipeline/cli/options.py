"""The arguments and options that several commands share."""

from typing import Annotated

import typer

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A shipped name or a YAML file.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[key=value ...]", help="Overrides of the recipe's settings.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate training time and memory from a few steps.")]
OutputDirectory = Annotated[str, typer.Option(metavar="DIR", help="The output directory or URL.")]
Shards = Annotated[str, typer.Option(metavar="SHARDS", help="A directory or URL written by `framecast preprocess`.")]
ModelName = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A model or run directory or URL, RUN@best, a models:/ URI or shipped:NAME."),
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(metavar="M...", help="psnr, ssim, mse, mae, crps, csi, fss, lpips, fvd, lms.  [default: psnr ssim]"),
]
Convention = Annotated[str | None, typer.Option(metavar="C", help="standard, npvp, mcvd or openstl.")]
LpipsNet = Annotated[str | None, typer.Option(metavar="alex|vgg", help="[default: alex]")]
LpipsWeights = Annotated[str | None, typer.Option(metavar="FILE", help="Backbone weights, instead of a download.")]
FvdWeights = Annotated[str | None, typer.Option(metavar="FILE", help="StyleGAN-V's i3d_torchscript.pt.")]
Axes = Annotated[str | None, typer.Option(metavar="TNHW", help="An array's axis order, if its shape is ambiguous.")]
Variable = Annotated[str | None, typer.Option(metavar="NAME", help="The variable of a NetCDF, HDF5 or Zarr input.")]
Nodata = Annotated[float | None, typer.Option(metavar="V", help="The value that marks missing pixels.")]
Thresholds = Annotated[list[float] | None, typer.Option(metavar="V...", help="For csi and fss, in the data's units.")]
AllowUntrainedTask = Annotated[bool, typer.Option("--anyway", help="Allow a task that the model was not trained for.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the class that a custom model names.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
LIST_OPTION_KEYS = {"task": "tasks", "metric": "metrics", "threshold": "thresholds"}  # their keys in a recipe
_LIST_OPTIONS = [f"--{name}" for name in LIST_OPTION_KEYS]


def expand_list_options(arguments: list[str]) -> list[str]:
    """Rewrite `--task a b` as `--task a --task b`, since Typer takes one value per option."""
    expanded, option = [], None
    for argument in arguments:
        if argument.startswith("-") and not argument[1:2].isdigit():  # not a negative threshold
            option = argument if argument in _LIST_OPTIONS else None
        elif option and expanded[-1] != option:
            expanded.append(option)
        expanded.append(argument)
    return expanded
