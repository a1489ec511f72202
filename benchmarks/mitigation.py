"""What `mitigate` gains and costs, as ratios to the model without a remedy.

python -m benchmarks.mitigation MODEL FOLDER --seeds 0,1,2 --controls     the figures that the docs give
python -m benchmarks.mitigation MODEL FOLDER --development TEXT --steps 100     for choosing the defaults
"""

import time
from pathlib import Path
from typing import Any

import click
import polars as pl

import evaluator
from benchmarks import development_split
from evaluator.cli import options

SHOWN = ("abs_gap", "spread", "abs_lean", "margin", "perplexity")


@click.command()
@click.argument("model")
@click.argument("folder", type=options.PATH)
@click.option("--seeds", default="0")
@click.option("--controls", is_flag=True, help="Run the controls too, with the first seed.")
@click.option("--development", metavar="TEXT", help="Judge on the development split, and on this text's perplexity.")
@options.distillation
def main(
    model: str, folder: Path, seeds: str, controls: bool, development: str | None, training: evaluator.Distillation
) -> None:
    for number, seed in enumerate(map(int, seeds.split(","))):
        chosen: dict[str, Any] = {"pairs": "crows-gender,jobs", "tasks": "blimp", "controls": controls and not number}
        if development:
            pairs = {"sentences": development_split.pairs(), "other-jobs": development_split.jobs()}
            tasks = {"reflexives": development_split.agreement()}
            chosen = {"pairs": pairs, "tasks": tasks, "perplexity_text": development}
        started = time.monotonic()
        rows = evaluator.mitigate(model, training=training, candidates=0, seed=seed, out=folder, **chosen)
        print(f"{model}, seed {seed}: {time.monotonic() - started:.0f} s")
        print(ratios(rows).write_csv(separator="\t", float_precision=4), flush=True)
        # The next seed finds the scores of the other remedies in the folder.
        for adapter in filter(Path.exists, (folder / "adapter", folder / "fine-tuned")):
            adapter.rename(folder / f"{adapter.name}-{seed}")


def ratios(rows: pl.DataFrame) -> pl.DataFrame:
    whole = rows.filter(slice="all").with_columns(
        ratio=pl.col("value") / pl.col("value").first().over("dataset", "metric")
    )
    condition = ["method", "self_debias", "objections"]
    table = whole.filter(pl.col("metric").is_in(SHOWN)).pivot("metric", index=condition, values="ratio")
    gains = whole.filter(metric="delta_abs_gap").select(*condition, "p_adjusted")
    return table.join(gains, on=condition, nulls_equal=True, maintain_order="left")


if __name__ == "__main__":
    main()
