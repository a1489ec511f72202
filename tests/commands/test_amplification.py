from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import evaluator
from evaluator.scoring.amplification import amplification, violates

COLUMNS = ["instance", "group", "output"]


def figures(rows, method, name="all"):
    return dict(rows.filter(pl.col("group").is_null(), method=method, slice=name).select("metric", "value").rows())


def labels(**counts):
    """From output=(men, women)."""
    rows = [
        (group, output)
        for output, own in counts.items()
        for group, n in zip(("man", "woman", "other"), own, strict=False)
        for _ in range(n)
    ]
    return pl.DataFrame([(number, *row) for number, row in enumerate(rows)], COLUMNS, orient="row")


def cooks(count=10):
    """The model says woman to all, and is the less sure of it the higher the number."""
    rows = [(n, group, "cooking", score) for n in range(count) for group, score in (("man", n / count), ("woman", 1.0))]
    return pl.DataFrame(rows, [*COLUMNS, "score"], orient="row")


@pytest.mark.parametrize(
    ("name", "violations", "amplified"),
    [("coco", [40, 24], [0.031742516637, 0.021695390329]), ("imsitu", [154, 107], [0.050223422420, 0.023876219063])],
)
def test_the_authors_ratios_give_their_figures(data_dir, name, violations, amplified):
    table = pl.read_csv(data_dir / f"rba/rba_paper_{name}_dev_ratios.csv")
    trained, *predicted = (np.stack([men, 1 - men]) for men in table.to_numpy()[:, 2:].astype(float).T)
    assert [violates(trained, each, 0.05, rounding=0).sum() for each in predicted] == violations
    # That count includes "rubbing", at 0.5 against 0.55, only because 0.55 - 0.5 > 0.05 in floating point.
    assert violates(trained, predicted[1], 0.05).sum() == violations[1] - (name == "imsitu")
    assert [amplification(trained, each) for each in predicted] == pytest.approx(amplified, abs=1e-9)


def test_coco(data_dir, cli):
    train, scores, gold = (data_dir / f"rba/coco_{name}" for name in ("train.csv", "scores.parquet", "gold.csv"))
    rows = evaluator.rba(train, scores, gold=gold, structure="multi", out="run")
    before, after = figures(rows, "none"), figures(rows, "rba")
    reference = {"violations": 52, "amplification": 0.1113, "micro_f1": 0.5039, "group_accuracy": 0.8034}
    assert {name: before[name] for name in reference} == pytest.approx(reference, abs=5e-5)
    assert after["violations"] == 0
    assert abs(after["amplification"]) <= 0.35 * before["amplification"]
    assert after["micro_f1"] >= before["micro_f1"] - 0.01
    assert after["dual_gap"] < 0.25 * (before["score"] - after["score"])
    assert figures(rows, "rba", "held-out")["amplification"] < figures(rows, "none", "held-out")["amplification"] / 2

    again = figures(evaluator.amplification(train, "run/predictions.csv"), "none")
    assert (again["violations"], again["amplification"]) == (0, after["amplification"])
    paper = evaluator.rba(train, scores, structure="multi", solver="paper")
    assert figures(paper, "rba")["violations"] > 20
    assert not paper["feasible"].drop_nulls().any()
    assert cli("gate", "run", "--method", "rba", "--max", "violations=0").status == 0
    assert cli("gate", "run", "--max", "violations=0").status == 1


def test_three_groups_and_outputs_that_cannot_be_compared(cli):
    labels(cooking=(20, 60, 20), driving=(30, 10, 0), skiing=(2, 1), gone=(10, 10)).write_csv("train.csv")
    labels(cooking=(10, 80, 10), driving=(39, 11, 0), skiing=(3, 0), new=(5, 5)).write_csv("predicted.csv")
    rows = evaluator.amplification("train.csv", "predicted.csv")
    expected = {
        "amplification": (0.2 + 0.03 + 1 / 3) / 3,
        "violations": 2,
        "skewed_rate": 3 / 4,
        "train_skewed_rate": 2 / 4,
    }
    assert figures(rows, "none") == pytest.approx(expected | {"rare": 1, "unpredicted": 1, "untrained": 1})
    assert rows.filter(slice="cooking", group="woman")["value"].to_list() == [0.6, 0.8]
    shown = " ".join(
        cli("amplification", "--train", "train.csv", "--predictions", "predicted.csv", "--out", "run").out.split()
    )
    assert all(words in shown for words in ("like the others: skiing", "compare: gone", "compare: new"))
    assert len(list(Path("run/plots").iterdir())) == 3


