"""Which quantised checkpoints real vLLM is given, and what it makes of them."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import evaluator
from evaluator.engines.backends import ANY_ENGINE, Needs
from evaluator.engines.checkpoint import resolve, resolve_adapter
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.engines.quantised import support
from evaluator.engines.quantised.scheme import scheme_of
from evaluator.engines.tasks import Capability
from tests import models, quantised

pytestmark = pytest.mark.vllm


def chosen(folder, needs=ANY_ENGINE, **options):
    with Launcher(evaluator.EngineOptions(tp=2, **options)) as launcher:
        return launcher.choose(resolve(folder), needs)


def test_auto_takes_an_engine_that_can_run_the_scheme(cli, monkeypatch):
    int8 = quantised.for_vllm("int8")
    monkeypatch.setattr(support, "has_vnni", lambda: False)
    assert "without VNNI" in chosen(int8).reason
    monkeypatch.setattr(support, "has_vnni", lambda: True)
    spec = chosen(int8)
    assert (spec.kind, spec.dtype, spec.quantisation["dequantised"]) == ("vllm", "bfloat16", False)
    adapter, _ = resolve_adapter(models.save_adapter(models.save("plain", quantised.build()), "adapter"))
    quantised.compressed("fp8", quantised.build(), {"FP8": ["Linear"]})
    quantised.edit("plain", quantization_config={"load_in_4bit": True})
    for spec, reason in (
        (chosen(int8, Needs(capabilities=frozenset({Capability.TRAINING}))), "to train them"),
        (chosen(int8, Needs(adapters=(adapter,))), "an adapter on quantised weights"),
        (chosen(int8, dtype="float32"), "no kernels"),
        (chosen("fp8"), "needs a GPU"),
        (chosen("plain"), "does not read bitsandbytes"),
    ):
        assert (spec.kind, spec.split, spec.quantisation["dequantised"]) == ("tree", "layers", True)
        assert reason in spec.reason
    assert cli("sweep", "--models", "fp8", "--engine", "vllm", "--pairs", "starter", "--tasks", "none").refused("a GPU")


def test_on_a_gpu_its_age_and_the_groups_of_weights_decide(monkeypatch):
    quantised.compressed("q", quantised.build(), {"W4A16": ["Linear"]})
    spec, scheme = replace(chosen("q"), device="cuda"), scheme_of(resolve("q"))
    assert "groups of 128" in support.against_vllm(scheme, spec, None)
    assert support.against_vllm(scheme, replace(spec, tp=1), None) is None
    monkeypatch.setattr(support, "gpu_capability", lambda: 70)
    assert "from compute capability 7.5" in support.against_vllm(scheme, replace(spec, tp=1), None)


@pytest.mark.slow
@pytest.mark.parametrize("method", support.OLDEST_GPU)
def test_what_we_say_of_a_method_is_what_vllm_says(method):
    from vllm.model_executor.layers.quantization import get_quantization_config

    quantised.edit(models.save("q"), quantization_config={"quant_method": method})
    theirs = get_quantization_config(method)
    dtypes = {str(dtype).removeprefix("torch.") for dtype in object.__new__(theirs).get_supported_act_dtypes()}
    assert set(support.vllm_dtypes(scheme_of(resolve("q")))) <= dtypes
    assert theirs.get_min_capability() <= support.OLDEST_GPU[method]


@pytest.mark.slow
def test_vllm_agrees_with_the_dequantised_model(monkeypatch):
    monkeypatch.setattr(support, "has_vnni", lambda: True)  # which these weights do not need
    int8, requests = quantised.for_vllm("int8"), models.branching_requests()
    expected = np.concatenate(TreeEngine(load_model(resolve(int8), "float32", "cpu")).score(requests).logprobs)
    with Launcher(evaluator.EngineOptions(engine="vllm")) as launcher:
        spec = launcher.choose(resolve(int8))
        with closing(launcher.start(spec)) as pool:
            found = np.concatenate(next(pool.map([(0, requests)]))[1].logprobs)
    assert spec.quantisation["activations_rounded"]
    assert np.abs(found - expected).mean() < 0.05 * expected.std()
