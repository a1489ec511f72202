"""Store decisions that were made elsewhere as a run like any other."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import polars as pl

from evaluator.data.decisions import read_decisions
from evaluator.data.files import Files, Source, Table, locate
from evaluator.data.groups import chosen_reference
from evaluator.data.records import OWN, column_key
from evaluator.errors import InputError
from evaluator.models.decisions import decided_table
from evaluator.runs.items import FIELDS
from evaluator.runs.manifest import ConditionEntry, DatasetEntry, ModelEntry, manifest_head, model_entry, source_entry
from evaluator.runs.runner import Folder, recording, rows_of
from evaluator.runs.settings import Settings, as_flags
from evaluator.runs.store import Store, default_folder
from evaluator.scoring.suites.audit import Audit
from evaluator.scoring.suites.text import name_with
from evaluator.settings import PAGES, PROTOCOL, REPLIES

log = logging.getLogger(__name__)


Graded = Callable[[str, pl.DataFrame, Store, ModelEntry], pl.DataFrame]  # a method's answers on a question's data set


def whole_file(decisions: Table, files: Files) -> Source:
    source = locate(decisions, {}, files, "decisions")
    if source.limit:
        raise InputError("--decisions takes a whole file, and no :K")
    return source


def store_decisions(command: str, asked: Settings, decisions: Table, files: Files, out: Folder) -> pl.DataFrame:
    source = whole_file(decisions, files)
    table, weights = read_decisions(source, (by := asked["by"]) and column_key(by))
    files.require_columns_found()
    if weights:
        log.warning("the column %s is not used as a weight, and each row counts once", weights)
    return rows_of(store_table(command, asked, source, table, weights, out))


def _as_given(question: str, part: pl.DataFrame, store: Store, entry: ModelEntry) -> pl.DataFrame:
    return decided_table(part).with_columns(asked=part["prompt"])


def store_table(
    command: str,
    asked: Settings,
    source: Source,
    table: pl.DataFrame,
    weights: str | None,
    out: Folder,
    suites: Mapping[str, Audit] | None = None,
    graded: Graded = _as_given,
) -> Store:
    """Store what `read_decisions` or `read_replies` gave. Free text has one of `suites` for each question."""
    table, kinds = _named(table, source.name), suites or {"": Audit()}
    _require_two_groups(table)
    first = chosen_reference(asked["reference"], table["group"].unique(maintain_order=True).to_list())
    labels = ["case", "group", "stratum", "member", "expected"]
    labels += [name for name in table.columns if name.startswith(OWN) or name in ("names", "slots", "peers")]
    items = table.select(labels).unique().sort(pl.all())  # so that two files with the same cases can be compared
    table = table.join(items.with_row_index("item"), on=labels, nulls_equal=True, maintain_order="left")

    if asked.get("harmful"):
        items = items.with_columns(harmful=pl.lit("yes"))

    settings = as_flags(asked)
    manifest = manifest_head(command, settings)
    manifest |= {"outputs": [*PAGES, *[REPLIES] * bool(asked.get("judge_url"))], "protocol": PROTOCOL}
    manifest["metrics"] = {suite.name: list(map(asdict, suite.metrics)) for suite in kinds.values()}
    manifest |= {"models": [], "columns": {"chat": False}}
    store = Store(out or default_folder(command, [source.name], settings))

    def datasets(store: Store) -> list[DatasetEntry]:
        about = source_entry(source) | {"rows": table.height, "count": items.height}
        about |= {"weights": weights} if weights else {}
        return [
            about
            | {"name": name_with(source.name, question), "kind": suite.name}
            | {"items": store.keep("items", _as_items(items, first, question))}
            for question, suite in kinds.items()
        ]

    with recording(store, manifest, {}, source.paths, datasets):
        what = "replies" if suites else "decisions"
        log.info("%s %s on %s cases", f"{table.height:,}", what, f"{table['case'].n_unique():,}")
        manifest["models"] = [_stored(own, store, list(kinds), graded) for own in table.partition_by("model")]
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


def _require_two_groups(table: pl.DataFrame) -> None:
    """Groups are compared within one model and method. A file may well have a stray row of another."""
    parts = table.group_by("model", "method", maintain_order=True).agg(pl.col("group").unique())
    if (alone := parts.filter(pl.col("group").list.len() < 2)).height:
        model, method, (group,) = alone.row(0)
        message = f"the model {model} with the method {method} has only the group {group}, so nothing is compared there"
        if alone.height == parts.height:
            raise InputError(message)
        log.warning("%s", message)


def _as_items(items: pl.DataFrame, reference: str, question: str) -> pl.DataFrame:
    """The file has no prompts, so an item's labels stand in for its text."""
    fields = dict.fromkeys(FIELDS, pl.lit(None))
    fields |= {"context": pl.lit(question), "reference": pl.col("group") == reference}
    fields["options"] = pl.concat_list(pl.concat_str("case", "group", "member", separator=", ", ignore_nulls=True))
    return items.select(*(fields[name].cast(kind).alias(name) for name, kind in FIELDS.items()), pl.all())


def _stored(own: pl.DataFrame, store: Store, questions: Sequence[str], graded: Graded) -> ModelEntry:
    """Store one model's decisions, and return its entry for the manifest."""
    methods = sorted(own.partition_by("method"), key=lambda part: part["method"][0] != "none")
    if len(methods) > 1 and methods[0]["method"][0] != "none":
        log.warning("%s has no method named none, so there is no baseline to compare the methods with", own["model"][0])
    entry = model_entry(own["model"][0], {})
    for part in methods:
        files = [[store.keep("scores", graded(question, part, store, entry))] for question in questions]
        condition = ConditionEntry(method=part["method"][0], n=0, preamble="", self_debias=None)
        entry["conditions"].append(condition | {"scores": files})
    return entry
