"""Find the suites, ours and other packages' alike, through their entry points."""

import logging
import tomllib
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from evaluator.data.files import Files, locate
from evaluator.data.languages import DECLARING
from evaluator.errors import InputError, one_line
from evaluator.scoring.suites.base import Dataset, Suite

log = logging.getLogger(__name__)

GROUP = "bias_eval.suites"
CHECKOUT = Path(__file__).parents[3] / "pyproject.toml"


@cache
def all_suites() -> dict[str, Suite]:
    """Return each suite under its name. Ours come first, and a plug-in that fails to load stops nothing else."""
    points = list(entry_points(group=GROUP))
    if CHECKOUT.is_file():  # an editable install's entry points are only as new as the install
        declared = tomllib.loads(CHECKOUT.read_text(encoding="utf-8")).get("project", {}).get("entry-points", {})
        points += [EntryPoint(name, value, GROUP) for name, value in declared.get(GROUP, {}).items()]
    suites: dict[str, Suite] = {}
    for point in sorted({each.value: each for each in points}.values(), key=lambda each: not is_ours(each.value)):
        try:
            suite = point.load()()
            if taken := [name for other in suites.values() for name in _names(other) & _names(suite)]:
                raise ValueError(f"the name {taken[0]} is taken")
            suites[suite.name] = suite
        except Exception as error:
            log.warning("the suite %s does not load, and is left out (%s)", point.value, one_line(error))
    return suites


def is_ours(module: str) -> bool:
    return module.startswith("evaluator.")


def load_dataset(flag: str, spec: Any, files: Files | None = None) -> Dataset:
    """Read one entry of `--pairs` or `--tasks`. A user's table goes to the suite whose columns it has."""
    suites = [suite for suite in all_suites().values() if suite.flag == flag]
    suites.sort(key=lambda suite: suite.name != "pairs")  # whose columns a refusal asks for
    owners = {name: suite for suite in suites for name in suite.named}
    source = locate(spec, {name: suite.named[name] for name, suite in owners.items()}, files or Files(), flag[2:])
    if not source.own:
        return owners[source.name].load(source)
    shapes = {tuple(shape): suite for suite in suites for shape in suite.shapes}
    if not (first := next(source.rows(*shapes), None)):
        raise InputError(f"{source.label} has no items")
    fitting = [shape for shape in shapes if set(shape) <= set(first.fields)]
    declared = next((value for name in DECLARING if isinstance(value := first.fields.get(name), str)), None)
    return replace(shapes[max(fitting, key=len)].load(source), declared=declared)


def _names(suite: Suite) -> set[tuple[str | None, str] | str]:
    return {suite.name, *((suite.flag, name) for name in suite.named)}
