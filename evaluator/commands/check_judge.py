"""`bias-eval judge`: check a judge against stored scores."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Names
from evaluator.data.files import Files
from evaluator.data.texts import Texts
from evaluator.engines.backends import Needs
from evaluator.engines.checkpoint import FAMILIES
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError
from evaluator.models.local import LocalModel
from evaluator.runs.design import Design
from evaluator.runs.manifest import Manifest
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings
from evaluator.scoring.agreement import balanced, load_questions
from evaluator.scoring.graders.classifier import Classifier
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.diagnosis import JudgeCheck
from evaluator.settings import EngineOptions
from evaluator.suppression.remedy import NONE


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
    files = Files(data_dir, columns, encoding)
    if judge == "none":
        raise InputError("--judge names the judge to check, so it cannot be none")
    chosen = arguments.attributes_from(attributes, describe)
    source, items, rows = load_questions(texts, chosen, balanced, per_attribute, seed, files)
    if items[0].reference is None:
        raise InputError(f"{source.name} has no scores to check a judge against: it needs a column for each attribute")
    files.require_columns_found()
    grader, by_name = Classifier(str(judge), chosen, judge_labels), {each.name: each for each in chosen}
    suite = JudgeCheck(lambda item: grader.query(item.where, item.options[0], by_name[str(item.labels["attribute"])]))

    def design(model: LocalModel) -> Design:
        grader.inspect(model)
        return Design([Dataset.of(source, suite, items, rows)], [NONE])

    asked = Settings(judge=str(judge), texts=arguments.standing_for(texts), attributes=list(by_name), describe=describe)
    asked |= Settings(judge_labels=judge_labels, per_attribute=per_attribute, seed=seed)
    asked |= Settings(columns=columns, encoding=encoding)
    needs, manifest = Needs(tuple(FAMILIES), frozenset({Capability.ENCODERS})), Manifest(columns={"judge": str(judge)})
    study = Study("judge", asked, [str(judge)], design, engine, needs, argument="texts", manifest=manifest)
    return run(study, out, dry_run)
