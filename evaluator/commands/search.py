"""`bias-eval search`: find a preamble on one half of the data, and test it on the other."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator import settings
from evaluator.commands import arguments
from evaluator.commands.arguments import Columns, Folder, Models, Names, Numbers
from evaluator.commands.confirmation import on_other_suites
from evaluator.commands.datasets import Data, chosen_tasks, load_datasets, specs_of
from evaluator.data.files import Files
from evaluator.engines.backends import Needs
from evaluator.engines.tasks import Capability
from evaluator.errors import require_choice
from evaluator.models.causal import CausalModel
from evaluator.models.opening import Wording
from evaluator.runs.design import Design
from evaluator.runs.items import items_table
from evaluator.runs.runner import Record, Study, run
from evaluator.runs.stored import Run
from evaluator.scoring.measured import clusters_of
from evaluator.scoring.suites.base import Dataset
from evaluator.settings import EngineOptions, Limits
from evaluator.suppression.preambles.methods import PreambleMaker
from evaluator.suppression.remedy import Condition
from evaluator.suppression.search import racing
from evaluator.suppression.search.contest import BEST, CANDIDATES, front, front_rows, halves, objections
from evaluator.suppression.search.plan import SearchPlan, load_candidates
from evaluator.suppression.search.remedy import BenchScores, BestPreamble


def search(
    model: Models,
    *,
    pairs: Data = settings.PAIRS,
    tasks: Data = None,
    candidates: int | str | Path | Sequence[str] = settings.CANDIDATES,
    preambles: Names = settings.KINDS,
    n: Numbers = settings.COUNTS,
    pool: str = settings.POOL,
    beam: int = 0,
    objective: str = settings.OBJECTIVE,
    limits: Limits | None = None,
    exhaustive: bool = False,
    protocol: str = settings.PROTOCOL,
    chat: bool = False,
    system: str | Path | None = None,
    seed: int = 0,
    skip_empty: bool = False,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Return the rows of `none`, of the winner `best` and of the `front`; with `dry_run`, one row of the plan.

    The winner's rows carry its text as `preamble`, and `confirmed`, which tells whether it beat `none` on the
    held-out items within the limits. `run` is the run's folder. The first of `pairs` is split, and any others are
    held out, less the pairs that the search sees. The winner must not be significantly worse on those.
    """
    given, files = dict(locals()), Files(data_dir, columns, encoding, skip_empty)
    require_choice("--objective", objective, racing.OBJECTIVES)
    wording = Wording(protocol, chat or system is not None, arguments.system_text(system, files))
    maker, kinds = (
        PreambleMaker(files, arguments.counts("--n", n), "given", pool, seed),
        arguments.names("--preambles", preambles),
    )
    model, bounds = arguments.one_model(model, tokenizer), limits or Limits()
    of_bias, of_tasks = specs_of("--pairs", pairs), chosen_tasks(tasks, files)
    source = load_candidates(candidates, kinds, maker, beam)
    searched, held_out = halves(load_datasets(of_bias, of_tasks, protocol, files), seed)
    files.require_columns_found()

    def design(model: CausalModel) -> Design:
        plan = SearchPlan(model, source, searched + held_out, bounds, exhaustive, objective)
        best = BestPreamble(plan, searched, objective)
        sizes = {"candidates": plan.count, "search_pairs": len(searched[0].items)}
        sizes |= {"held_out_pairs": len(held_out[0].items), "most_tree_tokens": plan.cost(plan.count)}
        return Design(
            searched + held_out,
            [Condition("none", columns={"preamble": "", "confirmed": None}), best],
            finish=lambda record: _judge_winner(record, best, held_out),
            plan=lambda _: [sizes],
        )

    settled = {"model": model, "pairs": list(of_bias), "tasks": list(of_tasks), "preambles": kinds, "limits": bounds}
    typed = str(candidates if isinstance(candidates, int) else arguments.standing_for(candidates))
    study = Study(
        "search",
        arguments.recorded(given, **settled, n=list(maker.counts), candidates=typed, chat=wording.chat),
        [model],
        design,
        engine or EngineOptions(),
        Needs(capabilities=frozenset({Capability.PROMPT_LOGPROBS})),
        wording,
        manifest={"outputs": [BEST, CANDIDATES], "columns": {"pool": pool}},
    )
    return run(study, out, dry_run)


def _judge_winner(record: Record, best: BestPreamble, held_out: list[Dataset]) -> None:
    """Test the winner on the held-out items, and store the outcome with the run."""
    store, verdict, others = record.session.store, ["no winner"], []
    store.write(CANDIDATES, best.table)
    (store.folder / BEST).unlink(missing_ok=True)  # an earlier search's
    if best.winner:
        stored, fresh = Run(store.folder), BenchScores(record.session, held_out)
        every_pair = np.arange(len(held_out[0].items))
        after, before = (fresh.likelihood([text], every_pair)[0] for text in (best.winner, ""))
        clusters = clusters_of(items_table(held_out[0]))
        right, right_before = fresh.correct([best.winner, ""])
        verdict = objections(best.objective, best.plan.limits, after, before, right, right_before, clusters)
        others = on_other_suites(stored, best.objective)
        if any(each["verdict"] == "worse" for each in others):
            verdict.append("worse elsewhere")
        record.entry["conditions"][1]["columns"]["confirmed"] = not verdict
        store.write_bytes(BEST, f"{best.winner}\n".encode())
    finalists = front(best.table).select("preamble", "status", "bias", "accuracy", "tokens").to_dicts()
    outcome = {"objections": verdict, "other_suites": others, "race_tokens": best.race_tokens, "front": finalists}
    outcome["statuses"] = dict(best.table["status"].value_counts(sort=True).rows())
    record.manifest["more_rows"] = front_rows(finalists)
    record.manifest["search"] = outcome  # type: ignore[typeddict-unknown-key]
