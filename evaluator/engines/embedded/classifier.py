"""The engine for sequence classifiers."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from evaluator.engines.base import Encoded, Logprobs, Scores, Usage
from evaluator.engines.embedded.check import prepare
from evaluator.engines.embedded.chunks import Chunks
from evaluator.engines.embedded.kernels import without_cudnn_attention
from evaluator.engines.tasks import Engine


class ClassifierEngine(Engine):
    def __init__(self, model: PreTrainedModel) -> None:
        self.model = prepare(model)
        self.chunks = Chunks(model)
        if getattr(model.config, "pad_token_id", None) is None:  # a decoder refuses a batch without one
            model.config.pad_token_id = -1

    @torch.inference_mode()
    @without_cudnn_attention()
    def score(self, requests: Sequence[Encoded]) -> Scores:
        """The logit of each label, in place of logprobs."""
        types, device = {each.tokens: each.types for each in requests}, self.model.device
        results: dict[tuple[int, ...], Logprobs] = {}

        def run(rows: Sequence[tuple[int, ...]]) -> None:
            inputs = {"input_ids": torch.tensor(rows, device=device)}
            if types[rows[0]]:
                inputs["token_type_ids"] = torch.tensor([types[row] for row in rows], device=device)
            results.update(zip(rows, self.model(**inputs).logits.float().cpu().numpy(), strict=True))

        encoded = self.chunks.unpadded(types, run)
        return Scores([results[ids] for ids, _ in requests], Usage.of(requests, encoded))
