"""The direction of imports, as docs/development.md gives it."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from framecast.models.families import FAMILIES
from helpers import ROOT

ALLOWED_IMPORTS = {
    "core": set(),
    "media": {"core"},
    "models": {"core"},
    "tracking": {"core", "models"},
    "preprocess": {"core", "media"},
    "predict": {"core", "media", "models", "tracking"},
    "evaluate": {"core", "media", "models", "tracking"},
    "train": {"core", "models", "evaluate"},
    "pipeline": {"core", "media", "models", "tracking", "preprocess", "predict", "evaluate", "train"},
}
# `load` accepts any MODEL. It imports this module only for one that is not a local model directory.
ALLOWED_UPWARD_IMPORT = ("models.__init__", "tracking.model_uris")
MODULE_TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
    for directory in ALLOWED_IMPORTS
    for path in (ROOT / directory).rglob("*.py")
}


def list_imports(module):
    """Every framecast module that `module` imports, including imports inside functions."""
    for node in ast.walk(MODULE_TREES[module]):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("framecast")):
            package = f"framecast.{module}".rpartition(".")[0]
            base = resolve_name("." * node.level + (node.module or ""), package).removeprefix("framecast.")
            for alias in node.names:
                yield next(name for name in (f"{base}.{alias.name}", base, f"{base}.__init__") if name in MODULE_TREES)


@pytest.mark.parametrize("directory", ALLOWED_IMPORTS)
def test_package_imports_only_lower_layers(directory):
    pairs = {
        (module, imported_module)
        for module in MODULE_TREES
        if module.startswith(directory)
        for imported_module in list_imports(module)
    }
    imported_packages = {imported_module.split(".")[0] for _, imported_module in pairs - {ALLOWED_UPWARD_IMPORT}}
    assert directory in imported_packages and imported_packages - {directory} <= ALLOWED_IMPORTS[directory]


def test_preprocess_has_no_import_cycle():
    graph = {module: set(list_imports(module)) for module in MODULE_TREES if module.startswith("preprocess")}
    assert "preprocess.sources.videos" in TopologicalSorter(graph).static_order()


def test_only_the_families_table_and_the_import_command_import_a_family():
    importers = {
        module
        for family in (f"models.{name}." for name in FAMILIES)
        for module in MODULE_TREES
        if not module.startswith((family, "models.legacy."))
        and any(imported_module.startswith(family) for imported_module in list_imports(module))
    }
    assert importers == {"models.families", "pipeline.cli.commands"}


def test_only_the_families_table_imports_legacy_code():
    importers = {
        module
        for module in MODULE_TREES
        if not module.startswith("models.legacy.")
        and any(imported_module.startswith("models.legacy.") for imported_module in list_imports(module))
    }
    assert importers == {"models.families"}


def test_only_the_command_line_prints():
    calls = (
        (module, node) for module, tree in MODULE_TREES.items() for node in ast.walk(tree) if isinstance(node, ast.Call)
    )
    printing_modules = {module for module, call in calls if ast.unparse(call.func).split(".")[-1] == "print"}
    assert printing_modules and all(module.startswith("pipeline.cli.") for module in printing_modules)
