"""The exact engine that a model gets, as plain data."""

from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from evaluator.engines.checkpoint import Checkpoint, Weights

TENSORS, LAYERS = "tensors", "layers"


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

    def identity(self) -> dict[str, object]:
        """Return everything about the model and the engine that could change a score."""
        libraries = ["bias-eval", "tokenizers", "transformers"]
        libraries += {"tree": ["torch"], "vllm": ["torch", "vllm"], "server": []}[self.kind]
        libraries += ["peft"] if self.checkpoint.adapter else []
        rare = {"server": self.server, "trust_remote_code": self.checkpoint.trust_remote_code}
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
