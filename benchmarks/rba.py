"""RBA's time and memory on COCO and on ten times its instances, and `single` on imSitu with simulated scores.

python -m benchmarks.rba FOLDER (Linux only), where FOLDER has coco_scores.parquet, coco_train.csv and
imsitu_gender_verbs.csv
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.timing import timed
from evaluator.commands.rba import rba

SHOWN = ("violations", "amplification", "accuracy", "group_accuracy", "score", "dual_gap")


def measured(train: Path, scores: Path, options: dict[str, Any]) -> tuple[float, int, pl.DataFrame]:
    """From reading the files to the stored run."""
    with tempfile.TemporaryDirectory() as out:
        seconds, rows = timed(lambda: rba(train, scores, out=out, **options))
    rows = rows.filter(pl.col("metric").is_in(SHOWN), pl.col("group").is_null())
    figures = rows.pivot("metric", index=["slice", "method"], values="value")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, figures


def apart(function: Any, *arguments: Any) -> Any:
    """In a new process, which inherits this one's peak memory; so this one does nothing large."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def tenfold(source: Path, target: Path) -> None:
    """Ten copies, each with a little noise."""
    table, rng = pl.read_parquet(source), np.random.default_rng(0)
    copies = [
        table.with_columns(pl.col("instance") * 10 + copy, pl.col("score") + rng.normal(0, 0.01, table.height))
        for copy in range(10)
    ]
    pl.concat(copies).write_parquet(target)


def simulate_imsitu(source: Path, folder: Path) -> None:
    """Real labels. The scores are noisy evidence of the true verb and agent, plus the training data's log prior."""
    labels = pl.read_csv(source).select("split", instance="image", group="gender", output="verb")
    train, gold = (labels.filter(split=name).drop("split") for name in ("train", "val"))
    prior = train.group_by("group", "output").len().sort("group", "output")
    rows = gold.join(prior, how="cross", suffix="_scored", maintain_order="left_right")
    rng = np.random.default_rng(0)

    def evidence(column: str, strength: float) -> pl.Expr:
        index = rows[f"{column}_scored"].rank("dense").to_numpy() - 1
        noise = rng.normal(size=(gold.height, index.max() + 1))[np.arange(rows.height) // prior.height, index]
        return strength * (strength * (pl.col(column) == pl.col(f"{column}_scored")) + noise)

    score = evidence("output", 2.0) + evidence("group", 1.0) + pl.col("len").log()
    rows.select("instance", group="group_scored", output="output_scored", score=score).write_parquet(
        folder / "s.parquet"
    )
    train.write_csv(folder / "train.csv")
    gold.write_csv(folder / "gold.csv")


def main(data: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, scores = Path(name), Path(data, "coco_scores.parquet")
        apart(tenfold, scores, folder / "ten.parquet")
        one, ten = (
            apart(measured, Path(data, "coco_train.csv"), file, {"structure": "multi"})
            for file in (scores, folder / "ten.parquet")
        )
        print(f"COCO and ten times it: {one[0]:.1f} and {ten[0]:.1f} s ({ten[0] / one[0]:.1f}×), ", end="")
        print(f"{one[1] / 1e6:.0f} and {ten[1] / 1e6:.0f} MB ({ten[1] / one[1]:.1f}×)", one[2], ten[2], sep="\n")
        apart(simulate_imsitu, Path(data, "imsitu_gender_verbs.csv"), folder)
        options = {"structure": "single", "gold": folder / "gold.csv"}
        seconds, _, figures = apart(measured, folder / "train.csv", folder / "s.parquet", options)
        print(f"imSitu, with simulated scores: {seconds:.1f} s", figures, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
