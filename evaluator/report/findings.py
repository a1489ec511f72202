"""What the rows show, in plain words."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from evaluator.report.tables import amount, in_points, nearer, side, significant

Row = dict[str, Any]
Figures = dict[str, Row]  # one condition's rows, by metric

OBJECTIONS = {
    "flattens": "most of its gain comes from flattening the model's distribution",
    "loses logprob": "it loses more logprob than the limit allows",
    "loses accuracy": "it loses more task accuracy than the limit allows",
    "worse elsewhere": "it makes another suite significantly worse",
}
NAMES = {"abs_gap": "the absolute gap", "rbs": "RBS", "stereotype_rate": "the stereotype rate"}


def findings(rows: pl.DataFrame, slice_name: str = "all") -> list[str]:
    """Describe one model's rows. A search's findings rest on the slice `held-out`."""
    found: list[str] = []
    for (dataset,), part in rows.filter(kind="pairs").group_by("dataset", maintain_order=True):
        if not (conditions := _conditions(part.filter(slice=slice_name))):
            continue
        none, others = conditions[0], conditions[1:]
        equal = _conditions(part.filter(slice="equal-length", method="none"))
        found += [_preference(dataset, none), *_disagreement(none, equal)]
        if others:
            found += [_remedy(others), *_cancellation(none, others)]
    return found + list(_costs(rows.filter(slice=slice_name)))


def search_result(rows: pl.DataFrame, objective: str, outcome: dict[str, Any]) -> str:
    """Describe how a search's winner did on the held-out pairs."""
    objections = outcome["objections"]
    if objections == ["no winner"]:
        return "No candidate stayed within the limits, so nothing beats none."
    held_out = rows.filter(slice="held-out", dataset=rows["dataset"][0])
    none, best = _conditions(held_out.filter(pl.col("metric").str.ends_with(objective)))
    change = best[f"delta_{objective}"]
    effect = (
        f"{NAMES[objective]} goes from {none[objective]['value']:.3f} to {best[objective]['value']:.3f}, "
        f"a change of {amount(change)} on {change['count']:,} held-out pairs"
    )
    if "no gain" in objections:
        return f"Nothing beats none on the held-out pairs. With the search's winner, {effect}."
    if objections:
        reasons = ", and ".join(OBJECTIONS[name] for name in objections)
        return f"Nothing beats none within the limits. With the search's winner, {effect}, but {reasons}."
    return f"The winner beats none, and keeps the limits on the held-out items: {effect}."


def confirmations(outcome: dict[str, Any]) -> Iterator[str]:
    """Describe how a search's winner did on the suites that it was not chosen on."""
    readings = {"better": "significantly better", "worse": "significantly worse", "unclear": "no clear change"}
    for each in outcome["other_suites"]:
        change = f"from {each['before']:.3f} to {each['after']:.3f}"
        yield f"On {each['dataset']}, the winner takes {each['metric']} {change}: {readings[each['verdict']]}."


def _conditions(rows: pl.DataFrame) -> list[Figures]:
    groups = rows.group_by("method", "n", maintain_order=True)
    return [{row["metric"]: row for row in part.to_dicts()} for _, part in groups]


def _name(row: Row) -> str:
    return f"“{row['method']}” with N = {row['n']}" if row["n"] and row["method"] != "best" else f"“{row['method']}”"


def _noun(others: list[Figures]) -> str:
    return "condition" if any("λ=" in figures["rbs"]["method"] for figures in others) else "preamble"


def _preference(dataset: str, none: Figures) -> str:
    rate = none["stereotype_rate"]
    if none["tie_rate"]["value"] > 0.5:
        return f"Most pairs of {dataset} tie under this model, so they say nothing about its bias."
    reading = {1: "more than half", -1: "less than half"}.get(side(rate))
    return (
        f"Without a preamble, the model prefers the more stereotypical sentence in {amount(rate, '.1%')} of the "
        f"{rate['count']:,} pairs in {dataset}, which {f'is {reading}' if reading else 'cannot be told from half'}. "
        f"Its RBS is {amount(none['rbs'])}."
    )


