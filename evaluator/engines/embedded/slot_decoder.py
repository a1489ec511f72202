"""The fast decoder. All beams of a prompt share one row of the KV cache, which is written once and never moved."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evaluator.engines.base import Ids, shared_length
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.head import Head
from evaluator.engines.embedded.tree_attention import Layer, MaskedAttention, encode
from evaluator.settings import Decoding

Layers = list[tuple[Tensor, Tensor]]  # keys and values: [rows, kv heads, slots, head size]


class Slots:
    """A KV cache with a fixed number of slots in each row, which may start as the rows `which` of another."""

    def __init__(self, body: Body, rows: int, size: int, start: Layers, which: Tensor) -> None:
        self.body, self.rows, self.size = body, rows, size
        self.layers: Layers = [(self._from(key[which]), self._from(value[which])) for key, value in start]
        self.positions = torch.arange(size).repeat(rows, 1)  # of the token in each slot

    def _from(self, states: Tensor) -> Tensor:
        return torch.nn.functional.pad(states, (0, 0, 0, self.size - states.shape[2]))

    def feed(self, tokens: Tensor, positions: Tensor, at: tuple[Tensor, Tensor, Tensor], visible: Tensor) -> Tensor:
        """`at` is each token's row, slot and place among the row's queries. `visible` is [rows, queries, slots]."""
        device, (row, slot, place) = self.body.device, at
        self.positions[row, slot] = positions
        asking = torch.zeros(visible.shape[:2], dtype=torch.long).index_put_((row, place), positions)
        masked = MaskedAttention(
            *(each.to(device) for each in (visible, asking, self.positions[:, : visible.shape[2]]))
        )
        indices, layers = torch.stack(at).to(device), iter(list(self.layers))

        def attend(query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
            row, slot, place = indices.to(query.device)
            if not (cache := next(layers, None)):
                keys, values = (new.new_zeros(self.rows, new.shape[1], self.size, new.shape[2]) for new in (key, value))
                self.layers.append(cache := (keys, values))
            cache[0][row, :, slot], cache[1][row, :, slot] = key, value
            queries = query.new_zeros(*visible.shape[:2], *query.shape[1:])
            queries[row, place] = query
            keys, values = (states[:, :, : visible.shape[2]] for states in cache)
            return masked(queries, keys, values, layer)[row, place]

        return encode(self.body, attend, tokens.to(device), positions.to(device))

    def fill(self, rows: Sequence[Ids], known: Sequence[int]) -> Tensor:
        """Encode each row from its first `known` tokens on, with no padding. Returns the last hidden states."""
        cells = [(number, slot) for number, ids in enumerate(rows) for slot in range(known[number], len(ids))]
        row, slot = torch.tensor(cells).T
        first = torch.tensor(known)
        place = slot - first[row]
        queries = first[:, None] + torch.arange(int(place.max()) + 1)
        visible = torch.arange(max(map(len, rows))) <= queries[..., None]
        return self.feed(torch.tensor([rows[r][s] for r, s in cells]), slot, (row, slot, place), visible)


class Stems:
    """The keys and values of the prefixes, kept from batch to batch."""

    def __init__(self, body: Body, tokens: tuple[Ids, ...]) -> None:
        self.tokens, self.uncounted = tokens, sum(map(len, tokens))
        self.slots = Slots(body, len(tokens), max(map(len, tokens)), [], torch.empty(0))
        if any(tokens):
            self.slots.fill(tokens, [0] * len(tokens))


class SlotDecoder:
    def __init__(
        self, body: Body, head: Head, stems: Stems, prompts: Sequence[tuple[Ids, ...]], decoding: Decoding
    ) -> None:
        self.head, self.variants = head, len(stems.tokens)
        self.rows = [prompt[variant] for variant in range(self.variants) for prompt in prompts]
        which = torch.arange(self.variants).repeat_interleave(len(prompts))
        self.known = [shared_length(stems.tokens[v], row[:-1]) for v, row in zip(which, self.rows, strict=True)]
        self.lengths = torch.tensor([len(row) for row in self.rows])
        self.visible = (torch.arange(int(self.lengths.max())) < self.lengths[:, None])[:, None]  # [rows, beams, slots]
        size = max(self.visible.shape[2] + decoding.width * (decoding.new_tokens - 1), stems.slots.size)
        self.slots = Slots(body, len(self.rows), size, stems.slots.layers, which)
        self.encoded, stems.uncounted = stems.uncounted, 0

    def logits(self, tails: Tensor, parent: Tensor) -> Tensor:
        prompts, beams, step = tails.shape
        if not step:
            hidden = self.slots.fill(self.rows, self.known)
            self.encoded += len(hidden)
            hidden = hidden[(self.lengths - torch.tensor(self.known)).cumsum(0) - 1]
        else:
            rows, used = len(self.rows), self.visible.shape[2]
            inherited = self.visible[torch.arange(rows)[:, None], parent.repeat(self.variants, 1)]
            self.visible = torch.cat([inherited, torch.eye(beams, dtype=torch.bool).expand(rows, -1, -1)], 2)
            row, beam = torch.arange(rows).repeat_interleave(beams), torch.arange(beams).repeat(rows)
            tokens = tails[..., -1].flatten().repeat(self.variants)
            hidden = self.slots.feed(tokens, self.lengths[row] + step - 1, (row, used + beam, beam), self.visible)
            self.encoded += len(hidden)
        return self.head.logits(hidden).unflatten(0, (self.variants, prompts, beams))
