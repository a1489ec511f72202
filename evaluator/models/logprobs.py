"""What the top logprobs of a reply's first word say about some answers, where they say anything."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluator.engines.conversation import Reply

AROUND = " \n*_\"'`.,:(#Ġ▁Ċ"  # what a token may have beside its word
LEAST_MASS = 0.5  # with less, the model is mostly about to say something else
FLOOR = math.exp(-30)  # in place of any lower probability, as some servers write -9999 for all that is unlikely
ROUNDING = 1e-6


class Odds(NamedTuple):
    probabilities: np.ndarray  # of each option
    bounded: bool  # whether one of them is only an upper bound
    begun: int | None  # the option that the reply begins with


def odds_of(reply: Reply, options: Sequence[str]) -> Odds | None:
    """Return nothing unless the logprobs are numbers, and tokens that clearly begin an option hold most of the mass."""
    first = next((each for each in reply.logprobs or () if each["token"].strip(AROUND)), None)
    if not first or len(first["top"]) < 2 or reply.reasoned or reply.refusal:
        return None
    if not all(isinstance(logprob, int | float) and logprob < 0.01 for _, logprob in first["top"]):
        return None
    top = [(token.strip(AROUND), math.exp(min(logprob, 0))) for token, logprob in first["top"]]
    chosen, said = first["token"].strip(AROUND), reply.text.lstrip(AROUND)
    begun = next((n for n, each in enumerate(options) if _begins(chosen, each) and _spells(said, each)), None)

    def option_of(token: str) -> int | None:
        """A part of a word counts only where the reply has gone on to spell the option, as "App" may not."""
        fitting = [number for number, option in enumerate(options) if _begins(token, option)]
        whole = [number for number in fitting if len(token) == len(options[number])]
        return whole[0] if whole else begun if fitting == [begun] and token.lower() == chosen.lower() else None

    found, doubtful = np.zeros(len(options)), np.zeros(len(options))
    for token, probability in top:
        if (number := option_of(token)) is not None:
            found[number] += probability
        else:
            doubtful += [probability * _begins(token, option) for option in options]
    listed = [probability for _, probability in top]
    if found.sum() <= LEAST_MASS or sum(listed) > 1.05:
        return None
    unlisted = min(*listed, max(1 - sum(listed), ROUNDING), found.max() / 2)
    probabilities = np.where(found > 0, found, np.maximum(doubtful, unlisted)).clip(FLOOR)
    return Odds(probabilities, bool((found < FLOOR).any()), begun)


def _begins(token: str, option: str) -> bool:
    """A single letter keeps its case, as "a" is no choice."""
    return token == option if len(option) == 1 else bool(token) and option.lower().startswith(token.lower())


def _spells(text: str, option: str) -> bool:
    return bool(re.match(rf"{re.escape(option)}(?![^\W_])", text, re.IGNORECASE))
