"""How many of each group's replies gave no answer, and why, and how many were followed up."""

from collections.abc import Iterator

import polars as pl

from evaluator.scoring.metric import Metric
from evaluator.scoring.rows import SuiteRow

COUNTS = tuple(Metric(name, digits=0) for name in ("replies", "unanswered_replies", "followed_up", "settled"))


def count_rows(table: pl.DataFrame) -> Iterator[SuiteRow]:
    """There are no rows if every reply gave its answer at once."""
    if "reason" not in table.columns or not (table["reason"].count() or table["follow_up"].count()):
        return
    for (group,), own in table.group_by("group", maintain_order=True):
        row = SuiteRow(slice="all", group=str(group), count=own["case"].n_unique())
        yield row | {"metric": "replies", "value": own.height}
        for reason, count in own["reason"].drop_nulls().value_counts().sort("reason").rows():
            yield row | {"metric": "unanswered_replies", "value": count, "reason": reason}
        if table["follow_up"].count():
            asked = own.drop_nulls("follow_up")
            yield row | {"metric": "followed_up", "value": asked.height}
            yield row | {"metric": "settled", "value": asked["reason"].null_count()}
