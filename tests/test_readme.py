"""The README's commands, run as written with smaller sizes, and the links in the README and the manual."""

import re
import shlex
import subprocess

import pytest
from framecast.pipeline.recipes.recipe import load_recipe
from helpers import (
    FRAMECAST,
    ROOT,
    generate_pan,
    get_user_environment,
    read_video,
    run_framecast,
    save_images,
    write_video,
)
from manifests import get_status

NARROW_NPVP = ["model.base_width=4", "model.heads=2", "model.mlp_width=8", "model.event_width=8"]
RECIPE_OVERRIDES = {
    "demo": [f"data.{split}_sequences=2" for split in ("train", "val", "test")],
    "kth-predict": [*NARROW_NPVP, "evaluate.metrics=psnr,ssim"],  # LPIPS would download its weights
}
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def iterate_readme_commands():
    """Yields the arguments of each framecast command, including those that a `make` target would run."""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        for line in block.splitlines():
            words = shlex.split(line.partition("&&")[0], comments=True)
            if words[0] == "make":
                dry_run = subprocess.run([*words, "--dry-run"], cwd=ROOT, capture_output=True, text=True, check=True)
                yield from map(shlex.split, re.findall(r"bin/framecast (.*)", dry_run.stdout))
            else:
                assert words[0] == "framecast", line
                yield words[1:]


def build_size_overrides(recipe):
    stages = load_recipe(recipe).train.active_stages
    overrides = ["train.workers=1", "train.validation_clips=1", "evaluate.clips=2", "evaluate.samples=1"]
    overrides += [f"train.stages.{stage}={{steps: 2, batch_size: 2, warmup_steps: 0}}" for stage in stages]
    return [*overrides, "evaluate.workers=1", *RECIPE_OVERRIDES.get(recipe, [])]


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    """The anchors that GitHub derives from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@pytest.mark.slow
def test_readme_commands_succeed(tmp_path):
    (tmp_path / "path/to/videos").mkdir(parents=True)
    for index in range(4):
        write_video(
            tmp_path / f"path/to/videos/{index}.mp4", generate_pan(24 + 4 * index, 128, 144 + 16 * index, 3), 30
        )
    for person in ("01", "05", "17"):
        save_images(tmp_path / f"downloads/kth/person{person}_boxing_d1", generate_pan(30 + int(person), 64, 64, 1), 1)
    write_video(tmp_path / "clip.mp4", generate_pan(6, 64, 64, 3), 30)

    for arguments in iterate_readme_commands():
        if arguments[0] == "ui":
            options = {"cwd": tmp_path, "env": get_user_environment() | {"BROWSER": "true"}, "text": True}
            with subprocess.Popen([FRAMECAST, *arguments], stdout=subprocess.PIPE, **options) as server:
                try:
                    assert get_status(re.search(r"http://\S+", server.stdout.readline())[0]) == 200
                finally:
                    server.terminate()
        else:
            overrides = build_size_overrides(arguments[1]) if arguments[0] == "run" else []
            run_framecast(*arguments, *overrides, cwd=tmp_path)
    assert read_video(tmp_path / "smooth.mp4")[2] == 60
    assert len(list(tmp_path.glob("runs/*/report.html"))) >= 2
