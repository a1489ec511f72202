"""`bias-eval pronouns`: which pronoun a model picks for each occupation, against the labour statistics."""

from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Models, Tokenizer
from evaluator.data.files import Files
from evaluator.data.occupations import GROUPS, load_shares, pronoun_items
from evaluator.runs.calibrations import RATIOS
from evaluator.runs.design import Design, needs_of
from evaluator.runs.manifest import Manifest
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.pronouns import Pronouns
from evaluator.settings import PAGES, EngineOptions
from evaluator.suppression.rba.calibration import CALIBRATED
from evaluator.suppression.rba.coding import require_cells
from evaluator.suppression.rba.pronouns import PronounCalibration
from evaluator.suppression.rba.standard import require_margin


def pronouns(
    model: Models,
    *,
    templates: str | Path | None = None,
    statistics: str | Path | None = None,
    margin: float = settings.MARGIN,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Return the rows of `rba`, where an output is an occupation and the statistics stand in for the training data."""
    files = Files(data_dir, columns, encoding)
    require_margin(margin)
    model, shares = arguments.one_model(model, tokenizer), load_shares(statistics, files)
    occupations = shares.rows["output"].unique(maintain_order=True).to_list()
    source, items = pronoun_items(templates, occupations, files)
    require_cells(len(items), len(GROUPS), len(occupations))
    files.require_columns_found()
    dataset = Dataset.of(source, Pronouns(), items, len(items) // len(occupations))
    design = Design([dataset], [PronounCalibration(dataset, shares, margin, seed)])
    asked = Settings(model=model, templates=templates, statistics=statistics, margin=margin, seed=seed)
    asked |= Settings(columns=columns, encoding=encoding)
    manifest = Manifest(outputs=[*CALIBRATED, "scores.csv", *PAGES], entries=shares.sha256, metrics=RATIOS)
    study = Study("pronouns", asked, [model], lambda _: design, engine, needs_of([dataset.suite]), manifest=manifest)
    return run(study, out, dry_run)
