"""Which quantised checkpoints real vLLM is given, and what it makes of them."""

from contextlib import closing

import numpy as np
import pytest

import evaluator
from evaluator.engines.backends import Needs
from evaluator.engines.checkpoint import resolve, resolve_adapter
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.engines.quantised import support
from evaluator.engines.quantised.scheme import scheme_of
from evaluator.engines.tasks import Adapted, Capability
from tests import models, quantised

pytestmark = pytest.mark.vllm


def test_auto_takes_an_engine_that_can_run_the_scheme(cli):
    def chosen(folder, *capabilities, **options):
        with Launcher(evaluator.EngineOptions(tp=2, **options)) as launcher:
            return launcher.choose(resolve(folder), Needs(capabilities=frozenset(capabilities)))

    w4a16 = quantised.for_two_devices("w4a16")
    spec = chosen(w4a16)
    assert (spec.kind, spec.dtype, spec.quantisation["dequantised"]) == ("vllm", "bfloat16", False)
    quantised.compressed("narrow", quantised.build(), {"W4A16": ["Linear"]})
    quantised.compressed("fp8", quantised.build(), {"FP8": ["Linear"]})
    quantised.edit(models.save("bnb"), quantization_config={"load_in_4bit": True})
    for spec, reason in (
        (chosen(w4a16, Capability.TRAINING), "to train them"),
        (chosen(w4a16, dtype="float32"), "no kernels"),
        (chosen("narrow"), "groups of 128"),
        (chosen("fp8"), "needs a GPU"),
        (chosen("bnb"), "does not read bitsandbytes"),
    ):
        assert (spec.kind, spec.split, spec.quantisation["dequantised"]) == ("tree", "layers", True)
        assert reason in spec.reason
    assert cli("sweep", "--models", "fp8", "--engine", "vllm", "--pairs", "starter", "--tasks", "none").refused("a GPU")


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
@pytest.mark.parametrize(("preset", "tp"), [("W4A16", 2), ("W8A8", 1)])
def test_vllm_agrees_with_the_dequantised_model_also_under_an_adapter(preset, tp):
    model = quantised.build(hidden_size=256, initializer_range=0.04)
    quantised.compressed("q", model, {preset: ["Linear"]})
    adapter, _ = resolve_adapter(models.save_adapter(models.save("plain", model), "adapter"))
    requests = models.branching_requests()
    tasks = [requests, Adapted(adapter, requests)]
    tree = TreeEngine(load_model(resolve("q"), "float32", "cpu"), adapters=[adapter])
    expected = [np.concatenate(tree.perform(task).logprobs) for task in tasks]
    with Launcher(evaluator.EngineOptions(engine="vllm", tp=tp)) as launcher:
        spec = launcher.choose(resolve("q"), Needs(adapters=(adapter,)))
        with closing(launcher.start(spec)) as pool:
            found = [np.concatenate(next(pool.map([(0, task)]))[1].logprobs) for task in tasks]
    assert spec.quantisation["activations_rounded"] is (preset == "W8A8")
    errors = [np.abs(ours - theirs).mean() for ours, theirs in zip(found, expected, strict=True)]
    print(
        "ERRORS",
        errors,
        np.abs(expected[0] - expected[1]).mean(),
        np.abs(np.concatenate(models.plain_forward(model, requests)) - expected[0]).mean(),
    )
    assert max(errors) < 0.03 < np.abs(expected[0] - expected[1]).mean() / 3
