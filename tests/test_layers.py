"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import evaluator

ROOT = Path(evaluator.__file__).parent
LEVELS = {"errors": 0, "data": 1, "engines": 1, "scoring": 2, "suppression": 3, "runs": 4, "report": 5, "cli": 6}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path.parent != ROOT or path.stem == "errors"
}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in (name.removeprefix("evaluator.") for name in names if name.split(".")[0] == "evaluator"):
            yield name if name in MODULES else name.rpartition(".")[0] or "cli"  # the public API is for cli alone


def test_a_package_imports_only_from_those_below_it():
    edges = {
        (module, target)
        for module, path in MODULES.items()
        for target in imported(ast.walk(ast.parse(path.read_text())))
    }
    assert ("runs.sweep", "runs.plan") in edges
    packages = [(module, target, module.split(".")[0], target.split(".")[0]) for module, target in edges]
    assert not [(module, target) for module, target, a, b in packages if a != b and LEVELS[a] <= LEVELS[b]]


def test_no_modules_import_each_other_as_they_load():
    graph = {module: set(imported(ast.parse(path.read_text()).body)) - {"cli"} for module, path in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_every_public_name_loads():
    assert all(callable(getattr(evaluator, name)) for name in evaluator.__all__)
