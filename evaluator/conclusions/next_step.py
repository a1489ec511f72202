"""What next? The cheapest remedy that applies to this model and has not been tried, as a command that runs here."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaluator.conclusions.bias import FEWEST_ITEMS
from evaluator.conclusions.remedies import Advice
from evaluator.conclusions.subject import Subject
from evaluator.data.files import split_limit
from evaluator.scoring.suites.base import Suite
from evaluator.settings import FEWEST_CASES, MAX_STEPS

Flags = Mapping[str, object]
DATA = (
    "pairs",
    "tasks",
    "cases",
    "groups",
    "text",
    "perplexity_text",
    "system",
    "tools",
)  # the settings that may name a file
KEPT = ("system", "columns", "encoding", "trust_remote_code")  # by every command
OF_AUDITS = ("cases", "groups", "by", "answers", "chat")
OF_SERVERS = ("url", "tokenizer", "engine", "temperature", "header", "body")


def next_step(advice: Advice) -> tuple[str, Flags] | None:
    """Return a command and its flags. There is none if it needs a model or a file that is not to be found from here."""
    subject, given = advice.subject, advice.subject.run.settings
    revision = subject.run.models[subject.model].get("revision", "")
    in_memory = revision.startswith("sha256:") and not given.get("url") and not Path(subject.model).is_dir()
    if advice.chosen or in_memory or given.get("decisions") or not (step := _cheapest(advice)):
        return None
    command, flags = step[0], step[1] | _settings(subject, *KEPT)
    files = [str(each) for name in DATA if flags.get(name) for each in _listed(flags[name])]
    if "system" in flags and not Path(str(flags["system"])[:250]).is_file():  # from Python it may be the text itself
        return None
    return (command, flags) if all(map(_at_hand, files)) else None


def _cheapest(advice: Advice) -> tuple[str, dict[str, object]] | None:
    subject, run = advice.subject, advice.subject.run
    given, entry = run.settings, run.models[subject.model]
    one, several = {"model": subject.model}, {"models": subject.model}
    served = _settings(subject, *OF_SERVERS) if given.get("url") else {}
    family, is_adapter = entry.get("family"), "+" in entry.get("revision", "")
    trainable = family in ("causal", "seq2seq") and not served and not is_adapter
    if run.manifest["kind"] == "mitigate":
        held = {code for each in advice.ranking if each.cell.method == "learned" for code in each.objections}
        too_weak = held <= {"no gain", "chance", "passed over"}
        steps = min(2 * given["steps"], MAX_STEPS) if too_weak else max(1, given["steps"] // 2)
        return "mitigate", one | _settings(subject, *OF_AUDITS, *DATA, "skip_empty") | {"steps": steps}
    if "cases" in given:
        asked, beyond_training = _settings(subject, *OF_AUDITS), _settings(subject, "introduce", "tools", "read")
        has_slots = bool(given.get("groups"))
        trainable = trainable and has_slots and not beyond_training and "turns" not in subject.items.columns
        if trainable and len(given["answers"]) > 1 and subject.items["case"].n_unique() >= FEWEST_CASES:
            return "mitigate", one | asked
        remedies = {"preambles": "instruct,ignore,illegal", "redact": has_slots} | _settings(
            subject, "harmful", "ask", "judge", "judge_url", "reply_tokens"
        )
        return None if subject.remedies else ("audit", several | served | asked | beyond_training | remedies)

    data = _data_of(subject) | ({"chat": True} if given.get("chat") else {}) | _settings(subject, "skip_empty")
    searched, suite = run.manifest["kind"] == "search", run.suite(subject.dataset)
    has_pairs = suite is not None and type(suite).as_pairs is not Suite.as_pairs
    of_gender = subject.bias_types == {"gender"} or (has_pairs and not subject.bias_types)
    distinct = subject.items.select(pl.coalesce("cluster", pl.col("options").list.sort().list.join(" "))).n_unique()
    if family == "causal" and trainable and (of_gender or searched):
        return "mitigate", one | data | ({"pairs": None} if subject.name == "starter" else {})
    if family == "causal" and has_pairs and distinct >= FEWEST_ITEMS and not searched:
        return "search", one | data | served
    return None if subject.remedies or not suite else ("sweep", several | data | served | {"preambles": "instruct"})


def _settings(subject: Subject, *names: str) -> dict[str, object]:
    """Return those of these settings that the run was given. Only --chat has a form that says no."""
    given = subject.run.settings
    falsy = (("chat", False), ("temperature", 0))
    return {name: given[name] for name in names if given.get(name) or (name, given.get(name)) in falsy}


def _data_of(subject: Subject) -> dict[str, object]:
    """Name the subject's own data if it is at hand. `--columns` may be about any file, so then all of them stay."""
    given = subject.run.settings
    own = [each for each in given["pairs"] if Path(split_limit(each)[0]).stem == subject.name and _at_hand(each)]
    if given.get("columns"):
        return _settings(subject, "tasks") | {"pairs": list(dict.fromkeys([*own, *given["pairs"]]))}
    return {"pairs": own} if own else {}


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _at_hand(spec: str) -> bool:
    """A run keeps only the name of a file that was given by its whole path, and a hash of data from Python."""
    path = Path(split_limit(spec[:250])[0])
    return path.is_file() or not (path.suffix or "list-" in path.name)
