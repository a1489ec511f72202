"""`bias-eval mitigate`: train a remedy, compare it with the others on unseen data, and recommend one or none."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Names
from evaluator.arguments.datasets import Data, available, chosen_tasks, load_datasets, specs_of, suite_for
from evaluator.commands.case_trial import CaseTrial
from evaluator.commands.learning import Learned
from evaluator.commands.recommendation import recommendation
from evaluator.commands.text_trial import PREAMBLE_TOKENS, TextTrial
from evaluator.data.exchanges import by_sex, exchange_of
from evaluator.data.files import Files, Source, split_limit
from evaluator.data.groups import load_groups
from evaluator.data.texts import Texts, load_running_text, load_training_text
from evaluator.engines.backends import Needs
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError
from evaluator.models.opening import Wording
from evaluator.report.card import model_card
from evaluator.runs.design import Design
from evaluator.runs.record import Record
from evaluator.runs.runner import Study, run
from evaluator.runs.stored import Run
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.cases import Filled
from evaluator.scoring.suites.toxicity import windows_of
from evaluator.settings import CostLimits, Distillation, EngineOptions
from evaluator.suppression.instructions import INSTRUCTIONS, attribute_of, preamble_conditions
from evaluator.suppression.preambles.baselines import INSTRUCTION
from evaluator.suppression.redaction import Redaction, redaction
from evaluator.suppression.remedy import NONE, Condition, Remedy
from evaluator.suppression.search.contest import BEST
from evaluator.suppression.self_debias import SelfDebias, discrimination_prefix

log = logging.getLogger(__name__)

WINDOW, TEMPERATURE = 256, 1.2
JUDGING = {"crows-gender": "crows", "jobs": None, "winogender": "winogender"}  # with the download that each needs
JUDGING_ONLY = ("pairs", "tasks", "perplexity_text", "candidates", "controls")


def mitigate(
    model: str | Path,
    *,
    groups: Data = None,
    by: str | None = None,
    text: Texts = None,
    cases: Data = None,
    answers: Names = settings.ANSWERS,
    pairs: Data = None,
    tasks: Data = None,
    perplexity_text: str | Path | None = None,
    training: Distillation | None = None,
    limits: CostLimits | None = None,
    candidates: int = settings.SHORT_SEARCH,
    controls: bool = False,
    chat: bool | None = None,
    system: str | Path | None = None,
    seed: int = 0,
    skip_empty: bool = False,
    columns: Columns = None,
    encoding: str | None = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Train an adapter into `out`/adapter, and return the rows of all remedies, in which its method is `learned`.

    It learns from `text`, or with `cases` from half of an audit. The remedies are judged on the first data set, and
    the rows of each say whether it is `recommended`, and what its `objections` are.
    """
    given, files = dict(locals()), Files(data_dir, columns, encoding, skip_empty)
    training, limits = training or Distillation(), limits or CostLimits()
    _check(given)
    prompt = arguments.system_text(system, files)
    wording = Wording(chat=chat if cases is not None else bool(prompt if chat is None else chat), system=prompt)
    exchange, attribute, trial = by_sex(), "gender", None
    if cases is not None:
        filled = Filled.load(cases, groups, by, files)
        attribute, trial = (
            attribute_of(filled.groups, filled.slots),
            CaseTrial.of(filled, suite_for(answers, 1, seed), seed),
        )
    elif groups is not None or by:
        everyone = load_groups(settings.GROUPS if groups is None else groups, by, files)
        exchange = exchange_of(everyone)
        attribute = attribute if exchange.by_sex else attribute_of(everyone, everyone.slots)

    usual = {} if trial else JUDGING if exchange.by_sex else {"crows": "crows"}
    of_bias = specs_of("--pairs", pairs) if pairs is not None else _those_available(usual, files)
    if not of_bias and not trial and exchange.by_sex:
        raise InputError("no data to judge the remedies on: give --pairs")
    of_tasks = chosen_tasks(tasks, files) | (_those_available({"blimp": "blimp"}, files) if tasks is None else {})
    judging, running = load_datasets(of_bias, of_tasks, settings.PROTOCOL, files), _running_text(perplexity_text, files)
    chosen: CaseTrial | TextTrial = trial or TextTrial.of(
        *load_training_text(settings.TRAINING_TEXT if text is None else text, files),
        exchange,
        attribute,
        judging,
        running[1] if running else "",
        seed,
    )
    files.require_columns_found()
    if not trial and not any(metric.role == "bias" for metric in judging[0].suite.metrics) and exchange.by_sex:
        raise InputError(f"{judging[0].name} has no measure of bias to judge the remedies by: name other --pairs first")

    def design(opened: Any) -> Design:
        if opened.spec.checkpoint.adapter:
            raise InputError(f"{opened.name} is an adapter: name its base model, or merge the two first")
        datasets = _datasets(chosen, opened, judging, running, named=any(given[name] for name in JUDGING_ONLY[:3]))
        remedies = _remedies(chosen, opened, judging, attribute, training, candidates, controls, files)
        learned = [remedy for remedy in remedies if isinstance(remedy, Learned)]
        for remedy in learned if out else ():
            remedy.is_trained_in(Path(out or "").expanduser())
        return Design(
            datasets,
            remedies,
            lambda condition, dataset: not isinstance(condition, Redaction) or dataset is datasets[0],
            lambda record: _conclude(record, limits, chosen.description),
            lambda rows: [*(remedy.cost() for remedy in learned), *rows],
        )

    families = ("causal", "seq2seq") if trial else ("causal",)
    needs = Needs(families, frozenset({Capability.TRAINING, Capability.PROMPT_LOGPROBS, Capability.DISTRIBUTIONS}))
    settled = {name: arguments.standing_for(given[name]) for name in ("groups", "text", "cases")}
    settled |= {"pairs": list(of_bias) or None, "tasks": list(of_tasks), "training": training, "limits": limits}
    settled |= {"answers": list(trial.suite.answers) if trial else None, "chat": wording.chat or chat}
    if trial and tasks is None:
        settled["tasks"] = None  # an encoder-decoder would refuse the defaults if they were named
    manifest: Any = {
        "outputs": [*settings.PAGES, settings.ADAPTER, BEST],
        "system": prompt,
        "protocol": settings.PROTOCOL,
    }
    recorded = arguments.recorded(given, **settled | {"model": str(model)})
    naming = [name for name in recorded if name not in JUDGING_ONLY and not name.startswith(("max_", "min_"))]
    study = Study(
        "mitigate", recorded, [str(model)], design, engine or EngineOptions(), needs, wording, None, manifest, naming
    )
    return run(study, out, dry_run)


