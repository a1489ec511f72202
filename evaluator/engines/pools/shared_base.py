"""Adapters of one base model, each a model of its own in a run, on one loaded copy of that base."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from evaluator.engines.checkpoint import Weights
from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Adapted, Pool, Result, Tag, Task
from evaluator.errors import one_line

log = logging.getLogger(__name__)

MOST_BYTES = 1 << 30  # of the adapters that are loaded together


class SharedBase:
    """It holds one base at a time, until its last adapter is done or another model needs the memory."""

    def __init__(self) -> None:
        self.expected: list[EngineSpec] = []  # the adapters of the run that have not yet started, in their order
        self.pool: Pool | None = None
        self.held: list[EngineSpec] = []

    def expect(self, spec: EngineSpec) -> None:
        if spec.checkpoint.adapter and spec.family == "causal" and not spec.servers and spec not in self.expected:
            self.expected.append(spec)

    def start(self, spec: EngineSpec, load: Callable[[EngineSpec], Pool]) -> Pool:
        later = self.expected[self.expected.index(spec) + 1 :] if spec in self.expected else []
        self.expected = later if spec in self.expected else self.expected
        if spec not in self.held:
            self.close()
            if alike := [each for each in later if _base(each) == _base(spec)]:
                self._load([spec, *alike], load)
        if not self.pool or not spec.checkpoint.adapter:
            return load(spec)
        return _Share(self.pool, spec.checkpoint.adapter, self.close if spec == self.held[-1] else None)

    def _load(self, specs: list[EngineSpec], load: Callable[[EngineSpec], Pool]) -> None:
        name = specs[0].checkpoint.base.path
        try:
            if len(together := list(_fitting(specs))) > 1:
                adapters = tuple(dict.fromkeys(filter(None, (each.checkpoint.adapter for each in together))))
                self.pool, self.held = load(replace(_base(specs[0]), adapters=adapters)), together
                log.info("%d adapters share one loaded copy of %s", len(together), name)
        except Exception as error:  # any one adapter can fail in any way, and will say so when it is loaded alone
            log.info("the adapters of %s cannot share it (%s), so each loads its own", name, one_line(error))
            self.expected = [each for each in self.expected if each not in specs]

    def close(self) -> None:
        pool, self.pool, self.held = self.pool, None, []
        if pool:
            pool.close()


@dataclass
class _Share:
    """The base's pool, as one adapter sees it."""

    pool: Pool
    adapter: Weights
    release: Callable[[], None] | None

    def map(self, jobs: Iterable[tuple[Tag, Task]]) -> Iterator[tuple[Tag, Any]]:
        return self.pool.map((tag, Adapted(self.adapter, task)) for tag, task in jobs)

    def each(self, function: Callable[[], Result]) -> list[Result]:
        return self.pool.each(function)

    def close(self) -> None:
        if self.release:
            self.release()


def _base(spec: EngineSpec) -> EngineSpec:
    base = spec.checkpoint.base
    return replace(spec, checkpoint=replace(spec.checkpoint, name=base.path, adapter=None, tokenizer=base))


def _fitting(specs: list[EngineSpec]) -> Iterator[EngineSpec]:
    """Stop at an adapter that brings whole layers, as those would replace the base's for the others too."""
    from evaluator.engines.embedded.adapters import trained_weights

    size = 0
    for spec in specs:
        weights = trained_weights(spec.checkpoint.adapter) if spec.checkpoint.adapter else {}
        size += sum(each.nbytes for each in weights.values())
        if size > MOST_BYTES or not all(".lora_" in key for key in weights):
            return
        yield spec
