"""Which engine can run a model, and how the model is split when it takes several devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evaluator.engines.checkpoint import Checkpoint, Weights, resolve_adapter
from evaluator.engines.spec import LAYERS, TENSORS
from evaluator.engines.vllm.settings import knows, unfit_adapter

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


def beyond_vllm(config: PreTrainedConfig, tp: int, adapters: Sequence[Weights]) -> str | None:
    """Say why vLLM cannot give this causal model's own scores, if it cannot."""
    text = config.get_text_config()
    heads = getattr(text, "num_attention_heads", tp)
    kv_heads = getattr(text, "num_key_value_heads", None) or heads
    for adapter in adapters:
        if unfit := unfit_adapter(
            resolve_adapter(f"{adapter.path}@{adapter.commit}" if adapter.commit else adapter.path)[1]
        ):
            return unfit
    if heads % tp:
        return f"--tp {tp} does not divide its {heads} attention heads"
    if kv_heads % tp and tp % kv_heads:
        return f"--tp {tp} does not divide its {kv_heads} key-value heads"
    if (getattr(text, "rope_parameters", None) or {}).get("rope_type") == "dynamic":
        return "vLLM rescales its rotary embedding at every length"
    if not knows(config):
        return f"vLLM does not know {(config.architectures or [config.model_type])[0]}"
    return None


def better_embedded(checkpoint: Checkpoint) -> str | None:
    """Say why `auto` passes vLLM over for a model that it could run, if it does."""
    from evaluator.engines.embedded.traits import is_recurrent
    from evaluator.engines.embedded.weights import empty_model

    if is_recurrent(empty_model(checkpoint)):
        return "vLLM would encode the preamble again for every sentence, as the model has recurrent layers"
    return None


def split_of(config: PreTrainedConfig, family: str, tp: int, adapted: bool) -> str:
    """Choose how the embedded engine divides a model among `tp` devices."""
    text = config.get_text_config()
    heads = [value for name, value in text.to_dict().items() if name.endswith("_heads") and isinstance(value, int)]
    planned = family == "causal" and text.base_model_tp_plan and not adapted
    return TENSORS if planned and not any(count % tp for count in heads) else LAYERS
