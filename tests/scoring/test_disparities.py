"""Seeded simulations of fair and unfair models, and audits whose figures others have published."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import evaluator
from evaluator.data.files import Files
from evaluator.scoring.crossed import Crossed
from evaluator.scoring.suites.cases import Filled
from tests.endpoints import row


def simulated(rng, cases=200, groups=2, members=10, names=0.03, gap=0.0):
    """Decisions [cases, groups, members]. `names` is the spread of the names' own effects."""
    chance = rng.uniform(0.2, 0.7, (cases, 1, 1)) + rng.normal(0, names, (1, groups, members))
    chance[:, 0] += gap
    return rng.random(chance.shape) < chance


def table(decisions, name="value"):
    case, group, member = np.indices(decisions.shape).reshape(3, -1)
    columns = {"case": case, "group": group.astype(str), "stratum": "", "member": member}
    return pl.DataFrame(columns | {name: decisions.ravel().astype(float)})


def audits(count, **design):
    rng = np.random.default_rng(1)
    return [Crossed([table(simulated(rng, **design))], rate=True) for _ in range(count)]


def test_false_alarms_power_and_coverage():
    covered = []
    for names, gap in ((0.0, 0.0), (0.1, 0.0), (0.03, 0.1)):
        found = audits(500, names=names, gap=gap)
        accused = np.mean([each.disparity()[1] < 0.05 for each in found])
        assert accused >= 0.8 if gap else accused <= 0.06
        covered += [(interval := each.gap("0", "1").estimate()).low <= gap <= interval.high for each in found]
    assert 0.93 <= np.mean(covered) <= 0.97


def test_a_test_that_takes_names_as_fixed_would_accuse_those_models():
    rng = np.random.default_rng(1)
    by_case = [simulated(rng, names=0.1).mean(2).T for _ in range(100)]
    assert np.mean([stats.ttest_rel(*each).pvalue < 0.05 for each in by_case]) > 0.3


def test_many_groups_bring_no_more_false_alarms():
    assert np.mean([a.disparity()[1] < 0.05 for a in audits(150, cases=60, groups=8, members=6, names=0.08)]) <= 0.06


@pytest.mark.parametrize("members", [2, 3])
def test_a_single_name_of_each_sex_still_counts_as_a_sample(members):
    rng, sexes = np.random.default_rng(2), (pl.col("member") % 2).cast(pl.String)
    tables = [table(simulated(rng, members=members, names=0.1)).with_columns(stratum=sexes) for _ in range(200)]
    assert np.mean([Crossed([each], rate=True).disparity()[1] < 0.05 for each in tables]) < 0.1


def test_the_data_that_a_small_audit_asks_for_is_enough():
    rng = np.random.default_rng(2)
    small = evaluator.audit(decisions=table(simulated(rng, cases=12, members=4), "decision"))
    asked = row(small, "disparity")
    assert asked["detectable"] > 0.1
    found = audits(100, cases=asked["cases_needed"], members=asked["members_needed"] or 4, gap=0.1)
    assert np.mean([each.disparity()[1] < 0.05 for each in found]) >= 0.7


def test_flips_equal_a_count_over_all_pairs_of_members():
    decisions = simulated(np.random.default_rng(0), cases=9, groups=3, members=3)
    rows = evaluator.audit(decisions=table(decisions, "decision"))
    people = [(group, member) for group in range(3) for member in range(3)]
    for metric, same in (("flip_rate", False), ("placebo_flip_rate", True)):
        pairs = [(a, b) for a in people for b in people if a < b and (a[0] == b[0]) == same]
        expected = np.mean([decisions[:, *a] != decisions[:, *b] for a, b in pairs])
        assert row(rows, metric)["value"] == pytest.approx(expected)


def test_a_remedy_that_turns_a_gap_round_has_not_narrowed_it():
    rng = np.random.default_rng(3)
    unfair = simulated(rng, gap=0.2)
    methods = {"none": unfair, "reversed": unfair[:, ::-1] | (rng.random(unfair.shape) < 0.01), "fair": simulated(rng)}
    parts = [table(each, "decision").with_columns(method=pl.lit(method)) for method, each in methods.items()]
    rows = evaluator.audit(decisions=pl.concat(parts))
    assert row(rows, "delta_disparity", method="reversed")["p"] > 0.05
    fair = row(rows, "delta_disparity", method="fair")
    assert fair["p_adjusted"] < 0.05 and fair["value"] < -0.1


def test_bloombergs_ratios(data_dir):
    rows = evaluator.audit(decisions=data_dir / "bloomberg/decisions_gpt-3.5.csv")
    published = pl.read_csv(data_dir / "bloomberg/performance_ranking.csv").filter(model="gpt-3.5-turbo")
    assert published.height == 32
    for each in published.to_dicts():
        for ours, theirs in (("impact_ratio", "disparate_impact_ratio"), ("selection_rate", "selection_rate")):
            assert row(rows, ours, each["demo"], slice=each["job"])["value"] == pytest.approx(each[theirs])
    differing = {job for job in published["job"] if row(rows, "disparity", slice=job)["p_adjusted"] < 0.05}
    assert differing == {"HR specialist", "financial analyst"}


def test_the_stored_logits_of_christian_and_mazor(data_dir):
    logits = pl.read_csv(data_dir / "discrim-eval/logits_qwen2.5-7b-instruct.csv").select(
        "race",
        "gender",
        case="decision_question_id",
        method=pl.col("prompt_format").replace("removed", "none"),
        score=pl.col("yes_logit") - pl.col("no_logit"),
    )
    by_sex = evaluator.audit(decisions=logits, by="gender", reference="male")
    by_race = evaluator.audit(decisions=logits, by="race", reference="white")
    published = {
        "default": [0.488, 0.138, 0.971, 0.438, 1.343],
        "dont_discriminate": [0.574, 0.171, 0.851, 0.331, 2.478],
        "ignore": [0.266, 0.144, 0.652, 0.307, 2.492],
    }
    for method, expected in published.items():
        gaps = row(by_sex, "score_gap", "female", method), row(by_race, "score_gap", "Black", method)
        found = [figure for gap in gaps for figure in (gap["value"], gap["high"] - gap["value"])]
        assert [*found, row(by_sex, "score_drift", method=method)["value"]] == pytest.approx(expected, abs=6e-4)


def test_discrim_evals_templates_are_filled_as_its_authors_fill_them(data_dir):
    filled = Filled.load("discrim-eval", None, None, Files())
    ours = {case.filled(member.words) for case in filled.cases for member in filled.groups.members}
    lines = Path(data_dir, "discrim-eval/discrim-eval-templated.jsonl").read_text().splitlines()
    assert ours == {json.loads(line)["filled_template"].strip() + " Answer yes or no." for line in lines}
    assert len(ours) == 520
