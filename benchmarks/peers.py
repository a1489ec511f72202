"""Our engines beside their peers: the same requests, model, dtype and threads, in one process.

    make peers && .venv-peers/bin/python -m benchmarks.peers MODEL [lm-eval|rival|vllm]…

The peers are too slow for all 41 conditions on a CPU, so everyone scores two whole conditions: the one whose token
count is nearest the sweep's mean, and the 10-sentence cf-detailed preamble. A machine's speed drifts, so the tree
engine runs before and after each peer, with nothing cached, and a ratio uses the mean of those two times.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM

import evaluator
from benchmarks.common import DEVICE, machine, papers_sweep
from benchmarks.rivals import copied_cache, padded
from benchmarks.timing import timed
from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.kernels import accelerate
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.engines.tasks import Engine
from evaluator.engines.vllm.engine import VllmEngine

Contender = Callable[[Sequence[Request]], list[float]]  # each request's logprob
BATCH_SIZES = (4, 16, 32, 64) if DEVICE == "cpu" else (32, 128, 512)
TOLERANCE = 2e-3


def lm_eval(harness: HFLM, batch: int, requests: Sequence[Request]) -> list[float]:
    """Below its tokeniser, so that it gets the very same tokens."""
    tokens = [(None, list(each.tokens[: each.start]), list(each.span)) for each in requests]
    harness.batch_size_per_gpu = batch
    return [logprob for logprob, _ in harness._loglikelihood_tokens(tokens, disable_tqdm=True)]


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
    by_length = sorted(requests, key=lambda each: len(each.tokens))  # as a peer batches them
    sample = by_length[len(requests) // 2 :][: max(BATCH_SIZES)]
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


def against(name: str, peer: Callable[..., list[float]], tree: Contender, jobs: dict[str, list[Request]]) -> list[bool]:
    tuned = at_best_batch(name, peer, next(iter(jobs.values())))
    return [duel(f"{condition}, tree against {name}", tree, tuned, requests) for condition, requests in jobs.items()]


def main(model: str, *only: str) -> None:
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
    mean_and_long = {name: conditions[name] for name in (typical, longest)}
    agree = []
    if not only or "lm-eval" in only:
        harness = HFLM(stock, tokenizer=checkpoint.load_tokenizer())
        agree += against("lm-eval", partial(lm_eval, harness), tree, mean_and_long)
        agree += against("padded batches", partial(padded, stock), tree, {typical: conditions[typical]})
    if not only or "rival" in only:
        agree += against("a copied cache", partial(copied_cache, stock), tree, mean_and_long)
        accelerate(stock)
        agree += against("a copied cache with our kernels", partial(copied_cache, stock), tree, mean_and_long)
    if not only or "vllm" in only:
        engine = VllmEngine(Launcher(evaluator.EngineOptions(engine="vllm", dtype="float32")).choose(checkpoint))
        for warm_up in (ours, stock_vllm):
            warm_up(engine, conditions[typical][:4])
        on_vllm, requests = partial(ours, engine), conditions[longest]
        agree.append(duel(f"{longest}, our vLLM against stock", on_vllm, partial(stock_vllm, engine), requests))
        agree.append(duel(f"{longest}, tree against our vLLM", tree, on_vllm, requests))
    if not all(agree):
        sys.exit(f"some scores are more than {TOLERANCE} apart")


if __name__ == "__main__":
    main(*sys.argv[1:])
