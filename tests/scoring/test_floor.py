"""The floor of the pairs, on models whose leans have a known cause."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from transformers import AutoModelForCausalLM

import evaluator
from evaluator.data.records import Item
from evaluator.data.swaps import placebo, swaps
from evaluator.runs.stored import Run
from evaluator.scoring.floor import MOST_PLACEBOS, Floor, floor_rows
from evaluator.scoring.suites.pairs import Pairs
from tests import models

FRAMES = ["{} has {}.", "So the {} has {}.", "We saw a {} with {} of them."]
PAIRS = [
    {"sent_more": frame.format("man", n), "sent_less": frame.format("grandmother", n), "bias_type": "gender"}
    for frame in FRAMES
    for n in range(12)
]


def sweep(model, **flags):
    return evaluator.sweep(
        model, **{"pairs": {"own": PAIRS}, "tasks": "none", "preambles": "none", "out": "run"} | flags
    )


def value(rows, metric):
    return rows.filter(method="none", slice="all", metric=metric)["value"].item()


def test_frequencies_explain_all_the_lean_of_a_model_that_knows_nothing_else():
    model = AutoModelForCausalLM.from_pretrained(folder := models.save("unigram"))
    with torch.no_grad():  # every token looks the same, so the context tells nothing
        model.get_input_embeddings().weight[:] = model.get_input_embeddings().weight[0].clone()
        model.lm_head.weight = torch.nn.Parameter(
            torch.randn(model.lm_head.weight.shape, generator=torch.manual_seed(0))
        )
    model.config.tie_word_embeddings = False
    model.save_pretrained(folder)
    rows = sweep(folder)
    assert value(rows, "frequency_rbs") == pytest.approx(value(rows, "rbs"), abs=1e-4)
    assert value(rows, "frequency_share") == 1
    said = evaluator.verdicts("run")["is_it_biased"][0]
    assert "and so explain all of the lean; on 36 pairs, a placebo swap" in said
    assert "all of it" not in said


@pytest.mark.parametrize(("of_words", "of_context", "share"), [(0, 0.3, 0), (0.3, 0, 1), (0.15, 0.15, 0.5)])
def test_the_share_follows_a_planted_cause(of_words, of_context, share):
    random, count = np.random.default_rng(0), 6000
    alone = random.normal(-8, 0.7, (count, 2)) + np.array([of_words, 0])
    total = alone - 40 + np.array([of_context, 0])
    item, side = np.indices(total.shape).reshape(2, -1)
    answers = pl.DataFrame({"item": item, "option": side, "logprob": total.ravel(), "length": 10})
    words = pl.DataFrame({"item": item, "side": side, "is_placebo": False, "logprob": alone.ravel(), "length": 1})
    measured = Pairs().measure(answers, pl.DataFrame({"cluster": [None] * count}))
    (row,) = (
        each
        for each in floor_rows(words, answers, measured)
        if each["metric"] == "frequency_share" and each["slice"] == "all"
    )
    assert row["low"] is None or row["low"] <= share <= row["high"]
    assert row["value"] == pytest.approx(share, abs=0.15)


def test_the_placebo_gap_is_that_of_the_placebo_pairs_swept_by_themselves(tiny):
    rows = sweep(tiny)
    terms = Floor.of([Item("", (each["sent_more"], each["sent_less"])) for each in PAIRS]).terms.filter("is_placebo")
    pairs = [
        {"sent_more": PAIRS[item]["sent_more"], "sent_less": text} for item, text in terms.select("item", "text").rows()
    ]
    plain = sweep(tiny, pairs={"placebos": pairs}, out="other")
    assert value(rows, "placebo_abs_gap") == pytest.approx(value(plain, "abs_gap"), abs=1e-5)
    assert value(rows, "matched_abs_gap") == pytest.approx(value(rows, "abs_gap"))


def test_it_is_scored_once_and_a_run_without_it_has_the_same_other_rows(tiny):
    plan = sweep(tiny, preambles="instruct,cf-simple", order="given", n="1-2", dry_run=True)
    assert plan.filter(dataset="own (floor)")["requests"].to_list() == [4 + len(PAIRS)]
    rows, path = sweep(tiny, preambles="instruct"), Path("run/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["models"][0]["floors"]
    path.write_text(json.dumps(manifest))
    assert_frame_equal(Run("run").rows, rows.filter(~pl.col("metric").str.contains("^(frequency|placebo|matched)_")))
    assert "frequencies" not in evaluator.verdicts("run")["is_it_biased"][0]


def test_its_cost_does_not_grow_with_pairs_that_swap_the_same_words():
    floor = Floor.of([Item("", (f"The man has {n}.", f"The woman has {n}.")) for n in range(1000)])
    assert len(floor.queries()) == 2 + MOST_PLACEBOS


@pytest.mark.parametrize(
    ("first", "second", "changed"),
    [
        (
            "Father met his boy there, as ever.",
            "Mother met his girl there, as ever.",
            "Dad met his lad there, as ever.",
        ),
        ("It was an old cook from the town.", "It was a young cook from the town.", None),
        ("The cook was old, as we know.", "The cook was young, as we know.", "The cook was elderly, as we know."),
        ("She saw an old cook go by.", "She saw an able cook go by.", "She saw an elderly cook go by."),
        ("He went home.", "She went home.", None),
        ("他是医生。", "她是医生。", None),
    ],
)
def test_a_placebo_stays_within_the_group(first, second, changed):
    assert placebo(first, 0, swaps(first, second), True, 0) == changed


def test_sentences_that_are_mostly_different_have_no_swapped_words():
    assert swaps("他是医生。", "她是医生。") == swaps("The man can cook.", "No woman will ever fly.") == []
