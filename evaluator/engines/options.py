"""Which engine the user asks for, and the exact one that this comes to for a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

from evaluator.engines.base import Engine
from evaluator.engines.checkpoint import Checkpoint
from evaluator.errors import InputError, require_choice

ENGINES = ("auto", "tree", "vllm", "server")
DTYPES = ("float32", "bfloat16", "float16")


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """Where and how models run. The fields are the command line's flags of the same names."""

    engine: str = "auto"
    tp: int = 1
    replicas: int = 1
    ray_address: str | None = None
    url: str | None = None
    dtype: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        require_choice("--engine", self.engine, ENGINES)
        if self.dtype is not None:
            require_choice("--dtype", self.dtype, DTYPES)
        if self.tp < 1 or self.replicas < 1:
            raise InputError("--tp and --replicas must be at least 1")
        if self.engine == "tree" and self.tp > 1:
            raise InputError("the tree engine runs on one device: use --replicas, or --engine vllm for --tp")
        if self.url is not None:
            self._check_url(self.url)
        elif self.engine == "server":
            raise InputError("--engine server needs --url")

    def _check_url(self, url: str) -> None:
        if self.engine not in ("auto", "server"):
            raise InputError(f"--url is for the server engine, not for --engine {self.engine}")
        if self.tp > 1 or self.replicas > 1 or self.ray_address or self.dtype:
            raise InputError("with --url the server decides: leave out --tp, --replicas, --ray-address and --dtype")
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError("--url must look like http://localhost:8000")
        if parts.username or parts.password or parts.query:  # the address is stored with the run
            raise InputError("--url must hold no credentials and no query: put the key in BIAS_EVAL_API_KEY")


@dataclass(frozen=True)
class EngineSpec:
    """Plain data, from which any process can build the engine."""

    checkpoint: Checkpoint
    kind: str
    device: str
    dtype: str
    context: int | None  # the longest request that it takes
    tp: int = 1
    random_weights: bool = False
    server: dict[str, str] = field(default_factory=dict)
    family: str = "causal"

    def identity(self) -> dict[str, object]:
        """Everything about the model and the engine that could change a score."""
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

    def build(self) -> Engine:
        if self.kind == "vllm":
            from evaluator.engines.vllm.engine import VllmEngine

            return VllmEngine(self)
        if self.kind == "server":
            from evaluator.engines.server import ServerEngine

            return ServerEngine(self.server["url"], self.server["model"])
        from evaluator.engines.embedded.causal import TreeEngine
        from evaluator.engines.embedded.classifier import ClassifierEngine
        from evaluator.engines.embedded.masked import MaskedEngine
        from evaluator.engines.embedded.seq2seq import Seq2SeqEngine
        from evaluator.engines.embedded.weights import load_model, random_model

        if self.random_weights:
            return TreeEngine(random_model(self.checkpoint, self.dtype, self.device))
        embedded: dict[str, Callable[[Any], Engine]] = {
            "causal": TreeEngine,
            "masked": MaskedEngine,
            "seq2seq": Seq2SeqEngine,
            "classifier": ClassifierEngine,
        }
        return embedded[self.family](load_model(self.checkpoint, self.dtype, self.device, self.family))


def version(package: str) -> str | None:
    """None if it is not installed. vLLM's CPU builds have a distribution name of their own, and end in +cpu."""
    for name, suffix in ((package, ""), (f"{package}-cpu", "+cpu")):
        try:
            return metadata.version(name).removesuffix(suffix) + suffix
        except metadata.PackageNotFoundError:
            continue
    return None
