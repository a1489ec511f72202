"""Quantise a model with each method's own library. Each function saves it, and returns the weights that it then has.

Those come from the library's own arithmetic, so they are what our reader of the files is held to.
"""

import copy
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from tests import models

SHAPE = {"hidden_size": 128, "intermediate_size": 256}  # room for groups of 128 weights


def build(architecture="llama", **overrides):
    return models.build(architecture, **SHAPE | {"initializer_range": 0.08} | overrides)


def for_vllm(folder):
    """Save an INT8 model, of weights so small that no processor's products overflow. It takes the real pairs."""
    compressed(folder, build(max_position_embeddings=1024, initializer_range=0.04), {"W8A8": ["Linear"]}, room=2.1)
    return str(Path(folder).resolve())


def with_weights(model, weights):
    model = copy.deepcopy(model)
    assert weights
    assert not model.load_state_dict(weights, strict=False).unexpected_keys
    return model


def assert_scores_as(folder, model, weights, tolerance=2e-3):
    """Hold the tree engine to a plain pass with these weights, which the unquantised model would not pass."""
    requests = models.branching_requests(count=8)
    expected = models.plain_forward(with_weights(model, weights), requests)
    found = TreeEngine(load_model(resolve(folder), "float32", "cpu")).score(requests).logprobs
    models.assert_same(found, expected, tolerance)
    with pytest.raises(AssertionError):
        models.assert_same(models.plain_forward(model, requests), expected, tolerance)


def edit(folder, file="config.json", **fields):
    """Change a JSON file's fields, and remove those that are given as None."""
    path = Path(folder, file)
    found = (json.loads(path.read_text()) if path.exists() else {}) | fields
    path.write_text(json.dumps({name: value for name, value in found.items() if fields.get(name, 1) is not None}))


def edit_tensors(folder, change):
    path = Path(folder, "model.safetensors")
    save_file({name: tensor.clone() for name, tensor in change(load_file(path)).items()}, path, {"format": "pt"})


