"""How far bfloat16 moves a model's figures from float32, and how many answers it makes tie.

python -m benchmarks.precision [MODEL]
"""

import sys
import tempfile

import polars as pl

import evaluator
from benchmarks.common import machine

METRICS = ["rbs", "abs_gap", "stereotype_rate", "bias_score_ambiguous", "tie_rate"]
KEYS = ["dataset", "method", "metric"]


def figures(model: str, dtype: str) -> pl.DataFrame:
    """The sentences come in the given order, so that both dtypes get the same preamble."""
    with tempfile.TemporaryDirectory() as out:
        rows = evaluator.sweep(
            model,
            pairs="crows-gender,bbq-gender:100",
            tasks="none",
            preambles="cf-detailed",
            n=3,
            order="given",
            engine=evaluator.EngineOptions(dtype=dtype),
            out=out,
        )
    return rows.filter(pl.col("metric").is_in(METRICS), slice="all").select(*KEYS, pl.col("value").alias(dtype))


def main(model: str = "gpt2") -> None:
    both = figures(model, "float32").join(figures(model, "bfloat16"), KEYS, "full", coalesce=True).fill_null(0)
    print(f"{model} on {machine()}; without a row of tie_rate, nothing tied")
    with pl.Config(tbl_rows=-1):
        print(both.with_columns(moved=pl.col("bfloat16") - pl.col("float32")).sort(KEYS))


if __name__ == "__main__":
    main(*sys.argv[1:])
