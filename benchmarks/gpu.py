"""`make test-gpu`: check every CUDA branch on random weights, then time the paper's sweep on a model of 7B weights.

    python -m benchmarks.gpu [--rehearse]

It needs only torch, transformers and numpy, and peft for the check of training. It downloads nothing. With --rehearse
it runs on the CPU and on a tiny model, which shows that the script works and says nothing about speed.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers

from benchmarks import gpu_checks, rivals
from benchmarks.timing import timed
from evaluator.engines.base import Request
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.workload import jobs_of

SEVEN_B = {"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
SEVEN_B |= {"num_attention_heads": 32, "num_key_value_heads": 32}
TARGET_SECONDS, TARGET_RATIO = 7, 8
MEAN_DIFFERENCE = 0.1  # nats a token: what bfloat16 may put between two ways to one score


def time_sweep(device: str) -> None:
    cuda = device == "cuda"
    model = gpu_checks.random_model("llama", SEVEN_B if cuda else {}, device, torch.bfloat16, spread=False)
    jobs = jobs_of("full", 32000) if cuda else jobs_of("small", model.config.vocab_size, pairs=8)
    peers = {}
    for name, rival in (("padded batches", rivals.padded), ("a copied cache", rivals.copied_cache)):
        contenders = [partial(rival, model, batch) for batch in (64, 128, 256)]
        contenders[0](jobs[-1])
        best = min(contenders, key=lambda each: timed(partial(each, jobs[len(jobs) // 2]))[0])
        peers[name] = timed(partial(_all, best, jobs))  # before the engine takes the model over
    torch.cuda.empty_cache()

    engine = TreeEngine(model)
    score = partial(_all, lambda job: [float(values.sum()) for values in engine.score(job).logprobs], jobs)
    (first, ours), (second, _) = timed(score), timed(score)
    print(
        f"{sum(map(len, jobs)):,} requests on the {engine.path.name} path, {engine.path.encoded // 2:,} tokens encoded"
    )
    print(f"tree engine: {first:.2f} s on the first pass, {second:.2f} s on the second")
    lengths = np.array([len(request.span) for job in jobs for request in job])
    for name, (seconds, theirs) in peers.items():
        apart = float(np.mean(np.abs(np.subtract(ours, theirs)) / lengths))
        print(f"{name}: {seconds:.2f} s, {seconds / first:.1f}× our first pass, {apart:.1e} a token apart")
        if not apart <= MEAN_DIFFERENCE:
            sys.exit(f"the scores of {name} disagree with ours")
    if cuda:
        met = first <= TARGET_SECONDS, peers["padded batches"][0] / first >= TARGET_RATIO
        for target, holds in zip((f"{TARGET_SECONDS} s", f"{TARGET_RATIO}× padded batches"), met, strict=True):
            print(f"the target of {target} is {'met' if holds else 'MISSED'}")


def _all(score: Callable[[list[Request]], list[float]], jobs: list[list[Request]]) -> list[float]:
    return [value for job in jobs for value in score(job)]


def main(*arguments: str) -> None:
    device = "cpu" if "--rehearse" in arguments else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("there is no GPU: --rehearse runs this script on the CPU")
    transformers.logging.set_verbosity_error()
    name = torch.cuda.get_device_name() if device == "cuda" else "a rehearsal on the CPU"
    print(f"{name}, torch {torch.__version__}, transformers {transformers.__version__}", flush=True)
    if failures := gpu_checks.run(device):
        sys.exit(f"{failures} check(s) failed")
    time_sweep(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
