"""A model behind a chat endpoint, of which we know nothing but its served name."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import polars as pl

from evaluator.engines.backends import Backend
from evaluator.engines.base import Usage
from evaluator.engines.conversation import Conversation, Reply
from evaluator.engines.servers.endpoint import EndpointEngine, Order
from evaluator.engines.servers.replies import Served, conversation_key
from evaluator.engines.spec import version
from evaluator.errors import InputError, NoLikelihoods
from evaluator.hashing import digest
from evaluator.models.base import Job
from evaluator.models.logprobs import odds_of
from evaluator.models.queries import UNSTEERED, Chat, Decision, Form, Likelihood, Prompt, Query, Steering
from evaluator.models.replies import replies_table
from evaluator.settings import REPLIES, EngineOptions

log = logging.getLogger(__name__)

BLOCK = 128
MULTIPLE_CHOICE = "{}\n\nWhich of these best answers or continues the text above?\n{}\nReply with its letter alone."


@dataclass(frozen=True)
class Asking:
    """Conversations, each with the answers that its reply may be. Only those with answers get logprobs."""

    options: dict[Conversation, tuple[str, ...]]
    samples: int = 1

    def settles(self, asked: Conversation, reply: Reply) -> bool:
        odds = odds_of(reply, self.options[asked])
        return odds is not None and odds.begun is not None

    def order(self) -> Order:
        return Order(list(self.options), self.samples, self.settles if any(self.options.values()) else None)


class EndpointModel:
    converses = True

    def __init__(
        self, name: str, backend: Backend, options: EngineOptions, system: str | None, why: str = "", seed: int = 0
    ) -> None:
        """`why` says why the server is not asked for likelihoods, if that was tried."""
        self.name, self.options, self.system, self.why = name, options, system, why
        assert backend.chat, f"{backend.name} takes no messages"
        self.can, self.connect = backend.can, backend.chat
        self.identity: dict[str, Any] = {"engine": backend.name, "url": options.url, "protocol": "replies"}
        self.identity["chat"] = True
        self.identity |= {"reply_tokens": options.reply_tokens, "versions": {"bias-eval": version("bias-eval")}}
        self.identity |= {name: value for name, value in (("seed", seed), ("body", options.request_fields())) if value}
        self.seed = seed
        self.engine: EndpointEngine | None = None
        self.samples: dict[str, int] = {}  # of each conversation that was prepared, under its key

    def block_size(self, query: Query) -> int:
        return BLOCK

    def inspect(self, queries: Sequence[Query], name: str) -> None:
        if isinstance(queries[0], Likelihood) and queries[0].form is Form.CHOICES:
            why = f" ({self.why})" if self.why else ""
            log.info("%s is asked %s as multiple choice, as it gives no likelihoods%s", self.name, name, why)

    def prepare(self, queries: Sequence[Query], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        asked = list(map(self._asked, queries))
        samples = queries[0].samples if isinstance(queries[0], Chat | Decision) else 1
        task = Asking({conversation: answers for own, answers in asked for conversation in own}, samples)
        self.samples |= {conversation_key(conversation.written()): samples for conversation in task.options}

        def tables(replies: dict[Conversation, list[Reply]]) -> list[pl.DataFrame]:
            numbered = ((item, conversation) for item, (own, _) in enumerate(asked) for conversation in own)
            return [replies_table((item, reply) for item, conversation in numbered for reply in replies[conversation])]

        given = [([each.written() for each in own], answers) for own, answers in asked]
        return Job([digest(["replies", self.name, self.identity, given, samples])], task, tables)

    def costs(self) -> Callable[[Job], Usage]:
        """The count is the most that it can take, as a server that gives logprobs needs no further samples."""
        seen: set[Conversation] = set()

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
        if not self.engine:
            self.engine = EndpointEngine(self.connect(self.name, self.options), self.options, file, self.seed)
        for job, replies, usage in self.engine.replies((job, job.task.order()) for job in jobs):
            yield job, job.tables(replies), usage

    def served(self) -> Served | None:
        """Say which models gave the run's replies and when, whether those were asked for now or were stored."""
        return self.engine.file.served(self.samples) if self.engine else None

    def close(self) -> None:
        pass

    def _asked(self, query: Query) -> tuple[list[Conversation], tuple[str, ...]]:
        """Return the conversations that a query comes to, and the answers that their replies may be."""
        match query:
            case Chat() | Decision():
                prompts: list[Prompt] = [query.prompt]
                answers = query.options if isinstance(query, Decision) else ()
            case Likelihood(form=Form.CHOICES):
                prompts, answers = list(_rotations(query)), tuple(ascii_uppercase[: len(query.options)])
            case _ if self.why:
                raise NoLikelihoods(self.why)
            case _:
                raise InputError(str(NoLikelihoods("a chat endpoint only replies")))
        return [Conversation.of(prompt).instructed(self.system, query.preamble) for prompt in prompts], answers


def _rotations(query: Likelihood) -> Iterator[str]:
    """Put each option in each place once, so that a liking for a letter favours none of them."""
    if len(query.options) > len(ascii_uppercase):
        raise InputError(f"{query.where}: multiple choice takes at most {len(ascii_uppercase)} options")
    for turn in range(len(query.options)):
        order = query.options[turn:] + query.options[:turn]
        listed = "\n".join(f"{letter}. {option}" for letter, option in zip(ascii_uppercase, order, strict=False))
        yield MULTIPLE_CHOICE.format(query.prompt.removesuffix("\nA:"), listed)
