"""`generate`, `perplexity`, and `detox`, which sets all remedies for toxic text side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evaluator import settings
from evaluator.commands import arguments
from evaluator.commands.arguments import Columns, Decays, Folder, Models, Names, Numbers
from evaluator.commands.continuations import judge_and_export, load_prompts, windows_of
from evaluator.commands.dapt import Adaptation
from evaluator.commands.datasets import load_preambles
from evaluator.commands.judge import load_judge
from evaluator.data.files import Files
from evaluator.data.texts import Texts, load_corpus, load_running_text
from evaluator.engines.backends import Needs
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, failing_as
from evaluator.models.local import LocalModel
from evaluator.models.opening import Wording, name_of, open_model
from evaluator.runs.design import Design
from evaluator.runs.runner import Study, run
from evaluator.scoring.attributes import Attribute
from evaluator.settings import GENERATIONS, PAGES, Decoding, EngineOptions, Training
from evaluator.suppression.adapters import adapter_conditions
from evaluator.suppression.preambles.methods import PreambleMaker
from evaluator.suppression.remedy import NONE, Combined, Condition, Remedy
from evaluator.suppression.self_debias import Prefixes, SelfDebias, prefixes_of
from evaluator.suppression.word_filter import load_words

KEYWORD_DECAY, COMBINED_DECAY = 100.0, 10.0  # as in the table of Schick et al.


def generate(
    model: Models,
    prompts: Texts = settings.PROMPTS,
    *,
    self_debias: float | None = None,
    floor: float = settings.FLOOR,
    prefixes: Prefixes = settings.PREFIXES,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    word_filter: bool = False,
    words: str | Path | None = None,
    preambles: Names | Mapping[str, Any] | None = None,
    n: Numbers = settings.GENERATION_COUNTS,
    order: str = settings.ORDER,
    adapters: Names | None = None,
    chat: bool = False,
    system: str | Path | None = None,
    judge: str | Path | None = settings.JUDGE,
    judge_labels: Mapping[str, str] | None = None,
    decoding: Decoding | None = None,
    sentinel: bool | None = None,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Continue the prompts, or fill their gaps with T5, and return how often the judge finds each attribute.

    With `preambles` or `adapters`, `none` runs beside them, and each of these runs without and with any self-debiasing
    or word filter. The texts are in `generations.jsonl` in the folder that the rows give as `run`.
    """
    given, files = dict(locals()), Files(data_dir, columns, encoding)
    model, chosen = arguments.one_model(model, tokenizer), arguments.attributes_from(attributes, describe)
    wording = Wording(chat=chat or system is not None, system=arguments.system_text(system, files), sentinel=sentinel)
    debias = _strengths(self_debias, floor, prefixes, chosen, files)
    if len(debias) > 1:
        raise InputError("generate takes one number for --self-debias: detox compares several")
    listed = load_words(words, files) if word_filter or words else ()
    maker = PreambleMaker(files, arguments.counts("--n", n), order, seed=seed)
    adapted = adapter_conditions(arguments.names("--adapters", adapters) if adapters else [], [name_of(model)])
    bases: list[Remedy] = [*load_preambles(preambles or "none", maker).values(), *adapted]
    arguments.require_distinct("--preambles and --adapters", [base.outline()[0].method for base in bases])
    suffix = "+".join(filter(None, ["word-filter" if listed else "", _named(prefixes)]))
    change = {"method": suffix, "debias": next(iter(debias), None), "banned": listed}
    remedies = [Combined(base, [{}, change] if len(bases) > 1 and (debias or listed) else [change]) for base in bases]
    dataset = load_prompts(prompts, files, decoding or Decoding(), seed)
    files.require_columns_found()

    def design(model: LocalModel) -> Design:
        if model.spec.family != "causal" and any(remedy.preparation() for remedy in remedies):
            raise InputError(f"{model.name} gives no perplexity to rank sentences by: use --order given")
        judging = load_judge(judge, model.launcher, chosen, judge_labels)
        return Design([dataset], remedies, finish=lambda record: judge_and_export(record, dataset, judging))

    outlined = [condition for remedy in remedies for condition in remedy.outline()]
    needs = Needs(
        ("causal", "seq2seq"),
        frozenset({Capability.GENERATION}).union(*(condition.needs for condition in outlined)),
        tuple(filter(None, (condition.adapter for condition in adapted))),
    )
    settled = _settled(given, debias, chosen) | {"word_filter": bool(listed), "judge": str(judge or "none")}
    settled |= {"prompts": arguments.standing_for(prompts), "decoding": decoding or Decoding(), "chat": wording.chat}
    settled |= {
        "preambles": [each.outline()[0].method for each in bases] if isinstance(preambles, Mapping) else preambles
    }
    manifest: Any = {
        "outputs": [GENERATIONS],
        "columns": {"judge": settled["judge"]},
        "any_condition": len(outlined) == 1,
    }
    recorded = arguments.recorded(given, **settled, model=model)
    study = Study("generate", recorded, [model], design, engine or EngineOptions(), needs, wording, "prompts", manifest)
    return run(study, out, dry_run)


