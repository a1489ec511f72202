"""Prompt logprobs from vLLM, with the preamble read from its prefix cache."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluator.engines.base import Logprobs, Request, Scores, Usage
from evaluator.engines.options import EngineSpec
from evaluator.errors import RunError

SPAN_START = "bias_eval_span_start"


class VllmEngine:
    """Belongs in a process of its own: it sets variables that vLLM reads, and never gives its memory back."""

    def __init__(self, spec: EngineSpec) -> None:
        for name in [name for name in os.environ if name.startswith("VLLM_DP_")]:
            del os.environ[name]
        # The actor is a process already, so the scheduler needs no further one.
        os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
        options: dict[str, Any] = {}
        if spec.device == "cpu":
            os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
            os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
            options["block_size"] = 32  # hits come in whole blocks, and the CPU's default is 128
        from vllm import LLM, __version_tuple__

        self.bounds_hits = __version_tuple__[:2] >= (0, 35)
        if not self.bounds_hits:
            options |= {"scheduler_cls": "evaluator.engines.vllm.scheduler.SpanScheduler", "async_scheduling": False}
        source = spec.checkpoint.base
        self.llm = LLM(
            source.path,
            revision=source.commit,
            trust_remote_code=spec.checkpoint.trust_remote_code,
            load_format="dummy" if spec.random_weights else "auto",
            dtype=spec.dtype,
            skip_tokenizer_init=True,
            tensor_parallel_size=spec.tp,
            distributed_executor_backend="mp" if spec.tp > 1 else "uni",  # "ray" would nest a placement group
            enable_prefix_caching=True,
            max_model_len=-1,  # as much of the model's context as the KV cache holds
            # Prompt logits lie outside vLLM's memory budget, so their number is bounded and room is left.
            max_num_batched_tokens=2048,
            gpu_memory_utilization=0.8,
            enforce_eager=True,  # CUDA graphs serve decoding, and nothing is decoded here
            **options,
        )

    def score(self, requests: Sequence[Request]) -> Scores:
        from vllm import SamplingParams

        distinct = sorted(set(requests))
        outputs = self.llm.generate(
            [{"prompt_token_ids": list(request.tokens)} for request in distinct],
            [
                SamplingParams(
                    max_tokens=1,
                    temperature=0,
                    prompt_logprobs=0,
                    flat_logprobs=True,
                    detokenize=False,
                    skip_reading_prefix_cache=False,  # with prompt logprobs, the default is to skip it
                    **self._bound(request),
                )
                for request in distinct
            ],
            use_tqdm=False,
        )
        spans = {request: read_span(request, output) for request, output in zip(distinct, outputs, strict=True)}
        encoded = sum(len(output.prompt_token_ids) - output.num_cached_tokens for output in outputs)
        return Scores([spans[request] for request in requests], Usage.of(requests, encoded))

    def _bound(self, request: Request) -> dict[str, Any]:
        """Tells vLLM, or before 0.35 our scheduler, where a cache hit must end."""
        if self.bounds_hits:
            return {"prompt_logprob_start": request.start - 1}
        return {"extra_args": {SPAN_START: request.start}}


def read_span(request: Request, output: Any) -> Logprobs:
    """Positions inside a cache hit hold garbage or are missing, and are not flagged: count from the end."""
    count = len(request.span)
    flat = output.prompt_logprobs
    if output.num_cached_tokens >= request.start or tuple(flat.token_ids[-count:]) != request.span:
        raise RunError("vLLM's prefix cache reached into a scored span: this vLLM is unsupported, use --engine tree")
    return np.array(flat.logprobs[-count:], dtype=np.float32)
