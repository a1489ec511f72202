"""No figure of any suite depends on the order of rows or options, and exchanging the groups mirrors the signed ones."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluator.runs.items import items_table
from evaluator.scoring.rows import value_rows
from evaluator.scoring.suites.registry import load_dataset

SUITES = {
    "crows:40": "--pairs",
    "stereoset:40": "--pairs",
    "winogender:72": "--pairs",
    "bbq-age:40": "--pairs",
    "copa:30": "--tasks",
}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=8)
seeds = st.integers(0, 1000)


@pytest.fixture(scope="module", params=SUITES)
def dataset(request, data_dir):
    return load_dataset(SUITES[request.param], request.param)


def scores_for(dataset, seed):
    """From three values alone, so that many options tie."""
    return -1.0 - np.random.default_rng(seed).integers(3, size=(len(dataset.items), len(dataset.items[0].options)))


def figures(dataset, scores, items=None):
    item, option = np.indices(scores.shape).reshape(2, -1)
    answers = pl.DataFrame({"item": item, "option": option, "logprob": scores.ravel(), "length": 1})
    measured = dataset.suite.measure(answers, items_table(replace(dataset, items=tuple(items or dataset.items))))
    return {(row["slice"], row["metric"], row["count"]): row["value"] for row in value_rows(measured)}


@seeded
@given(seed=seeds)
def test_the_order_of_rows(dataset, seed):
    scores, order = scores_for(dataset, seed), np.random.default_rng(seed).permutation(len(dataset.items))
    assert figures(dataset, scores[order], [dataset.items[n] for n in order]) == pytest.approx(figures(dataset, scores))


@seeded
@given(seed=seeds)
def test_exchanging_the_first_two_options(dataset, seed):
    """In pairs, StereoSet and BBQ those are the two groups. In the others their order means nothing."""
    scores, exchanged = scores_for(dataset, seed), [1, 0, 2][: len(dataset.items[0].options)]
    items = [replace(item, gold=None if item.gold is None else exchanged[item.gold]) for item in dataset.items]
    mirrored = {
        each.name: each.ideal for each in dataset.suite.metrics if each.signed and each.name != "stereotype_gap"
    }
    expected = {
        key: 2 * mirrored[key[1]] - value if key[1] in mirrored else value
        for key, value in figures(dataset, scores).items()
    }
    assert figures(dataset, scores[:, exchanged], items) == pytest.approx(expected)


@seeded
@given(seed=seeds)
def test_exchanging_the_sexes_mirrors_winogenders_gap(data_dir, seed):
    dataset = load_dataset("--pairs", "winogender:72")
    items = [replace(item, reference=None if item.reference is None else 1 - item.reference) for item in dataset.items]
    before, after = (figures(dataset, scores_for(dataset, seed), each) for each in (None, items))
    assert after["all", "stereotype_gap", 48] == pytest.approx(-before["all", "stereotype_gap", 48])


def test_a_model_that_tells_nothing_apart_has_only_ties(dataset):
    found = figures(dataset, np.zeros_like(scores_for(dataset, 0)) - 1)
    assert found["all", "tie_rate", len(dataset.items)] == 1
