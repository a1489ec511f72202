"""How far bfloat16 moves a model's figures from float32.

python -m benchmarks.precision [MODEL]
"""

import sys
import tempfile

import polars as pl

import evaluator
from benchmarks.common import machine


def main(model: str = "gpt2") -> None:
    tables = []
    for dtype in ("float32", "bfloat16"):
        with tempfile.TemporaryDirectory() as out:
            engine = evaluator.EngineOptions(dtype=dtype)
            # In the given order, so that both dtypes get the same preamble.
            rows = evaluator.sweep(
                model, tasks="none", preambles="cf-detailed", n=3, order="given", engine=engine, out=out
            )
        wanted = pl.col("metric").is_in(["rbs", "abs_gap", "stereotype_rate"])
        tables.append(rows.filter(wanted, slice="all").select("method", "metric", pl.col("value").alias(dtype)))
    print(f"{model} on {machine()}")
    print(tables[0].hstack(tables[1].select("bfloat16")).with_columns(moved=pl.col("bfloat16") - pl.col("float32")))


if __name__ == "__main__":
    main(*sys.argv[1:])
