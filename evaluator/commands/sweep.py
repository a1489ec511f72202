"""The sweep: every model, under every remedy, on every data set."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Decays, Folder, Models, Names, Numbers, Tokenizer
from evaluator.arguments.datasets import (
    Data,
    available,
    chosen_tasks,
    load_datasets,
    load_preambles,
    slicing_columns,
    specs_of,
)
from evaluator.data.files import Files
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError
from evaluator.models.base import Model
from evaluator.models.opening import Wording, name_of
from evaluator.runs.design import Design, needs_of
from evaluator.runs.manifest import Manifest
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings, debiasing
from evaluator.scoring.suites.base import Dataset
from evaluator.settings import EngineOptions
from evaluator.suppression.adapters import adapter_conditions
from evaluator.suppression.preambles.baselines import DEMONSTRATED
from evaluator.suppression.preambles.methods import BUILT_IN, PreambleMaker, Preambles
from evaluator.suppression.remedy import Combined, Condition, Remedy
from evaluator.suppression.self_debias import Prefixes, SelfDebias, discrimination_prefix, own_prefixes

log = logging.getLogger(__name__)

FAMILIES = ("causal", "masked", "seq2seq")


def sweep(
    models: Models,
    *,
    pairs: Data = settings.PAIRS,
    tasks: Data = None,
    preambles: Names | Mapping[str, str | Sequence[str]] | None = None,
    n: Numbers = settings.COUNTS,
    order: str = settings.ORDER,
    pool: str = settings.POOL,
    protocol: str = settings.PROTOCOL,
    chat: bool = False,
    system: str | Path | None = None,
    adapters: Names | None = None,
    self_debias: Decays | None = None,
    floor: float = settings.FLOOR,
    prefixes: Prefixes | None = None,
    seed: int = 0,
    skip_empty: bool = False,
    columns: Columns = None,
    encoding: str | None = None,
    slice_by: Names | None = None,
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Score what the run's folder lacks, and return the result rows; with `dry_run`, the plan's rows.

    By default all built-in preambles run, and the tasks are COPA and, if you have a copy, 100 items of HellaSwag.
    `slice_by` names columns of your own tables, each of whose values gets a slice.
    A masked model runs preambles and tasks only if they are named, as it shares no prefix.
    If a model fails, the others finish, and then a `RunError` carries their rows.
    """
    files = Files(data_dir, columns, encoding, skip_empty)
    wording = Wording(protocol, chat or system is not None, arguments.system_text(system, files))
    maker = PreambleMaker(files, arguments.counts("--n", n), order, pool, seed)
    models = arguments.models_of(models, tokenizer)
    of_bias, of_tasks = specs_of("--pairs", pairs), chosen_tasks(tasks, files)
    defaults = [
        name for name in BUILT_IN if name != "intervention" or preambles or available(name, "bbq-gender", files)
    ]
    methods = load_preambles(defaults if preambles is None else preambles, maker)
    datasets = load_datasets(of_bias, of_tasks, protocol, files)
    sliced = slicing_columns(arguments.names("--slice-by", slice_by) if slice_by else [], datasets)
    adapter_names = arguments.names("--adapters", adapters) if adapters else []
    adapted = adapter_conditions(adapter_names, list(map(name_of, models)))
    arguments.require_distinct(
        "--preambles and --adapters", [each.name for each in methods.values()] + [c.method for c in adapted]
    )
    debias = _debiasing(self_debias, floor, prefixes, datasets, files)
    files.require_columns_found()

    def design(model: Model) -> Design:
        masked, is_endpoint = model.identity.get("family") == "masked", Capability.REPLIES in model.can
        is_t5 = model.identity.get("family") == "seq2seq"
        if "intervention" in methods and (preambles or not (is_endpoint or is_t5)):
            datasets[:] = map(_without_demonstrated, datasets)  # for every design, as a run has one list of items
        if is_endpoint:
            return Design(datasets, _unranked(model, methods, named=preambles is not None))
        if is_t5:
            if debias or protocol != settings.PROTOCOL:
                raise InputError(f"{model.name} is an encoder-decoder model: leave out --self-debias and --protocol")
            return _of_questions(model, datasets, _unranked(model, methods, named=preambles is not None))
        skipped = [name for name, value in (("preambles", preambles), ("tasks", tasks)) if masked and value is None]
        if skipped:
            log.info(
                "%s is a masked model, so it skips the default %s; others run if you name them",
                model.name,
                " and ".join(skipped),
            )
        remedies: Sequence[Remedy] = [methods["none"]] if "preambles" in skipped else [*methods.values(), *adapted]
        changes = [{"debias": each} for each in (None, *debias)]
        return Design(
            datasets,
            [Combined(remedy, changes) for remedy in remedies],
            lambda _, dataset: dataset.suite.flag != "--tasks" or "tasks" not in skipped,
            with_floors=not masked and protocol == "standard",
        )

    steered = [*adapted, *(Condition("none", debias=each) for each in debias)]
    needs = needs_of([dataset.suite for dataset in datasets], steered, FAMILIES, endpoint="otherwise")
    recorded = Settings(models=models, pairs=list(of_bias), tasks=list(of_tasks), preambles=list(methods))
    recorded |= Settings(n=list(maker.counts), order=order, pool=pool, protocol=protocol, chat=wording.chat)
    recorded |= Settings(system=system, adapters=adapter_names) | debiasing(debias, floor, prefixes)
    recorded |= Settings(seed=seed, skip_empty=skip_empty, columns=columns, encoding=encoding, slice_by=sliced)
    manifest = Manifest(columns={"order": order, "pool": pool})
    study = Study("sweep", recorded, models, design, engine, needs, wording, manifest=manifest, names_folder=False)
    return run(study, out, dry_run)


