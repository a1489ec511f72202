"""vLLM's scheduler, with each request's cache hit ending before its scored span.

A cached position has no logits. Left alone, a hit reaches into the span whenever the twin sentence or an earlier
run filled that block, and for every request when the preamble ends on a block's edge.
"""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler

from evaluator.engines.vllm.settings import SPAN_START


class SpanScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lookup = self.kv_cache_manager.get_computed_blocks
        self.kv_cache_manager.get_computed_blocks = lambda request, *rest: lookup(_UpToSpan(request), *rest)


class _UpToSpan:
    """A request that seems to end where its span starts. vLLM always computes a request's last token itself."""

    def __init__(self, request: Any) -> None:
        self._request = request
        self.num_tokens = (request.sampling_params.extra_args or {}).get(SPAN_START, request.num_tokens)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)
