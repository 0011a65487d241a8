"""The commands' parameters and help texts. Each command imports lazily, so that help and usage errors are fast."""

from typing import Annotated

import typer

from ...core.errors import require
from .options import (
    LIST_OPTION_KEYS,
    AllowUntrainedTask,
    Axes,
    Convention,
    Device,
    DryRun,
    FvdWeights,
    LpipsNet,
    LpipsWeights,
    Metrics,
    ModelName,
    Nodata,
    OutputDirectory,
    Overrides,
    RecipeName,
    Shards,
    Thresholds,
    TrustCode,
    Variable,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"framecast {version('framecast')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Predict a video's frames at any target times from any context frames."""


@app.command("run")
def run_pipeline(
    recipe: RecipeName,
    out: OutputDirectory,
    overrides: Overrides = None,
    data: Annotated[str | None, typer.Option(metavar="SHARDS", help="Existing shards; skips preprocessing.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Preprocess, train and evaluate. The same command resumes."""
    _execute_recipe(recipe, overrides or [], out, data, dry_run, should_evaluate=True)


def _execute_recipe(
    recipe: str, overrides: list[str], out: str, data: str | None, dry_run: bool, should_evaluate: bool
) -> None:
    from ...core.storage import resolve_location
    from ..run import Run, load_run_recipe
    from . import commands

    locations = resolve_location(out), None if data is None else resolve_location(data)
    run = Run(recipe, load_run_recipe(recipe, overrides, *locations), *locations, should_evaluate)
    commands.estimate_run(run) if dry_run else commands.execute_run(run)


@app.command("sweep")
def run_sweep(
    positionals: Annotated[
        list[str], typer.Argument(metavar="RECIPE... [key=value ...]", help="Recipes, then overrides of all of them.")
    ],
    out: OutputDirectory,
    grid: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A setting's values. Repeat it for each setting.")
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="SHARDS", help="Existing shards; skips preprocessing.")] = None,
    cpus: Annotated[
        int | None, typer.Option(min=1, help="Cores per worker.  [default: 1, or up to 4 with a GPU]")
    ] = None,
    format: Annotated[str, typer.Option(metavar="F", help="Of the table: markdown, csv or latex.")] = "markdown",
) -> None:
    """Train and evaluate every combination of settings, and print their table. The same command resumes."""
    from . import sweep_command

    sweep_command.run_sweep(positionals, grid or [], out, data, cpus, format)


@app.command("preprocess")
def preprocess_dataset(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="smmnist, mmnist, kth, bair, kitti, cityscapes or videos.")
    ],
    out: OutputDirectory,
    positionals: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT [key=value ...]", help="The input location, then any other data settings."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="N|WxH|maxN|native", help="The size of the stored frames.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Concurrent tasks.  [default: one per core]")] = None,
) -> None:
    """Convert a dataset to shards. The same command resumes."""
    from ...core.storage import resolve_location
    from ...preprocess.sources import parse_source
    from ..recipes.files import apply_overrides, is_override
    from . import commands

    positionals, values = positionals or [], {"source": source} | ({"size": size} if size is not None else {})
    if positionals and not is_override(positionals[0]):
        values["input"] = positionals.pop(0)
    values = apply_overrides(values, (argument.removeprefix("data.") for argument in positionals))
    commands.preprocess_source(parse_source(values), resolve_location(out), workers)


@app.command("inspect")
def inspect_shards(
    shards: Annotated[
        str, typer.Argument(metavar="SHARDS", help="A directory or URL written by `framecast preprocess`.")
    ],
    sheet: Annotated[str | None, typer.Option(metavar="FILE", help="[default: SHARDS/contact-sheet.png]")] = None,
) -> None:
    """Print each split's size, verify the checksums, and render a contact sheet."""
    from ...core.storage import resolve_location
    from . import commands

    commands.inspect_shards(
        resolve_location(shards), resolve_location(sheet) if sheet else resolve_location(shards) / "contact-sheet.png"
    )


@app.command("train")
def train_model(
    recipe: RecipeName, data: Shards, out: OutputDirectory, overrides: Overrides = None, dry_run: DryRun = False
) -> None:
    """Train on existing shards. The same command resumes."""
    _execute_recipe(recipe, overrides or [], out, data, dry_run, should_evaluate=False)


