"""What a run's manifest.json holds. A reader needs nothing else to make sense of the folder."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Required, TypedDict, cast

from evaluator.data.files import Source
from evaluator.engines.servers.replies import Served
from evaluator.engines.spec import version
from evaluator.engines.steps import place_of
from evaluator.hashing import digest
from evaluator.scoring.rows import Row

FORMAT_VERSION = 2
NAMES_MODELS = ("model", "models", "judge", "dapt", "tokenizer", "ask")  # these stay as they were typed


class DatasetEntry(TypedDict, total=False):
    name: str
    kind: str  # the name of its suite
    file: str  # the names of its files, and `sha256` their hashes
    sha256: str
    rows: int  # in those files
    count: int  # of its items
    items: str  # the file that holds them
    part: str
    chosen_on: bool
    language: str  # how the data shows that it is not English
    weights: str  # a column of its file that looks like weights, and is not used
    renamed: dict[str, str]  # columns that the items' file has under an earlier name


class ConditionEntry(TypedDict, total=False):
    method: str
    n: int
    preamble: str
    self_debias: float | None
    columns: dict[str, Any]  # that its result rows carry
    rewritten: str  # a file of each `text` and what was `asked` in its place
    played: str  # a file of each item's `conversation`, with the model's own replies to its earlier turns
    scores: list[list[str]]  # for each data set, the files of its answers


class ModelEntry(TypedDict, total=False):
    """It also has the fields of the model's identity, such as `engine` and `dtype`."""

    name: Required[str]
    revision: str
    series: str  # of a checkpoint: what the names of its training's checkpoints have in common
    step: int
    family: str
    chat: bool  # where the model decided it
    protocol: str  # where it is not the run's
    conditions: list[ConditionEntry]
    usage: dict[str, int]
    parameters: int
    served: Served  # by a chat endpoint
    helpers: dict[str, dict[str, Any]]  # other models that took part, by their role
    graders: list[object]  # the identities of those that read its replies
    floors: dict[str, str]  # under a data set's place in the run, the file of its swapped words and placebo sentences
    results: dict[str, str]  # the files of `rows` and `predictions` that are no means over items, and are kept whole


class SearchOutcome(TypedDict):
    objections: list[str]  # the codes of those to its winner
    race_tokens: int
    front: list[Row]  # each finalist's `preamble`, `status`, `bias`, `accuracy` and `tokens`
    statuses: dict[str, int]  # how many candidates ended with each


class Recommendation(TypedDict):
    objective: str
    recommended: str | None
    remedies: list[Row]  # each one's gain, costs and objections
    trained_on: str


class Manifest(TypedDict, total=False):
    format_version: int
    bias_eval: str | None
    kind: str  # the command
    command: str
    settings: dict[str, Any]
    entries: str  # a hash of the texts and weights that the remedies bring
    outputs: Sequence[str]  # what the run writes beside its scores, and replaces when it runs again
    columns: dict[str, Any]  # that all result rows carry
    metrics: dict[str, list[dict[str, Any]]]  # the definitions of each suite's
    interpretations: dict[str, dict[str, Any]]  # of the suites of other packages
    datasets: list[DatasetEntry]
    models: list[ModelEntry]
    failures: dict[str, str]
    complete: bool
    protocol: str  # of a command that has no such setting
    system: str | None  # the user's own system prompt
    follows_up: bool  # whether a reply that is not plain gets a further turn
    any_condition: bool  # whether its one condition is to be compared with another run's, whatever that is
    is_model: bool  # whether the folder is a trained model, and has no results
    search: SearchOutcome
    recommendation: Recommendation
    more_rows: list[dict[str, Any]]  # result rows that come from no condition
    key: str  # of a trained model: a hash of all that it depends on
    losses: list[float]  # at each step of its training
    rows: str  # a file of all result rows, for a reader that lacks one of the suites


def model_entry(name: str, identity: Mapping[str, Any]) -> ModelEntry:
    place = place_of(name)
    return cast(ModelEntry, {"name": name, **(place._asdict() if place else {}), **identity, "conditions": []})


def source_entry(source: Source) -> DatasetEntry:
    return cast(DatasetEntry, {"name": source.name, **source.provenance()})


def manifest_head(
    command: str, settings: Mapping[str, object], argument: str | None = None, negated: Sequence[str] = ()
) -> Manifest:
    """Start a manifest. `argument` names the setting that the command takes without a flag."""
    kept = {name: value if name in NAMES_MODELS else _without_folders(value) for name, value in settings.items()}
    line = command_line(command, kept, argument, negated)
    return {"bias_eval": version("bias-eval"), "kind": command, "command": line, "settings": kept}


def join_earlier(manifest: Manifest, old: Manifest | None) -> bool:
    """Put the earlier checkpoints of a training before its newest, if they were measured alike.

    Training that resumes has lost its later steps, and so does the run. Returns whether all of `old` was kept.
    """

    def measures(each: Manifest) -> str:
        return digest([each["settings"] | {"models": None}, each["datasets"], each.get("entries")])

    (newest,) = manifest["models"]
    if not old or measures(old) != measures(manifest):
        return False
    same = [each for each in old["models"] if each.get("series") == newest["series"]]
    kept = [each for each in same if each["step"] < newest["step"]]
    manifest["models"] = [*kept, newest]
    manifest["settings"]["models"] = [each["name"] for each in manifest["models"]]
    manifest["command"] = command_line(manifest["kind"], manifest["settings"], None, ())
    for each in kept:  # one that was cut short or failed must not come to look finished
        if each["name"] in old["failures"] or (not old["complete"] and "usage" not in each):
            manifest["failures"][each["name"]] = old["failures"].get(each["name"], f"{each['name']} was cut short")
    return len(kept) == len(old["models"])


def command_line(command: str, flags: Mapping[str, object], argument: str | None, negated: Sequence[str]) -> str:
    words = ["bias-eval", command, *([str(flags[argument])] if argument else [])]
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            for key, each in value.items():
                words += [flag, f"{key}={json.dumps(each, ensure_ascii=False) if name == 'body' else each}"]
        elif name == "ask" and isinstance(value, list):  # a question may hold a comma
            words += [word for each in value for word in (flag, each)]
        elif isinstance(value, bool):
            if value or name in ("sentinel", "stop", "follow_up", *negated):  # whose defaults depend on other things
                words.append(flag if value else f"--no-{flag[2:]}")
        elif value is not None and name != argument:
            words += [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return shlex.join(words)


def _without_folders(value: object) -> object:
    """Cut an absolute path down to its name, as a run is shared with people who need not see the user's machine."""
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if isinstance(value, Mapping):
        return {key: _without_folders(each) for key, each in value.items()}
    if isinstance(value, str | Path) and Path(os.path.expanduser(value)).is_absolute():  # noqa: PTH111
        return Path(value).name
    return value
