"""Figures and remedies in plain words."""

import math
from collections.abc import Iterable

from evaluator.conclusions.subject import Figure
from evaluator.runs.stored import StoredCell


def number(figure: Figure, value: float | None = None) -> str:
    """Write a figure, or another value on its scale. A share is in per cent, and a difference of shares in points."""
    value, metric = figure.value if value is None else value, figure.metric
    sign = "+" if metric.signed and not metric.ideal else ""
    if not figure.in_points:
        return f"{value:{sign}.{metric.digits}f}"
    is_difference = sign or metric.name.endswith("disparity")
    return f"{100 * value:{sign}.1f}{' points' if is_difference else '%'}"


def interval(figure: Figure) -> str:
    if figure.low is None:
        return ""
    return f" (95% interval {number(figure, figure.low).removesuffix(' points')} to {number(figure, figure.high)})"


def stated(figure: Figure) -> str:
    return number(figure) + interval(figure)


def roughly(count: float) -> str:
    """Round a count up to two significant digits."""
    step = 10 ** max(0, len(str(math.ceil(count))) - 2)
    return f"{math.ceil(count / step) * step:,}"


def remedy(cell: StoredCell) -> str:
    """Name a condition so that it can stand in a sentence."""
    known = {"none": "", "learned": "the trained adapter", "redact": "redaction"}
    if cell.method == "best":
        name = "the search's best preamble"
    elif cell.preamble:
        name = f"the preamble “{cell.method}”" + (f" with {cell.n} sentences" if cell.n > 1 else "")
    else:
        name = known.get(cell.method, f"“{cell.method}”")
    debiasing = "" if cell.self_debias is None else f"self-debiasing at strength {cell.self_debias:g}"
    return " with ".join(filter(None, (name, debiasing)))


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def listed(parts: Iterable[str]) -> str:
    *others, last = parts
    return " and ".join(filter(None, (", ".join(others), last)))
