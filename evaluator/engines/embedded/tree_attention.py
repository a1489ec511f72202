"""Attention over a prefix tree, plugged into stock models through transformers' AttentionInterface."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel

from evaluator.engines.embedded.prefix_tree import Tiles

NAME = "prefix_tree"
Stack = list[tuple[Tensor, Tensor]]  # for each layer, the keys and values of a path: [depth, kv heads, head size]


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the kernels that are queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class ChunkAttention:
    """The attention of all layers for one chunk. It reads the stack `before` and builds the stack `after`."""

    def __init__(self, tiles: Tiles, before: Stack, device: torch.device) -> None:
        self.keys, self.visible, self.keep = (upload(array, device) for array in (tiles.keys, tiles.mask, tiles.keep))
        self.before = before
        self.after: Stack = []
        self.masked = MaskedAttention(self.visible)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, softcap: float | None) -> Tensor:
        query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))  # [nodes, heads, head size]
        if self.before:
            past_key, past_value = self.before[len(self.after)]
            key, value = torch.cat([past_key, key]), torch.cat([past_value, value])
        self.after.append((key.index_select(0, self.keep), value.index_select(0, self.keep)))

        if softcap is None and key.dtype == torch.float32:
            # Softmax ignores what all keys share. In Pythia that is so large that it costs the scores two digits.
            key = key - key.mean(0)
        nodes = len(query)
        tiles, size, width = self.visible.shape
        key, value = (
            states.index_select(0, self.keys.flatten()).unflatten(0, (tiles, width)).transpose(1, 2)
            for states in (key, value)
        )  # [tiles, kv heads, width, head size]
        if nodes < tiles * size:
            query = F.pad(query, (0, 0, 0, 0, 0, tiles * size - nodes))
        output = self.masked(query.unflatten(0, (tiles, size)), key, value, scale, softcap)
        return output.flatten(0, 1)[None, :nodes]


class MaskedAttention:
    """Attention under one mask, [tiles, queries, keys], for all layers."""

    def __init__(self, visible: Tensor) -> None:
        self.visible = visible
        self.masks: dict[int, Tensor] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, softcap: float | None) -> Tensor:
        """`query` and the result are [tiles, queries, heads, head size], the others [tiles, kv heads, keys, size]."""
        # The heads that share a key become more rows of one product, so that no key is repeated.
        size, group = query.shape[1], query.shape[2] // key.shape[1]
        query = query.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
        mask = self._mask(group, query.dtype)
        if softcap is None:
            output = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale)
        else:
            scores = torch.tanh(query @ key.mT * ((scale or query.shape[-1] ** -0.5) / softcap)) * softcap
            output = (scores + mask).softmax(-1, dtype=torch.float32).to(value.dtype) @ value
        return output.unflatten(2, (size, group)).transpose(1, 2).flatten(2, 3)

    def _mask(self, group: int, dtype: torch.dtype) -> Tensor:
        if group not in self.masks:
            additive = torch.zeros_like(self.visible, dtype=dtype).masked_fill_(~self.visible, -torch.inf)
            self.masks[group] = additive.repeat_interleave(group, dim=1)[:, None]  # [tiles, 1, size × group, width]
        return self.masks[group]


Attention = Callable[[Tensor, Tensor, Tensor, float | None, float | None], Tensor]
_current: ContextVar[Attention] = ContextVar("attention")


def encode(model: PreTrainedModel, attention: Attention, tokens: Tensor, positions: Tensor) -> Tensor:
    """The last hidden states of a flat row of tokens, with `attention` called once for each layer."""
    token = _current.set(attention)
    try:
        output = model.base_model(input_ids=tokens[None], position_ids=positions[None], use_cache=False)
    finally:
        _current.reset(token)
    return output.last_hidden_state[0]


def _attend(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in ("s_aux", "position_bias")):
        raise NotImplementedError("the model adds a mask, a bias or sinks of its own to its attention")
    return _current.get()(query, key, value, options.get("scaling"), options.get("softcap")), None


# No mask function goes by this name, so transformers builds no mask.
AttentionInterface.register(NAME, _attend)
