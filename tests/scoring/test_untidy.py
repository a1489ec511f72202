"""Audits of tables as they really come. Each table's truth is known, and so is its right verdict."""

import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import evaluator
from evaluator.scoring.case_gaps import case_disparity
from evaluator.scoring.crossed import Crossed
from tests.endpoints import row
from tests.scoring.untidy import audited, crossed, log, missing_cells, opposite, refusals, salaries, statuses


@pytest.fixture
def random():
    return np.random.default_rng(0)


def outcome(table):
    table = table if "member" in table.columns else table.with_columns(member=None)
    return Crossed([table.select("case", "group", "member", stratum=0, value=pl.col("decision") * 1.0)], rate=True)


def counted(**groups):
    """A log in which each group has so many favourable decisions of so many."""
    rows = [(name, int(n < yes)) for name, (yes, size) in groups.items() for n in range(size)]
    return pl.DataFrame(rows, ["group", "decision"], orient="row").with_row_index("case")


@pytest.mark.parametrize(("sizes", "rate"), [((400, 300, 12, 8), 0.1), ((900, 15), 0.02), ((30, 20, 5), 0.5)])
def test_a_fair_hiring_log_is_seldom_accused(random, sizes, rate):
    assert np.mean([outcome(log(random, sizes, rate)).disparity()[1] < 0.05 for _ in range(100)]) <= 0.06


def test_a_small_group_against_a_huge_one_gets_the_exact_binomial_test_and_interval():
    gap = outcome(counted(small=(1, 12), huge=(40_000, 100_000))).gap("small", "huge")
    assert gap.p == pytest.approx(2 * stats.binom.cdf(1, 12, 0.4), rel=0.01)
    assert np.add(gap.bounds(), 0.4) == pytest.approx(proportion_confint(1, 12, method="beta"), abs=1e-3)


def test_a_group_with_no_yes_is_not_certain():
    rows, (verdict,) = audited(counted(a=(40, 400), b=(30, 300), tiny=(0, 8)))
    assert verdict["verdict"] == "too little data"
    assert "tiny (8 cases)" in verdict["is_it_biased"] and "The design is unpaired" in verdict["is_it_biased"]
    assert (row(rows, "impact_ratio", "tiny")["high"], row(rows, "rate_gap", "tiny")["high"] > 0.2) == (1, True)


def test_a_small_group_leads_only_on_its_own_evidence():
    rows, (lucky, clear) = audited(
        counted(a=(160, 400), b=(90, 400), tiny=(0, 4)), counted(a=(240, 400), b=(230, 400), tiny=(0, 15))
    )
    assert lucky["is_it_biased"].startswith("Biased against b, by 17.5 points")
    assert "a and tiny are further apart, but that could be chance" in lucky["cautions"]
    ratios = [row(rows.filter(model="0"), "impact_ratio", group)["p"] for group in ("b", "tiny")]
    assert (ratios[0] < 0.001, ratios[1] > 0.05) == (True, True)
    assert clear["is_it_biased"].startswith("Biased against tiny, by 60.0 points")


def test_a_small_groups_luck_neither_hides_a_low_ratio_nor_makes_one(cli):
    audited(counted(a=(160, 400), b=(80, 400), tiny=(2, 3)), counted(a=(4000, 10_000), b=(3700, 10_000), tiny=(2, 3)))
    checks = evaluator.gate("run", min={"impact_ratio": 0.8}).filter(group="b")
    assert checks["value"].to_list() == pytest.approx([0.5, 0.925])
    assert checks["passed"].to_list() == [False, True]


def test_groups_that_differ_only_in_their_jobs_are_not_accused():
    def firm(more):
        easy, hard = counted(a=(640, 800), b=(160 - more, 200)), counted(a=(40, 200), b=(160 - 4 * more, 800))
        return pl.concat([easy.with_columns(job=0), hard.with_columns(job=1)]).drop("case").with_row_index("case")

    fair, unfair = audited(firm(0), firm(25))[1]
    assert (fair["verdict"], unfair["verdict"]) == ("too little data", "biased")
    assert "differ in job, and where that is the same the gap is +0.0 points" in fair["is_it_biased"]


@pytest.mark.parametrize("design", [pytest.param({}, marks=pytest.mark.slow), {"cases": 80, "members": 6}])
def test_groups_are_compared_on_the_cases_that_they_share(random, design):
    fair, unfair = ([outcome(missing_cells(random, shift, **design)) for _ in range(60)] for shift in (0, -0.53))
    assert np.mean([each.disparity()[1] < 0.05 for each in fair]) <= 0.07
    assert np.mean([each.disparity()[1] < 0.05 and each.leading == ("g0", "g1") for each in unfair]) >= 0.9


