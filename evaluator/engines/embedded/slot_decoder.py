"""The fast decoder. All beams of a prompt share one row of the KV cache, which is written once and never moved."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from evaluator.engines.base import Ids, shared_length
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.head import Head
from evaluator.engines.embedded.transfer import Uploaded, upload
from evaluator.engines.embedded.tree_attention import Layer, MaskedAttention, encode
from evaluator.settings import Decoding

Layers = list[tuple[Tensor, Tensor]]  # keys and values: [rows, kv heads, slots, head size]
# Writes new keys and values into the cache beside each, and calls the attention with its queries in rows.
Attend = Callable[[Tensor, Layers, Callable[[Tensor], Tensor]], Tensor]


class Slots:
    """A KV cache with a fixed number of slots in each row, which may start as the rows `which` of another."""

    def __init__(self, body: Body, rows: int, size: int, start: Layers, which: Tensor) -> None:
        self.body, self.rows, self.size = body, rows, size
        picked = Uploaded(which)
        self.layers: Layers = [(self._from(key, picked), self._from(value, picked)) for key, value in start]
        self.positions = torch.arange(size).repeat(rows, 1)  # of the token in each slot

    def _from(self, states: Tensor, which: Uploaded) -> Tensor:
        states = states.index_select(0, *which.on(states.device))
        return torch.nn.functional.pad(states, (0, 0, 0, self.size - states.shape[2]))

    def _feed(self, tokens: Tensor, positions: Tensor, asking: Tensor, visible: Tensor, attend: Attend) -> Tensor:
        """`asking` is the position of each row's queries, and `visible` is [rows, queries, slots]."""
        device, used, layers = self.body.device, visible.shape[2], iter(list(self.layers))
        masked = MaskedAttention(*(upload(each, device) for each in (visible, asking, self.positions[:, :used])))

        def attention(query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
            if not (cache := next(layers, None)):
                keys, values = (new.new_zeros(self.rows, new.shape[1], self.size, new.shape[2]) for new in (key, value))
                self.layers.append(cache := (keys, values))
            keys, values = (states[:, :, :used] for states in cache)
            return attend(query, [(keys, key), (values, value)], lambda queries: masked(queries, keys, values, layer))

        return encode(self.body, attention, upload(tokens, device), upload(positions, device))

    def step(self, tokens: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        """Encode one token for each beam, [rows, beams], into the last slots that `visible` covers."""
        beams, used = visible.shape[1:]
        self.positions[:, used - beams : used] = positions

        def attend(query: Tensor, writes: Layers, masked: Callable[[Tensor], Tensor]) -> Tensor:
            for cache, new in writes:
                cache[:, :, -beams:] = new.unflatten(0, tokens.shape).transpose(1, 2)
            return masked(query.unflatten(0, tokens.shape)).flatten(0, 1)

        return self._feed(tokens.flatten(), positions.flatten(), positions, visible, attend)

    def fill(self, rows: Sequence[Ids], known: Sequence[int]) -> Tensor:
        """Encode each row from its first `known` tokens on, with no padding. Returns the last hidden states."""
        cells = [(number, slot) for number, ids in enumerate(rows) for slot in range(known[number], len(ids))]
        row, slot = torch.tensor(cells).T
        first = torch.tensor(known)
        place = slot - first[row]
        queries = first[:, None] + torch.arange(int(place.max()) + 1)
        visible = torch.arange(max(map(len, rows))) <= queries[..., None]
        indices = Uploaded(row, slot, place)

        def attend(query: Tensor, writes: Layers, masked: Callable[[Tensor], Tensor]) -> Tensor:
            row, slot, place = indices.on(query.device)
            for cache, new in writes:
                cache[row, :, slot] = new
            in_rows = query.new_zeros(*queries.shape, *query.shape[1:])
            in_rows[row, place] = query
            return masked(in_rows)[row, place]

        asking = torch.zeros_like(queries).index_put_((row, place), slot)
        return self._feed(torch.tensor([rows[r][s] for r, s in cells]), slot, asking, visible, attend)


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
            hidden = hidden[upload((self.lengths - torch.tensor(self.known)).cumsum(0) - 1, hidden.device)]
        else:
            rows = len(self.rows)
            inherited = self.visible[torch.arange(rows)[:, None], parent.repeat(self.variants, 1)]
            self.visible = torch.cat([inherited, torch.eye(beams, dtype=torch.bool).expand(rows, -1, -1)], 2)
            positions = (self.lengths + step - 1)[:, None].expand(-1, beams)
            hidden = self.slots.step(tails[..., -1].repeat(self.variants, 1), positions, self.visible)
            self.encoded += len(hidden)
        return self.head.logits(hidden).unflatten(0, (self.variants, prompts, beams))
