"""Faster products for the frozen layers of a model in training. They compute the same functions, up to rounding."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evaluator.engines.embedded.kernels import keep_freed_memory, packing_pays


class FrozenProduct(torch.autograd.Function):
    """A linear layer on oneDNN, which has no gradient of its own. Only the input needs one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return (
            torch.ops.mkldnn._linear_pointwise(gradient.contiguous(), ctx.weight.t(), None, "none", [], ""),
            None,
            None,
        )


def accelerate_frozen(model: nn.Module) -> None:
    keep_freed_memory()
    for layer in model.modules():
        is_frozen = not any(weight.requires_grad for weight in layer.parameters(recurse=False))
        if type(layer) in (nn.Linear, Conv1D) and is_frozen:
            own: Any = layer
            if packing_pays(own.weight):
                own.forward = partial(_product, own.weight.t() if isinstance(layer, Conv1D) else own.weight, own.bias)


def _product(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return FrozenProduct.apply(x, weight, bias)
