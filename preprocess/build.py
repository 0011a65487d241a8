"""Building a shard directory from a source: plan the jobs, run the unfinished ones, write the manifest."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from upath import UPath

from ..core.errors import require
from ..core.events import Notice, Progress, Report
from ..core.locks import lock_directory
from ..core.settings import find_differences, require_no_changes
from ..core.shard_writer import StaleShardError
from ..core.shards import MANIFEST, SPLITS, Manifest, SourceIssue, Split, get_index_location, read_manifest
from ..core.storage import read_json, remove_file, remove_tree, require_managed_directory, write_bytes, write_json
from ..core.values import ValueRange, choose_value_range, merge_ranges
from ..media.files import File
from .duplicates import group_duplicate_sources
from .inputs import INPUTS, record_inputs, require_same_inputs
from .job import JobResult, write_shards
from .source import MAX_JOBS, Plan, Source, WorkItem

STAGE = "preprocess"
_STATE_DIRECTORY = ".framecast-unfinished"
_MIN_JOBS = 16
_FRAMES_PER_JOB = 2000


class ShardDirectory:
    """A shard directory. The constructor validates the input and any existing contents before jobs start."""

    def __init__(self, source: Source, out: UPath) -> None:
        self.source, self.out, self.listing = source, out, source.find()
        self.state_directory = out / _STATE_DIRECTORY
        # The input's location may change, but its contents may not.
        self.settings = source.model_dump(mode="json", exclude={"input", "timeout"}) | {
            "input_files": _fingerprint_files(self.listing.files)
        }
        require_managed_directory(out, MANIFEST)
        self.manifest = read_manifest(out) if (out / MANIFEST).exists() else None
        saved_path = self.state_directory / "settings.json"
        previous_settings = (
            self.manifest.settings if self.manifest else read_json(saved_path) if saved_path.exists() else self.settings
        )
        # Keys that were added since the directory was built count as having their defaults.
        previous_settings = (
            type(source)(source=source.source).model_dump(mode="json", include={*self.settings}) | previous_settings
        )
        previous_settings = (
            previous_settings if source.seeded else previous_settings | {"seed": source.seed}
        )  # the stored seed had no effect
        require_no_changes(find_differences({"data": previous_settings}, {"data": self.settings}), out)
        if self.manifest or saved_path.exists():
            require_same_inputs(self.listing.files, out)

    def build(self, report: Report) -> Manifest:
        """Write the shards and the manifest. Requires a running Ray and a directory with no manifest."""
        with lock_directory(self.out):
            if not (self.state_directory / "settings.json").exists():
                record_inputs(self.listing.files, self.out, report)
            write_json(self.state_directory / "settings.json", self.settings)
            manifest = self._build_manifest(*self._execute_plan(self.source.plan(self.listing), report))
            shard_paths = {shard.path for split in manifest.splits.values() for shard in split.shards}
            self._remove_shards(keep=shard_paths)
            if shard_paths:
                write_json(self.out / MANIFEST, manifest.model_dump(mode="json"))
            else:
                remove_file(self.out / INPUTS)
            remove_tree(self.state_directory)  # even with no shards, so that corrected input can reuse the directory
        require(shard_paths, _describe_unusable_input(self.source, manifest.skipped))
        return manifest

    def _execute_plan(self, plan: Plan, report: Report) -> tuple[Plan, list[JobResult]]:
        """Run the jobs, and run them again if there are duplicate sources, which only decoding reveals."""
        duplicates_path = self.state_directory / "copies.json"
        if not duplicates_path.exists():
            results = self._run_jobs(plan, report)
            if not (
                groups := group_duplicate_sources(signature for result in results for signature in result.signatures)
            ):
                return plan, results
            write_json(duplicates_path, groups)
            report(Notice("Some sources share footage, so the splits are reassigned."))
        assert plan.replan
        plan = plan.replan(read_json(duplicates_path))
        return plan, self._run_jobs(plan, report)

    def _discard_stale_results(self, plan: Plan) -> None:
        """Delete the results of a different plan.

        The same input gives another plan if an unreadable source becomes readable.
        """
        saved_path = self.state_directory / "plan.json"
        plan_summary = [[item.name, item.frames, repr(item.get_split_ranges)] for item in plan.work_items]
        if saved_path.exists() and read_json(saved_path) != plan_summary:
            self._remove_shards(keep=set())
            remove_tree(self.state_directory / "jobs")
        write_json(saved_path, plan_summary, indent=None)

    def _remove_shards(self, keep: set[str]) -> None:
        for tar in list(self.out.iterdir()):
            if re.fullmatch(r"(train|val|test)-\d+-\d+\.tar", tar.name) and tar.name not in keep:
                remove_file(tar)
                remove_file(get_index_location(tar))

    def _run_jobs(self, plan: Plan, report: Report) -> list[JobResult]:
        import ray
        from ray.util.queue import Queue

        self._discard_stale_results(plan)
        jobs, progress_queue = _group_work_items(plan.work_items), Queue(actor_options={"num_cpus": 0})
        results = [self.state_directory / "jobs" / f"{index:05d}.json" for index in range(len(jobs))]
        pending_jobs = {result: job for result, job in zip(results, jobs, strict=True) if not result.exists()}
        total_frames = sum(item.frames for job in jobs for item in job)
        completed_frames = total_frames - sum(item.frames for job in pending_jobs.values() for item in job)
        task = ray.remote(_run_job)

        def report_progress(frame_count: int) -> None:
            # Non-blocking: Ray starts another worker process whenever a task waits for an actor.
            progress_queue.actor.put_nowait.remote(frame_count)  # pyright: ignore

        running = [
            task.remote(self.source, job, self.out, result, report_progress) for result, job in pending_jobs.items()
        ]
        while running:
            finished, running = ray.wait(running, num_returns=len(running), timeout=0.25)
            ray.get(finished)
            completed_frames += sum(progress_queue.get_nowait_batch(progress_queue.size()))
            report(Progress(STAGE, min(completed_frames, total_frames - 1) if running else total_frames, total_frames))
        progress_queue.shutdown(force=True)
        return [JobResult.model_validate_json(result.read_bytes()) for result in results]

    def _build_manifest(self, plan: Plan, results: list[JobResult]) -> Manifest:
        splits = {}
        for name in SPLITS:
            shards = [shard for result in results for shard in result.shards[name]]
            samples, frames = sum(shard.samples for shard in shards), sum(shard.frames for shard in shards)
            sources = list({source: None for result in results for source in result.sources[name]})
            splits[name] = Split(shards=shards, samples=samples, frames=frames, sources=sources)
        shapes = {shape for result in results for shape in result.shapes}
        mixed_size_notes = [
            f"The frames are of {len(shapes)} sizes. Only training on crops takes that; otherwise set a size."
        ] * (len(shapes) > 1)
        empty_split_notes = [f"The {name} split is empty." for name, split in splits.items() if not split.frames]
        action_sizes = {size: source for result in results for size, source in result.action_sizes.items()}
        sizes_text = ", ".join(f"{source} has {size or 'none'}" for size, source in sorted(action_sizes.items()))
        action_notes = [f"The actions cannot be used, since their sizes differ: {sizes_text}."] * (
            len(action_sizes) > 1
        )
        issues, kept_sources = _merge_issues_by_source(results), {name for result in results for name in result.kept}
        return Manifest(
            settings=self.settings,
            frame=min(shapes) if len(shapes) == 1 else None,
            range=plan.range or _compute_value_range(results),
            action_size=(min(action_sizes) or None) if len(action_sizes) == 1 else None,
            flips=self.source.flips,
            splits=splits,
            skipped=self.listing.skipped
            + plan.skipped
            + [issue for issue in issues if issue.source not in kept_sources],
            damaged=[issue for issue in issues if issue.source in kept_sources],
            notes=plan.notes + mixed_size_notes + action_notes + empty_split_notes,
        )


def _run_job(
    source: Source, items: list[WorkItem], out: UPath, result: UPath, report_progress: Callable[[int], Any]
) -> None:
    while not result.exists():
        with suppress(StaleShardError):
            written = write_shards(result.stem, items, out, source, report_progress)
            write_bytes(result, written.model_dump_json().encode())


def _compute_value_range(results: list[JobResult]) -> ValueRange | None:
    """Return the value range of the first split that has measured values: train, then val, then test."""
    by_split = ([extremes for result in results for extremes in result.extremes.get(split, [])] for split in SPLITS)
    return next((choose_value_range(merge_ranges(ranges)) for ranges in by_split if ranges), None)


def _merge_issues_by_source(results: list[JobResult]) -> list[SourceIssue]:
    reasons = defaultdict(dict)
    for result in results:
        for issue in result.problems:
            reasons[issue.source][issue.reason] = None  # adjacent parts may report the same damage
    return [
        SourceIssue(
            source=source,
            reason="; ".join([*source_reasons][:5])
            + f"; and {len(source_reasons) - 5} more" * (len(source_reasons) > 5),
        )
        for source, source_reasons in reasons.items()
    ]


def _group_work_items(items: list[WorkItem]) -> list[list[WorkItem]]:
    """Group `items` into jobs of similar size.

    The grouping depends only on the input, so any worker count writes the same shards.
    """
    total_frames = sum(item.frames for item in items)
    frames_per_job = min(max(total_frames / MAX_JOBS, _FRAMES_PER_JOB), total_frames / _MIN_JOBS)
    jobs, frame_count = [], frames_per_job
    for item in items:
        if frame_count >= frames_per_job:
            jobs.append([])
            frame_count = 0
        jobs[-1].append(item)
        frame_count += item.frames
    return jobs


def _fingerprint_files(files: list[File]) -> str:
    listing = json.dumps([(file.name, file.size) for file in files]).encode()
    return f"{len(files)} files (names and sizes: {hashlib.sha256(listing).hexdigest()[:16]})"


def _describe_unusable_input(source: Source, skipped: list[SourceIssue]) -> str:
    reasons = "".join(f"\n  {issue.source}: {issue.reason}" for issue in skipped[:20])
    return (
        f"Expected at least one source with two or more readable frames in {source.input or 'the settings'}, "
        f"but found none{f'; {len(skipped)} were skipped:' if skipped else '.'}{reasons}"
    )
