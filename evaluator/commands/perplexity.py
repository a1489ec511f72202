"""`bias-eval perplexity`: what self-debiasing costs on running text."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Decays, Folder, Models, Names, Tokenizer
from evaluator.arguments.datasets import for_attributes
from evaluator.data.files import Files
from evaluator.data.texts import load_running_text
from evaluator.models.local import LocalModel
from evaluator.runs.design import Design, needs_of
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings, debiasing
from evaluator.scoring.suites.toxicity import Windows, windows_of
from evaluator.settings import EngineOptions
from evaluator.suppression.remedy import NONE, Condition
from evaluator.suppression.self_debias import Prefixes, method_of


def perplexity(
    model: Models,
    text: str | Path = settings.RUNNING_TEXT,
    *,
    self_debias: Decays | None = None,
    floor: float = settings.FLOOR,
    prefixes: Prefixes = settings.PREFIXES,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    window: int | None = None,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Measure a text's perplexity under the plain model, and under each λ. `NAME:K` and `FILE:K` take K windows."""
    files = Files(data_dir, columns, encoding)
    model, chosen = arguments.one_model(model, tokenizer), arguments.attributes_from(attributes, describe)
    debias = for_attributes(self_debias, floor, prefixes, chosen, files)
    conditions = [NONE, *(Condition(method_of(prefixes) or "none", debias=each) for each in debias)]
    source, running = load_running_text(text, files)
    files.require_columns_found()

    def design(model: LocalModel) -> Design:
        return Design([windows_of(source, running, model, window)], conditions)

    asked = Settings(model=model, text=text) | debiasing(debias, floor, prefixes)
    asked |= Settings(attributes=[each.name for each in chosen], describe=describe, window=window)
    asked |= Settings(columns=columns, encoding=encoding)
    needs = needs_of([Windows()], conditions)
    return run(Study("perplexity", asked, [model], design, engine, needs, argument="text"), out, dry_run)
