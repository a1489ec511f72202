"""A model that the caller has loaded already, in the place of a checkpoint."""

import copy
import hashlib
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from evaluator.engines.checkpoint import Checkpoint, Weights, resolve
from evaluator.engines.steps import IN_MEMORY
from evaluator.errors import InputError

SWEEP_INSTEAD = "save whole checkpoints, and score them with `bias-eval sweep --models 'FOLDER/checkpoint-*'`"


@dataclass(frozen=True)
class LoadedCheckpoint(Checkpoint):
    model: Any = field(default=None, compare=False)
    own_tokenizer: Any = field(default=None, compare=False)

    def load_config(self) -> Any:
        config = copy.deepcopy(self.model.config)
        config.architectures = [type(self.model).__name__]
        return config

    def load_tokenizer(self) -> Any:
        return copy.deepcopy(self.own_tokenizer)

    def twin(self) -> Any:
        """Return a model with modules of its own, which an engine may replace, around the very same weights."""
        stand_ins: dict[int, Any] = {}  # what the twin gets in the place of a copy
        for weight in self.model.parameters():
            stand_ins[id(weight)] = same = torch.nn.Parameter(weight.detach(), False)
            vars(same)["borrowed"] = self.in_training
        # What a trainer has wrapped around a model is no part of its checkpoint, and may call the model itself.
        wrapped = self.model.modules() if self.in_training else [self.model]
        for own in map(vars, wrapped):
            if "forward" in own and not isinstance(own["forward"], partial):  # accelerate places inputs with those
                stand_ins[id(own["forward"])] = None
            if self.in_training:
                stand_ins |= {id(own[name]): OrderedDict() for name in ("_forward_hooks", "_forward_pre_hooks")}
        twin = copy.deepcopy(self.model, stand_ins)
        for module in twin.modules():
            if vars(module).get("forward", True) is None:
                del module.forward
        return twin.eval()


def require_whole(model: Any) -> None:
    """Refuse a model of which this process holds only a part. DeepSpeed's stage 3 marks its weights with `ds_id`."""
    for name, weight in model.named_parameters():
        marked = any(hasattr(weight, mark) for mark in ("ds_id", "_fsdp_flattened", "_is_flat_param"))
        if marked or type(weight).__name__ == "DTensor" or weight.is_meta:
            raise InputError(f"the model's weights are sharded or offloaded, such as {name}: {SWEEP_INSTEAD}")


def from_memory(model: Any, tokenizer: Any = None) -> LoadedCheckpoint:
    """The model is known by its weights, so scores that were stored before more training are not used again."""
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    if any(each.is_prompt_learning for each in getattr(model, "peft_config", {}).values()):
        raise InputError("the model has a learned prompt, which would be left out: of PEFT's methods, use LoRA")
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT's wrapper
    if not hasattr(model, "config") or not hasattr(model, "state_dict"):
        raise InputError(f"a model must be a name, a folder or a transformers model, not {type(model).__name__}")
    require_whole(model)
    if tokenizer is None and not model.name_or_path:
        raise InputError("a model that was not loaded by name needs its tokenizer: pass (model, tokenizer)")
    if tokenizer is None:
        tokenizer = resolve(model.name_or_path).load_tokenizer()
    switches = [
        (each.active_adapters, each.disable_adapters, each.scaling)
        for each in model.modules()
        if hasattr(each, "lora_A")
    ]
    content = hashlib.sha256(f"{model.config.to_json_string()}{switches}".encode())
    for name, weight in model.state_dict().items():
        content.update(name.encode())
        content.update(weight.detach().flatten().cpu().contiguous().view(torch.uint8).numpy())
    spelling = hashlib.sha256(repr(sorted(tokenizer.get_vocab().items())).encode())
    weights, words = (Weights("", None, each.hexdigest()) for each in (content, spelling))
    # It may have been trained or adapted since it was loaded, so it must not pass for the checkpoint of that name.
    adapted = any(not disabled for _, disabled, _ in switches)
    name = f"{model.name_or_path or type(model).__name__}{IN_MEMORY}{', with LoRA' * adapted})"
    return LoadedCheckpoint(name, weights, None, words, False, model=model, own_tokenizer=tokenizer)
