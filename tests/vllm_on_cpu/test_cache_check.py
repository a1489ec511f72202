"""The check at load, on a real vLLM whose cache hands out the wrong block."""

from dataclasses import replace

import pytest

import evaluator
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from tests.models import save
from tests.vllm_on_cpu.serving import ROOT

pytestmark = [pytest.mark.vllm, pytest.mark.slow]


def test_an_engine_whose_cache_changes_scores_is_refused(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with Launcher(evaluator.EngineOptions(engine="vllm")) as launcher:
        spec = launcher.choose(resolve(save("model", hidden_size=128, head_dim=32)))
        confused = replace(spec, vllm_options={"scheduler_cls": "tests.vllm_on_cpu.confused.ConfusedScheduler"})
        with pytest.raises(evaluator.RunError, match=r"its prefix cache changes logprobs by .* use --engine tree"):
            launcher.start(confused)
