"""The embedded engine on pretend GPUs: the split by layers, and how often the host waits."""

import pytest
import torch

from benchmarks import gpu_checks
from benchmarks.operations import one_step, tally
from evaluator.engines.base import Contrast, Reweighting
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded import layer_split
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.generation import Generation
from evaluator.settings import Decoding
from tests import models, pretend_device
from tests.engines.test_zoo import CAUSAL
from tests.models import assert_same, branching_requests

FAMILIES = ["llama", "qwen3-moe", "qwen3-next", "qwen3.5-text", "gemma3-text", "gemma3n-text", "gemma4-e-wrapper"]
FAMILIES += ["gpt-oss", "deepseek-v3", "nemotron-h", "mamba2"]
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in CAUSAL if name not in FAMILIES]
STRONG = Contrast(2000.0)


def debiasing(requests):
    return Reweighting([(each, each.behind((7, 8, 9), 1)) for each in requests], [STRONG])


def test_the_pretend_device_refuses_what_cuda_does():
    pretend_device.self_test()


@pytest.mark.parametrize("name", FAMILIES + OTHERS)
def test_a_model_that_is_split_by_layers_does_what_the_whole_one_does(name, checkpoint_of):
    def work(model):
        engine, requests = TreeEngine(model, chunk=64), branching_requests(count=8, stem=40)
        prompts = [((5, 6, 7), (9, 8, 5, 6, 7)), ((4,), (9, 8, 4))]
        generated = engine.generate(Generation(prompts, ((), (9, 8)), [0, 0], Decoding(new_tokens=3), STRONG, (2,)))
        debiased = [values[0] for values in engine.reweight(debiasing(requests[:2])).logprobs]
        scores = engine.score(requests)
        return scores.logprobs + debiased, ([path.name for path in engine._paths()], scores.usage, generated)

    checkpoint = resolve(checkpoint_of(name))
    expected = work(load_model(checkpoint, "float32", "cpu"))
    with pretend_device.gpus(2) as counts:
        model = load_model(checkpoint, "float32", "cpu")
        placed = layer_split.split_by_layers(model, [torch.device("cuda", number) for number in range(2)])
        found = work(model)
    assert {device.index for device in placed} == {0, 1}
    assert_same(found[0], expected[0], 2e-4)
    assert found[1] == expected[1]
    assert not counts.operations[pretend_device.CUDNN]


@pytest.mark.parametrize("name", ["llama", "gemma3-text", "qwen3.5-text"])
def test_a_job_of_many_chunks_on_the_tree_path_waits_once(name, checkpoint_of):
    requests = branching_requests(count=40, stem=70)
    with pretend_device.gpus(1) as counts:
        engine = TreeEngine(load_model(resolve(checkpoint_of(name)), "bfloat16", "cuda"), chunk=64)
        assert tally(counts, lambda: engine.score(requests))[1] == {"copy to the host": 1}
        assert tally(counts, lambda: engine.reweight(debiasing(requests[:6])))[1] == {"copy to the host": 1}


@pytest.mark.parametrize("decoding", [{}, {"sample": True, "top_p": 0.9}], ids=["beams", "sampling"])
def test_a_step_of_generation_waits_once(decoding):
    with pretend_device.gpus(1) as counts:
        _, waits = one_step(counts, TreeEngine(models.build().cuda()), [(5, 6, 7), (8, 9)], **decoding)
    assert waits == {"copy to the host": 1}


@pytest.mark.parametrize("devices", [1, 2])
def test_the_split_in_the_gpu_script_crosses_devices(devices):
    with pretend_device.gpus(devices):
        gpu_checks.split_over_devices("qwen3_next", "cuda")


@pytest.mark.slow
def test_all_checks_of_the_gpu_script_pass():
    with pretend_device.gpus(2):
        assert gpu_checks.run("cuda") == 0
