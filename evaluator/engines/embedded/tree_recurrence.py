"""The short convolution and the gated delta rule (Yang et al. 2025) over a prefix tree, for hybrid models.

The delta rule's state after a path is the sum of key × written value over its nodes, each decayed since it was
written. So the stack holds those for each node, as a KV cache would, and any node can be the start of a branch.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.activations import ACT2FN

from evaluator.engines.embedded.prefix_tree import Indices, PrefixTree
from evaluator.engines.embedded.stack import Handover
from evaluator.engines.embedded.transfer import Uploaded
from evaluator.engines.embedded.waves import Wave, parents, plan_waves

FORGOTTEN = -60.0  # the least log2 of a decay. It is far below rounding, and keeps clear of slow subnormal numbers
EPSILON = 1e-6  # of the norm of queries and keys, as in transformers


class ChunkRecurrence:
    """The recurrent layers for one chunk. `nodes` are those of the stack, which has `held`, and then the chunk's."""

    def __init__(self, tree: PrefixTree, nodes: Indices, held: int, handover: Handover) -> None:
        self.held, self.handover, self.end = held, handover, np.searchsorted(nodes, tree.end[nodes])
        parent = parents(tree.depth[nodes])

        def ancestors(count: int) -> Uploaded:
            levels = [np.arange(held, len(nodes))]
            for _ in range(count):
                levels.append(parent[levels[-1]])
            return Uploaded(*levels[1:])

        self.ancestors = cache(ancestors)

    def stand_ins(self) -> dict[str, Callable[..., Any]]:
        """Return our functions under the names of transformers' own, whose arguments they take."""
        return {
            "causal_conv1d_fn": self.convolution,
            "torch_chunk_gated_delta_rule": self.delta_rule,
            "create_recurrent_attention_mask": lambda **_: None,  # it would wait for the device, to find no padding
        }

    def convolution(
        self, states: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, **_: Any
    ) -> Tensor:
        """`states` and the result are [1, channels, nodes], and `weight` is [channels, taps]."""
        own = states[0].T
        inputs = self.handover.joined(own, own.new_zeros(1, own.shape[1]))
        self.handover.keep(inputs)
        first, *earlier = weight.T.flip(0).float().contiguous()
        output = inputs[self.held : -1] * first
        for tap, ancestor in zip(earlier, self.ancestors(len(earlier)).on(own.device), strict=True):
            output.addcmul_(inputs.index_select(0, ancestor), tap)
        if bias is not None:
            output += bias
        return (ACT2FN[activation](output) if activation else output).to(states.dtype).T[None]

    def delta_rule(
        self, query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **_: Any
    ) -> tuple[Tensor, None]:
        """The first three and the result are [1, nodes, heads, size]. The log decay and the rate have no size."""
        queries, keys = _normalised(query[0], query.shape[-1] ** -0.5), self.handover.joined(_normalised(key[0], 1.0))
        rates, decays = beta[0].float(), self.handover.joined(g[0].float() * math.log2(math.e))
        written = self.handover.joined(value[0] * rates[..., None])  # until a node's wave has corrected it
        heads, outputs = written.shape[1], torch.empty_like(written)
        for wave in self.waves:
            roots, on_root, root_of, rows, own_rows, is_open, sees, nodes, places = wave.on(key.device)
            states = _state(on_root, *(_by_head(each, roots, heads) for each in (keys, written, decays)))
            results = _delta_rule_in_tiles(
                states.index_select(1, root_of),
                _by_head(queries, own_rows, heads),
                _by_head(keys, rows, heads),
                _by_head(written, rows, heads),
                _by_head(decays, rows, heads),
                _by_head(rates, own_rows, heads) * is_open,  # a rate of 0 leaves what a node wrote as it is
                sees,
            )
            for whole, result in zip((written, outputs), results, strict=True):
                whole.index_copy_(0, nodes, result.flatten(1, 2).index_select(1, places).transpose(0, 1))
        self.handover.keep(keys, decays, written)
        return outputs[None, self.held :].to(value.dtype), None

    @cached_property
    def waves(self) -> list[Uploaded]:
        def indices(wave: Wave) -> Uploaded:
            roots = np.maximum(wave.roots, 0), wave.roots >= 0, wave.root_of
            rows = wave.rows, np.maximum(wave.rows - self.held, 0), wave.is_open, wave.sees.astype(np.float32)
            return Uploaded(*roots, *rows, wave.nodes, wave.places)

        return [indices(wave) for wave in plan_waves(self.end, self.held)]


def _normalised(vectors: Tensor, scale: float) -> Tensor:
    norms = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=torch.float32)
    return vectors * norms.square_().add_(EPSILON).rsqrt_().mul_(scale)


def _by_head(values: Tensor, rows: Tensor, heads: int) -> Tensor:
    """From [nodes, heads or fewer, ...] to [heads, *rows.shape, ...]. Neighbouring heads may share their keys."""
    picked = values.index_select(0, rows.flatten()).transpose(0, 1).unflatten(1, rows.shape)
    return picked.contiguous() if len(picked) == heads else picked.repeat_interleave(heads // len(picked), 0)


def _state(on_path: Tensor, key: Tensor, written: Tensor, decay: Tensor) -> Tensor:
    """Return the states [heads, paths, key size, value size] after some paths, from what their nodes wrote."""
    # Summed from a path's end, where the decays are small and their digits matter.
    since = decay.flip(2).cumsum(2).flip(2) - decay
    return key.mT @ written.mul_(since.clamp_(FORGOTTEN, 0).exp2_().mul_(on_path)[..., None])


def _delta_rule_in_tiles(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, rate: Tensor, sees: Tensor
) -> tuple[Tensor, Tensor]:
    """Return what each row writes and its output, [heads, tiles, rows, size]. `value` is scaled by `rate` already.

    A row writes its value, less what its key reads from the state and from its ancestors: a triangular system.
    """
    total = (sees @ decay.permute(1, 2, 0)).permute(2, 0, 1).contiguous()[..., None]  # the log decay since the state
    between = (total - total.mT).clamp_(FORGOTTEN, 0).exp2_().mul_(sees)
    left, rate = total.clamp(min=FORGOTTEN).exp2_(), rate[..., None]

    system = (key @ key.mT).mul_(between).mul_(rate)
    wanted = value.addcmul_(key @ state, left * rate, value=-1)
    written = torch.linalg.solve_triangular(system, wanted, upper=False, unitriangular=True)
    return written, ((query @ key.mT).mul_(between) @ written).addcmul_(query @ state, left)
