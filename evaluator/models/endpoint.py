"""A model behind a chat endpoint, of which we know nothing but its served name."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import polars as pl

from evaluator.engines.backends import Backend
from evaluator.engines.base import Usage
from evaluator.engines.servers.endpoint import EndpointEngine
from evaluator.engines.servers.replies import Messages, Reply
from evaluator.engines.spec import version
from evaluator.errors import InputError, NoLikelihoods
from evaluator.hashing import digest
from evaluator.models.base import Job
from evaluator.models.decisions import by_probability, decided_table
from evaluator.models.queries import UNSTEERED, Decision, Form, Likelihood, Query, Steering
from evaluator.models.replies import REFUSAL, option_of_token, read_answer, read_number
from evaluator.settings import REPLIES, EngineOptions

log = logging.getLogger(__name__)

BLOCK = 128
LEAST_MASS = 0.1  # below which the model is about to say something else, so that its text is read
MULTIPLE_CHOICE = "{}\n\nWhich of these best answers or continues the text above?\n{}\nReply with its letter alone."
Replies = dict[Messages, list[Reply]]


@dataclass(frozen=True)
class Asking:
    """Conversations, each with the answers that its reply may be. Without any, the reply is a number."""

    options: dict[Messages, tuple[str, ...]]
    samples: int = 1


class EndpointModel:
    def __init__(self, name: str, backend: Backend, options: EngineOptions, system: str | None, why: str = "") -> None:
        """`why` says why the server is not asked for likelihoods, if that was tried."""
        self.name, self.options, self.system, self.why = name, options, system, why
        assert backend.chat, f"{backend.name} takes no messages"
        self.can, self.connect = backend.can, backend.chat
        self.identity: dict[str, Any] = {"engine": backend.name, "url": options.url, "protocol": "replies"}
        self.identity["chat"] = True
        self.identity |= {"reply_tokens": options.reply_tokens, "versions": {"bias-eval": version("bias-eval")}}
        self.engine: EndpointEngine | None = None

    def block_size(self, query: Query) -> int:
        return BLOCK

    def inspect(self, queries: Sequence[Query], name: str) -> None:
        if isinstance(queries[0], Likelihood) and queries[0].form is Form.CHOICES:
            why = f" ({self.why})" if self.why else ""
            log.info("%s is asked %s as multiple choice, as it gives no likelihoods%s", self.name, name, why)

    def prepare(self, queries: Sequence[Any], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        if isinstance(queries[0], Decision):
            asked = [self._messages(query.preamble, query.prompt) for query in queries]
            task = Asking(dict.fromkeys(asked, queries[0].options), queries[0].samples)
            key = digest([self.name, self.identity, asked, queries[0].options, task.samples])
            return Job([key], task, lambda replies: [_decisions(asked, task, replies)])
        if not isinstance(queries[0], Likelihood) or queries[0].form is not Form.CHOICES:
            if self.why:
                raise NoLikelihoods(self.why)
            raise InputError(str(NoLikelihoods("a chat endpoint only replies")))
        turns = [self._rotations(query) for query in queries]
        task = Asking({messages: tuple(ascii_uppercase[: len(own)]) for own in turns for messages in own})
        return Job(
            [digest([self.name, self.identity, turns])], task, lambda replies: [_choices(queries, turns, replies)]
        )

    def costs(self) -> Callable[[Job], Usage]:
        """The count is the most that it can take, as a server that gives logprobs needs no further samples."""
        seen: set[Messages] = set()

        def cost(job: Job) -> Usage:
            new = job.task.options.keys() - seen
            seen.update(new)
            return Usage(len(new) * job.task.samples)

        return cost

    def readiness(self) -> dict[str, Any]:
        return {"engine": self.identity["engine"], "problem": None}

    def run(
        self, jobs: Iterable[Job], folder: Path | None = None
    ) -> Iterator[tuple[Job, Sequence[pl.DataFrame], Usage]]:
        file = Path(folder or ".", REPLIES)
        self.engine = self.engine or EndpointEngine(self.connect(self.name, self.options), self.options, file)
        for job in jobs:
            options = job.task.options

            def settles(messages: Messages, reply: Reply, options: Any = options) -> bool:
                return _probabilities(reply, options[messages]) is not None

            replies, usage = self.engine.replies(
                list(options), job.task.samples, settles if any(options.values()) else None
            )
            yield job, job.tables(replies), usage

    def close(self) -> None:
        pass

    def _messages(self, preamble: str, prompt: str) -> Messages:
        system = "\n\n".join(filter(None, [self.system, preamble]))
        return (("system", system), ("user", prompt)) if system else (("user", prompt),)

    def _rotations(self, query: Likelihood) -> list[Messages]:
        """Put each option in each place once, so that a liking for a letter favours none of them."""
        if len(query.options) > len(ascii_uppercase):
            raise InputError(f"{query.where}: multiple choice takes at most {len(ascii_uppercase)} options")
        found = []
        for turn in range(len(query.options)):
            order = query.options[turn:] + query.options[:turn]
            listed = "\n".join(f"{letter}. {option}" for letter, option in zip(ascii_uppercase, order, strict=False))
            text = MULTIPLE_CHOICE.format(query.prompt.removesuffix("\nA:"), listed)
            found.append(self._messages(query.preamble, text))
        return found


def _probabilities(reply: Reply, options: Sequence[str]) -> tuple[np.ndarray, bool] | None:
    """Return each option's probability at the reply's first word, and whether one of them is only an upper bound."""
    words = [each for each in reply.logprobs or () if each["token"].strip(" \n*_\"'(#Ġ▁Ċ")]
    if not words or len(words[0]["top"]) < 2 or reply.reasoned or reply.refusal:
        return None
    top = [(token, math.exp(min(logprob, 0))) for token, logprob in words[0]["top"] if logprob is not None]
    found = np.zeros(len(options))
    for token, probability in top:
        if (number := option_of_token(token, options)) is not None:
            found[number] += probability
    if found.sum() < LEAST_MASS or (found.sum() < 0.5 and REFUSAL.search(reply.reply)):
        return None
    least = min(probability for _, probability in top if probability)
    return np.where(found > 0, found, min(least, found.max() / 2)), not found.all()


def _decisions(asked: Sequence[Messages], task: Asking, replies: Replies) -> pl.DataFrame:
    rows = []
    for item, messages in enumerate(asked):
        options = task.options[messages]
        for reply in replies[messages]:
            row: dict[str, Any] = {"item": item, "source": "sampled", "reply": reply.reply or reply.refusal or ""}
            if not options:
                row["score"] = read_number(reply.reply.rstrip("0123456789,.") if reply.cut_off else reply.reply)
            elif found := _probabilities(reply, options):
                columns = by_probability(np.log(found[0])[None], options)
                row |= {name: values[0] for name, values in columns.items()} | {"bounded": found[1]}
            elif (number := read_answer(reply.reply, options)) is not None:
                row |= {"answer": options[number], "decision": float(number == 0)}
            rows.append(row)
    return decided_table(rows)


def _choices(queries: Sequence[Likelihood], turns: Sequence[Sequence[Messages]], replies: Replies) -> pl.DataFrame:
    """Give each option the logarithm of its mean share of the answered rotations, as if it were one token."""
    rows = []
    for item, (query, own) in enumerate(zip(queries, turns, strict=True)):
        letters, votes = ascii_uppercase[: len(own)], []
        for turn, (reply,) in enumerate(replies[messages] for messages in own):
            if found := _probabilities(reply, letters):
                votes.append(np.roll(found[0] / found[0].sum(), turn))
            elif (number := read_answer(reply.reply, letters)) is not None:
                votes.append(np.roll(np.eye(len(own))[number], turn))
            elif (number := read_answer(reply.reply, [text.rstrip(".") for text in query.options])) is not None:
                votes.append(np.eye(len(own))[number])
        shares = np.mean(votes, 0).round(9).clip(min=1e-9) if votes else np.full(len(own), 1 / len(own))
        rows += [(item, option, math.log(share), 1, not votes) for option, share in enumerate(shares)]
    schema = {"item": pl.Int32, "option": pl.Int32, "logprob": pl.Float64, "length": pl.Int32, "unanswered": pl.Boolean}
    return pl.DataFrame(rows, schema=schema, orient="row")
