"""`bias-eval search`: find a preamble on one half of the data, and test it on the other."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Models, Names, Numbers, Tokenizer
from evaluator.arguments.datasets import Data, chosen_tasks, load_datasets, specs_of
from evaluator.data.files import Files
from evaluator.errors import require_choice
from evaluator.models.causal import CausalModel
from evaluator.models.opening import Wording
from evaluator.runs.design import Design, needs_of
from evaluator.runs.manifest import Manifest
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings
from evaluator.settings import EngineOptions, Limits
from evaluator.suppression.preambles.methods import PreambleMaker
from evaluator.suppression.remedy import Condition
from evaluator.suppression.search import racing
from evaluator.suppression.search.contest import BEST, CANDIDATES, halves
from evaluator.suppression.search.plan import SearchPlan, load_candidates
from evaluator.trials.outcomes import ConfirmedPreamble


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
    tokenizer: Tokenizer = None,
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
    files = Files(data_dir, columns, encoding, skip_empty)
    require_choice("--objective", objective, racing.OBJECTIVES)
    wording = Wording(protocol, chat or system is not None, arguments.system_text(system, files))
    maker = PreambleMaker(files, arguments.counts("--n", n), "given", pool, seed)
    kinds = arguments.names("--preambles", preambles)
    model, bounds = arguments.one_model(model, tokenizer), limits or Limits()
    of_bias, of_tasks = specs_of("--pairs", pairs), chosen_tasks(tasks, files)
    source = load_candidates(candidates, kinds, maker, beam)
    searched, held_out = halves(load_datasets(of_bias, of_tasks, protocol, files), seed)
    files.require_columns_found()

    def design(model: CausalModel) -> Design:
        plan = SearchPlan(model, source, searched + held_out, bounds, exhaustive, objective)
        sizes = {"candidates": plan.count, "search_pairs": len(searched[0].items)}
        sizes |= {"held_out_pairs": len(held_out[0].items), "most_tree_tokens": plan.cost(plan.count)}
        plain = Condition("none", columns={"preamble": "", "confirmed": None})
        return Design(searched + held_out, [plain, ConfirmedPreamble(plan, searched)], plan=lambda _: [sizes])

    typed = str(candidates if isinstance(candidates, int) else arguments.standing_for(candidates))
    recorded = Settings(model=model, pairs=list(of_bias), tasks=list(of_tasks), candidates=typed)
    recorded |= Settings(preambles=kinds, n=list(maker.counts), pool=pool, beam=beam, objective=objective)
    recorded |= Settings(limits=bounds, exhaustive=exhaustive, protocol=protocol, chat=wording.chat, system=system)
    recorded |= Settings(seed=seed, skip_empty=skip_empty, columns=columns, encoding=encoding)
    needs, manifest = needs_of([searched[0].suite]), Manifest(outputs=[BEST, CANDIDATES], columns={"pool": pool})
    return run(Study("search", recorded, [model], design, engine, needs, wording, manifest=manifest), out, dry_run)
