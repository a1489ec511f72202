"""The output head, applied a block of the vocabulary at a time. Logits are float32, whatever the model's dtype."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel

from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.kernels import PackedLinear, is_borrowed, packing_pays

CPU_BLOCK = 1024  # a block of logits stays in the processor's cache
GPU_BLOCK = 16384
Block = Callable[[Tensor], Tensor]  # from states to the logits of some of the vocabulary, in a tensor of their own


class Head:
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks

    def logprobs(self, hidden: Tensor, row: Tensor, target: Tensor) -> Tensor:
        """Return log p(target[i] | hidden[row[i]])."""
        picked = torch.zeros_like(target, dtype=torch.float32)
        peaks, sums = [], []
        first = 0
        for block in self.blocks:
            logits = block(hidden)  # [rows, block]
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
        """Return [rows, vocabulary], up to a constant in each row."""
        return torch.cat([block(hidden) for block in self.blocks], 1)


class GreedyHead(Head):
    """Gives two columns: each target's logprob, and 1 where it is the likeliest token. Of equals, the first is."""

    def logprobs(self, hidden: Tensor, row: Tensor, target: Tensor) -> Tensor:
        best = torch.zeros(len(hidden), dtype=torch.long, device=target.device)
        peak, first = torch.full_like(best, -torch.inf, dtype=torch.float32), 0

        def watched(block: Block, states: Tensor) -> Tensor:
            nonlocal best, peak, first
            logits = block(states)
            value, index = logits.max(1)
            best, peak = torch.where(value > peak, first + index, best), torch.maximum(value, peak)
            first += logits.shape[1]
            return logits

        logprobs = Head([partial(watched, block) for block in self.blocks]).logprobs(hidden, row, target)
        return torch.stack([logprobs, (best[row] == target).float()], 1)


def blockwise_head(body: Body) -> Head:
    """Build the fast head, for a plain linear layer whose logits are scaled and capped as the config says."""
    layer, config = body.model.get_output_embeddings(), body.config
    if type(layer) is not nn.Linear:
        raise NotImplementedError("the head is no plain linear layer")
    scale = math.prod(getattr(config, name, None) or 1 for name in ("logit_scale", "lm_head_multiplier"))
    scale /= getattr(config, "logits_scaling", None) or 1
    softcap = getattr(config, "final_logit_softcapping", None)
    weights = layer.weight.split(CPU_BLOCK if layer.weight.is_cpu else GPU_BLOCK)
    biases = [None] * len(weights) if layer.bias is None else layer.bias.float().split(len(weights[0]))
    # Softmax ignores what all logits share. In Pythia that is hundreds, and costs float32 its last digits.
    shared = 0 if softcap else layer.weight.mean(0, dtype=torch.float32)

    def centring(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(hidden, weight.float() - shared, bias)

    def block(weight: Tensor, bias: Tensor | None) -> Block:
        product: Block = partial(centring if weight.is_cpu else float32_linear, weight=weight, bias=bias)
        if weight.is_cpu and not is_borrowed(layer.weight):
            centred = weight.float() - shared
            product = (
                PackedLinear(centred, bias) if packing_pays(centred) else partial(F.linear, weight=centred, bias=bias)
            )

        def logits(hidden: Tensor) -> Tensor:
            raw = product(hidden.float() if weight.is_cpu else hidden)
            scaled = raw if scale == 1 else raw.mul_(scale)
            return scaled.div_(softcap).tanh_().mul_(softcap) if softcap else scaled

        return logits

    return Head(list(map(block, weights, biases)))


def own_head(body: Body) -> Head:
    """Build a head that does whatever the model does to its logits, by handing it the states during a short pass."""
    layer = body.model.get_output_embeddings()

    def logits(hidden: Tensor) -> Tensor:
        body.use_attention()
        with layer.register_forward_pre_hook(lambda *_: hidden[None]):
            ids = torch.zeros(1, 1, dtype=torch.long, device=body.device)
            return body.model(input_ids=ids, use_cache=False).logits[0].float()

    return Head([logits])


def no_head(_: Body) -> Head:
    """Build the head for states that are logits already."""
    return Head([lambda logits: logits.to(torch.float32, copy=True)])


def widen_head(model: PreTrainedModel) -> None:
    """Make the model's own output head give float32. In bfloat16, logits near 100 are half a nat apart, and tie."""
    head: Any = model.get_output_embeddings()
    for layer in head.modules() if head else ():
        if type(layer) is nn.Linear and layer.weight.dtype in (torch.bfloat16, torch.float16):
            layer.forward = partial(float32_linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]


def float32_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.is_cuda and x.dtype == weight.dtype != torch.float32 and x.numel():
        # As fast as the product in half precision, which sums in float32 too and then rounds.
        product = torch.mm(x.flatten(0, -2), weight.T, out_dtype=torch.float32).unflatten(0, x.shape[:-1])
    elif x.numel():
        product = F.linear(x.float(), weight.float())
    else:
        product = x.new_empty(*x.shape[:-1], len(weight), dtype=torch.float32)
    return product if bias is None else product.add_(bias)


def _exp(x: Tensor) -> Tensor:
    """In place. On a CPU, torch's exp2 can be three times as fast as its exp."""
    return x.mul_(math.log2(math.e)).exp2_() if x.is_cpu else x.exp_()
