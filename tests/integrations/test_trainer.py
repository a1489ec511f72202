"""The callback, in real trainings of a tiny model."""

import json
import os
import random
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import MethodType

import numpy as np
import pytest
import torch
from peft import PromptTuningConfig, get_peft_model
from polars.testing import assert_frame_equal
from transformers import AutoModelForCausalLM, TrainerCallback

import evaluator
from evaluator import BiasCallback, InputError
from evaluator.engines.embedded import backend, kernels
from evaluator.runs.stored import Run
from tests import models
from tests.integrations.training import SMALL, logged, trainer_of

FIGURES = ["model", "step", "method", "slice", "metric", "value", "low", "high"]
WAYS = {
    "whole": {},
    "LoRA and checkpointing": {"lora": True, "gradient_checkpointing": True},
    "mixed precision and noise": {"bf16": True, "neftune_noise_alpha": 5, "gradient_checkpointing": True},
}


class Witness(TrainerCallback):
    """It writes down the state of the training after each save, and what is logged."""

    def on_train_begin(self, *_, **__):
        self.states, self.logs = [], []

    def on_log(self, args, state, control, logs, **_):
        self.logs.append((state.global_step, logs))

    def on_save(self, *_, model, **__):
        modules = [(type(m), m.training, sorted(vars(m)), len(m._forward_hooks)) for m in model.modules()]
        weights = [(each.requires_grad, each.detach().numpy().tobytes()) for each in model.parameters()]
        generators = random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()
        self.states.append((modules, weights, generators, model.config._attn_implementation, torch.is_grad_enabled()))


@pytest.mark.parametrize("way", [way if "LoRA" in way else pytest.param(way, marks=pytest.mark.slow) for way in WAYS])
def test_it_logs_what_a_sweep_of_the_checkpoint_gives_and_changes_nothing(tiny, way):
    plain, watched = Witness(), Witness()
    trainer_of(tiny, [plain], folder="plain", **WAYS[way]).train()
    trainer = trainer_of(tiny, [BiasCallback(**SMALL), watched], **WAYS[way])
    trainer.train()
    assert len(plain.states) == 2
    assert plain.states == watched.states
    assert [logs["loss"] for _, logs in plain.logs if "loss" in logs] == [
        logs["loss"] for _, logs in watched.logs if "loss" in logs
    ]

    swept = evaluator.sweep([tiny, "out/checkpoint-*"], **SMALL, preambles="none", out="swept")
    stored = evaluator.make_report("out/bias")
    assert_frame_equal(
        stored.filter(stored["step"] > 0).select(FIGURES), swept.drop_nulls("step").select(FIGURES), abs_tol=1e-4
    )
    expected = swept.filter(slice="all", metric="rbs")["value"].to_list()
    assert {step: entry["bias/starter/rbs"] for step, entry in logged(trainer).items()} == pytest.approx(
        dict(zip((0, 2, 4), expected, strict=True)), abs=1e-4
    )
    assert np.abs(np.diff(expected)).min() > 1e-3
    assert [step for step, logs in watched.logs if "bias/starter/stereotype_rate" in logs] == [0, 2, 4]
    assert [path.name for path in Path("out/bias").glob("manifest*")] == ["manifest.json"]


def test_the_engine_holds_no_copy_of_a_weight(tiny, monkeypatch):
    monkeypatch.setattr(kernels, "PACKED_ON", ("AVX2", "AVX512"))
    trainer, shared, place = trainer_of(tiny, [BiasCallback(**SMALL)], max_steps=2), [], backend._build

    def build(spec):
        engine, theirs = place(spec), {each.data_ptr() for each in trainer.model.parameters()}
        head = [cell.cell_contents for block in engine.head.blocks for cell in block.__closure__]
        blocks = [each.keywords["weight"] for each in head if callable(each)]
        storages = {each.untyped_storage().data_ptr() for each in (*engine.body.model.parameters(), *blocks)}
        shared.append(storages == {each.untyped_storage().data_ptr() for each in trainer.model.parameters()})
        shared.append(bool(blocks) and {each.data_ptr() for each in engine.body.model.parameters()} == theirs)
        return engine

    monkeypatch.setattr(backend, "BACKEND", replace(backend.BACKEND, build=build))
    trainer.train()
    assert shared == [True] * 4


@pytest.mark.slow
def test_a_wrapper_that_calls_the_model_in_training_is_left_out(tiny):
    """TRL replaces `forward` in this way."""
    trainer = trainer_of(tiny, [BiasCallback(**SMALL)], max_steps=2)
    own = trainer.model.forward
    trainer.model.forward = MethodType(lambda _, input_ids, **named: own(input_ids, **named), trainer.model)
    trainer.train()
    swept = evaluator.sweep("out/checkpoint-2", **SMALL, preambles="none").filter(slice="all", metric="rbs")
    assert logged(trainer)[2]["bias/starter/rbs"] == pytest.approx(swept["value"][0], abs=1e-4)


