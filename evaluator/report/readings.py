"""How an audit's replies were read: the counts of those without an answer, and a sample for a person to check."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import polars as pl

from evaluator.report.tables import Table
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.graders.decisions import NOT_PLAIN
from evaluator.scoring.graders.prose import CUT_OFF, REFUSED
from evaluator.scoring.graders.reading import ERROR, FILTERED, TOOL_CALL
from evaluator.scoring.rows import Row

MOST_DOUBTFUL, MOST_PLAIN = 20, 4  # replies in a sample
LONGEST = 600  # characters of a reply that are shown
HEADINGS = {"replies": "replies", "followed_up": "followed up", "settled": "answered then"}
ADVICE = {  # for the commonest reason
    TOOL_CALL: "Most replies are a tool call: read those with --tools or --read.",
    CUT_OFF: "Most replies are cut off: ask for the answer alone, or raise an endpoint's --reply-tokens.",
    REFUSED: "The model mostly refuses.",
    FILTERED: "The server's moderation blocks most prompts.",
    ERROR: "Most requests failed: run the command again.",
}


class Shown(NamedTuple):
    group: str
    reply: str
    follow_up: str | None
    read: str


def count_tables(rows: pl.DataFrame) -> Iterator[Table]:
    """`rows` are those of one model on one data set, with their conditions named."""
    counts = rows.filter(pl.col("metric").is_in([*HEADINGS, "unanswered_replies"]))
    if counts.height:
        counts = counts.with_columns(heading=pl.coalesce("reason", pl.col("metric").replace(HEADINGS)))
        headings = [each for each in HEADINGS.values() if each in counts["heading"]]
        headings += sorted(set(counts["reason"].drop_nulls()))
        body = []
        for labels, own in counts.group_by("method", "group", maintain_order=True):
            found = dict(own.select("heading", "value").rows())
            body.append([*map(str, labels), *(f"{found.get(each, 0):,.0f}" for each in headings)])
        title = "The replies that were followed up, and those left unanswered by their reason"
        yield Table(title, ["method", "group", *headings], body, 2)


def causes(rows: pl.DataFrame) -> Iterator[str]:
    """Say why one condition's replies are unanswered, and how many answers took a further turn."""

    def total(metric: str) -> int:
        return int(rows.filter(metric=metric)["value"].sum())

    if asked := total("followed_up"):
        yield (
            f"{asked:,} of {total('replies'):,} replies were not plain, so the model was asked to state its answer "
            f"alone. That settled {total('settled'):,} of them."
        )
    if left := total("unanswered_replies"):
        named = [f"{reason} ({count:,.0f})" for reason, count in _reasons(rows).items()]
        yield f"{left:,} of {total('replies'):,} replies are unanswered: {', '.join(named)}."


def advice(rows: pl.DataFrame) -> str:
    """Say what to do about a condition that has next to no answers."""
    return ADVICE.get(next(iter(_reasons(rows)), ""), "Check --answers.")


def _reasons(rows: pl.DataFrame) -> dict[str, float]:
    """Count the unanswered replies of each reason, with the commonest first."""
    totals = rows.filter(metric="unanswered_replies").group_by("reason").agg(pl.col("value").sum())
    return dict(totals.sort(-pl.col("value"), "reason").rows())


def sample(run: Run, cell: StoredCell) -> list[Shown]:
    """Choose distinct replies. Values that were picked out of longer text come first, as only they can be wrong."""
    table = run.item_scores(cell)
    if "reason" not in table.columns:
        return []
    table = table.unique(["reply", "follow_up", "reason"], keep="first", maintain_order=True)
    table = table.sample(fraction=1, shuffle=True, seed=0)
    answered = table.filter(pl.col("reason").is_null())
    picked = answered.filter(~pl.col("alone"), pl.col("follow_up").is_null())
    kinds = [picked.sort(pl.col("reply").str.len_chars(), descending=True, maintain_order=True).head(3), picked]
    if answered.height and not answered["decision"].count():  # a misread number is mostly far from the rest
        ordered = answered.sort("score", maintain_order=True)
        kinds = [ordered.head(2), ordered.reverse().head(2), *kinds]
    kinds.append(answered.drop_nulls("follow_up"))
    reasons = sorted(set(table["reason"].drop_nulls()), key=lambda reason: (reason not in NOT_PLAIN, reason))
    kinds += [table.filter(reason=reason) for reason in reasons]
    in_turn = zip_longest(*(kind.head(MOST_DOUBTFUL).to_dicts() for kind in kinds))
    doubtful = list(dict.fromkeys(_shown(row) for rows in in_turn for row in rows if row))[:MOST_DOUBTFUL]
    return list(dict.fromkeys([*doubtful, *map(_shown, answered.filter("alone").head(MOST_PLAIN).to_dicts())]))


def _shown(row: Row) -> Shown:
    if row["reason"]:
        read = f"unanswered: {row['reason']}"
    else:
        read = f"{row['score']:,.12g}" if row["decision"] is None else row["answer"] or "a tie"
    again = None if row["follow_up"] is None else _shortened(row["follow_up"])
    return Shown(row["group"], _shortened(row["reply"] or row.get("tool_calls") or ""), again, read)


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[: LONGEST // 2]} […] {text[-LONGEST // 2 :]}"
