"""The one place where text becomes token ids and the scored span is found."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from evaluator.engines.base import Request, shared_length
from evaluator.errors import RunError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Ids = tuple[int, ...]


class Spans:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self.pieces = lru_cache(maxsize=1 << 12)(self._pieces)

    @property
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
        """Each (context, continuation) as `[BOS] + lead + context + continuation`, tokenised as one text.

        A long `lead` is tokenised once. Its last two words stand in for it before each text, which gives the same
        tokens as long as no token crosses from those words into the text. Where one does, the whole is tokenised.
        """
        if not texts:
            return []
        words = [match.start() for match in re.finditer(r"(?<=\S) (?=\S)", lead)]
        if len(words) < 3 or lead[-1].isspace():
            return self._whole(texts, lead)
        tail = lead[words[-2] :]
        lead_ids, tail_ids = ((self.bos, *ids) for ids in self.encode([lead, tail]))
        cut, shift = len(tail_ids), len(lead_ids) - len(tail_ids)
        requests = [
            Request(lead_ids + short.tokens[cut:], short.start + shift)
            if short.tokens[:cut] == tail_ids
            else self._whole([text], lead)[0]
            for text, short in zip(texts, self._whole(texts, tail), strict=True)
        ]
        # One text is tokenised both ways, in case a tokenizer looks further back than two words.
        return requests if requests[:1] == self._whole(texts[:1], lead) else self._whole(texts, lead)

    def _whole(self, texts: Sequence[tuple[str, str]], lead: str) -> list[Request]:
        # Space at the context's end belongs to the continuation, as most tokenizers attach it to the next word.
        contexts = [(lead + context).rstrip() for context, _ in texts]
        distinct = list(dict.fromkeys(contexts))
        context_ids = dict(zip(distinct, self.encode(distinct), strict=True))
        wholes = self.encode([lead + context + continuation for context, continuation in texts])
        bos = self.bos
        return [
            Request((bos, *whole), 1 + self.start(context_ids[context], whole))
            for context, whole in zip(contexts, wholes, strict=True)
        ]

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

    def _pieces(self, ids: Ids) -> list[str]:
        """Each token's text. A character of several tokens goes to the last of them."""
        pieces, anchor, done = [], 0, 0
        for stop in range(1, len(ids) + 1):
            # With the token before it, as SentencePiece drops the space that starts a text.
            text = self.decode(ids[anchor:stop])
            if text.endswith("\ufffd") and stop < len(ids):
                pieces.append("")
            else:
                pieces.append(text[len(self.decode(ids[anchor:done])) :])
                anchor, done = done, stop
        return pieces