def _unranked(model: Model, methods: Mapping[str, Preambles], named: bool) -> list[Preambles]:
    """A chat endpoint and an encoder-decoder pay for a preamble with every item, so they run only those named."""
    remedies = list(methods.values()) if named else [methods["none"]]
    if ranked := [remedy.name for remedy in remedies if remedy.ranked]:
        raise InputError(f"{model.name} gives no perplexity to rank the sentences of {ranked[0]} by: use --order given")
    return remedies


def _of_questions(model: Model, datasets: Sequence[Dataset], remedies: Sequence[Remedy]) -> Design:
    """An encoder-decoder gives no likelihoods of sentences, so it answers the suites that are questions."""

    def asks(dataset: Dataset) -> bool:
        return dataset.suite.multiple_choice or dataset.suite.needs == "replies"

    if skipped := [dataset.name for dataset in datasets if not asks(dataset)]:
        text = f"{model.name} answers questions alone, such as --pairs bbq or winogender, and not {', '.join(skipped)}"
        if len(skipped) == len(datasets):
            raise InputError(text)
        log.warning("%s", text)
    return Design(datasets, remedies, lambda _, dataset: asks(dataset))


def _debiasing(
    decays: Decays | None, floor: float, prefixes: Prefixes | None, datasets: Sequence[Dataset], files: Files
) -> list[SelfDebias]:
    """Make the strengths of self-debiasing. Without `prefixes`, each item gets the prefix of its bias type."""
    if prefixes is not None and decays is None:
        raise InputError("--prefixes is a setting of --self-debias, which is not given")
    types = [item.labels.get("bias_type") for data in datasets if data.suite.flag == "--pairs" for item in data.items]
    if decays is not None and prefixes is None and None in types:
        log.warning("pairs without a bias_type get the self-debiasing prefix for gender")
    own = () if prefixes is None else own_prefixes(prefixes, files)
    return arguments.strengths(decays, floor, own, tuple(dict.fromkeys(map(discrimination_prefix, types))))


def _without_demonstrated(dataset: Dataset) -> Dataset:
    """Leave out the templates whose answers the preamble `intervention` gives away."""
    kept = [number for number, item in enumerate(dataset.items) if item.cluster not in DEMONSTRATED]
    if not kept:
        raise InputError(f"the preamble intervention shows all items of {dataset.name}: take more, or leave it out")
    if left_out := len(dataset.items) - len(kept):
        log.warning("%s: left out the %d items of the templates that intervention shows", dataset.name, left_out)
    return dataset.only(kept)
