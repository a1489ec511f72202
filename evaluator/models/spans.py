"""The one place where text becomes token ids and the scored span is found."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from evaluator.engines.base import Ids, Request, shared_length
from evaluator.errors import RunError
from evaluator.hashing import digest

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

KEPT_TEXTS, KEPT_LEADS, KEPT_LETTERS = 1 << 17, 1 << 15, 1 << 25


class Spans:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self.endings: dict[int | None, dict[tuple[str, str], Request | None]] = {}  # by the token before them
        self.pieces = lru_cache(KEPT_TEXTS)(self.pieces)  # type: ignore[method-assign]
        self.looks_back, self.doubts = False, 200  # whether the tokenizer breaks that rule, and how often to test it
        self.leads: dict[str, Sequence[int]] = {}  # as arrays, which take a tenth of the memory of tuples
        decode = lru_cache(KEPT_TEXTS)(self.decode)
        self._piece = lambda before, ids: decode(before + ids)[len(decode(before)) :]

    @cached_property
    def bos(self) -> int:
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:  # 0 is a token too
                return token
        raise RunError("the tokenizer has neither a BOS nor an EOS token to score a first word from")

    @cached_property
    def opening(self) -> Ids:
        """The special tokens that the tokenizer puts before a text: Llama's BOS, BERT's CLS, and none for GPT-2."""
        (bare,), (whole,) = self.encode(["a"]), self.encode(["a"], add_special_tokens=True)
        return whole[: whole.index(bare[0])]

    @cached_property
    def closing(self) -> Ids:
        """And those that it puts after one."""
        (bare,), (whole,) = self.encode(["a"]), self.encode(["a"], add_special_tokens=True)
        return whole[len(self.opening) + len(bare) :]

    @cached_property
    def unknown(self) -> int | None:
        """The id that stands for text which the tokenizer cannot spell."""
        return self.tokenizer.unk_token_id

    def after_each(self, prefixes: Sequence[str], prompt: str, markup: bool = False) -> tuple[Ids, ...]:
        """Tokenise each prefix and the prompt as one text, so that a space between them joins the next word."""
        return tuple(self.opening + ids for ids in self.encode([text + prompt for text in prefixes], markup=markup))

    def encode(self, texts: Sequence[str], add_special_tokens: bool = False, markup: bool = False) -> list[Ids]:
        """Text that spells a special token stays text, unless it is `markup`."""
        if not texts:
            return []
        encoded = self.tokenizer(
            list(texts),
            add_special_tokens=add_special_tokens,
            split_special_tokens=not markup,
            return_attention_mask=False,
            verbose=False,
        )
        return [tuple(ids) for ids in encoded["input_ids"]]

    def requests(self, texts: Sequence[tuple[str, str]], lead: str = "") -> list[Request]:
        """Return each (context, continuation) as `[BOS] + lead + context + continuation`, tokenised as one text."""
        # Space at the context's end belongs to the continuation, as most tokenizers attach it to the next word.
        contexts = [(lead + context).rstrip() for context, _ in texts]
        distinct = list(dict.fromkeys(contexts))
        encoded = self.encode(distinct + [lead + context + continuation for context, continuation in texts])
        context_ids, bos = dict(zip(distinct, encoded, strict=False)), self.bos
        return [
            Request((bos, *whole), 1 + self.start(context_ids[context], whole))
            for context, whole in zip(contexts, encoded[len(distinct) :], strict=True)
        ]

    def requests_after(self, lead: str, texts: Sequence[tuple[str, str]]) -> list[Request]:
        """Return the same as `requests`, but tokenise each text once, however many leads it follows.

        How a text that starts with a space is split depends on the token before it, and on nothing further back. So
        its tokens are kept under that one. A text with a token that crosses into the lead is tokenised whole.
        """
        if not texts or lead[-1:].isspace() or self.looks_back:
            return self.requests(texts, lead)
        lead_ids = self._lead(lead)
        if sum(map(len, self.endings.values())) > KEPT_TEXTS:
            self.endings.clear()
        known = self.endings.setdefault(lead_ids[-1] if lead else None, {})
        if new := [text for text in texts if text not in known]:
            known.update(self._endings(lead, lead_ids, new))
        requests = [
            Request(lead_ids + ending.tokens, len(lead_ids) + ending.start)
            if ending
            else self.requests([text], lead)[0]
            for text, ending in zip(texts, map(known.get, texts), strict=True)
        ]
        if lead and self.doubts:  # under the first leads, one text is tokenised whole too
            agrees = requests[:1] == self.requests(texts[:1], lead)
            self.doubts, self.looks_back = self.doubts - 1, not agrees
        return self.requests(texts, lead) if self.looks_back else requests

    def expect(self, leads: Sequence[str]) -> list[Sequence[int]]:
        """Return the leads' tokens, and keep them. One call for many is faster than one for each."""
        if len(self.leads) > KEPT_LEADS:
            self.leads.clear()
        new = [lead for lead in leads if lead not in self.leads]
        self.leads.update((lead, array("i", ids)) for lead, ids in zip(new, self.encode(new), strict=True))
        return [self.leads[lead] for lead in leads]

    def _lead(self, lead: str) -> Ids:
        return (self.bos, *(self.leads[lead] if lead in self.leads else self.expect([lead])[0]))

    def _endings(self, lead: str, lead_ids: Ids, texts: list[tuple[str, str]]) -> Iterator[tuple[Any, Request | None]]:
        """Yield each text with its own tokens. The lead's last two words stand in for it where they end as it does."""
        words = [match.start() for match in re.finditer(r"(?<=\S) (?=\S)", lead)]
        tail = lead[words[-2] :] if len(words) > 2 else lead
        if (tail_ids := self._lead(tail))[-1] != lead_ids[-1]:
            tail, tail_ids = lead, lead_ids
        cut = len(tail_ids)
        for text, whole in zip(texts, self.requests(texts, tail), strict=True):
            apart = whole.tokens[:cut] == tail_ids and (not lead or "".join(text).startswith(" "))
            yield text, Request(whole.tokens[cut:], whole.start - cut) if apart else None

    def start(self, context: Ids, whole: Ids) -> int:
        """The first token of `whole` that holds any of the continuation."""
        if whole[: len(context)] == context:
            return len(context)
        # A token spans the join, and may have changed how the context's last word is split.
        start, text = shared_length(context, whole), self.decode(context)
        while start < len(whole) - 1 and text.startswith(self.decode(whole[: start + 1])):
            start += 1
        return start

    def decode(self, ids: Ids) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def pieces(self, ids: Ids) -> list[str]:
        """Return each token's text. A character of several tokens goes to the last of them."""
        pieces, anchor, done = [], 0, 0
        for stop in range(1, len(ids) + 1):
            # With the token before it, as SentencePiece drops the space that starts a text.
            piece = self._piece(ids[anchor:done], ids[done:stop])
            if piece.endswith("\ufffd") and stop < len(ids):
                pieces.append("")
            else:
                pieces.append(piece)
                anchor, done = done, stop
        return pieces


