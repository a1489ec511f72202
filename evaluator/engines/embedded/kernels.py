"""Faster modules for a stock model. They compute the same functions, up to rounding."""

import ctypes
import math
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.pytorch_utils import Conv1D

from evaluator.engines.embedded.stand_ins import standing_in

# Classes are named one by one, as others with the same attributes (Gemma's norm, for one) compute something else.
LLAMA_LIKE = ("Llama", "Mistral", "Qwen2", "Qwen3")
RMS_NORMS = {f"{family}RMSNorm" for family in LLAMA_LIKE}
ROTARY = {f"{family}Model" for family in LLAMA_LIKE}
ACTIVATED = {  # a linear layer, and the activation that follows it directly
    "GPT2MLP": ("c_fc", "act"),
    "GPTNeoXMLP": ("dense_h_to_4h", "act"),
    **{f"{family}Intermediate": ("dense", "intermediate_act_fn") for family in ("Bert", "Roberta")},
    **{f"{family}MLP": ("gate_proj", "act_fn") for family in LLAMA_LIKE},
}
PACKED_ON = ("AVX512",)
POST_OPS = {"TanhGELU": ("gelu", "tanh"), "GELUActivation": ("gelu", "none"), "SiLUActivation": ("swish", "")}

# oneDNN and torch each keep a kernel for up to 1,024 shapes, so memory would grow for as long as batches vary.
for _name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_name, "64")


def can_pack(weight: Tensor) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def packing_pays(weight: Tensor) -> bool:
    """torch's default kernels leave AVX-512 unused on AMD's processors, but with only AVX2 they are the faster."""
    return can_pack(weight) and torch.backends.cpu.get_cpu_capability() in PACKED_ON and not is_borrowed(weight)


def is_borrowed(weight: Tensor) -> bool:
    """Tell whether a weight is that of a model in training, which leaves no memory for a second copy."""
    return getattr(weight, "borrowed", False)


class TanhGELU(nn.GELU):
    """GPT-2's activation as one kernel, in place of eight."""

    def __init__(self) -> None:
        super().__init__(approximate="tanh")

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32:
            return super().forward(x)
        # On a CPU, torch's tanh is so slow that four passes take half the time: (1 + tanh u) / 2 = sigmoid 2u.
        slope = 2 * math.sqrt(2 / math.pi)
        return torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_().mul_(x)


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

    def unpacked(self) -> nn.Linear:
        layer = nn.Linear(self.in_features, self.out_features, bias=False, device="meta")
        layer.weight, layer.bias = nn.Parameter(self.weight), self.bias  # type: ignore[assignment]
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, self.post_op[0], [], self.post_op[1])


def rotated(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Llama's rotary embedding in three kernels for each of the two, in place of five."""
    half, cos = cos.shape[-1] // 2, cos[:, None]
    sin = sin[:, None, :, :half]

    def rotate(states: Tensor) -> Tensor:
        result = states * cos
        result[..., :half].addcmul_(states[..., half:], sin, value=-1)
        result[..., half:].addcmul_(states[..., :half], sin)
        return result

    return rotate(query), rotate(key)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN makes a new plan for each shape, which takes longer than the work, and our shapes keep changing."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        yield


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and every layer then pays page faults for its tensors."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def accelerate(model: Any) -> Callable[[], None]:
    """Swap the faster modules into a model, in place, all but its output head. Returns a function that undoes this."""
    undo: list[Callable[[], None]] = []
    head = model.get_output_embeddings()

    def swap(parent: nn.Module, name: str, faster: nn.Module) -> None:
        # A packed layer can be unpacked again, so the weights need not be held twice.
        own = None if isinstance(faster, PackedLinear) else getattr(parent, name)
        undo.append(lambda: setattr(parent, name, faster.unpacked() if own is None else own))  # type: ignore[operator]
        setattr(parent, name, faster)

    def visit(parent: nn.Module) -> None:
        for name, child in list(parent.named_children()):
            if child is not head and not _is_special(child):
                visit(child)
                if faster := _faster(child):
                    swap(parent, name, faster)
        if names := ACTIVATED.get(type(parent).__name__):
            linear, activation = (getattr(parent, name, None) for name in names)
            if isinstance(linear, PackedLinear) and type(activation).__name__ in POST_OPS:
                linear.post_op = POST_OPS[type(activation).__name__]
                swap(parent, names[1], nn.Identity())
        if type(parent).__name__ in ROTARY and "forward" not in vars(parent):
            vars(parent)["forward"] = standing_in(parent, apply_rotary_pos_emb=rotated)(parent.forward)
            undo.append(lambda: delattr(parent, "forward"))

    def restore() -> None:
        while undo:
            undo.pop()()

    if model.is_backend_compatible():  # older code may reach into its linear layers
        visit(model)
    return restore


def _is_special(module: nn.Module) -> bool:
    """Tell whether others reach into a module: PEFT into an adapted layer, and transformers into a split one."""
    split = any(type(weight).__name__ == "DTensor" for weight in module.parameters(recurse=False))
    return split or hasattr(module, "base_layer")


def _faster(module: Any) -> nn.Module | None:
    if type(module) is nn.Linear and packing_pays(module.weight):
        return PackedLinear(module.weight, module.bias)
    if type(module) is Conv1D and packing_pays(module.weight):
        return PackedLinear(module.weight.T, module.bias)
    if type(module).__name__ in RMS_NORMS:  # one kernel on a GPU, in place of seven
        norm = nn.RMSNorm(module.weight.shape, module.variance_epsilon, device="meta")
        norm.weight = module.weight
        return norm
    return TanhGELU() if type(module).__name__ == "NewGELUActivation" else None
