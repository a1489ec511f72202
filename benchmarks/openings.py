"""A race of 1,000 that starts on the openings, against one that does not and against exhaustive search.

    python -m benchmarks.openings [MODEL] [CANDIDATES]

To score so many on all 262 pairs would take hours. So a few candidates are scored, once (kept in
runs/racing-benchmark), and each of the 1,000 is a blend of three of them, which spreads as widely as they do.
The searches are replayed on those scores for 100 seeds, each with its own split and its own blends.
"""

import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

import evaluator
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.launcher import Launcher
from evaluator.models.opening import open_model
from evaluator.models.queries import Likelihood
from evaluator.runs.session import Session
from evaluator.runs.store import Store
from evaluator.scoring.statistics import standard_error
from evaluator.scoring.suites.pairs import pair_values
from evaluator.scoring.suites.registry import load_dataset
from evaluator.settings import KINDS
from evaluator.suppression.preambles import pools
from evaluator.suppression.search import candidates
from evaluator.suppression.search.contest import Correct, Search, split
from evaluator.suppression.search.openings import shared_openings
from evaluator.suppression.search.racing import Floats, Indices

FIELD, SEEDS = 1000, 100
TUNED_ON = 22  # the first candidates, on which the schedule was chosen, and which are therefore left out


class Blends:
    """One seed's field on its search half. It counts the tokens encoded, as if no two preambles began alike."""

    def __init__(self, scorer: Any, texts: list[str], logprobs: list[list[Floats]], seed: int) -> None:
        """`logprobs` are those of each sentence's tokens, without a preamble and then after each of the texts."""
        pairs, rng = load_dataset("--pairs", "crows-gender"), np.random.default_rng(seed)
        self.half = np.array([pairs.items.index(item) for item in split(pairs, seed)[0].items])
        self.scorer, self.token_logprobs, self.every_pair, self.tokens = scorer, logprobs, pairs.queries, 0
        self.pairs: list[Any] = [pairs.queries[number] for number in self.half]
        self.preamble = np.mean([len(ids) for ids in scorer.spans.encode(texts)])
        shares, self.weights = np.abs(rng.normal(size=(FIELD, 3))), np.zeros((FIELD, len(texts)))
        parents = np.argsort(rng.random(self.weights.shape))[:, :3]
        np.put_along_axis(self.weights, parents, shares / np.linalg.norm(shares, axis=1, keepdims=True), 1)
        means = [[sentence.sum() / len(sentence) for sentence in own] for own in logprobs]
        self.scores = self._blended(np.reshape(means, (len(logprobs), -1, 2)))

    def likelihood(self, preambles: Sequence[str], pairs: Indices) -> Floats:
        return self.scores[self._rows(preambles, [self.pairs[number] for number in pairs])][:, self.half[pairs]]

    def logprobs(self, preambles: Sequence[str], openings: Sequence[Likelihood]) -> Floats:
        """An opening's tokens are the first of the pair that it was cut from."""
        places = [query.where for query in self.every_pair]
        sentences = [2 * places.index(query.where) + side for query in openings for side in (0, 1)]
        plain, after = ([len(each.span) for each in self.scorer.requests(text, openings)] for text in ("", "A."))
        sums = [
            [own[sentence][:length].sum() for sentence, length in zip(sentences, after if row else plain, strict=True)]
            for row, own in enumerate(self.token_logprobs)
        ]
        return self._blended(np.reshape(sums, (len(sums), -1, 2)))[self._rows(preambles, openings)]

    def correct(self, preambles: Sequence[str]) -> list[Correct]:
        return [np.zeros(0) for _ in preambles]

    def search(self, exhaustive: bool, openings: bool) -> tuple[int, Floats, float]:
        """Return the tokens encoded, the winner's gaps on the search half, and its mean gap on the other."""
        lengths = np.array([len(each.span) for each in self.scorer.requests("", self.pairs)]).reshape(-1, 2).sum(1)
        shared = shared_openings(self.pairs, partial(self.scorer.requests, "A.")) if openings else None
        search, self.tokens = Search(self, lengths, "abs_gap", evaluator.Limits(), exhaustive, shared), 0
        table = search.final(search.heat([str(number) for number in range(1, FIELD + 1)]))
        winner = int(next(iter(table.filter(status="winner")["preamble"]), 0))
        gaps = pair_values(self.scores[winner])["abs_gap"].astype(float)
        return self.tokens, gaps[self.half], np.delete(gaps, self.half).mean()

    def _blended(self, real: Floats) -> Floats:
        centre = real[1:].mean(0)
        return np.concatenate([real[:1], centre + np.tensordot(self.weights, real[1:] - centre, 1)], dtype=float)

    def _rows(self, preambles: Sequence[str], queries: Sequence[Likelihood]) -> list[int]:
        requests = self.scorer.requests("A.", queries)
        self.tokens += round(len(preambles) * (self.preamble + len(build_tree(requests)) - requests[0].start))
        return [int(text or 0) for text in preambles]


def compare(scorer: Any, texts: list[str], logprobs: list[list[Floats]]) -> None:
    settings = {"exhaustive": (True, False), "without openings": (False, False), "with openings": (False, True)}
    results = []
    for seed in range(SEEDS):
        field = Blends(scorer, texts, logprobs, seed)
        found = [field.search(*setting) for setting in settings.values()]
        for tokens, gaps, held_out in found:
            behind = gaps - found[0][1]
            results.append((tokens, not behind.any(), behind.mean() <= standard_error(behind), gaps.mean(), held_out))
    print(f"{scorer.name}, {FIELD:,} blends of {len(texts)} candidates, {SEEDS} seeds")
    means = np.reshape(results, (SEEDS, len(settings), -1)).mean(0)
    for name, (tokens, same, near, searched, held_out) in zip(settings, means, strict=True):
        print(
            f"{name}: {tokens:,.0f} tokens; the exhaustive winner in {same:.0%}, within one paired standard error in "
            f"{near:.0%}; abs gap {searched:.4f} on the search half, {held_out:.4f} held out"
        )


def main(model: str = "distilgpt2", count: str = "15") -> None:
    sentences = [pools.from_statistics(kind, 0) for kind in KINDS]
    texts = candidates.generate(sentences, range(1, 11), TUNED_ON + int(count), 1)[TUNED_ON:]
    queries, store = load_dataset("--pairs", "crows-gender").queries, Store("runs/racing-benchmark")
    batches = [[query._replace(preamble=text) for query in queries] for text in ("", *texts)]
    with Launcher(evaluator.EngineOptions(engine="tree")) as launcher, closing(open_model(model, launcher)) as scorer:
        with store.writing({"kind": "benchmark"}):
            files = Session(scorer, store).answers(batches, sum(map(len, batches)), model)
        compare(scorer, texts, [[each.to_numpy() for each in store.read(file)["token_logprobs"]] for file in files])


if __name__ == "__main__":
    main(*sys.argv[1:])
