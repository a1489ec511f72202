"""Put a model on its device or, layer by layer, on several. That suits any architecture, and training too."""

from collections import UserDict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evaluator.engines.embedded.weights import empty_model, load_model
from evaluator.engines.loaded import LoadedCheckpoint
from evaluator.engines.spec import EngineSpec
from evaluator.errors import RunError


def placed_model(spec: EngineSpec) -> Any:
    device = spec.device if spec.tp == 1 else "cpu"
    if isinstance(spec.checkpoint, LoadedCheckpoint):
        twin, dtype = spec.checkpoint.twin(), getattr(torch, spec.dtype)
        return twin if twin.dtype == dtype else twin.to(dtype)
    if spec.random_weights:
        model = empty_model(spec.checkpoint, spec.family, device, spec.dtype)
    else:
        model = load_model(spec.checkpoint, spec.dtype, device, spec.family, spec.adapters)
    if spec.tp > 1:
        split_by_layers(model, [torch.device(spec.device, number) for number in range(spec.tp)])
    return model


def split_by_layers(model: nn.Module, devices: list[torch.device]) -> list[torch.device]:
    """Move the layers to the devices in equal shares of bytes, and all else to the first. Returns each layer's device.

    A layer fetches its inputs and hands its output back, so the rest of the model sees one device alone.
    """
    layers = _layers(model)
    if len(layers) < len(devices):
        raise RunError(f"it has {len(layers)} layers, too few for --tp {len(devices)}")
    sizes = [_bytes(layer) for layer in layers]
    share, placed = _bytes(model) / len(devices), _bytes(model) - sum(sizes)
    chosen, number = [], -1
    for index, size in enumerate(sizes):
        wanted = int((placed + size / 2) / share)
        # No device is left without a layer. A recurrent cache counts its tokens on the first layer's device, and the
        # model adds that count to its positions, which are on the first.
        number = min(max(wanted, len(devices) - len(layers) + index), number + 1, len(devices) - 1)
        chosen.append(devices[number])
        placed += size

    within = {module for layer in layers for module in layer.modules()}
    for module in model.modules():
        if module not in within:
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                tensor.data = tensor.data.to(devices[0])
    for layer, device in zip(layers, chosen, strict=True):
        layer.to(device)
        if device != devices[0]:
            layer.register_forward_pre_hook(partial(_fetch_inputs, device), with_kwargs=True)
            layer.register_forward_hook(lambda _layer, _inputs, output: _moved(output, devices[0]))
    return chosen


def _layers(module: nn.Module) -> list[nn.Module]:
    """Find the members of the outermost lists of modules."""
    if isinstance(module, nn.ModuleList) and all(any(layer.children()) for layer in module):
        return list(module)
    return [layer for child in module.children() for layer in _layers(child)]


def _bytes(module: nn.Module) -> int:
    return sum(weight.nbytes for weight in module.parameters())


def _fetch_inputs(device: torch.device, _: nn.Module, arguments: tuple, named: dict[str, Any]) -> tuple[tuple, dict]:
    return _moved(arguments, device), {name: _moved(value, device) for name, value in named.items()}


def _moved(value: Any, device: torch.device) -> Any:
    """Caches and dicts stay the objects that they are, as layers write into them."""
    if type(value) is tuple:
        return tuple(_moved(each, device) for each in value)
    if isinstance(value, dict | UserDict):  # such as the keys and values that Gemma's layers share
        for name in list(value):
            value[name] = _moved(value[name], device)
    return value.to(device) if isinstance(value, Tensor) else value