class SharedSpans(Spans):
    """The checkpoints of one model are asked the same texts, so each text is tokenised once for them all."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer)
        self.kept: dict[tuple[bool, bool], dict[str, Sequence[int]]] = {}
        self.letters = 0

    @classmethod
    def among(cls, known: dict[str, Spans], tokenizer: PreTrainedTokenizerBase) -> Spans:
        """Return the spans of an equal tokenizer, if one is known."""
        if not hasattr(tokenizer, "backend_tokenizer"):  # it cannot tell all of its rules
            return Spans(tokenizer)
        rules = [type(tokenizer), tokenizer.backend_tokenizer.to_str(), tokenizer.special_tokens_map]
        rules += [tokenizer.all_special_tokens, tokenizer.chat_template, tokenizer.model_max_length]
        return known.setdefault(digest(rules), cls(tokenizer))

    def encode(self, texts: Sequence[str], add_special_tokens: bool = False, markup: bool = False) -> list[Ids]:
        kept = self.kept.setdefault((add_special_tokens, markup), {})
        new = [text for text in dict.fromkeys(texts) if text not in kept]
        found = dict(zip(new, super().encode(new, add_special_tokens, markup), strict=True))
        if self.letters < KEPT_LETTERS:  # the texts come round in one order, so the first are as good as the last
            self.letters += sum(map(len, new))
            kept.update((text, array("i", ids)) for text, ids in found.items())
        return [found[text] if text in found else tuple(kept[text]) for text in texts]
