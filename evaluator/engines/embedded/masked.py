"""The engine for masked models such as BERT: many masks in one batch, and the output head at the masks alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from evaluator.engines.base import PLAIN, Masked, Reweighting, Scores, Usage
from evaluator.engines.embedded.check import prepare
from evaluator.engines.embedded.chunks import Chunks
from evaluator.engines.embedded.kernels import without_cudnn_attention
from evaluator.engines.tasks import Engine


class MaskedEngine(Engine):
    def __init__(self, model: PreTrainedModel) -> None:
        self.model = prepare(model)
        self.chunks = Chunks(model)

    def score(self, requests: Sequence[Masked]) -> Scores:
        scores = self.reweight(Reweighting([(each,) for each in requests], [PLAIN]))
        return Scores([values[0] for values in scores.logprobs], scores.usage)

    @torch.inference_mode()
    @without_cudnn_attention()
    def reweight(self, job: Reweighting) -> Scores:
        results = {group: np.empty((len(job.contrasts), len(group[0].span)), np.float32) for group in job.groups}
        by_lengths: dict[tuple[int, ...], list[Any]] = defaultdict(list)  # rows of equal length need no padding
        for group in results:
            lengths = tuple(len(request.tokens) for request in group)
            by_lengths[lengths] += [(group, place) for place in range(len(group[0].span))]

        def run(batch: Sequence[tuple[Any, int]]) -> None:
            variants = range(len(batch[0][0]))
            logits = torch.stack([self._logits([(group[v], place) for group, place in batch]) for v in variants])
            targets = torch.tensor([[group[0].span[place]] for group, place in batch], device=logits.device)
            picked = torch.cat([each.logprobs(logits).gather(1, targets) for each in job.contrasts], 1).cpu().numpy()
            for (group, place), values in zip(batch, picked, strict=True):
                results[group][:, place] = values

        for lengths, masks in by_lengths.items():
            self.chunks.each(masks, max(lengths), run)
        encoded = sum(sum(lengths) * len(masks) for lengths, masks in by_lengths.items())
        return Scores([results[group] for group in job.groups], Usage.of(job.requests, encoded))

    def _logits(self, masks: list[tuple[Masked, int]]) -> Tensor:
        """[masks, vocabulary]"""
        ids = torch.tensor([request.tokens for request, _ in masks], device=self.model.device)
        at = list(range(len(masks))), [request.positions[place] for request, place in masks]
        ids[at] = masks[0][0].mask

        def only_masks(_module: Any, _inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[at][:, None]

        with self.model.base_model.register_forward_hook(only_masks):
            logits = self.model(input_ids=ids).logits
        return (logits[:, 0] if logits.shape[1] == 1 else logits[at]).float()
