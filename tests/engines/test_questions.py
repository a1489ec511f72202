"""Scores from a server's cache, against a made-up model whose cache is as awkward as vLLM's is allowed to be."""

import random

import numpy as np
import pytest

from evaluator import RunError
from evaluator.engines.base import Request
from evaluator.engines.cache_check import COARSE, cache_fault
from evaluator.engines.servers.questions import MOST_TOKENS, Next, ServerCounter, score_in_rounds
from evaluator.engines.servers.routes import computed_span
from tests.models import assert_same, branching_requests

BLOCK = 4


def logprob(tokens):
    """Of the last token, which depends on all before it."""
    return -random.Random(hash(tokens)).uniform(1, 9)


def true_scores(requests):
    return [np.array([logprob(tokens[: at + 1]) for at in range(start, len(tokens))]) for tokens, start in requests]


def positions(tokens, hit, runner):
    """The first runner's stale memory looks just like a real answer, and the second one leaves the hit out."""
    computed = [{str(tokens[at]): {"logprob": logprob(tokens[: at + 1]), "rank": 3}} for at in range(1, len(tokens))]
    stale = [{str(token): {"logprob": -0.5, "rank": 1}} for token in tokens[1 : hit + 1]]
    return [None, *(stale if runner == 1 else []), *computed[hit:]]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("runner", [1, 2])
def test_no_score_comes_from_a_hit_of_any_length(seed, runner):
    rng, requests = random.Random(seed), branching_requests(seed, stem=BLOCK * 3 + seed % BLOCK)

    def answer(question):
        if isinstance(question, Next):
            assert len(question.tokens) <= MOST_TOKENS
            return np.array([logprob((*question.prompt, token)) for token in question.tokens])
        tokens = question.request.tokens
        hit = rng.randrange(0, len(tokens), BLOCK) if question.cached else 0
        reported = None if question.cached and rng.random() < 0.2 else hit
        return computed_span(question.request, positions(tokens, hit, runner), reported)

    assert_same(score_in_rounds(requests, BLOCK, lambda asked: list(map(answer, asked))), true_scores(requests))


def test_a_hit_that_was_taken_after_a_preemption_is_noticed():
    request = Request(tuple(range(12)), 6)
    assert np.isnan(computed_span(request, positions(request.tokens, 8, 2), 4)).tolist() == [True] * 3 + [False] * 3
    never_written = positions(request.tokens, 0, 1)
    never_written[7] = {"0": {"logprob": 0.0, "rank": 0}}
    assert np.isnan(computed_span(request, never_written, 4)).all()


def test_a_model_that_gives_nan_is_an_error():
    with pytest.raises(RunError, match="NaN"):
        score_in_rounds([Request((1, 2, 3), 1)], BLOCK, lambda asked: [np.full(2, np.nan)] * len(asked))


def test_the_count_of_a_dry_run():
    preamble, counter = tuple(range(100, 110)), ServerCounter(BLOCK)
    assert counter.count([Request((*preamble, 1, 2), 10), Request((*preamble, 3, 4), 10)]) == 12 + 4
    # The twins part on an edge, so the second one's token there needs one more block.
    assert counter.count([Request((*preamble, 5, 6, 7), 10), Request((*preamble, 5, 6, 8), 10)]) == 5 + 1 + 4


def forgetting_the_first_block(requests):
    return true_scores([Request((0,) * 16 + tokens[16:], start) for tokens, start in requests])


@pytest.mark.parametrize(
    ("cached", "refused"),
    [
        (lambda requests: [values + 0.05 for values in true_scores(requests)], False),
        (lambda requests: [np.roll(values, 1) for values in true_scores(requests)], True),
        (lambda requests: [values * np.nan for values in true_scores(requests)], True),
        (forgetting_the_first_block, True),
        (lambda requests: [values - 3 * (np.arange(len(values)) == 0) for values in true_scores(requests)], True),
        (lambda requests: [values - 10 * (len(values) == 1) for values in true_scores(requests)], True),
    ],
)
def test_the_check_of_a_cache_tells_rounding_from_faults(cached, refused):
    assert bool(cache_fault(cached, true_scores, 16, 1000, COARSE)) == refused
