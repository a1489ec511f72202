"""What vLLM can run, and how much memory it gets. None of this starts it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evaluator.engines.base import Ids, Request

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

SPAN_START = "bias_eval_span_start"
BLOCK_SIZES = {"cuda": 16, "cpu": 32}  # cache hits come in whole blocks, and the CPU's default is 128
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
NOT_ADAPTED = "embed|head|wte"
MOST_NEXT_TOKENS = 128  # whose logprobs one request can ask for
PROMPT_LOGIT_ROWS = 1024  # vLLM makes this many at a time, outside its own budget
RESERVE = 1 << 30  # for NCCL and the kernels' workspaces


def knows(config: PreTrainedConfig) -> bool:
    from vllm import ModelRegistry

    return bool(set(config.architectures or ()) & set(ModelRegistry.get_supported_archs()))


def unfit_adapter(config: dict[str, Any]) -> str | None:
    """Say what an adapter has that vLLM would leave out or refuse, if anything."""
    extras = ("modules_to_save", "use_dora", "lora_bias", "rank_pattern", "alpha_pattern", "trainable_token_indices")
    found = [
        name
        for name in (*extras, "target_parameters", "alora_invocation_tokens", "layer_replication")
        if config.get(name)
    ]
    found += [name for name in config.get("target_modules") or () if re.search(NOT_ADAPTED, name)]
    found += ["trained biases"] if config.get("bias", "none") != "none" else []
    found += ["a rank above 512"] if config.get("r", 0) > LORA_RANKS[-1] else []
    found += ["changed base weights"] if config.get("init_lora_weights", True) not in (True, False, "gaussian") else []
    return f"an adapter has {found[0]}" if found else None


def grouped(requests: Sequence[Request]) -> tuple[list[Request], dict[Ids, list[int]]]:
    """Return the requests that are scored whole, and the prompts whose answers of one token come from a single pass."""
    distinct = sorted(set(requests))
    answers: dict[Ids, list[int]] = {}
    for tokens, start in distinct:
        if start == len(tokens) - 1:
            answers.setdefault(tokens[:start], []).append(tokens[start])
    together = {prompt: tokens for prompt, tokens in answers.items() if 1 < len(tokens) <= MOST_NEXT_TOKENS}
    return [each for each in distinct if len(each.span) > 1 or each.tokens[:-1] not in together], together


def memory_share(cards: list[tuple[int, int]], vocabulary: int) -> float:
    """Choose `gpu_memory_utilization`, a share of each card's total bytes, from its (free, total) bytes."""
    logits = 3 * 4 * PROMPT_LOGIT_ROWS * vocabulary  # with their logprobs and ranks, in float32
    return max(0.01, min((free - RESERVE - logits) / total for free, total in cards))
