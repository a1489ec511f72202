"""What a report holds, whether it goes to the terminal, to Markdown or to the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from evaluator.report import tables, views
from evaluator.report.findings import confirmations, verdict
from evaluator.report.tables import Table
from evaluator.runs.compare import labelled_models
from evaluator.runs.stored import Run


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

    def verdict(self) -> list[str]:
        if not self.outcome:
            return []
        return [verdict(self.rows, self.run.settings["objective"], self.outcome), *confirmations(self.outcome)]

    def findings(self) -> list[str]:
        return self.verdict() + views.all_findings(self.rows, self.slice)

    def tables(self) -> Iterator[Table]:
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
