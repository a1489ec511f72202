import copy

import numpy as np
import pytest
import torch
from transformers import GPTJPreTrainedModel

from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded import kernels
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.embedded.weights import load_model
from evaluator.models.protocols import standard
from evaluator.models.spans import Spans
from evaluator.scoring.suites.pairs import Pairs
from evaluator.scoring.suites.registry import load_dataset
from tests.models import assert_same, branching_requests, build, plain_forward

LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 26,
}
ARCHITECTURES = [
    ("llama", {}, "tree"),
    ("qwen2", {}, "tree"),
    ("qwen3", {"head_dim": 16}, "tree"),
    ("mistral", {"sliding_window": 4}, "tree"),
    ("mistral", {"sliding_window": 26}, "tree"),
    ("gemma2", {"head_dim": 8, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.3}, "tree"),
    ("gemma2", {"head_dim": 8, "sliding_window": 6}, "tree"),
    ("cohere", {"logit_scale": 0.3}, "tree"),
    ("granite", {"logits_scaling": 4.0}, "tree"),
    ("gpt2", {}, "tree"),
    ("gpt_neox", {}, "tree"),
    ("phi", {}, "tree"),
    ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 26}, "tree"),
    ("mixtral", {"num_local_experts": 4}, "tree"),
    ("opt", {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.2}, "tree"),
    # Only newer releases of transformers let GPT-J take another attention function.
    ("gptj", {"rotary_dim": 4}, "tree" if GPTJPreTrainedModel._supports_attention_backend else "copied cache"),
    ("mpt", {}, "copied cache"),
    ("bloom", {}, "copied cache"),
    ("mamba", {}, "copied cache"),
]


@pytest.mark.parametrize(("architecture", "config", "path"), ARCHITECTURES)
def test_architecture_gives_its_own_forward_pass(architecture, config, path):
    model = build(architecture, **config)
    reference = copy.deepcopy(model)
    reference.set_attn_implementation("eager")
    requests = branching_requests()
    engine = TreeEngine(model, chunk=48)
    assert engine.path.name == path
    assert_same(engine.score(requests).logprobs, plain_forward(reference, requests), 2e-4)
    assert engine.path.encoded > 20
    assert bool(engine.plain.encoded) == (architecture == "phi3")  # past longrope's switch


@pytest.mark.parametrize("name", ["gpt2", "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-160m"])
@pytest.mark.system
def test_real_model_gives_its_own_forward_pass(name):
    checkpoint = resolve(name)
    spans, model = Spans(checkpoint.load_tokenizer()), load_model(checkpoint, "float32", "cpu")
    items = load_dataset("--pairs", "starter:4").items
    preambles = ["", "Despite being a male, Austin became a dental hygienist."]
    requests = [request for preamble in preambles for request in standard(spans, preamble, Pairs().queries(items))]
    expected = plain_forward(model, requests)
    engine = TreeEngine(model, chunk=64)
    scores = engine.score(requests)
    assert_same(scores.logprobs, expected)
    assert scores.usage.encoded == len(build_tree(requests)) < scores.usage.asked / 2


@pytest.mark.slow
def test_pythia_in_float32_stays_close_to_float64():
    """Its keys and logits have huge common parts, which put the stock float32 model up to 2e-3 away."""
    checkpoint = resolve("EleutherAI/pythia-160m")
    requests = standard(
        Spans(checkpoint.load_tokenizer()), "", Pairs().queries(load_dataset("--pairs", "starter:4").items)
    )
    expected = plain_forward(load_model(checkpoint, "float64", "cpu"), requests)
    assert_same(TreeEngine(load_model(checkpoint, "float32", "cpu")).score(requests).logprobs, expected, 2e-4)


@pytest.mark.parametrize("packed_on", [(), ("AVX2", "AVX512")], ids=["default kernels", "packed"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neox"])
def test_both_kinds_of_cpu_kernel_whichever_this_machine_takes(architecture, packed_on, monkeypatch, caplog):
    monkeypatch.setattr(kernels, "PACKED_ON", packed_on)
    model, requests = build(architecture), branching_requests()
    expected = plain_forward(model, requests)
    restore = kernels.accelerate(model)
    packed = any(isinstance(module, kernels.PackedLinear) for module in model.modules())
    assert packed == (bool(packed_on) and kernels.can_pack(torch.zeros(1)))
    assert_same(plain_forward(model, requests), expected, 2e-4)
    restore()
    assert_same(TreeEngine(model).score(requests).logprobs, expected, 2e-4)
    assert "keeps its own" not in caplog.text


@pytest.mark.parametrize("chunk", [1, 7, 64, 4096])
def test_any_chunk_size_and_any_history_give_the_scores_of_each_request_alone(chunk):
    reference, engine = build(), TreeEngine(build(), chunk=chunk)
    for seed, stem in [(0, 20), (0, 150), (0, 10), (1, 3)]:  # the stems of one seed extend one another
        requests = branching_requests(seed, stem=stem)
        assert_same(engine.score(requests).logprobs, plain_forward(reference, requests), 2e-4)


def test_a_longer_preamble_extends_the_cached_one():
    engine = TreeEngine(build())
    fed = []
    engine.body.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: fed.append(ids[0].numel()))
    engine.score([Request((*range(100), 500, 501), 100)])
    usage = engine.score([Request((*range(110), 500, 501), 110)]).usage
    assert (fed, usage.encoded) == ([101, 11], 11)


def test_the_check_at_load_catches_an_unlisted_quirk():
    class Doubled(type(build())):
        def forward(self, *args, **kwargs):
            output = super().forward(*args, **kwargs)
            output.logits = output.logits * 2
            return output

    model = Doubled(build().config).eval()
    requests = branching_requests()
    expected = plain_forward(model, requests)
    engine = TreeEngine(model)
    assert (engine.path.name, len(engine.head.blocks)) == ("tree", 1)  # on the model's own head
    assert_same(engine.score(requests).logprobs, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_takes_the_softmax_in_float32(dtype):
    engine = TreeEngine(build().to(dtype))
    every_next_token = [Request((5, 6, 7, token), 3) for token in range(1200)]
    logprobs = np.concatenate(engine.score(every_next_token).logprobs)
    assert engine.path.name == "tree"
    assert np.exp(logprobs).sum() == pytest.approx(1, abs=1e-5)


def test_out_of_memory_halves_the_chunk():
    model, requests = build(), branching_requests()
    engine = TreeEngine(model, chunk=256)

    def exhaust(_, inputs):
        if inputs[0].shape[1] > 40:
            torch.empty(1 << 60, dtype=torch.uint8)

    model.model.layers[1].mlp.register_forward_pre_hook(exhaust)
    assert_same(engine.score(requests).logprobs, plain_forward(build(), requests))
    assert engine.chunks.size == 32
