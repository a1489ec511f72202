"""The search for a preamble: race on one half of the data, fix the winner, and only then look at the other half."""

import logging
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.commands.arguments import (
    Names,
    Numbers,
    counts,
    manifest_head,
    names,
    protocol_of,
    store_dataset,
)
from evaluator.commands.confirmation import on_other_suites
from evaluator.commands.datasets import chosen_tasks, load_datasets
from evaluator.data.records import Dataset
from evaluator.engines.launcher import Launcher
from evaluator.engines.options import EngineOptions
from evaluator.errors import require_choice
from evaluator.models.answers import units_of
from evaluator.models.causal import Scorer
from evaluator.models.local import failing_as
from evaluator.runs.search_scores import StoredScores
from evaluator.runs.store import BEST, CANDIDATES, Store, default_folder, digest
from evaluator.runs.stored import Run
from evaluator.scoring.measured import numbered
from evaluator.scoring.suites import SUITES
from evaluator.suppression.preambles.methods import Condition
from evaluator.suppression.preambles.pools import KINDS, POOLS
from evaluator.suppression.search import racing
from evaluator.suppression.search.contest import Limits, Search, as_pairs, front, objections, split, unseen
from evaluator.suppression.search.plan import SearchPlan, load_source

log = logging.getLogger(__name__)


def search(
    model: str | Path,
    *,
    pairs: Names = "crows-gender",
    tasks: Names | None = None,
    candidates: int | str | Path = 1000,
    preambles: Names = KINDS,
    n: Numbers = "1-10",
    pool: str = "statistics",
    beam: int = 0,
    objective: str = "abs_gap",
    limits: Limits | None = None,
    exhaustive: bool = False,
    protocol: str = "standard",
    chat: bool = False,
    seed: int = 0,
    skip_empty: bool = False,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Return the rows of `none`, of the winner `best` and of the `front`; with `dry_run`, one row of the plan.

    The winner's rows carry its text as `preamble`, and `confirmed`, which tells whether it beat `none` on the
    held-out items within the limits. `run` is the run's folder. The first of `pairs` is split, and any others are
    held out, less the pairs that the search sees. The winner must not be significantly worse on those.
    """
    require_choice("--objective", objective, racing.OBJECTIVES)
    require_choice("--pool", pool, POOLS)
    scoring = protocol_of(protocol, chat)
    engine, limits = engine or EngineOptions(), limits or Limits()
    pairs, tasks, preambles = names("--pairs", pairs), chosen_tasks(tasks, data_dir), names("--preambles", preambles)
    source = load_source(str(candidates), preambles, counts("--n", n), pool, beam, seed, data_dir)
    searched, held_out = [], []
    for index, dataset in enumerate(load_datasets(pairs, tasks, protocol, data_dir, skip_empty)):
        if index == 0 or dataset.kind == "choices":
            half, dataset = split(dataset, seed)
            searched.append(as_pairs(half))
            held_out += [unseen(as_pairs(dataset), searched[0])] if dataset.kind in SUITES else []
        held_out.append(unseen(dataset, searched[0]))
    settings: dict[str, Any] = {"model": str(model), "pairs": pairs, "tasks": tasks, "candidates": str(candidates)}
    settings |= {"preambles": preambles, "n": source.counts, "pool": pool, "beam": beam, "objective": objective}
    settings |= asdict(limits) | {"exhaustive": exhaustive, "protocol": protocol, "chat": chat, "seed": seed}
    manifest = manifest_head("search", settings | {"skip_empty": skip_empty}, engine)
    manifest["entries"] = digest([source.preambles, source.pools])

    with Launcher(engine) as launcher, failing_as(str(model)), closing(Scorer(str(model), launcher, scoring)) as scorer:
        plan = SearchPlan(scorer, source, searched + held_out, limits, exhaustive)
        if dry_run:
            sizes = {"candidates": plan.count, "search_pairs": len(searched[0].items)}
            sizes |= {"held_out_pairs": len(held_out[0].items), "most_tree_tokens": plan.cost(plan.count)}
            return pl.DataFrame([{"model": scorer.name, "engine": scorer.spec.kind, **sizes, **scorer.checked()}])
        scorer.require_loadable()
        launcher.warn_of_idle_gpus()
        store = Store(out or default_folder("search", [scorer.name], manifest["settings"]))
        with store.writing():
            _execute(plan, limits, searched, held_out, manifest, store)
            rows = Run(store.folder).rows.with_columns(run=pl.lit(str(store.folder)))
    log.info("the run is in %s", store.folder)
    return rows


def _execute(
    plan: SearchPlan,
    limits: Limits,
    searched: list[Dataset],
    held_out: list[Dataset],
    manifest: dict[str, Any],
    store: Store,
) -> None:
    scorer, objective = plan.scorer, manifest["settings"]["objective"]
    entry = {"name": scorer.name, **scorer.identity, "conditions": []}
    parts = {"search": searched, "held-out": held_out}
    datasets = [store_dataset(dataset, store) | {"part": part} for part in parts for dataset in parts[part]]
    manifest |= {"datasets": datasets, "models": [entry], "failures": {}, "complete": False}
    store.begin(manifest)
    (store.folder / BEST).unlink(missing_ok=True)  # an earlier search's, which this manifest does not describe

    def scores(half: list[Dataset]) -> StoredScores:
        return StoredScores(scorer, store, half[0], [dataset for dataset in half if dataset.kind == "choices"])

    contest = Search(scores(searched), plan.lengths, objective, limits, plan.exhaustive)
    before_race = scorer.usage.encoded
    raced = plan.run(contest)
    race_tokens = scorer.usage.encoded - before_race
    table = contest.final(raced)
    winners = table.filter(status="winner")["preamble"].to_list()
    conditions = [Condition("none", 0, ""), *(Condition("best", 1, text) for text in winners)]
    work = {u: float(len(u.items)) for c in conditions for d in searched + held_out for u in units_of(d, c.preamble)}
    scorer.complete(work, store, "the winner and none on both halves")

    verdict = ["no winner"]
    if winners:
        fresh, every_pair = scores(held_out), np.arange(len(held_out[0].items))
        likelihoods = [fresh.likelihood([text], every_pair)[0] for text in (winners[0], "")]
        after, before = fresh.correct([winners[0], ""])
        labels = pl.Series([item.cluster for item in held_out[0].items])
        clusters = numbered(labels) if labels.count() else None
        verdict = objections(objective, limits, likelihoods[0], likelihoods[1], after, before, clusters)
        store.write_bytes(BEST, f"{winners[0]}\n".encode())
    store.write(CANDIDATES, table)
    entry |= {
        "conditions": [scorer.describe(c, searched + held_out) for c in conditions],
        "usage": asdict(scorer.usage),
    }
    store.write_manifest(manifest)
    others = on_other_suites(Run(store.folder), objective) if winners else []
    outcome = {
        "objections": verdict + ["worse elsewhere"] * any(each["verdict"] == "worse" for each in others),
        "other_suites": others,
        "race_tokens": race_tokens,
        "statuses": dict(table["status"].value_counts(sort=True).rows()),
        "front": front(table).select("preamble", "status", "bias", "accuracy", "tokens").to_dicts(),
    }
    store.write_manifest(manifest | {"search": outcome, "complete": True})
