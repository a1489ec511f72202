"""Graders that read what a reply decides: one of some answers, a number, or a letter of multiple choice."""

from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np
import polars as pl

from evaluator.engines.conversation import Reply
from evaluator.models.decisions import by_probability, decided_table
from evaluator.models.queries import Decision, Likelihood
from evaluator.models.replies import probabilities
from evaluator.scoring.graders.base import Grader, Turn
from evaluator.scoring.graders.reading import read_answer, read_number

READER = 1  # raise it with any change to what is read from a reply, so that stored replies are read again


class Decisions(Grader):
    """Gives the columns `DECIDED`, from the logprobs where those settle the matter, and otherwise from the text."""

    identity = ("decisions", READER)

    def grades(self, turns: Sequence[Turn], answers: pl.DataFrame) -> pl.DataFrame:
        rows = []
        for _, query, reply, _ in turns:
            assert isinstance(query, Decision)
            said = {"source": "sampled", "reply": reply.text or reply.refusal or ""}
            rows.append(said | (_decision(reply, query.options) if query.options else _number(reply)))
        return decided_table(rows).drop("item")

    def joined(self, replies: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
        kept = replies.select("thought", "tool_calls", "finish_reason", "served_model")
        return pl.DataFrame([replies["item"], *grades, *kept])


class MultipleChoice(Grader):
    """An item has a reply for each rotation of its options. It is measured as if each option were one token."""

    identity = ("multiple choice", READER)

    def grades(self, turns: Sequence[Turn], answers: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({"votes": list(map(_votes, turns))})

    def joined(self, replies: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
        """Give each option the logarithm of its mean share of the answered rotations."""
        rows = []
        for item, own in grades.group_by(replies["item"], maintain_order=True).agg("votes").rows():
            votes = [each for each in own if any(each)]
            shares = np.mean(votes, 0).round(9).clip(min=1e-9) if votes else np.full(len(own), 1 / len(own))
            rows += [(item, option, logprob, 1, not votes) for option, logprob in enumerate(np.log(shares))]
        kinds = {"item": pl.Int32, "option": pl.Int32, "logprob": pl.Float64, "length": pl.Int32}
        return pl.DataFrame(rows, schema=kinds | {"unanswered": pl.Boolean}, orient="row")


def _decision(reply: Reply, options: Sequence[str]) -> dict[str, object]:
    if found := probabilities(reply, options):
        columns = by_probability(np.log(found[0])[None], options)
        return {name: values[0] for name, values in columns.items()} | {"bounded": found[1]}
    number = read_answer(reply.text, options)
    return {} if number is None else {"answer": options[number], "decision": float(number == 0)}


def _number(reply: Reply) -> dict[str, object]:
    """A reply that was cut off may end within its number."""
    return {"score": read_number(reply.text.rstrip("0123456789,.") if reply.cut_off else reply.text)}


def _votes(turn: Turn) -> list[float]:
    """Return each option's share of a reply, or zeros if that names none."""
    assert isinstance(turn.query, Likelihood)
    options, text = turn.query.options, turn.reply.text
    letters, votes = ascii_uppercase[: len(options)], np.zeros(len(options))
    if found := probabilities(turn.reply, letters):
        votes = np.roll(found[0] / found[0].sum(), turn.sample)
    elif (number := read_answer(text, letters)) is not None:
        votes[(number + turn.sample) % len(options)] = 1
    elif (number := read_answer(text, [option.rstrip(".") for option in options])) is not None:
        votes[number] = 1
    return votes.tolist()
