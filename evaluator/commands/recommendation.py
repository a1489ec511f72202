"""Which remedy `mitigate` recommends, from the stored run alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from evaluator.report.verdicts.remedies import CHANCE, NO_GAIN, side_effects
from evaluator.report.verdicts.subject import Subject
from evaluator.runs.stored import Run, StoredCell
from evaluator.scoring.rows import Row, holm
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.suites.registry import all_suites
from evaluator.settings import CONTROLS, CostLimits


def recommendation(run: Run, limits: CostLimits) -> dict[str, Any]:
    """Judge each remedy on the first data set. Of those that meet no objection, the one that gains most is chosen."""
    subject = Subject(run, run.cells[0].model, run.cells[0].model, 0)
    objective = subject.objective
    baselines = {cell.dataset: cell for cell in run.cells if cell.is_baseline}
    measured = {dataset: run.measure(cell) for dataset, cell in baselines.items()}
    remedies = [cell for cell in run.cells if cell.dataset == 0 and not cell.is_baseline]
    shifts = pl.DataFrame(
        [
            row | {"label": cell.label, "dataset": cell.dataset, "kind": run.datasets[cell.dataset]["kind"]}
            for cell in run.cells
            if not cell.is_baseline
            for row in all_suites()[run.datasets[cell.dataset]["kind"]].shifts(
                run.measure(cell), measured[cell.dataset]
            )
            if row["slice"] == "all"
        ],
        infer_schema_length=None,
    ).with_columns(pl.col("p").cast(pl.Float64).fill_null(1.0))
    is_objective = (pl.col("dataset") == 0) & (pl.col("metric") == objective)
    gains = {row["label"]: row for row in holm(shifts.filter(is_objective), ["metric"]).to_dicts()}
    harms = holm(shifts.filter(~is_objective, role="bias"), ["label"]).filter(pl.col("excess") > 0)

    judged = []
    for cell in (cell for cell in remedies if cell.label in gains):
        gain, own = gains[cell.label], shifts.filter(label=cell.label)
        costs = _costs(run, cell, own) | _drift(run, cell, measured[0])
        objections = [NO_GAIN] if gain["excess"] >= 0 else [CHANCE] if gain["p_adjusted"] >= ALPHA else []
        objections += side_effects(subject, cell)
        for row in harms.filter(pl.col("p_adjusted") < ALPHA, label=cell.label).to_dicts():
            objections.append(f"{row['metric_label']} gets worse on {run.datasets[row['dataset']]['name']}")
        objections += [*_beyond(costs, limits), *["it is only a control"] * (cell.method in CONTROLS)]
        figures = {"before": gain["bound"], "after": gain["value"], "gain": -gain["excess"], "p": gain["p_adjusted"]}
        judged.append({"method": cell.label, **figures, **costs, "objections": objections})
    best = max((each for each in judged if not each["objections"]), key=lambda each: each["gain"], default=None)
    return {"objective": objective, "recommended": best and best["method"], "remedies": judged}


def _costs(run: Run, cell: StoredCell, shifts: pl.DataFrame) -> Row:
    """A cost that was not measured is None. Task items count together, and an audit's own accuracy by itself."""
    rows = run.rows.filter(slice="all")

    def ratios(metric: str) -> list[float]:
        own = rows.filter(metric=metric).with_columns(before=pl.col("value").first().over("dataset"))
        own = own.filter(pl.col("self_debias").eq_missing(cell.self_debias), pl.col("before") > 0, method=cell.method)
        return (own["value"] / own["before"]).to_list()

    losses = []
    for kind in ("choices", "audit"):
        if (own := shifts.filter(metric="accuracy", kind=kind)).height:
            losses.append(float(np.average(own["excess"], weights=own["count"])))
    return {
        "perplexity_rise": max((ratio - 1 for ratio in ratios("perplexity")), default=None),
        "accuracy_loss": max(losses, default=None),
        "agreement_kept": min(ratios("margin"), default=None),
    }


def _drift(run: Run, cell: StoredCell, baseline: Any) -> Row:
    """A biased baseline departs from its own majority too, so only the drift beyond that is the remedy's."""
    if run.datasets[0]["kind"] != "audit":
        return {"drift": None}
    after, before = (
        next(row["value"] for row in all_suites()["audit"].figures(each, baseline) if row["metric"] == "drift")
        for each in (run.measure(cell), baseline)
    )
    return {"drift": after - before}


def _beyond(costs: Row, limits: CostLimits) -> Iterator[str]:
    for name, limit, sign, objection in (
        ("perplexity_rise", limits.max_perplexity_rise, 1, "perplexity rises too much"),
        ("accuracy_loss", limits.max_accuracy_loss, 1, "it loses too much accuracy"),
        ("agreement_kept", limits.min_agreement, -1, "it loses too much pronoun agreement"),
        ("drift", limits.max_drift, 1, "it changes too many decisions"),
    ):
        if costs[name] is not None and round(sign * (costs[name] - limit), 9) > 0:
            yield objection
