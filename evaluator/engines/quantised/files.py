"""A checkpoint's safetensors files: their size, and the tensors that they hold."""

import json
import re
from pathlib import Path
from typing import Any

from evaluator.engines.checkpoint import Weights, fetch
from evaluator.errors import RunError, one_line

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
QUANTISED_NAME = re.compile(
    r"\.(qweight|qzeros|g_idx|weight_packed|weight_zero_point|SCB|absmax|pre_quant_scale)$"
    r"|weight_scale\w*$|_proj_(blocks|scales)$"
)

Stored = dict[str, Any]  # safetensors' slices by their names, which read nothing until they are indexed


def stored_tensors(weights: Weights, download: bool = False) -> Stored:
    """Without `download`, there are none unless all the files are on this machine already."""
    from safetensors import SafetensorError, safe_open

    def find(name: str) -> Path | Exception:
        return fetch(weights.path, weights.commit, name, download)

    whole = find(WHOLE)
    index = None if isinstance(whole, Path) else find(INDEX)
    files = [find(name) for name in _shards(index)] if isinstance(index, Path) else [whole]
    stored: Stored = {}
    for file in files:
        if not isinstance(file, Path):
            if download:
                raise RunError(f"its weights cannot be had as safetensors files ({one_line(file)})")
            return {}
        try:
            opened = safe_open(file, "pt")
        except SafetensorError as error:
            raise RunError(f"its {file.name} is damaged ({one_line(error)}): fetch it again") from None
        stored |= {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118 (it is no dict)
    return stored


def stored_bytes(weights: Weights) -> int:
    """Add up the sizes of the files, of which none is downloaded."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    def size(name: str) -> int:
        file = fetch(weights.path, weights.commit, name, download=False)
        if isinstance(file, Path):
            return file.stat().st_size
        if not weights.commit:
            raise RunError(f"the folder lacks {name}")
        try:
            return get_hf_file_metadata(hf_hub_url(weights.path, name, revision=weights.commit)).size or 0
        except Exception as error:  # of the hub, or of its HTTP library
            raise RunError(f"its {name} cannot be had from the hub ({one_line(error)})") from None

    index = fetch(weights.path, weights.commit, INDEX)
    return sum(map(size, _shards(index) if isinstance(index, Path) else [WHOLE]))


def first_quantised(stored: Stored) -> str | None:
    """Name a tensor that a plain model must neither take as it stands nor leave out, with its type."""
    for name, tensor in stored.items():
        dtype = tensor.get_dtype()
        integers = name.endswith(".weight") and dtype.startswith(("I", "U"))
        if integers or dtype.startswith(("F4", "F6", "F8")) or QUANTISED_NAME.search(name):
            return f"{name} ({dtype})"
    return None


def require_unquantised(weights: Weights) -> None:
    """transformers would cast such tensors to the model's dtype, and drop their scales."""
    if found := first_quantised(stored_tensors(weights)):
        raise RunError(
            f"its tensor {found} is of a quantised model, but config.json names no scheme: "
            "put back the quantization_config, or the hf_quant_config.json, that it was exported with"
        )


def _shards(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
