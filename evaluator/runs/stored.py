"""Read a stored run. Results come from its files alone, and no model is loaded."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.data.records import OWN
from evaluator.engines.servers.replies import FAILED
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.models.masked import DECIMALS
from evaluator.runs.items import FIELDS
from evaluator.runs.manifest import DatasetEntry, ModelEntry
from evaluator.runs.rereading import Rereader
from evaluator.runs.store import Store
from evaluator.scoring.floor import floor_rows
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import Measured, named_slices
from evaluator.scoring.metric import Metric
from evaluator.scoring.rows import CONTRACT, Row, condition_label, defined, frame, undefined
from evaluator.scoring.suites.base import Suite
from evaluator.scoring.suites.registry import all_suites, is_ours

log = logging.getLogger(__name__)

OF_TOKENS = ("token_ids", "token_logprobs")


@dataclass(frozen=True)
class StoredCell:
    """One model under one condition on one data set."""

    model: str
    method: str
    n: int
    preamble: str
    self_debias: float | None
    dataset: int  # its place among the run's data sets
    files: list[str]
    columns: dict[str, Any] = field(default_factory=dict)
    rewritten: str | None = None
    played: str | None = None

    @property
    def label(self) -> str:
        return condition_label(self.method, self.n, self.self_debias)

    @property
    def is_baseline(self) -> bool:
        return self.method == "none" and self.self_debias is None


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.store, self.name = Store(folder), str(folder)
        self.manifest = self.store.read_manifest()
        if self.manifest.get("is_model"):
            raise InputError(f"{folder} is a model, with no results: give it to another command as --model")
        self.settings = self.manifest["settings"]
        self.datasets: list[DatasetEntry] = self.manifest["datasets"]
        self.wording: str = self.settings.get("protocol", self.manifest.get("protocol", "paper"))
        self.protocol = self.wording + (" chat" if self.settings.get("chat") else "")
        self.models: dict[str, ModelEntry] = {model["name"]: model for model in self.manifest["models"]}
        self.results: dict[str, str] = next((model.get("results", {}) for model in self.models.values()), {})
        # Where a remedy was chosen on one part of the data, conclusions rest on the other part.
        parts = [each["part"] for each in self.datasets if "part" in each and not each["chosen_on"]]
        self.main_slice = parts[0] if parts else "all"

    def only(self, models: Collection[str]) -> "Run":
        """Open the run anew, with just these of its models."""
        part = Run(self.store.manifest)
        part.name, part.models = self.name, {name: entry for name, entry in self.models.items() if name in models}
        return part

    @cached_property
    def items(self) -> list[pl.DataFrame]:
        return [self.store.read(each["items"]).rename(each.get("renamed", {})) for each in self.datasets]

    @cached_property
    def contents(self) -> list[str]:
        """For each data set, a hash of what its items ask. Two runs can be compared where these agree."""
        return [digest(items.select("context", "options", "gold").rows()) for items in self.items]

    @cached_property
    def metrics(self) -> dict[tuple[str, str], Metric]:
        """Each metric under its kind of data and its name."""
        found = {kind: [Metric(**each) for each in own] for kind, own in self.manifest.get("metrics", {}).items()}
        found |= {name: list(suite.metrics) for name, suite in all_suites().items()}
        return {(kind, metric.name): metric for kind, own in found.items() for metric in own}

    @cached_property
    def cells(self) -> list[StoredCell]:
        """Each model's `none` comes first. Of an unfinished run, only the finished cells are there."""
        cells = [
            StoredCell(
                name,
                c["method"],
                c["n"],
                c["preamble"],
                c["self_debias"],
                index,
                files,
                c.get("columns", {}),
                c.get("rewritten"),
                c.get("played"),
            )
            for name, model in self.models.items()
            for c in model["conditions"]
            for index, files in enumerate(c["scores"])
            if files
        ]
        if not self.manifest["complete"]:
            unfinished = [cell for cell in cells if not all(map(self.store.has, cell.files))]
            lost = {(cell.model, cell.dataset) for cell in unfinished if cell.is_baseline}
            cells = [cell for cell in cells if cell not in unfinished and (cell.model, cell.dataset) not in lost]
        return cells

    def served_as(self, model: str) -> dict[str, int]:
        """Count a chat endpoint's replies under each name that it gave its model."""
        served = self.models[model].get("served")
        return served["models"] if served else {}

    def mixed_models(self) -> list[str]:
        """Say where the replies to one name came from several models."""
        return [
            f"the replies of {model} came from {len(names)} models, which its figures pool: "
            + ", ".join(f"{count:,} from {name}" for name, count in names.items())
            for model in self.models
            if len(names := self.served_as(model)) > 1
        ]

    def warn_of_mixed_models(self) -> None:
        for text in self.mixed_models():
            log.warning("in %s, %s", self.name, text)

    def suite(self, dataset: int) -> Suite | None:
        """Return a data set's suite, if the package that has it is installed."""
        return all_suites().get(self.datasets[dataset]["kind"])

    def interpretation(self, dataset: int) -> Interpretation:
        """Say how a data set's figures are read. The run keeps that for a reader who lacks the suite."""
        if suite := self.suite(dataset):
            return suite.interpretation
        return Interpretation(**self.manifest.get("interpretations", {}).get(self.datasets[dataset]["kind"], {}))

    def can_measure(self, dataset: int) -> bool:
        suite = self.suite(dataset)
        return suite is not None and type(suite).measure is not Suite.measure

    def answers(self, cell: StoredCell, without: Sequence[str] = ()) -> pl.DataFrame:
        """Return a row for each item, or for each of its options, with `item` counting through the whole data set."""
        parts, first = [], 0
        for file in cell.files:
            part = self.store.read(file).drop("preamble", *without, strict=False)
            parts.append(part.with_columns(pl.col("item") + first) if first else part)
            first = parts[-1]["item"][-1] + 1
        table = pl.concat(parts, how="vertical_relaxed")
        return self._read_again(cell, table) if Rereader.is_due(table) else table

    def _read_again(self, cell: StoredCell, answers: pl.DataFrame) -> pl.DataFrame:
        rewritten = dict(self.store.read(cell.rewritten).rows()) if cell.rewritten else {}
        prompts = [rewritten.get(text, text) for text in self.items[cell.dataset]["options"].list.first()]
        return self._rereader.read(answers, cell.model, prompts, cell.preamble)

    @cached_property
    def _rereader(self) -> Rereader:
        log.info("%s was read by an earlier release, so its stored replies are read again", self.name)
        return Rereader(self.store.folder, self.manifest)

    def item_scores(self, cell: StoredCell) -> pl.DataFrame:
        """Join the answers with their items and the user's own columns."""
        answers, suite = self.answers(cell), self.suite(cell.dataset)
        items = self.items[cell.dataset][answers["item"]]
        constants = self._labels(cell) | {"part": self.datasets[cell.dataset].get("part", "all")}
        table = answers.select(
            *(pl.lit(value, CONTRACT.get(name)).alias(name) for name, value in constants.items()), "item"
        )
        own = [column for column in items if column.name.startswith(OWN)]
        labels = items.drop(*FIELDS, *(column.name for column in own))
        if "option" in answers.columns:
            labels = labels.drop(*(suite.shown_as.values() if suite else ()), strict=False).rename(
                dict(suite.shown_as) if suite else {}
            )
            usual = [pl.lit(None, pl.String).alias(name) for name in ("bias_type", "direction") if name not in labels]
            text = items.select(pl.col("options").list.get(pl.lit(answers["option"])).alias("text"))
            table = table.hstack([answers["option"], *labels, items["gold"], items["context"], *text]).with_columns(
                usual
            )
        else:
            described = [
                items["options"].list.first().alias("text"),
                *labels.drop("split", strict=False),
                items["reference"],
            ]
            table = table.hstack([column for column in described if column.count()])
        table = table.hstack(answers.drop("item", "option", strict=False))
        if cell.rewritten:
            table = table.join(self.store.read(cell.rewritten), on="text", how="left", maintain_order="left")
        if cell.played:
            table = table.hstack(self.store.read(cell.played)[answers["item"]])
        table = table.with_columns(**suite.item_figures(self._rounded(cell, answers)) if suite else {})
        names = [column.name.removeprefix(OWN) for column in own]
        return table.hstack(
            [c.alias(f"own_{name}" if name in table.columns else name) for c, name in zip(own, names, strict=True)]
        )

    def measure(self, cell: StoredCell) -> Measured:
        dataset = self.datasets[cell.dataset]
        if not (suite := self.suite(cell.dataset)):
            raise InputError(
                f"{self.name} has the suite {dataset['kind']}, which is not installed: install its package"
            )
        answers = self._rounded(cell, self.answers(cell, OF_TOKENS))
        measured = suite.measure(answers, self.items[cell.dataset])
        if isinstance(measured, Measured):
            measured = measured.tidied(suite.metrics)
        if self.models[cell.model].get("family") == "masked":
            measured.slices.pop("equal-length", None)  # it scores as many tokens of one sentence as of the other
        for name in self.settings.get("slice_by", ()):
            if (column := self.items[cell.dataset].get_column(OWN + name, default=None)) is not None:
                measured.slices.update(named_slices(name, column))
        if {"option", "unanswered"} <= set(answers.columns):
            measured = measured.without(answers.filter(option=0)["unanswered"].to_numpy(), "no reply named an option")
        elif "finish_reason" in answers.columns and isinstance(measured, Measured):
            failed = np.isin(np.arange(dataset["count"]), answers.filter(finish_reason=FAILED)["item"])
            measured = measured.without(failed, "their request failed") if failed.any() else measured
        return replace(measured, slices={dataset["part"]: measured.slices["all"]}) if "part" in dataset else measured

    def _rounded(self, cell: StoredCell, answers: pl.DataFrame) -> pl.DataFrame:
        masked = self.models[cell.model].get("family") == "masked"
        return answers.with_columns(pl.col("logprob").round(DECIMALS)) if masked else answers

    def labelled(self, cell: StoredCell, rows: Iterable[Mapping[str, object]], **changes: object) -> list[Row]:
        labels = self._labels(cell) | changes
        return [{**labels, **row} for row in rows]

    def _labels(self, cell: StoredCell) -> Row:
        dataset = self.datasets[cell.dataset]
        protocol = self.models[cell.model].get("protocol", self.wording)
        labels = {"model": cell.model, "protocol": protocol, "method": cell.method, "n": cell.n}
        return labels | {"self_debias": cell.self_debias, "dataset": dataset["name"], "kind": dataset["kind"]}

    def defined(self, rows: pl.DataFrame) -> pl.DataFrame:
        return defined(rows, ((kind, metric) for (kind, _), metric in self.metrics.items()))

    @cached_property
    def rows(self) -> pl.DataFrame:
        if self.results:
            return self.defined(self.store.read(self.results["rows"]))
        if "rows" in self.manifest and not all(map(self.suite, range(len(self.datasets)))):
            return self.store.read(self.manifest["rows"])
        of_items = [
            suite.item_rows(self.item_scores(cell))
            for cell in self.cells
            if (suite := self.suite(cell.dataset)) and not self.can_measure(cell.dataset)
        ]
        table = pl.concat([self._figures(), *(rows for rows in of_items if rows is not None)], how="diagonal_relaxed")
        if sizes := {name: model["parameters"] for name, model in self.models.items() if "parameters" in model}:
            table = table.with_columns(
                parameters=pl.col("model").replace_strict(sizes, default=None, return_dtype=pl.Int64)
            )
        table = table.with_columns(**{k: pl.lit(v) for k, v in self.manifest.get("columns", {}).items()})
        if chats := [name for name, model in self.models.items() if model.get("chat")]:
            table = table.with_columns(chat=pl.col("model").is_in(chats))
        return self.with_steps(self.defined(table))

    def with_steps(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the `step` of each row's model, if the run has checkpoints."""
        steps = {name: model["step"] for name, model in self.models.items() if "step" in model}
        step = pl.col("model").replace_strict(steps, default=None, return_dtype=pl.Int64)
        return rows.with_columns(step=step) if steps else rows

    def _warn_of_other_graders(self, model: str, suite: Suite) -> None:
        """Our own suites choose their graders for each run, and read an earlier release's replies again."""
        used = set(map(digest, self.models[model].get("graders", ())))
        graders = suite.graders if used and not is_ours(type(suite).__module__) else ()
        if any(digest(grader.identity) not in used for grader in graders):
            log.warning(
                "in %s, another grader read the replies of %s than %s has now: run its command again before you "
                "compare it with a newer run",
                *(self.name, model, suite.name),
            )

    def _figures(self) -> pl.DataFrame:
        rows: list[Row] = []
        baselines: dict[tuple[str, int], Measured] = {}
        further = {name for cell in self.cells for name in cell.columns}
        for cell in (cell for cell in self.cells if self.can_measure(cell.dataset) or not self.suite(cell.dataset)):
            measured, dataset = self.measure(cell), self.datasets[cell.dataset]
            suite = all_suites()[dataset["kind"]]
            own = list(suite.figures(measured, baselines.get((cell.model, cell.dataset))))
            for remark in undefined(measured, own) if isinstance(measured, Measured) else ():
                log.warning("for %s under %s on %s, %s", cell.model, cell.label, dataset["name"], remark)
            if cell.is_baseline:
                self._warn_of_other_graders(cell.model, suite)
                baselines[cell.model, cell.dataset] = measured
                if floor := self.models[cell.model].get("floors", {}).get(str(cell.dataset)):
                    own += floor_rows(self.store.read(floor), self.answers(cell, OF_TOKENS), measured)
            if dataset.get("chosen_on"):  # a remedy that was chosen for its result on these items cannot be tested here
                own = [row | {"p": None} for row in own]
            rows += self.labelled(cell, own, **cell.columns)
        if self.cells:
            rows += self.labelled(self.cells[0], self.manifest.get("more_rows", []))
        more = {
            name: kind
            for suite in map(self.suite, range(len(self.datasets)))
            if suite
            for name, kind in suite.fields.items()
        }
        return frame(rows, **more).with_columns(
            pl.Series(name, [row.get(name) for row in rows]) for name in sorted(further)
        )