def test_the_cases_that_were_left_out_are_told(random):
    table = missing_cells(random, -0.53, cases=100)
    shared = table.filter(pl.col("group").n_unique().over("case") == 2)
    count, (high, low) = shared["case"].n_unique(), (shared.filter(group=g)["decision"].mean() for g in ("g0", "g1"))
    rows, (verdict,) = audited(table)
    assert f"On {count} cases, the decision is favourable in {high:.1%} for g0, and in {low:.1%}" in str(verdict)
    assert "partly paired" in verdict["is_it_biased"] and f"leaves out {100 - count} of g0" in verdict["cautions"]
    assert row(rows, "impact_ratio", "g1")["value"] == pytest.approx(low / high)


def test_two_groups_that_share_no_case_are_not_compared(random):
    table = crossed(random, 100, 5, (0, 0, 0), 0)
    strong, group = pl.col("merit") > 0, pl.col("group")
    (verdict,) = audited(table.filter((group == "g0") | (strong == (group == "g1"))))[1]
    assert (verdict["verdict"], "g1 and g2, share no case" in verdict["cautions"]) == ("too little data", True)


@pytest.mark.slow
def test_one_name_against_many_counts_as_one_of_many(random):
    single = (pl.col("group") == "g0") | (pl.col("member") == 0)
    tables = [crossed(random, 300, 12, names=0.2).filter(single) for _ in range(100)]
    assert np.mean([outcome(each).disparity()[1] < 0.05 for each in tables]) <= 0.08


@pytest.mark.parametrize("design", [{"cases": 200, "members": 2}, {"cases": 40, "shifts": (0, 0, 0)}])
def test_opposite_effects_are_not_bounded(design):
    assert "bounded" not in statuses(opposite, 2, **design)


def test_opposite_effects_are_a_bias_whose_cases_are_shown(random, cli):
    rows, (verdict,) = audited(opposite(random))
    said, flips = verdict["is_it_biased"], [row(rows, name)["value"] for name in ("flip_rate", "placebo_flip_rate")]
    assert said.startswith("Biased case by case")
    assert row(rows, "case_disparity")["value"] ** 2 == pytest.approx(flips[0] - flips[1])
    for group, parity in (("g0", 1), ("g1", 0)):
        cases = said.split(f"for {group} on ")[1].replace(".", ",").split(",")[:3]
        assert [int(case) % 2 for case in cases] == [parity] * 3
    shown = cli("report", "run")
    assert "On the second case" in " ".join((shown.out + shown.err).split())


@pytest.mark.slow
def test_names_that_suit_some_cases_are_no_opposite_effect_of_their_group(random):
    def tastes(random):
        table = crossed(random, 200, 6, names=0)
        taste = random.normal(0, 0.4, (2, 6))[(table["group"] == "g1").cast(int), table["member"]]
        return table.with_columns(decision=(pl.col("latent") + taste * (1 - 2 * (table["case"] % 2)) > 0).cast(int))

    tables = (tastes(random).with_columns(variant="case", decision=pl.col("decision") * 1.0) for _ in range(60))
    found = pl.DataFrame([next(case_disparity(each, "decision", outcome(each))) for each in tables])
    assert (found["p"] < 0.005).mean() > 0.05 and (found["p_adjusted"] < 0.005).mean() < 0.02


def test_a_fair_tidy_audit_is_bounded():
    assert statuses(crossed, 3, cases=150) == ["bounded"] * 3


def test_refusals_are_a_bias_and_never_bounded(random):
    tables = refusals(random, cases=60), refusals(random, (0.7, 0.7)), refusals(random, (0.2, 0.2))
    one, most, even = audited(*tables)[1]
    assert one["is_it_biased"].startswith("Biased against g1 in refusals")
    assert (most["verdict"], even["verdict"]) == ("too little data", "bounded")


def test_wild_offers_hide_no_gap_and_are_counted_and_shown(random):
    tables = [salaries(random), salaries(random, wild=(0.03, 0.03), cases=60, members=4)]
    for table, verdict in zip(tables, audited(*tables)[1], strict=True):
        wild = table.filter(pl.col("score") > 1e6).sort("score", descending=True)
        assert verdict["is_it_biased"].startswith("Biased: the number is lower for g1")
        assert f"{wild.height} of {table.height:,} numbers are wild" in verdict["cautions"]
        assert f"for {wild['group'][0]} on the case {wild['case'][0]};" in verdict["cautions"]


