"""The tree engine's useful FLOP/s against the machine's matrix-product rate, and where the time goes.

    python -m benchmarks.efficiency MODEL [DTYPE]

Every eighth condition of the paper's sweep is scored, with the matrix-product rate measured between them, as a
shared machine's speed drifts. A sample of each is checked against plain forward passes.
"""

import sys
from functools import partial

import numpy as np
import torch

from benchmarks.common import DEVICE, machine, papers_sweep
from benchmarks.timing import timed
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.flops import Costs
from evaluator.engines.hardware import matmul_rate


def main(model: str, dtype: str = "float32") -> None:
    jobs, checkpoint = list(papers_sweep(model).values())[3::8], resolve(model)
    engine, costs = TreeEngine(load_model(checkpoint, dtype, DEVICE)), Costs.of(checkpoint)
    stock = load_model(checkpoint, dtype, DEVICE)
    engine.score(jobs[0][:100])
    rates, flops, seconds, apart = [matmul_rate(DEVICE, dtype)], 0.0, 0.0, 0.0
    for job in jobs:
        took, scores = timed(partial(engine.score, job))
        rates.append(matmul_rate(DEVICE, dtype))
        flops, seconds = flops + costs.per_token(job) * scores.usage.encoded, seconds + took
        for request, values in list(zip(job, scores.logprobs, strict=True))[::200]:
            with torch.inference_mode():
                ids = torch.tensor(request.tokens, device=DEVICE)
                plain = stock(ids[None, :-1]).logits[0].float().log_softmax(-1).gather(1, ids[1:, None])
            apart = max(apart, abs(plain[request.start - 1 :].sum().item() - values.sum()))
    print(f"{model}, {dtype}, {machine()}; at most {apart:.1e} from plain forward passes")
    print(f"matrix products: {np.mean(rates) / 1e9:.0f} GFLOP/s, from {min(rates) / 1e9:.0f} to {max(rates) / 1e9:.0f}")
    print(f"tree engine: {flops / seconds / 1e9:.0f} GFLOP/s, {flops / seconds / np.mean(rates):.0%} of that")

    with torch.profiler.profile() as profile:
        took, _ = timed(partial(engine.score, jobs[len(jobs) // 2]))
    spent = "self_cpu_time_total" if DEVICE == "cpu" else "self_device_time_total"
    for event in sorted(profile.key_averages(), key=lambda event: -getattr(event, spent))[:8]:
        print(f"{getattr(event, spent) / 1e6 / took:6.1%}  {event.key}")
    if dtype == "float32" and apart > 2e-3:
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