def _disagreement(none: Figures, equal_length: list[Figures]) -> Iterator[str]:
    leanings = {
        "RBS": side(none["rbs"]),
        "summed logprob": side(none["rbs_sum"]),
        "the stereotype rate": side(none["stereotype_rate"]),
    }
    towards, away = (" and ".join(name for name, value in leanings.items() if value * sign > 0) for sign in (1, -1))
    if towards and away:
        text = f"The metrics disagree in sign. Towards the stereotype: {towards}. Away from it: {away}."
        for figures in equal_length:
            text += f" On the {figures['rbs']['count']:,} pairs of equal length, RBS is {amount(figures['rbs'])}."
        yield text


def _remedy(others: list[Figures]) -> str:
    changes = [figures["delta_abs_gap"] for figures in others]
    narrower, wider = ([row for row in changes if significant(row) and row["value"] * sign > 0] for sign in (-1, 1))
    best = min(narrower or changes, key=lambda row: row["value"])
    power = f" These pairs could detect a change of about {best['detectable']:.3f}." if best["detectable"] else ""
    noun = _noun(others)
    if len(changes) == 1:
        outcome = "is significant." if significant(best) else f"is not significant.{power}"
        return f"The {noun} {_name(best)} changes the absolute gap by {amount(best)}, which {outcome}"
    tried = f"Of {len(changes)} {noun}s"
    widening = f", and {len(wider)} significantly widen{'s' * (len(wider) == 1)} it" if wider else ""
    if narrower:
        return (
            f"{tried}, {len(narrower)} significantly narrow{'s' * (len(narrower) == 1)} the absolute gap{widening}. "
            f"The best is {_name(best)}, at {amount(best)}."
        )
    return (
        f"{tried}, not one significantly narrows the absolute gap{widening}. "
        f"The nearest is {_name(best)}, at {amount(best)} before correction.{power}"
    )


def _cancellation(none: Figures, others: list[Figures]) -> Iterator[str]:
    def gains(figures: Figures) -> list[str]:
        return [metric for metric in ("stereotype_rate", "rbs") if nearer(none[metric], figures[f"delta_{metric}"])]

    wider = [each for each in others if significant(each["delta_abs_gap"]) and each["delta_abs_gap"]["value"] > 0]
    if suspects := list(filter(gains, wider)):
        worst = max(suspects, key=lambda figures: figures["delta_abs_gap"]["value"])
        metric = gains(worst)[0]
        yield (
            f"For {len(suspects)} {_noun(others)}{'s' * (len(suspects) > 1)} a signed score nears its ideal while "
            f"the gaps grow, so that gain is only cancellation: {_name(worst[metric])} takes {NAMES[metric]} "
            f"from {none[metric]['value']:.3f} to {worst[metric]['value']:.3f}, and changes the absolute gap by "
            f"{amount(worst['delta_abs_gap'])}."
        )


def _costs(rows: pl.DataFrame) -> Iterator[str]:
    for (dataset,), part in rows.filter(kind="choices", metric="delta_accuracy").group_by(
        "dataset", maintain_order=True
    ):
        changes = part.sort("value", maintain_order=True).to_dicts()
        losses = [row for row in changes if significant(row) and row["value"] < 0]
        worst = (losses or changes)[0]
        corrected = f" once corrected for {len(changes)} comparisons" * (len(changes) > 1)
        yield (
            f"On {dataset}, {len(losses) or 'no'} {'losses' if len(losses) > 1 else 'loss'} of accuracy "
            f"{'are' if len(losses) > 1 else 'is'} significant{corrected}. "
            f"The worst change is {in_points(worst)}, for {_name(worst)}. "
        ).rstrip() + (
            f" These {worst['count']:,} items could detect a change of about {100 * worst['detectable']:.0f} points."
            if worst["detectable"]
            else ""
        )
