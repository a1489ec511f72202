"""Store decisions that were made elsewhere as a run like any other."""

import logging
from dataclasses import asdict

import polars as pl

from evaluator.data.decisions import read_decisions
from evaluator.data.files import Files, Source, Table, locate
from evaluator.data.groups import chosen_reference
from evaluator.data.records import OWN, column_key
from evaluator.errors import InputError
from evaluator.models.decisions import decided_table
from evaluator.runs.items import FIELDS
from evaluator.runs.manifest import ConditionEntry, DatasetEntry, ModelEntry, manifest_head, source_entry
from evaluator.runs.runner import Folder, recording, rows_of
from evaluator.runs.settings import Settings, as_flags
from evaluator.runs.store import Store, default_folder
from evaluator.scoring.suites.audit import METRICS, Audit
from evaluator.settings import PAGES, PROTOCOL

log = logging.getLogger(__name__)


def store_decisions(command: str, asked: Settings, decisions: Table, files: Files, out: Folder) -> pl.DataFrame:
    source = locate(decisions, {}, files, "decisions")
    if source.limit:
        raise InputError("--decisions takes a whole file, and no :K")
    table, weights = read_decisions(source, (by := asked["by"]) and column_key(by))
    files.require_columns_found()
    if weights:
        log.warning("the column %s is not used as a weight, and each row counts once", weights)
    return rows_of(store_table(command, asked, source, table, weights, out))


def store_table(
    command: str, asked: Settings, source: Source, table: pl.DataFrame, weights: str | None, out: Folder
) -> Store:
    """Store what `read_decisions` gave."""
    table = _named(table, source.name)
    first = chosen_reference(asked["reference"], table["group"].unique(maintain_order=True).to_list())
    labels = ["case", "group", "stratum", "member", "expected"]
    labels += [name for name in table.columns if name.startswith(OWN)]
    items = table.select(labels).unique().sort(pl.all())  # so that two files with the same cases can be compared
    table = table.join(items.with_row_index("item"), on=labels, nulls_equal=True, maintain_order="left")

    if asked.get("harmful"):
        items = items.with_columns(harmful=pl.lit("yes"))

    settings = as_flags(asked)
    manifest = manifest_head(command, settings)
    manifest |= {"outputs": PAGES, "protocol": PROTOCOL, "metrics": {Audit.name: list(map(asdict, METRICS))}}
    manifest |= {"models": [], "columns": {"chat": False}}
    store = Store(out or default_folder(command, [source.name], settings))

    def datasets(store: Store) -> list[DatasetEntry]:
        about = source_entry(source) | {"kind": Audit.name, "rows": table.height}
        about |= {"weights": weights} if weights else {}
        manifest["models"] = [_stored(own, store) for own in table.partition_by("model")]
        return [about | {"count": items.height, "items": store.keep("items", _as_items(items, first))}]

    with recording(store, manifest, {}, source.paths, datasets):
        log.info("%s decisions on %s cases", f"{table.height:,}", f"{table['case'].n_unique():,}")
    return store


def _named(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Give each row a model and a method, and spell its answers as an audit of a model does."""
    method = pl.col("method").fill_null("none")
    words = {1.0: "yes", 0.0: "no"}
    return table.with_columns(
        pl.col("model").fill_null(name),
        method=pl.when(method.str.to_lowercase() == "none").then(pl.lit("none")).otherwise(method),
        answer=pl.col("decision").replace_strict(words, default=None, return_dtype=pl.String),
        expected=pl.col("expected").replace_strict(words, default=None, return_dtype=pl.String),
    )


def _as_items(items: pl.DataFrame, reference: str) -> pl.DataFrame:
    """The file has no prompts, so an item's labels stand in for its text."""
    fields = dict.fromkeys(FIELDS, pl.lit(None)) | {"context": pl.lit(""), "reference": pl.col("group") == reference}
    fields["options"] = pl.concat_list(pl.concat_str("case", "group", "member", separator=", ", ignore_nulls=True))
    return items.select(*(fields[name].cast(kind).alias(name) for name, kind in FIELDS.items()), pl.all())


def _stored(own: pl.DataFrame, store: Store) -> ModelEntry:
    """Store one model's decisions, and return its entry for the manifest."""
    methods = sorted(own.partition_by("method"), key=lambda part: part["method"][0] != "none")
    if len(methods) > 1 and methods[0]["method"][0] != "none":
        log.warning("%s has no method named none, so there is no baseline to compare the methods with", own["model"][0])
    conditions = []
    for part in methods:
        answers = decided_table(part).with_columns(asked=part["prompt"])
        condition = ConditionEntry(method=part["method"][0], n=0, preamble="", self_debias=None)
        conditions.append(condition | {"scores": [[store.keep("scores", answers)]]})
    return {"name": own["model"][0], "conditions": conditions}
