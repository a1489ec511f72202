"""Choose each model's engine, and start it in this process or on Ray."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from evaluator.engines.build import build_engine
from evaluator.engines.checkpoint import FAMILIES, Checkpoint, Weights, context_length, family_of
from evaluator.engines.choice import better_embedded, beyond_vllm, split_of
from evaluator.engines.pools.local import LocalPool
from evaluator.engines.pools.placement import Node, idle_gpus, place, replica_memory
from evaluator.engines.spec import LAYERS, TENSORS, EngineSpec, version
from evaluator.engines.tasks import CAPABILITIES, Capability, Pool
from evaluator.errors import CannotLoad, InputError, RunError
from evaluator.settings import DTYPES, EngineOptions

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Needs:
    """What some work asks of a model and its engine."""

    families: tuple[str, ...] = ("causal",)
    capabilities: frozenset[Capability] = frozenset()
    adapters: tuple[Weights, ...] = ()
    # Whether `--url` is asked for replies at once, or only if it gives no likelihoods. By default it never is.
    endpoint: Literal["first", "otherwise"] | None = None


ANY_ENGINE = Needs()


class Launcher(ExitStack):
    """Ray starts when an engine first needs it, serves all models, and stops when this context ends."""

    def __init__(self, options: EngineOptions) -> None:
        super().__init__()
        self.options = options
        self.failed: dict[tuple[str, str], str] = {}  # why a way to run a model did not load, by model and way
        if (options.engine == "vllm" or options.vllm_option) and not version("vllm"):
            flag = "--vllm-option" if options.vllm_option else "--engine vllm"
            raise InputError(f"{flag} needs vLLM: install the extra bias-eval[vllm], or use --engine tree")

    def for_helper(self) -> Launcher:
        """Return a launcher for a judge, which runs on the tree engine and shares only our cluster and replicas."""
        ours = self.options
        options = EngineOptions(
            engine="tree",
            replicas=ours.replicas,
            ray_address=ours.ray_address,
            trust_remote_code=ours.trust_remote_code,
        )
        return self.enter_context(Launcher(options))

    def choose(self, checkpoint: Checkpoint, needs: Needs = ANY_ENGINE) -> EngineSpec:
        """Refuse what cannot work, before any weights are read."""
        options = self.options
        if options.url:
            from evaluator.engines.server import inspect_server

            _require(needs.capabilities | _needs_of_its_family(checkpoint), "server")
            server, context = inspect_server(
                options.url, checkpoint.name, checkpoint.load_tokenizer(), bool(options.tokenizer)
            )
            if flag := options.endpoint_flag():
                raise InputError(f"{flag} is for a chat endpoint: leave it out, or use --engine endpoint")
            return EngineSpec(checkpoint, "server", "server", "the server's", context, server=server)
        config = checkpoint.load_config()
        if (family := family_of(config)) not in needs.families:
            raise RunError(f"it is {FAMILIES[family]}, not {' or '.join(FAMILIES[name] for name in needs.families)}")
        if needs.adapters and (checkpoint.adapter or family != "causal"):
            raise InputError(
                f"--adapters needs a causal model that is no adapter itself, which {checkpoint.name} is not"
            )
        context, wanted = context_length(config), needs.capabilities
        if family != "causal":  # RoBERTa's config counts two positions that no token can take, and T5's has none
            stated = checkpoint.load_tokenizer().model_max_length
            context, wanted = min(context or stated, stated), wanted | {Capability.ENCODERS}
        if options.engine == "vllm":
            _require(wanted, "vllm")
        if not checkpoint.base.path:
            return replace(self._in_memory(checkpoint), context=context, family=family, adapters=needs.adapters)

        spec = EngineSpec(checkpoint, "tree", self._device, options.dtype or self._dtype(config), context, options.tp)
        spec = replace(spec, family=family, adapters=needs.adapters)
        adapters = [*needs.adapters, *filter(None, [checkpoint.adapter])]
        if self._wants_vllm():
            reason = _lacking(wanted, "vllm") or self._against_vllm(checkpoint, config, adapters)
            spec = replace(spec, reason=reason) if reason else self._on_vllm(spec, config)
        if spec.kind == "tree" and options.tp > 1:
            failed = self.failed.get((checkpoint.name, TENSORS))
            spec = replace(spec, split=LAYERS if failed else split_of(config, family, options.tp, bool(adapters)))
        if spec.kind == "vllm" or options.replicas > 1 or options.tp > 1 or options.ray_address:
            place(self._nodes, self._device, options.replicas, options.tp)
        return spec

    def _in_memory(self, checkpoint: Any) -> EngineSpec:
        if replace(self.options, engine="auto", dtype=None) != EngineOptions() or self.options.engine == "vllm":
            raise InputError(
                "a model that is loaded already runs where it is, on the tree engine: only its dtype can be set"
            )
        dtype = self.options.dtype or str(checkpoint.model.dtype).removeprefix("torch.")
        return EngineSpec(checkpoint, "tree", checkpoint.model.device.type, dtype, None)

    def start(self, spec: EngineSpec) -> Pool:
        """Raises `CannotLoad` where choosing again gives another way to run the model."""
        options = self.options
        if spec.kind != "vllm" and spec.split != TENSORS and options.replicas == 1 and not options.ray_address:
            return LocalPool(build_engine(spec), overlap=spec.device != "cpu")
        from evaluator.engines.pools.ray_pool import RayPool

        try:
            return RayPool(spec, options.replicas, place(self._cluster, spec.device, options.replicas, spec.tp))
        except CannotLoad as error:
            if spec.split != TENSORS and (spec.kind, options.engine) != ("vllm", "auto"):
                raise RunError(str(error)) from error
            self.failed[spec.checkpoint.name, spec.split or spec.kind] = str(error)
            raise

    @cached_property
    def memory(self) -> int | None:
        """The bytes that one replica's weights can take."""
        if self.options.url:
            return None
        if not self.options.ray_address:
            return replica_memory(self._device, self.options.tp)
        from evaluator.engines.pools.ray_cluster import memory_of_a_replica

        return memory_of_a_replica(self._device, self.options.tp) if self._cluster else None

    def warn_of_idle_gpus(self) -> None:
        if not self.options.url and (text := idle_gpus(self._nodes, self.options.replicas, self.options.tp)):
            log.warning("%s", text)

    def _wants_vllm(self) -> bool:
        options = self.options
        if options.engine != "auto" or not version("vllm"):
            return options.engine == "vllm"
        asked_for = options.tp > 1 or bool(options.vllm_option)
        return self._device == "cuda" or (asked_for and str(version("vllm")).endswith("cpu"))

    def _against_vllm(self, checkpoint: Checkpoint, config: PreTrainedConfig, adapters: list[Weights]) -> str | None:
        options = self.options
        reason = beyond_vllm(config, options.tp, adapters)
        if options.engine == "auto":
            return reason or self.failed.get((checkpoint.name, "vllm")) or better_embedded(checkpoint)
        if reason:
            raise InputError(f"--engine vllm cannot run {checkpoint.name}, as {reason}: use --engine tree or auto")
        if self._device != "cuda" and not str(version("vllm")).endswith("cpu"):
            raise InputError(f"vLLM needs {options.tp * options.replicas} GPU(s) and there are 0: use --engine tree")
        if slower := better_embedded(checkpoint):
            log.warning("%s: %s; --engine tree encodes it once", checkpoint.name, slower)
        return None

    def _on_vllm(self, spec: EngineSpec, config: PreTrainedConfig) -> EngineSpec:
        from evaluator.engines.embedded.traits import rope_switch

        given = self.options.vllm_arguments()
        limits = [spec.context, rope_switch(config.get_text_config()), given.get("max_model_len")]
        context = min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)
        if "max_model_len" in given:
            given["max_model_len"] = context or -1
        # vLLM keeps room for one generated token.
        return replace(spec, kind="vllm", context=context and context - 1, split=None, vllm_options=given)

    def _dtype(self, config: PreTrainedConfig) -> str:
        import torch

        own = str(config.dtype or config.get_text_config().dtype).removeprefix("torch.")
        if self._device == "cpu" or own not in DTYPES:
            return "float32"
        if own == "bfloat16" and torch.cuda.is_available() and not torch.cuda.is_bf16_supported(False):
            return "float16"  # a GPU from before Ampere
        return own

    @cached_property
    def _device(self) -> str:
        if any(node.gpus for node in self._nodes):
            return "cuda"
        import torch

        options = self.options
        in_process = options.replicas == options.tp == 1 and not options.ray_address and not version("vllm")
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


def _needs_of_its_family(served: Checkpoint) -> frozenset[Capability]:
    try:
        family = family_of(served.load_config())
    except (OSError, ValueError, RunError):  # a served model need not have a config that we can read
        family = "causal"
    return frozenset() if family == "causal" else frozenset({Capability.ENCODERS})


def _lacking(wanted: frozenset[Capability], engine: str) -> str | None:
    missing = sorted(each.value for each in wanted - CAPABILITIES[engine])
    return f"the work needs {' and '.join(missing)}" if missing else None


def _require(wanted: frozenset[Capability], engine: str) -> None:
    if lacking := _lacking(wanted, engine):
        where = "a server: leave out --url, and" if engine == "server" else "vLLM:"
        raise InputError(f"{lacking}, which is beyond {where} use --engine tree")
