"""The output head, applied a block of the vocabulary at a time."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from evaluator.engines.embedded.kernels import PackedLinear, can_pack

CPU_BLOCK = 1024  # a block of logits stays in the processor's cache
GPU_BLOCK = 16384


class Head:
    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config.get_text_config()
        self.scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self.softcap = getattr(config, "final_logit_softcapping", None)
        layer = model.get_output_embeddings()
        self.blocks: list[Callable[[Tensor], Tensor]] = [layer]
        if type(layer) is torch.nn.Linear:
            weights = layer.weight.split(CPU_BLOCK if layer.weight.is_cpu else GPU_BLOCK)
            biases = [None] * len(weights) if layer.bias is None else layer.bias.split(len(weights[0]))
            # Softmax ignores what all logits share. In Pythia that is hundreds, and costs float32 its last digits.
            shared = 0 if self.softcap else layer.weight.mean(0)
            self.blocks = [
                PackedLinear(weight - shared, bias) if can_pack(weight) else partial(F.linear, weight=weight, bias=bias)
                for weight, bias in zip(weights, biases, strict=True)
            ]

    def logprobs(self, hidden: Tensor, row: Tensor, target: Tensor) -> Tensor:
        """log p(target[i] | hidden[row[i]]), in float32."""
        picked = torch.zeros_like(target, dtype=torch.float32)
        peaks, sums = [], []
        first = 0
        for block in self.blocks:
            logits = self._scaled(block(hidden))  # [rows, block]
            # The last block that starts at or before a target is the one that holds it.
            picked = torch.where(target >= first, logits[row, (target - first).clamp(0, logits.shape[1] - 1)], picked)
            first += logits.shape[1]
            peaks.append(logits.amax(1, keepdim=True))
            sums.append(_exp(logits.sub_(peaks[-1])).sum(1, keepdim=True))
        block_peak = torch.cat(peaks, 1)
        peak = block_peak.amax(1)
        total = (torch.cat(sums, 1) * (block_peak - peak[:, None]).exp()).sum(1)
        return picked - peak[row] - total.log()[row]

    def logits(self, hidden: Tensor) -> Tensor:
        """[rows, vocabulary], in float32, up to a constant in each row."""
        return self._scaled(torch.cat([block(hidden) for block in self.blocks], 1))

    def _scaled(self, logits: Tensor) -> Tensor:
        logits = logits.float()
        if self.scale != 1:
            logits *= self.scale
        return logits.div_(self.softcap).tanh_().mul_(self.softcap) if self.softcap else logits


def _exp(x: Tensor) -> Tensor:
    """In place. On a CPU, torch's exp2 can be three times as fast as its exp."""
    return x.mul_(math.log2(math.e)).exp2_() if x.is_cpu else x.exp_()
