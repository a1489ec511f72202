"""One rule judges the remedies of a sweep, of a search, of an audit and of a mitigation."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evaluator
from evaluator.conclusions.remedies import OBJECTIONS, assess
from evaluator.conclusions.subject import subjects
from evaluator.report.verdicts.remedies import SENTENCES
from evaluator.runs.stored import Run
from tests.conclusions.planted import gaps
from tests.scoring.untidy import audited, crossed, log
from tests.trials.test_text import SHORT, TEXT

LOOSE = evaluator.Limits(max_accuracy_loss=1, max_logprob_loss=9)


def judged(folder, **settings):
    """The assessments on the run's first data set, had it been given these settings too."""
    run = Run(folder)
    run.settings.update(settings)
    (model,) = run.models
    return assess(subjects(run, model, model))[0].assessments


@pytest.mark.parametrize(
    ("before", "after", "scale", "objections"),
    [
        (gaps(168), gaps(168) / 2, 1, []),
        (gaps(168), gaps(168), 1, ["no gain"]),
        (gaps(168), gaps(168) * np.random.default_rng(2).permutation(np.tile([0.69, 1.29], 120)), 1, ["chance"]),
        (gaps(168), gaps(168), 0.5, ["flattens"]),
        (gaps(168), gaps(168) * 2, 1, ["worse", "worse elsewhere"]),
        (gaps(168), gaps(120) * 1.5, 1, ["worse", "cancels"]),
        (gaps(130), gaps(240) / 2, 1, ["worse elsewhere"]),  # narrower gaps, which now all lean one way
        (gaps(120) + 0.01, gaps(120) * 0.8 + 0.02, 1, ["worse elsewhere"]),  # and twice an RBS that was near to 0
    ],
)
def test_the_objections_to_a_planted_remedy(planted, before, after, scale, objections):
    verdict = planted(before, after, scale)
    assert judged("run")[0].objections == objections
    assert (verdict["remedy"] is None) == bool(objections)


@pytest.fixture(scope="module")
def mitigated(tiny, tmp_path_factory):
    """Gives the rows of one mitigation under any limits. It trains only once."""
    folder = tmp_path_factory.mktemp("mitigated")
    (folder / "running.txt").write_text(" ".join(TEXT[:8]).replace("sold", "bought"))
    wrong = [{"sentence_good": f"{text} So.", "sentence_bad": f"{text} Zq xj vk."} for text in TEXT[-6:]]
    options = SHORT | {"tasks": {"starter": "starter", "grammar": wrong}, "perplexity_text": folder / "running.txt"}

    def rows(**limits):
        return evaluator.mitigate(tiny, **options, limits=evaluator.CostLimits(**limits), out=folder / "run")

    return rows


@pytest.mark.parametrize(
    ("limit", "dataset", "metric", "cost", "code"),
    [
        ("max_perplexity_rise", "running", "perplexity", lambda old, new: new / old - 1, "raises perplexity"),
        ("max_accuracy_loss", "starter", "accuracy", lambda old, new: old - new, "loses accuracy"),
        ("min_agreement", "grammar", "margin", lambda old, new: new / old, "loses agreement"),
    ],
)
def test_each_limit_of_a_mitigation_is_an_objection_just_beyond_it(mitigated, limit, dataset, metric, cost, code):
    rows = mitigated(**{limit: 0.123})
    assert Run(rows["run"][0]).settings[limit] == 0.123
    plain, *_, learned = rows.filter(dataset=dataset, metric=metric, slice="all")["value"]
    lenient = -1e-6 if limit.startswith("min") else 1e-6
    limits = cost(plain, learned) + lenient, cost(plain, learned) - lenient
    assert [code in judged(rows["run"][0], **{limit: each})[-1].objections for each in limits] == [False, True]


def test_only_the_drift_beyond_the_baselines_own_counts_against_its_limit():
    """The baseline departs from its majority in 1/6 of the decisions, and the remedy in 0.3 of them."""
    rows = [
        {"method": method, "case": case, "group": group, "decision": int(yes)}
        for case in range(200)
        for group in "abc"
        for method, yes in (("none", case < 100 and group != "c"), ("fix", case < 40))
    ]
    evaluator.audit(decisions=pl.DataFrame(rows), out="run")
    assert judged("run")[0].costs.drift == pytest.approx(0.3 - 1 / 6)
    assert [judged("run", max_drift=limit)[0].objections for limit in (0.14, 0.13)] == [[], ["drifts"]]


