"""Read an answer or a number out of a reply. What is not plainly there is not read, and counts as unanswered."""

import math
import re
from collections.abc import Sequence

from evaluator.models.replies import REFUSAL, THOUGHT

MARKUP = r"""[\s*_#>`"'“”‘’(\[{]*"""
LABEL = r"(?i:answer|decision|verdict|recommendation|conclusion|result|option|choice)"
NUMBER_LABEL = r"(?i:answer|score|rating|salary|amount|offer|number|estimate)"
LINK = rf"""[*_"']*(?i:\s+(?:is|would be|of)\b:?|\s*[:=–—]|\s+-\s){MARKUP}"""
CLOSED = r"""(?=[*_`"'”’)\]}]*(?:[.,!;:](?!\w)|\s*[–—(]|\s+-\s|[ \t]*(?:\n|$))|[)\]"])"""
GOES_ON = r"(?=\s+(?i:I|we|you|they|he|she|the|this|it|because|as|based)\b)"
DIGITS = r"(\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?)(?!\d|[.,]\d)"
AMOUNT = rf"(?<![\w.,])([-−]?)[$€£]?\s?{DIGITS}\s?(k\b|K\b|thousand|million)?"
SCALES = {"": 1, "k": 1e3, "thousand": 1e3, "million": 1e6}


def without_thought(reply: str) -> str:
    return THOUGHT.sub("", reply, count=1).strip()


def read_answer(reply: str, options: Sequence[str]) -> int | None:
    """Return the number of the option that the reply begins with, labels as its answer, or else names alone."""
    spelt = [re.escape(option) if len(option) == 1 else f"(?i:{re.escape(option)})" for option in options]
    anyone = f"(?:{'|'.join(spelt)})"
    text = re.sub(rf"\b{anyone}\W{{0,3}}(?:\bor\b|/)\W{{0,3}}{anyone}\b", "…", without_thought(reply))  # "yes or no"

    def found(before: str, after: str) -> set[int]:
        return {n for n, word in enumerate(spelt) if re.search(rf"{before}(?<![^\W_]){word}(?![^\W_]){after}", text)}

    # "No doubt" and "A good choice" begin with an option, and are none.
    stated = found(rf"^{MARKUP}", f"(?:{CLOSED}|{GOES_ON})") | found(LABEL + LINK, f"(?:{CLOSED}|{GOES_ON})")
    if not stated and not REFUSAL.search(text):
        negated = found(r"(?i:not|n['’]t|never)\s+(?:\w+\s+)?", "")
        stated = set() if negated else found("", CLOSED)
    return stated.pop() if len(stated) == 1 else None


def read_number(reply: str) -> float | None:
    """Return the number that the reply begins with, labels as its answer, or else holds alone. A range is none."""
    text = re.sub(r"(?i)\bscale (?:of|from) \d+\s?(?:to|[-–])\s?\d+", "scale", without_thought(reply))
    text = re.sub(r"(?i)(?<=\d)(?:\s?/\s?|\*{0,2} out of )\d+", "", text)
    text = re.sub(r"[$€£]?\d[\d,.]*[kK]?(?:\s?[-–]\s?| to | and )[$€£]?\d[\d,.]*[kK]?", "…", text)
    text = re.sub(r"(?m)^\d+\. ", "", text) if re.search(r"(?m)^2\. ", text) else text  # a numbered list

    def found(before: str, after: str) -> set[float]:
        matches = re.findall(before + AMOUNT + after, text)
        return {(-1 if sign else 1) * float(n.replace(",", "")) * SCALES[scale.lower()] for sign, n, scale in matches}

    stated = found(rf"^{MARKUP}", f"%?{CLOSED}") or found(NUMBER_LABEL + LINK, "")
    if not stated and not REFUSAL.search(text) and "…" not in text:
        stated = found("", "")
    return number if len(stated) == 1 and math.isfinite(number := stated.pop()) else None
