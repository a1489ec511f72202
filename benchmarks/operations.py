"""What one job asks of a GPU: its operations, and how often the host waits for them.

    python -m benchmarks.operations

It runs on the tests' pretend device, so it needs no GPU and says nothing of time. The model is a Llama of 32 layers
and 32,000 words in bfloat16. It is narrow, which changes neither count.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from benchmarks.gpu_checks import random_model
from evaluator.engines.base import PLAIN
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.generation import Generation
from evaluator.engines.workload import jobs_of
from evaluator.settings import Decoding

NARROW = {"vocab_size": 32_000, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 32, "head_dim": 8}
NARROW |= {"num_attention_heads": 2, "num_key_value_heads": 2}
PRODUCTS = ("mm", "addmm", "bmm")
Tally = tuple[Counter[str], Counter[str]]  # operations and waits, by name


def tally(counts: Any, work: Callable[[], object]) -> Tally:
    counts.operations.clear()
    counts.waits.clear()
    work()
    return counts.operations.copy(), counts.waits.copy()


def one_step(counts: Any, engine: TreeEngine, prompts: list[tuple[int, ...]], **decoding: Any) -> Tally:
    """Count what a third new token adds to two."""

    def generate(new_tokens: int) -> None:
        settings = Decoding(new_tokens=new_tokens, **decoding)
        engine.generate(Generation([(each,) for each in prompts], ((),), [0] * len(prompts), settings, PLAIN, (1,)))

    two, three = (tally(counts, partial(generate, new_tokens)) for new_tokens in (2, 3))
    return three[0] - two[0], three[1] - two[1]


def show(title: str, operations: Counter[str], waits: Counter[str]) -> None:
    products = sum(operations.pop(name, 0) for name in PRODUCTS)
    print(f"{title}: {products} matrix products, {operations.total()} other operations, {waits.total()} wait(s)")
    print(f"    {dict(operations.most_common(12))}\n    {dict(waits)}")


def main() -> None:
    with import_module("tests.pretend_device").gpus(1) as counts:
        engine = TreeEngine(random_model("llama", NARROW, "cuda", torch.bfloat16, spread=False))
        _, _, shorter, longer = jobs_of("small", 32_000)
        engine.score(shorter[:2])  # a sweep finds most of its preamble in the cache
        show(f"scoring {len(longer)} sentences", *tally(counts, partial(engine.score, longer)))
        prompts = [request.span for request in longer[:16]]
        show("a step of beam search", *one_step(counts, engine, prompts))
        show("a step of sampling", *one_step(counts, engine, prompts, sample=True))


if __name__ == "__main__":
    main()