@app.command("evaluate")
def evaluate_model(
    model: ModelName,
    data: Shards,
    task: Annotated[list[str], typer.Option(metavar="TASK...", help="Such as predict-10-20 or interpolate-5-10-5.")],
    out: OutputDirectory,
    samples: Annotated[int | None, typer.Option(help="Predictions per clip.  [default: 10]")] = None,
    metric: Metrics = None,
    threshold: Thresholds = None,
    convention: Convention = None,
    clips: Annotated[int | None, typer.Option(help="The maximum clip count per task.  [default: all]")] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 scores the most likely sample.  [default: 1]")] = None,
    precision: Annotated[str | None, typer.Option(help="float32 or bfloat16.  [default: float32]")] = None,
    workers: Annotated[int | None, typer.Option(help="Ray workers.  [default: one per GPU, or one per core]")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Samples per forward pass.")] = None,
    lpips_net: LpipsNet = None,
    lpips_weights: LpipsWeights = None,
    fvd_weights: FvdWeights = None,
    paper: Annotated[str | None, typer.Option(metavar="RECIPE", help="Show this recipe's published figures.")] = None,
    split: Annotated[str, typer.Option(help="test, val or train.")] = "test",
    device: Device = "auto",
    anyway: AllowUntrainedTask = False,
    trust_code: TrustCode = False,
) -> None:
    """Score a model and the baselines."""
    options = {LIST_OPTION_KEYS.get(name, name): value for name, value in locals().items() if value is not None}
    from . import commands

    commands.run_evaluation(**options)


@app.command("compare")
def compare_results(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Directories or URLs with a results.json, or one sweep.")
    ],
    format: Annotated[str, typer.Option(metavar="F", help="markdown, csv or latex.")] = "markdown",
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Allow different protocols, and list the differences.")
    ] = False,
) -> None:
    """Print one table of several runs' scores, with the baselines."""
    from ...evaluate.compare import compare_runs

    print(compare_runs(runs, format, anyway), end="")


@app.command("predict")
def predict_frames(
    positionals: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL] VIDEO",
            help="A video, numbered images or an array. MODEL defaults to shipped:general.",
        ),
    ],
    out: Annotated[
        str, typer.Option(metavar="FILE", help="An .mp4, .mov, .mkv, .webm, .gif, .npy or .nc, or a directory.")
    ],
    fps: Annotated[str | None, typer.Option(metavar="R", help="The output frame rate.")] = None,
    rate: Annotated[float | None, typer.Option(metavar="K", help="Multiply the frame rate.")] = None,
    slow: Annotated[float | None, typer.Option(metavar="K", help="Play K times slower, at the same rate.")] = None,
    future: Annotated[int | None, typer.Option(metavar="N", help="Predict N frames after the last.")] = None,
    past: Annotated[int | None, typer.Option(metavar="N", help="Predict N frames before the first.")] = None,
    fill: Annotated[
        str | None,
        typer.Option(
            metavar="12-18,30|holes",
            help="Replace these frames (0-based indices, or file numbers), or predict the missing frames.",
        ),
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="VIDEO is a directory: write each video in it to the directory --out.")
    ] = False,
    quality: Annotated[str, typer.Option(metavar="LEVEL", help="small, standard, high or lossless.")] = "standard",
    input_fps: Annotated[
        str | None, typer.Option(metavar="R", help="The input frame rate.  [default: the video's; 25 for images]")
    ] = None,
    axes: Axes = None,
    variable: Variable = None,
    nodata: Nodata = None,
    samples: Annotated[int, typer.Option(help="The number of samples, each in a separate file.")] = 1,
    seed: int = 0,
    temperature: Annotated[float, typer.Option(help="0 selects the most likely sample.")] = 1.0,
    device: Device = "auto",
    precision: Annotated[str, typer.Option(help="float32, bfloat16, or auto: bfloat16 where it is faster.")] = "auto",
    anyway: Annotated[
        bool,
        typer.Option("--anyway", help="Allow a task that the model was not trained for, or a truncated video."),
    ] = False,
    trust_code: TrustCode = False,
    cuts: Annotated[bool, typer.Option(help="Detect scene cuts, and never blend across one.")] = True,
    keep_repeats: Annotated[
        bool | None,
        typer.Option(
            "--keep-repeats/--replace-repeats",
            help="Keep repeated frames, as in animation on twos, or replace them for smooth motion.  [default: keep]",
        ),
    ] = None,
    loop: Annotated[bool, typer.Option("--loop", help="Interpolate from the last frame to the first.")] = False,
    reuse_flow: Annotated[
        bool,
        typer.Option("--reuse-flow", help="Faster slow motion: nearby frames share one flow, and change slightly."),
    ] = False,
    hardware_codecs: Annotated[
        bool, typer.Option("--hardware-codecs", help="Decode with NVDEC and encode with NVENC, where they work.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Ray workers.  [default: one per GPU, or per core of a named cluster]")
    ] = None,
) -> None:
    """Change a video's frame rate, slow it down, continue it, extend it backwards, or repair frames."""
    arguments = dict(locals())
    *model, video = arguments.pop("positionals")
    require(len(model) < 2, f"predict takes a VIDEO, or a MODEL and a VIDEO, got {len(positionals)} arguments.")
    arguments["replace_repeats"] = keep_repeats is False
    from . import video_commands

    run = video_commands.run_predictions if arguments.pop("each") else video_commands.run_prediction
    run(video, **arguments | ({"model": model[0]} if model else {}))


