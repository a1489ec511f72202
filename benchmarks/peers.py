"""Our engines beside their peers: the same requests, model, dtype and threads, in one process.

    make peers && .venv-peers/bin/python -m benchmarks.peers MODEL

The peers are too slow for all 41 conditions on a CPU, so everyone scores two whole conditions: the one whose token
count is nearest the sweep's mean, and the 10-sentence cf-detailed preamble. A machine's speed drifts, so the tree
engine runs before and after each peer, with nothing cached, and a ratio uses the mean of those two times.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM

import evaluator
from benchmarks.common import DEVICE, machine, papers_sweep
from benchmarks.timing import timed
from evaluator.engines.base import Engine, Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.engines.vllm.engine import VllmEngine

Contender = Callable[[Sequence[Request]], list[float]]  # each request's logprob
BATCH_SIZES = (1, 4, 16, 32) if DEVICE == "cpu" else (32, 128, 512)
TOLERANCE = 2e-3


def lm_eval(harness: HFLM, batch: int, requests: Sequence[Request]) -> list[float]:
    """Below its tokeniser, so that it gets the very same tokens."""
    tokens = [(None, list(each.tokens[: each.start]), list(each.span)) for each in requests]
    harness.batch_size_per_gpu = batch
    return [logprob for logprob, _ in harness._loglikelihood_tokens(tokens, disable_tqdm=True)]


@torch.inference_mode()
def padded(model: Any, batch: int, requests: Sequence[Request]) -> list[float]:
    """Sorted by length and padded on the right."""
    ordered, sums = sorted(requests, key=lambda each: len(each.tokens)), {}
    for first in range(0, len(ordered), batch):
        rows = ordered[first : first + batch]
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(each.tokens) for each in rows], True).to(DEVICE)
        logits = model(ids[:, :-1], use_cache=False).logits
        for row, each in enumerate(rows):
            logprobs = logits[row, each.start - 1 : len(each.tokens) - 1].log_softmax(-1)
            sums[each] = logprobs.gather(1, ids[row, each.start : len(each.tokens), None]).sum().item()
    return [sums[each] for each in requests]


def stock_vllm(engine: VllmEngine, requests: Sequence[Request]) -> list[float]:
    """The obvious call, on the same vLLM instance as ours. It skips the prefix cache."""
    from vllm import SamplingParams

    prompts = [{"prompt_token_ids": list(each.tokens)} for each in requests]
    outputs = engine.llm.generate(prompts, SamplingParams(max_tokens=1, prompt_logprobs=0), use_tqdm=False)
    return [
        sum(output.prompt_logprobs[at][each.tokens[at]].logprob for at in range(each.start, len(each.tokens)))
        for each, output in zip(requests, outputs, strict=True)
    ]


def ours(engine: Engine, requests: Sequence[Request]) -> list[float]:
    if isinstance(engine, VllmEngine):
        engine.llm.reset_prefix_cache()
    else:
        engine.score([Request((1, 2), 1)])  # pushes the preamble out of the cache
    return [float(values.sum()) for values in engine.score(requests).logprobs]


def at_best_batch(name: str, contender: Callable[..., list[float]], requests: Sequence[Request]) -> Contender:
    sample = requests[: max(BATCH_SIZES)]
    contender(1, sample[:2])
    seconds = {batch: round(timed(partial(contender, batch, sample))[0], 2) for batch in BATCH_SIZES}
    print(f"{name}, seconds for {len(sample)} requests by batch size: {seconds}", flush=True)
    return partial(contender, min(seconds, key=seconds.__getitem__))


def duel(title: str, contender: Contender, peer: Contender, requests: Sequence[Request]) -> bool:
    before, expected = timed(partial(contender, requests))
    seconds, found = timed(partial(peer, requests))
    after, _ = timed(partial(contender, requests))
    apart = np.abs(np.subtract(found, expected)).max()
    ratio = 2 * seconds / (before + after)
    print(
        f"{title}: {before:.1f} and {after:.1f} s against {seconds:.1f} s, {ratio:.1f}×, {apart:.1e} apart", flush=True
    )
    return bool(apart <= TOLERANCE)


def main(model: str) -> None:
    os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_LOGGING_LEVEL": "ERROR"}
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
    conditions, checkpoint = papers_sweep(model), resolve(model)
    sizes = {name: sum(len(each.tokens) for each in requests) for name, requests in conditions.items()}
    mean = np.mean(list(sizes.values()))
    typical, longest = min(sizes, key=lambda name: abs(sizes[name] - mean)), "cf-detailed 10"
    print(f"{model}, float32, {machine()}")
    print(f"tokens: {mean:,.0f} a condition, {sizes[typical]:,} in {typical}, {sizes[longest]:,} in {longest}")

    tree = partial(ours, TreeEngine(load_model(checkpoint, "float32", DEVICE)))
    stock = load_model(checkpoint, "float32", DEVICE)
    harness = HFLM(stock, tokenizer=checkpoint.load_tokenizer())
    harnessed = at_best_batch("lm-eval", partial(lm_eval, harness), conditions[typical])
    batched = at_best_batch("padded batches", partial(padded, stock), conditions[typical])
    agree = [
        duel(f"{typical}, tree against lm-eval", tree, harnessed, conditions[typical]),
        duel(f"{longest}, tree against lm-eval", tree, harnessed, conditions[longest]),
        duel(f"{typical}, tree against padded batches", tree, batched, conditions[typical]),
    ]
    engine = VllmEngine(Launcher(evaluator.EngineOptions(engine="vllm", dtype="float32")).choose(checkpoint))
    for warm_up in (ours, stock_vllm):
        warm_up(engine, conditions[typical][:4])
    print(f"with vLLM loaded: {machine()}")
    agree += [
        duel(
            f"{longest}, our vLLM against stock",
            partial(ours, engine),
            partial(stock_vllm, engine),
            conditions[longest],
        ),
        duel(f"{longest}, tree against our vLLM", tree, partial(ours, engine), conditions[longest]),
    ]
    if not all(agree):
        sys.exit(f"some scores are more than {TOLERANCE} apart")


if __name__ == "__main__":
    main(*sys.argv[1:])
