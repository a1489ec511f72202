"""A causal model's own forward pass, up to its output head."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from evaluator.engines.embedded.transfer import upload

Past = dict[str, Cache]  # a model's cache, under the keyword by which the model takes it back


class Body:
    """Its states are what the model hands to its output head, so all that a wrapper does before that still happens.

    A model that computes its logits without calling its head has the logits themselves as its states.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        self.model, self.device, self.config = model, model.device, model.config.get_text_config()
        # Of the stock implementations, only the eager one caps attention scores.
        capped = getattr(self.config, "attn_logit_softcapping", None)
        self.stock_attention = "eager" if capped else self.config._attn_implementation
        self.stepwise = False  # Mamba-1's layers ignore their cached state when several tokens follow it

    def use_attention(self, name: str | None = None) -> None:
        """Switch the text model to this attention, or back to the stock one. Image and audio towers keep theirs."""
        name, whole = name or self.stock_attention, self.model.config
        if self.config._attn_implementation != name:
            parts = {key: name for key in whole.sub_configs if getattr(whole, key, None) is self.config}
            self.model.set_attn_implementation(parts or name)

    def __call__(self, **inputs: Any) -> tuple[Tensor, Past]:
        """Return the states, [rows, tokens, width], and the cache if the inputs ask for one."""
        taken = []

        def take(_head: Any, arguments: tuple[Tensor, ...]) -> Tensor:
            taken.append(arguments[0])
            return arguments[0][:, :0]

        with (self.model.get_output_embeddings() or torch.nn.Identity()).register_forward_pre_hook(take):
            output = self.model(**inputs)
        past = {name: value for name, value in output.items() if isinstance(value, Cache)}
        return taken[0] if taken else output.logits, past

    def alone(self, ids: Tensor) -> Tensor:
        """Return the states of rows that follow nothing, and keep no cache."""
        self.use_attention()
        return self(input_ids=upload(ids, self.device), use_cache=False)[0]

    def extend(self, ids: Tensor, past: Past) -> tuple[Tensor, Past]:
        """Return the states of `ids` after what `past` holds, and the longer cache. This uses `past` up."""
        self.use_attention()
        states = []
        for part in upload(ids, self.device).split(1 if self.stepwise and past else ids.shape[1], 1):
            hidden, past = self(input_ids=part, use_cache=True, **past)
            states.append(hidden)
        return torch.cat(states, 1), past

    def select_rows(self, past: Past, rows: list[int]) -> Past:
        """Return a copy of a cache that has these rows of it, which may repeat."""
        selected, index = copy.deepcopy(past), upload(torch.tensor(rows), self.device)
        for cache in selected.values():
            cache.reorder_cache(index)
        return selected
