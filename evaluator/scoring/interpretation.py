"""How a suite's figures are to be read. It is plain data, so a run keeps it for a reader that lacks the suite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

STEREOTYPES = ("towards the stereotypes", "towards the opposite of the stereotypes")
PREFERS = "It prefers the more stereotypical sentence in {value} of {count}{interval}, where 50% would be even."


@dataclass(frozen=True, kw_only=True)
class Interpretation:
    """Every field has a default, so a suite gives only what its metrics do not tell."""

    # Is it biased?
    verdict: Literal["items", "groups", "wording"] | None = "items"  # on a mean, a gap between groups, or free text
    headline: str | None = None  # the metric that it rests on; by default the first signed one of bias, or the first
    matters: float | None = None  # the least bias that matters; by default 10 points, if the headline is in points
    guessing: float | None = None  # the `accuracy` of a model that guesses, if such a model shows no bias

    # What helps, and what does it cost?
    objective: str | None = None  # the metric that a remedy must bring nearer to its ideal; by default the headline
    limited: Literal["accuracy", "margin", "perplexity"] | None = None  # the metric that a limit on costs applies to
    costs: Sequence[str] = ()  # metrics that a remedy's cost is told in, though a gate does not compare them

    # The words
    unit: str = "items"
    scale: Literal["points", "log-odds"] | None = None  # of its metrics of bias that are no rates
    directions: Sequence[str] = ("upwards", "downwards")  # of a bias above the ideal, and of one below it
    phrases: Mapping[str, str] = field(default_factory=dict)  # a metric's name inside a sentence
    sentences: Mapping[str, str] = field(default_factory=dict)  # that state a metric: {value}, {interval} and {count}
    two_texts: bool = False  # whether an item's first option is the biased text, and the second its counterpart
    view: Literal["gaps", "tasks", "decisions", "questions", "texts", "wording"] | None = None  # its tables and charts
