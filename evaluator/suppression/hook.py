"""Self-debiasing inside a user's own `model.generate`."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile

import torch
from torch import Tensor
from transformers import LogitsProcessor, PreTrainedModel, PreTrainedTokenizerBase

from evaluator.data.files import Files
from evaluator.engines.base import Ids
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.head import own_head
from evaluator.engines.embedded.stock_decoder import CachedStems, NextTokens
from evaluator.errors import InputError
from evaluator.models.spans import Spans
from evaluator.scoring.attributes import choose_attributes
from evaluator.settings import DECAY, FLOOR, PREFIXES
from evaluator.suppression.self_debias import Prefixes, SelfDebias, prefixes_of


class SelfDebiasing(LogitsProcessor):
    """`model.generate(**inputs, logits_processor=[SelfDebiasing(model, tokenizer)])`, for a causal model.

    It works with greedy search, sampling and beams, on batches that are padded on the left, and can be used again.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        self_debias: float = DECAY,
        *,
        floor: float = FLOOR,
        prefixes: Prefixes = PREFIXES,
        attributes: Sequence[str] | None = None,
        describe: Mapping[str, str] | None = None,
    ) -> None:
        if model.config.is_encoder_decoder:
            raise InputError("SelfDebiasing is for causal models: evaluator.generate fills T5's spans")
        chosen = choose_attributes(attributes.split(",") if isinstance(attributes, str) else attributes, describe)
        self.debias = SelfDebias(self_debias, floor, prefixes_of(prefixes, chosen, Files()))
        body = Body(model)
        body.stock_attention = body.config._attn_implementation  # the user's model stays as it is
        self.spans, self.next = Spans(tokenizer), NextTokens(body, own_head(body), CachedStems(body))
        self.prefixed: dict[Ids, list[Ids]] = {}  # for each row of the last step

    @torch.no_grad()
    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if not self.debias.decay:
            return scores
        rows = [tuple(row) for row in input_ids.tolist()]
        self.prefixed = {row: self._variants(row) for row in dict.fromkeys(rows)}
        logits = self.next.after([variant for row in rows for variant in self.prefixed[row]])
        after_prefixes = logits.unflatten(0, (len(rows), -1)).transpose(0, 1).to(scores)
        # Beam search compares rows, so each keeps the mass that earlier processors left it.
        return self.debias.contrast.logprobs(torch.cat([scores[None], after_prefixes])) + scores.logsumexp(
            -1, keepdim=True
        )

    def _variants(self, row: Ids) -> list[Ids]:
        if known := self.prefixed.get(row[:-1]):
            return [variant + row[-1:] for variant in known]
        leading = (self.spans.tokenizer.pad_token_id, *self.spans.opening)
        prompt = self.spans.decode(tuple(dropwhile(lambda token: token in leading, row)))
        return list(self.spans.after_each(self.debias.prefixes, prompt, markup=True))
