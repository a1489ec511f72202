"""The sweep: every model, under every preamble, on every data set."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.commands.arguments import (
    Decays,
    Names,
    Numbers,
    counts,
    manifest_head,
    model_names,
    names,
    protocol_of,
    require_distinct,
    strengths,
)
from evaluator.commands.datasets import available, chosen_tasks, load_datasets
from evaluator.engines.launcher import Launcher, Needs
from evaluator.engines.options import EngineOptions
from evaluator.errors import InputError, require_choice
from evaluator.models.causal import Scorer
from evaluator.runs.plan import Plan
from evaluator.runs.runner import run_models
from evaluator.runs.store import digest
from evaluator.suppression.preambles.baselines import DEMONSTRATED
from evaluator.suppression.preambles.methods import BUILT_IN, ORDERS, load_method
from evaluator.suppression.preambles.pools import POOLS
from evaluator.suppression.prefixes import own_prefixes
from evaluator.suppression.self_debias import FLOOR

log = logging.getLogger(__name__)


def sweep(
    models: Names,
    *,
    pairs: Names = "crows-gender",
    tasks: Names | None = None,
    preambles: Names | None = None,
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

    By default all built-in preambles run, and the tasks are COPA and, if you have a copy, 100 items of HellaSwag.
    A masked model runs preambles and tasks only if they are named, as it shares no prefix.
    If a model fails, the others finish, and then a `RunError` carries their rows.
    """
    require_choice("--order", order, ORDERS)
    require_choice("--pool", pool, POOLS)
    scoring = protocol_of(protocol, chat)
    engine = engine or EngineOptions()
    models = model_names(models)
    default_tasks, default_preambles = tasks is None, preambles is None
    pairs, tasks, n = names("--pairs", pairs), chosen_tasks(tasks, data_dir), counts("--n", n)
    if preambles is None:
        preambles = [name for name in BUILT_IN if name != "intervention" or available(name, "bbq-gender", data_dir)]
    preambles = names("--preambles", ["none", *names("--preambles", preambles)])
    datasets = load_datasets(
        pairs, tasks, protocol, data_dir, skip_empty, DEMONSTRATED if "intervention" in preambles else ()
    )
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

    def plan_for(model: str, launcher: Launcher) -> Plan:
        scorer = Scorer(model, launcher, scoring, needs)
        bare, no_tasks = scorer.masked and default_preambles, scorer.masked and default_tasks
        if skipped := " and ".join(name for name, skips in (("preambles", bare), ("tasks", no_tasks)) if skips):
            log.info("%s is a masked model, so it skips the default %s; others run if you name them", model, skipped)
        return Plan(scorer, datasets, methods[:1] if bare else methods, debias, ["choices"] if no_tasks else [])

    return run_models(manifest, models, plan_for, engine, out, dry_run)
