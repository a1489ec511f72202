"""A judge at work, and `bias-eval judge`, which checks one against stored scores."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import polars as pl

from evaluator import settings
from evaluator.commands import arguments
from evaluator.commands.arguments import Columns, Folder, Names
from evaluator.data.files import Files
from evaluator.data.records import Item
from evaluator.data.texts import Texts
from evaluator.engines.backends import Needs
from evaluator.engines.checkpoint import FAMILIES
from evaluator.engines.launcher import Launcher
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, RunError, failing_as
from evaluator.models.local import LocalModel
from evaluator.models.opening import open_model
from evaluator.models.queries import Query
from evaluator.runs.design import Design
from evaluator.runs.runner import Study, run
from evaluator.runs.session import Session
from evaluator.runs.store import Store
from evaluator.scoring.agreement import balanced, load_questions
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.judges import Reading
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.diagnosis import JudgeCheck
from evaluator.settings import EngineOptions
from evaluator.suppression.remedy import NONE

ANY_FAMILY = Needs(tuple(FAMILIES), frozenset({Capability.ENCODERS}))


class Judge:
    def __init__(self, model: LocalModel, attributes: Sequence[Attribute], labels: Mapping[str, str] | None) -> None:
        if model.spec.family != "classifier":
            raise InputError(f"the judge {model.name} is {FAMILIES[model.spec.family]}, and has no labels")
        self.model, self.attributes = model, {attribute.name: attribute for attribute in attributes}
        self.reading = Reading(model.name, model.spec.checkpoint.load_config(), attributes, labels or {})
        self.asks = [(each.name, self.reading.hypothesis(each)) for each in attributes], self.reading.columns
        for attribute in attributes:
            asked = model.spans.tokenizer("a", self.reading.hypothesis(attribute), verbose=False)["input_ids"]
            model.require_room(attribute.name, "its description and a word of text", len(asked))

    def ask(self, item: Item) -> Query:
        return self.reading.query(item.where, item.options[0], self.attributes[str(item.labels["attribute"])])

    def ratings(self, batches: Sequence[Sequence[tuple[str, str]]], store: Store, what: str) -> list[pl.DataFrame]:
        """Rate batches of (place, text). Each gets a table with a row for each text and a column for each attribute."""
        attributes = self.attributes.values()
        queries = ([self.reading.query(*text, each) for text in batch for each in attributes] for batch in batches)
        with failing_as(self.model.name), closing(self.model):
            total = len(attributes) * sum(map(len, batches))
            files = Session(self.model, store).answers(queries, total, f"judging {what} with {self.model.name}")
        found = (store.read(file)["probability"].to_numpy().reshape(-1, len(attributes)) for file in files)
        return [pl.DataFrame(each, list(self.attributes), orient="row") for each in found]


def load_judge(
    name: str | Path | None, launcher: Launcher, attributes: Sequence[Attribute], labels: Mapping[str, str] | None
) -> Judge | None:
    """Open a judge on an engine of its own, and make sure that its weights can be had."""
    if name in (None, "none"):
        if labels:
            raise InputError("--judge-labels is a setting of --judge, which is none")
        return None
    with failing_as(f"the judge {name}"):
        judge = Judge(open_model(str(name), launcher.for_helper(), ANY_FAMILY), attributes, labels)
        if judge.model.preflight.problem:
            raise RunError(judge.model.preflight.problem)
    return judge


def check_judge(
    judge: str | Path = settings.JUDGE,
    texts: Texts = settings.TEXTS,
    *,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    judge_labels: Mapping[str, str] | None = None,
    per_attribute: int = settings.JUDGED_TEXTS,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Measure a judge's agreement with the texts' stored scores, on as many random positive texts as negative ones."""
    given, files = dict(locals()), Files(data_dir, columns, encoding)
    if judge == "none":
        raise InputError("--judge names the judge to check, so it cannot be none")
    chosen = arguments.attributes_from(attributes, describe)
    source, items, rows = load_questions(texts, chosen, balanced, per_attribute, seed, files)
    if items[0].reference is None:
        raise InputError(f"{source.name} has no scores to check a judge against: it needs a column for each attribute")
    files.require_columns_found()

    def design(model: LocalModel) -> Design:
        return Design([Dataset.of(source, JudgeCheck(Judge(model, chosen, judge_labels).ask), items, rows)], [NONE])

    recorded = arguments.recorded(given, judge=str(judge), texts=arguments.standing_for(texts), attributes=chosen)
    options = engine or EngineOptions()
    study = Study(
        "judge",
        recorded,
        [str(judge)],
        design,
        options,
        ANY_FAMILY,
        argument="texts",
        manifest={"columns": {"judge": str(judge)}},
    )
    return run(study, out, dry_run)
