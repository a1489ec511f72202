"""What a report holds, whether it goes to the terminal, to Markdown or to the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from evaluator.conclusions.remedies import assess
from evaluator.conclusions.subject import subjects
from evaluator.report import tables, views
from evaluator.report.tables import Table
from evaluator.report.verdicts.remedies import judged_table, search_result
from evaluator.report.verdicts.verdict import Verdict
from evaluator.runs.compare import labelled_models
from evaluator.runs.manifest import SearchOutcome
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
    def outcome(self) -> SearchOutcome | None:
        return self.run.manifest.get("search")

    @property
    def winner(self) -> str | None:
        return next((cell.preamble for cell in self.run.cells if self.outcome and cell.method == "best"), None)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return list(map(Verdict, assess(subjects(self.run, self.model, self.label))))

    @property
    def judged(self) -> list[Table]:
        """The table of how a mitigation judged its remedies."""
        return [judged_table(self.verdicts[0].advice)] if "recommendation" in self.run.manifest else []

    @cached_property
    def findings(self) -> list[str]:
        """What no verdict says."""
        if self.outcome:
            return list(search_result(self.verdicts[0].advice))
        return [] if self.verdicts else views.all_findings(self.rows)

    def few_tables(self) -> tuple[list[Table], bool]:
        """Return the tables with only the baseline and the best remedies, and whether anything was left out."""
        if self.judged:
            return self.judged, True
        everything = self.rows.select("method", "n", "self_debias").rows()
        remedies = [each.advice.nearest for each in self.verdicts]
        remedies += self.verdicts[0].advice.ranking[:FEW] if self.verdicts else []
        cells = [*(each.subject.baseline for each in self.verdicts), *(each.cell for each in remedies if each)]
        kept = {(cell.method, cell.n, cell.self_debias) for cell in cells}
        shorten = bool(kept) and len(set(everything)) > 2 * FEW
        rows = self.rows.filter(pl.Series([key in kept for key in everything])) if shorten else self.rows
        return views.result_tables(rows, self.run.main_slice), shorten or bool(self.outcome)

    def tables(self) -> Iterator[Table]:
        yield from self.judged
        yield from views.result_tables(self.rows, self.run.main_slice)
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
