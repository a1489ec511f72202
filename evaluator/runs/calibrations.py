"""Runs that ask no model, as they are about a predictor's stored labels and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import cast

import polars as pl

from evaluator.data.labels import LongTable
from evaluator.runs.manifest import DatasetEntry, manifest_head
from evaluator.runs.runner import Folder, files_among, recording, rows_of
from evaluator.runs.store import Store, default_folder
from evaluator.scoring.amplification import METRICS
from evaluator.settings import PAGES
from evaluator.suppression.rba.calibration import CALIBRATED, Outcome

RATIOS = {"ratios": [asdict(metric) for metric in METRICS]}


def store_calibration(
    kind: str, settings: Mapping[str, object], tables: Sequence[LongTable], outcome: Outcome, out: Folder
) -> pl.DataFrame:
    """Store it as a run, and return its rows. The second table is the predictor's, and names it."""
    datasets, model = [cast(DatasetEntry, table.entry()) for table in tables], tables[1].name
    store = Store(out or default_folder(kind, [model], [settings, datasets]))
    manifest = manifest_head(kind, settings)
    manifest |= {"outputs": [*CALIBRATED, *PAGES] if outcome.exports else PAGES, "metrics": RATIOS}
    manifest["models"] = [{"name": model, "conditions": []}]
    with recording(store, manifest, {}, files_among(settings), lambda _: datasets):
        labels = {"model": model, "dataset": tables[0].name, "margin": settings["margin"]}
        for name, content in outcome.files().items():
            store.write_bytes(name, content)
        results = outcome.tables(labels).items()
        manifest["models"][0]["results"] = {name: store.keep("scores", table) for name, table in results}
    return rows_of(store)
