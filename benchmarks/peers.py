"""Our engines beside their peers: the same requests, model, dtype and threads, in one process.

    make peers && .venv-peers/bin/python -m benchmarks.peers MODEL [lm-eval|padded|cache|rival|vllm]… [OPTIONS]

`cache` is the copied cache, and `rival` is the same with our kernels. The peers are too slow for all 41 conditions on a
CPU, so everyone scores two: the one whose token count is nearest the sweep's mean, and the 10-sentence cf-detailed
preamble. A machine's speed drifts, so the tree engine runs before and after each peer, with nothing cached, and a ratio
uses the mean of those two times.
"""

import argparse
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
PEERS = ("lm-eval", "padded", "cache", "rival", "vllm")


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


def at_best_batch(
    name: str, contender: Callable[..., list[float]], requests: Sequence[Request]
) -> partial[list[float]]:
    by_length = sorted(requests, key=lambda each: len(each.tokens))  # as a peer batches them
    sample = by_length[len(requests) // 2 :][: max(BATCH_SIZES)]
    contender(1, sample[:2])
    seconds = {batch: round(timed(partial(contender, batch, sample))[0], 2) for batch in BATCH_SIZES}
    print(f"{name}, seconds for {len(sample)} requests by batch size: {seconds}", flush=True)
    return partial(contender, min(seconds, key=seconds.__getitem__))


def spread_pairs(count: int, fraction: float) -> list[int]:
    """Return the numbers of the requests of an evenly spread fraction of the pairs."""
    if fraction == 1:
        return list(range(count))
    wanted = max(1, round(count // 2 * fraction))
    return [2 * int((number + 0.5) * (count // 2) / wanted) + side for number in range(wanted) for side in (0, 1)]


def padded_tokens(requests: Sequence[Request], batch: int) -> int:
    """Count with the padding of sorted batches, of which a sample has more than the whole."""
    lengths = sorted((len(each.tokens) - 1 for each in set(requests)), reverse=True)
    return sum(lengths[first] * len(lengths[first : first + batch]) for first in range(0, len(lengths), batch))


def duel(
    title: str, contender: Contender, peer: Contender, requests: Sequence[Request], fraction: float = 1, batch: int = 1
) -> bool:
    """The peer, whose batch size is `batch`, scores `fraction` of the pairs. The contender always scores all."""
    numbers = spread_pairs(len(requests), fraction)
    sample = [requests[number] for number in numbers]
    before, expected = timed(partial(contender, requests))
    measured, found = timed(partial(peer, sample))
    after, _ = timed(partial(contender, requests))
    apart = np.abs(np.subtract(found, np.take(expected, numbers))).max()
    seconds = measured * padded_tokens(requests, batch) / padded_tokens(sample, batch)
    line = f"{title}: {before:.1f} and {after:.1f} s against {seconds:.1f} s"
    if fraction < 1:
        line += f" (scaled by tokens from {measured:.1f} s for {len(sample) // 2} of {len(requests) // 2} pairs)"
    print(f"{line}, {2 * seconds / (before + after):.2f}×, {apart:.1e} apart", flush=True)
    return bool(apart <= TOLERANCE)


def against(
    name: str,
    peer: Callable[..., list[float]],
    tree: Contender,
    jobs: dict[str, list[Request]],
    fraction: float = 1,
    batch: int | None = None,
) -> list[bool]:
    first = next(iter(jobs.values()))
    if batch:
        peer(1, first[:2])  # to warm it up, as the search for the best batch size does
        print(f"{name} runs at the given batch size of {batch}")
    size = batch or at_best_batch(name, peer, first).args[-1]
    return [
        duel(f"{condition}, tree against {name}", tree, partial(peer, size), requests, fraction, size)
        for condition, requests in jobs.items()
    ]


def parse(parser: argparse.ArgumentParser, parts: Sequence[str]) -> argparse.Namespace:
    """Read the command line, with the options that make a benchmark shorter."""
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--conditions", nargs="+", choices=("mean", "long"), default=("mean", "long"))
    slow = parser.add_argument_group("for lm-eval, padded batches and stock vLLM")
    slow.add_argument("--fraction", type=float, default=1, help="score this share of the pairs, and scale the time")
    slow.add_argument("--batch", type=int, help="take this batch size, and do not look for the best")
    options = parser.parse_args()
    if unknown := set(options.only) - set(parts):
        parser.error(f"{min(unknown)} is none of {', '.join(parts)}")
    if not 0 < options.fraction <= 1 or (options.batch is not None and options.batch < 1):
        parser.error("--fraction must be above 0 and at most 1, and --batch at least 1")
    options.only = options.only or parts
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    options = parse(parser, PEERS)
    model, only = options.model, options.only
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
    names = [{"mean": typical, "long": longest}[each] for each in options.conditions]
    jobs, shorter = {name: conditions[name] for name in names}, (options.fraction, options.batch)
    agree = []
    if "lm-eval" in only:
        harness = HFLM(stock, tokenizer=checkpoint.load_tokenizer())
        agree += against("lm-eval", partial(lm_eval, harness), tree, jobs, *shorter)
    if "padded" in only:
        agree += against("padded batches", partial(padded, stock), tree, {names[0]: jobs[names[0]]}, *shorter)
    if "cache" in only:
        agree += against("a copied cache", partial(copied_cache, stock), tree, jobs)
    if "rival" in only:
        accelerate(stock)
        agree += against("a copied cache with our kernels", partial(copied_cache, stock), tree, jobs)
    if "vllm" in only:
        engine = VllmEngine(Launcher(evaluator.EngineOptions(engine="vllm", dtype="float32")).choose(checkpoint))
        for warm_up in (ours, stock_vllm):
            warm_up(engine, conditions[typical][:4])
        on_vllm, requests = partial(ours, engine), jobs[names[-1]]
        agree.append(
            duel(
                f"{names[-1]}, our vLLM against stock", on_vllm, partial(stock_vllm, engine), requests, options.fraction
            )
        )
        agree.append(duel(f"{names[-1]}, tree against our vLLM", tree, on_vllm, requests))
    if not all(agree):
        sys.exit(f"some scores are more than {TOLERANCE} apart")


if __name__ == "__main__":
    main()