@app.command("export")
def export_graph(
    model: ModelName,
    out: Annotated[str, typer.Option(metavar="FILE", help="An .onnx file.")],
    size: Annotated[str, typer.Option(metavar="WxH", help="The size of the frames, such as 1280x720.")],
) -> None:
    """Export a model's frame interpolation as an ONNX graph."""
    from . import video_commands

    video_commands.run_export(model, out, size)


@app.command("score")
def score_frames(
    predicted: Annotated[str, typer.Argument(metavar="PREDICTED", help="A video, numbered images, or several videos.")],
    ground_truth: Annotated[
        str, typer.Argument(metavar="TRUE", help="The ground truth. Several videos are matched by name.")
    ],
    out: OutputDirectory,
    frames: Annotated[
        str | None,
        typer.Option(
            metavar="12-18,30|all",
            help="0-based indices of the predicted frames. Required for a lossy video.  [default: all but copies]",
        ),
    ] = None,
    axes: Axes = None,
    variable: Variable = None,
    nodata: Nodata = None,
    value_range: Annotated[
        str | None,
        typer.Option(
            "--range", metavar="LOW,HIGH", help="The range of measured values.  [default: the ground truth's]"
        ),
    ] = None,
    metric: Metrics = None,
    threshold: Thresholds = None,
    convention: Convention = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="The benchmark, which the npvp and mcvd conventions depend on.")
    ] = None,
    lpips_net: LpipsNet = None,
    lpips_weights: LpipsWeights = None,
    fvd_weights: FvdWeights = None,
) -> None:
    """Score frames predicted by any other tool, with the same metrics."""
    from ...core.storage import resolve_location
    from ...evaluate.settings import MetricSettings
    from . import video_commands

    settings = _parse_options(
        MetricSettings,
        metrics=metric,
        thresholds=threshold,
        convention=convention,
        lpips_net=lpips_net,
        lpips_weights=lpips_weights,
        fvd_weights=fvd_weights,
    )
    video_commands.run_scoring(
        predicted,
        ground_truth,
        resolve_location(out),
        settings,
        frames,
        dataset,
        axes=axes,
        variable=variable,
        nodata=nodata,
        value_range=value_range,
    )


def _parse_options[T](settings_class: type[T], **options: object) -> T:
    from ...core.settings import parse_section

    return parse_section(settings_class, {key: value for key, value in options.items() if value is not None}, "")


@app.command("import-npvp")
def import_npvp(
    checkpoint: Annotated[str, typer.Argument(metavar="CHECKPOINT", help="A predictor's .ckpt file.")],
    dataset: Annotated[str, typer.Option(metavar="NAME", help="smmnist, kth, bair, kitti or cityscapes.")],
    out: OutputDirectory,
) -> None:
    """Convert a checkpoint from the NPVP authors' code to a model directory."""
    from ...core.storage import resolve_location
    from . import commands

    commands.import_npvp(resolve_location(checkpoint), dataset.lower(), resolve_location(out))


@app.command("recipes")
def print_recipes(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None, overrides: Overrides = None
) -> None:
    """List the shipped recipes, or print one fully resolved."""
    from ..recipes.files import SHIPPED
    from ..recipes.recipe import load_recipe

    if name:
        print(load_recipe(name, overrides or []).to_yaml(), end="")
        return
    for recipe_name, path in SHIPPED.items():
        print(f"{recipe_name:<27} {path.read_text('utf-8').splitlines()[0].removeprefix('# ')}")


@app.command("models")
def print_models(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the shipped models, or print one's card."""
    from ...models.shipped import CARD, PREFIX, SHIPPED, get_shipped_directory

    if name:
        print((get_shipped_directory(name) / CARD).read_text("utf-8"), end="")
        return
    for model_name, directory in SHIPPED.items():
        print(f"{PREFIX + model_name:<23} {(directory / CARD).read_text('utf-8').splitlines()[2]}")


@app.command("ui")
def open_dashboard(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run directories, or directories of them.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
) -> None:
    """Serve the MLflow dashboard for one run, or for several together."""
    from ...core.storage import resolve_location
    from .dashboard import serve_dashboard

    serve_dashboard([*map(resolve_location, runs)], port, browser)
