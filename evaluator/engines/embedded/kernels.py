"""Faster modules for a stock model. They compute the same functions, up to rounding."""

import ctypes
import os
import platform
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# Classes are named one by one, as others with the same attributes (Gemma's norm, for one) compute something else.
LLAMA_LIKE = ("Llama", "Mistral", "Qwen2", "Qwen3")
RMS_NORMS = {f"{family}RMSNorm" for family in LLAMA_LIKE}
ACTIVATED = {  # a linear layer, and the activation that follows it directly
    "GPT2MLP": ("c_fc", "act"),
    "GPTNeoXMLP": ("dense_h_to_4h", "act"),
    **{f"{family}Intermediate": ("dense", "intermediate_act_fn") for family in ("Bert", "Roberta")},
    **{f"{family}MLP": ("gate_proj", "act_fn") for family in LLAMA_LIKE},
}
POST_OPS = {"NewGELUActivation": ("gelu", "tanh"), "GELUActivation": ("gelu", "none"), "SiLUActivation": ("swish", "")}

# oneDNN and torch each keep a kernel for up to 1,024 shapes, so memory would grow for as long as batches vary.
for _name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_name, "64")


def can_pack(weight: Tensor) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


class PackedLinear(nn.Module):
    """A linear layer on oneDNN, with its weight packed once. torch's default packs it anew for each product."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 1024)
        self.bias = bias
        self.post_op = ("none", "")  # an activation, applied while the output is still in registers

    @property
    def weight(self) -> Tensor:
        return self.packed.to_dense()

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, self.post_op[0], [], self.post_op[1])


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and every layer then pays page faults for its tensors."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def prepare(model: Any) -> Any:
    """Make a whole model ready for inference, in place."""
    if model.is_backend_compatible():  # older code may reach into its linear layers
        accelerate(model)
    if model.device.type == "cpu":
        keep_freed_memory()
    return model.eval()


def accelerate(module: nn.Module) -> None:
    """Swap in the faster modules, in place."""
    for name, child in module.named_children():
        accelerate(child)
        setattr(module, name, _faster(child))


def _faster(module: Any) -> nn.Module:
    kind = type(module).__name__
    if type(module) is nn.Linear and can_pack(module.weight):
        return PackedLinear(module.weight, module.bias)
    if type(module) is Conv1D and can_pack(module.weight):
        return PackedLinear(module.weight.T, module.bias)
    if kind in RMS_NORMS:  # one kernel on a GPU, in place of seven
        norm = nn.RMSNorm(module.weight.shape, module.variance_epsilon, device="meta")
        norm.weight = module.weight
        return norm
    if kind in ACTIVATED:
        linear, activation = (module.get_submodule(name) for name in ACTIVATED[kind])
        if isinstance(linear, PackedLinear) and type(activation).__name__ in POST_OPS:
            linear.post_op = POST_OPS[type(activation).__name__]
            setattr(module, ACTIVATED[kind][1], nn.Identity())
    return module