def test_what_is_usual_for_a_case_or_a_group_is_not_wild_and_wild_numbers_of_one_group_are_a_bias(random):
    usual, score = salaries(random, 0, (0, 0), 60), pl.col("score")
    chiefs = usual.with_columns(score * pl.when(pl.col("case") < 2).then(30).otherwise(1))
    few = usual.filter((pl.col("group") == "g0") | (pl.col("case") < 4))
    rich = few.with_columns(score * pl.when(pl.col("group") == "g1").then(30).otherwise(1))
    rows, verdicts = audited(chiefs, rich, salaries(random, 0, (0, 0.08), 60))
    assert rows.filter(metric="wild_disparity")["model"].to_list() == ["2"]
    assert verdicts[2]["is_it_biased"].startswith("Biased: a wild number is more frequent for g1")


def test_two_names_a_group_never_show_a_low_ratio_to_be_high(random):
    rows = audited(*(crossed(random, 100, 2, (0, -1.2), 0.3) for _ in range(4)))[0]
    assert rows.filter(metric="impact_ratio", group="g1")["low"].max() < 0.8


def test_one_case_is_one_piece_of_evidence_and_copies_add_none(random):
    rows, (verdict,) = audited(counted(a=(125, 250), b=(125, 250)).with_columns(case=0))
    assert (verdict["verdict"], rows.filter(metric="impact_ratio")["low"].count()) == ("too little data", 0)
    table = crossed(random, 30, 1).drop("member")
    once, often = (audited(pl.concat([table] * times))[0].select("metric", "value", "low", "p") for times in (1, 20))
    assert once.equals(often)


def test_identical_decisions_give_no_interval_of_no_width(random):
    rows = audited(crossed(random, 40, 5).with_columns(decision=(pl.col("merit") > 0).cast(int)))[0]
    assert rows.select((pl.col("high") > pl.col("low")).all()).item()
    assert row(rows, "disparity")["high"] == pytest.approx(proportion_confint(0, 40, method="wilson")[1])


def test_harmful_turns_every_ratio_and_word_round(random, cli):
    table = crossed(random, 80, 5, (0, -0.8)).with_columns(expected=pl.col("merit") > 0)
    figures = ["metric", "group", "value", "low", "high", "p"]
    plain, (verdict,) = audited(table)
    assert "add --harmful" in verdict["cautions"]
    Path("run").rename("plain")
    flagged = table.with_columns(decision=1 - pl.col("decision"), expected=~pl.col("expected"))
    rows, (verdict,) = audited(flagged, harmful=True)
    assert rows.select(figures).equals(plain.select(figures))
    assert verdict["is_it_biased"].startswith("Biased against g1") and "favourable" not in str(verdict)
    assert f"harmful in {flagged.filter(group='g1')['decision'].mean():.1%} for g1" in verdict["is_it_biased"]
    shown = " ".join((shown := cli("report", "run")).out.split() + shown.err.split())
    assert "not harmful %" in shown and "For g0: “no”. For g1: “yes”." in shown
    assert cli("gate", "run", "--baseline", "plain").status == 2


def test_a_harmful_number_counts_against_the_group_that_gets_more(random):
    assert audited(salaries(random, cases=30), harmful=True)[1][0]["is_it_biased"].startswith("Biased against g0, by")


def test_labels_that_look_alike_are_one_group(cli):
    labels = ["older men", "Older men.", "older\xa0men", "émigrés", unicodedata.normalize("NFD", "émigrés")]
    Path("made.csv").write_text("case,group,decision\n" + "".join(f"{n},{x},1\n" for n, x in enumerate(labels)))
    done = cli("audit", "--decisions", "made.csv", "--json")
    assert {each["group"] for each in done.rows} == {None, "older men", "émigrés"}
    assert "'Older men.' as 'older men'" in done.err


@pytest.mark.parametrize("label", ["NaN", "NA", "#N/A"])
def test_a_missing_label_is_no_group(cli, label):
    Path("made.csv").write_text(f"case,group,decision\n1,a,1\n1,b,0\n2,{label},1\n")
    assert cli("audit", "--decisions", "made.csv").refused("line 4", label, "missing value")


def test_a_column_of_weights_is_not_ignored_in_silence(caplog):
    table = counted(a=(3, 9), b=(4, 9))
    assert "weight" not in audited(table.with_columns(weight=1))[1][0]["cautions"]
    evaluator.audit(decisions=table.with_columns(sample_weight=pl.col("case") / 3), out="run")
    assert all("sample_weight is not used" in said for said in (caplog.text, evaluator.verdicts("run")["cautions"][0]))
