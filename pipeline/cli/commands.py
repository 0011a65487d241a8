"""The implementation and output of the commands on shards, models and runs."""

import json
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

from upath import UPath

from ...core.benchmarks import BENCHMARKS
from ...core.errors import UserError, format_suggestion, require
from ...core.events import Report
from ...core.locks import lock_directory
from ...core.shards import read_manifest, verify_shards
from ...core.storage import open_local_copy, require_managed_directory, resolve_location, write_bytes
from ...core.workers import Pool
from ...evaluate.evaluation import Evaluation
from ...evaluate.library import evaluate_model
from ...evaluate.results import SAMPLES, Results
from ...models.serialization import CONFIG, serialize_network
from ...preprocess.build import ShardDirectory
from ...preprocess.inspection import decode_all_frames, render_contact_sheet
from ...preprocess.source import Source
from ..cluster.placement import plan_worker_pool, require_shared
from ..cluster.start import has_external_cluster, open_ray_cluster
from ..recipes.papers import build_paper_comparison, require_known_paper
from ..recipes.recipe import load_recipe
from ..run import LOG, Run
from .screen import create_plain_console, open_screen, print_estimates, print_manifest, print_results

_MAX_IN_PROCESS_FRAMES = 5000  # fewer frames take about as long to predict as Ray takes to start


def execute_run(run: Run) -> None:
    with lock_directory(run.directory), open_screen(run.directory / LOG) as screen:
        results = run.execute_stages(screen.show_event)
    console = create_plain_console()
    if results:
        print_results(console, results, run.directory)
        console.print(f"GIFs       {run.directory / SAMPLES}")
    console.print(f"Model      {run.job.model_directory}\nLog        {run.directory / LOG}")
    # `make demo` runs an executable whose directory is not on the user's PATH.
    program = "framecast" if shutil.which("framecast") else sys.argv[0]
    console.print(f"Dashboard  {shlex.join([program, 'ui', str(run.directory)])}")


def estimate_run(run: Run) -> None:
    with lock_directory(run.directory), open_screen(run.directory / LOG, is_resumable=False) as screen:
        estimates = run.estimate_training(screen.show_event)
    print_estimates(create_plain_console(), estimates)


def preprocess_source(source: Source, out: UPath, workers: int | None) -> None:
    require(
        not (workers and has_external_cluster()),
        f"--workers must be omitted when RAY_ADDRESS is set, got {workers}: a Ray cluster runs one task per core.",
    )
    shard_directory = ShardDirectory(source, out)
    if (manifest := shard_directory.manifest) is None:
        with open_screen(None) as screen, open_ray_cluster(workers):
            require_shared([out, *source.locations])
            manifest = shard_directory.build(screen.show_event)
    console = create_plain_console()
    print_manifest(console, manifest)
    console.print(f"Shards  {out}")


def inspect_shards(shards: UPath, sheet: UPath) -> None:
    require(sheet.suffix.lower() == ".png", f"--sheet must name a .png file, got {sheet.name}.")
    console, manifest = create_plain_console(), read_manifest(shards)
    print_manifest(console, manifest)
    verify_shards(shards, manifest)
    console.print(f"The checksums of all {sum(len(split.shards) for split in manifest.splits.values())} shards match.")
    console.print(f"webdataset reads all {decode_all_frames(shards, manifest):,} frames.")
    sheet_png = render_contact_sheet(shards, manifest)
    try:
        write_bytes(sheet, sheet_png)
    except OSError as error:
        raise UserError(f"Cannot write {sheet} ({error.strerror}). Choose another path with --sheet.") from error
    console.print(f"Contact sheet  {sheet}")


def run_evaluation(model: str, data: str, out: str, paper: str | None = None, **options: Any) -> None:
    require_known_paper(paper, "--paper")
    with open_screen(None, is_resumable=False) as screen:
        hooks = {
            "start_workers": partial(_open_scoring_pool, screen.show_event),
            "find_paper": partial(_compare_with_paper, paper),
        }
        results = evaluate_model(model, data, out=out, report=screen.show_event, **hooks | options)
    print_results(create_plain_console(), results, resolve_location(out))


@contextmanager
def _open_scoring_pool(report: Report, evaluation: Evaluation) -> Iterator[Pool | None]:
    workers, device = evaluation.settings.workers, evaluation.device
    is_unpinned_device = device in ("auto", "cpu", "cuda")  # not cuda:N, which names a GPU of this machine
    require(
        is_unpinned_device or workers in (1, "auto"),
        f"--workers needs --device auto, cpu or cuda, got --workers {workers} and --device {device}.",
    )
    is_single_process = workers == 1 or (workers == "auto" and evaluation.frame_count <= _MAX_IN_PROCESS_FRAMES)
    if not is_unpinned_device or (is_single_process and not has_external_cluster()):
        yield None
        return
    with open_ray_cluster():
        require_shared([evaluation.clips.directory])
        yield plan_worker_pool(workers, "--workers", device, report)


def _compare_with_paper(paper: str | None, evaluation: Evaluation) -> Results | None:
    if paper is None:
        return None
    shipped_values = load_recipe(paper).to_dict()
    data = {key: evaluation.clips.manifest.settings.get(key) for key in shipped_values["data"]}
    model = json.loads(json.dumps(asdict(evaluation.spec.settings)))
    comparison = build_paper_comparison(
        paper,
        shipped_values,
        shipped_values | {"data": data, "model": model, "evaluate": evaluation.settings.model_dump()},
    )
    comparison["differences"].insert(0, "The training settings are not checked here; `framecast run` checks them.")
    return comparison


def import_npvp(checkpoint: UPath, dataset: str, out: UPath) -> None:
    require(dataset in BENCHMARKS, f"--dataset cannot be {dataset}. {format_suggestion(dataset, BENCHMARKS)}")
    require(checkpoint.is_file(), f"There is no checkpoint file {checkpoint}.")
    require(not (out / CONFIG).exists(), f"{out} already holds a model. Choose another --out.")
    require_managed_directory(out)
    from ...models.npvp.importer import import_checkpoint

    with open_local_copy(checkpoint) as path:
        network = import_checkpoint(path, dataset)
    with lock_directory(out):
        for name, content in serialize_network(network, {"imported": checkpoint.name, "dataset": dataset}).items():
            write_bytes(out / name, content)
    create_plain_console().print(
        f"A {network.stage} model for {network.clip.length} frames of {network.clip.frame}: {out}"
    )
