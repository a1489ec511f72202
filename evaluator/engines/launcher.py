"""Choose each model's engine, and start it in this process or on Ray."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from evaluator.engines.base import Pool
from evaluator.engines.checkpoint import FAMILIES, Checkpoint, context_length, family_of
from evaluator.engines.options import DTYPES, EngineOptions, EngineSpec, version
from evaluator.engines.pools.local import LocalPool
from evaluator.engines.pools.placement import Node, place
from evaluator.errors import InputError, RunError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


@dataclass(frozen=True)
class Needs:
    """What a command asks of a model and its engine."""

    families: tuple[str, ...] = ("causal",)
    distributions: str | None = None  # the work that needs whole next-token distributions, if any does


ANY_ENGINE = Needs()


class Launcher(ExitStack):
    """Ray starts when an engine first needs it, serves all models, and stops when this context ends."""

    def __init__(self, options: EngineOptions) -> None:
        super().__init__()
        self.options = options
        if (options.engine == "vllm" or options.tp > 1) and not version("vllm"):
            flag = f"--tp {options.tp}" if options.tp > 1 else "--engine vllm"
            raise InputError(f"{flag} needs vLLM: install the extra bias-eval[vllm], or use --engine tree")

    def choose(self, checkpoint: Checkpoint, needs: Needs = ANY_ENGINE) -> EngineSpec:
        """Refuses what cannot work, before any weights are read."""
        options = self.options
        config = checkpoint.load_config()
        if (family := family_of(config)) not in needs.families:
            raise RunError(f"it is {FAMILIES[family]}, not {' or '.join(FAMILIES[name] for name in needs.families)}")
        context = context_length(config)
        if family != "causal":  # RoBERTa's config counts two positions that no token can take, and T5's has none
            stated = checkpoint.load_tokenizer().model_max_length
            context = min(context or stated, stated)
            self.require_tree(f"{checkpoint.name} is {FAMILIES[family]}")
        if needs.distributions:
            self.require_tree(f"{needs.distributions} needs whole next-token distributions")
        kind = "tree" if family != "causal" or needs.distributions else self._kind(checkpoint, config)
        if kind != "tree" and context:
            context -= 1  # vLLM keeps room for one generated token
        if options.url:
            from evaluator.engines.server import inspect_server

            server, context = inspect_server(options.url, checkpoint.name)
            return EngineSpec(checkpoint, kind, "server", "the server's", context, server=server)
        if kind == "vllm":
            self._check_vllm(checkpoint, config)
        if kind == "vllm" or options.replicas > 1 or options.ray_address:
            place(self._nodes, self._device, options.replicas, options.tp)
        dtype = options.dtype or self._dtype(config)
        return EngineSpec(checkpoint, kind, self._device, dtype, context, options.tp, family=family)

    def require_tree(self, reason: str) -> None:
        options = self.options
        if options.url or options.tp > 1 or options.engine == "vllm":
            raise InputError(
                f"{reason}, which is beyond {'a server' if options.url else 'vLLM'}: "
                "use --engine tree, without --tp and --url (--replicas spreads it over GPUs)"
            )

    def start(self, spec: EngineSpec) -> Pool:
        if spec.kind != "vllm" and self.options.replicas == 1 and not self.options.ray_address:
            return LocalPool(spec.build(), overlap=spec.device != "cpu")
        from evaluator.engines.pools.ray_pool import RayPool

        return RayPool(spec, self.options.replicas, place(self._cluster, spec.device, self.options.replicas, spec.tp))

    def _kind(self, checkpoint: Checkpoint, config: PreTrainedConfig) -> str:
        if self.options.url:
            return "server"
        if self.options.engine != "auto":
            return self.options.engine
        if self.options.tp > 1:
            return "vllm"
        if version("vllm") and self._device == "cuda" and not checkpoint.adapter:
            from vllm import ModelRegistry

            if set(config.architectures or ()) & set(ModelRegistry.get_supported_archs()):
                return "vllm"
        return "tree"

    def _dtype(self, config: PreTrainedConfig) -> str:
        import torch

        own = str(config.dtype).removeprefix("torch.")
        if self._device == "cpu" or own not in DTYPES:
            return "float32"
        if own == "bfloat16" and torch.cuda.is_available() and not torch.cuda.is_bf16_supported(False):
            return "float16"  # a GPU from before Ampere
        return own

    def _check_vllm(self, checkpoint: Checkpoint, config: PreTrainedConfig) -> None:
        tp = self.options.tp
        if checkpoint.adapter:
            raise InputError(f"{checkpoint.name} is a LoRA adapter, which needs --engine tree")
        heads = getattr(config.get_text_config(), "num_attention_heads", tp)
        if heads % tp:
            raise InputError(f"--tp {tp} does not divide the {heads} attention heads of {checkpoint.name}")
        if self._device != "cuda" and not str(version("vllm")).endswith("cpu"):
            raise InputError(f"vLLM needs {tp * self.options.replicas} GPU(s) and there are 0: use --engine tree")

    @cached_property
    def _device(self) -> str:
        if any(node.gpus for node in self._nodes):
            return "cuda"
        import torch

        in_process = self.options.replicas == 1 and not self.options.ray_address and not version("vllm")
        return "mps" if in_process and torch.backends.mps.is_available() else "cpu"

    @cached_property
    def _nodes(self) -> list[Node]:
        if self.options.ray_address:
            return self._cluster
        import torch

        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return [Node(cpus, torch.cuda.device_count())]

    @cached_property
    def _cluster(self) -> list[Node]:
        from evaluator.engines.pools.ray_cluster import connect

        return self.enter_context(connect(self.options.ray_address))
