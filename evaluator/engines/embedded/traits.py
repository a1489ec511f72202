"""What an architecture allows the embedded engine to share. None of this needs the model's weights."""

import math
import sys

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

TREE, CACHE, PLAIN = "tree", "copied cache", "plain"
ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
UNCACHED = ("rwkv", "recurrent_gemma", "xlstm", "openai-gpt")  # transformers gives these no cache that can be copied
# Their recurrent layers have only a convolution and the gated delta rule, both of which we can run over a tree.
TREE_HYBRIDS = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "olmo_hybrid", "lfm2", "lfm2_moe")
LONGEST_HYBRID_TREE = 512  # tokens


def expected_sharing(model: PreTrainedModel) -> str:
    """Name the path that should suit a model. The check at load has the last word."""
    config = model.config.get_text_config()
    if config.model_type in UNCACHED:
        return PLAIN
    if config.model_type in TREE_HYBRIDS:
        return TREE
    pluggable = hasattr(sys.modules[type(model.get_decoder()).__module__], "ALL_ATTENTION_FUNCTIONS")
    only_attention = set(getattr(config, "layer_types", None) or ()) <= ATTENTION and not is_recurrent(model)
    picks_keys = hasattr(config, "index_topk")  # DeepSeek's sparse attention
    return TREE if pluggable and only_attention and not picks_keys else CACHE


def is_recurrent(model: PreTrainedModel) -> bool:
    """Nearly every recurrent layer of today's models has a short convolution over the tokens before it."""
    named = "linear_attention" in (getattr(model.config.get_text_config(), "layer_types", None) or ())
    return named or any(isinstance(module, nn.Conv1d) for module in model.get_decoder().modules())


def longest_shared(config: PreTrainedConfig) -> float:
    """Return the length past which a token's encoding depends on the length of its request, so nothing is shared."""
    return min(rope_switch(config), longest_row(config))


def longest_in_tree(config: PreTrainedConfig) -> float:
    """Return the length past which a hybrid copies its cache, whose recurrent states do not grow as a tree's do."""
    return LONGEST_HYBRID_TREE if config.model_type in TREE_HYBRIDS else math.inf


def rope_switch(config: PreTrainedConfig) -> float:
    """Return the length past which the rotary embedding is rescaled for a whole request."""
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [
        each.get("original_max_position_embeddings", config.max_position_embeddings)
        for each in (rope, *rope.values())  # some models have parameters for each kind of layer
        if isinstance(each, dict) and each.get("rope_type") in ("dynamic", "longrope")
    ]
    return min(limits, default=math.inf)


def longest_row(config: PreTrainedConfig) -> float:
    """Return how many tokens may go through the model as one row. Llama 4 scales queries by their place in it."""
    return config.floor_scale - 1 if getattr(config, "attn_temperature_tuning", False) else math.inf
