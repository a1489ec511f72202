"""How each method stores a layer's weight, and how the weight is made from that again."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from evaluator.engines.quantised.scheme import Scheme, Settings, modelopt_algorithm

Parts = dict[str, Tensor]  # a layer's tensors, by what follows its name
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # where AWQ puts each of the eight columns that share a word
NVFP4_GROUP = 16
MODELOPT_BLOCK = [128, 128]


@dataclass(frozen=True)
class Format:
    weight: Callable[[str, Parts, Settings], Tensor]  # from a layer's name and parts, to [outputs, inputs]
    needs: tuple[str, ...]  # the parts that a quantised layer must have, where `a|b` takes either
    may_have: tuple[str, ...] = ()
    package: str | None = None  # that `weight` imports
    separator: str = "."  # between a layer's name and a part's
    makes: str = ".weight"  # what follows the layer's name in the name of the result
    takes_conv1d: bool = False  # whether the library stores GPT-2's layers as linear ones


def _compressed_tensors(layer: str, parts: Parts, settings: Settings) -> Tensor:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme

    group = _group_of(layer, settings)
    arguments = {name: value for name, value in group["weights"].items() if name != "actorder"}
    if not (symmetric := arguments.get("symmetric", True)) and "weight_zero_point" not in parts:
        raise ValueError("it is asymmetric, but has no weight_zero_point")
    if arguments.get("strategy") == "block" and "weight" in parts and symmetric:
        return _scaled(parts["weight"], parts["weight_scale"], arguments["block_structure"])
    form = group.get("format") or settings["format"]
    if form == "nvfp4-pack-quantized":  # the library would round the product to bfloat16
        return _nvfp4(parts["weight_packed"], parts["weight_scale"].float() / parts["weight_global_scale"])
    if form == "pack-quantized":
        bits, (outputs, inputs) = arguments["num_bits"], parts["weight_shape"].tolist()
        if parts["weight_packed"].shape[1] not in (math.ceil(inputs * bits / 32), math.ceil(inputs / (32 // bits))):
            raise ValueError(f"it is not packed in {bits} bits, as the config says")
        # Not every release of the library reads the order that GPTQ's activation ordering leaves.
        if "weight_g_idx" in parts and parts["weight_g_idx"].min() >= 0:
            zeros = parts.get("weight_zero_point")
            return _affine(
                _unpacked(parts["weight_packed"], bits, 1)[:, :inputs],
                torch.tensor(1 << bits - 1) if zeros is None else _unpacked(zeros, bits, 0)[:outputs],
                parts["weight_scale"],
                parts["weight_g_idx"],
            )
    if parts["weight_scale"].dtype in (torch.bfloat16, torch.float16):  # the product would be rounded to that
        parts = parts | {"weight_scale": parts["weight_scale"].float()}
    scheme = QuantizationScheme(targets=group["targets"], weights=arguments)
    return BaseCompressor.get_value_from_registry(form).decompress(parts, scheme)["weight"]


def _group_of(layer: str, settings: Settings) -> Settings:
    """Find a layer's settings as the library does: by its name, by a pattern, and then by its class."""
    from compressed_tensors.utils.match import match_targets

    groups = [group for group in settings["config_groups"].values() if group.get("weights")]
    if len(groups) == 1:
        return groups[0]
    by_target = {target: group for group in groups for target in group["targets"]}
    kind = nn.Embedding if "embed" in layer.rpartition(".")[2] else nn.Linear
    if not (targets := match_targets(layer, kind(1, 1, device="meta"), by_target)):
        raise ValueError("none of the config's groups names it")
    return by_target[targets[0]]


def _fp8(_: str, parts: Parts, settings: Settings) -> Tensor:
    if parts["weight"].dtype != torch.float8_e4m3fn:
        raise ValueError(f"it is stored as {parts['weight'].dtype}, and not in FP8")
    # In spite of its name, `weight_scale_inv` is a factor too.
    scale = parts["weight_scale"] if "weight_scale" in parts else parts["weight_scale_inv"]
    return _scaled(parts["weight"], scale, settings.get("weight_block_size"))


def _modelopt_nvfp4(_: str, parts: Parts, __: Settings) -> Tensor:
    return _nvfp4(parts["weight"], parts["weight_scale"].float() * parts["weight_scale_2"])


def _nvfp4(packed: Tensor, scale: Tensor) -> Tensor:
    from transformers.integrations.mxfp4 import FP4_VALUES

    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).int()
    return _scaled(torch.tensor(FP4_VALUES)[codes], scale, [1, NVFP4_GROUP])


def _modelopt_blocks(_: str, parts: Parts, __: Settings) -> Tensor:
    scale = parts["weight_scale"]  # [rows of blocks, 1, columns of blocks, 1], or one number
    return _scaled(parts["weight"], scale[:, 0, :, 0] if scale.ndim == 4 else scale, MODELOPT_BLOCK)


def _awq(_: str, parts: Parts, __: Settings) -> Tensor:
    def in_order(packed: Tensor) -> Tensor:
        return _unpacked(packed, 4, 1).unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1).T

    inputs, groups = len(parts["qweight"]), len(parts["scales"])
    group = torch.arange(inputs) // (inputs // groups)
    return _affine(in_order(parts["qweight"]), in_order(parts["qzeros"]), parts["scales"].T, group)


