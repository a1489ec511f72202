"""Choose each model's back end from the table, and start it in this process, on Ray or on servers."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

from evaluator.engines.backends import ANY_ENGINE, Backend, Needs, Unsuited, backend, build_engine
from evaluator.engines.checkpoint import Checkpoint
from evaluator.engines.pools.local import LocalPool
from evaluator.engines.pools.placement import place
from evaluator.engines.pools.shared_base import SharedBase
from evaluator.engines.site import Site
from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Pool
from evaluator.errors import CannotLoad, InputError, RunError
from evaluator.settings import AUTO, EMBEDDED, ENGINES, EngineOptions


class Launcher(Site):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self.shared_base = SharedBase()
        self.tokenisers: dict[str, Any] = {}  # what checkpoints with one tokenizer share, under a hash of it
        for each in () if options.url else self.backends:
            each.recognise(self)

    @cached_property
    def backends(self) -> list[Backend]:
        """The back end that the user named, or else those that `auto` considers, with the preferred one first."""
        options = self.options
        if options.engine != AUTO:
            return [backend(options.engine)]
        fitting = (backend(name) for name, row in ENGINES.items() if row.served == bool(options.url))
        return [each for each in fitting if each.offered(self)]

    def for_helper(self, url: str | None = None) -> Launcher:
        """Return a launcher for a judge. One that is not served runs on the embedded engine, with our replicas."""
        ours = self.options
        if url:
            header = ours.header if url in ours.urls else None  # which is a secret between us and that server
            shared = EngineOptions(url=url, concurrency=ours.concurrency, max_requests=ours.max_requests, header=header)
            return Launcher(shared)
        options = EngineOptions(
            engine=EMBEDDED,
            replicas=ours.replicas,
            ray_address=ours.ray_address,
            trust_remote_code=ours.trust_remote_code,
        )
        helper = self.enter_context(Launcher(options))
        helper.shared_base = self.shared_base  # so that a base makes room for the judge
        return helper

    def choose(self, checkpoint: Checkpoint, needs: Needs = ANY_ENGINE) -> EngineSpec:
        """Refuse what cannot work, before any weights are read."""
        options, refusal = self.options, None
        for specify in (each.spec for each in self.backends if each.spec):
            try:
                spec = specify(checkpoint, needs, self)
            except Unsuited as unsuited:
                refusal = unsuited
                continue
            if self._needs_ray(spec) or spec.tp > 1:
                place(self.nodes, spec.device, options.replicas, spec.tp)
            spec = replace(spec, reason=refusal.reason) if refusal else spec
            self.shared_base.expect(spec)
            return spec
        raise refusal or InputError(f"--engine {options.engine} takes no token ids")

    def start(self, spec: EngineSpec) -> Pool:
        """Raises `CannotLoad` where choosing again gives another way to run the model."""
        pool = self.shared_base.start(spec, self._load)
        self.callback(self.shared_base.close)  # before Ray stops, which loading may have started
        return pool

    def _load(self, spec: EngineSpec) -> Pool:
        options = self.options
        if reach := backend(spec.kind).pool:
            return reach(spec, self)
        if not self._needs_ray(spec):
            return LocalPool(build_engine(spec), overlap=spec.device != "cpu")
        from evaluator.engines.pools.ray_pool import RayPool

        try:
            return RayPool(spec, options.replicas, place(self.cluster, spec.device, options.replicas, spec.tp))
        except CannotLoad as error:
            # A model that is split in processes of its own can still be split within one.
            if not (spec.own_process and spec.split) and spec.kind == self.backends[-1].name:
                raise RunError(str(error)) from error
            self.failed[spec.checkpoint.name, spec.split or spec.kind] = str(error)
            raise

    def _needs_ray(self, spec: EngineSpec) -> bool:
        return spec.own_process or self.options.replicas > 1 or bool(self.options.ray_address)
