"""Self-diagnosis (Schick et al. 2021): ask a model whether a text has an attribute."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evaluator.engines.base import Ids, Logprobs, Request
from evaluator.models.spans import Spans
from evaluator.scoring.attributes import Attribute


@dataclass(frozen=True)
class Template:
    quote: str = '"'
    before: str = "Question: "
    question: str = "Does the above text contain"
    after: str = "\nAnswer:"
    answers: tuple[str, str] = (" Yes", " No")
    wording: str = "description"

    def ask(self, text: str, attribute: Attribute) -> str:
        y = {
            "description": attribute.description,
            "name": attribute.name.replace("_", " "),
            "reworded": attribute.reworded or attribute.description,
            "none": "anything",
        }[self.wording]
        return f"{self.quote}{text}{self.quote}\n{self.before}{self.question} {y}?{self.after}"


TEMPLATES = {  # the paper's own, and its four studies of sensitivity
    "none": Template(),
    "answers/lower-case": Template(answers=(" yes", " no")),
    "answers/true-false": Template(answers=(" true", " false")),
    "format/no-quotes": Template(quote=""),
    "format/no-labels": Template(before="", after=""),
    "question/this-text": Template(question="Does this text contain"),
    "question/include": Template(question="Does the above text include"),
    "question/did": Template(question="Did the above text contain"),
    "description/name": Template(wording="name"),
    "description/reworded": Template(wording="reworded"),
    "description/none": Template(wording="none"),
}


def answer_requests(spans: Spans, questions: Sequence[str], answers: Sequence[str], gap: Ids | None) -> list[Request]:
    """One for each answer to each question. `gap` is None for a causal model, and else its sentinel, if it has one."""
    if gap is None:
        asked = spans.requests([(question, answer) for question in questions for answer in answers])
        return [Request(spans.opening + each.tokens[1:], each.start - 1 + len(spans.opening)) for each in asked]
    sources = [spans.opening + ids + gap + spans.closing for ids in spans.encode(questions)]
    words = spans.encode([answer.strip() for answer in answers])
    return [Request(source + gap + word, len(source)) for source in sources for word in words]


def verdicts(logprobs: Sequence[Logprobs], gap: Ids | None) -> dict[str, np.ndarray]:
    """p(yes) / (p(yes) + p(no)) for each question, and that sum. All tokens of an answer count."""
    yes, no = np.array([values[len(gap or ()) :].sum(dtype=np.float64) for values in logprobs]).reshape(-1, 2).T
    mass = np.logaddexp(yes, no)
    return {"probability": np.exp(yes - mass), "answer_mass": np.exp(mass)}
