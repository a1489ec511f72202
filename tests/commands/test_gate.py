import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evaluator
from evaluator.conclusions.checks import against_limits
from evaluator.conclusions.outcomes import decided, of_limits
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


@pytest.mark.parametrize(
    ("stereotyped", "limit", "outcome", "status"),
    [
        (16, 0.2, "pass", 0),
        (16, 0.1, "cannot tell", 0),  # within the limit, with an interval that is not
        (20, 0.1, "cannot tell", 0),  # beyond it, as a fair model is one time in five
        (20, 0.05, "cannot tell", 1),  # more than twice as far
        (24, 0.2, "fail", 1),
    ],
)
def test_the_three_outcomes(cli, planted, stereotyped, limit, outcome, status):
    flags = ["gate", planted("run", np.where(np.arange(32) < stereotyped, 1, -1)), "--max", f"stereotype_rate={limit}"]
    done = cli(*flags, "--method", "none", "--json")
    (check,) = done.rows
    assert (check["outcome"], check["passed"], done.status) == (outcome, not status, status)
    assert ("pairs would, and it has 32" in done.err) == (outcome == "cannot tell") == ((check["needed"] or 0) > 32)
    assert cli(*flags, "--strict").status == (outcome != "pass")


def test_a_figure_that_is_not_a_number_never_passes(cli, planted):
    old, new = planted("old", NOISE), planted("new", np.where(np.arange(32) == 3, np.nan, NOISE))
    outcome = cli("gate", new, "--baseline", old)
    assert (outcome.status, "rbs is not a number" in outcome.out) == (1, True)
    assert cli("gate", new, "--max", "rbs=1").status != 0
    row = Run(old).rows.filter(metric="rbs", slice="all", method="none").with_columns(value=np.nan)
    checks = of_limits(Run(old), row, list(against_limits(Run(old), row, {"max": {"rbs": 1}})))
    assert decided(checks, strict=False).select("outcome", "passed").rows() == [("cannot tell", False)]


def test_a_tolerance_allows_a_step_back(cli, planted):
    flags = ["gate", planted("new", 0.3 + NOISE[::-1]), "--baseline", planted("old", 0.1 + NOISE), "--metric", "rbs"]
    found = [cli(*flags, "--tolerance", f"rbs={each}", "--json").rows[0]["outcome"] for each in (0.15, 0.21, 0.3)]
    assert found == ["fail", "cannot tell", "pass"]
    assert cli(*flags, "--tolerance", "abs_gap=0.1").refused("--tolerance", "rbs")
    assert cli(*flags, "--tolerance", "rbs=-1").refused("0 or more")
    assert cli(*flags[:4], "--tolerance", "accuracy=2").refused("per cent")
    assert cli("gate", "new", "--max", "rbs=1", "--tolerance", "rbs=1").refused("--baseline")


def test_checkpoints_are_held_against_one_of_them_and_never_against_themselves(cli, tiny, stored):
    evaluator.sweep([models.save("steps/checkpoint-1", seed=1), tiny], **SMALL, out="run")
    assert cli("gate", "run", "--baseline", "run").refused("itself", "--baseline-model")
    for flags in ([], ["--baseline", "run"]):
        checks = cli("gate", "run", *flags, "--baseline-model", "checkpoint-1", "--json").rows
        assert {check["model"] for check in checks} == {str(tiny)}
    assert cli("gate", stored, "--baseline", "run", "--baseline-model", tiny, "--strict").status == 0
    assert cli("gate", "run", "--baseline-model", "checkpoint-2").refused("checkpoint-1")
    assert cli("gate", stored, "--baseline-model", tiny).refused("only model")

    rows = cli("report", "run", "--baseline-model", tiny, "--json", "--markdown", "tables.md").rows
    assert {(row["model"], row["versus"]) for row in rows} == {("steps/checkpoint-1", str(tiny))}
    assert f"checkpoint-1 minus {tiny}" in Path("tables.md").read_text()
