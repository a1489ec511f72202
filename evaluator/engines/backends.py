"""What a back end is. `settings.ENGINES` is the table of them, and names the module that holds each one's `BACKEND`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from evaluator.engines.checkpoint import FAMILIES, Checkpoint, Weights, context_length, family_of
from evaluator.engines.site import Site
from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Capability, Engine, Pool
from evaluator.errors import InputError, RunError
from evaluator.settings import ENGINES, EngineOptions


class Unsuited(InputError):
    """A back end that cannot or should not do some work. `auto` goes on to the next one, and tells the `reason`."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Needs:
    """What some work asks of a model and its engine."""

    families: tuple[str, ...] = ("causal",)
    capabilities: frozenset[Capability] = frozenset()
    adapters: tuple[Weights, ...] = ()
    # Whether `--url` is asked for replies at once, or only if it gives no likelihoods. By default it never is.
    endpoint: Literal["first", "otherwise"] | None = None

    def require(self, can: frozenset[Capability], family: str, where: str) -> None:
        wanted = self.capabilities | (set() if family == "causal" else {Capability.ENCODERS})
        if missing := sorted(each.value for each in wanted - can):
            reason = f"the work needs {' and '.join(missing)}"
            raise Unsuited(f"{reason}, which is beyond {where} use --engine tree", reason)


ANY_ENGINE = Needs()


@dataclass(frozen=True)
class Backend:
    """One that takes token ids has a `spec`, with a `build` or a `pool`. One that takes messages has a `chat`."""

    name: str
    can: frozenset[Capability]
    offered: Callable[[Site], bool] = lambda site: True  # whether `auto` considers it here
    recognise: Callable[[Site], object] = lambda site: None  # raises if it is not installed, or is not what serves
    spec: Callable[[Checkpoint, Needs, Site], EngineSpec] | None = None  # raises `Unsuited` with its refusal
    build: Callable[[EngineSpec], Engine] | None = None  # loads one engine in the calling process
    pool: Callable[[EngineSpec, Site], Pool] | None = None  # reaches engines that run already
    chat: Callable[[str, EngineOptions], Any] | None = None  # makes the client that asks a served model for replies


def backend(name: str) -> Backend:
    return import_module(ENGINES[name].module).BACKEND


def build_engine(spec: EngineSpec) -> Engine:
    """Load the engine that a spec describes, in this process."""
    build = backend(spec.kind).build
    assert build, f"{spec.kind} runs elsewhere"
    return build(spec)


def local_spec(kind: str, checkpoint: Checkpoint, needs: Needs, site: Site) -> EngineSpec:
    """Return what holds for a model's weights on any engine of ours, and refuse a model that the work cannot use."""
    config, options = checkpoint.load_config(), site.options
    if (family := family_of(config)) not in needs.families:
        raise RunError(f"it is {FAMILIES[family]}, not {' or '.join(FAMILIES[name] for name in needs.families)}")
    if needs.adapters and (checkpoint.adapter or family != "causal"):
        raise InputError(f"--adapters needs a causal model that is no adapter itself, which {checkpoint.name} is not")
    context = context_length(config)
    if family != "causal":  # RoBERTa's config counts two positions that no token can take, and T5's has none
        stated = checkpoint.load_tokenizer().model_max_length
        context = min(context or stated, stated)
    device, dtype = site.device, options.dtype or site.dtype_for(config)
    return EngineSpec(checkpoint, kind, device, dtype, context, options.tp, family=family, adapters=needs.adapters)
