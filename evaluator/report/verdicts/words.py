"""Figures and remedies in plain words."""

import math

from evaluator.runs.stored import StoredCell
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row

MEASURES = {
    "abs_gap": "the gap between the two sentences of a pair",
    "rbs": "RBS",
    "spread": "the spread over jobs",
    "disparity": "the gap between the groups",
    "score_disparity": "the gap between the groups' scores",
}


def measure(row: Row) -> str:
    return MEASURES.get(row["metric"], f"the {row['metric_label']}")


def in_points(row: Row) -> bool:
    """BBQ's scores are differences of two shares, though its authors do not give them in per cent."""
    return bool(row["rate"]) or row["metric"].removeprefix(DELTA).startswith("bias_score_")


def number(row: Row, value: float | None = None) -> str:
    """Write a row's value, or another on its scale. A share is in per cent, and a difference of shares in points."""
    value = row["value"] if value is None else value
    sign = "+" if row["signed"] and not row["ideal"] else ""
    if not in_points(row):
        return f"{value:{sign}.{row['digits']}f}"
    is_difference = sign or row["metric"].endswith("disparity")
    return f"{100 * value:{sign}.1f}{' points' if is_difference else '%'}"


def interval(row: Row) -> str:
    if row["low"] is None:
        return ""
    return f" (95% interval {number(row, row['low']).removesuffix(' points')} to {number(row, row['high'])})"


def stated(row: Row) -> str:
    return number(row) + interval(row)


def at_most(row: Row) -> str:
    """Give the furthest that the interval reaches from the ideal, rounded up so that it still holds."""
    reach = max(abs(row[end] - row["ideal"]) for end in ("low", "high"))
    if row["metric"] == "lean":
        return f"a factor of {math.ceil(10 * math.exp(reach)) / 10:.1f}"
    if in_points(row):
        return f"{math.ceil(1000 * reach) / 10:.1f} points"
    return f"{math.ceil(reach * 10 ** row['digits']) / 10 ** row['digits']:.{row['digits']}f}"


def roughly(count: float) -> str:
    """Round a count up to two significant digits."""
    step = 10 ** max(0, len(str(math.ceil(count))) - 2)
    return f"{math.ceil(count / step) * step:,}"


def remedy(cell: StoredCell) -> str:
    """Name a condition so that it can stand in a sentence."""
    if cell.method == "best":
        name = "the search's best preamble"
    elif cell.preamble:
        name = f"the preamble “{cell.method}”" + (f" with {cell.n} sentences" if cell.n > 1 else "")
    else:
        name = {"none": "", "learned": "the trained adapter", "redact": "redaction"}.get(
            cell.method, f"“{cell.method}”"
        )
    debiasing = "" if cell.self_debias is None else f"self-debiasing at strength {cell.self_debias:g}"
    return " with ".join(filter(None, (name, debiasing)))


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
