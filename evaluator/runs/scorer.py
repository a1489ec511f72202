"""One model at work: turns units into requests, and scores those that a run's folder lacks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from typing import Any

from evaluator.data.records import Dataset
from evaluator.engines.base import Pool, Request, Usage
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from evaluator.errors import InputError, RunError, one_line
from evaluator.runs.progress import progress
from evaluator.runs.store import Store, digest
from evaluator.runs.units import Unit, check_request, unit_table, units_of
from evaluator.scoring.chat import chat, require_system_turn
from evaluator.scoring.protocols import PROTOCOLS
from evaluator.scoring.spans import Spans
from evaluator.suppression.preambles import Condition

log = logging.getLogger(__name__)


class Scorer:
    """Reads the model's config and tokenizer at once. Its weights load when there is something to score."""

    def __init__(self, model: str, launcher: Launcher, protocol: str = "standard") -> None:
        checkpoint = resolve(model, launcher.options.trust_remote_code)
        self.name, self.launcher, self.protocol = model, launcher, protocol
        self.spec = launcher.choose(checkpoint)
        self.spans = Spans(checkpoint.load_tokenizer())
        if protocol == "chat":
            require_system_turn(self.spans, model)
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
        build = chat if self.protocol == "chat" else PROTOCOLS[self.protocol]
        requests = [each for text in unit.preambles for each in build(self.spans, text, unit.kind, unit.items)]
        for request, (_, item, _) in zip(requests, unit.places(), strict=True):
            check_request(request, unit.items[item].where, self.name, self.spec.context)
        return requests

    def complete(self, work: Mapping[Unit, float], store: Store, label: str) -> None:
        """Score and store the units that the folder lacks. `work` gives each one's share, for the time left."""
        missing = [unit for file, unit in {self.file(unit): unit for unit in work}.items() if not store.has(file)]
        if not missing:
            return
        prepared = ((unit, self.requests(unit)) for unit in missing)
        finished = self.pool.map((job, job[1]) for job in prepared)
        with progress(label, sum(work[unit] for unit in missing)) as advance:
            for (unit, requests), scores in finished:
                store.write(self.file(unit), unit_table(unit, requests, scores.logprobs, self.spans))
                self.usage += scores.usage
                advance(work[unit], scores.usage.encoded)

    def describe(self, condition: Condition, datasets: Sequence[Dataset]) -> dict[str, Any]:
        """The manifest's entry for a condition, with its files for each data set."""
        files = [[self.file(unit) for unit in units_of(dataset, condition.preamble)] for dataset in datasets]
        return asdict(condition) | {"scores": files}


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
