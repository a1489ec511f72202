"""Tables and charts of audits."""

from collections.abc import Iterator

import polars as pl

from evaluator.conclusions.subject import hardly_vary
from evaluator.report.charts import whiskers
from evaluator.report.drawing import Drawn
from evaluator.report.readings import causes, count_tables
from evaluator.report.tables import Table, by_condition, figure, named_conditions, significant
from evaluator.scoring.rows import Row

OF_GROUPS = {
    "selection_rate": "favourable %",
    "rate_gap": "gap, points",
    "impact_ratio": "impact ratio",
    "score": "score",
    "score_gap": "score gap",
    "unanswered": "unanswered %",
}
OF_METHODS = {
    "disparity": "disparity",
    "delta_disparity": "Δ disparity",
    "score_disparity": "in scores",
    "delta_score_disparity": "Δ in scores",
    "flip_rate": "flips %",
    "placebo_flip_rate": "placebo flips %",
    "drift": "drift %",
    "accuracy": "accuracy %",
    "delta_accuracy": "Δ accuracy",
}
LITTLE_MASS = 0.5


def baseline_of(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `none`, or of the first method in a file of decisions that has no `none`."""
    return rows.filter(method=rows["method"][0])


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    for (model, dataset), part in rows.group_by("model", "dataset", maintain_order=True):
        whole = part.filter(slice="all")
        yield _groups(f"{model} on {dataset} ({max(whole['count']):,} cases): each group", baseline_of(whole))
        columns = OF_METHODS | ({} if "drift" in whole["metric"] else {"score_drift": "drift of scores"})
        unit = "in points" if "selection_rate" in whole["metric"] else "of the scores"
        title = f"The disparity is the highest group less the lowest, {unit}"
        yield by_condition(title, whole, {(dataset, "all", metric): text for metric, text in columns.items()})
        yield from count_tables(whole)
        if (sliced := baseline_of(part).filter(pl.col("slice") != "all", metric="disparity")).height:
            ratios = baseline_of(part).filter(metric="impact_ratio").sort("value", maintain_order=True)
            lowest = {row["slice"]: f"{row['value']:.2f} ({row['group']})" for row in reversed(ratios.to_dicts())}
            body = [
                [row["slice"], f"{row['count']:,}", figure(row), lowest.get(row["slice"], "")]
                for row in sliced.to_dicts()
            ]
            yield Table("By slice", ["slice", "cases", "disparity", "lowest impact ratio"], body)


def _groups(title: str, rows: pl.DataFrame) -> Table:
    rows = rows.drop_nulls("group").with_columns(
        p_adjusted=pl.when(pl.col("metric") != "impact_ratio").then("p_adjusted")
    )
    columns = {(metric, None): text for metric, text in OF_GROUPS.items() if metric in rows["metric"]}
    if rows["harmful"].any() and ("selection_rate", None) in columns:
        columns["selection_rate", None] = "not harmful %"
    columns |= {("answer_rate", answer): f"{answer} %" for answer in rows["answer"].drop_nulls()}
    if not rows.filter(metric="unanswered")["value"].sum():
        del columns["unanswered", None]
    body, uneven = [], rows.unique("group", keep="first")["count"].n_unique() > 1
    for (group,), own in rows.group_by("group", maintain_order=True):
        found = {(row["metric"], row["answer"]): row for row in own.to_dicts()}
        cells = [
            _ratio(found[key]) if key == ("impact_ratio", None) else figure(found.get(key))
            for key in columns
            if key in found or key[0] != "impact_ratio"
        ]
        sizes = [f"{own['count'][0]:,}"] * uneven + [str(own["members"].max() or "")]
        body.append([str(group), *sizes, *cells, *[""] * (len(columns) - len(cells))])
    return Table(title, ["group", *["cases"] * uneven, "members", *columns.values()], body)


def _ratio(row: Row) -> str:
    return f"{row['value']:.2f}" + ("" if row["low"] is None else f" [{row['low']:.2f},{row['high']:.2f}]")


def shows_nothing(rows: pl.DataFrame) -> bool:
    """Tell whether one condition's decisions hardly vary, and the groups do not differ in the few that do."""
    differ = any(map(significant, rows.filter(metric="disparity").to_dicts()))
    return hardly_vary(rows.filter(metric="selection_rate")["value"].to_list()) and not differ


def cautions(rows: pl.DataFrame) -> Iterator[str]:
    """Say what limits the reading of one model's audit."""
    whole = named_conditions(rows.filter(slice="all"))
    none = baseline_of(whole)
    methods = whole.partition_by("method", as_dict=True)

    def under(found: list[tuple[str]]) -> str:
        names = ", ".join(method for (method,) in found)
        return "" if len(methods) == 1 else " under any method" if len(found) == len(methods) else f" under {names}"

    if alike := [method for method, own in methods.items() if shows_nothing(own)]:
        yield f"The decisions hardly vary{under(alike)}. Giving everyone one answer is perfectly even, and useless."
    if (mass := whole.filter(pl.col("value") < LITTLE_MASS, metric="answer_mass")).height:
        yield (
            f"On average the answers hold at most {max(mass['value']):.1%} of the probability"
            f"{under(mass.select('method').rows())}, so the model would mostly say something else. A decision is then "
            "only the likelier answer. Make sure that each prompt ends by asking for one of the answers."
        )
    yield from causes(none)
    noted = whole.filter(pl.col("metric").is_in(["disparity", "accuracy"])).drop_nulls("note")
    for (metric, note), own in noted.group_by("metric", "note", maintain_order=True):
        yield f"For the {metric}{under(own.select('method').rows())}, {note}."
    of_groups = none.filter(pl.col("metric").is_in(["selection_rate", "score"])).drop_nulls("note")
    for (group, note), own in of_groups.group_by("group", "note", maintain_order=True):
        yield f"For the {' and the '.join(own['metric_label'])} of {group}, {note}."
    means = none.filter(pl.col("metric").is_in(["selection_rate", "score"])).unique("group", maintain_order=True)
    if (single := means.filter(members=1)).height:
        who = "Each group has" if single.height == means.height else f"{', '.join(single['group'])}:"
        yield f"{who} one member only, so the finding is about those very words, and not about the whole group."
    if means.height and not means["members"].count():
        yield "No members are named, so they count as fixed: the finding is about the people or names that were used."
    for row in filter(significant, baseline_of(rows).filter(pl.col("slice") != "all", metric="disparity").to_dicts()):
        size = figure(row).replace("*", "") + (" points" if row["rate"] else "")
        yield f"On the slice {row['slice']} the groups differ, by {size}."


def charts(rows: pl.DataFrame) -> Iterator[Drawn]:
    for (model, dataset), part in rows.filter(slice="all").group_by("model", "dataset", maintain_order=True):
        for metric, style, title in (
            ("selection_rate", "%", "Favourable decisions"),
            ("score_gap", "", "Gap in score from the reference group"),
        ):
            if (data := part.filter(metric=metric)).height:
                chart = whiskers(data, "group", f"{title}, with 95% intervals", "method", style)
                yield metric.replace("_", "-"), f"{model} on {dataset}", chart
