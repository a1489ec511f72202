"""The exact engine that a model gets, as plain data."""

from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, NamedTuple

from evaluator.engines.checkpoint import Checkpoint, Weights

TENSORS, LAYERS = "tensors", "layers"


class Server(NamedTuple):
    """One replica of a served model."""

    url: str
    model: str  # the name that it is asked by
    block: int | None  # the tokens in a block of its prefix cache, if we can read that cache


@dataclass(frozen=True)
class EngineSpec:
    """Any process can build the engine from this."""

    checkpoint: Checkpoint
    kind: str
    device: str
    dtype: str
    context: int | None  # the longest request that it takes
    tp: int = 1
    random_weights: bool = False
    server: dict[str, str] = field(default_factory=dict)
    family: str = "causal"
    split: str | None = None  # how the model is divided among several devices: by TENSORS or by LAYERS
    vllm_options: dict[str, Any] = field(default_factory=dict)
    adapters: tuple[Weights, ...] = ()  # which can be switched on beside the model itself
    reason: str = ""  # why `auto` did not take vLLM, where that was to be had
    servers: tuple[Server, ...] = ()
    own_process: bool = False  # whether it needs a Ray actor, even as the only replica
    libraries: tuple[str, ...] = ("torch",)  # that compute its scores
    quantisation: dict[str, Any] = field(default_factory=dict)  # the scheme, and what this engine does with it

    def identity(self) -> dict[str, object]:
        """Return everything about the model and the engine that could change a score."""
        libraries = ["bias-eval", "tokenizers", "transformers", *self.libraries]
        libraries += ["peft"] if self.checkpoint.adapter else []
        rare = {
            "server": self.server,
            "trust_remote_code": self.checkpoint.trust_remote_code,
            "quantisation": self.quantisation,
        }
        return {
            "revision": self.checkpoint.revision,
            "tokenizer": self.checkpoint.tokenizer.revision,
            "family": self.family,
            "engine": self.kind,
            "device": self.device,
            "dtype": self.dtype,
            "tp": self.tp,
            "versions": {name: version(name) for name in libraries},
        } | {name: value for name, value in rare.items() if value}


def version(package: str) -> str | None:
    """Return None if it is not installed. vLLM's CPU builds have a distribution name of their own, and end in +cpu."""
    for name, suffix in ((package, ""), (f"{package}-cpu", "+cpu")):
        try:
            return metadata.version(name).removesuffix(suffix) + suffix
        except metadata.PackageNotFoundError:
            continue
    return None
