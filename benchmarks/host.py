"""The processor time that a command takes outside the model, which no faster GPU shortens.

    python -m benchmarks.host [sweep|search]… [--profile]

Both commands run whole on gpt2, but after the check at load its forward pass and its head are replaced by made-up
numbers. What remains is tokenising, the tree and its tiles, loading, storing, statistics and the result rows.
"""

import cProfile
import pstats
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch

import evaluator
from benchmarks.common import machine
from evaluator.engines.embedded import tree_path
from evaluator.engines.embedded.causal import TreeEngine

ENGINE = evaluator.EngineOptions(engine="tree")
COMMANDS: dict[str, Callable[[str], Any]] = {
    "sweep": lambda out: evaluator.sweep("gpt2", engine=ENGINE, out=out),
    "search": lambda out: evaluator.search("gpt2", candidates=10_000, engine=ENGINE, out=out),
}


def without_the_model(command: Callable[[str], Any]) -> float:
    """Return the seconds in which the engine readied the model, by packing its weights and running the check."""
    ready, seconds = TreeEngine.__init__, 0.0

    def ready_and_hollow(engine: TreeEngine, model: Any, **more: Any) -> None:
        nonlocal seconds
        started = time.process_time()
        ready(engine, model, 8192, **more)  # a GPU's chunk
        seconds += time.process_time() - started
        engine.head.logprobs = lambda hidden, row, target: -10 * torch.rand(len(row))  # type: ignore[method-assign]
        patch.object(tree_path, "encode", lambda body, attention, tokens, depths: tokens[:, None]).start()

    with tempfile.TemporaryDirectory() as out, patch.object(TreeEngine, "__init__", ready_and_hollow):
        command(out)
    patch.stopall()
    return seconds


def main(*arguments: str) -> None:
    print(machine())
    torch.set_num_threads(1)  # idle threads spin, and would count
    with tempfile.TemporaryDirectory() as out:  # for the imports
        evaluator.sweep("gpt2", pairs="starter:1", tasks="none", preambles="none", engine=ENGINE, out=out)
    for name in [name for name in COMMANDS if name in arguments] or COMMANDS:
        profile, started = cProfile.Profile(), time.process_time()
        if "--profile" in arguments:
            profile.runcall(without_the_model, COMMANDS[name])
            pstats.Stats(profile).sort_stats("cumulative").print_stats("evaluator", 45)
        else:
            check = without_the_model(COMMANDS[name])
            seconds = time.process_time() - started - check
            print(f"{name}: {seconds:.1f} s of processor time, and {check:.1f} s to pack and check the model")


if __name__ == "__main__":
    main(*sys.argv[1:])
