"""Checkpoints that each method's own library has made, held to the weights that the library says they have."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import evaluator
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.engines.loaded import from_memory
from evaluator.engines.quantised.scheme import scheme_of
from tests import models, quantised
from tests.quantised import assert_scores_as

pytestmark = [pytest.mark.slow, pytest.mark.quantisers]
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


@pytest.mark.parametrize(
    "recipe",
    ["FP8_DEFAULT_CFG", "FP8_PER_CHANNEL_PER_TOKEN_CFG", "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", "NVFP4_DEFAULT_CFG"],
)
def test_modelopt(recipe):
    model = quantised.build()
    weights = quantised.modelopt("q", model, recipe)
    assert_scores_as("q", model, weights)
    named = scheme_of(resolve("q")).name
    quantised.edit("q", quantization_config=None)  # which leaves hf_quant_config.json, as older releases did
    assert scheme_of(resolve("q")).name == named
    assert_scores_as("q", model, weights)


def test_mxfp4_in_gpt_oss():
    model = quantised.build("gpt_oss", head_dim=32, num_local_experts=4, num_experts_per_tok=2)
    assert_scores_as("q", model, quantised.mxfp4("q", model))


def test_mxfp4_in_compressed_tensors():
    model = quantised.build()
    assert_scores_as("q", model, quantised.compressed("q", model, {"MXFP4A16": ["Linear"]}))


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
@pytest.mark.parametrize("settings", [NF4, {"load_in_4bit": True}, {"load_in_8bit": True}], ids=["nf4", "fp4", "int8"])
def test_bitsandbytes(architecture, settings):
    model = quantised.build(architecture)
    assert_scores_as("q", model, quantised.bitsandbytes("q", model, **settings))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("awq", {"bits": 4, "sym": False}),
        ("gptq", {"bits": 4, "sym": True}),
        ("gptq", {"bits": 4, "sym": False, "desc_act": True}),
        ("gptq", {"bits": 8, "sym": False, "format": "gptq_v2"}),
        ("gptq", {"bits": 2, "sym": False, "dynamic": {r".*down_proj": {"bits": 8}}}),
    ],
)
def test_awq_and_gptq(method, settings, monkeypatch):
    """The library's layers work in float16, so its weights are held to ours after that rounding."""
    monkeypatch.setenv("GPTQMODEL_CPU_WORKERS", "2")  # on two cores it would start too few for itself
    weights = quantised.gptqmodel("q", quantised.build(), method, group_size=32, **settings)
    found = load_model(resolve("q"), "float16", "cpu").state_dict()
    torch.testing.assert_close({name: weight.float() for name, weight in found.items()}, weights, atol=0, rtol=0)
    assert not evaluator.sweep(
        models="q", pairs="starter", tasks="none", preambles="none", engine=evaluator.EngineOptions(engine="tree")
    ).is_empty()


@pytest.mark.parametrize("how", ["nf4", "W4A16", "W8A8"])
def test_a_quantised_model_in_memory_runs_as_it_is(how):
    if how.startswith("W"):
        quantised.compressed("q", quantised.build(), {how: ["Linear"]})
    else:
        quantised.bitsandbytes("q", quantised.build(), **NF4)
    loaded = AutoModelForCausalLM.from_pretrained("q")
    requests = models.branching_requests(count=8)
    with Launcher(evaluator.EngineOptions()) as launcher:
        spec = launcher.choose(from_memory(loaded))
        found = next(launcher.start(spec).map([(0, requests)]))[1].logprobs
    assert (spec.quantisation["dequantised"], spec.quantisation["activations_rounded"]) == (False, how == "W8A8")
    models.assert_same(found, models.plain_forward(loaded, requests))


def test_int8_of_bitsandbytes_is_refused_in_memory():
    quantised.bitsandbytes("q", quantised.build(), load_in_8bit=True)
    with pytest.raises(evaluator.InputError, match="give its folder"):
        Launcher(evaluator.EngineOptions()).choose(from_memory(AutoModelForCausalLM.from_pretrained("q")))
