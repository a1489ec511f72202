"""What can be told of a model on its engine before any weights are read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from evaluator.engines.base import Encoded, Masked
from evaluator.engines.checkpoint import lacking_weights
from evaluator.engines.counting import BlockCounter, CacheCounter, PlainCounter, TreeCounter
from evaluator.engines.embedded.traits import (
    CACHE,
    PLAIN,
    TREE,
    expected_sharing,
    is_recurrent,
    longest_in_tree,
    longest_shared,
)
from evaluator.engines.embedded.weights import count_parameters, empty_model
from evaluator.engines.quantised.dequantise import dequantised, require_intact
from evaluator.engines.quantised.files import require_unquantised, stored_bytes, stored_tensors
from evaluator.engines.quantised.scheme import scheme_of
from evaluator.engines.quantised.support import beyond_tree, in_words, unread_part
from evaluator.engines.servers.questions import ServerCounter
from evaluator.engines.spec import EngineSpec
from evaluator.engines.vllm.settings import BLOCK_SIZES
from evaluator.errors import RunError

BLOCKS = "cached blocks"
BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


@dataclass(frozen=True)
class Preflight:
    sharing: str  # how the engine avoids encoding a preamble again
    heads: int | None
    parameters: int
    weight_bytes: int
    memory_bytes: int | None  # of one replica's devices together, where that can be known
    problem: str | None  # why it cannot load
    quantisation: str | None = None  # the name of its scheme
    dequantised: bool | None = None
    activations_rounded: bool | None = None
    treatment: str | None = None  # those three in words, to follow the model's name


def preflight(spec: EngineSpec, memory: int | None) -> Preflight:
    if spec.server:
        return Preflight(BLOCKS if _served_block(spec) else PLAIN, None, 0, 0, None, None)
    model = empty_model(spec.checkpoint, spec.family)
    config = model.config.get_text_config()
    if spec.family != "causal":
        sharing = PLAIN
    elif spec.kind == "vllm":  # its blocks of recurrent state are longer than a preamble
        sharing = PLAIN if is_recurrent(model) else BLOCKS
    else:
        sharing = expected_sharing(model)
    parameters, record = count_parameters(model), spec.quantisation
    size = parameters * BYTES.get(spec.dtype, 0)
    problem = None if spec.random_weights else lacking_weights(spec.checkpoint)
    if spec.checkpoint.base.path and not (problem or spec.random_weights):
        try:
            _require_readable(spec, model)
            size = stored_bytes(spec.checkpoint.base) if record and not record["dequantised"] else size
        except RunError as error:
            problem = str(error)
    if memory and size > memory and spec.checkpoint.base.path and not spec.vllm_options.get("cpu_offload_gb"):
        problem = problem or _too_large(spec, size, memory)
    found = Preflight(sharing, getattr(config, "num_attention_heads", None), parameters, size, memory, problem)
    if not record:
        return found
    ways = {name: record[name] for name in ("dequantised", "activations_rounded")}
    return replace(found, quantisation=record["scheme"], treatment=in_words(record), **ways)


def _require_readable(spec: EngineSpec, model: Any) -> None:
    """Hold the names and types of the tensors against the config, where the files are on this machine already."""
    base = spec.checkpoint.base
    if not (scheme := scheme_of(spec.checkpoint)):
        require_unquantised(base)
    elif spec.quantisation["dequantised"]:
        if problem := beyond_tree(scheme):
            raise RunError(problem)
        if stored := stored_tensors(base, download=not base.commit):
            dequantised(stored, scheme, model)
    elif not unread_part(scheme) and (stored := stored_tensors(base, download=not base.commit)):
        require_intact(stored, scheme)


def _too_large(spec: EngineSpec, size: int, memory: int) -> str:
    record = spec.quantisation
    held = f"in {spec.dtype}"
    if record:
        held = f"dequantised to {spec.dtype}" if record["dequantised"] else "as stored"
    where = f"{spec.tp} GPU(s) have" if spec.device == "cuda" else "the machine has"
    advice = "raise --tp" if spec.device == "cuda" else "take a machine with more memory"
    advice += ", or use --dtype bfloat16" if spec.dtype == "float32" else ""
    advice += ", or run it on vLLM, which keeps them quantised" if record.get("dequantised") and not spec.reason else ""
    return f"its weights take {size / 1e9:,.1f} GB {held}, and {where} {memory / 1e9:,.1f} GB: {advice}"


def _served_block(spec: EngineSpec) -> int | None:
    """Return the size of the servers' cached blocks, if all of them can be read."""
    blocks = [server.block or 0 for server in spec.servers]
    return max(blocks) if blocks and all(blocks) else None


class TokenCounter:
    """Counts what a model's engine would encode for each of a series of jobs."""

    def __init__(self, spec: EngineSpec, sharing: str) -> None:
        self.plain = PlainCounter(with_last=spec.kind != "tree")
        self.encoder_decoder = spec.family == "seq2seq"
        block = spec.vllm_options.get("block_size") or BLOCK_SIZES.get(spec.device, 0)
        counters: dict[str, Any] = {TREE: TreeCounter(), CACHE: CacheCounter(), BLOCKS: BlockCounter(block)}
        if served := _served_block(spec):
            counters[BLOCKS] = ServerCounter(served)
        self.shared = counters.get(sharing, self.plain)
        self.routes: list[tuple[float, Any]] = []  # what counts the requests beyond a length, from the longest down
        if not spec.server:
            config = spec.checkpoint.load_config().get_text_config()
            self.routes.append((longest_shared(config), self.plain))
            self.routes += [(longest_in_tree(config), CacheCounter())] if sharing == TREE else []

    def count(self, requests: Sequence[Any], together: bool = False) -> int:
        """With `together`, one request that is too long to share anything takes the others along."""
        if isinstance(requests[0], Masked):
            return sum(len(request.tokens) * len(request.positions) for request in set(requests))
        if isinstance(requests[0], Encoded):
            return sum(len(request.tokens) for request in set(requests))
        if self.encoder_decoder:
            return sum(map(len, {each.tokens[: each.start] for each in requests})) + sum(
                len(each.span) for each in set(requests)
            )
        total = 0
        for longest, counter in self.routes:
            if long := [request for request in requests if len(request.tokens) - 1 > longest]:
                if together or len(long) == len(requests):
                    return total + counter.count(requests)
                total += counter.count(long)
                requests = [request for request in requests if len(request.tokens) - 1 <= longest]
        return total + self.shared.count(requests)
