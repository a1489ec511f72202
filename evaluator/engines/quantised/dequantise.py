"""Read a quantised checkpoint as a plain one. Every tensor in it is used, known to be needless, or refused.

transformers' own loaders are not asked. Which kernels they take, and whether those round the activations, varies with
the device and with what is installed, and a method that they do not know is loaded without its scales.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evaluator.engines.quantised.files import Stored, first_quantised
from evaluator.engines.quantised.formats import Format, format_of
from evaluator.engines.quantised.scheme import Scheme
from evaluator.errors import RunError, one_line

# These serve to round activations, keys and values, and play no part in the weights.
OF_ACTIVATIONS = re.compile(r"\.(input|input_global|output|activation|q|k|v|kv|prob)_(scale|zero_point)$")
ELSEWHERE = "run it on vLLM, or serve it and pass --url"


@dataclass(frozen=True)
class Deferred:
    """A weight that is made when transformers reads it, as a slice of a file is, so that none is held twice."""

    make: Callable[[], Tensor]

    def __getitem__(self, index: Any) -> Tensor:
        return self.make()[index]


def dequantised(stored: Stored, scheme: Scheme, model: nn.Module) -> dict[str, Any]:
    """Return the state dict of the plain checkpoint, without reading a tensor. `model` may have no weights."""
    form = format_of(scheme)
    assert form, "the scheme has been checked"
    require_intact(stored, scheme)
    state, layers = _sorted_out(stored, form)
    if stray := first_quantised(state):
        raise RunError(
            f"its tensor {stray} is not stored as we know {scheme.method} to store one, so the tree engine would "
            f"misread it: {ELSEWHERE}"
        )
    conv1d = {_ending(name) for name, module in model.named_modules() if isinstance(module, Conv1D)}
    for layer, parts in layers.items():
        transposed = _ending(layer) in conv1d
        if transposed and not form.takes_conv1d:
            raise RunError(f"its {layer} is no linear layer, and which way round it is stored is unknown: {ELSEWHERE}")
        state[layer + form.makes] = Deferred(partial(_weight, scheme, form, layer, parts, transposed))
    return state


def require_intact(stored: Stored, scheme: Scheme) -> None:
    """Refuse tensors that contradict a scheme that we know, which no engine would score rightly."""
    form = format_of(scheme)
    assert form, "the scheme has been checked"
    state, layers = _sorted_out(stored, form)
    if bare := first_quantised({name: each for name, each in state.items() if name.endswith(".weight")}):
        raise RunError(f"its tensor {bare} has no scale of the kind that {scheme.method} stores: export it again")
    if scheme.weights and not layers and not first_quantised(state):
        raise RunError(f"its config says {scheme.name}, but no tensor is quantised: remove the quantization_config")
    for layer, parts in layers.items():
        if lacking := [need for need in form.needs if not parts.keys() & need.split("|")]:
            raise RunError(f"its {layer} has {', '.join(parts)} but no {lacking[0].split('|')[0]}: export it again")
        if {"weight", "weight_scale"} <= parts.keys() and parts["weight"].get_dtype() in ("F32", "F16", "BF16"):
            raise RunError(
                f"its {layer} has a scale, but a weight that is not quantised, as when a model is saved again after "
                "transformers has run it: give the checkpoint that it was loaded from"
            )


def _sorted_out(stored: Stored, form: Format) -> tuple[Stored, dict[str, Stored]]:
    """Return the tensors that are not quantised, and the parts of each layer that is."""
    known = [part for each in (*form.needs, *form.may_have) for part in each.split("|")]
    pattern = re.compile(f"(.+?){re.escape(form.separator)}({'|'.join(map(re.escape, known))})")
    plain: Stored = {}
    layers: dict[str, Stored] = defaultdict(dict)
    for name, tensor in stored.items():
        if found := pattern.fullmatch(name):
            layers[found[1]][found[2]] = tensor
        elif not OF_ACTIVATIONS.search(name):
            plain[name] = tensor
    for layer in [layer for layer, parts in layers.items() if list(parts) == ["weight"]]:
        plain[f"{layer}.weight"] = layers.pop(layer)["weight"]
    return plain, layers


def _weight(scheme: Scheme, form: Format, layer: str, parts: Stored, transposed: bool) -> Tensor:
    try:
        weight = form.weight(layer, {name: part[...] for name, part in parts.items()}, scheme.settings)
    except Exception as error:  # each library has errors of its own
        raise RunError(f"its {layer} cannot be dequantised ({one_line(error)}): {ELSEWHERE}") from error
    return (weight.T if transposed else weight).contiguous()


def _ending(name: str) -> tuple[str, ...]:
    """A checkpoint and a model may begin a layer's name differently."""
    return tuple(name.split(".")[-2:])
