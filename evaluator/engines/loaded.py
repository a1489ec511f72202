"""A model that the caller has loaded already, in the place of a checkpoint."""

import copy
import hashlib
from dataclasses import dataclass, field
from typing import Any

import torch

from evaluator.engines.checkpoint import Checkpoint, Weights, resolve
from evaluator.errors import InputError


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
        shared = {id(weight): torch.nn.Parameter(weight.detach(), False) for weight in self.model.parameters()}
        return copy.deepcopy(self.model, shared).eval()


def from_memory(model: Any, tokenizer: Any = None) -> LoadedCheckpoint:
    """The model is known by its weights, so scores that were stored before more training are not used again."""
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT's wrapper
    if not hasattr(model, "config") or not hasattr(model, "state_dict"):
        raise InputError(f"a model must be a name, a folder or a transformers model, not {type(model).__name__}")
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
    return LoadedCheckpoint(model.name_or_path or type(model).__name__, weights, None, words, False, model, tokenizer)