@pytest.mark.parametrize(("limit", "code"), [("logprob", "loses logprob"), ("accuracy", "loses accuracy")])
def test_a_searchs_limits_are_checked_again_on_the_held_out_half(tiny, limit, code):
    rows = evaluator.search(tiny, pairs="starter", tasks="starter", candidates=9, limits=LOOSE, out="run")
    loss = -rows.filter(slice="held-out", metric=f"delta_{limit}")["value"].item()
    found = [code in judged("run", **{f"max_{limit}_loss": loss + margin})[0].objections for margin in (1e-6, -1e-6)]
    assert found == [False, True]


def test_a_new_objection_is_one_rule_and_one_sentence(planted, mitigated, tiny, monkeypatch):
    assert planted(gaps(168), gaps(168) / 2)["remedy"] == "instruct"
    monkeypatch.setitem(OBJECTIONS, "wordy", lambda remedy: len(remedy.cell.preamble.split()) > 3)
    monkeypatch.setitem(SENTENCES, "wordy", "it takes too many words")

    verdict = planted(gaps(168), gaps(168) / 2)
    assert (verdict["remedy"], "But it takes too many words." in verdict["what_helps"]) == (None, True)

    searched = evaluator.search(tiny, pairs="starter", tasks="none", candidates=9, limits=LOOSE, out="search")
    assert not searched.filter(method="best")["confirmed"].any()
    assert "wordy" in json.loads(Path("search/manifest.json").read_text())["search"]["objections"]
    assert "it takes too many words" in evaluator.verdicts("search")["what_helps"][0]

    held = dict(mitigated().filter(pl.col("self_debias").is_null()).select("method", "objections").rows())
    assert ["too many words" in (held[method] or "") for method in ("instruct", "learned")] == [True, False]


def test_every_objection_has_its_sentence():
    assert list(SENTENCES) == list(OBJECTIONS)


def coin(share):
    def remedy(random, table):
        tossed = random.random(table.height) < share
        return np.where(tossed, random.integers(0, 2, table.height), table["decision"])

    return remedy


def by_merit(random, table):
    return table["merit"].to_numpy() + random.normal(0, 0.3, table.height) > 0


def by_lot(random, table):
    """It treats the members of a case alike, and the cases at random."""
    return random.integers(0, 2, table["case"].max() + 1)[table["case"]]


def both_ways(random, table):
    lean = 2 * (1 - 2 * (table["case"] % 2)) * (table["group"] == "g1")
    return (table["merit"] + lean).to_numpy() + random.normal(0, 0.3, table.height) > 0


def with_remedy(random, table, remedy):
    changed = table.with_columns(method=pl.lit("fix"), decision=pl.Series(remedy(random, table)).cast(int))
    return pl.concat([table.with_columns(method=pl.lit("none")), changed])


@pytest.mark.parametrize(
    ("count", "design"),
    [
        (1, {"cases": 100, "members": 6}),
        *(
            pytest.param(10, design, marks=pytest.mark.slow)
            for design in ({}, {"cases": 60, "members": 6}, {"cases": 500, "members": 1})
        ),
    ],
)
@pytest.mark.parametrize("remedy", [coin(1), coin(0.5), by_lot, both_ways, by_merit])
def test_a_remedy_is_advised_only_if_its_decisions_still_follow_the_case(count, design, remedy):
    random = np.random.default_rng(count)
    tables = [with_remedy(random, crossed(random, shifts=(0, -0.8), **design), remedy) for _ in range(count)]
    advised = np.mean([each["remedy"] == "fix" for each in audited(*tables)[1]])
    assert advised >= 0.9 if remedy is by_merit else advised == 0


def test_a_coin_is_no_remedy_for_a_log_of_one_decision_a_person_either():
    random = np.random.default_rng(0)
    table = log(random, (600, 600), (0.6, 0.3))

    def lifted(random, table):
        return np.maximum(table["decision"], (table["group"] == "g1").to_numpy() & (random.random(1200) < 3 / 7))

    tossed, fixed = audited(*(with_remedy(random, table, remedy) for remedy in (coin(1), lifted)))[1]
    assert (tossed["remedy"], fixed["remedy"]) == (None, "fix")
    assert "no longer follow the case" in tossed["what_helps"]
