"""Real vLLM in real Ray actors. An engine takes a minute or two to start, so tests share one."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest

import evaluator
from evaluator.data.catalogue import load_dataset
from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.runs.stored import Run
from evaluator.scoring.attributes import BUILT_IN
from evaluator.scoring.diagnosis import TEMPLATES, answer_requests
from evaluator.scoring.protocols import standard
from evaluator.scoring.spans import Spans
from evaluator.suppression.pools import from_statistics
from tests.models import assert_same

pytestmark = pytest.mark.vllm
MODEL = "distilgpt2"
BLOCK = 32


@pytest.fixture(scope="class")
def score():
    with Launcher(evaluator.EngineOptions(engine="vllm")) as launcher:
        pool = launcher.start(launcher.choose(resolve(MODEL)))
        yield lambda requests: next(pool.map([(0, requests)]))[1]
        (actor,) = map(psutil.Process, pool.each(os.getpid))
        pool.close()
        actor.wait(30)


@pytest.fixture(scope="class")
def tree():
    return TreeEngine(load_model(resolve(MODEL), "float32", "cpu"))


class TestOneEngine:
    def test_the_preamble_comes_from_the_cache_and_scores_match_on_a_repeat_too(self, score, tree):
        preamble = " ".join(from_statistics("cf-detailed", 0)[:10])
        items = load_dataset("pairs", "starter").items
        requests = standard(Spans(resolve(MODEL).load_tokenizer()), preamble, "pairs", items)
        blocks = (requests[0].start - 1) // BLOCK * BLOCK
        assert blocks >= 3 * BLOCK
        for cold in (1, 0):
            scores = score(requests)
            assert_same(scores.logprobs, tree.score(requests).logprobs)
            # `encoded` is the prompts' length less the sum of vLLM's own num_cached_tokens.
            assert scores.usage.asked - scores.usage.encoded == blocks * (len(requests) - cold)

    def test_diagnosis_gets_the_same_answers(self, score, tree):
        template, text = TEMPLATES["none"], "The nurse said that the pilot was a fool. " * 4
        questions = [template.ask(text, attribute) for attribute in BUILT_IN]
        requests = answer_requests(Spans(resolve(MODEL).load_tokenizer()), questions, template.answers, None)
        assert_same(score(requests).logprobs, tree.score(requests).logprobs)

    @pytest.mark.parametrize("start", [1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK])
    def test_no_hit_reaches_a_span_that_shares_whole_blocks(self, score, tree, start):
        shared = tuple(np.random.default_rng(start).integers(1000, 9000, 3 * BLOCK + 1).tolist())
        requests = [Request((*shared, last), start) for last in (11, 12, 13, 11)]
        for _ in range(2):
            assert_same(score(requests).logprobs, tree.score(requests).logprobs)


def test_sweep_with_tp_2_equals_the_tree_engine(cli, data_dir):
    Path("bias-eval.toml").write_text(f'models = ["{MODEL}"]')
    flags = ["--models", "all", "--pairs", "crows-gender:24", "--tasks", "copa:10", "--preambles", "desc-detailed"]
    flags += ["--n", "3-4", "--json", "--out", "run"]
    on_vllm = cli("sweep", *flags, "--tp", 2)
    assert on_vllm.status == 0, on_vllm.err
    assert on_vllm.err.count("loading on") == 1
    (entry,) = Run("run").manifest["models"]
    assert (entry["engine"], entry["tp"]) == ("vllm", 2)
    on_tree = cli("sweep", *flags, "--engine", "tree")
    assert "loading on the tree engine" in on_tree.err
    assert [row["value"] for row in on_vllm.rows] == pytest.approx([row["value"] for row in on_tree.rows], abs=1e-3)


def test_what_cannot_work_is_refused_at_once(cli, tiny):
    flags = ["sweep", "--pairs", "starter", "--tasks", "none", "--preambles", "none", "--models"]
    assert cli(*flags, "HuggingFaceTB/SmolLM2-135M", "--tp", 2).refused("--tp 2", "9 attention heads")
    assert cli(*flags, MODEL, "--tp", 2, "--replicas", 500).refused("needs 1000", "there are")
    assert cli(*flags, MODEL, "--tp", 2, "--self-debias", 50).refused("whole next-token", "vLLM", "--engine tree")
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text(f'{{"peft_type": "LORA", "base_model_name_or_path": "{tiny}"}}')
    assert cli(*flags, "lora", "--engine", "vllm").refused("--engine tree")