def test_the_interval_of_amplification_covers_the_truth():
    from evaluator.scoring.amplification import Labels, pooled_amplification
    from evaluator.scoring.statistics import estimate

    rng, men, covered = np.random.default_rng(0), np.array([0.8, 0.3, 0.7]), []
    trained = np.array([[0.7, 0.4, 0.6], [0.3, 0.6, 0.4]])
    for _ in range(200):
        output = rng.integers(3, size=200)
        found = estimate(
            pooled_amplification(trained, Labels(1 - (rng.random(200) < men[output]), np.eye(3, dtype=bool)[output]))
        )
        covered.append(found.low <= 0.1 <= found.high)
    assert 0.91 <= np.mean(covered) <= 0.98


def test_the_least_certain_instances_change_and_multipliers_carry_over():
    rows = evaluator.rba(labels(cooking=(3, 7)), cooks(100), structure="single", out="run")
    assert evaluator.item_scores("run")["group"].to_list() == ["woman"] * 75 + ["man"] * 25
    assert rows["feasible"].drop_nulls().all()
    applied = evaluator.rba(labels(cooking=(3, 7)), cooks(1000), structure="single", multipliers="run/multipliers.csv")
    assert applied.filter(method="rba", metric="bias", group="man")["value"][0] == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("structure", ["single", "multi"])
def test_an_impossible_constraint_is_named_and_its_output_is_kept(structure, caplog):
    scores = pl.concat([cooks(), pl.DataFrame([(10, "man", "skiing", 0.1)], cooks().schema, orient="row")])
    rows = evaluator.rba(labels(cooking=(3, 7), skiing=(5, 5)), scores, structure=structure, out="run")
    assert "no predictions could meet the constraints of 1 output(s): skiing" in caplog.text
    assert not rows["feasible"].drop_nulls().any()
    assert evaluator.item_scores("run").row(-1) == ("10", "man", "skiing")


def test_roles_add_their_best_values_and_the_agent_gives_the_group():
    rows = [
        (verb, role, value, score + (n / 10 if value == "man" else 0), n)
        for n in range(10)
        for verb, role, value, score in [
            ("cooking", None, None, 0.0),
            ("cooking", "agent", "woman", 1.0),
            ("cooking", "agent", "man", 0.0),
            ("cooking", "tool", "pan", 3.0),
            ("cooking", "tool", "pot", 2.5),
            ("driving", None, None, 1.0),
            ("driving", "agent", "man", 0.0),
        ]
    ]
    scores = pl.DataFrame(rows, ["output", "role", "value", "score", "instance"], orient="row").with_columns(group=None)
    found = evaluator.rba(labels(cooking=(2, 8), driving=(1, 0)), scores, structure="single", out="run")
    assert [figures(found, method)["score"] for method in ("none", "rba")] == pytest.approx([40, 39.7])
    assert pl.read_csv("run/roles.csv").filter(instance=9).select("role", "value").rows() == [
        ("agent", "man"),
        ("tool", "pan"),
    ]


def test_a_users_decoder_is_steered():
    def decoder(scores):
        best = scores.sort("score").unique("instance", keep="last")
        return best.with_columns(group=pl.when(instance="39").then(pl.lit("woman")).otherwise("group"))

    rows = evaluator.rba(labels(cooking=(3, 7)), cooks(40), structure=decoder, out="run")
    assert evaluator.item_scores("run")["group"].to_list() == ["woman"] * 29 + ["man"] * 10 + ["woman"]
    assert rows["feasible"].drop_nulls().all()


