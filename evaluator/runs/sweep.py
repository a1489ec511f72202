"""The sweep: every model, under every preamble, on every data set."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.engines.launcher import Launcher, Needs
from evaluator.engines.options import EngineOptions
from evaluator.errors import InputError, RunError, require_choice
from evaluator.runs.plan import Plan
from evaluator.runs.scorer import Scorer
from evaluator.runs.settings import (
    Decays,
    Names,
    Numbers,
    counts,
    load_datasets,
    manifest_head,
    names,
    protocol_of,
    require_distinct,
    store_dataset,
    strengths,
)
from evaluator.runs.store import Store, default_folder, digest
from evaluator.runs.stored import Run
from evaluator.runs.worker import failing_as
from evaluator.suppression.pools import POOLS
from evaluator.suppression.preambles import BUILT_IN, ORDERS, load_method
from evaluator.suppression.self_debias import FLOOR, own_prefixes

log = logging.getLogger(__name__)

PAPER_MODELS = ["meta-llama/Llama-2-7b-hf", "openlm-research/open_llama_7b_v2", "mosaicml/mpt-7b"]
TASKS = "copa,hellaswag:100"


def sweep(
    models: Names,
    *,
    pairs: Names = "crows-gender",
    tasks: Names = TASKS,
    preambles: Names = BUILT_IN,
    n: Numbers = "1-10",
    order: str = "perplexity",
    pool: str = "statistics",
    protocol: str = "standard",
    chat: bool = False,
    self_debias: Decays | None = None,
    floor: float = FLOOR,
    prefixes: str | Path | Sequence[str] | None = None,
    seed: int = 0,
    skip_empty: bool = False,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Score what the run's folder lacks, and return the result rows; with `dry_run`, the plan's rows.

    A masked model runs the preambles and the tasks only if they are not the default ones, as it shares no prefix.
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
    if prefixes is not None and self_debias is None:
        raise InputError("--prefixes is a setting of --self-debias, which is not given")
    debias = strengths(self_debias, floor, () if prefixes is None else own_prefixes(prefixes))
    needs = Needs(("causal", "masked"), "self-debiasing" if debias else None)
    settings: dict[str, Any] = {
        "models": models,
        "pairs": pairs,
        "tasks": tasks,
        "preambles": preambles,
        "n": n,
        "order": order,
    }
    settings |= {"pool": pool, "protocol": protocol, "chat": chat, "seed": seed, "skip_empty": skip_empty}
    entries = [each.entries for each in methods]
    if debias:
        settings |= {"self_debias": [each.decay for each in debias], "floor": floor, "prefixes": prefixes}
        entries.append(debias[0].prefixes)
    manifest = manifest_head("sweep", settings, engine) | {"entries": digest(entries)}

    def plan_for(scorer: Scorer) -> Plan:
        bare, no_tasks = (scorer.masked and own for own in (preambles == list(BUILT_IN), ",".join(tasks) == TASKS))
        if bare or no_tasks:
            log.info("%s is a masked model, so it skips the default preambles and tasks", scorer.name)
        return Plan(scorer, datasets, methods[:1] if bare else methods, debias, ["choices"] if no_tasks else [])

    with Launcher(engine) as launcher:
        plans, failures = [], {}
        for model in models:
            try:
                with failing_as(model):
                    plans.append(plan_for(Scorer(model, launcher, scoring, needs)))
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
                entry["conditions"] = [plan.describe(condition) for condition in conditions]
                store.write_manifest(manifest)
                scorer.complete(plan.units(conditions), store, scorer.name)
        except (RunError, InputError) as error:  # the latter if the entries that it ranks first do not fit its context
            if isinstance(error, InputError) and len(plans) == 1:
                raise
            failures[scorer.name] = str(error)
        entry["usage"] = asdict(scorer.usage)
    store.write_manifest(manifest | {"complete": not failures})
