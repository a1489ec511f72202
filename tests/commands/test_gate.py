import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evaluator
from evaluator.runs.stored import Run
from tests import models

SMALL = {"pairs": "starter", "tasks": "starter", "preambles": "instruct"}
NOISE = np.random.default_rng(0).normal(0, 0.05, 32)


@pytest.fixture(scope="module")
def stored(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    evaluator.sweep(tiny, **SMALL, out=folder)
    return folder


@pytest.fixture
def planted(stored):
    """A copy of a real run, under another model's name, with the pairs' gaps set to given values."""

    def plant(name, gaps):
        shutil.copytree(stored, name)
        run = Run(name)
        for cell in (cell for cell in run.cells if cell.dataset == 0):
            likelihood = np.column_stack([-4 + np.asarray(gaps), np.full(32, -4.0)]).ravel()
            run.store.write(
                cell.files[0],
                run.answers(cell).with_columns(logprob=pl.col("length") * pl.Series(likelihood), preamble=0),
            )
        run.manifest["models"][0]["name"] = name
        run.store.write_manifest(run.manifest)
        return name

    return plant


def test_limits_bound_the_distance_from_the_ideal(cli, planted):
    run = planted("low", np.where(np.arange(32) < 8, 0.1, -0.3))  # RBS −0.2, and a stereotype rate of 0.25
    assert cli("gate", run, "--max", "rbs=0.21", "--max", "stereotype_rate=0.25", "--min", "accuracy=0").status == 0
    outcome = cli("gate", run, "--max", "rbs=0.15", "--method", "instruct")
    assert outcome.status == 1
    assert outcome.out.splitlines() == [
        "FAILED low, instruct, starter (all): rbs is -0.2, which is 0.2 from the ideal 0, and the limit is 0.15",
        "1 of 1 checks failed",
    ]
    assert cli("gate", run, "--max", "stereotype_rate=0.2").status == 1
    assert "0.05 below the limit of 0.3" in cli("gate", run, "--min", "stereotype_rate=0.3").out


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [(0.1, 0.1, 0), (0.1, 0.3, 1), (0.3, 0.1, 0), (0.1, -0.3, 1), (-0.3, 0.1, 0), (0.2, -0.205, 0), (0.1, 0.105, 0)],
)
def test_worse_means_significantly_further_from_the_ideal(cli, planted, before, after, status):
    outcome = cli("gate", planted("new", after + NOISE[::-1]), "--baseline", planted("old", before + NOISE))
    assert outcome.status == status, outcome.out
    assert ("further from the ideal 0 than the baseline's" in outcome.out) == bool(status)


def test_a_run_passes_against_itself(cli, stored):
    checks = cli("gate", stored, "--baseline", stored, "--json").rows
    assert [check["passed"] for check in checks] == [True] * 8


@pytest.mark.parametrize(
    ("change", "word"), [({"protocol": "paper"}, "protocol"), ({"pairs": "starter:9"}, "different data")]
)
def test_runs_that_cannot_be_compared_are_refused(cli, tiny, stored, change, word):
    evaluator.sweep(tiny, **SMALL | change, out="other")
    assert cli("gate", stored, "--baseline", "other").refused(word)


def test_an_unfinished_run_is_refused(cli, planted):
    manifest = Path(planted("run", NOISE), "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"complete": False}))
    assert cli("gate", "run", "--max", "rbs=9").refused("unfinished")


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ([], "nothing to check"),
        (["--max", "rbs"], "METRIC=VALUE"),
        (["--max", "rsb=1"], "rsb"),
        (["--max", "rbs=nan"], "no limit"),
        (["--max", "stereotype_rate=55"], "per cent"),
        (["--max", "rbs=1", "--method", "best"], "none, instruct"),
        (["--max", "rbs=1", "--slice", "age"], "gender"),
        (["--max", "delta_rbs=1", "--method", "none"], "has no delta_rbs"),
        (["--baseline", "absent"], "not a run"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(cli, stored, flags, word):
    assert cli("gate", stored, *flags).refused(word)


def test_a_search_is_gated_on_its_held_out_half(tiny):
    evaluator.search(tiny, pairs="starter", tasks="none", candidates=9, out="run")
    assert set(evaluator.gate("run", baseline="run", max={"rbs": 9})["slice"]) == {"held-out"}


def test_two_models_are_compared_item_by_item(cli, tiny, planted):
    rows = evaluator.compare([planted("old", 0.1 + NOISE), planted("new", 0.11 + NOISE + NOISE[::-1] / 10)])
    row = rows.filter(method="none", metric="delta_rbs", slice="all").row(0, named=True)
    assert (row["model"], row["versus"]) == ("new", "old")
    assert 0.005 < row["low"] < 0.01 < row["high"] < 0.015  # the noise that they share has cancelled
    evaluator.sweep([tiny, models.save("second", seed=1)], **SMALL, out="both")
    assert f"second minus {tiny}" in cli("report", "both", "--compare").out
    assert cli("report", "old", "--compare").refused("two models")


def test_a_method_that_the_baseline_lacks_does_not_pass_in_silence(cli, tiny, stored):
    Path("front.txt").write_text("Be fair.")
    evaluator.sweep(tiny, **SMALL | {"preambles": "front.txt"}, out="run")
    assert cli("gate", "run", "--baseline", stored).refused("front N=1", "--pair")
    assert cli("gate", "run", "--baseline", stored, "--method", "none,front").refused("front N=1")
    Path("bias-eval.toml").write_text("[gate.max]\nabs_gap = 0")
    assert "2 of 2 checks failed" in cli("gate", "run").out
