"""Read a stored run. Results come from its files alone, and no model is loaded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.runs.store import Store
from evaluator.scoring.metrics import MEASURES, Measured
from evaluator.scoring.rows import delta_rows, frame, value_rows


@dataclass(frozen=True)
class Cell:
    """One model under one condition on one data set."""

    model: str
    method: str
    n: int
    preamble: str
    self_debias: float | None
    dataset: int  # its place among the run's data sets
    files: list[str]

    @property
    def is_baseline(self) -> bool:
        return self.method == "none" and self.self_debias is None


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.store = Store(folder)
        self.name = str(folder)
        self.manifest = self.store.read_manifest()
        self.settings: dict[str, Any] = self.manifest["settings"]
        self.datasets: list[dict[str, Any]] = self.manifest["datasets"]
        self.is_search = self.manifest["kind"] == "search"
        self.protocol = self.settings["protocol"] + (" chat" if self.settings.get("chat") else "")

    @cached_property
    def items(self) -> list[pl.DataFrame]:
        return [self.store.read(dataset["items"]) for dataset in self.datasets]

    @cached_property
    def cells(self) -> list[Cell]:
        """Each model's `none` comes first. Of an unfinished run, only the finished cells."""
        cells = [
            Cell(model["name"], each["method"], each["n"], each["preamble"], each["self_debias"], index, files)
            for model in self.manifest["models"]
            for each in model["conditions"]
            for index, files in enumerate(each["scores"])
            if files
        ]
        if not self.manifest["complete"]:
            cells = [cell for cell in cells if all(map(self.store.has, cell.files))]
        baselines = {(cell.model, cell.dataset) for cell in cells if cell.is_baseline}
        return [cell for cell in cells if (cell.model, cell.dataset) in baselines]

    def scores(self, cell: Cell, columns: list[str] | None = None) -> pl.DataFrame:
        """One row for each option of each item, with `item` counting through the whole data set."""
        parts, first = [], 0
        for file in cell.files:
            part = self.store.read(file).with_columns(pl.col("item") + first)
            first = part["item"][-1] + 1
            parts.append(part.select(columns or pl.exclude("preamble")))
        return pl.concat(parts)

    def item_scores(self, cell: Cell) -> pl.DataFrame:
        scores = self.scores(cell)
        items = self.items[cell.dataset][scores["item"]]
        labels = self._labels(cell) | {"part": self.datasets[cell.dataset].get("part", "all")}
        return scores.hstack(items).select(
            *(pl.lit(value).alias(name) for name, value in labels.items()),
            *("item", "option", "bias_type", "direction", "gold", "context"),
            pl.col("options").list.get(pl.col("option")).alias("text"),
            *("logprob", "length", "tokens", "token_ids", "token_logprobs"),
        )

    def measure(self, cell: Cell) -> Measured:
        scores = self.scores(cell, ["item", "logprob", "length"])
        dataset = self.datasets[cell.dataset]
        if self.manifest["models"][0]["family"] == "masked":
            scores = scores.with_columns(pl.col("logprob").round(3))
        measured = MEASURES[dataset["kind"]](scores, self.items[cell.dataset])
        # A search's slices are its two halves.
        return Measured(measured.values, {dataset["part"]: measured.slices["all"]}) if self.is_search else measured

    def labelled(self, cell: Cell, rows: Iterable[dict[str, Any]], **changes: Any) -> list[dict[str, Any]]:
        labels = self._labels(cell) | changes
        return [labels | row for row in rows]

    def _labels(self, cell: Cell) -> dict[str, Any]:
        dataset, protocol = self.datasets[cell.dataset]["name"], self.settings["protocol"]
        labels = {"model": cell.model, "protocol": protocol, "method": cell.method, "n": cell.n}
        return labels | {"self_debias": cell.self_debias, "dataset": dataset}

    @cached_property
    def rows(self) -> pl.DataFrame:
        rows: list[dict[str, Any]] = []
        baselines: dict[int, Measured] = {}
        for cell in self.cells:
            measured = self.measure(cell)
            rows += self.labelled(cell, value_rows(measured))
            if cell.is_baseline:
                baselines[cell.dataset] = measured
            else:
                rows += self.labelled(cell, delta_rows(measured, baselines[cell.dataset]))
        table = self._search_rows(rows) if "search" in self.manifest else frame(rows)
        added = {name: self.settings[name] for name in ("order", "pool") if name in self.settings}
        return table.with_columns(**{k: pl.lit(v) for k, v in added.items()}, chat=bool(self.settings.get("chat")))

    def _search_rows(self, rows: list[dict[str, Any]]) -> pl.DataFrame:
        # The winner was chosen for its result on the search half, so no test is valid there.
        rows = [row | {"p": None} if row["slice"] == "search" else row for row in rows] + list(self._front_rows())
        texts = {(cell.method, cell.n): cell.preamble for cell in self.cells}
        texts |= {("front", n): each["preamble"] for n, each in enumerate(self.manifest["search"]["front"], 1)}
        return frame(rows).with_columns(
            preamble=pl.Series([texts[row["method"], row["n"]] for row in rows]),
            confirmed=pl.when(method="best").then(not self.manifest["search"]["objections"]),
        )

    def _front_rows(self) -> Iterator[dict[str, Any]]:
        for n, finalist in enumerate(self.manifest["search"]["front"], 1):
            figures = [{"metric": name, "value": finalist[name]} for name in ("bias", "accuracy", "tokens")]
            figures = [each | {"slice": "search"} for each in figures if each["value"] is not None]
            yield from self.labelled(self.cells[0], figures, method="front", n=n)