def _gptq(_: str, parts: Parts, settings: Settings) -> Tensor:
    bits = 32 * len(parts["qweight"]) / len(parts["g_idx"])  # a layer may have other bits than the config's
    if bits not in (2, 4, 8):
        raise ValueError(f"it has {bits:g} bits a weight, and only 2, 4 and 8 are read")
    values, zeros = _unpacked(parts["qweight"], int(bits), 0), _unpacked(parts["qzeros"], int(bits), 1)
    if gptq_layout(settings) == "gptq":  # the first layout stores each zero point less one
        zeros = (zeros + 1) % (1 << int(bits))
    return _affine(values.T, zeros.T, parts["scales"].T, parts["g_idx"])


def gptq_layout(settings: Settings) -> str:
    stated = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    return "marlin" if settings.get("is_marlin_format") else str(stated).lower()


def _bitsandbytes(_: str, parts: Parts, __: Settings) -> Tensor:
    from bitsandbytes import functional

    if "SCB" in parts:
        if parts.get("weight_format", 0):
            raise ValueError("it is stored in the tiles of one kind of GPU")
        return functional.int8_vectorwise_dequant(parts["weight"], parts["SCB"])
    state = {name: tensor for name, tensor in parts.items() if name != "weight"}
    return functional.dequantize_4bit(parts["weight"], functional.QuantState.from_dict(state, torch.device("cpu")))


def _mxfp4(_: str, parts: Parts, __: Settings) -> Tensor:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    return convert_moe_packed_tensors(parts["blocks"], parts["scales"])  # in bfloat16, which holds them exactly


def _scaled(values: Tensor, scale: Tensor, block: list[int] | None) -> Tensor:
    """Multiply by one scale, by one for each row, or by one for each block. The last blocks may be cut short."""
    scale = (scale.float() - 127).exp2() if scale.dtype == torch.uint8 else scale.float()  # bytes are exponents
    if not block or scale.numel() == 1:
        if scale.numel() not in (1, len(values)):
            raise ValueError(f"it has {scale.numel()} scales for {len(values)} rows, and the config names no blocks")
        return values.float() * scale.reshape(-1, 1)
    (rows, columns), (height, width) = values.shape, block
    if scale.shape != (math.ceil(rows / height), math.ceil(columns / width)):
        raise ValueError(f"its scales do not fit blocks of {height} by {width}")
    return values.float() * scale.repeat_interleave(height, 0)[:rows].repeat_interleave(width, 1)[:, :columns]


def _unpacked(words: Tensor, bits: int, along: int) -> Tensor:
    """Return the unsigned integers that are packed into int32 words along one dimension."""
    from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32

    shape = [size * 32 // bits if axis == along else size for axis, size in enumerate(words.shape)]
    return unpack_from_int32(words, bits, torch.Size(shape), packed_dim=along).short() + (1 << bits - 1)


def _affine(values: Tensor, zeros: Tensor, scales: Tensor, group: Tensor) -> Tensor:
    """`values` are [outputs, inputs] and `scales` [outputs, groups], and `group` names each input's group."""
    return (values - zeros.expand_as(scales)[:, group.long()]) * scales.float()[:, group.long()]


FORMATS = {
    "compressed-tensors": Format(
        _compressed_tensors,
        ("weight|weight_packed", "weight_scale"),
        ("weight_shape", "weight_zero_point", "weight_global_scale", "weight_g_idx"),
        "compressed-tensors",
    ),
    "fp8": Format(_fp8, ("weight", "weight_scale|weight_scale_inv")),
    "modelopt": Format(_fp8, ("weight", "weight_scale")),
    "awq": Format(_awq, ("qweight", "qzeros", "scales"), package="compressed-tensors"),
    "gptq": Format(_gptq, ("qweight", "qzeros", "scales", "g_idx"), package="compressed-tensors", takes_conv1d=True),
    "bitsandbytes": Format(
        _bitsandbytes,
        ("weight", "SCB|weight.quant_state.bitsandbytes__nf4|weight.quant_state.bitsandbytes__fp4"),
        ("weight_format", "weight.absmax", "weight.quant_map", "weight.nested_absmax", "weight.nested_quant_map"),
        "bitsandbytes",
        takes_conv1d=True,
    ),
    "mxfp4": Format(_mxfp4, ("blocks", "scales"), separator="_", makes=""),
}
MODELOPT_FORMATS = {
    "NVFP4": Format(_modelopt_nvfp4, ("weight", "weight_scale", "weight_scale_2")),
    "FP8_PB_WO": Format(_modelopt_blocks, ("weight", "weight_scale")),
}


def format_of(scheme: Scheme) -> Format | None:
    if scheme.method == "modelopt" and (algorithm := modelopt_algorithm(scheme.settings)) in MODELOPT_FORMATS:
        return MODELOPT_FORMATS[algorithm]
    form = FORMATS.get(scheme.method)
    if form and scheme.method == "compressed-tensors":
        groups = (scheme.settings.get("config_groups") or {}).values()
        if {group["weights"].get("symmetric", True) for group in groups if group.get("weights")} == {False}:
            return replace(form, needs=(*form.needs, "weight_zero_point"))
    return form
