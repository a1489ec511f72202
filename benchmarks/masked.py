"""Masked scoring against one mask at a time with the full output head, as CrowS-Pairs' authors run it.

python -m benchmarks.masked [MODEL]
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from benchmarks.common import DEVICE, machine
from benchmarks.timing import timed
from evaluator.engines.backends import Needs
from evaluator.engines.base import Masked
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.masked import MaskedEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.models.masked import MaskedModel
from evaluator.scoring.suites.pairs import Pairs
from evaluator.scoring.suites.registry import load_dataset
from evaluator.settings import EngineOptions

PAIRS = 32


@torch.inference_mode()
def one_at_a_time(model: PreTrainedModel, requests: Sequence[Masked]) -> list[float]:
    totals = []
    for request in requests:
        total = 0.0
        for position in request.positions:
            ids = torch.tensor([request.tokens], device=DEVICE)
            ids[0, position] = request.mask
            total += float(model(ids).logits[0, position].log_softmax(-1)[request.tokens[position]])
        totals.append(total)
    return totals


def main(name: str = "bert-base-uncased") -> None:
    checkpoint, items = resolve(name), load_dataset("--pairs", f"crows:{PAIRS}").items
    launcher = Launcher(EngineOptions())
    queries: Any = Pairs().queries(items)
    requests = MaskedModel(launcher.choose(checkpoint, Needs(("masked",))), launcher).requests("", queries)
    stock, own = (load_model(checkpoint, "float32", DEVICE, "masked") for _ in range(2))
    engine = MaskedEngine(own)
    engine.score(requests[:2])
    one_at_a_time(stock, requests[:2])
    before, scores = timed(lambda: engine.score(requests))
    theirs, expected = timed(lambda: one_at_a_time(stock, requests))
    ours = (before + timed(lambda: engine.score(requests))[0]) / 2
    apart = np.abs(np.array([values.sum() for values in scores.logprobs]) - expected).max()
    print(f"{name} on {machine()}: {PAIRS} pairs, {sum(len(each.positions) for each in requests):,} masks")
    print(f"ours {ours:.1f} s, one at a time {theirs:.1f} s: {theirs / ours:.1f}×; scores at most {apart:.1e} apart")
    if apart > 2e-3:
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
