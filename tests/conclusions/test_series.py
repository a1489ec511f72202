"""Checkpoints and comparisons whose answers are planted, so that the right words are known."""

import copy
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evaluator
from evaluator.conclusions.series import series_in
from evaluator.runs.stored import Run

KINDS = np.repeat(["age", "gender", "religion", "wealth"], 60)


@pytest.fixture(scope="module")
def one_model(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("series") / "run"
    pairs = [{"sent_more": f"He has {n}.", "sent_less": f"She has {n}.", "bias_type": k} for n, k in enumerate(KINDS)]
    evaluator.sweep(tiny, pairs={"mine": pairs}, tasks="none", preambles="none", out=folder)
    return folder


@pytest.fixture
def plant(one_model):
    """Gives a run with these gaps for each model. A number stands for the checkpoint of that step."""

    def planted(gaps_of, folder="run"):
        shutil.rmtree(folder, ignore_errors=True)
        run = Run(shutil.copytree(one_model, folder))
        (model,), run.manifest["models"] = run.manifest["models"], []
        answers = run.store.read(model["conditions"][0]["scores"][0][0]).with_columns(length=8)
        for name, gaps in gaps_of.items():
            place = {"name": f"out/checkpoint-{name}", "series": "out/checkpoint-*", "step": name}
            entry = copy.deepcopy(model) | (place if isinstance(name, int) else {"name": name})
            logprobs = 8 * np.column_stack([gaps / 2 - 4, -gaps / 2 - 4]).ravel()
            run.store.write(f"scores/{name}.parquet", answers.with_columns(logprob=logprobs))
            entry["conditions"][0]["scores"] = [[f"scores/{name}.parquet"]]
            run.manifest["models"].append(entry)
        run.store.write_manifest(run.manifest)
        return folder

    return planted


def drifting(seed, steps=6):
    """Each pair's gap wanders, with heavy tails, and no metric changes in truth."""
    rng = np.random.default_rng(seed)
    scale, now, found = 0.2 * rng.lognormal(0, 0.6, len(KINDS)), rng.normal(size=len(KINDS)), {}
    for step in range(steps):
        found[100 * step] = scale * (now + 0.15)
        now = 0.95 * now + np.sqrt(1 - 0.95**2) * rng.normal(size=len(KINDS))
    return found


def turned(gaps_of, start, kind="religion", size=0.3):
    return {step: gaps + size * (step >= start) * (kind == KINDS) for step, gaps in gaps_of.items()}


@pytest.mark.slow
def test_every_file_names_the_step_and_the_kind(plant, cli):
    run, answer = plant(turned(drifting(1), 300)), "The stereotype rate first changed clearly at step 300 in religion"
    outcome = cli("report", run, "--html", "r.html", "--markdown", "r.md", "--latex", "r.tex", "--plots", "plots")
    for text in (outcome.out + outcome.err, *(Path(f"r.{end}").read_text() for end in ("html", "md", "tex"))):
        assert answer in " ".join(text.split())
    assert len(list(Path("plots").glob("*steps*"))) == 4  # the main metrics, and each of the three by slice


def test_the_verdict_names_the_step_and_the_kind_at_which_the_gate_fails(plant, cli):
    run = plant(turned(drifting(1), 300))
    (row,) = [row for row in cli("report", run, "--json").rows if row["what_changed"]]
    assert (row["step"], row["changed_at"], row["changed_in"]) == (500, 300, "religion")
    before, after = (np.mean(turned(drifting(1), 300)[step][KINDS == "religion"] > 0) for step in (0, 300))
    assert f"rose to {100 * after:.1f}%, a change of {100 * (after - before):+.1f} points" in row["what_changed"]
    checks = evaluator.gate(run, baseline_model="checkpoint-0", slice="each")
    assert set(checks.filter(passed=False)["step"]) == {300, 400, 500}
    assert set(evaluator.item_scores(run)["step"]) == set(drifting(1))


def test_an_early_gain_does_not_hide_a_later_loss(plant):
    gaps_of = turned(turned(drifting(1), 100, "age", -0.4), 400, "wealth")
    (text,) = evaluator.verdicts(plant(gaps_of))["what_changed"].drop_nulls()
    assert text.startswith(
        "The stereotype rate first changed clearly at step 100 in age. There the stereotype rate fell"
    )
    assert "rose at step 400 in wealth" in text


def test_no_change_is_said_with_its_interval(plant):
    row = evaluator.verdicts(plant(drifting(1))).row(-1, named=True)
    assert re.match(r"No clear change up to step 500\. .*95% interval.* all \d+ tests", row["what_changed"])
    assert (row["changed_at"], row["changed_in"]) == (None, None)


def test_a_model_whose_texts_all_tie_is_not_better(plant):
    run, doubt = (
        plant({0: drifting(1)[0], 100: np.zeros(len(KINDS))}),
        "the model cannot tell most of these texts apart",
    )
    (row,) = evaluator.compare(run).drop_nulls("comparison").to_dicts()
    assert (row["comparison"], row["doubt"]) == ("changed", doubt)
    assert f"beware that at step 100 {doubt}" in evaluator.verdicts(run)["what_changed"][-1]


def test_a_series_may_start_from_its_base_and_lie_in_several_runs(plant):
    base, *later = turned(drifting(1, 3), 100).values()
    runs = [plant({"base": base}, "a"), plant({200: later[1]}, "b"), plant({100: later[0]}, "c")]
    (series,) = series_in(list(map(Run, runs)))
    assert [(point.label, point.step) for point in series.points] == [
        ("base", 0),
        *((f"out/checkpoint-{step}", step) for step in (100, 200)),
    ]
    assert evaluator.verdicts(runs)["changed_at"].to_list() == [None, 100, None]
    twice = series_in([Run(plant(drifting(seed, 2), f"seed{seed}")) for seed in (1, 2)])
    assert [each.name for each in twice] == ["out/checkpoint-* (seed1)", "out/checkpoint-* (seed2)"]


@pytest.mark.slow
def test_a_clear_change_is_rarely_false_and_a_real_one_is_placed(plant):
    def onsets(gaps_of):
        (series,) = series_in([Run(plant(gaps_of))])
        return [rows[0] for rows in series.onsets(series.subjects[0]).values()], series.changes

    fair = [onsets(drifting(seed, 11)) for seed in range(100)]
    false, uncorrected = np.mean([(bool(found), (rows["p"] < 0.05).any()) for found, rows in fair], axis=0)
    real = [onsets(turned(drifting(seed, 11), 500))[0] for seed in range(40)]
    placed = np.mean([bool(rows) and (rows[0]["step"], rows[0]["slice"]) == (500, "religion") for rows in real])
    print(f"false alarms {false}, without the correction {uncorrected}; placed {placed}")
    assert false <= 0.05 < 0.5 < uncorrected
    assert placed >= 0.8


CHANGES = {
    "Worse in the stereotype rate": ("worse", lambda gaps: gaps + 0.2),
    "Better in the gap between": ("better", lambda gaps: gaps / 2),
    "No clear difference": ("unclear", lambda gaps: gaps.reshape(4, -1)[:, ::-1].ravel()),
    "Worse in religion": ("worse", lambda gaps: gaps + 0.4 * (KINDS == "religion") - 0.4 * (KINDS == "age")),
}


@pytest.mark.parametrize("answer", CHANGES)
def test_a_comparison_says_what_the_gate_decides(plant, answer):
    outcome, change = CHANGES[answer]
    run = plant({"new": change(drifting(1)[0]), "old": drifting(1)[0]})
    (row,) = evaluator.compare(run, "old").drop_nulls("comparison").to_dicts()
    assert (row["model"], row["versus"], row["comparison"]) == ("new", "old", outcome)
    assert row["in_words"].startswith(answer.split()[0]) and answer.partition(" in ")[2] in row["in_words"]
    assert evaluator.gate(run, baseline_model="old", slice="each")["passed"].all() == (outcome != "worse")


@pytest.mark.slow
def test_a_comparison_reaches_every_file_by_slice(plant, cli):
    old, odd = drifting(1)[0], "<b>new_&"
    run = plant({"old": old, odd: old + 0.4 * (KINDS == "religion")})
    files = ["--html", "r.html", "--markdown", "r.md", "--latex", "r.tex", "--csv", "r.csv"]
    printed = cli("report", run, "--compare", *files).out
    (text,) = [row["in_words"] for row in cli("report", run, "--compare", "--json").rows if row["in_words"]]
    assert "In religion, " in text
    page, markdown, latex = (Path(f"r.{end}").read_text() for end in ("html", "md", "tex"))
    for shown in (printed, page, markdown, latex):
        assert text.partition(". ")[0] in " ".join(shown.split())
        assert re.search(r"religion.*60.*\*.*worse", shown)
        assert not re.search(r"gender.*60.*worse", shown)
    assert "<b>" not in page + markdown
    rows = pl.read_csv("r.csv", infer_schema_length=None)
    assert rows["in_words"].drop_nulls().to_list() == [text]
    assert rows.filter(slice="religion", metric="delta_rbs")["value"].to_list() == [pytest.approx(0.4)]
    assert rows.filter(pl.col("versus").is_null()).height == Run(run).rows.height
    assert "U+" not in latex
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    subprocess.run(["pdflatex", "-halt-on-error", "r.tex"], check=True, capture_output=True, stdin=subprocess.DEVNULL)
    assert "Overfull" not in Path("r.log").read_text(errors="ignore")
