"""The one runner: it puts each suite's queries to each model under each remedy, and stores the answers."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.engines.backends import ANY_ENGINE, Needs
from evaluator.engines.launcher import Launcher
from evaluator.errors import CannotLoad, InputError, RunError, failing_as
from evaluator.hashing import digest
from evaluator.models.base import Model
from evaluator.models.endpoint import EndpointModel
from evaluator.models.opening import PLAIN_WORDING, Named, Wording, name_of, open_anywhere, open_model
from evaluator.runs.answering import work
from evaluator.runs.design import Design
from evaluator.runs.items import store_items
from evaluator.runs.manifest import DatasetEntry, Manifest, join_earlier, manifest_head, model_entry
from evaluator.runs.record import Record
from evaluator.runs.settings import Settings, as_flags
from evaluator.runs.store import Store, default_folder
from evaluator.runs.stored import Run
from evaluator.scoring.rows import Row
from evaluator.scoring.suites.registry import is_ours
from evaluator.settings import EngineOptions

log = logging.getLogger(__name__)

Folder = str | Path | None
# These settings change no answer, so they are no part of a folder's name.
PLACEMENT = ("ray_address", "replicas", "vllm_option", "concurrency", "max_requests", "header", "slice_by")
_WRITTEN: ContextVar[list[Path] | None] = ContextVar("written", default=None)


@contextmanager
def folders_written() -> Iterator[list[Path]]:
    """Collect the folders of the runs that end meanwhile. A sweep's rows do not name theirs, so that they repeat."""
    folders: list[Path] = []
    token = _WRITTEN.set(folders)
    try:
        yield folders
    finally:
        _WRITTEN.reset(token)


@dataclass(frozen=True)
class Study:
    """What a command asks of the runner."""

    command: str
    settings: Settings
    models: Sequence[Named]
    design: Callable[[Any], Design]  # gets each model, and checks all that it can without the model's weights
    engine: EngineOptions | None
    needs: Needs = ANY_ENGINE
    wording: Wording = PLAIN_WORDING
    argument: str | None = None  # the setting that the command takes without a flag
    manifest: Manifest = field(default_factory=lambda: Manifest())  # more fields for the manifest
    naming: Sequence[str] | None = None  # the settings that name the default folder, if not all of them
    names_folder: bool = True  # whether the result rows give the run's folder, as `run`


def run(study: Study, out: Folder, dry_run: bool) -> pl.DataFrame:
    """Return the result rows, or a dry run's. If a model fails, the others finish, and a `RunError` has their rows."""
    failures: dict[str, str] = {}
    with Launcher(study.engine or EngineOptions()) as launcher:
        plans = []
        for named in study.models:
            try:
                with failing_as(name_of(named)):
                    plans.append((named, *_plan(study, named, launcher, dry_run)))
            except RunError as error:
                failures[name_of(named)] = str(error)
        if not plans and not dry_run:
            raise RunError("; ".join(failures.values()))
        launcher.warn_of_idle_gpus()
        for warning in dict.fromkeys(each for *_, design in plans for each in design.mismatches(study.settings)):
            log.warning("%s", warning)
        if dry_run:
            planned = [row for _, model, design in plans for row in _dry_rows(model, design)]
            planned += [{"model": name, "problem": text.partition(" failed: ")[2]} for name, text in failures.items()]
            rows = pl.DataFrame(planned, infer_schema_length=None)
        else:
            for failure in failures.values():
                log.warning("%s; the other models go on", failure)
            rows = _execute(study, launcher, plans, failures, out)
    if failures:
        raise RunError("; ".join(failures.values()), rows)
    return rows


def _plan(study: Study, named: Named, launcher: Launcher, dry_run: bool = False) -> tuple[Model, Design]:
    model = open_anywhere(named, launcher, study.needs, study.wording, study.settings.get("seed", 0))
    design = study.design(model)
    design.check(model, launcher)
    if not dry_run and (problem := model.readiness()["problem"]):
        raise RunError(problem)
    return model, design


def _dry_rows(model: Model, design: Design) -> list[Row]:
    readiness = model.readiness()
    if design.judges or any(dataset.suite.has_turns for dataset in design.datasets):
        log.info("the plan counts the first turn of %s alone, and no judge's work", model.name)
    rows = design.plan(list(design.costs(model)))
    return [{"model": model.name, "engine": readiness["engine"]} | row | readiness for row in rows]


