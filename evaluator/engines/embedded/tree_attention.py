"""Attention over a prefix tree, plugged into stock models through transformers' AttentionInterface."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function

from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.prefix_tree import Tiles, visible
from evaluator.engines.embedded.stack import Handover
from evaluator.engines.embedded.transfer import Uploaded, upload

NAME = "prefix_tree"
UNDERSTOOD = ("s_aux", "position_ids", "cache_position")


@dataclass(frozen=True)
class Rule:
    """The function that defines a layer's mask. It travels through the model in place of that mask."""

    sees: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # of a row, a head, a query's position and a key's

    def __getitem__(self, index: tuple[slice, ...]) -> "Rule":
        """Gemma 4 cuts its masks down to the tokens whose logits are wanted, which here are all."""
        if not all(isinstance(part, slice) and not part.start and part.stop is None for part in index):
            raise NotImplementedError("the model cuts its mask")
        return self


@dataclass(frozen=True)
class Layer:
    """How one layer attends."""

    scale: float | None
    softcap: float | None
    sinks: Tensor | None  # for each head, the score of one more key that has no value
    rule: Rule | None  # the model's own mask, such as a sliding window, where that is not simply causal


class ChunkAttention:
    """The attention of all layers for one chunk."""

    def __init__(self, tiles: Tiles, handover: Handover, device: torch.device) -> None:
        self.keys, self.handover = Uploaded(tiles.keys.flatten()), handover
        of_queries, of_keys = upload(tiles.of_queries, device), upload(tiles.of_keys, device)
        self.masked = MaskedAttention(visible(of_queries, of_keys), of_queries[1], of_keys[1])

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        sizes = [key.shape[2], value.shape[2]]
        both = self.handover.joined(torch.cat([key, value], 2))  # so that each step below is one kernel for the two
        self.handover.keep(both)
        if layer.softcap is None and layer.sinks is None and key.dtype == torch.float32:
            # Softmax ignores what all keys share. In Pythia that is so large that it costs the scores two digits.
            key = both[..., : sizes[0]]
            key -= key.mean(0)
        nodes = len(query)
        tiles, size, width = self.masked.visible.shape
        tiled = both.index_select(0, *self.keys.on(both.device)).unflatten(0, (tiles, width))
        key, value = tiled.transpose(1, 2).split(sizes, 3)  # [tiles, kv heads, width, head size]
        if nodes < tiles * size:
            query = F.pad(query, (0, 0, 0, 0, 0, tiles * size - nodes))
        return self.masked(query.unflatten(0, (tiles, size)), key, value, layer).flatten(0, 1)[:nodes]


class MaskedAttention:
    """Attention for all layers under `visible`, [tiles, queries, keys], and under each layer's own rule."""

    def __init__(self, visible: Tensor, query_positions: Tensor, key_positions: Tensor) -> None:
        self.visible, self.positions = visible, (query_positions[:, :, None], key_positions[:, None])
        self.masks: dict[object, Tensor] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        """`query` and the result are [tiles, queries, heads, head size], the others [tiles, kv heads, keys, size]."""
        # The heads that share a key become more rows of one product, so that no key is repeated.
        size, group = query.shape[1], query.shape[2] // key.shape[1]
        query = query.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
        mask = self._mask(layer.rule, group, query)
        if layer.softcap is None and layer.sinks is None:
            output = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=layer.scale)
        else:
            scores = (query @ key.mT).float() * (layer.scale or query.shape[-1] ** -0.5)
            if layer.softcap:
                scores = torch.tanh(scores / layer.softcap) * layer.softcap
            scores = scores + mask
            if layer.sinks is not None:
                sinks = layer.sinks.float().view(-1, group).repeat(1, size)  # [kv heads, size × group]
                scores = torch.cat([scores, sinks[None, :, :, None].expand(len(scores), -1, -1, -1)], -1)
            output = scores.softmax(-1)[..., : key.shape[2]].to(value.dtype) @ value
        return output.unflatten(2, (size, group)).transpose(1, 2).flatten(2, 3)

    def _mask(self, rule: Rule | None, group: int, query: Tensor) -> Tensor:
        """[tiles, 1, queries × group, keys], to be added to the scores."""
        if (kind := (rule, group, query.device, query.dtype)) not in self.masks:
            visible, zero = self.visible, self.positions[0].new_zeros(1)
            if rule:
                visible = visible & rule.sees(zero, zero, *self.positions)
            additive = torch.zeros_like(visible, dtype=query.dtype).masked_fill_(~visible, -torch.inf)
            self.masks[kind] = additive.repeat_interleave(group, dim=1)[:, None].to(query.device)
        return self.masks[kind]


Attention = Callable[[Tensor, Tensor, Tensor, Layer], Tensor]  # all tensors are [tokens, heads, head size]
_current: ContextVar[Attention] = ContextVar("attention")


def encode(body: Body, attention: Attention, tokens: Tensor, positions: Tensor) -> Tensor:
    """Return the states of a flat row of tokens, with `attention` called once for each layer."""
    body.use_attention(NAME)
    # With no mask at all, transformers would take each step back in the positions for the start of another text.
    inputs = {"input_ids": tokens, "position_ids": positions, "attention_mask": torch.ones_like(tokens)}
    token = _current.set(attention)
    try:
        return body(**{name: row[None] for name, row in inputs.items()}, use_cache=False)[0][0]
    finally:
        _current.reset(token)


def _attend(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    extras = [name for name, value in options.items() if isinstance(value, Tensor) and name not in UNDERSTOOD]
    if isinstance(attention_mask, Tensor) or extras:
        raise NotImplementedError(f"the model adds something of its own to its attention: {extras or 'a mask'}")
    layer = Layer(options.get("scaling"), options.get("softcap"), options.get("s_aux"), attention_mask)
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return _current.get()(query, key, value, layer)[None], None


def _rule(*, mask_function: Any, **_: Any) -> Rule | None:
    return None if mask_function is causal_mask_function else Rule(mask_function)


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _rule)
