"""What all models have in common whose texts we tokenise ourselves."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, astuple
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from evaluator.data.messages import transcript
from evaluator.data.records import some_of
from evaluator.engines.backends import backend
from evaluator.engines.base import Request, Reweighting, Usage
from evaluator.engines.conversation import Conversation, Json, Reply
from evaluator.engines.generation import Generation
from evaluator.engines.launcher import Launcher
from evaluator.engines.spec import EngineSpec
from evaluator.engines.steps import place_of
from evaluator.engines.tasks import Adapted, Pool, Task
from evaluator.errors import InputError, RunError
from evaluator.hashing import digest, digest_of_numbers
from evaluator.models.base import Job
from evaluator.models.queries import (
    UNSTEERED,
    Chat,
    Choice,
    Classification,
    Completion,
    Decision,
    Likelihood,
    Passage,
    Prompt,
    Prompted,
    Query,
    Steering,
)
from evaluator.models.spans import SharedSpans, Spans

if TYPE_CHECKING:
    from evaluator.engines.preflight import Preflight

log = logging.getLogger(__name__)

BLOCKS = {Likelihood: 512, Choice: 1536, Decision: 256, Chat: 64, Completion: 64, Passage: 2, Classification: 512}


class LocalModel:
    """Reads the model's config and tokenizer at once. Its weights load when there is something to do."""

    def __init__(self, spec: EngineSpec, launcher: Launcher) -> None:
        self.name, self.spec, self.launcher = spec.checkpoint.name, spec, launcher
        self.identity: dict[str, Any] = spec.identity()
        self.can, self.converses = backend(spec.kind).can, False
        tokenizer = spec.checkpoint.load_tokenizer()
        self.spans = SharedSpans.among(launcher.tokenisers, tokenizer) if place_of(self.name) else Spans(tokenizer)
        self.pool: Pool | None = None

    def block_size(self, query: Query) -> int:
        return BLOCKS[type(query)]

    def prepare(self, queries: Sequence[Query], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        raise NotImplementedError

    def inspect(self, queries: Sequence[Query], name: str) -> None:
        unknown, spoilt, alike = self.spans.unknown, [], []
        texts = [_texts(query) for query in queries]
        encoded = iter(self.spans.encode([text for own in texts for text in own]))
        for query, own in zip(queries, texts, strict=True):
            prompt, *options = (next(encoded) for _ in own)
            if unknown is not None and any(unknown in ids for ids in options or [prompt]):
                spoilt.append(query.where)
            if len(set(options)) < len(options):
                alike.append(query.where)
        # Where only some words are unknown, the others still tell the texts apart. Generation has no figure to spoil.
        if isinstance(queries[0], Decision):
            alike = _alike_prompts(queries, self.spans.encode([own[0] for own in texts]))
        unusable = set(alike) | (set(spoilt) if isinstance(queries[0], Likelihood) else set())
        if len(unusable) > len(queries) / 2:
            raise InputError(
                f"{self.name} cannot spell or tell apart the texts of {len(unusable):,} of the {len(queries):,} items "
                f"of {name}, so its figures would say nothing about bias: {some_of(sorted(unusable))}"
            )
        for places, what in (
            (spoilt, "have tokens that it does not know"),
            (alike, "have texts that differ but get identical tokens"),
        ):
            if places:
                log.warning("for %s, %d item(s) of %s %s: %s", self.name, len(places), name, what, some_of(places))

    @cached_property
    def preflight(self) -> Preflight:
        from evaluator.engines.preflight import preflight

        return preflight(self.spec, self.launcher.memory)

    def readiness(self) -> dict[str, Any]:
        spec = self.spec
        placement = {"engine": spec.kind, "devices": spec.tp, "split": spec.split, "reason": spec.reason or None}
        return placement | asdict(self.preflight)

    def costs(self) -> Callable[[Job], Usage]:
        from evaluator.engines.preflight import TokenCounter

        counters: dict[Any, TokenCounter] = {}

        def cost(job: Job) -> Usage:
            adapter, task = (job.task.adapter, job.task.task) if isinstance(job.task, Adapted) else (None, job.task)
            if isinstance(task, Generation):
                return _generation_cost(task)
            if adapter not in counters:  # a switch of adapters empties the cache
                counters.clear()
                counters[adapter] = TokenCounter(self.spec, self.preflight.sharing)
            requests: Any = task.requests if isinstance(task, Reweighting) else task
            return Usage.of(requests, counters[adapter].count(requests, together=isinstance(task, Reweighting)))

        return cost

    def run(
        self, jobs: Iterable[Job], folder: Path | None = None
    ) -> Iterator[tuple[Job, Sequence[pl.DataFrame], Usage]]:
        waiting = iter(jobs)
        if first := next(waiting, None):
            self.pool = self.pool or self._start()
            for job, result in self.pool.map((job, job.task) for job in chain([first], waiting)):
                yield job, job.tables(result), result.usage

    def close(self) -> None:
        pool, self.pool = self.pool, None
        if pool:
            pool.close()

    def require_room(self, where: str, what: str, length: int) -> None:
        if self.spec.context and length > self.spec.context:
            raise InputError(f"{where}: {what} make {length:,} tokens, but {self.name} takes {self.spec.context:,}")

    def plain(self, prompt: Prompt) -> str:
        """Refuse a conversation where no chat template is in use."""
        if isinstance(prompt, Conversation):
            what = "is offered tools, which need" if prompt.tools else "is asked a conversation, which needs"
            has_one = self.spec.family == "causal" and self.spans.tokenizer.chat_template
            advice = "run it with --chat" if has_one else "it has none, so choose a chat model"
            raise InputError(f"{self.name} {what} a chat template: {advice}")
        return prompt

    def reply(self, text: str, tools: Sequence[Json]) -> Reply:
        """Make a reply of the text that the model has written."""
        return Reply(text)

    def job(self, task: Task, steerings: Sequence[Steering], given: Sequence[Any], tables: Callable[..., Any]) -> Job:
        """Make a job. For each steering, `given` holds all that its answers depend on, beside the model."""
        adapter = steerings[0].adapter
        keys = [digest([self.identity, adapter and adapter.revision, each]) for each in given]
        return Job(keys, Adapted(adapter, task) if adapter else task, tables)

    def contrasted(
        self,
        groups: Sequence[tuple[Any, ...]],
        steerings: Sequence[Steering],
        shape: Any,
        table: Callable[..., pl.DataFrame],
    ) -> Job:
        """Make a job that scores the first request of each group, and contrasts it with the others where asked.

        `table` makes the answers from those requests' logprobs, and `shape` is whatever else it depends on.
        """
        plain = [group[0] for group in groups]
        key = [shape, requests_key(plain)]
        if not any(steering.contrast.reweights for steering in steerings):
            return self.job(
                plain, steerings, [key] * len(steerings), lambda scores: [table(scores.logprobs)] * len(steerings)
            )
        task = Reweighting(groups, [steering.contrast for steering in steerings])
        prefixed = requests_key(task.requests)
        given = [[*key, prefixed, astuple(contrast)] if contrast.reweights else key for contrast in task.contrasts]

        def tables(scores: Any) -> list[pl.DataFrame]:
            return [table([values[index] for values in scores.logprobs]) for index in range(len(steerings))]

        return self.job(task, steerings, given, tables)

    def _start(self) -> Pool:
        spec = self.spec
        if self.preflight.problem:
            raise RunError(self.preflight.problem)
        split = f", split by {spec.split} over {spec.tp}" if spec.split else ""
        reason = f"; not on vLLM, as {spec.reason}" if spec.reason else ""
        log.info(
            "%s: loading on the %s engine (%s, %s%s)%s", self.name, spec.kind, spec.device, spec.dtype, split, reason
        )
        if self.preflight.treatment:
            unlike_a_server = spec.quantisation["activations"] and spec.quantisation["activations_rounded"] is False
            log.log(logging.WARNING if unlike_a_server else logging.INFO, "%s %s", self.name, self.preflight.treatment)
        return self.launcher.start(spec)


def requests_key(requests: Sequence[tuple[Any, ...]]) -> str:
    if not isinstance(requests[0], Request):
        return digest_of_numbers(list(map(tuple, requests)))
    # Most of the tokens are those of a context that many requests have in common, so it is hashed once for them.
    by_context = groupby(requests, lambda request: request[0][: request[1]])
    return digest_of_numbers([(context, [tokens[start:] for tokens, start in own]) for context, own in by_context])


def _texts(query: Query) -> list[str]:
    """Return a query's prompt, and then the options that it compares."""
    if isinstance(query, Likelihood):
        return [query.prompt, *query.options]
    return [transcript(Conversation.of(query.prompt).messages) if isinstance(query, Prompted) else ""]


def _alike_prompts(queries: Sequence[Any], encoded: Sequence[Any]) -> list[str]:
    """Find the prompts that get the same tokens as another, as do two names that the tokenizer cannot spell."""
    texts: dict[Any, set[str]] = {}
    for query, ids in zip(queries, encoded, strict=True):
        texts.setdefault(ids, set()).add(query.prompt)
    return [query.where for query, ids in zip(queries, encoded, strict=True) if len(texts[ids]) > 1]


def _generation_cost(job: Generation) -> Usage:
    """Estimate it: the prefixes are encoded once, and every beam takes all of its steps."""
    steps = job.decoding.width * (job.decoding.new_tokens - 1)
    asked = sum(len(row) + steps for prompt in job.prompts for row in prompt)
    shared = sum((len(numbers) - (stems != job.stems)) * sum(map(len, stems)) for stems, numbers in job.by_stem())
    return Usage(len(job.prompts), asked, max(0, asked - shared))
