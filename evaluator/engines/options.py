"""Which engine the user asks for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from evaluator.engines.vllm.settings import SAFE_OPTIONS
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
    vllm_option: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        require_choice("--engine", self.engine, ENGINES)
        if self.dtype is not None:
            require_choice("--dtype", self.dtype, DTYPES)
        if self.tp < 1 or self.replicas < 1:
            raise InputError("--tp and --replicas must be at least 1")
        if self.vllm_option and (self.engine == "tree" or self.url):
            raise InputError("--vllm-option is for the vLLM that we start, not for --engine tree or --url")
        if unsafe := [name for name in self.vllm_arguments() if name not in SAFE_OPTIONS]:
            raise InputError(
                f"--vllm-option {unsafe[0]} is refused, as only settings that cannot make a score wrong are passed "
                f"on: {', '.join(sorted(SAFE_OPTIONS))}"
            )
        if self.url is not None:
            self._check_url(self.url)
        elif self.engine == "server":
            raise InputError("--engine server needs --url")

    def vllm_arguments(self) -> dict[str, Any]:
        """Return `vllm_option` as `vllm.LLM` takes it, however its names and values were typed."""
        given = (self.vllm_option or {}).items()
        return {name.lower().lstrip("-").replace("-", "_"): _parsed(value) for name, value in given}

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


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value.lower()) if isinstance(value, str) else value
    except ValueError:
        return value
