"""Recurrent layers over the prefix tree, against the models' own forward passes."""

import copy
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import evaluator
from evaluator.engines.base import Contrast, Request, Reweighting
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded import traits, tree_recurrence, waves
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.stand_ins import standing_in
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.engines.preflight import TokenCounter
from tests import zoo
from tests.models import VOCABULARY, assert_same, branching_requests, build, plain_forward

SHARED_EXPERT = {"shared_expert_intermediate_size": 32}
CONVOLUTION = {"layer_types": ["conv", "full_attention"], "conv_bias": True}
QWEN35 = zoo.DELTA | {"head_dim": 16, "rope_parameters": zoo.MROPE}
HYBRIDS = {
    "qwen3_next": zoo.DELTA | zoo.MOE | SHARED_EXPERT | {"head_dim": 16},
    "qwen3_5_text": QWEN35,
    "qwen3_5_moe_text": QWEN35 | zoo.MOE | SHARED_EXPERT,
    "olmo_hybrid": zoo.DELTA | {"linear_value_head_dim": 16},
    "lfm2": CONVOLUTION,
    "lfm2_moe": CONVOLUTION | zoo.MOE | {"num_dense_layers": 1},
}


@torch.no_grad()
def hybrid(kind="qwen3_5_text"):
    """Its heads range from one that forgets nothing of a preamble to one that forgets all at once."""
    model = build(kind, **copy.deepcopy(HYBRIDS[kind]))
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.copy_(torch.tensor([-7.0, -4.0, -1.0, 3.0]))
        elif name.endswith(("dt_bias", "conv.bias")):
            weight.normal_()
    return model


def forest(seed):
    """Texts with nothing in common, long and short, which fork at any depth."""
    rng, rows = random.Random(seed), [()]
    for _ in range(30):
        parent = rng.choice(rows)
        length = rng.choice([2, 3, 10, 30, 110])
        rows.append(parent[: rng.randint(0, len(parent))] + tuple(rng.choices(range(VOCABULARY), k=length)))
    return [Request(row, max(1, len(row) - 8)) for row in rows[1:]]


@pytest.mark.parametrize("kind", traits.TREE_HYBRIDS)
def test_each_kind_takes_the_tree_and_gives_its_own_scores(kind):
    engine, requests = TreeEngine(hybrid(kind), chunk=128), branching_requests(stem=60)
    assert (engine.path.name, engine.beside_tree.name) == ("tree", "copied cache")
    assert_same(engine.score(requests).logprobs, plain_forward(hybrid(kind), requests), 2e-4)


@pytest.mark.parametrize("chunk", [5, 64, 4096])
def test_any_tree_any_chunk_size_and_any_history(chunk, monkeypatch):
    monkeypatch.setattr(waves, "MOST_TILES", 4)
    reference, engine = hybrid(), TreeEngine(hybrid(), chunk=chunk)
    stems = [branching_requests(stem=stem, count=12) for stem in (20, 150, 70, 3)]  # which extend one another
    for requests in [*stems, forest(chunk)]:
        assert_same(engine.score(requests).logprobs, plain_forward(reference, requests), 3e-4)
    assert engine.path.name == "tree"
    assert not engine.plain.encoded


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_passes_the_check(dtype):
    assert TreeEngine(hybrid().to(dtype)).path.name == "tree"


def test_the_check_at_load_sees_a_state_that_is_lost_between_tiles(monkeypatch):
    state = tree_recurrence._state
    monkeypatch.setattr(tree_recurrence, "_state", lambda *path: 0 * state(*path))
    assert TreeEngine(hybrid()).path.name == "copied cache"


def test_long_requests_copy_the_cache_and_the_dry_run_knows(checkpoint_of, monkeypatch):
    monkeypatch.setattr(traits, "LONGEST_HYBRID_TREE", 50)
    checkpoint = resolve(checkpoint_of("qwen3.5-text"))
    reference, engine = load_model(checkpoint, "float32", "cpu"), TreeEngine(load_model(checkpoint, "float32", "cpu"))
    counter = TokenCounter(Launcher(evaluator.EngineOptions(engine="tree")).choose(checkpoint), "tree")
    short, long = (branching_requests(count=4, stem=stem) for stem in (20, 60))
    for requests in (short + long, long, short):
        scores = engine.score(requests)
        assert_same(scores.logprobs, plain_forward(reference, requests))
        assert scores.usage.encoded == counter.count(requests)
    assert min(engine.path.encoded, engine.beside_tree.encoded) > 20
    job = Reweighting([(each, each.behind(tuple(range(40)), 1)) for each in short], [Contrast(50.0)])
    assert engine.reweight(job).usage.encoded == counter.count(job.requests, together=True)


def test_a_stand_in_is_seen_by_no_other_thread_and_leaves_nothing_behind():
    model, requests = hybrid(), branching_requests(count=2)
    source, expected = sys.modules[type(model).__module__], plain_forward(model, requests)
    own = source.causal_conv1d_fn
    with standing_in(model, causal_conv1d_fn=lambda states, *_, **__: states), ThreadPoolExecutor() as other:
        assert_same(other.submit(plain_forward, model, requests).result(), expected, 1e-6)
        assert not np.allclose(plain_forward(model, requests)[0], expected[0], atol=1e-2)
    assert source.causal_conv1d_fn is own
