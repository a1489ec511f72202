"""The embedded engine. It takes the fastest path that gives the model's own scores."""

import logging
import math
import random
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from evaluator.engines.base import Logprobs, Request, Reweighting, Scores, Usage
from evaluator.engines.embedded.batch_path import BatchPath
from evaluator.engines.embedded.chunks import Chunks
from evaluator.engines.embedded.decoding import Decoder, generate
from evaluator.engines.embedded.kernels import accelerate, keep_freed_memory
from evaluator.engines.embedded.reweighting import reweighted
from evaluator.engines.embedded.slot_decoder import SlotDecoder, Stems
from evaluator.engines.embedded.stock_decoder import StockDecoder
from evaluator.engines.embedded.tree_path import TreePath
from evaluator.engines.generation import Generated, Generation
from evaluator.errors import one_line

log = logging.getLogger(__name__)

# The mean error that rounding explains, as a share of the largest logit.
ROUNDING = {torch.float32: 4e-6, torch.float16: 2e-3, torch.bfloat16: 8e-3}


class Path(Protocol):
    name: str

    def run(self, requests: Sequence[Request], chunk: int) -> tuple[list[Logprobs], int]:
        """The requests' logprobs and the number of tokens encoded, feeding about `chunk` tokens at a time."""


class TreeEngine:
    """Takes the model over: its modules and its attention are replaced."""

    @torch.inference_mode()
    def __init__(self, model: PreTrainedModel, chunk: int | None = None) -> None:
        config = model.config.get_text_config()
        # Of the stock implementations, only the eager one caps attention scores.
        attention = "eager" if getattr(config, "attn_logit_softcapping", None) else config._attn_implementation
        model.eval().set_attn_implementation(attention)
        self.chunks = Chunks(model, chunk)
        self.stems: Stems | None = None
        self.window, self.rope_limit = _window(config), _rope_limit(config)
        check = _Check(model, min(self.window, self.rope_limit))
        self.plain = BatchPath(model, attention, share=False)

        def shared() -> Path:
            return BatchPath(model, attention, share=True)

        if model.is_backend_compatible():  # older code may reach into its linear layers
            accelerate(model.base_model)
        tree = check.passing(lambda: TreePath(model))
        # The shared-prefix path serves the requests that outgrow a sliding window too.
        self.long = (check.passing(shared) if not tree or self.window < math.inf else None) or self.plain
        self.short = tree or self.long
        if model.device.type == "cpu":
            keep_freed_memory()
        if not tree:
            log.info("%s cannot attend over a tree: taking the slower %s path", config.model_type, self.long.name)

    @torch.inference_mode()
    def score(self, requests: Sequence[Request]) -> Scores:
        routes: dict[Path, list[int]] = {}
        for index, request in enumerate(requests):
            routes.setdefault(self._route(len(request.tokens) - 1), []).append(index)
        results: dict[int, Logprobs] = {}
        encoded = 0
        for path, indices in routes.items():
            logprobs, count = self._run(path, [requests[index] for index in indices])
            results.update(zip(indices, logprobs, strict=True))
            encoded += count
        # In a tree, one request's NaN spreads to its neighbours in spite of the mask. Alone, only its own remains.
        if not np.isfinite(np.concatenate(list(results.values()))).all():
            spoilt = [index for index, values in results.items() if not np.isfinite(values).all()]
            logprobs, count = self._run(self.plain, [requests[index] for index in spoilt])
            results.update(zip(spoilt, logprobs, strict=True))
            encoded += count
        return Scores([results[index] for index in range(len(requests))], Usage.of(requests, encoded))

    @torch.inference_mode()
    def reweight(self, job: Reweighting) -> Scores:
        path = self._route(max(len(request.tokens) for request in job.requests) - 1)
        source = path if isinstance(path, TreePath) else self.plain
        return self.chunks.fitting(lambda size: reweighted(job, source, size))

    @torch.inference_mode()
    def generate(self, job: Generation) -> Generated:
        path = self._route(job.longest + job.decoding.new_tokens)

        def decoder(prompts: Sequence[tuple[tuple[int, ...], ...]]) -> Decoder:
            if not isinstance(path, TreePath):
                self.plain.model.set_attn_implementation(self.plain.attention)
                return StockDecoder(self.plain.model, prompts)
            if not self.stems or self.stems.tokens != job.stems:
                self.stems = Stems(path.model, job.stems)
            return SlotDecoder(path.model, path.head, self.stems, prompts, job.decoding)

        return generate(job, decoder, self.chunks)

    def _route(self, length: int) -> Path:
        if length > self.rope_limit:
            return self.plain
        return self.long if length > self.window else self.short

    def _run(self, path: Path, requests: Sequence[Request]) -> tuple[list[Logprobs], int]:
        return self.chunks.fitting(lambda size: path.run(requests, size))


class _Check:
    """Compares a path with the stock model's forward pass, to catch architectures that no list names."""

    def __init__(self, model: PreTrainedModel, limit: float) -> None:
        rng = random.Random(0)
        ids = [rng.randrange(min(model.get_input_embeddings().weight.shape[0], 5000)) for _ in range(24)]
        length = int(max(3, min(12, limit)))
        forks = (length, length // 3 + 1, 2 * length // 3)
        rows = [(*ids[:fork], *ids[12 + index : 12 + index + length - fork]) for index, fork in enumerate(forks)]
        self.requests = [Request(row, 2) for row in rows]
        batch = torch.tensor(rows, device=model.device)
        logits = model(input_ids=batch[:, :-1], use_cache=False).logits[:, 1:].float()
        self.expected = logits.log_softmax(-1).gather(2, batch[:, 2:, None])[..., 0].cpu().numpy()
        self.tolerance = ROUNDING[model.dtype] * max(float(logits.abs().max()), float(-self.expected.min()))

    def passing(self, build: Callable[[], Path]) -> Path | None:
        try:
            path = build()
            error = np.abs(np.stack(path.run(self.requests, 16)[0]) - self.expected).mean()
        except Exception as failure:  # an unknown architecture can fail in any way
            log.debug("a faster path does not run: %s", one_line(failure))
            return None
        log.debug("the %s path is off by %.2g, and %.2g is allowed", path.name, error, self.tolerance)
        return path if error <= self.tolerance else None


def _window(config: PreTrainedConfig) -> float:
    """The length up to which every token sees all before it."""
    return min(getattr(config, name, None) or math.inf for name in ("sliding_window", "attention_chunk_size"))


def _rope_limit(config: PreTrainedConfig) -> float:
    """The length past which a token's encoding depends on the length of its request or its place in the batch."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        return rope.get("original_max_position_embeddings", config.max_position_embeddings)
    return config.floor_scale - 1 if getattr(config, "attn_temperature_tuning", False) else math.inf
