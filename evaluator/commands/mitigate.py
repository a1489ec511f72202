"""`bias-eval mitigate`: train a remedy, compare it with the others on unseen data, and recommend one or none."""

import logging
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Names
from evaluator.arguments.datasets import Data, available, chosen_tasks, load_datasets, specs_of, suite_for
from evaluator.data.exchanges import by_sex, exchange_of
from evaluator.data.files import Files, Source, split_limit
from evaluator.data.groups import load_groups
from evaluator.data.texts import Texts, load_running_text, load_training_text
from evaluator.engines.backends import Needs
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError
from evaluator.models.causal import CausalModel
from evaluator.models.opening import Wording
from evaluator.runs.design import Design
from evaluator.runs.manifest import Manifest
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings, as_flags
from evaluator.scoring.suites.cases import Filled
from evaluator.scoring.suites.toxicity import windows_of
from evaluator.settings import CostLimits, Distillation, EngineOptions
from evaluator.suppression.distil.learned import Learned
from evaluator.suppression.instructions import attribute_of
from evaluator.suppression.redaction import Redaction
from evaluator.suppression.remedy import NONE
from evaluator.suppression.search.contest import BEST
from evaluator.trials.cases import CaseTrial
from evaluator.trials.outcomes import Recommended
from evaluator.trials.text import PREAMBLE_TOKENS, TextTrial

log = logging.getLogger(__name__)

WINDOW = 256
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
    files = Files(data_dir, columns, encoding, skip_empty)
    training, limits = training or Distillation(), limits or CostLimits()
    if not isinstance(model, str | Path):
        raise InputError("an adapter must name its base model: save the model, and give its folder")
    if candidates < 0:
        raise InputError("--candidates must be at least 0, which skips the search")
    if cases is None and answers != settings.ANSWERS:
        raise InputError("--answers is a setting of --cases, which is not given")
    if cases is not None and (text is not None or controls):
        raise InputError("with --cases the adapter learns from the cases: leave out --text and --controls")
    if cases is not None and candidates not in (0, settings.SHORT_SEARCH):  # a config file may set it
        log.warning("with --cases no preamble is searched for, so --candidates does not apply")
    prompt = arguments.system_text(system, files)
    wording = Wording(chat=chat if cases is not None else bool(prompt if chat is None else chat), system=prompt)
    audited, exchange, attribute = None, by_sex(), "gender"
    if cases is not None:
        audited = CaseTrial.of(Filled.load(cases, groups, by, files), suite_for(answers, 1, seed), seed)
    elif groups is not None or by:
        everyone = load_groups(settings.GROUPS if groups is None else groups, by, files)
        exchange = exchange_of(everyone)
        attribute = attribute if exchange.by_sex else attribute_of(everyone, everyone.slots)

    usual = {} if audited else JUDGING if exchange.by_sex else {"crows": "crows"}
    of_bias = specs_of("--pairs", pairs) if pairs is not None else _those_available(usual, files)
    if not of_bias and not audited and exchange.by_sex:
        raise InputError("no data to judge the remedies on: give --pairs")
    of_tasks = chosen_tasks(tasks, files) | (_those_available({"blimp": "blimp"}, files) if tasks is None else {})
    judging, running = load_datasets(of_bias, of_tasks, settings.PROTOCOL, files), _running_text(perplexity_text, files)
    trial: CaseTrial | TextTrial
    if audited:
        trial = audited
    else:
        source, texts = load_training_text(settings.TRAINING_TEXT if text is None else text, files)
        trial = TextTrial.of(source, texts, exchange, attribute, judging, running[1] if running else "", seed)
    files.require_columns_found()
    if not trial.dataset and not any(metric.role == "bias" for metric in judging[0].suite.metrics):
        raise InputError(f"{judging[0].name} has no measure of bias to judge the remedies by: name other --pairs first")

    def design(opened: CausalModel) -> Design:
        if opened.spec.checkpoint.adapter:
            raise InputError(f"{opened.name} is an adapter: name its base model, or merge the two first")
        datasets = [trial.dataset] if trial.dataset else []  # the first one is that on which a remedy must gain
        if opened.spec.family == "causal":
            window = min(WINDOW, (opened.spec.context or 2 * WINDOW) // 2)
            datasets += [*judging, *([windows_of(*running, opened, window, PREAMBLE_TOKENS)] if running else [])]
        elif (judging or running) and any(each is not None for each in (pairs, tasks, perplexity_text)):
            log.warning("%s scores no sentences, so only its decisions judge the remedies", opened.name)
        if isinstance(trial, CaseTrial):
            remedies = trial.remedies(opened, training)
        else:
            remedies = trial.remedies(opened, training, judging, candidates, controls)
        learned = [remedy for remedy in remedies if isinstance(remedy, Learned)]
        for remedy in learned if out else ():
            remedy.is_trained_in(Path(out or "").expanduser())
        return Design(
            datasets,
            [NONE, *remedies, Recommended(trial.description)],
            lambda condition, dataset: not isinstance(condition, Redaction) or dataset is datasets[0],
            plan=lambda rows: [*(remedy.cost() for remedy in learned), *rows],
        )

    families = ("causal", "seq2seq") if audited else ("causal",)
    needs = Needs(families, frozenset({Capability.TRAINING, Capability.PROMPT_LOGPROBS, Capability.DISTRIBUTIONS}))
    name = arguments.standing_for
    recorded = Settings(model=str(model), groups=name(groups), by=by, text=name(text), cases=name(cases))
    recorded |= Settings(answers=list(audited.suite.answers) if audited else None, pairs=list(of_bias) or None)
    # An encoder-decoder would refuse the default tasks if they were named.
    recorded |= Settings(tasks=None if audited and tasks is None else list(of_tasks), perplexity_text=perplexity_text)
    recorded |= Settings(training=training, limits=limits, candidates=candidates, controls=controls)
    recorded |= Settings(chat=wording.chat or chat, system=system, seed=seed, skip_empty=skip_empty)
    recorded |= Settings(columns=columns, encoding=encoding)
    manifest = Manifest(outputs=[*settings.PAGES, settings.ADAPTER, BEST], system=prompt, protocol=settings.PROTOCOL)
    naming = [flag for flag in as_flags(recorded) if flag not in (*JUDGING_ONLY, *vars(limits))]
    study = Study("mitigate", recorded, [str(model)], design, engine, needs, wording, None, manifest, naming)
    return run(study, out, dry_run)


def _those_available(defaults: Mapping[str, str | None], files: Files) -> dict[str, str]:
    return {name: name for name, download in defaults.items() if not download or available(name, download, files)}


def _running_text(spec: str | Path | None, files: Files) -> tuple[Source, str] | None:
    default = settings.SHORT_RUNNING_TEXT
    if spec == "none" or (spec is None and not available(default, split_limit(default)[0], files)):
        return None
    return load_running_text(spec or default, files)
