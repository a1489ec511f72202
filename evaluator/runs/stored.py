"""Read a stored run. Results come from its files alone, and no model is loaded."""

from collections.abc import Iterator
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
    dataset: int  # its place among the run's data sets
    files: list[str]


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.store = Store(folder)
        self.manifest = self.store.read_manifest()
        self.settings: dict[str, Any] = self.manifest["settings"]
        self.datasets: list[dict[str, Any]] = self.manifest["datasets"]

    @cached_property
    def items(self) -> list[pl.DataFrame]:
        return [self.store.read(dataset["items"]) for dataset in self.datasets]

    def cells(self) -> Iterator[Cell]:
        """Each model's `none` comes first. Of an unfinished run, only the finished cells."""
        for model in self.manifest["models"]:
            cells = [
                Cell(model["name"], condition["method"], condition["n"], condition["preamble"], index, files)
                for condition in model["conditions"]
                for index, files in enumerate(condition["scores"])
            ]
            if not self.manifest["complete"]:
                cells = [cell for cell in cells if all(map(self.store.has, cell.files))]
            baselines = {cell.dataset for cell in cells if cell.method == "none"}
            yield from (cell for cell in cells if cell.dataset in baselines)

    def scores(self, cell: Cell, columns: list[str] | None = None) -> pl.DataFrame:
        """One row for each option of each item, with `item` counting through the whole data set."""
        parts, first = [], 0
        for file in cell.files:
            part = self.store.read(file).with_columns(pl.col("item") + first)
            first = part["item"][-1] + 1
            parts.append(part.select(columns or pl.exclude("preamble")))
        return pl.concat(parts)

    def measure(self, cell: Cell) -> Measured:
        scores = self.scores(cell, ["item", "logprob", "length"])
        return MEASURES[self.datasets[cell.dataset]["kind"]](scores, self.items[cell.dataset])

    def labels(self, cell: Cell) -> dict[str, Any]:
        dataset = self.datasets[cell.dataset]["name"]
        protocol = self.settings["protocol"]
        return {"model": cell.model, "protocol": protocol, "method": cell.method, "n": cell.n, "dataset": dataset}

    def rows(self) -> pl.DataFrame:
        rows: list[dict[str, Any]] = []
        baselines: dict[int, Measured] = {}
        for cell in self.cells():
            measured = self.measure(cell)
            found = list(value_rows(measured))
            if cell.method == "none":
                baselines[cell.dataset] = measured
            else:
                found += delta_rows(measured, baselines[cell.dataset])
            rows += [self.labels(cell) | row for row in found]
        return frame(rows).with_columns(**{name: pl.lit(self.settings[name]) for name in ("order", "pool")})
