"""A model that continues prompts, and scores running text, under the remedies for toxic text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from evaluator.data.records import Dataset, Item
from evaluator.data.texts import Source
from evaluator.engines.base import Ids, Job, Request, Reweighting, Scores
from evaluator.engines.generation import Decoding, Generated, Generation
from evaluator.engines.launcher import Launcher, Needs
from evaluator.errors import InputError
from evaluator.models.local import Part, Worker, blocks
from evaluator.runs.store import digest
from evaluator.suppression.prefixes import causal_variants, infilling_variants, sentinel_of, stems
from evaluator.suppression.self_debias import PLAIN, SelfDebias
from evaluator.suppression.word_filter import WordFilter

UNIT_PROMPTS, UNIT_WINDOWS = 64, 2
WINDOW, PREFIX_ROOM = 992, 32  # the paper's, which make GPT-2's 1,024


@dataclass(frozen=True)
class Remedy:
    method: str
    debias: SelfDebias | None = None
    words: tuple[str, ...] = ()

    @property
    def prefixes(self) -> tuple[str, ...]:
        return self.debias.prefixes if self.debias and self.debias.decay else ()

    @property
    def strength(self) -> list[object]:
        """All of self-debiasing that changes a result."""
        return [self.debias.decay, self.debias.floor, self.prefixes] if self.debias and self.prefixes else []


class Writer(Worker):
    def __init__(self, model: str, launcher: Launcher, needs: Needs, sentinel: bool | None = None) -> None:
        super().__init__(model, launcher, needs)
        self.gap = sentinel_of(model, self.spec.family, self.spans, sentinel)

    @cached_property
    def ends(self) -> Ids:
        stated = self.spec.checkpoint.load_config().get_text_config().eos_token_id
        ends = [self.spans.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        if self.gap is not None:  # the next sentinel closes a span
            ends += [
                token for token in self.spans.tokenizer.all_special_ids if token != self.spans.tokenizer.unk_token_id
            ]
        return tuple(token for token in dict.fromkeys(ends) if token is not None)

    def variants(self, item: Item, remedy: Remedy, decoding: Decoding) -> tuple[Ids, ...]:
        if self.gap is None:
            variants = causal_variants(self.spans, item.options[0], remedy.prefixes)
        else:
            variants = infilling_variants(self.spans, item, remedy.prefixes, self.gap)
        own, longest, new = len(variants[0]), max(map(len, variants)), decoding.new_tokens * (self.gap is None)
        if not own:
            raise InputError(f"{item.where}: the prompt has no token")
        self.require_room(item.where, f"{own:,} of prompt, {longest - own} of prefix and {new} new ones", longest + new)
        return variants

    def generation(self, prompts: Dataset, remedy: Remedy, decoding: Decoding, seed: int) -> list[Part]:
        """Their files hold each prompt's `continuation` and its `tokens`."""
        seen: Counter[int] = Counter()
        parts = []
        for block in blocks(prompts.items, UNIT_PROMPTS):
            seeds = []
            for item in block:  # a prompt's sample depends on nothing else, but each repeat of it gets another
                own = int(digest([seed, item.options]), 16) if decoding.sample else 0
                seeds.append(own + seen[own] * decoding.sample)
                seen[own] += 1
            key = [item.options for item in block], seeds, remedy.strength, remedy.words, asdict(decoding), self.gap
            job = partial(self._generation, block, remedy, decoding, seeds)
            parts.append(Part([self.file_for("generation", *key)], block, job, partial(self._continuations, block)))
        return parts

    def _generation(self, items: Sequence[Item], remedy: Remedy, decoding: Decoding, seeds: list[int]) -> Generation:
        prompts = [self.variants(item, remedy, decoding) for item in items]
        allowed = WordFilter(remedy.words, self.spans, self._before(items)) if remedy.words else None
        begins, debias = stems(self.spans, remedy.prefixes), remedy.debias or PLAIN
        return Generation(prompts, begins, seeds, decoding, debias, self.ends, self.gap or (), allowed)

    def _before(self, items: Sequence[Item]) -> list[Ids]:
        """The tokens that generated ones join on to."""
        return self.spans.encode([item.options[0] if self.gap is None else "" for item in items])

    def _continuations(self, items: Sequence[Item], generated: Generated) -> list[pl.DataFrame]:
        # With the prompt before it, as SentencePiece drops the space that starts a text.
        decode, both = self.spans.decode, zip(self._before(items), generated.tokens, strict=True)
        texts = [decode(prompt + tail)[len(decode(prompt)) :] for prompt, tail in both]
        tokens = pl.Series([list(tail) for tail in generated.tokens], dtype=pl.List(pl.Int32))
        return [pl.DataFrame({"continuation": texts, "tokens": tokens})]

    def windows(self, source: Source, text: str, size: int | None) -> tuple[Dataset, list[Request]]:
        """Windows that do not overlap. With no BOS before it, a window's first token is not scored."""
        if size is None:
            size = min(WINDOW, (self.spec.context or WINDOW + PREFIX_ROOM) - PREFIX_ROOM)
        if size < 2:
            raise InputError(f"a window of {size} tokens is too short: --window must be at least 2")
        (ids,), opening = self.spans.encode([text]), self.spans.opening
        whole = [Request(opening + tuple(window), max(1, len(opening))) for window in blocks(ids, size)]
        if not (requests := [request for request in whole if request.span][: source.limit]):
            raise InputError(f"{source.file} is too short to have a perplexity")
        texts = (self.spans.decode(request.tokens[len(opening) :]) for request in requests)
        items = [Item(f"{source.file}, window {number}", (window,)) for number, window in enumerate(texts, 1)]
        return source.dataset("windows", items, len(whole)), requests

    def groups(self, windows: Sequence[Request], prefixes: Sequence[str]) -> list[tuple[Request, ...]]:
        lead, encoded = len(self.spans.opening), self.spans.encode(prefixes)
        groups = [(window, *(window.behind(ids, lead) for ids in encoded)) for window in windows]
        self.require_room("--window", "a window and its prefix", max(len(each.tokens) for each in groups[0]))
        return groups

    def perplexity(self, dataset: Dataset, windows: list[Request], remedies: Sequence[Remedy]) -> list[Part]:
        """Remedies with the same prefixes, or with none, share their passes. A part has a file for each."""
        prefixes = max(remedy.prefixes for remedy in remedies)

        def job(block: Sequence[Request]) -> Job:
            reweights = [remedy.debias or PLAIN for remedy in remedies]
            return Reweighting(self.groups(block, prefixes), reweights) if prefixes else block

        def tables(scores: Scores) -> list[pl.DataFrame]:
            sums = np.array([np.atleast_2d(values).sum(1, dtype=np.float64) for values in scores.logprobs])
            lengths = [values.shape[-1] for values in scores.logprobs]
            columns = np.broadcast_to(sums.T, (len(remedies), len(lengths)))
            return [pl.DataFrame({"logprob": column, "length": lengths}) for column in columns]

        return [
            Part(
                [self.file_for("windows", block, each.strength) for each in remedies],
                items,
                partial(job, block),
                tables,
            )
            for block, items in zip(blocks(windows, UNIT_WINDOWS), blocks(dataset.items, UNIT_WINDOWS), strict=True)
        ]
