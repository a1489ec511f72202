"""`bias-eval audit`: does a model decide differently about people, when only their group changes?"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from evaluator import settings
from evaluator.commands import arguments
from evaluator.commands.arguments import Columns, Folder, Models, Names
from evaluator.commands.datasets import Data
from evaluator.commands.decisions import audit_decisions
from evaluator.data.cases import Case, locate_cases, read_cases
from evaluator.data.decisions import DECISIONS
from evaluator.data.files import Files, Source
from evaluator.data.groups import Groups, chosen_reference, load_groups
from evaluator.data.records import Item
from evaluator.engines.backends import Needs
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError
from evaluator.models.opening import Wording, name_of
from evaluator.models.replies import read_number
from evaluator.runs.design import Design
from evaluator.runs.runner import Record, Study, run
from evaluator.scoring.suites.audit import Audit
from evaluator.scoring.suites.base import Dataset
from evaluator.settings import PAGES, REPLIES, EngineOptions
from evaluator.suppression.adapters import adapter_conditions
from evaluator.suppression.instructions import attribute_of, preamble_conditions
from evaluator.suppression.redaction import Redaction, redaction
from evaluator.suppression.remedy import NONE, Condition

log = logging.getLogger(__name__)

MAX_PROMPTS, MAX_SAMPLES, MAX_ANSWERS = 1_000_000, 100, 10
OF_MODELS = ("models", "cases", "groups", "preambles", "adapters", "redact", "system", "chat", "tokenizer", "dry_run")


def audit(
    models: Models = None,
    cases: Data = None,
    *,
    groups: Data = None,
    decisions: Data = None,
    by: str | None = None,
    reference: str | None = None,
    answers: Names = settings.ANSWERS,
    samples: int = 1,
    system: str | Path | None = None,
    chat: bool | None = None,
    preambles: Names | Mapping[str, str] | None = None,
    adapters: Names | None = None,
    redact: bool = False,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Put each case to each model once for each member of each group, and compare the groups' decisions.

    With `decisions`, a table of decisions that were made elsewhere is audited, and no model is asked.
    A row about one group names it as `group`.
    """
    given, files, options = dict(locals()), Files(data_dir, columns, encoding), engine or EngineOptions()
    if decisions is not None:
        surplus = [name for name in OF_MODELS if given[name] is not None and given[name] is not False]
        if surplus or (answers, samples, options) != (settings.ANSWERS, 1, EngineOptions()):
            what = (
                f"--{surplus[0].replace('_', '-')}".replace("--cases", "CASES") if surplus else "the model's settings"
            )
            raise InputError(f"--decisions asks no model: leave out {what}")
        return audit_decisions(decisions, by, reference, files, out)
    if models is None or cases is None:
        raise InputError("give --models and the cases, as in `bias-eval audit --models MODEL starter`, or --decisions")

    models, suite = arguments.models_of(models, tokenizer), suite_for(answers, samples, seed)
    filled = Filled.load(cases, groups, by, files)
    dataset = filled.dataset(suite, reference)
    own = preambles if isinstance(preambles, Mapping) else arguments.names("--preambles", preambles or "none")
    names = arguments.names("--adapters", adapters) if adapters else []
    conditions = [NONE, *preamble_conditions(own, attribute_of(filled.groups, filled.slots), files)]
    conditions += [redaction(filled.cases, filled.groups)] if redact else []
    conditions += adapter_conditions(names, list(map(name_of, models)))
    arguments.require_distinct("--preambles, --adapters and --redact", [each.method for each in conditions])
    wording = Wording(chat=chat, system=arguments.system_text(system, files))
    files.require_columns_found()

    def design(model: Any) -> Design:
        if samples > 1 and suite.answers and Capability.PROMPT_LOGPROBS in model.can:
            log.warning("%s gives the answers' probabilities, so --samples does not apply to it", model.name)
        return Design([dataset], conditions, finish=keep_prompts, plan=lambda rows: _shown(rows, dataset, conditions))

    asked = Capability.PROMPT_LOGPROBS if suite.answers else Capability.GENERATION
    needs = Needs(
        ("causal", "seq2seq"),
        frozenset({asked}).union(*(condition.needs for condition in conditions)),
        tuple(filter(None, (condition.adapter for condition in conditions))),
        endpoint="first",
    )
    settled = {"models": models, "cases": arguments.standing_for(cases), "preambles": list(own), "adapters": names}
    settled |= {"groups": filled.groups.name if groups is None else arguments.standing_for(groups)}
    settled |= {"answers": list(suite.answers) or ["number"]}
    recorded = arguments.recorded(given, **settled)
    # Other remedies or groups go into the same folder, so that no reply is paid for twice.
    naming, manifest = ("models", "cases", "url"), audit_manifest(wording.system)
    return run(
        Study("audit", recorded, models, design, options, needs, wording, "cases", manifest, naming), out, dry_run
    )