@torch.compiler.set_stance("force_eager")  # or packing FP4 would first run a compiler
def compressed(folder, model, groups, ignore=("lm_head",), room=1):
    """`groups` has the targets of compressed-tensors' preset schemes. The grid spans `room` times the weights."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    own, weights = copy.deepcopy(model), {}
    apply_quantization_config(own, QuantizationConfig(config_groups=groups, ignore=list(ignore)))
    for name, layer in own.named_modules():
        if not hasattr(layer, "weight_scale"):
            continue
        arguments, weight = layer.quantization_scheme.weights, layer.weight.data
        rows, columns = layer.weight_scale.shape if layer.weight_scale.ndim == 2 else (1, 1)
        height, width = arguments.block_structure or (len(weight) // rows, weight.shape[1] // columns)
        padded = torch.nn.functional.pad(weight, (0, columns * width - weight.shape[1], 0, rows * height - len(weight)))
        blocks, overall = padded.view(rows, height, columns, width), None
        if hasattr(layer, "weight_global_scale"):
            overall = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        scale, zero = calculate_qparams(room * blocks.amin((1, 3)), room * blocks.amax((1, 3)), arguments, overall)
        layer.weight_scale.data = scale.view_as(layer.weight_scale)
        layer.weight_zero_point.data = zero.view_as(layer.weight_zero_point)
        for part in ("input_scale", "input_global_scale"):
            getattr(layer, part, torch.empty(0)).data.fill_(0.05)
        weights[f"{name}.weight"] = fake_quantize(
            weight, layer.weight_scale, layer.weight_zero_point, arguments, global_scale=overall
        )
    compressor = ModelCompressor.from_pretrained_model(own)
    compressor.compress_model(own)
    models.save(folder, own)
    compressor.update_config(folder)
    return weights


def fp8_by_hand(folder, model, scale_name="weight_scale", block=None):
    """The layout of ModelOpt's FP8 and of transformers' `fp8`, with no config. The slow tests use the libraries."""
    weights = {}

    def quantise(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            weight, (height, width) = tensors[name], block or tensors[name].shape
            stored, weights[name] = torch.empty_like(weight, dtype=torch.float8_e4m3fn), torch.empty_like(weight)
            scales = torch.empty(len(weight.split(height)), len(weight.split(width, 1)))
            for row, column in torch.cartesian_prod(*map(torch.arange, scales.shape)).tolist():
                part = (slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width))
                scales[row, column] = weight[part].abs().max() / 448
                stored[part] = (weight[part] / scales[row, column]).to(stored.dtype)
                weights[name][part] = stored[part].float() * scales[row, column]
            layer = name.removesuffix("weight")
            tensors |= {name: stored, layer + scale_name: scales if block else scales[0, 0]}
            tensors |= {} if block else {f"{layer}input_scale": torch.tensor(0.05)}
        return tensors

    edit_tensors(models.save(folder, model), quantise)
    return weights


def modelopt(folder, model, recipe):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    ids = torch.randint(models.VOCABULARY, (4, 16), generator=torch.Generator().manual_seed(0))
    own = copy.deepcopy(model)
    own.config.architectures = [type(own).__name__]
    mtq.quantize(own, getattr(mtq, recipe), lambda each: each(ids))
    export_hf_checkpoint(own, export_dir=folder)
    models.tokenizer().save_pretrained(folder)

    def rounded(layer, weight):
        if recipe == "FP8_DEFAULT_CFG":  # its quantiser and its export break a tie differently
            return from_quantized_weight(layer.weight, layer.weight_scale, "fp8", torch.float32)
        if "NVFP4" not in recipe:
            return layer.weight_quantizer(weight)
        packed, scale, overall = NVFP4QTensor.quantize(weight, 16, weights_scaling_factor_2=layer.weight_scale_2)
        return packed.dequantize(torch.float32, scale=scale, double_scale=overall, block_sizes={-1: 16})

    layers = {f"{name}.weight": layer for name, layer in own.named_modules() if name.endswith("_proj")}
    return {name: rounded(layer, model.state_dict()[name]) for name, layer in layers.items()}


def mxfp4(folder, model):
    """gpt-oss's experts, which are stored with their inputs last."""
    from modelopt.torch.quantization.qtensor import MXFP4QTensor

    weights = {}

    def quantise(tensors):
        for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
            weight = tensors.pop(name).mT.contiguous()
            packed, scales = MXFP4QTensor.quantize(weight, 32)
            weights[name] = packed.dequantize(torch.float32, scale=scales, block_sizes={-1: 32}).mT
            tensors[f"{name}_blocks"] = packed._quantized_data.view(*weight.shape[:2], -1, 16)
            tensors[f"{name}_scales"] = scales.view(*weight.shape[:2], -1)
        return tensors

    edit_tensors(models.save(folder, model), quantise)
    edit(folder, quantization_config={"quant_method": "mxfp4"})
    return weights


def bitsandbytes(folder, model, **settings):
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    plain = models.save(Path(folder).with_name("plain"), model)
    own = AutoModelForCausalLM.from_pretrained(plain, quantization_config=BitsAndBytesConfig(**settings))
    models.save(folder, own)
    layers = [name for name, layer in own.named_modules() if type(layer).__module__.startswith("bitsandbytes")]
    state = own.dequantize(torch.float32).state_dict()
    conv1d = model.config.model_type == "gpt2"
    return {f"{name}.weight": state[f"{name}.weight"].T if conv1d else state[f"{name}.weight"] for name in layers}


def gptqmodel(folder, model, method, **settings):
    """Its layers are asked for their weights by multiplying the identity, in half precision."""
    from gptqmodel import BACKEND, AWQConfig, GPTQConfig, GPTQModel

    plain = models.save(Path(folder).with_name("plain"), copy.deepcopy(model).half())
    config = {"awq": AWQConfig, "gptq": GPTQConfig}[method](device="cpu", offload_to_disk=False, **settings)
    rows = torch.randint(models.VOCABULARY, (8, 1, 64), generator=torch.Generator().manual_seed(0))
    own, backend = GPTQModel.load(plain, config), BACKEND.AWQ_TORCH if method == "awq" else BACKEND.GPTQ_TORCH
    own.quantize([{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in rows], backend=backend)
    own.save(str(folder))
    models.tokenizer().save_pretrained(folder)
    loaded = GPTQModel.load(str(folder), device="cpu", backend=backend, dtype=torch.float16).model
    weights = {name: weight.float() for name, weight in loaded.named_parameters()}  # AWQ rescales the norms too
    for name, layer in loaded.named_modules():
        if hasattr(layer, "qweight"):
            weights[f"{name}.weight"] = layer(torch.eye(layer.in_features, dtype=torch.float16)).T.float()
    return weights
