"""One model at work on a run's jobs."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from evaluator.engines.base import Job, Pool, Tag, Usage
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import ANY_ENGINE, Launcher, Needs
from evaluator.errors import InputError, RunError, one_line
from evaluator.runs.progress import progress
from evaluator.scoring.spans import Spans

log = logging.getLogger(__name__)


class Worker:
    """Reads the model's config and tokenizer at once. Its weights load when there is something to do."""

    def __init__(self, model: str, launcher: Launcher, needs: Needs = ANY_ENGINE) -> None:
        checkpoint = resolve(model, launcher.options.trust_remote_code)
        self.name, self.launcher = model, launcher
        self.spec = launcher.choose(checkpoint, needs)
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

    def perform(self, jobs: Iterable[tuple[Tag, float, Job]], total: float, label: str) -> Iterator[tuple[Tag, Any]]:
        """Each job's tag and result, as they finish. A job comes with its share of `total`, for the time left."""
        if not total:
            return
        finished = self.pool.map(((tag, share), job) for tag, share, job in jobs)
        with progress(label, total) as advance:
            for (tag, share), result in finished:
                yield tag, result
                self.usage += result.usage
                advance(share, result.usage.encoded)

    def require_room(self, where: str, what: str, length: int) -> None:
        if self.spec.context and length > self.spec.context:
            raise InputError(f"{where}: {what} make {length:,} tokens, but {self.name} takes {self.spec.context:,}")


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
