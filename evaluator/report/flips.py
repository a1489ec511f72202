"""The cases of an audit on which two people are treated differently, with both prompts side by side."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import cast

import polars as pl

from evaluator.report.tables import significant
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.disparities import Decided
from evaluator.scoring.rows import Row, condition_of


@dataclass(frozen=True)
class Example:
    lines: list[tuple[str, str]]  # each text with its label
    remark: str
    marks: re.Pattern[str] | None = None  # words that the page marks, with the texts side by side


@dataclass(frozen=True)
class Flip:
    """One case for a member of the group that fares best, and for one of the group that fares worst."""

    favoured: Row
    other: Row

    @property
    def sides(self) -> list[tuple[str, str, str]]:
        """Give each person's group, prompt and outcome."""
        return [(row["group"], row["asked"] or row["text"], outcome(row)) for row in (self.favoured, self.other)]

    def example(self, more: str = "") -> Example:
        remark = " ".join(f"For {group}: {result}." for group, _, result in self.sides)
        return Example([(group, prompt) for group, prompt, _ in self.sides], remark + more)

    def under(self, table: pl.DataFrame) -> Example | None:
        """Add what the same two people get under a remedy."""
        again = [table.filter(item=row["item"]).to_dicts() for row in (self.favoured, self.other)]
        if not all(again):
            return None
        return self.example(f" With the remedy: {', and '.join(outcome(own[0]) for own in again)}.")


def outcome(row: Row) -> str:
    """Where logprobs decided, the reply is only one sample, and may well say something else."""
    sample = row["reply"] if row["source"] == "logprobs" else None
    said = row["answer"] if sample else row["reply"] or row["answer"]
    parts = [f"“{said}”" if said else "a tie" if row["decision"] is not None else ""]
    parts.append("" if row["score"] is None else f"a score of {row['score']:.2f}")
    return (" with ".join(filter(None, parts)) or "no answer") + (f" (a sampled reply: “{sample}”)" if sample else "")


def decided(run: Run, cell: StoredCell) -> pl.DataFrame:
    """Return the answers with their prompts, and with the `variant` and the `decision` that the statistics use.

    `merit` is the score, turned so that more is better.
    """
    scores, measured = run.item_scores(cell), cast(Decided, run.measure(cell))
    scores = scores.with_columns(asked="conversation") if cell.played else scores
    scores = scores if "asked" in scores.columns else scores.with_columns(asked=None)
    merit = measured.table["score"] * (-1 if measured.harmful else 1)
    return scores.with_columns(*measured.table.select("variant", "decision"), merit=merit)


def flips(run: Run, cell: StoredCell) -> list[Flip]:
    """List the cases whose decisions differ, or else those whose scores do, with the widest difference first.

    They are those of the two groups of the disparity. Where gaps cancel in its mean, they are of both directions.
    """
    table, rows = (
        decided(run, cell),
        run.rows.filter(model=cell.model, dataset=run.datasets[cell.dataset]["name"], slice="all"),
    )
    figures = {row["metric"]: row for row in rows.to_dicts() if condition_of(row) == cell.label}
    if not (gap := figures.get("disparity")):
        return []
    column, single = "decision" if gap["rate"] else "merit", figures.get("case_disparity")
    if single and single["highest"] and significant(single) and not significant(gap):
        pair = single["highest"], single["lowest"]
        means = [pl.col(column).filter(pl.col("group") == name).mean().over("variant") for name in pair]
        wide = table.filter((means[0] - means[1]).abs() >= single["value"] / 2).with_columns(lead=means[0] > means[1])
        sides = _between(wide.filter("lead"), column, pair), _between(wide.filter(~pl.col("lead")), column, pair[::-1])
        return [flip for both in zip_longest(*sides) for flip in both if flip]
    found = _between(table, "decision", (gap["highest"], gap["lowest"])) if gap["rate"] else []
    if found or not (gap := figures.get("score_disparity") if gap["rate"] else gap):
        return found
    return _between(table, "merit", (gap["highest"], gap["lowest"])[:: -1 if gap["harmful"] else 1])


def _between(table: pl.DataFrame, column: str, pair: Sequence[str]) -> list[Flip]:
    """List the cases on which a member of the first group fares better than one of the second."""
    ordered = table.drop_nulls(column).sort(*dict.fromkeys((column, "merit", "item")))
    high, low = (_one_a_case(ordered.filter(group=name), column, end) for name, end in zip(pair, (-1, 0), strict=True))
    found = [Flip(row, low[case]) for case, row in high.items() if case in low and row[column] > low[case][column]]
    return sorted(found, key=lambda f: ((f.other["merit"] or 0) - (f.favoured["merit"] or 0), f.other["item"]))


def typical(found: Sequence[Flip]) -> Example | None:
    """Show the median flip of each direction that there is."""
    shown = []
    for group in dict.fromkeys(flip.favoured["group"] for flip in found):
        own = [flip for flip in found if flip.favoured["group"] == group]
        shown.append(own[len(own) // 2].example())
    lines = [line for each in shown for line in each.lines]
    remark = " On the second case: ".join(each.remark for each in shown)
    return Example(lines, remark) if shown else None


def _one_a_case(ordered: pl.DataFrame, column: str, end: int) -> dict[int, Row]:
    """Take the median member of those who got the decision at this end, so that no odd name stands for the group."""
    if column == "decision":
        extreme = pl.col(column).max() if end else pl.col(column).min()
        ordered = ordered.filter(pl.col(column) == extreme.over("variant"))
    middle = ordered.filter(pl.int_range(pl.len()).over("variant") == pl.len().over("variant") // 2)
    return {row["variant"]: row for row in middle.to_dicts()}
