"""What all runs of models share: plan each model, keep the manifest, and let the others finish if one fails."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from evaluator.commands.arguments import store_dataset
from evaluator.data.records import Dataset
from evaluator.engines.launcher import Launcher
from evaluator.engines.options import EngineOptions
from evaluator.errors import CannotLoad, InputError, RunError
from evaluator.models.local import Worker, failing_as
from evaluator.runs.store import Store, default_folder
from evaluator.runs.stored import Run

log = logging.getLogger(__name__)

Publish = Callable[[dict[str, Any]], None]  # adds to the model's entry in the manifest, and writes that


class ModelPlan(Protocol):
    """One model's work. Making the plan checks all that can be checked without the model's weights."""

    @property
    def worker(self) -> Worker: ...

    @property
    def listed(self) -> Sequence[Dataset]:
        """The run's data sets."""

    def token_counts(self) -> Iterable[dict[str, object]]:
        """The rows of a dry run."""

    def execute(self, store: Store, publish: Publish) -> None:
        """Publish the `conditions`, then store what the folder lacks."""


def run_models(
    manifest: dict[str, Any],
    models: list[str],
    plan_for: Callable[[str, Launcher], ModelPlan],
    engine: EngineOptions,
    out: str | Path | None,
    dry_run: bool,
) -> pl.DataFrame:
    """The result rows, or a dry run's. If a model fails, the others finish, and a `RunError` carries their rows."""
    with Launcher(engine) as launcher:
        plans, failures = [], {}
        for model in models:
            try:
                with failing_as(model):
                    plan = plan_for(model, launcher)
                    if not dry_run:
                        plan.worker.require_loadable()
                    plans.append(plan)
            except RunError as error:
                failures[model] = str(error)
        if not plans and not dry_run:
            raise RunError("; ".join(failures.values()))
        launcher.warn_of_idle_gpus()
        for failure in failures.values() if plans and not dry_run else ():
            log.warning("%s; the other models go on", failure)
        if dry_run:
            planned = [row for plan in plans for row in plan.token_counts()]
            planned += [{"model": model, "problem": text.partition(" failed: ")[2]} for model, text in failures.items()]
            rows = pl.DataFrame(planned, infer_schema_length=None)
        else:
            store = Store(out or default_folder(manifest["kind"], models, manifest["settings"]))
            with store.writing():
                manifest["datasets"] = [store_dataset(dataset, store) for dataset in plans[0].listed]
                _execute(plans, lambda model: plan_for(model, launcher), manifest, failures, store)
                rows = Run(store.folder).rows
            log.info("the run is in %s", store.folder)
            if manifest["kind"] != "sweep":  # these leave files there that the user wants
                rows = rows.with_columns(run=pl.lit(str(store.folder)))
    if failures:
        raise RunError("; ".join(failures.values()), rows)
    return rows


def _execute(
    plans: list[ModelPlan],
    plan_again: Callable[[str], ModelPlan],
    manifest: dict[str, Any],
    failures: dict[str, str],
    store: Store,
) -> None:
    entries = [{"name": plan.worker.name, **plan.worker.identity, "conditions": []} for plan in plans]
    manifest |= {"models": entries, "failures": failures, "complete": False}
    store.begin(manifest)
    for plan, entry in zip(plans, entries, strict=True):

        def publish(fields: dict[str, Any], entry: dict[str, Any] = entry) -> None:
            entry.update(fields)
            store.write_manifest(manifest)

        try:
            with failing_as(plan.worker.name):
                while True:
                    try:
                        with closing(plan.worker):
                            plan.execute(store, publish)
                        break
                    except CannotLoad as error:
                        log.warning("%s did not load (%s): trying another way", plan.worker.name, error)
                        plan = plan_again(plan.worker.name)
                        entry.update(plan.worker.identity)
        except (RunError, InputError) as error:  # the latter if the entries that it ranks first do not fit its context
            if isinstance(error, InputError) and len(plans) == 1:
                raise
            failures[plan.worker.name] = str(error)
        entry["usage"] = asdict(plan.worker.usage)
    store.write_manifest(manifest | {"complete": not failures})