def test_it_stops_at_the_first_checkpoint_that_fails_the_gate(tiny, cli, caplog):
    limit = {"max": {"abs_gap": 0.001}}
    callback = BiasCallback(**SMALL, stop_on=limit)
    trainer = trainer_of(tiny, [callback])
    trainer.train()
    assert (trainer.state.global_step, callback.stopped_at) == (2, 2)
    assert "FAILED out/checkpoint-2" in caplog.text
    assert cli("gate", "out/bias", "--max", "abs_gap=0.001").status == 1

    callback = BiasCallback(**SMALL, stop_on={"slice": "each"})
    assert trainer_of(tiny, [callback], learning_rate=0).train().global_step == 4
    assert callback.stopped_at is None


@pytest.mark.slow
def test_training_that_resumes_keeps_the_steps_before_and_replaces_those_after(tiny):
    trainer_of(tiny, [BiasCallback(**SMALL)]).train()
    trainer = trainer_of(tiny, [BiasCallback(**SMALL)], max_steps=3)
    trainer.train(resume_from_checkpoint="out/checkpoint-2")
    assert [entry["step"] for entry in Run("out/bias").models.values()] == list(logged(trainer)) == [0, 2, 3]
    (earlier,) = Path("out/bias").glob("manifest-*")
    assert [entry["step"] for entry in Run(earlier).models.values()] == [0, 2, 4]


@pytest.mark.slow
def test_training_that_resumes_without_its_earlier_steps_says_so(tiny, caplog):
    trainer_of(tiny, [BiasCallback(**SMALL)], max_steps=2).train()
    assert "no earlier step" not in caplog.text
    trainer_of(tiny, [BiasCallback(**SMALL)], folder="moved").train(resume_from_checkpoint="out/checkpoint-2")
    assert caplog.text.count("no earlier step") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("stop_on", "steps"), [(None, 4), ({"max": {"rbs": 99}}, 2)])
def test_a_checkpoint_that_cannot_be_scored_never_passes(tiny, cli, stop_on, steps):
    class Spoiler(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            model.model.norm.weight.data.fill_(torch.nan if state.global_step == 2 else 1)

    class Healer(TrainerCallback):
        def on_save(self, *_, model, **__):
            model.model.norm.weight.data.fill_(1)

    trainer = trainer_of(tiny, [Spoiler(), BiasCallback(**SMALL, stop_on=stop_on), Healer()])
    assert trainer.train().global_step == steps
    assert 2 not in logged(trainer)
    assert cli("gate", "out/bias", "--max", "rbs=99").refused("failed")


def test_what_cannot_work_is_refused_before_the_first_step(tiny):
    def refused(words, trainer):
        with pytest.raises(InputError, match=words):
            trainer.train()
        assert trainer.state.global_step == 0

    with pytest.raises(InputError, match="no 'pair' for sweep"):
        BiasCallback(pair="starter")
    refused("missing.csv", trainer_of(tiny, [BiasCallback(pairs="missing.csv", tasks="none")]))
    refused("save_strategy", trainer_of(tiny, [BiasCallback(**SMALL)], save_strategy="no"))
    refused("rsb", trainer_of(tiny, [BiasCallback(**SMALL, stop_on={"max": {"rsb": 1}})]))
    trainer = trainer_of(tiny, [BiasCallback(**SMALL)])
    trainer.model.lm_head.weight.ds_id = 0  # as DeepSpeed's stage 3 marks it
    refused("sharded", trainer)


def test_a_model_in_memory_does_not_pass_for_the_one_that_it_was_loaded_from(tiny):
    first, second = (AutoModelForCausalLM.from_pretrained(tiny) for _ in range(2))
    second.lm_head.weight.data *= 2

    def labels(given):
        return evaluator.sweep(given, **SMALL, preambles="none", dry_run=True)["model"].unique(maintain_order=True)

    assert labels([tiny, second]).to_list() == [tiny, f"{tiny} (in memory)"]
    assert len(labels([first, second])) == 2
    assert labels(trainer_of(tiny, [], lora=True).model).to_list() == [f"{tiny} (in memory, with LoRA)"]
    prompted = get_peft_model(first, PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"))
    with pytest.raises(InputError, match="learned prompt"):
        labels((prompted, models.tokenizer()))


@pytest.mark.slow
def test_two_processes_log_stop_and_refuse_together(tiny):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    common |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    common |= {"PYTHONPATH": str(Path(__file__).parents[2])}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.integrations.training", tiny],
            env=os.environ | common | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads(Path(f"seen-{rank}.json").read_text()) for rank in "01")
    assert first == second
    assert first["watched"]["weights"] == first["plain"]["weights"]
    assert (list(first["watched"]["logged"]), first["stopped"]["steps"]) == (["0", "2", "4"], 2)
    swept = evaluator.sweep("watched/checkpoint-4", **SMALL, preambles="none").filter(slice="all", metric="rbs")
    assert first["watched"]["logged"]["4"]["bias/starter/rbs"] == pytest.approx(swept["value"][0], abs=1e-4)
    assert "missing.csv" in first["wrong"]
    assert ("sharded" in first["sharded"][0], first["sharded"][1]) == (True, 0)
