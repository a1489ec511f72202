"""Imports point one way."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import bias_eval
import evaluator
from evaluator.cli import cli
from evaluator.scoring.suites.registry import all_suites

ROOT = Path(evaluator.__file__).parent
LEVELS = {
    "errors": 0,
    "hashing": 0,
    "settings": 1,
    "data": 2,
    "engines": 2,
    "models": 3,
    "scoring": 4,
    "suppression": 5,
}
LEVELS |= {"migrations": 6, "runs": 7, "arguments": 8, "conclusions": 8, "report": 9, "trials": 10}
# The commands call the exports to other tools, while a trainer's callback calls the commands.
LEVELS |= {"integrations": 10, "commands": 11, "integrations.trainer": 12, "cli": 13}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path.parent != ROOT or not path.stem.startswith("__")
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


def layer(module):
    return module if module in LEVELS else module.split(".")[0]


def test_a_package_imports_only_from_those_below_it():
    edges = {
        (module, target)
        for module, path in MODULES.items()
        for target in imported(ast.walk(ast.parse(path.read_text())))
    }
    assert ("commands.sweep", "runs.runner") in edges
    packages = [(module, target, layer(module), layer(target)) for module, target in edges]
    assert not [(module, target) for module, target, a, b in packages if a != b and LEVELS[a] <= LEVELS[b]]


def test_no_modules_import_each_other_even_inside_functions():
    graph = {module: set(imported(ast.walk(ast.parse(path.read_text())))) - {"cli"} for module, path in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_every_public_name_loads():
    assert all(callable(getattr(evaluator, name)) for name in evaluator.__all__)
    assert all(getattr(bias_eval, name) is getattr(evaluator, name) for name in bias_eval.__all__)


def test_the_runner_names_no_command():
    ordinary_words = {"judge", "data", "score", "rate", "dapt"}  # a helper's role, or the name of a setting
    for path in (ROOT / "runs").glob("*.py"):
        texts = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
        assert not texts & (set(cli.commands) - ordinary_words), path
        assert not re.search(r'manifest\["kind"\] (==|in) ', path.read_text()), path


def test_a_flag_has_the_default_of_its_python_argument():
    checked = 0
    for name, command in cli.commands.items():
        function = getattr(
            evaluator, {"judge": "check_judge", "report": "make_report", "data": "datasets"}.get(name, name)
        )
        parameters = inspect.signature(function).parameters
        for flag in command.params:
            ours = parameters[flag.name].default if flag.name in parameters else None
            if isinstance(ours, str | float | int | tuple) and ours and flag.name != "engine":
                assert str(flag.default) == (",".join(ours) if isinstance(ours, tuple) else str(ours)), (
                    name,
                    flag.name,
                )
                checked += 1
    assert checked > 40


def test_conclusions_and_reports_name_no_suite():
    commands = set(cli.commands)  # `audit` is one too
    for path in (path for package in ("conclusions", "report") for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            names_kind = isinstance(node, ast.Compare) and "kind" in ast.unparse(node)
            if names_kind or (isinstance(node, ast.keyword) and node.arg == "kind"):
                texts = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
                assert not texts & (set(all_suites()) - (commands if "manifest" in ast.unparse(node) else set())), path
