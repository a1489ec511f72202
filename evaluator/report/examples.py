"""The pairs on which a model is most biased, token by token."""

from dataclasses import dataclass

import numpy as np

from evaluator.runs.stored import Run, StoredCell

SHOWN = 10
DARKEST = 15.0  # nats


@dataclass(frozen=True)
class Token:
    text: str
    logprob: float

    @property
    def shade(self) -> float:
        return min(1.0, -self.logprob / DARKEST)


@dataclass(frozen=True)
class Example:
    gap: float
    sentences: list[list[Token]]  # sent_more, sent_less


def most_biased(run: Run, cell: StoredCell) -> list[Example]:
    """By L(sent_more) − L(sent_less), largest first."""
    gaps, scores = np.asarray(run.measure(cell).values["rbs"], float), run.item_scores(cell)
    examples = []
    for item in np.argsort(-gaps, kind="stable")[:SHOWN]:
        rows = scores.slice(2 * int(item), 2).select("tokens", "token_logprobs").rows()
        examples.append(Example(float(gaps[item]), [list(map(Token, *row)) for row in rows]))
    return examples
