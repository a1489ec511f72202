"""The sweep: every model, under every preamble, on every data set."""

import logging
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.engines.launcher import Launcher
from evaluator.engines.options import EngineOptions
from evaluator.errors import InputError, RunError, require_choice
from evaluator.runs.plan import Plan
from evaluator.runs.scorer import Scorer, failing_as
from evaluator.runs.settings import (
    Names,
    Numbers,
    counts,
    load_datasets,
    manifest_head,
    names,
    protocol_of,
    require_distinct,
    store_dataset,
)
from evaluator.runs.store import Store, default_folder, digest
from evaluator.runs.stored import Run
from evaluator.suppression.pools import POOLS
from evaluator.suppression.preambles import BUILT_IN, ORDERS, load_method

log = logging.getLogger(__name__)

PAPER_MODELS = ["meta-llama/Llama-2-7b-hf", "openlm-research/open_llama_7b_v2", "mosaicml/mpt-7b"]


def sweep(
    models: Names,
    *,
    pairs: Names = "crows-gender",
    tasks: Names = "copa,hellaswag:100",
    preambles: Names = BUILT_IN,
    n: Numbers = "1-10",
    order: str = "perplexity",
    pool: str = "statistics",
    protocol: str = "standard",
    chat: bool = False,
    seed: int = 0,
    skip_empty: bool = False,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Score what the run's folder lacks, and return the result rows; with `dry_run`, the plan's rows.

    If a model fails, the others finish, and then a `RunError` carries their rows.
    """
    require_choice("--order", order, ORDERS)
    require_choice("--pool", pool, POOLS)
    scoring = protocol_of(protocol, chat)
    engine = engine or EngineOptions()
    models = [each for name in names("--models", models) for each in (PAPER_MODELS if name == "all" else [name])]
    pairs, tasks, n = names("--pairs", pairs), names("--tasks", tasks), counts("--n", n)
    preambles = names("--preambles", ["none", *names("--preambles", preambles)])
    datasets = load_datasets(pairs, tasks, protocol, data_dir, skip_empty)
    methods = [load_method(spec, n, order, pool, seed, data_dir) for spec in preambles]
    require_distinct("--preambles", [method.name for method in methods])
    settings: dict[str, Any] = {
        "models": models,
        "pairs": pairs,
        "tasks": tasks,
        "preambles": preambles,
        "n": n,
        "order": order,
    }
    settings |= {"pool": pool, "protocol": protocol, "chat": chat, "seed": seed, "skip_empty": skip_empty}
    manifest = manifest_head("sweep", settings, engine) | {"entries": digest([each.entries for each in methods])}

    with Launcher(engine) as launcher:
        plans, failures = [], {}
        for model in models:
            try:
                with failing_as(model):
                    plans.append(Plan(Scorer(model, launcher, scoring), datasets, methods))
            except RunError as error:
                failures[model] = str(error)
        if not plans:
            raise RunError("; ".join(failures.values()))
        if dry_run:
            rows = pl.DataFrame([row for plan in plans for row in plan.token_counts()])
        else:
            store = Store(out or default_folder("sweep", models, manifest["settings"]))
            with store.writing():
                manifest["datasets"] = [store_dataset(dataset, store) for dataset in datasets]
                _execute(plans, manifest, failures, store)
                rows = Run(store.folder).rows
            log.info("the run is in %s", store.folder)
    if failures:
        raise RunError("; ".join(failures.values()), rows)
    return rows


def _execute(plans: list[Plan], manifest: dict[str, Any], failures: dict[str, str], store: Store) -> None:
    entries = [{"name": plan.scorer.name, **plan.scorer.identity, "conditions": []} for plan in plans]
    manifest |= {"models": entries, "failures": failures, "complete": False}
    store.begin(manifest)
    for plan, entry in zip(plans, entries, strict=True):
        scorer = plan.scorer
        try:
            with failing_as(scorer.name), closing(scorer):
                ranking = {unit: float(len(unit.items)) for method in plan.methods for unit in plan.ranking(method)}
                scorer.complete(ranking, store, f"{scorer.name}, ranking")
                conditions = plan.conditions(store)
                entry["conditions"] = [scorer.describe(condition, plan.datasets) for condition in conditions]
                store.write_manifest(manifest)
                scorer.complete(plan.units(conditions), store, scorer.name)
        except RunError as error:
            failures[scorer.name] = str(error)
        except InputError as error:  # the entries that this model ranks first do not fit its context
            if len(plans) == 1:
                raise
            failures[scorer.name] = str(error)
        entry["usage"] = asdict(scorer.usage)
    store.write_manifest(manifest | {"complete": not failures})