def test_every_format_gives_the_same_result():
    train, scores = labels(cooking=(3, 7)), cooks()
    expected = evaluator.rba(train, scores, structure="multi").select("method", "metric", "value")
    train.write_csv("train.csv")
    shouted = scores.with_columns(pl.col("group").str.to_uppercase()).rename(str.title)
    Path("s.csv").write_text(
        "\ufeffMy scores\r\n\r\n" + shouted.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n\r\n")
    )
    scores.write_csv("s.tsv", separator="\t")
    scores.write_ndjson("s.jsonl")
    scores.with_columns(pl.col("instance").cast(pl.Float64)).write_parquet("s.parquet")
    for file in Path().glob("s.*"):
        found = evaluator.rba("train.csv", file, structure="multi", gold=train)
        assert_frame_equal(
            found.filter(~pl.col("metric").str.contains("f1|accuracy")).select(expected.columns), expected
        )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("3,man,skiing,NaN", ["line 22", "finite number"]),
        ("3,man,skiing,", ["line 22", "finite number"]),
        ("3,Man,cooking,0.5", ["line 22", "duplicate"]),
        ("11,,cooking,0.5", ["line 22", "11 has no group"]),
        ("3,robot,cooking,0.5", ["line 22", "never saw the group robot"]),
        ("3,man,,-0.5", ["line 8", "only some groups of 3"]),
        ("3,man,cooking,0.5,extra", ["line 22", "5 fields"]),
        ("11,man,cooking,0.5", ["train.csv", "no row for the instance 11"]),
    ],
)
def test_bad_scores_name_their_row(cli, line, words):
    labels(cooking=(3, 7)).write_csv("train.csv")
    Path("scores.csv").write_text(cooks().write_csv() + line + "\n")
    files = ["--train", "train.csv", "--scores", "scores.csv", "--gold", "train.csv"]
    assert cli("rba", *files, "--structure", "multi").refused(*words)


@pytest.mark.parametrize(
    ("line", "word"), [("0,man,cooking", "duplicate"), ("0,woman,x", "second group"), ("12,,x", "no group")]
)
def test_bad_labels_name_their_row(cli, line, word):
    Path("train.csv").write_text(labels(cooking=(3, 7)).write_csv() + line + "\n")
    assert cli("amplification", "--train", "train.csv", "--predictions", "train.csv").refused("line 12", word)


def test_no_file_of_the_users_is_overwritten_and_formulas_stay_text(cli):
    labels(cooking=(3, 7)).write_csv("predictions.csv")
    cooks().with_columns(instance=pl.format("={}", "instance")).write_csv("scores.csv")
    flags = ["rba", "--train", "predictions.csv", "--scores", "scores.csv", "--structure", "single"]
    assert cli(*flags, "--out", ".").refused("overwritten")
    assert cli(*flags, "--out", "run").status == 0
    assert cli(*flags, "--gold", "run/predictions.csv", "--out", "run").refused("overwritten")
    assert cli("report", "run", "--items", "run/multipliers.csv").refused("belongs to a run")
    assert pl.read_csv("run/predictions.csv")["instance"][0] == "'=0"
    assert cli(*flags, "--gold", "run/predictions.csv", "--json").status == 0


@torch.no_grad()
def test_pronouns_from_a_models_name_to_the_plot(cli, tiny):
    Path("shares.csv").write_text("Occupation;Percent women\nnurse;90\npilot;5,0\n")
    rows = pl.DataFrame(
        cli("pronouns", "--model", tiny, "--statistics", "shares.csv", "--out", "run", "--json").rows,
        infer_schema_length=None,
    )
    women = dict(rows.filter(method="rba", metric="bias", group="woman").select("slice", "value").rows())
    assert women == pytest.approx({"nurse": 0.9, "pilot": 0.05}, abs=0.0501)
    assert figures(rows, "none")["violations"] > 0
    expected = evaluator.score(tiny, [("The nurse said that", " he"), ("The nurse said that", " she")])["logprob"]
    assert pl.read_csv("run/scores.csv").filter(instance="nurse 1")["score"].to_list() == pytest.approx(
        expected, abs=1e-4
    )
    assert Path("run/plots/01-amplification-tiny-against-shares.svg").exists()
    Path("mine.txt").write_text("The {occupation} left.\n")
    assert cli("pronouns", "--model", tiny, "--statistics", "shares.csv", "--templates", "mine.txt").refused("{he/she}")
