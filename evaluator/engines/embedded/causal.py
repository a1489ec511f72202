"""The embedded engine for causal models. It takes the fastest path that gives the model's own scores."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import torch
from transformers import PreTrainedModel

from evaluator.engines.base import Ids, Logprobs, Request, Reweighting, Scores, Usage
from evaluator.engines.checkpoint import Weights
from evaluator.engines.embedded.adapters import Adapters
from evaluator.engines.embedded.batch_path import CachePath, PlainPath
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.check import KEEPS_ITS_MODULES, Check, ignores_its_state
from evaluator.engines.embedded.chunks import Chunks
from evaluator.engines.embedded.decoding import Decoder, generate
from evaluator.engines.embedded.head import Head, blockwise_head, no_head, own_head, widen_head
from evaluator.engines.embedded.kernels import accelerate, keep_freed_memory, without_cudnn_attention
from evaluator.engines.embedded.path import SharingPath, span_logprobs
from evaluator.engines.embedded.reweighting import reweighted
from evaluator.engines.embedded.slot_decoder import SlotDecoder, Stems
from evaluator.engines.embedded.stock_decoder import CachedStems, StockDecoder
from evaluator.engines.embedded.traits import (
    expected_sharing,
    is_recurrent,
    longest_in_tree,
    longest_row,
    longest_shared,
)
from evaluator.engines.embedded.tree_path import TreePath
from evaluator.engines.generation import Generated, Generation
from evaluator.engines.tasks import Engine
from evaluator.errors import RunError

log = logging.getLogger(__name__)


class TreeEngine(Engine):
    """Takes the model over: its modules and its attention are replaced."""

    @torch.no_grad()
    @without_cudnn_attention()
    def __init__(self, model: PreTrainedModel, chunk: int | None = None, adapters: Sequence[Weights] = ()) -> None:
        self.adapters = Adapters(model, adapters) if adapters else None
        self.adapter: Weights | None = None
        self.body = body = Body(model.eval())
        self.chunks = Chunks(model, chunk)
        self.chunks.size = int(min(self.chunks.size, longest_row(body.config)))
        self.longest_shared, self.longest_in_tree = longest_shared(body.config), longest_in_tree(body.config)
        self.stems: Stems | CachedStems | None = None
        self.plain = PlainPath(body)
        with suppress(Exception):  # a cache that cannot be copied fails the check below
            body.stepwise = is_recurrent(model) and ignores_its_state(body)
        checks = {}
        for adapter in (*adapters, None):
            self._switch(adapter)
            checks[adapter] = Check(body, self.longest_shared)
        widen_head(model)
        restore = accelerate(model)
        if not (found := self._fastest(checks)):
            restore()
            log.warning(KEEPS_ITS_MODULES, body.config.model_type)
            if not (found := self._fastest(checks)):
                raise RunError("a token's score depends on what follows it or on its batch, so it is no causal model")
        self.path, self.head = found
        self.beside_tree: SharingPath | None = None  # for a hybrid's long requests, and for its generation
        if isinstance(self.path, TreePath) and self.path.is_hybrid:
            copies = all(self._passes(check, key, CachePath(body), lambda: self.head) for key, check in checks.items())
            self._switch(None)
            self.beside_tree = (CachePath if copies else PlainPath)(body)
        if self.path.name != (expected := expected_sharing(model)):
            name = body.config.model_type
            log.info("%s: the %s path gives other scores, so it takes the %s path", name, expected, self.path.name)
        if model.device.type == "cpu":
            keep_freed_memory()

    def _fastest(self, checks: dict[Weights | None, Check]) -> tuple[SharingPath, Head] | None:
        body = self.body
        if not np.isfinite(checks[None].expected).all():  # nothing can be compared, and the run will name the item
            return PlainPath(body), own_head(body)
        paths: list[Callable[[Body], SharingPath]] = [CachePath, PlainPath]
        if expected_sharing(body.model) == TreePath.name:
            paths.insert(0, TreePath)
        heads = [cache(partial(build, body)) for build in (blockwise_head, own_head, no_head)]
        for path in paths:
            for head in heads:
                if all(self._passes(check, adapter, path(body), head) for adapter, check in checks.items()):
                    return path(body), head()
        return None

    def _passes(self, check: Check, adapter: Weights | None, path: SharingPath, head: Callable[[], Head]) -> bool:
        self._switch(adapter)
        return check.passes(path, head)

    def _switch(self, adapter: Weights | None) -> None:
        if self.adapters:
            self.adapters.use(adapter)
        self.adapter = adapter

    def use_adapter(self, adapter: Weights | None) -> None:
        if adapter != self.adapter:
            self._switch(adapter)
            self.path, self.stems = type(self.path)(self.body), None  # so that no cache is stale
            self.beside_tree = self.beside_tree and type(self.beside_tree)(self.body)

    @torch.no_grad()
    @without_cudnn_attention()
    def score(self, requests: Sequence[Request]) -> Scores:
        before = self._encoded()
        if max(len(request.tokens) for request in requests) - 1 <= min(self.longest_shared, self.longest_in_tree):
            logprobs = self._run(self.path, requests)
        else:
            found: dict[Request, Logprobs] = {}
            for path in self._paths():
                if own := [request for request in requests if self._route(len(request.tokens) - 1) is path]:
                    found.update(zip(own, self._run(path, own), strict=True))
            logprobs = [found[request] for request in requests]
        # In a tree, one request's NaN spreads to its neighbours in spite of the mask. Alone, only its own remains.
        if not np.isfinite(np.concatenate(logprobs)).all():
            spoilt = [index for index, values in enumerate(logprobs) if not np.isfinite(values).all()]
            for index, values in zip(spoilt, self._run(self.plain, [requests[i] for i in spoilt]), strict=True):
                logprobs[index] = values
        return Scores(logprobs, Usage.of(requests, self._encoded() - before))

    @torch.no_grad()
    @without_cudnn_attention()
    def reweight(self, job: Reweighting) -> Scores:
        before, path = self._encoded(), self._route(max(len(request.tokens) for request in job.requests) - 1)
        logprobs = self.chunks.fitting(lambda size: reweighted(job, path, self.head, size))
        return Scores(logprobs, Usage.of(job.requests, self._encoded() - before))

    @torch.no_grad()
    @without_cudnn_attention()
    def generate(self, job: Generation) -> Generated:
        path = self._route(job.longest + job.decoding.new_tokens)
        if path is self.path:
            path = self.beside_tree or path

        def decoder(prompts: Sequence[tuple[Ids, ...]], stems: tuple[Ids, ...]) -> Decoder:
            if isinstance(path, PlainPath):
                return StockDecoder(self.body, self.head, None, prompts)
            if not self.stems or self.stems.tokens != stems:
                self.stems = (Stems if isinstance(path, TreePath) else CachedStems)(self.body, stems)
            if isinstance(self.stems, CachedStems):
                return StockDecoder(self.body, self.head, self.stems, prompts)
            return SlotDecoder(self.body, self.head, self.stems, prompts, job.decoding)

        return generate(job, decoder, self.chunks, shares_stems=not isinstance(path, PlainPath))

    def _route(self, length: int) -> SharingPath:
        if length > self.longest_shared:
            return self.plain
        return self.beside_tree if self.beside_tree and length > self.longest_in_tree else self.path

    def _paths(self) -> list[SharingPath]:
        return [path for path in (self.path, self.beside_tree, self.plain) if path]

    def _run(self, path: SharingPath, requests: Sequence[Request]) -> list[Logprobs]:
        return self.chunks.fitting(lambda size: span_logprobs(path, self.head, requests, size))

    def _encoded(self) -> int:
        return sum(path.encoded for path in self._paths())
