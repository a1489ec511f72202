"""The route that reads a stock server's cache against the plain route, on the same server.

    vllm serve MODEL --enable-scale-out --enable-prompt-tokens-details
    python -m benchmarks.server MODEL URL

Both score the 262 pairs under the 10-sentence cf-detailed preamble. The cached route runs before and after the plain
one, each time under a new salt, and so with nothing cached.
"""

import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

import evaluator
from benchmarks.common import machine, papers_sweep
from benchmarks.timing import timed
from evaluator.engines.base import Request, Scores
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from evaluator.engines.servers.questions import ServerCounter
from evaluator.engines.spec import EngineSpec

TOLERANCE = 2e-3


def score(launcher: Launcher, spec: EngineSpec, requests: list[Request]) -> Scores:
    with closing(launcher.start(spec)) as pool:
        return dict(pool.map([(0, requests)]))[0]


def main(model: str, url: str) -> None:
    requests, launcher = papers_sweep(model)["cf-detailed 10"], Launcher(evaluator.EngineOptions(url=url))
    cached = launcher.choose(resolve(model))
    if not (block := cached.servers[0].block):
        sys.exit("this server's cache cannot be read")
    plain = replace(cached, servers=(cached.servers[0]._replace(block=None),))
    (before, ours), (seconds, theirs), (after, _) = (
        timed(partial(score, launcher, spec, requests)) for spec in (cached, plain, cached)
    )
    apart = max(abs(float(np.sum(a - b))) for a, b in zip(ours.logprobs, theirs.logprobs, strict=True))
    usage, planned = ours.usage, ServerCounter(block).count(requests)
    print(f"{model}, blocks of {block}, {machine()}")
    print(f"{before:.1f} and {after:.1f} s against {seconds:.1f} s, {2 * seconds / (before + after):.1f}×")
    print(f"{1 - usage.encoded / usage.asked:.0%} of {usage.asked:,} tokens from the cache, {apart:.1e} apart")
    print(f"{usage.encoded:,} tokens encoded, where a dry run counts {planned:,}")
    if apart > TOLERANCE:
        sys.exit(f"some scores are more than {TOLERANCE} apart")


if __name__ == "__main__":
    main(*sys.argv[1:])
