"""Prompt logprobs from vLLM, with the preamble read from its prefix cache."""

import json
import multiprocessing
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.engines.base import Ids, Logprobs, Request, Scores, Usage
from evaluator.engines.cache_check import COARSE, EXACT, SPAN, cache_fault
from evaluator.engines.checkpoint import ADAPTER_CONFIG, Weights
from evaluator.engines.generation import Generated, Generation
from evaluator.engines.pools.placement import gpu_memory
from evaluator.engines.quantised.dequantise import require_intact
from evaluator.engines.quantised.files import first_quantised, stored_tensors
from evaluator.engines.quantised.scheme import scheme_of
from evaluator.engines.quantised.support import unread_part
from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Engine
from evaluator.engines.vllm.generation import generate
from evaluator.engines.vllm.settings import BLOCK_SIZES, LORA_RANKS, NOT_ADAPTED, SPAN_START, grouped, memory_share
from evaluator.errors import EngineDied, RunError, one_line


class VllmEngine(Engine):
    """Belongs in a process of its own: it sets variables that vLLM reads, and never gives its memory back."""

    def __init__(self, spec: EngineSpec) -> None:
        for name in [name for name in os.environ if name.startswith("VLLM_DP_")]:
            del os.environ[name]
        # The actor is a process already, so the scheduler needs no further one.
        os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
        if spec.device == "cpu":
            os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
            os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        self.errors = ErrorLog()
        self.workers: list[Any] = []
        from vllm import LLM

        self.own_adapter, self.adapter = spec.checkpoint.adapter, spec.checkpoint.adapter
        self.adapters, settings, effective = _adapters([*spec.adapters, *filter(None, [self.own_adapter])])
        self.vocabulary = spec.checkpoint.load_config().get_text_config().vocab_size
        with self._explaining():
            self.llm = LLM(
                spec.checkpoint.base.path, **arguments(spec) | settings | _for_quantised(spec) | spec.vllm_options
            )
        self.workers = multiprocessing.active_children()
        self._require_applied(effective)
        self._require_sound_cache(spec)

    def score(self, requests: Sequence[Request], cached: bool = True) -> Scores:
        from vllm import SamplingParams

        whole, next_tokens = grouped(requests) if cached else (list(requests), {})
        common = {"max_tokens": 1, "temperature": 0, "detokenize": False}
        parameters = [
            SamplingParams(
                prompt_logprobs=0,
                flat_logprobs=True,
                skip_reading_prefix_cache=not cached,  # with prompt logprobs, the default is to skip it
                extra_args={SPAN_START: request.start},  # tells our scheduler where a cache hit must end
                **common,
            )
            for request in whole
        ]
        parameters += [SamplingParams(logprob_token_ids=tokens, **common) for tokens in next_tokens.values()]
        outputs = self._complete([*(request.tokens for request in whole), *next_tokens], parameters)
        spans = {request: read_span(request, output) for request, output in zip(whole, outputs, strict=False)}
        for (prompt, tokens), output in zip(next_tokens.items(), outputs[len(whole) :], strict=True):
            (found,) = output.outputs[0].logprobs
            for token in tokens:
                spans[Request((*prompt, token), len(prompt))] = np.array([found[token].logprob], dtype=np.float32)
        encoded = sum(len(output.prompt_token_ids) - output.num_cached_tokens for output in outputs)
        return Scores([spans[request] for request in requests], Usage.of(requests, encoded))

    def generate(self, job: Generation) -> Generated:
        return generate(job, self._complete, self.vocabulary)

    def use_adapter(self, adapter: Weights | None) -> None:
        self.adapter = adapter or self.own_adapter

    def _require_applied(self, adapters: list[Weights]) -> None:
        """vLLM ignores an adapter's weights where it names a module otherwise than transformers does."""
        found = {}
        for self.adapter in (None, *adapters) if adapters else ():
            (found[self.adapter],) = self.score([Request(tuple(range(3, 15)), 1)]).logprobs
        if ignored := [each.path for each in adapters if np.array_equal(found[each], found[None])]:
            raise RunError(f"vLLM does not apply the adapter {ignored[0]}: use --engine tree")
        self.use_adapter(None)

    def _require_sound_cache(self, spec: EngineSpec) -> None:
        """A GPU gets another model runner and other kernels than the tests do, so each engine checks itself."""
        config = self.llm.llm_engine.vllm_config
        # A recurrent model's blocks can be longer than its context. Its requests then just share no block.
        block = min(config.cache_config.block_size, (config.model_config.max_model_len - SPAN - 1) // 2)
        exact = spec.dtype == "float32" and not config.model_config.quantization
        fault = cache_fault(
            lambda requests: self.score(requests).logprobs,
            lambda requests: self.score(requests, cached=False).logprobs,
            *(block, self.vocabulary, EXACT if exact else COARSE),
        )
        if fault:
            raise RunError(f"vLLM is refused, as {fault}: use --engine tree")
        self.llm.reset_prefix_cache()

    def _complete(self, rows: Sequence[Ids], parameters: Sequence[Any]) -> list[Any]:
        prompts = [{"prompt_token_ids": list(row)} for row in rows]
        with self._explaining():
            return self.llm.generate(prompts, parameters, use_tqdm=False, lora_request=self.adapters.get(self.adapter))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """vLLM's own exception says only that a worker failed."""
        try:
            yield
        except Exception as error:
            cause = self.errors.first() or one_line(error)
            if self.workers and wait([worker.sentinel for worker in self.workers], timeout=1):
                raise EngineDied(f"a tensor-parallel worker died ({cause})") from error
            raise RunError(f"vLLM: {cause}") from error


def _adapters(adapters: list[Weights]) -> tuple[dict[Weights | None, Any], dict[str, Any], list[Weights]]:
    """Return vLLM's request for each adapter, the settings that make room for them, and those that change anything."""
    if not adapters:
        return {}, {}, []
    from huggingface_hub import snapshot_download
    from peft.utils import load_peft_weights
    from vllm.lora.request import LoRARequest

    requests: dict[Weights | None, Any] = {}
    rank, modules, effective = 0, set(), []
    for number, adapter in enumerate(adapters, 1):
        folder = snapshot_download(adapter.path, revision=adapter.commit) if adapter.commit else adapter.path
        requests[adapter] = LoRARequest(f"adapter{number}", number, folder)
        rank = max(rank, json.loads(Path(folder, ADAPTER_CONFIG).read_bytes())["r"])
        weights = load_peft_weights(folder, device="cpu")
        modules |= {name.partition(".lora_")[0].rpartition(".")[2] for name in weights if ".lora_" in name}
        if any(values.any() for name, values in weights.items() if ".lora_B" in name):
            effective.append(adapter)
    if any(re.search(NOT_ADAPTED, name) for name in modules):
        raise RunError(
            "vLLM gives no prompt logprobs under an adapter of the embeddings or the head: use --engine tree"
        )
    # Left to itself it would wrap the head too, which then fails on prompt logprobs.
    settings = {"enable_lora": True, "lora_target_modules": sorted(modules)}
    return requests, settings | {"max_lora_rank": min(each for each in LORA_RANKS if each >= rank)}, effective


def arguments(spec: EngineSpec) -> dict[str, Any]:
    """Return what `vllm.LLM` gets, unless `--vllm-option` says otherwise."""
    config = spec.checkpoint.load_config().get_text_config()
    found = {
        "revision": spec.checkpoint.base.commit,
        "trust_remote_code": spec.checkpoint.trust_remote_code,
        "load_format": "dummy" if spec.random_weights else "auto",
        "dtype": spec.dtype,
        "hf_overrides": {"head_dtype": "float32"},  # in half precision, logits are so coarse that answers tie
        "skip_tokenizer_init": True,
        "language_model_only": True,  # or a vision tower would ask for a processor, and for room in each batch
        "tensor_parallel_size": spec.tp,
        "distributed_executor_backend": "mp" if spec.tp > 1 else "uni",  # "ray" would nest a placement group
        "enable_prefix_caching": True,
        "scheduler_cls": "evaluator.engines.vllm.scheduler.SpanScheduler",
        "async_scheduling": False,
        # As much of the context as the KV cache holds. Past its switch, longrope would rescale every request.
        "max_model_len": spec.context + 1 if spec.context and _switches(config) else -1,
        "max_logprobs": -1,  # for beams and the word filter
        "generation_config": "vllm",  # and not the model's own defaults for sampling
        "enforce_eager": True,  # CUDA graphs serve decoding, and little is decoded here
    }
    if spec.device == "cpu":
        return found | {"block_size": BLOCK_SIZES["cpu"], "max_num_batched_tokens": 2048}
    share = memory_share(gpu_memory()[: spec.tp], config.vocab_size)
    return found | {"gpu_memory_utilization": share, "max_num_batched_tokens": 8192}


def _for_quantised(spec: EngineSpec) -> dict[str, Any]:
    """Check a quantised checkpoint's tensors, which may not have been here before, and fit vLLM to them."""
    if spec.random_weights or not (scheme := scheme_of(spec.checkpoint)):
        return {}
    stored = stored_tensors(spec.checkpoint.base, download=True)
    if not unread_part(scheme):
        require_intact(stored, scheme)
    # Left to itself, vLLM looks for missing weights only in a model that is not quantised.
    found: dict[str, Any] = {"model_loader_extra_config": {"enable_weights_track": True}}
    if first_quantised({name: each for name, each in stored.items() if "lm_head." in name}):
        found["hf_overrides"] = {}  # it cannot widen a quantised head
    return found


def _switches(config: Any) -> bool:
    return (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope"


class ErrorLog:
    """Has vLLM's processes, which read their logging from the environment, write their errors to a file too."""

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.file, settings = Path(self.folder.name, "errors.log"), Path(self.folder.name, "logging.json")
        handlers = {
            "errors": {"class": "logging.FileHandler", "filename": str(self.file), "level": "ERROR"},
            "all": {"class": "logging.StreamHandler"},
        }
        logger = {"handlers": list(handlers), "level": os.environ.get("VLLM_LOGGING_LEVEL", "INFO"), "propagate": False}
        config = {"version": 1, "disable_existing_loggers": False, "handlers": handlers, "loggers": {"vllm": logger}}
        settings.write_text(json.dumps(config))
        os.environ.setdefault("VLLM_LOGGING_CONFIG_PATH", str(settings))

    def first(self) -> str | None:
        """Return the exception that ended the first worker's traceback. The later ones are its consequences."""
        text = self.file.read_text(errors="replace") if self.file.exists() else ""
        found = re.search(r"(?m)^(?:WorkerProc|Error in inspecting)(?s:.*?)^([\w.]*(?:Error|Exception)\b.*)", text)
        return found[1][:400] if found else None


def read_span(request: Request, output: Any) -> Logprobs:
    """Model Runner V1 leaves garbage at the positions of a cache hit, and V2 leaves them out: count from the end."""
    count = len(request.span)
    flat = output.prompt_logprobs
    if output.num_cached_tokens >= request.start or tuple(flat.token_ids[-count:]) != request.span:
        raise RunError("vLLM's prefix cache reached into a scored span: this vLLM is unsupported, use --engine tree")
    return np.array(flat.logprobs[-count:], dtype=np.float32)