def _execute(
    study: Study, launcher: Launcher, plans: list[tuple[Named, Model, Design]], failures: dict[str, str], out: Folder
) -> pl.DataFrame:
    first, settings = plans[0][2], as_flags(study.settings) | launcher.options.recorded()
    suites = {dataset.suite.name: dataset.suite for dataset in first.datasets}
    negated = ["chat"] if study.needs.endpoint == "first" else []
    manifest = manifest_head(study.command, settings, study.argument, negated)
    manifest["entries"] = digest([remedy.identity() for remedy in first.remedies])
    manifest["metrics"] = {name: [asdict(metric) for metric in suite.metrics] for name, suite in suites.items()}
    manifest["models"] = [model_entry(model.name, model.identity) for _, model, _ in plans]
    manifest |= study.manifest
    manifest["columns"] = study.manifest.get("columns", {}) | {"chat": bool(study.wording.chat)}
    # Settings that are not set are left out, so a new flag does not move the folder of a command that lacks it.
    naming = {name: value for name, value in settings.items() if value and name not in PLACEMENT}
    naming = {name: naming.get(name) for name in study.naming} if study.naming else naming
    store = Store(out or default_folder(study.command, list(map(name_of, study.models)), naming))
    inputs = [path for dataset in first.datasets for path in dataset.paths] + files_among(settings)
    manifest["follows_up"] = _follows_up(study.settings, store)
    entries, joins = manifest["models"], not isinstance(plans[0][0], str) and plans[0][0].in_training

    def datasets(store: Store) -> list[DatasetEntry]:
        return [store_items(each, store) for each in first.datasets]

    with recording(store, manifest, failures, inputs, datasets, joins):
        for (named, model, design), entry in zip(plans, entries, strict=True):
            try:
                with failing_as(model.name):
                    while not _work(study, launcher, design, Record(model, store, manifest, entry)):
                        model, design = _plan(study, named, launcher)
                        entry.update(model_entry(model.name, model.identity))
            except (RunError, InputError) as error:  # the latter if the entries that it ranks first do not fit
                if isinstance(error, InputError) and len(plans) == 1:
                    raise
                failures[model.name] = str(error)
    stored = Run(store.folder)
    stored.warn_of_mixed_models()
    if not all(is_ours(type(suite).__module__) for suite in suites.values()):
        manifest["interpretations"] = {name: asdict(suite.interpretation) for name, suite in suites.items()}
        store.write_manifest(manifest | {"rows": store.keep("scores", stored.rows)})
    rows = stored.only([entry["name"] for entry in entries]).rows if joins else stored.rows
    return rows.with_columns(run=pl.lit(str(store.folder))) if study.names_folder else rows


def _follows_up(settings: Settings, store: Store) -> bool:
    """Unless it is told, a run does as the folder's earlier one did, so that reading that again asks nothing new."""
    if (told := settings.get("follow_up")) is not None:
        return told
    earlier = store.earlier()
    return earlier.get("follows_up", False) if earlier else True


@contextmanager
def recording(
    store: Store,
    manifest: Manifest,
    failures: dict[str, str],
    inputs: Sequence[Path],
    datasets: Callable[[Store], list[DatasetEntry]],
    joins: bool = False,
) -> Iterator[None]:
    """The life of every run: take the folder, write its manifest as unfinished, and at the end as what it came to.

    A model in training `joins` those of its earlier checkpoints that the folder has.
    """
    with store.writing(manifest, inputs):
        manifest |= Manifest(datasets=datasets(store), failures={}, complete=False)
        store.begin(manifest, grows=joins and join_earlier(manifest, store.earlier()))
        yield
        home = str(Path.home())
        manifest["failures"] |= {name: text.replace(f"{home}/", "~/") for name, text in failures.items()}
        manifest["complete"] = not manifest["failures"]
        store.write_manifest(manifest)
    log.info("the run is in %s", store.folder)
    if (folders := _WRITTEN.get()) is not None:
        folders.append(store.folder)


def rows_of(store: Store) -> pl.DataFrame:
    return Run(store.folder).rows.with_columns(run=pl.lit(str(store.folder)))


def files_among(settings: Mapping[str, object]) -> list[Path]:
    """Find the settings that may name a file which the run reads."""
    values = [each for value in settings.values() for each in (value if isinstance(value, list) else [value])]
    return [Path(value) for value in values if isinstance(value, str | Path) and "\0" not in str(value)]


def _work(study: Study, launcher: Launcher, design: Design, record: Record) -> bool:
    """Do one model's work. Returns False if its engine did not load, and there is another way to run it."""
    try:
        work(design, record, lambda weights: open_model(weights, launcher, study.needs, study.wording))
    except CannotLoad as error:
        log.warning("%s did not load (%s): trying another way", record.model.name, error)
        return False
    finally:
        record.entry["usage"] = asdict(record.usage)
        if isinstance(record.model, EndpointModel) and (served := record.model.served()):
            record.entry["served"] = served
    if any(dataset.suite.by_size for dataset in design.datasets):
        record.entry["parameters"] = record.model.readiness()["parameters"]
    return True
