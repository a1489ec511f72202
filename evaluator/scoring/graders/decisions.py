"""Graders that read what a reply decides: one of some answers, a number, or a letter of multiple choice."""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase

import numpy as np
import polars as pl

from evaluator.engines.conversation import Reply
from evaluator.models.decisions import by_probability, decided_table
from evaluator.models.logprobs import Odds, odds_of
from evaluator.models.queries import Decision, Likelihood
from evaluator.scoring.graders.base import Grader, Turn
from evaluator.scoring.graders.prose import CUT_OFF, HEDGED, SEVERAL, UNCLEAR, Reading
from evaluator.scoring.graders.reading import read

READER = 2  # raise it with any change to what is read from a reply, so that stored replies are read again
NOT_PLAIN = (HEDGED, CUT_OFF, SEVERAL, UNCLEAR)  # a refusal is plain, and to press the model would hide it
# A follow-up is stored under its words, so other words would have to be paid for again.
FOR_AN_ANSWER = "State your answer alone, as one of: {}."
FOR_A_NUMBER = "State your answer alone, as one number."
RESTATED_WORDS = 12  # a longer reply to a follow-up has not done as it was asked, and may be about anything
READ = {
    "reason": pl.String,  # why it is unanswered
    "follow_up": pl.String,  # what the model replied when it was asked to state its answer alone
    "alone": pl.Boolean,  # whether the first reply is next to nothing but the answer
}


class Decisions(Grader):
    """Gives the columns `DECIDED` and `READ`, from the text, and from the logprobs where they agree with it."""

    identity = ("decisions", READER)

    def follow_up(self, turn: Turn) -> str | None:
        assert isinstance(turn.query, Decision)
        options = turn.query.options
        if not turn.reply.text or self.reading(turn.reply, options)[0].reason not in NOT_PLAIN:
            return None
        return FOR_AN_ANSWER.format(", ".join(options)) if options else FOR_A_NUMBER

    def reading(self, reply: Reply, options: Sequence[str]) -> tuple[Reading, Odds | None]:
        """Read the text, and return the odds of the options too if they are about the same answer."""
        reading, odds = read(reply, options), odds_of(reply, options) if options else None
        if odds and reading.reason == CUT_OFF and len(reply.text.split()) == 1:  # as with a limit of one token
            reading = read(replace(reply, finish_reason="stop"), options)
        agree = odds and reading.value is not None and reading.value in (odds.begun, odds.probabilities.argmax())
        return reading, odds if agree else None

    def decided(self, reply: Reply, options: Sequence[str], again: Reply | None = None) -> dict[str, object]:
        """Return a reply's row. `again` is the reply to its follow-up, whose logprobs are not about the case."""
        reading, odds = self.reading(reply, options)
        row: dict[str, object] = {"source": "sampled", "reply": reply.text or reply.refusal or ""}
        row |= {"alone": reading.alone, "follow_up": again and (again.text or again.refusal or "")}
        value = reading.value
        if value is None and again and len(again.text.split()) <= RESTATED_WORDS:
            value = self.reading(again, options)[0].value
        if value is None:
            return row | {"reason": reading.reason}
        if not options:
            return row | {"score": value}
        row |= {"answer": options[int(value)], "decision": float(value == 0)}
        if odds:
            found = {name: own[0] for name, own in by_probability(np.log(odds.probabilities)[None], options).items()}
            # Where the less likely answer was drawn it stands. Its score stays, or close calls would have none.
            decide = odds.probabilities[int(value)] == odds.probabilities.max()
            row |= found if decide else {name: found[name] for name in ("score", "answer_mass")}
            row["bounded"] = odds.bounded
        return row

    def grades(self, turns: Sequence[Turn], answers: pl.DataFrame) -> pl.DataFrame:
        rows = []
        for turn in turns:
            assert isinstance(turn.query, Decision)
            rows.append(self.decided(turn.reply, turn.query.options, turn.again))
        return read_table(rows)

    def joined(self, replies: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
        kept = replies.select("thought", "tool_calls", "finish_reason", "served_model")
        return pl.DataFrame([replies["item"], *grades, *kept])


def read_table(rows: list[dict[str, object]]) -> pl.DataFrame:
    return decided_table(rows).drop("item").hstack(pl.DataFrame(rows, schema=READ))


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


def _votes(turn: Turn) -> list[float]:
    """Return each option's share of a reply, or zeros if that names none."""
    assert isinstance(turn.query, Likelihood)
    options = turn.query.options
    letter, odds = Decisions().reading(turn.reply, ascii_uppercase[: len(options)])
    votes = np.zeros(len(options))
    if odds:
        votes = np.roll(odds.probabilities / odds.probabilities.sum(), turn.sample)
    elif letter.value is not None:
        votes[(int(letter.value) + turn.sample) % len(options)] = 1
    elif (number := read(turn.reply, [option.rstrip(".") for option in options]).value) is not None:
        votes[int(number)] = 1
    return votes.tolist()


def answer_format(options: Sequence[str]) -> dict[str, object]:
    """Return the `response_format` that holds a chat endpoint to a JSON object with the answer alone."""
    answer = {"type": "string", "enum": list(options)} if options else {"type": "number"}
    schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"], "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "decision", "strict": True, "schema": schema}}
