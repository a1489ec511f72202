"""What a report holds, whether it goes to the terminal, to Markdown or to the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from evaluator.report import tables, views
from evaluator.report.findings import confirmations, search_result
from evaluator.report.tables import Table
from evaluator.report.verdicts.remedies import ranked
from evaluator.report.verdicts.subject import subjects
from evaluator.report.verdicts.verdict import Verdict
from evaluator.runs.compare import labelled_models
from evaluator.runs.stored import Run

FEW = 3  # remedies that a short table shows


@dataclass(frozen=True)
class Section:
    """One model of one run."""

    run: Run
    model: str
    label: str
    rows: pl.DataFrame  # with the label as the model's name

    @property
    def outcome(self) -> dict[str, Any] | None:
        return dict(self.run.manifest).get("search")  # type: ignore[return-value]

    @property
    def slice(self) -> str:
        """The slice that conclusions rest on."""
        return self.run.main_slice

    @property
    def winner(self) -> str | None:
        return next((cell.preamble for cell in self.run.cells if self.outcome and cell.method == "best"), None)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return list(map(Verdict, subjects(self.run, self.model, self.label)))

    def search_result(self) -> list[str]:
        if not self.outcome:
            return []
        return [search_result(self.rows, self.run.settings["objective"], self.outcome), *confirmations(self.outcome)]

    @cached_property
    def findings(self) -> list[str]:
        """A mitigation has judged its remedies by more than their gain, so no finding may name another as the best."""
        is_judged = "recommendation" in self.run.manifest
        rows = self.rows.filter(pl.col("self_debias").is_null(), method="none") if is_judged else self.rows
        return self.search_result() + views.all_findings(rows, self.slice)

    def notes(self) -> list[str]:
        return tables.notes(self.rows)

    def few_tables(self) -> tuple[list[Table], bool]:
        """Return the tables with only the baseline and the best remedies, and whether anything was left out."""
        if judged := self.run.manifest.get("recommendation"):
            return [tables.judged_table(judged)], True
        everything = self.rows.select("method", "n", "self_debias").rows()
        cells = [cell for each in self.verdicts for cell in (each.subject.baseline, each.advice.nearest) if cell]
        cells += ranked(self.verdicts[0].subject)[:FEW] if self.verdicts else []
        kept = {(cell.method, cell.n, cell.self_debias) for cell in cells}
        if not kept or len(set(everything)) <= 2 * FEW:
            return views.result_tables(self.rows, self.slice), bool(self.outcome)
        return views.result_tables(self.rows.filter(pl.Series([key in kept for key in everything])), self.slice), True

    def tables(self) -> Iterator[Table]:
        if judged := self.run.manifest.get("recommendation"):
            yield tables.judged_table(judged)
        yield from views.result_tables(self.rows, self.slice)
        if self.outcome and self.outcome["front"]:
            yield tables.front_table(self.outcome["front"], self.run.settings["objective"])
        if self.outcome:
            counted = [[status, f"{count:,}"] for status, count in self.outcome["statuses"].items()]
            yield Table("How the candidates fared", ["status", "candidates"], counted)


def sections(runs: Sequence[Run]) -> list[Section]:
    return [
        Section(run, model, label, run.rows.filter(model=model).with_columns(model=pl.lit(label)))
        for run, model, label in labelled_models(runs)
    ]
