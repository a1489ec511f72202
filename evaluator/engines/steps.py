"""The checkpoints of one training: their steps, and the wildcards that stand for them."""

import glob
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from evaluator.engines.checkpoint import explained
from evaluator.errors import InputError

# As in checkpoint-500, global_step500, iter_0000500, pythia@step500, OLMo@stage1-step500-tokens2B and out/500.
STEP = re.compile(r"(?:(?<![a-z])(?:checkpoint|ckpt|step|iter)[-_=]?|/(?=\d+$))(\d{1,12})(?![a-z\d])", re.IGNORECASE)
GROWING = re.compile(r"((?:epoch|tokens|loss)[-_=]?)\d+(?:\.\d+)?", re.IGNORECASE)  # what changes with the step
IN_MEMORY = " (in memory"  # in the name of a model that the caller has loaded


class Place(NamedTuple):
    series: str  # what the names of one training's checkpoints have in common
    step: int


def place_of(name: str) -> Place | None:
    """Read a checkpoint's step from its name. Any other number, such as a seed or a precision, marks another series."""
    name = name.rstrip("/")
    found = [each for each in STEP.finditer(name) if not _is_title(name, each)]
    if not found or IN_MEMORY in name:  # a model in memory may have been trained since it was loaded
        return None
    before, after = name[: found[-1].start(1)], name[found[-1].end(1) :]
    own = max(before.rfind("/"), before.rfind("@")) + 1
    return Place(before[:own] + GROWING.sub(r"\1*", f"{before[own:]}*{after}"), int(found[-1][1]))


def _is_title(name: str, found: re.Match[str]) -> bool:
    """On the hub or on a server, owner/step3 and step-2-16k are the names of models."""
    is_bare = found[0].lower().startswith("step") and re.fullmatch(r"([^/]+/)?", name[: found.start()])
    return bool(is_bare) and "@" not in name and not Path(name).expanduser().is_dir()


def expanded(name: str) -> list[str]:
    """Return the folders or the hub's revisions that a wildcard stands for, in the order of their steps."""
    repository, _, revisions = name.partition("@")
    folders = [] if not glob.has_magic(name) or Path(name).is_dir() else _folders(name)
    if not folders and (Path(name).is_dir() or not re.search(r"[*?]", name)):
        return [name]  # a served name may have brackets
    if not folders and revisions and not re.search(r"[*?]", repository):
        return sorted(_revisions(repository, revisions), key=_order)
    if not folders:
        raise InputError(f"--models {name} matches no folder")
    return sorted(folders, key=_order)


def _folders(pattern: str) -> list[str]:
    found = glob.glob(str(Path(pattern).expanduser()))  # noqa: PTH207, as pathlib takes no absolute pattern
    return [path for path in found if Path(path).is_dir()]


def _revisions(repository: str, pattern: str) -> list[str]:
    from huggingface_hub import list_repo_refs

    try:
        refs = list_repo_refs(repository)
    except Exception as error:  # of the hub, or of its HTTP library
        why = explained(repository, error, "list of revisions")
        raise InputError(f"{why}. Name the revisions one by one, as in {repository}@step1000") from None
    names = dict.fromkeys(ref.name for ref in (*refs.branches, *refs.tags) if fnmatchcase(ref.name, pattern))
    if not names:
        raise InputError(f"no branch or tag of {repository} matches {pattern}")
    return [f"{repository}@{name}" for name in names]


def _order(name: str) -> tuple[object, ...]:
    """Numbers in names without a step go by their value too."""
    place = place_of(name)
    pieces = re.split(r"(\d+)", place.series if place else name)
    return not place, [int(each) if number % 2 else each for number, each in enumerate(pieces)], place, name
