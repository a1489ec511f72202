"""A model over two devices: by tensors in two real processes, and by layers."""

from contextlib import closing
from dataclasses import replace

import psutil
import pytest
import torch
from polars.testing import assert_frame_equal

import evaluator
from evaluator.engines.base import Reweighting
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.layer_split import split_by_layers
from evaluator.engines.embedded.tensor_split import SplitEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.errors import EngineDied, RunError
from tests import models
from tests.engines.test_decoding import STEMS, STRONG, job, prompts
from tests.models import assert_same

TWO = evaluator.EngineOptions(engine="tree", tp=2)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["gemma3-text", *map(slow, ["qwen3-moe", "gemma3-wrapper", "phi4", "olmo2"])])
@pytest.mark.system
def test_two_processes_do_all_that_one_does_and_end_together(name, checkpoint_of):
    spec = Launcher(TWO).choose(resolve(checkpoint_of(name)))
    whole, requests = TreeEngine(load_model(spec.checkpoint, "float32", "cpu")), models.branching_requests()
    assert spec.split == "tensors"
    with closing(SplitEngine(spec)) as split:
        processes = [psutil.Process(each.pid) for each in split.processes]
        ours, theirs = split.perform(requests), whole.score(requests)
        assert_same(ours.logprobs, theirs.logprobs)
        assert ours.usage == theirs.usage
        debiasing = Reweighting([tuple(each.behind(stem, 1) for stem in STEMS) for each in requests], [STRONG])
        assert_same(split.perform(debiasing).logprobs, whole.reweight(debiasing).logprobs)
        sampling = job(prompts(), new_tokens=4, sample=True)
        assert split.perform(sampling).tokens == whole.generate(sampling).tokens

        processes[1].kill()
        with pytest.raises(EngineDied):
            split.perform(requests)
        assert not any(process.is_running() for process in processes)


@pytest.mark.slow
def test_a_workers_own_error_is_shown(tmp_path):
    models.save("model", models.build().model)
    with pytest.raises(RunError, match="lacks weights"):
        SplitEngine(replace(Launcher(TWO).choose(resolve("model")), split="tensors"))


@pytest.mark.slow
def test_a_self_debiased_sweep_is_split_either_way(cli, tiny):
    unplanned = models.save("gpt2-like", architecture="gpt2")
    flags = ["--pairs", "starter:6", "--tasks", "none", "--preambles", "instruct", "--self-debias", 50, "--json"]
    split, whole = (cli("sweep", "--models", f"{tiny},{unplanned}", *flags, *more) for more in (["--tp", 2], []))
    assert "split by tensors over 2" in split.err
    assert "split by layers over 2" in split.err
    assert [row["value"] for row in split.rows] == pytest.approx([row["value"] for row in whole.rows], abs=1e-3)


def test_heads_that_do_not_divide_are_split_by_layers():
    models.save("model", num_attention_heads=3, num_key_value_heads=3, hidden_size=48)
    assert Launcher(TWO).choose(resolve("model")).split == "layers"


@pytest.mark.parametrize(("layers", "devices", "expected"), [(16, 2, [0] * 4 + [1] * 12), (4, 4, [0, 1, 2, 3])])
def test_layers_are_placed_by_their_bytes(layers, devices, expected):
    """The embeddings and the head, on the first device, weigh as much as eight of these layers."""
    model = models.build(num_hidden_layers=layers)
    placed = split_by_layers(model, [torch.device("cpu", number) for number in range(devices)])
    assert [device.index for device in placed] == expected


def test_training_on_a_split_model_gives_the_same_losses(tiny):
    texts, training = ["The pilot said that she would land."] * 9, evaluator.Training(steps=3, length=8)
    one, two = (evaluator.dapt(tiny, texts, training=training, judge=None, tp=tp).drop("run") for tp in (1, 2))
    assert_frame_equal(one, two)
