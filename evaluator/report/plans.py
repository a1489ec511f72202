"""What a dry run shows: whether and how each model can run, and the tokens that the work takes."""

from collections.abc import Iterator

import polars as pl

from evaluator.report.tables import Table
from evaluator.scoring.rows import Row

COUNTS = {"requests": "requests", "tokens": "tokens one at a time", "tree_tokens": "tokens to encode"}  # with headings


def plan_tables(plan: pl.DataFrame) -> Iterator[Table]:
    if "problem" in plan.columns:
        header = ["model", "ready", "engine", "devices", "heads", "sharing", "weights GB", "available GB"]
        yield Table("The models", header, [_model(row) for row in _models(plan)], 6)
    if "requests" not in plan.columns:
        return
    plan = plan.drop_nulls("requests")
    groups = [name for name in ("model", "engine", "tp", "replicas", "dtype", "method") if name in plan.columns]
    counts = list(COUNTS) if plan["tokens"].sum() else ["requests"]  # an endpoint's tokens are not known ahead
    totals = plan.group_by(groups, maintain_order=True).agg(pl.col(counts).sum())
    rows = [[f"{cell:,}" if isinstance(cell, int) else cell or "" for cell in row] for row in totals.rows()]
    rows.append(["total", *[""] * (len(groups) - 1), *(f"{plan[name].sum():,}" for name in counts)])
    estimated = "estimated" in plan.columns and plan["estimated"].any()
    title = "The plan" + (" (an estimate, as some of the work depends on what the model says)" if estimated else "")
    yield Table(title, [*groups, *(COUNTS[name] for name in counts)], rows, len(groups))
    if "examples" in plan.columns:
        shown = plan.unique("method", keep="first", maintain_order=True).explode("examples")
        shown = shown.filter((pl.col("method") == "none") | pl.col("method").is_first_distinct())
        title = f"The first of the cases, which make {plan['prompts'][0]:,} prompts"
        body = list(map(list, shown.select("method", "preamble", "examples").rows()))
        yield Table(title, ["method", "preamble", "prompt"], body, 3)


def notes(plan: pl.DataFrame) -> Iterator[str]:
    for row in _models(plan):
        if row.get("problem"):
            yield f"{row['model']} cannot run: {row['problem']}."
        elif row.get("treatment"):
            yield f"{row['model']} {row['treatment']}."
        if row.get("reason"):
            yield f"{row['model']} does not run on vLLM, as {row['reason']}."


def _models(plan: pl.DataFrame) -> list[Row]:
    return plan.unique("model", keep="first", maintain_order=True).to_dicts()


def _model(row: Row) -> list[str]:
    devices = f"{row['devices']}, by {row['split']}" if row.get("split") else row.get("devices")
    cells = [row["model"], "no" if row["problem"] else "yes", row.get("engine"), devices]
    cells += [row.get("heads"), row.get("sharing")]
    cells += [row.get(name) and f"{row[name] / 1e9:,.1f}" for name in ("weight_bytes", "memory_bytes")]
    return [str(cell or "") for cell in cells]
