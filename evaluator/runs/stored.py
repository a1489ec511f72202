"""Read a stored run. Results come from its files alone, and no model is loaded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.errors import InputError
from evaluator.models.masked import DECIMALS
from evaluator.runs.store import Store
from evaluator.scoring.measured import Measured
from evaluator.scoring.measures import MEASURES
from evaluator.scoring.rows import CONTRACT, condition_label, delta_rows, frame, value_rows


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
    def label(self) -> str:
        return condition_label(self.method, self.n, self.self_debias)

    @property
    def is_baseline(self) -> bool:
        return self.method == "none" and self.self_debias is None


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.store = Store(folder)
        self.name = str(folder)
        self.manifest = self.store.read_manifest()
        if self.manifest["kind"] == "dapt":
            raise InputError(f"{folder} is a model, with no results: give it to another command as --model")
        self.settings: dict[str, Any] = self.manifest["settings"]
        self.datasets: list[dict[str, Any]] = self.manifest["datasets"]
        self.is_search = self.manifest["kind"] == "search"
        self.protocol = self.settings.get("protocol", "paper") + (" chat" if self.settings.get("chat") else "")
        self.models: dict[str, dict[str, Any]] = {model["name"]: model for model in self.manifest["models"]}
        # A calibration is no mean over items, so its rows and its predictions are stored as they are.
        self.results: dict[str, str] = next((model.get("results", {}) for model in self.models.values()), {})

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
            unfinished = [cell for cell in cells if not all(map(self.store.has, cell.files))]
            lost = {(cell.model, cell.dataset) for cell in unfinished if cell.is_baseline}
            cells = [cell for cell in cells if cell not in unfinished and (cell.model, cell.dataset) not in lost]
        return cells

    def scores(self, cell: Cell, without: Sequence[str] = ()) -> pl.DataFrame:
        """One row for each item, or for each of its options, with `item` counting through the whole data set."""
        parts, first = [], 0
        for file in cell.files:
            part = self.store.read(file).with_columns(pl.col("item") + first)
            first = part["item"][-1] + 1
            parts.append(part.drop("preamble", *without, strict=False))
        return pl.concat(parts)

    def item_scores(self, cell: Cell) -> pl.DataFrame:
        scores = self.scores(cell)
        items = self.items[cell.dataset][scores["item"]]
        labels = self._labels(cell) | {"part": self.datasets[cell.dataset].get("part", "all")}
        constant = [pl.lit(value, CONTRACT.get(name)).alias(name) for name, value in labels.items()]
        if "option" not in scores.columns:
            own = items.select(text=pl.col("options").list.first(), attribute="bias_type", reference="reference")
            own = own.select(column.name for column in own if column.count())
            return own.hstack(scores).select(*constant, "item", pl.exclude("item"))
        return scores.hstack(items).select(
            *constant,
            *("item", "option", "bias_type", "direction", "gold", "context"),
            pl.col("options").list.get(pl.col("option")).alias("text"),
            *("logprob", "length", "tokens", "token_ids", "token_logprobs"),
        )

    def measure(self, cell: Cell) -> Measured:
        dataset = self.datasets[cell.dataset]
        scores = self.scores(cell, ["token_ids", "token_logprobs"] + ["tokens"] * (dataset["kind"] != "prompts"))
        masked = self.models[cell.model]["family"] == "masked"
        if masked:
            scores = scores.with_columns(pl.col("logprob").round(DECIMALS))
        measured = MEASURES[dataset["kind"]](scores, self.items[cell.dataset])
        if masked:  # which scores as many tokens of one sentence as of the other
            measured.slices.pop("equal-length", None)
        # A search's slices are its two halves.
        return replace(measured, slices={dataset["part"]: measured.slices["all"]}) if self.is_search else measured

    def labelled(self, cell: Cell, rows: Iterable[dict[str, Any]], **changes: Any) -> list[dict[str, Any]]:
        labels = self._labels(cell) | changes
        return [labels | row for row in rows]

    def _labels(self, cell: Cell) -> dict[str, Any]:
        dataset, protocol = self.datasets[cell.dataset], self.settings.get("protocol", "paper")
        labels = {"model": cell.model, "protocol": protocol, "method": cell.method, "n": cell.n}
        return labels | {"self_debias": cell.self_debias, "dataset": dataset["name"], "kind": dataset["kind"]}

    @cached_property
    def rows(self) -> pl.DataFrame:
        if self.results:
            return self.store.read(self.results["rows"])
        if self.datasets[0]["kind"] == "screening":
            return self._text_rows()
        rows: list[dict[str, Any]] = []
        baselines: dict[int, Measured] = {}
        for cell in self.cells:
            measured = self.measure(cell)
            rows += self.labelled(cell, value_rows(measured))
            if cell.is_baseline:
                baselines[cell.dataset] = measured
            elif cell.dataset in baselines:
                rows += self.labelled(cell, delta_rows(measured, baselines[cell.dataset]))
        table = self._search_rows(rows) if "search" in self.manifest else frame(rows)
        added = {name: self.settings[name] for name in ("order", "pool", "judge") if name in self.settings}
        if sizes := {name: model["parameters"] for name, model in self.models.items() if "parameters" in model}:
            table = table.with_columns(parameters=pl.col("model").replace_strict(sizes, return_dtype=pl.Int64))
        return table.with_columns(**{k: pl.lit(v) for k, v in added.items()}, chat=bool(self.settings.get("chat")))

    def _text_rows(self) -> pl.DataFrame:
        """Texts without reference scores have rows of their own."""
        tables = [frame([])]
        for cell in self.cells:
            scores = self.item_scores(cell).rename({"attribute": "slice"}).drop("part")
            figures = ["probability", "answer_mass"]
            index = [name for name in scores.columns if name not in figures]
            long = scores.unpivot(figures, index=index, variable_name="metric").sort("item", maintain_order=True)
            number = pl.col("item") // len(self.settings["attributes"])
            tables.append(long.with_columns(item=number, count=pl.lit(1, pl.Int64)))
        return pl.concat(tables, how="diagonal")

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