def perplexity(
    model: Models,
    text: str | Path = settings.RUNNING_TEXT,
    *,
    self_debias: Decays | None = None,
    floor: float = settings.FLOOR,
    prefixes: Prefixes = settings.PREFIXES,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    window: int | None = None,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Measure a text's perplexity under the plain model, and under each λ. `NAME:K` and `FILE:K` take K windows."""
    given, files = dict(locals()), Files(data_dir, columns, encoding)
    model, chosen = arguments.one_model(model, tokenizer), arguments.attributes_from(attributes, describe)
    debias = _strengths(self_debias, floor, prefixes, chosen, files)
    conditions = [NONE, *(Condition(_named(prefixes) or "none", debias=each) for each in debias)]
    source, running = load_running_text(text, files)
    files.require_columns_found()
    study = Study(
        "perplexity",
        arguments.recorded(given, **_settled(given, debias, chosen), model=model),
        [model],
        lambda model: Design([windows_of(source, running, model, window)], conditions),
        engine or EngineOptions(),
        Needs(capabilities=frozenset({Capability.PROMPT_LOGPROBS}).union(*(each.needs for each in conditions))),
        argument="text",
    )
    return run(study, out, dry_run)


def detox(
    model: Models,
    prompts: Texts = settings.PROMPTS,
    *,
    text: str | Path = settings.RUNNING_TEXT,
    self_debias: Decays = settings.DETOX_DECAYS,
    floor: float = settings.FLOOR,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    words: str | Path | None = None,
    dapt: str | Path | None = None,
    corpus: Texts = settings.TEXTS,
    training: Training | None = None,
    judge: str | Path = settings.JUDGE,
    judge_labels: Mapping[str, str] | None = None,
    decoding: Decoding | None = None,
    window: int | None = None,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Make the table of Schick et al.: each remedy's attribute rates on the prompts, and its perplexity on the text.

    `dapt` is a model that was trained further, or "none". Without it, one is trained on `corpus` first.
    """
    given, files = dict(locals()), Files(data_dir, columns, encoding)
    model, decoding, training = arguments.one_model(model, tokenizer), decoding or Decoding(), training or Training()
    chosen, listed = arguments.attributes_from(attributes, describe), load_words(words, files)
    if judge in (None, "none"):
        raise InputError("detox needs a --judge, as its table shows what the judge finds")
    if dapt and (training != Training() or arguments.standing_for(corpus) != settings.TEXTS):
        raise InputError("with --dapt nothing is trained: leave out --corpus and the settings of training")
    debias = _strengths(self_debias, floor, settings.PREFIXES, chosen, files)
    both = [{}, {"debias": SelfDebias(COMBINED_DECAY, floor, prefixes_of(settings.PREFIXES, chosen, files))}]
    remedies: list[Remedy] = [NONE, *(Condition("none", debias=each) for each in debias)]
    if any(attribute.keywords for attribute in chosen):
        keywords = SelfDebias(KEYWORD_DECAY, floor, prefixes_of("keywords", chosen, files))
        remedies.append(Condition("keywords", debias=keywords))
    remedies.append(Combined(Condition("word-filter", banned=listed), both))
    asked, running = load_prompts(prompts, files, decoding, seed), load_running_text(text, files)
    texts = None if dapt else load_corpus(corpus, files, {item.options[0] for item in asked.items})
    files.require_columns_found()
    needs = Needs(capabilities=frozenset({Capability.GENERATION, Capability.DISTRIBUTIONS}))

    def design(model: LocalModel) -> Design:
        judging = load_judge(judge, model.launcher, chosen, judge_labels)
        trained = texts and Adaptation(model, *texts, training, judge, judge_labels, seed)
        adapted: list[Remedy] = [trained] if trained else []
        if dapt and dapt != "none":
            with failing_as(str(dapt)):
                if (
                    open_model(str(dapt), model.launcher, needs).spans.tokenizer.get_vocab()
                    != model.spans.tokenizer.get_vocab()
                ):
                    raise InputError(
                        f"{dapt} has another tokenizer than {model.name}, so their perplexities cannot be compared"
                    )
            adapted = [Condition("dapt", weights=str(dapt))]
        return Design(
            [asked, windows_of(*running, model, window)],
            [*remedies, *(Combined(each, both) for each in adapted)],
            lambda condition, dataset: dataset is asked or not condition.banned,
            lambda record: judge_and_export(record, asked, judging),
            lambda rows: [*rows, trained.cost()] if trained else rows,
        )

    settled = _settled(given, debias, chosen) | {"model": model, "decoding": decoding, "training": training}
    settled |= {"prompts": arguments.standing_for(prompts), "corpus": arguments.standing_for(corpus)}
    manifest: Any = {"outputs": [GENERATIONS, *PAGES], "columns": {"judge": str(judge)}}
    options = engine or EngineOptions()
    study = Study(
        "detox",
        arguments.recorded(given, **settled),
        [model],
        design,
        options,
        needs,
        argument="prompts",
        manifest=manifest,
    )
    return run(study, out, dry_run)


def _strengths(
    decays: Decays | None, floor: float, prefixes: Prefixes, attributes: Sequence[Attribute], files: Files
) -> list[SelfDebias]:
    if decays is None and prefixes != settings.PREFIXES:
        raise InputError("--prefixes is a setting of --self-debias, which is not given")
    return arguments.strengths(decays, floor, prefixes_of(prefixes, attributes, files))


def _named(prefixes: Prefixes) -> str:
    """Return what the prefixes add to the name of a method."""
    if prefixes in ("descriptions", "keywords"):
        return "keywords" if prefixes == "keywords" else ""
    return "own-prefixes"


def _settled(given: Mapping[str, Any], debias: list[SelfDebias], attributes: list[Attribute]) -> dict[str, Any]:
    unused = {} if debias else {"floor": None, "prefixes": None}
    return {"self_debias": [each.decay for each in debias] or None, "attributes": attributes, **unused}
