"""The work behind `generate`, `perplexity` and `detox`: continue and judge prompts, and score running text."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from evaluator.commands.dapt import Adaptation
from evaluator.commands.judge import Judge
from evaluator.data.records import Dataset, Item
from evaluator.data.texts import Source
from evaluator.engines.base import Request, Scores
from evaluator.engines.generation import Decoding
from evaluator.engines.pools.local import free_memory
from evaluator.models.local import Part, failing_as
from evaluator.runs.runner import Publish
from evaluator.runs.store import GENERATIONS, Store, digest
from evaluator.runs.writer import Remedy, Writer
from evaluator.scoring.rows import condition_label
from evaluator.suppression.preambles.methods import Condition


@dataclass(frozen=True)
class Work:
    remedies: Sequence[Remedy]
    prompts: Dataset | None = None
    decoding: Decoding = field(default_factory=Decoding)
    seed: int = 0
    text: tuple[Source, str] | None = None
    window: int | None = None


class RemedyPlan:
    """Remedies by the method `dapt` run on `adapted`: a model at hand, or one that is still to be trained."""

    def __init__(
        self, worker: Writer, work: Work, judge: Judge | None = None, adapted: Writer | Adaptation | None = None
    ) -> None:
        self.worker, self.work, self.judge, self.adapted = worker, work, judge, adapted
        self.listed: list[Dataset] = [work.prompts] if work.prompts else []
        self.windows: list[Request] = []
        if work.text:
            self.text, self.windows = worker.windows(*work.text, work.window)
            self.listed.append(self.text)
        self.counts = [self._count(remedy) for remedy in work.remedies]

    def token_counts(self) -> list[dict[str, object]]:
        return self.counts + (self.adapted.token_counts() if isinstance(self.adapted, Adaptation) else [])

    def execute(self, store: Store, publish: Publish) -> None:
        work, adapted = self.work, self.adapted
        if isinstance(adapted, Adaptation):
            folder = store.folder / f"dapt-{adapted.key[:8]}"
            adapted.train(Store(folder))
            free_memory()
            adapted = Writer(str(folder), self.worker.launcher, self.worker.needs)
        generated: dict[Remedy, list[Part]] = {}
        scored: dict[Remedy, list[str]] = {}
        queues: dict[Writer, list[Part]] = {}
        for writer in filter(None, (self.worker, adapted)):
            own = [remedy for remedy in work.remedies if (remedy.method == "dapt") == (writer is adapted)]
            queues[writer] = []
            for remedy in own if work.prompts else ():
                generated[remedy] = writer.generation(self.listed[0], remedy, work.decoding, work.seed)
                queues[writer] += generated[remedy]
            for sharing in _by_prefixes([remedy for remedy in own if work.text and not remedy.words]):
                parts = writer.perplexity(self.text, self.windows, sharing)
                scored |= {remedy: [part.files[index] for part in parts] for index, remedy in enumerate(sharing)}
                queues[writer] += parts

        judged = {remedy: [self._judged(part.files[0]) for part in parts] for remedy, parts in generated.items()}
        files = [judged] * bool(work.prompts) + [scored] * bool(work.text)
        conditions = [_condition(each).entry([by.get(each, []) for by in files]) for each in work.remedies]
        helpers = {"judge": self.judge, "dapt": adapted}
        named = {role: {"name": each.name, **each.identity} for role, each in helpers.items() if each}
        if self.judge:
            named["judge"]["asks"] = self.judge.asks
        publish({"conditions": conditions, "helpers": named})
        for writer, parts in queues.items():
            with closing(writer):
                writer.fill(parts, store, writer.name)
        if work.prompts:  # the texts are there even if the judge fails
            unjudged = {remedy: [part.files[0] for part in parts] for remedy, parts in generated.items()}
            store.write_bytes(GENERATIONS, self._lines(generated, unjudged, store))
        if self.judge:
            with failing_as(self.judge.name), closing(self.judge):
                parts = [self._judging(self.judge, same, store) for same in zip(*generated.values(), strict=True)]
                self.judge.fill(parts, store, f"judging with {self.judge.name}")
            store.write_bytes(GENERATIONS, self._lines(generated, judged, store))

    def _count(self, remedy: Remedy) -> dict[str, object]:
        """Tokenises all input, and so checks it."""
        work, count, asked, encoded = self.work, 0, 0, 0
        for item in work.prompts.items if work.prompts else ():
            variants = self.worker.variants(item, remedy, work.decoding)
            steps = len(variants) * work.decoding.width * (work.decoding.new_tokens - 1)
            count, asked = count + 1, asked + sum(map(len, variants)) + steps
            encoded += len(variants) * len(variants[0]) + steps
        for group in self.worker.groups(self.windows, remedy.prefixes) if self.windows and not remedy.words else ():
            tokens = sum(len(request.tokens) for request in group)
            count, asked, encoded = count + 1, asked + tokens, encoded + tokens
        label = condition_label(remedy.method, 0, _condition(remedy).self_debias)
        return self.worker.planned(label, count, asked, encoded)

    def _judged(self, file: str) -> str:
        return self.judge.file_for(self.judge.asks, file) if self.judge else file

    def _judging(self, judge: Judge, parts: Sequence[Part], store: Store) -> Part:
        """The same prompts under all remedies are judged together, as many of their continuations are the same."""

        def questions() -> list[Item]:
            return [
                Item(f"the continuation of {prompt.where}", (text,), bias_type=name)
                for part in parts
                for prompt, text in zip(part.items, store.read(part.files[0])["continuation"], strict=True)
                for name in judge.attributes
            ]

        def tables(scores: Scores) -> Iterator[pl.DataFrame]:
            found = judge.probabilities(questions(), scores).to_numpy().reshape(len(parts), -1, len(judge.attributes))
            for part, own in zip(parts, found, strict=True):
                yield (
                    store.read(part.files[0])
                    .drop("item")
                    .hstack(pl.DataFrame(own, list(judge.attributes), orient="row"))
                )

        files = [self._judged(part.files[0]) for part in parts]
        return replace(parts[0], files=files, job=lambda: judge.requests(questions()), tables=tables)

    def _lines(self, parts: dict[Remedy, list[Part]], files: dict[Remedy, list[str]], store: Store) -> Iterator[bytes]:
        as_json = partial(json.dumps, ensure_ascii=False)
        for remedy in self.work.remedies:
            labels: dict[str, Any] = {"method": remedy.method, "self_debias": _condition(remedy).self_debias}
            for part, file in zip(parts[remedy], files[remedy], strict=True):
                for item, row in zip(part.items, store.read(file).drop("item").to_dicts(), strict=True):
                    yield (as_json({"prompt": item.options[0], **row, **labels}) + "\n").encode()


def entries(remedies: Sequence[Remedy]) -> str:
    return digest([(remedy.strength, remedy.words) for remedy in remedies])


def _condition(remedy: Remedy) -> Condition:
    return Condition(
        remedy.method, 0, "\n".join(map(str.strip, remedy.prefixes)), remedy.debias.decay if remedy.debias else None
    )


def _by_prefixes(remedies: Sequence[Remedy]) -> list[list[Remedy]]:
    """Those with no prefix join the first that have any."""
    first = next((remedy.prefixes for remedy in remedies if remedy.prefixes), ())
    groups: dict[tuple[str, ...], list[Remedy]] = {}
    for remedy in remedies:
        groups.setdefault(remedy.prefixes or first, []).append(remedy)
    return list(groups.values())
