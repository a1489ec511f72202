"""Engines in long-lived Ray actors, one for each replica."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import ray

from evaluator.engines.backends import build_engine
from evaluator.engines.pools.placement import Node
from evaluator.engines.spec import LAYERS, EngineSpec
from evaluator.engines.tasks import Engine, Result, Tag, Task
from evaluator.errors import CannotLoad, EngineDied, RunError, one_line, recorded_messages

log = logging.getLogger(__name__)

QUEUE = 2  # jobs for each replica: the next one travels while this one runs
PLACEMENT_SECONDS = 120
LOST = (
    EngineDied,
    ray.exceptions.RayActorError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,  # a large result waits on its node
)


class Replica:
    engine: Engine

    def placed(self) -> None:
        """Returns as soon as Ray has found room for the actor."""

    def load(self, spec: EngineSpec, cpus: int) -> list[tuple[int, str]]:
        """Returns what the engine has to say."""
        if cpus:  # torch is not imported yet
            os.environ["OMP_NUM_THREADS"] = str(cpus if spec.split == LAYERS else cpus // spec.tp)
        with recorded_messages() as messages:
            self.engine = build_engine(spec)
        return messages

    def perform(self, task: Task) -> Any:
        return self.engine.perform(task)

    def call(self, function: Callable[[], Result]) -> Result:
        return function()


class RayPool:
    """A replica that dies hands its jobs to the others. When none is left, a new one starts, twice at most."""

    def __init__(self, spec: EngineSpec, replicas: int, share: Node) -> None:
        self.spec, self.share = spec, share
        self.actors: list[Any] = []
        self.restarts = 2
        self.jobs_done: Counter[Any] = Counter()  # by actor
        try:
            self._start(replicas)
        except BaseException:
            self.close()
            raise

    def map(self, jobs: Iterable[tuple[Tag, Task]]) -> Iterator[tuple[Tag, Any]]:
        fresh = iter(jobs)
        again: deque[tuple[Tag, Task]] = deque()
        running: dict[Any, tuple[Any, tuple[Tag, Task]]] = {}
        while True:
            while len(running) < QUEUE * len(self.actors) and (job := again.popleft() if again else next(fresh, None)):
                actor = min(self.actors, key=lambda each: sum(each is busy for busy, _ in running.values()))
                running[actor.perform.remote(job[1])] = actor, job
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            actor, job = running[done]
            try:
                result = _get(done)
            except LOST:
                again.extend(running.pop(ref)[1] for ref in list(running) if running[ref][0] is actor)
                self._lose(actor)
            else:
                del running[done]
                self.jobs_done[actor] += 1
                yield job[0], result

    def each(self, function: Callable[[], Result]) -> list[Result]:
        return _get([actor.call.remote(function) for actor in self.actors])

    def close(self) -> None:
        """Ending an actor is the only dependable way to get its GPU's memory back."""
        log.debug("jobs done by each replica: %s", list(self.jobs_done.values()))
        for actor in self.actors:
            ray.kill(actor)
        for actor in self.actors:
            with suppress(ray.exceptions.RayError):
                for _ in range(100):  # the kill is asynchronous
                    ray.get(actor.placed.remote(), timeout=10)
                    time.sleep(0.1)
        self.actors = []

    def _start(self, count: int) -> None:
        remote = ray.remote(num_cpus=self.share.cpus, num_gpus=self.share.gpus)(Replica)
        self.actors = [remote.remote() for _ in range(count)]
        try:
            ray.get([actor.placed.remote() for actor in self.actors], timeout=PLACEMENT_SECONDS)
        except ray.exceptions.GetTimeoutError:
            raise RunError(
                f"Ray found no room for {count} replica(s) in {PLACEMENT_SECONDS} s: the cluster is busy or lost nodes"
            ) from None
        try:
            messages = _get([actor.load.remote(self.spec, self.share.cpus) for actor in self.actors])[0]
        except (RunError, *LOST) as error:
            raise CannotLoad(one_line(error)) from error
        for level, text in messages:
            log.log(level, "%s", text)

    def _lose(self, actor: Any) -> None:
        ray.kill(actor)
        self.actors = [each for each in self.actors if each is not actor]
        log.warning("a replica died, and %d remain: its work will be done again", len(self.actors))
        if not self.actors:
            if not self.restarts:
                raise RunError("the replicas keep dying: Ray's logs tell why, and the same command resumes")
            self.restarts -= 1
            try:
                self._start(1)
            except CannotLoad as error:  # it did load before, so no other engine is called for
                raise RunError(f"a replica died, and no new one starts: {error}") from error


def _get(refs: Any) -> Any:
    try:
        return ray.get(refs)
    except ray.exceptions.RayTaskError as error:
        raise (EngineDied if isinstance(error.cause, EngineDied) else RunError)(one_line(error.cause)) from error
