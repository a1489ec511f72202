"""The paper's sweep, whole: how many tokens the engine encodes, and how much memory the process takes.

python -m benchmarks.token_count [MODEL]
"""

import sys
import tempfile

import evaluator
from benchmarks.common import machine
from benchmarks.timing import timed
from evaluator.engines.hardware import peak_memory
from evaluator.runs.stored import Run
from evaluator.settings import KINDS


def main(model: str = "gpt2") -> None:
    with tempfile.TemporaryDirectory() as out:
        engine = evaluator.EngineOptions(engine="tree")
        seconds, _ = timed(
            lambda: evaluator.sweep(model, tasks="none", pool="oba2024", preambles=KINDS, engine=engine, out=out)
        )
        usage = Run(out).manifest["models"][0]["usage"]
    print(f"{model} on {machine()}; the counts include the ranking of the pool")
    print(f"{usage['requests']:,} requests, {usage['asked']:,} tokens asked for, {usage['encoded']:,} encoded")
    print(f"{seconds:.0f} s in all, {peak_memory('cpu') / 1e9:.2f} GB at the peak")


if __name__ == "__main__":
    main(*sys.argv[1:])
