"""The machines that a run has: this one, or a Ray cluster."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from evaluator.engines.pools.placement import Node, idle_gpus, replica_memory
from evaluator.engines.spec import version
from evaluator.settings import DTYPES, EngineOptions

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

log = logging.getLogger(__name__)


class Site(ExitStack):
    """Ray starts when an engine first needs it, serves all models, and stops when this context ends."""

    def __init__(self, options: EngineOptions) -> None:
        super().__init__()
        self.options = options
        self.failed: dict[tuple[str, str], str] = {}  # why a way to run a model did not load, by model and way

    @cached_property
    def memory(self) -> int | None:
        """The bytes that one replica's weights can take."""
        if self.options.url:
            return None
        if not self.options.ray_address:
            return replica_memory(self.device, self.options.tp)
        from evaluator.engines.pools.ray_cluster import memory_of_a_replica

        return memory_of_a_replica(self.device, self.options.tp) if self.cluster else None

    def warn_of_idle_gpus(self) -> None:
        if not self.options.url and (text := idle_gpus(self.nodes, self.options.replicas, self.options.tp)):
            log.warning("%s", text)

    def dtype_for(self, config: PreTrainedConfig) -> str:
        import torch

        own = str(config.dtype or config.get_text_config().dtype).removeprefix("torch.")
        if self.device == "cpu" or own not in DTYPES:
            return "float32"
        if own == "bfloat16" and torch.cuda.is_available() and not torch.cuda.is_bf16_supported(False):
            return "float16"  # a GPU from before Ampere
        return own

    @cached_property
    def device(self) -> str:
        if any(node.gpus for node in self.nodes):
            return "cuda"
        import torch

        options = self.options
        in_process = options.replicas == options.tp == 1 and not options.ray_address and not version("vllm")
        return "mps" if in_process and torch.backends.mps.is_available() else "cpu"

    @cached_property
    def nodes(self) -> list[Node]:
        if self.options.ray_address:
            return self.cluster
        import torch

        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return [Node(cpus, torch.cuda.device_count())]

    @cached_property
    def cluster(self) -> list[Node]:
        from evaluator.engines.pools.ray_cluster import connect

        return self.enter_context(connect(self.options.ray_address))
