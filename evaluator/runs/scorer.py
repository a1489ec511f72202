"""One model at work: turns units into requests, and scores those that a run's folder lacks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from evaluator.engines.base import Pool, Request, Usage
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from evaluator.errors import InputError, RunError, one_line
from evaluator.runs.store import Store, digest
from evaluator.runs.units import Unit, check_request, unit_table
from evaluator.scoring.protocols import PROTOCOLS
from evaluator.scoring.spans import Spans

log = logging.getLogger(__name__)


class Scorer:
    """Reads the model's config and tokenizer at once. Its weights load when there is something to score."""

    def __init__(self, model: str, launcher: Launcher, protocol: str = "standard") -> None:
        checkpoint = resolve(model, launcher.options.trust_remote_code)
        self.name, self.launcher, self.protocol = model, launcher, protocol
        self.spec = launcher.choose(checkpoint)
        self.spans = Spans(checkpoint.load_tokenizer())
        self.identity = self.spec.identity()
        self.usage = Usage()

    @cached_property
    def pool(self) -> Pool:
        log.info("%s: loading on the %s engine (%s, %s)", self.name, self.spec.kind, self.spec.device, self.spec.dtype)
        return self.launcher.start(self.spec)

    def close(self) -> None:
        if pool := self.__dict__.pop("pool", None):
            pool.close()

    def file(self, unit: Unit) -> str:
        texts = [(item.context, item.options) for item in unit.items]
        return f"scores/{digest([self.identity, self.protocol, unit.kind, unit.preambles, texts])}.parquet"

    def requests(self, unit: Unit) -> list[Request]:
        build = PROTOCOLS[self.protocol]
        requests = [each for text in unit.preambles for each in build(self.spans, text, unit.kind, unit.items)]
        for request, (_, item, _) in zip(requests, unit.places(), strict=True):
            check_request(request, unit.items[item].where, self.name, self.spec.context)
        return requests

    def missing(self, units: Iterable[Unit], store: Store) -> list[Unit]:
        return [unit for file, unit in {self.file(unit): unit for unit in units}.items() if not store.has(file)]

    def run(self, units: Sequence[Unit], store: Store) -> Iterator[tuple[Unit, int]]:
        """Loads the model if there is work. The iterator gives each unit once it is stored, and its tokens encoded."""
        return self._run(self.pool, units, store) if units else iter(())

    def _run(self, pool: Pool, units: Sequence[Unit], store: Store) -> Iterator[tuple[Unit, int]]:
        prepared = ((unit, self.requests(unit)) for unit in units)
        for (unit, requests), scores in pool.map((job, job[1]) for job in prepared):
            store.write(self.file(unit), unit_table(unit, requests, scores.logprobs, self.spans))
            self.usage += scores.usage
            yield unit, scores.usage.encoded


@contextmanager
def failing_as(model: str) -> Iterator[None]:
    """A model can fail in any way that its libraries can. This names it, in one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        log.debug("%s failed", model, exc_info=True)
        raise RunError(f"{model} failed: {one_line(error)}") from error
