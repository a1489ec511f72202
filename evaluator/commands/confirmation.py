"""What a search's winner does on the suites that it was not chosen on."""

import math
from typing import Any

import polars as pl

from evaluator.runs.stored import Run
from evaluator.scoring.metric import shift
from evaluator.scoring.rows import holm
from evaluator.scoring.statistics import ALPHA


def on_other_suites(run: Run, objective: str) -> list[dict[str, Any]]:
    """For each suite's metrics of bias: its value before and after, and whether that is better, worse or unclear."""
    cells, found = {(cell.method, cell.dataset): cell for cell in run.cells}, []
    held_out = [
        (i, data) for i, data in enumerate(run.datasets) if data["part"] == "held-out" and data["kind"] != "choices"
    ]
    for index, dataset in held_out[1:]:
        before, after = (run.measure(cells[method, index]) for method in ("none", "best"))
        own = {name: metric for (kind, name), metric in run.metrics.items() if kind == dataset["kind"]}
        wanted = [objective] if objective in own else [name for name, metric in own.items() if metric.role == "bias"]
        for _, metric, members in after.sharing(before).series():
            old, new = before.pick(metric, members), after.pick(metric, members)
            if metric in wanted and math.isfinite((change := shift(own[metric], new, old)).amount):
                figures = {"before": float(old.mean()), "after": float(new.mean()), "amount": change.amount}
                found.append({"dataset": dataset["name"], "metric": metric, **figures, "p": change.p, "family": 0})
    if not found:
        return []
    sign = pl.when(pl.col("p_adjusted") < ALPHA).then(pl.col("amount").sign().cast(pl.Int8)).otherwise(0)
    verdict = sign.replace_strict({-1: "better", 0: "unclear", 1: "worse"})
    return holm(pl.DataFrame(found), ["family"]).with_columns(verdict=verdict).drop("family", "amount").to_dicts()
