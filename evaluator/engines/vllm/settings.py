"""What vLLM can run, and which of its settings are safe to change. None of this starts it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# These change memory, speed or loading, and no score beyond rounding. Any other could, or is ours to set.
SAFE_OPTIONS = (
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "num_gpu_blocks_override", "cpu_offload_gb", "max_model_len"),
    *("max_num_batched_tokens", "max_num_seqs", "block_size", "enable_chunked_prefill", "enable_prefix_caching"),
    *("enforce_eager", "attention_backend", "moe_backend", "model_impl", "disable_cascade_attn", "seed"),
    *("disable_custom_all_reduce", "enable_expert_parallel", "disable_hybrid_kv_cache_manager", "mamba_block_size"),
    *("download_dir", "safetensors_load_strategy", "max_parallel_loading_workers", "distributed_timeout_seconds"),
)
BLOCK_SIZES = {"cuda": 16, "cpu": 32}  # cache hits come in whole blocks, and the CPU's default is 128
PROMPT_LOGIT_ROWS = 1024  # vLLM makes this many at a time, outside its own budget
RESERVE = 1 << 30  # for NCCL and the kernels' workspaces


def knows(config: PreTrainedConfig) -> bool:
    from vllm import ModelRegistry

    return bool(set(config.architectures or ()) & set(ModelRegistry.get_supported_archs()))


def memory_share(cards: list[tuple[int, int]], vocabulary: int) -> float:
    """Choose `gpu_memory_utilization`, a share of each card's total bytes, from its (free, total) bytes."""
    logits = 3 * 4 * PROMPT_LOGIT_ROWS * vocabulary  # with their logprobs and ranks, in float32
    return max(0.01, min((free - RESERVE - logits) / total for free, total in cards))
