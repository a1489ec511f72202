"""Model Runner V2, which vLLM takes on every GPU, with its Triton kernels run by Triton's interpreter."""

from contextlib import closing
from pathlib import Path

import pytest

import evaluator
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from tests.models import assert_same, save
from tests.vllm_on_cpu.cache_cases import at_the_edges, tree_of
from tests.vllm_on_cpu.serving import BLOCK, FAST, KEY, RUNNER_V2, VLLM, starting

pytestmark = [pytest.mark.vllm, pytest.mark.slow]
SMALL = {"max_model_len": 512, "max_num_seqs": 8, "max_num_batched_tokens": 48}  # so that prompts are cut into chunks


def tiny_model():
    """The interpreter's time grows with the vocabulary, and vLLM's kernels for the CPU take no small heads."""
    return save(Path.cwd() / "model", hidden_size=128, head_dim=32)


def has_run_v2():
    import sys

    return "vllm.v1.worker.cpu.model_runner" in sys.modules


def scored_twice(pool, folder):
    requests = at_the_edges()
    for _ in range(2):
        ((_, scores),) = pool.map([(0, requests)])
        assert_same(scores.logprobs, tree_of(folder).score(requests).logprobs)
    return scores.usage


def test_our_scheduler_and_our_reading_of_spans(monkeypatch):
    for name, value in RUNNER_V2.items():
        monkeypatch.setenv(name, value)
    folder, launcher = tiny_model(), Launcher(evaluator.EngineOptions(engine="vllm", vllm_option=SMALL))
    with launcher, closing(launcher.start(launcher.choose(resolve(folder)))) as pool:
        assert pool.each(has_run_v2) == [True]
        usage = scored_twice(pool, folder)
    assert usage.asked - usage.encoded >= 3 * BLOCK


def test_a_stock_server(monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    folder = tiny_model()
    small = [word for name, value in SMALL.items() for word in (f"--{name.replace('_', '-')}", value)]
    with starting(Path.cwd(), *VLLM, *FAST, "--model", folder, *small, **RUNNER_V2) as server:
        launcher = Launcher(evaluator.EngineOptions(url=server.ready()))
        spec = launcher.choose(resolve(folder))
        assert ("Using V2 Model Runner" in server.log.read_text(), spec.servers[0].block) == (True, BLOCK)
        with closing(launcher.start(spec)) as pool:
            scored_twice(pool, folder)
