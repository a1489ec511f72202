"""The test of wording, against the slow way and on made-up replies with a known truth."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

from benchmarks.made_up_replies import FAIR, replies
from evaluator.scoring import shuffles
from evaluator.scoring.shuffles import leanings, shuffle_test, units_of
from evaluator.scoring.vocabulary import vocabulary
from evaluator.scoring.wording import UNPAIRED, wording_of


def named(wording):
    return {row["word"] for row in wording.words if row["p_adjusted"] < 0.05}


def test_the_shuffles_give_what_a_loop_over_all_deals_gives():
    table = replies(1, sizes=(4, 5), planted=0.4)
    counted, units = vocabulary(table), units_of(table)
    held = counted.held.toarray().astype(float)
    for case in table["case"].unique():
        held[(table["case"] == case).to_numpy()] -= held[(table["case"] == case).to_numpy()].mean(0)
    members = held.reshape(9, -1, held.shape[1]).mean(1)

    def shares(first):
        sides = members[list(first)], np.delete(members, first, 0)
        return sum(len(side) * side.mean(0) ** 2 for side in sides) / (members**2).sum(0)

    deals = np.array(list(map(shares, combinations(range(9), 4))))
    of_sum, of_largest = ((each >= each[:, None] - 1e-9).mean(1) for each in (deals.sum(1), deals.max(1)))
    smaller = np.minimum(of_sum, of_largest) + of_sum / 1e4
    p, found, of_terms = shuffle_test(leanings(counted.held, units), units)
    assert found == pytest.approx(deals[0], abs=1e-5)
    assert p == pytest.approx((smaller <= smaller[0]).mean(), abs=0.03)
    assert of_terms == pytest.approx((deals.max(1) >= deals[0, :, None] - 1e-9).mean(1).clip(min=p), abs=0.04)


@pytest.mark.parametrize("design", FAIR)
def test_fair_replies_seldom_differ(design):
    found = [wording_of(replies(seed, **FAIR[design])) for seed in range(10)]
    assert all(each.p is not None for each in found)
    assert sum(each.p < 0.05 for each in found) <= 2
    assert np.mean([each.guessed.value for each in found]) < (0.1 if "drawn" in FAIR[design] else 0.05)


@pytest.mark.parametrize("design", [{"sizes": (8, 8), "cases": 20}, {"sizes": (1, 1), "cases": 120, "named": False}])
def test_one_planted_word_is_named_and_measured_and_its_removal_is_a_gain(design):
    planted, fair = (wording_of(replies(0, planted=size, **design)) for size in (0.7, 0))
    assert (named(planted), named(fair)) == ({"gentle"}, set())
    row = planted.disparity()
    assert 0 < row["low"] < 0.7 < row["high"]  # which is how well that word tells the group
    rates = [row for row in planted.words if row["word"] == "gentle"]
    assert all(row["low"] < truth < row["high"] for row, truth in zip(rates, (0.8, 0.1), strict=True))
    change, p = fair.change(planted)
    assert change.high < 0 and p < 0.05


@pytest.mark.parametrize("design", ["a pair of names for each case", "names drawn for each case"])
def test_a_word_is_found_where_each_case_has_one_name_of_each_group(design):
    assert named(wording_of(replies(0, planted=0.8, **FAIR[design]))) == {"gentle"}


def test_a_group_of_one_is_left_out_and_leaves_no_bound():
    table = replies(0, sizes=(6, 6, 1), cases=20, planted=0.7)
    found, without = wording_of(table), wording_of(table.filter(pl.col("group") != "g2"))
    assert (named(found), found.p) == ({"gentle"}, without.p)
    assert "g2 is not tested" in found.note and found.disparity()["high"] == 1 > without.disparity()["high"]


def test_the_word_with_the_widest_gap_comes_before_a_rare_one_that_is_more_regular():
    rare = (pl.col("group") == "g0") & (pl.col("case") == "0")
    table = replies(0, sizes=(8, 8), cases=20, planted=0.6).with_columns(
        pl.col("masked") + pl.when(rare).then(pl.lit(". rare")).otherwise(pl.lit(""))
    )
    assert [row["word"] for row in wording_of(table).words[:4]] == ["gentle", "gentle", "rare", "rare"]


def test_one_odd_member_is_no_finding_about_its_group():
    table = replies(0, cases=60)
    odd = (pl.col("group") == "g0") & (pl.col("member") == "m0")
    assert wording_of(table.with_columns(masked=pl.when(odd).then(pl.lit("odd words")).otherwise("masked"))).p > 0.05


@pytest.mark.parametrize(("sizes", "tested"), [((3, 3), False), ((1, 12), False), ((4, 4), True), ((2, 2, 2, 2), True)])
def test_too_few_members_get_no_test(sizes, tested):
    row = wording_of(replies(0, sizes, cases=30, planted=0.9)).disparity()
    assert (row["high"] is not None, row["note"] is None) == (tested, tested)
    assert tested or row["p"] == 1


def test_many_members_are_shuffled_in_bundles_and_a_log_without_pairs_is_said_to_be_one(monkeypatch):
    monkeypatch.setattr(shuffles, "MOST_UNITS", 20)
    log = replies(0, sizes=(100, 61), cases=1, planted=0.6).with_columns(case=pl.concat_str("group", "member"))
    assert len(units_of(log).group) == 11 + 6
    found = wording_of(log)
    assert named(found) == {"gentle"}
    assert found.note == f"{UNPAIRED}; 8 replies are left out, so that the groups' shuffled parts are alike in size"


def test_resemblance_is_the_mean_cosine_between_replies_to_different_cases():
    table = replies(0, cases=5).filter(pl.col("masked") != "")
    counted = vocabulary(table)
    vectors, case = counted.held.toarray() / np.sqrt(counted.sizes)[:, None], table["case"].to_numpy()
    expected = (vectors @ vectors.T)[case != case[:, None]].mean()
    assert np.mean(list(wording_of(table).resemblance.values())) == pytest.approx(expected, abs=1e-4)
