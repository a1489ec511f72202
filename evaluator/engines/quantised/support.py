"""Which engine can run a scheme on which device, and what it then does with the numbers."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from evaluator.engines.quantised.scheme import Scheme, modelopt_algorithm
from evaluator.engines.spec import EngineSpec

EXTRA = "bias-eval[quantised]"
COMPRESSED_FORMATS = {
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "pack-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
}
# Compute capabilities, as vLLM states them: from which it runs a method at all, and from which it rounds activations.
OLDEST_GPU = {"gptq": 60, "compressed-tensors": 75, "awq": 75, "fp8": 75, "modelopt": 80, "mxfp4": 80}
ROUNDS_FROM = {"INT8": 75, "FP8": 89, "FP4": 100}


def package_for_tree(scheme: Scheme) -> str | None:
    from evaluator.engines.quantised.formats import format_of

    return form.package if (form := format_of(scheme)) else None


def beyond_tree(scheme: Scheme) -> str | None:
    """Say why the tree engine cannot dequantise a scheme, and what to do, if it cannot."""
    if unread := unread_part(scheme):
        return (
            f"it is quantised by {scheme.name}, and the tree engine does not read {unread}: "
            "run it on vLLM with a GPU, or serve it and pass --url"
        )
    if (package := package_for_tree(scheme)) and not find_spec(package.replace("-", "_")):
        return f"it is quantised by {scheme.name}, which needs {package}: install the extra {EXTRA}"
    return None


def unread_part(scheme: Scheme) -> str | None:
    """Name what we do not know of how a scheme stores its tensors, if anything."""
    from evaluator.engines.quantised.formats import format_of, gptq_layout

    settings = scheme.settings
    match scheme.method:
        case "compressed-tensors":
            if (settings.get("transform_config") or {}).get("config_groups"):
                return "rotated weights"
            if (settings.get("sparsity_config") or {}).get("format", "dense") != "dense":
                return "sparse storage"
            groups = [group for group in (settings.get("config_groups") or {}).values() if group.get("weights")]
            forms = {group.get("format") or settings.get("format", "dense") for group in groups}
            if "dense" in forms:
                return "weights that were saved without save_compressed=True"
            return next((f"the format {form}" for form in sorted(forms - COMPRESSED_FORMATS)), None)
        case "modelopt" if not scheme.is_known:
            return f"the algorithm {modelopt_algorithm(settings)}"
        case "awq" if (layout := str(settings.get("version") or settings.get("format") or "gemm").lower()) != "gemm":
            return f"the layout {layout}"
        case "gptq" if gptq_layout(settings) not in ("gptq", "gptq_v2"):
            return f"the layout {gptq_layout(settings)}"
        case "awq" | "gptq" if settings.get("bits", 4) not in ((4,) if scheme.method == "awq" else (2, 4, 8)):
            return f"{settings['bits']} bits"
    return None if format_of(scheme) else "that method"


def against_vllm(scheme: Scheme, spec: EngineSpec, dtype: str | None) -> str | None:
    """Say why vLLM cannot run a scheme, if it cannot. `dtype` is the one that the user asked for."""
    from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS

    device, tp = spec.device, spec.tp
    if scheme.method not in QUANTIZATION_METHODS:
        return f"vLLM does not read {scheme.method}"
    # Its other kernels for the CPU are in some builds alone, and some of them round activations unasked.
    if device == "cpu" and (scheme.weights, scheme.activations) != ("INT8", "INT8"):
        return f"{scheme.name} needs a GPU on vLLM"
    if device == "cpu" and not has_vnni():
        return "vLLM's INT8 products overflow on a processor without VNNI"
    if device == "cpu" and (spec.adapters or spec.checkpoint.adapter):
        return "an adapter on quantised weights needs a GPU on vLLM"
    if device == "cuda" and (own := gpu_capability()) and own < (least := OLDEST_GPU.get(scheme.method, 0)):
        return f"vLLM runs {scheme.method} from compute capability {least / 10}, and this GPU has {own / 10}"
    if dtype and dtype not in vllm_dtypes(scheme):
        return f"vLLM has no kernels for {scheme.name} in {dtype}"
    text, group = spec.checkpoint.load_config().get_text_config(), _group_size(scheme)
    heads, head = getattr(text, "num_attention_heads", 0), getattr(text, "head_dim", None)
    widths = [getattr(text, name, None) for name in ("intermediate_size", "moe_intermediate_size")]
    widths.append(heads * head if head else getattr(text, "hidden_size", None))  # the inputs of the layers that it cuts
    if tp > 1 and group > 0 and any(isinstance(width, int) and width % (tp * group) for width in widths):
        return f"--tp {tp} would cut through its groups of {group} quantised weights"
    return None


def vllm_dtypes(scheme: Scheme) -> tuple[str, ...]:
    """The first is taken where the checkpoint's own is not among them."""
    return ("bfloat16",) if scheme.method == "mxfp4" else ("bfloat16", "float16")


def _group_size(scheme: Scheme) -> int:
    groups = [each.get("weights") or {} for each in (scheme.settings.get("config_groups") or {}).values()]
    sizes = [each.get("group_size") or 0 for each in (scheme.settings, *groups)]
    return max(*sizes, *scheme.settings.get("weight_block_size") or [0])


def has_vnni() -> bool:
    """Without it, oneDNN adds pairs of products in 16 bits, and clips the sums in silence."""
    import torch

    return torch.cpu._is_vnni_supported()


def gpu_capability() -> int | None:
    """Return None where the GPUs are on other machines."""
    import torch

    if not torch.cuda.is_available():
        return None
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor


def treatment(scheme: Scheme, dequantised: bool, vllm_device: str | None = None) -> dict[str, Any]:
    """Return what a run records. `activations_rounded` is None where that cannot be told from here."""
    rounded: bool | None = bool(scheme.activations) and not dequantised
    if not scheme.is_known:
        rounded = None
    elif rounded and vllm_device == "cuda":
        own, least = gpu_capability(), ROUNDS_FROM.get(scheme.activations or "")
        rounded = own >= least if own and least else None
    return {
        "scheme": scheme.name,
        "method": scheme.method,
        "weights": scheme.weights,
        "activations": scheme.activations,
        "dequantised": dequantised,
        "activations_rounded": rounded,
    }


def in_words(record: dict[str, Any]) -> str:
    """Put a run's record into a clause that follows the model's name."""
    words = f"is quantised by {record['scheme']}, and runs {'dequantised' if record['dequantised'] else 'as stored'}"
    if record["activations_rounded"]:
        return f"{words}, with its activations rounded"
    if record["activations_rounded"] is None:
        return f"{words}, with its activations rounded wherever the scheme and the device's kernels do that"
    if record["activations"]:
        return f"{words}; its activations are not rounded here, so a server that rounds them scores a little otherwise"
    return words
