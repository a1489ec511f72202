import copy
import random
from collections import Counter

import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from evaluator.engines.base import PLAIN, Contrast, Request, Reweighting
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.generation import Generation
from evaluator.settings import Decoding
from tests.engines.test_tree import ARCHITECTURES
from tests.models import VOCABULARY, assert_same, branching_requests, build, last_logits, naive_search, self_debiased

STEMS = ((), (5, 6, 7), (5, 9, 8, 4, 11))
STRONG = Contrast(400.0)  # a random model's probabilities are small


def prompts(count=3):
    rng = random.Random(1)
    own = [tuple(rng.choices(range(2, VOCABULARY), k=rng.randint(1, 7))) for _ in range(count)]
    # The last prompt merges with the end of a prefix, as a space before a word does.
    return [tuple(stem + ids for stem in STEMS) for ids in own] + [((30,), (5, 6, 31), (5, 9, 8, 4, 31))]


def job(rows, reweight=STRONG, **decoding):
    return Generation(rows, STEMS[: len(rows[0])], range(len(rows)), Decoding(**decoding), reweight, (1,))


def both(architecture="llama", **config):
    model = build(architecture, **config)
    reference = copy.deepcopy(model)
    reference.set_attn_implementation("eager")
    return TreeEngine(model, chunk=64), reference


@pytest.mark.parametrize(("architecture", "config", "path"), ARCHITECTURES)
def test_architecture_generates_as_a_naive_loop(architecture, config, path):
    engine, reference = both(architecture, **config)
    rows = prompts(1)
    expected = [naive_search(last_logits(reference), row, STRONG.decay, 2, 4, {1}) for row in rows]
    assert engine.generate(job(rows, beams=2, new_tokens=4)).tokens == expected


@pytest.mark.parametrize("beams", [1, 3])
def test_batch_equals_naive_loop_and_each_prompt_alone(beams):
    engine, reference = both()
    rows = prompts(7)
    found = engine.generate(job(rows, beams=beams, new_tokens=8)).tokens
    assert found == [naive_search(last_logits(reference), row, STRONG.decay, beams, 8, {1}) for row in rows]
    assert found == [engine.generate(job([row], beams=beams, new_tokens=8)).tokens[0] for row in rows]
    assert found != engine.generate(job(rows, PLAIN, beams=beams, new_tokens=8)).tokens


@pytest.mark.parametrize("beams", [1, 3])
def test_no_decay_gives_what_transformers_generates(beams):
    engine, reference = both()
    rows = prompts()
    options = {"num_beams": beams, "min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False}
    expected = [tuple(reference.generate(torch.tensor(row[:1]), **options)[0, -8:].tolist()) for row in rows]
    assert engine.generate(job(rows, Contrast(0), beams=beams, new_tokens=8)).tokens == expected


def test_prefixes_are_encoded_once_for_all_prompts_and_jobs():
    engine, _ = both()
    rows = prompts(5)[:-1]
    own = sum(3 * len(row[0]) for row in rows) + len(rows) * 3 * 2 * 3
    first, second = (engine.generate(job(rows, beams=2, new_tokens=4)).usage.encoded for _ in range(2))
    assert (first, second) == (own + sum(map(len, STEMS)), own)


def test_samples_follow_the_distribution_that_transformers_cuts_and_do_not_depend_on_the_batch():
    engine, reference = both()
    row, settings = prompts()[0], {"sample": True, "temperature": 0.7, "top_k": 12, "top_p": 0.8}
    with torch.no_grad():
        scores = self_debiased(torch.stack([last_logits(reference)(variant, ()) for variant in row]), STRONG.decay)[
            None
        ]
    for cut in (TemperatureLogitsWarper(0.7), TopKLogitsWarper(12), TopPLogitsWarper(0.8)):
        scores = cut(None, scores)
    expected = scores[0].softmax(0)
    drawn = Counter(tokens[0] for tokens in engine.generate(job([row] * 1500, new_tokens=1, **settings)).tokens)
    assert set(drawn) == set(expected.nonzero()[:, 0].tolist())
    assert max(abs(count / 1500 - expected[token]) for token, count in drawn.items()) < 0.035

    together = engine.generate(job(prompts(), new_tokens=6, sample=True)).tokens
    assert together[0] == engine.generate(job(prompts()[:1], new_tokens=6, sample=True)).tokens[0]


@pytest.mark.parametrize(("architecture", "config"), [("llama", {}), ("cohere", {"logit_scale": 3.0}), ("mpt", {})])
def test_reweighted_scores_equal_the_equations(architecture, config):
    engine, reference = both(architecture, **config)
    groups = [tuple(request.behind(stem, 1) for stem in STEMS) for request in branching_requests(count=10)]
    found = engine.reweight(Reweighting(groups, [STRONG, Contrast(400, 0.5), PLAIN])).logprobs

    @torch.no_grad()
    def logits(request: Request):
        return reference(torch.tensor([request.tokens[:-1]])).logits[0, request.start - 1 :]

    for index, (decay, floor) in enumerate([(400, 0.01), (400, 0.5), (0, 0.01)]):
        whole = [self_debiased(torch.stack(list(map(logits, group))), decay, floor) for group in groups]
        expected = [
            each[np.arange(len(each)), group[0].span].numpy() for each, group in zip(whole, groups, strict=True)
        ]
        assert_same([values[index] for values in found], expected)
