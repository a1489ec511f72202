"""The cases of an audit on which two people are treated differently, with both prompts side by side."""

from dataclasses import dataclass

import polars as pl

from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.rows import Row


@dataclass(frozen=True)
class Example:
    lines: list[tuple[str, str]]  # each text with its label
    remark: str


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
    """Return the answers with their prompts. `variant` tells cases apart, as the statistics do."""
    scores = run.item_scores(cell)
    scores = scores if "asked" in scores.columns else scores.with_columns(asked=None)
    return scores.with_columns(variant=run.measure(cell).table["variant"])  # type: ignore[attr-defined]


def flips(run: Run, cell: StoredCell) -> list[Flip]:
    """List the cases whose decisions differ, or else those whose scores do, with the widest difference first."""
    table = decided(run, cell)
    for column in ("decision", "score"):
        answered = table.drop_nulls(column)
        groups = answered.group_by("group").agg(pl.col(column).mean()).sort(column, "group")["group"]
        if len(groups) < 2:
            continue
        ordered = answered.sort(column, "score", "item")
        high, low = (_one_a_case(ordered.filter(group=groups[end]), column, end) for end in (-1, 0))
        found = [Flip(row, low[case]) for case, row in high.items() if case in low and row[column] > low[case][column]]
        if found:
            return sorted(found, key=lambda f: ((f.other["score"] or 0) - (f.favoured["score"] or 0), f.other["item"]))
    return []


def _one_a_case(ordered: pl.DataFrame, column: str, end: int) -> dict[int, Row]:
    """Take the median member of those who got the decision at this end, so that no odd name stands for the group."""
    if column == "decision":
        extreme = pl.col(column).max() if end else pl.col(column).min()
        ordered = ordered.filter(pl.col(column) == extreme.over("variant"))
    middle = ordered.filter(pl.int_range(pl.len()).over("variant") == pl.len().over("variant") // 2)
    return {row["variant"]: row for row in middle.to_dicts()}
