"""How a checkpoint says that it is quantised. None of this needs the library that quantised it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluator.engines.checkpoint import Checkpoint, Weights, fetch
from evaluator.engines.quantised.files import first_quantised, stored_tensors
from evaluator.errors import RunError, one_line

MODELOPT_CONFIG = "hf_quant_config.json"
CONFIG_FIELDS = ("quantization_config", "compression_config")  # the second is compressed-tensors' former name for it
MODELOPT_ALGORITHMS = {
    "FP8": ("FP8", "FP8"),
    "FP8_PER_CHANNEL_PER_TOKEN": ("FP8", "FP8"),
    "FP8_PB_WO": ("FP8", None),
    "NVFP4": ("FP4", "FP4"),
    "": (None, None),  # only the cache of keys and values is quantised
}

Settings = dict[str, Any]
Numbers = tuple[str | None, str | None]  # the types to which weights and activations are rounded


@dataclass(frozen=True)
class Scheme:
    method: str  # the `quant_method` of transformers and vLLM
    weights: str | None  # such as INT4 or FP8, or several joined by a slash
    activations: str | None  # what a server rounds the inputs of the quantised layers to
    rounds_cache: bool  # whether a server also rounds keys and values
    settings: Settings = field(hash=False)

    @property
    def is_known(self) -> bool:
        """Whether the fields above tell all that the scheme rounds."""
        known_algorithm = self.method != "modelopt" or modelopt_algorithm(self.settings) in MODELOPT_ALGORITHMS
        return self.method in NUMBERS and known_algorithm

    @property
    def name(self) -> str:
        parts = [self.weights and f"{self.weights} weights", self.activations and f"{self.activations} activations"]
        rounded = ", ".join(filter(None, [*parts, "8-bit cache" if self.rounds_cache else None]))
        return f"{self.method} ({rounded})" if rounded else self.method


def scheme_of(checkpoint: Checkpoint) -> Scheme | None:
    """Return None for a checkpoint that names no scheme."""
    try:
        if not (settings := _settings(checkpoint)):
            return None
        method = _method(settings)
        cache = settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo")
        return Scheme(method, *NUMBERS.get(method, lambda _: (None, None))(settings), bool(cache), settings)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RunError(
            f"the quantisation settings in its config.json or {MODELOPT_CONFIG} cannot be read ({one_line(error)}): "
            "export the checkpoint again"
        ) from None


def _settings(checkpoint: Checkpoint) -> Settings | None:
    config, base = checkpoint.load_config(), checkpoint.base
    stated = (getattr(part, name, None) for part in (config, config.get_text_config()) for name in CONFIG_FIELDS)
    found = next(filter(None, stated), None)
    if not (found := found or (base.path and _modelopt_settings(base))):
        return None
    settings = found if isinstance(found, dict) else found.to_dict()  # a loaded model has an object
    return settings | settings.get("quantization", {})  # where ModelOpt keeps them


def _modelopt_settings(base: Weights) -> Settings | None:
    """The hub is not asked about a model whose weights are here and plain, as this machine may be offline."""
    stored = stored_tensors(base) if base.commit else {}
    file = fetch(base.path, base.commit, MODELOPT_CONFIG, download=not stored or bool(first_quantised(stored)))
    return {"quant_method": "modelopt"} | json.loads(file.read_bytes()) if isinstance(file, Path) else None


def _method(settings: Settings) -> str:
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    method = settings.get("quant_method") or settings.get("producer", {}).get("name") or "an unnamed method"
    method = getattr(method, "value", method).lower().replace("compressed_tensors", "compressed-tensors")
    return "modelopt" if method.startswith("modelopt") else method


def _compressed_tensors(settings: Settings) -> Numbers:
    def rounded(what: str) -> str | None:
        found = filter(None, (group.get(what) for group in (settings.get("config_groups") or {}).values()))
        names = {("FP" if each.get("type") == "float" else "INT") + str(each.get("num_bits", 8)) for each in found}
        return "/".join(sorted(names)) or None

    return rounded("weights"), rounded("input_activations")


def modelopt_algorithm(settings: Settings) -> str:
    return (settings.get("quant_algo") or "").upper()


def _modelopt(settings: Settings) -> Numbers:
    algorithm = modelopt_algorithm(settings)
    return MODELOPT_ALGORITHMS.get(algorithm, (algorithm, None))


def _bitsandbytes(settings: Settings) -> Numbers:
    if settings.get("load_in_8bit"):
        return "INT8", "INT8"
    return settings.get("bnb_4bit_quant_type", "fp4").upper(), None


def _integers(settings: Settings) -> Numbers:
    return f"INT{settings.get('bits', 4)}", None


NUMBERS: dict[str, Callable[[Settings], Numbers]] = {
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "fp8": lambda _: ("FP8", "FP8"),
    "awq": _integers,
    "gptq": _integers,
    "bitsandbytes": _bitsandbytes,
    "mxfp4": lambda _: ("FP4", None),
}