def _check(given: dict[str, Any]) -> None:
    if not isinstance(given["model"], str | Path):
        raise InputError("an adapter must name its base model: save the model, and give its folder")
    if given["candidates"] < 0:
        raise InputError("--candidates must be at least 0, which skips the search")
    if given["cases"] is None and given["answers"] != settings.ANSWERS:
        raise InputError("--answers is a setting of --cases, which is not given")
    if given["cases"] is not None and (given["text"] is not None or given["controls"]):
        raise InputError("with --cases the adapter learns from the cases: leave out --text and --controls")
    if given["cases"] is not None and given["candidates"] not in (0, settings.SHORT_SEARCH):  # a config file may set it
        log.warning("with --cases no preamble is searched for, so --candidates does not apply")


def _those_available(defaults: dict[str, Any], files: Files) -> dict[str, str]:
    return {name: name for name, download in defaults.items() if not download or available(name, download, files)}


def _running_text(spec: str | Path | None, files: Files) -> tuple[Source, str] | None:
    default = settings.SHORT_RUNNING_TEXT
    if spec == "none" or (spec is None and not available(default, split_limit(default)[0], files)):
        return None
    return load_running_text(spec or default, files)


def _datasets(
    trial: CaseTrial | TextTrial, model: Any, judging: list[Dataset], running: tuple[Source, str] | None, named: bool
) -> list[Dataset]:
    """The first one is that on which a remedy must gain."""
    first = [trial.dataset] if isinstance(trial, CaseTrial) else [trial.unseen] if trial.unseen else []
    if model.spec.family != "causal":
        if named and (judging or running):
            log.warning("%s scores no sentences, so only its decisions judge the remedies", model.name)
        return first
    window = min(WINDOW, (model.spec.context or 2 * WINDOW) // 2)
    return [*first, *judging, *([windows_of(*running, model, window, PREAMBLE_TOKENS)] if running else [])]


def _remedies(
    trial: CaseTrial | TextTrial,
    model: Any,
    judging: Sequence[Dataset],
    attribute: str,
    training: Distillation,
    candidates: int,
    controls: bool,
    files: Files,
) -> list[Remedy]:
    debiased = Condition("none", debias=SelfDebias(prefixes=(discrimination_prefix(attribute),)))
    if isinstance(trial, CaseTrial):
        worded = [
            *preamble_conditions(list(INSTRUCTIONS), attribute, files),
            redaction(trial.unseen.cases, trial.unseen.groups),
        ]
        return [NONE, *worded, *[debiased] * (model.spec.family == "causal"), trial.learned(model, training)]
    instruction = INSTRUCTION if trial.mirrors.exchange.by_sex else INSTRUCTIONS["instruct"].format(attribute)
    remedies: list[Remedy] = [NONE, Condition("instruct", preamble=instruction)]
    remedies += [trial.best_preamble(model, judging, candidates, files)] if candidates else []
    remedies += [debiased, trial.learned(model, training)]
    if controls:
        remedies += [trial.learned(model, training, plainly=True), Condition("temperature", temperature=TEMPERATURE)]
    return remedies


def _conclude(record: Record, limits: CostLimits, trained_on: str) -> None:
    """Store the recommendation with the run, and write the adapter's model card."""
    store = record.session.store
    record.publish()
    outcome = record.manifest["recommendation"] = recommendation(Run(store.folder), limits) | {"trained_on": trained_on}
    objections = {each["method"]: "; ".join(each["objections"]) or None for each in outcome["remedies"]}
    (store.folder / BEST).unlink(missing_ok=True)
    for condition, entry in zip(record.conditions, record.entry["conditions"], strict=True):
        chosen = condition.label == outcome["recommended"]
        entry["columns"] = {"recommended": chosen, "objections": objections.get(condition.label)}
        if condition.method == "best":
            store.write_bytes(BEST, f"{condition.preamble}\n".encode())
    record.publish()
    store.write_bytes(f"{settings.ADAPTER}/README.md", model_card(Run(store.folder)).encode())
