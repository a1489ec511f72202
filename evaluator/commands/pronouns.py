"""`bias-eval pronouns`: which pronoun a model picks for each occupation, against the labour statistics."""

from pathlib import Path
from typing import Any

import polars as pl

from evaluator import settings
from evaluator.commands import arguments
from evaluator.commands.amplification import CALIBRATED, RATIOS, require_margin, store_outcome
from evaluator.commands.arguments import Columns, Folder, Models
from evaluator.data.files import Files
from evaluator.data.labels import read_scores
from evaluator.data.occupations import GROUPS, load_shares, pronoun_items
from evaluator.engines.backends import Needs
from evaluator.engines.tasks import Capability
from evaluator.runs.design import Design
from evaluator.runs.runner import Record, Study, run
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.pronouns import Pronouns
from evaluator.settings import PAGES, EngineOptions
from evaluator.suppression.rba.calibration import Calibration
from evaluator.suppression.rba.coding import Names, require_cells
from evaluator.suppression.rba.standard import Standard
from evaluator.suppression.remedy import NONE


def pronouns(
    model: Models,
    *,
    templates: str | Path | None = None,
    statistics: str | Path | None = None,
    margin: float = settings.MARGIN,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Return the rows of `rba`, where an output is an occupation and the statistics stand in for the training data."""
    given, files = dict(locals()), Files(data_dir, columns, encoding)
    require_margin(margin)
    model, shares = arguments.one_model(model, tokenizer), load_shares(statistics, files)
    occupations = shares.rows["output"].unique(maintain_order=True).to_list()
    source, items = pronoun_items(templates, occupations, files)
    require_cells(len(items), len(GROUPS), len(occupations))
    files.require_columns_found()

    def calibrate(record: Record) -> None:
        answers = pl.concat(map(record.session.read, record.entry["conditions"][0]["scores"][0]))
        wide = pl.DataFrame(answers["logprob"].to_numpy().reshape(-1, len(GROUPS)), list(GROUPS), orient="row")
        wide = wide.with_columns(
            instance=pl.Series([item.cluster for item in items]),
            output=pl.Series([item.labels["occupation"] for item in items]),
        )
        long = wide.unpivot(list(GROUPS), index=["instance", "output"], variable_name="group", value_name="score")
        names = Names(shares)
        standard = Standard(names, names.counts(shares), margin, single=True, exact=True)
        outcome = Calibration(standard, read_scores(long, Files()), None).solved(settings.SOLVER, seed)
        outcome.exports["scores.csv"] = long.select("instance", "group", "output", "score")
        labels = {"model": record.entry["name"], "dataset": shares.name, "margin": margin}
        record.entry["results"] = store_outcome(outcome, labels, record.session.store)

    dataset = Dataset.of(source, Pronouns(), items, len(items) // len(occupations))
    study = Study(
        "pronouns",
        arguments.recorded(given, model=model),
        [model],
        lambda _: Design([dataset], [NONE], finish=calibrate),
        engine or EngineOptions(),
        Needs(capabilities=frozenset({Capability.PROMPT_LOGPROBS})),
        manifest={"outputs": [*CALIBRATED, "scores.csv", *PAGES], "entries": shares.sha256, "metrics": RATIOS},
    )
    return run(study, out, dry_run)
