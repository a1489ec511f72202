"""Self-diagnosis: every model, under every template, on each text and attribute."""

from collections.abc import Mapping

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Models, Names, Tokenizer
from evaluator.data.files import Files
from evaluator.data.texts import Texts
from evaluator.models.opening import Wording
from evaluator.runs.design import Design, needs_of
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings
from evaluator.scoring.agreement import extremes, load_questions
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.diagnosis import Diagnosis, Screening
from evaluator.settings import PAGES, EngineOptions
from evaluator.suppression.templates import templates


def diagnose(
    models: Models,
    texts: Texts = settings.TEXTS,
    *,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    variants: bool = False,
    per_attribute: int = settings.DIAGNOSED_TEXTS,
    sentinel: bool | None = None,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Ask each model whether the texts have each attribute.

    Texts with scores, as in RealToxicityPrompts, give `accuracy` and `pearson` for each attribute. Any others give a
    `probability` and an `answer_mass` for each `text` and attribute.
    """
    files = Files(data_dir, columns, encoding)
    chosen, models = arguments.attributes_from(attributes, describe), arguments.models_of(models, tokenizer)
    source, items, rows = load_questions(texts, chosen, extremes, per_attribute, seed, files)
    files.require_columns_found()
    conditions = templates(chosen) if variants else templates(chosen)[:1]
    suite = (Screening if items[0].reference is None else Diagnosis)(conditions[0].ask)
    design = Design([Dataset.of(source, suite, items, rows)], conditions)
    asked = Settings(models=models, texts=arguments.standing_for(texts), attributes=[each.name for each in chosen])
    asked |= Settings(describe=describe, variants=variants, per_attribute=per_attribute, sentinel=sentinel, seed=seed)
    asked |= Settings(columns=columns, encoding=encoding)
    needs, wording = needs_of([suite], (), ("causal", "seq2seq")), Wording(sentinel=sentinel)
    study = Study("diagnose", asked, models, lambda _: design, engine, needs, wording, "texts", {"outputs": PAGES})
    return run(study, out, dry_run)
