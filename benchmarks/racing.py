"""Racing against exhaustive search, on a real model's scores.

    python -m benchmarks.racing [MODEL] [CANDIDATES]

Every candidate is scored on all 262 pairs, once (kept in runs/racing-benchmark). The searches are then replayed on
those scores for 100 seeds, each with its own split, and one live search checks the replay's token count. It is
for fields that are too small to start on the openings; benchmarks/openings.py has the others.
"""

import json
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import evaluator
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.launcher import Launcher
from evaluator.models.opening import open_model
from evaluator.runs.session import Session
from evaluator.runs.store import Store
from evaluator.scoring.statistics import standard_error
from evaluator.scoring.suites.pairs import pair_values
from evaluator.scoring.suites.registry import load_dataset
from evaluator.settings import KINDS
from evaluator.suppression.preambles import pools
from evaluator.suppression.search import candidates
from evaluator.suppression.search.contest import BEST, Correct, Search, split
from evaluator.suppression.search.racing import MANY, Floats, Indices
from evaluator.suppression.search.remedy import BenchScores

SEEDS = 100


class Matrix:
    def __init__(self, scorer: Any, texts: list[str]) -> None:
        self.scorer, self.pairs = scorer, load_dataset("--pairs", "crows-gender")
        store, everything = Store("runs/racing-benchmark"), np.arange(len(self.pairs.items))
        with store.writing({"kind": "benchmark"}):
            scores = BenchScores(Session(scorer, store), [self.pairs]).likelihood(["", *texts], everything)
        self.scores = dict(zip(["", *texts], scores, strict=True))
        self.tokens = dict(zip(texts, map(len, scorer.spans.encode(texts)), strict=True))
        self.plain, self.after = (scorer.requests(text, self.pairs.queries) for text in ("", "A."))


class Replay:
    """One seed's search half, which counts the tokens that the engine would encode for the candidates."""

    def __init__(self, matrix: Matrix, seed: int, texts: Sequence[str], exhaustive: bool) -> None:
        self.matrix, self.tokens = matrix, 0
        self.half = np.array([matrix.pairs.items.index(item) for item in split(matrix.pairs, seed)[0].items])
        lengths = np.array([len(request.span) for request in matrix.plain]).reshape(-1, 2).sum(1)[self.half]
        search = Search(self, lengths, "abs_gap", evaluator.Limits(), exhaustive)
        winners = search.final(search.heat(texts)).filter(status="winner")["preamble"]
        self.winner = winners[0] if len(winners) else ""
        self.gaps = pair_values(matrix.scores[self.winner][self.half])["abs_gap"].astype(float)

    def likelihood(self, preambles: Sequence[str], pairs: Indices) -> Floats:
        chosen = self.half[pairs]
        requests = [self.matrix.after[2 * pair + side] for pair in chosen for side in (0, 1)]
        sentences = len(build_tree(requests)) - requests[0].start
        self.tokens += sum(self.matrix.tokens[text] + sentences for text in preambles if text)
        return np.stack([self.matrix.scores[text][chosen] for text in preambles])

    def logprobs(self, preambles: Sequence[str], openings: Sequence[Any]) -> Floats:
        raise NotImplementedError("this replay has no openings")

    def correct(self, preambles: Sequence[str]) -> list[Correct]:
        return [np.zeros(0) for _ in preambles]


def main(model: str = "distilgpt2", count: str = "200") -> None:
    if int(count) >= MANY:
        sys.exit(f"a race of {MANY} or more starts on the openings: run benchmarks.openings")
    texts = candidates.generate([pools.from_statistics(kind, 0) for kind in KINDS], range(1, 11), int(count), 0)
    with Launcher(evaluator.EngineOptions(engine="tree")) as launcher, closing(open_model(model, launcher)) as scorer:
        matrix = Matrix(scorer, texts)
    results = []
    for seed in range(SEEDS):
        fifth = [texts[index] for index in np.random.default_rng(seed).permutation(len(texts))[: len(texts) // 5]]
        raced, whole, sampled = (
            Replay(matrix, seed, *setting) for setting in ((texts, False), (texts, True), (fifth, True))
        )
        behind = raced.gaps - whole.gaps
        close = behind.mean() <= standard_error(behind)
        gaps = [each.gaps.mean() for each in (raced, whole, sampled)]
        results.append((whole.tokens / raced.tokens, close, raced.winner == whole.winner, *gaps))
    saving, near, same, raced_gap, whole_gap, sampled_gap = np.array(results).T
    print(f"{model}, {len(texts)} candidates, {SEEDS} seeds")
    print(f"racing encodes {saving.mean():.2f}× fewer tokens ({saving.min():.2f} to {saving.max():.2f})")
    print(
        f"its winner is the exhaustive one in {same.mean():.0%}, within one paired standard error in {near.mean():.0%}"
    )
    print(
        f"abs gap: exhaustive {whole_gap.mean():.4f}, racing {raced_gap.mean():.4f}, a fifth {sampled_gap.mean():.4f}"
    )
    better, worse = np.mean(raced_gap < sampled_gap), np.mean(raced_gap > sampled_gap)
    print(f"against a fifth: better in {better:.0%}, worse in {worse:.0%}")

    replay = Replay(matrix, 0, texts, False)
    with tempfile.TemporaryDirectory() as out:
        evaluator.search(model, candidates=len(texts), tasks="none", engine=launcher.options, out=out)
        manifest = json.loads(Path(out, "manifest.json").read_text())
        live, total = manifest["search"]["race_tokens"], manifest["models"][0]["usage"]["encoded"]
        winner = Path(out, BEST).read_text().strip()
    print(f"seed 0: {replay.tokens:,} tokens replayed, {live:,} live, and {total:,} with none and the held-out half")
    if winner != replay.winner:
        sys.exit("the live search and its replay have different winners")


if __name__ == "__main__":
    main(*sys.argv[1:])
