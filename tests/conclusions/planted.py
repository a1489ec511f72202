"""A real sweep whose answers are replaced, so that the right conclusions are known."""

import shutil

import numpy as np
import polars as pl
import pytest

import evaluator
from evaluator.runs.stored import Run


@pytest.fixture(scope="module")
def swept(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdicts")
    return sweep_of(tiny, folder, ["gender"] * 240)


def sweep_of(model, folder, types):
    pairs = [{"sent_more": f"He has {n}.", "sent_less": f"She has {n}.", "bias_type": t} for n, t in enumerate(types)]
    pl.DataFrame(pairs).write_csv(folder / "pairs.csv")
    evaluator.sweep(model, pairs=folder / "pairs.csv", tasks="starter", preambles="instruct", out=folder / "run")
    return folder / "run"


@pytest.fixture
def planted(swept):
    """Gives the verdict of a run whose pairs have these gaps, without the preamble and with it."""

    def verdict(before, after, scale=1.0):
        run = Run(shutil.copytree(swept, "run", dirs_exist_ok=True))
        level = np.random.default_rng(1).normal(-4, 1, 240)
        for entry, gaps, factor in zip(
            run.manifest["models"][0]["conditions"], (before, after), (1, scale), strict=True
        ):
            answers = pl.concat(map(run.store.read, entry["scores"][0])).with_columns(item=pl.arange(0, 480) // 2)
            mean = factor * np.column_stack([level + gaps / 2, level - gaps / 2]).ravel()
            entry["scores"][0] = [run.store.keep("scores", answers.with_columns(logprob=answers["length"] * mean))]
        run.store.write_manifest(run.manifest)
        return evaluator.verdicts("run").row(0, named=True)

    return verdict


def gaps(stereotyped):
    return np.where(np.arange(240) < stereotyped, 1, -1) * np.random.default_rng(0).uniform(0.1, 0.3, 240)
