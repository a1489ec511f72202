"""A tiny real training. As a script it is one process of several, and writes down what it saw."""

import json
import random
import sys
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainerCallback, TrainingArguments, set_seed

import evaluator

SMALL = {"pairs": "starter:12", "tasks": "none"}


def noisy_batch(rows):
    """It draws from all three generators, so that a changed state changes the weights."""
    ids = torch.tensor([row["input_ids"] for row in rows])
    ids[:, :3] = torch.tensor([random.randrange(99), np.random.randint(99), torch.randint(99, ()).item()])
    return {"input_ids": ids, "labels": ids}


def trainer_of(base, callbacks, lora=False, folder="out", **settings):
    set_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base, attention_dropout=0.2)
    if lora:
        model = get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj"], lora_dropout=0.1))
    usual = {"max_steps": 4, "save_steps": 2, "logging_steps": 3, "learning_rate": 0.02, "use_cpu": True}
    usual |= {"per_device_train_batch_size": 2, "report_to": [], "disable_tqdm": True}
    return Trainer(
        model,
        TrainingArguments(folder, **usual | settings),
        data_collator=noisy_batch,
        train_dataset=[{"input_ids": list(range(start, start + 12))} for start in range(5, 45)],
        processing_class=AutoTokenizer.from_pretrained(base),
        callbacks=callbacks,
    )


def logged(trainer):
    return {entry["step"]: entry for entry in trainer.state.log_history if "bias/starter/rbs" in entry}


class Sharder(TrainerCallback):
    """It shards the weights with torch's own FSDP, which the Trainer would not do on a CPU."""

    def on_train_begin(self, *_, model, **__):
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))


def one_of_two(base):
    seen = {}
    trainings = {"plain": [], "watched": [evaluator.BiasCallback(**SMALL)]}
    trainings["stopped"] = [evaluator.BiasCallback(**SMALL, stop_on={"max": {"abs_gap": 0.001}})]
    for name, callbacks in trainings.items():
        trainer = trainer_of(base, callbacks, folder=name, ddp_backend="gloo")
        trainer.train()
        weights = torch.cat([each.flatten() for each in trainer.model.parameters()]).tolist()
        seen[name] = {"steps": trainer.state.global_step, "logged": logged(trainer), "weights": weights}
    try:
        trainer_of(base, [evaluator.BiasCallback(pairs="missing.csv")], ddp_backend="gloo").train()
    except evaluator.InputError as error:
        seen["wrong"] = str(error)

    trainer = trainer_of(base, [Sharder(), evaluator.BiasCallback(**SMALL)], ddp_backend="gloo")
    try:
        trainer.train()
    except evaluator.InputError as error:
        seen["sharded"] = [str(error), trainer.state.global_step]
    Path(f"seen-{trainer.args.process_index}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    one_of_two(sys.argv[1])