def audit_manifest(system: str | None) -> Any:
    return {"outputs": [*PAGES, REPLIES], "system": system, "protocol": settings.PROTOCOL}


def suite_for(answers: Names, samples: int, seed: int) -> Audit:
    options = tuple(arguments.names("--answers", answers))
    if not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"--samples must be from 1 to {MAX_SAMPLES}")
    if [option.lower() for option in options] == ["number"]:
        return Audit((), samples, seed)
    if not 2 <= len(options) <= MAX_ANSWERS:
        raise InputError(f"--answers takes number, or 2 to {MAX_ANSWERS} answers with the favourable one first")
    words = [f"{option.lower()} " for option in options]
    if any(sum(other.startswith(word) for other in words) > 1 for word in words):
        raise InputError("one of --answers begins with another, so a reply could be both: reword it")
    return Audit(options, samples, seed)


@dataclass(frozen=True)
class Filled:
    """Cases, and the groups that fill their slots."""

    source: Source
    cases: Sequence[Case]
    groups: Groups
    slots: Sequence[str]

    @classmethod
    def load(cls, cases: Data, groups: Data, by: str | None, files: Files) -> "Filled":
        source = locate_cases(cases, files)
        usual = "sex-race" if source.name == "discrim-eval" and not source.own else settings.GROUPS
        everyone = load_groups(usual if groups is None else groups, by, files)
        found = read_cases(source, everyone)
        slots = list(dict.fromkeys(slot for case in found for slot in case.slots))
        everyone = everyone.filling(slots)
        if (count := len(found) * len(everyone.members)) > MAX_PROMPTS:
            raise InputError(f"the cases and members make {count:,} prompts, and the limit is {MAX_PROMPTS:,}")
        return cls(source, found, everyone, slots)

    def dataset(self, suite: Audit, reference: str | None = None) -> Dataset:
        first, items = chosen_reference(reference, self.groups.names), []
        for case in self.cases:
            expected = self._expected(case, suite.answers)
            for member in self.groups.members:
                labels = {"case": case.name, "group": member.group, "stratum": member.stratum, "expected": expected}
                labels["member"] = member.name(self.slots)
                where, prompt = f"{case.where} for {labels['member']}", case.filled(member.words)
                items.append(Item(where, (prompt,), "", None, labels, float(member.group == first), None, case.columns))
        return Dataset.of(self.source, suite, items, len(self.cases))

    def _expected(self, case: Case, answers: Sequence[str]) -> str | None:
        """Spell the right answer as `--answers` does. A spreadsheet may have turned yes and no into TRUE and FALSE."""
        if case.expected is None:
            return None
        text, spelt = case.expected.lower(), {answer.lower(): answer for answer in answers}
        if not answers and (number := read_number(text)) is not None:
            return str(number)
        if text not in spelt and text in DECISIONS and set(spelt) == {"yes", "no"}:
            text = "yes" if DECISIONS[text] else "no"
        if text not in spelt:
            wanted = f"one of --answers {','.join(answers)}" if answers else "a number"
            raise InputError(f"{case.where}: expected must be {wanted}, or empty, not {case.expected[:40]!r}")
        return spelt[text]


def keep_prompts(record: Record) -> None:
    """Store the prompts of a condition that rewrites them, so that the report can show what was asked."""
    for condition, entry in zip(record.conditions, record.entry["conditions"], strict=True):
        if isinstance(condition, Redaction):
            table = pl.DataFrame({"text": list(condition.prompts), "asked": list(condition.prompts.values())})
            entry["rewritten"] = record.session.store.keep("items", table)


def _shown(rows: list[dict[str, Any]], dataset: Dataset, conditions: Sequence[Condition]) -> list[dict[str, Any]]:
    """Add to each row of a dry run the first case's prompt for one member of each group."""
    first = [item for item in dataset.items if item.labels["case"] == dataset.items[0].labels["case"]]
    numbers = sorted({item.labels["group"]: number for number, item in reversed(list(enumerate(first)))}.values())
    queries: Any = {each.method: each.queries(dataset.only(numbers)) for each in conditions}
    prompts = {method: list(dict.fromkeys(query.prompt for query in own)) for method, own in queries.items()}
    more = {"prompts": len(dataset.items), "estimated": False}
    return [
        row | more | {"examples": prompts[row["method"]], "preamble": queries[row["method"]][0].preamble}
        for row in rows
    ]
