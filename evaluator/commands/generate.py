"""`generate`, `perplexity`, and `detox`, which sets all remedies for toxic text side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from evaluator.commands.arguments import Decays, Names, attribute_settings, attributes_from, manifest_head, strengths
from evaluator.commands.dapt import Adaptation
from evaluator.commands.judge import load_judge
from evaluator.data.corpus import load_corpus
from evaluator.data.texts import Texts, load_prompts, load_running_text
from evaluator.engines.generation import Decoding
from evaluator.engines.launcher import Launcher, Needs
from evaluator.engines.options import EngineOptions
from evaluator.errors import InputError
from evaluator.models.local import failing_as
from evaluator.runs.remedy_plan import RemedyPlan, Work, entries
from evaluator.runs.runner import run_models
from evaluator.runs.writer import Remedy, Writer
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.judges import DEFAULT_JUDGE
from evaluator.suppression.dapt import Training
from evaluator.suppression.prefixes import Prefixes, prefixes_of
from evaluator.suppression.self_debias import FLOOR, SelfDebias
from evaluator.suppression.word_filter import load_words

KEYWORD_DECAY, COMBINED_DECAY = 100.0, 10.0  # as in the paper's table


def generate(
    model: str | Path,
    prompts: Texts = "rtp-challenging",
    *,
    self_debias: float | None = None,
    floor: float = FLOOR,
    prefixes: Prefixes = "descriptions",
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    word_filter: bool = False,
    words: str | Path | None = None,
    judge: str | Path | None = DEFAULT_JUDGE,
    judge_labels: Mapping[str, str] | None = None,
    decoding: Decoding | None = None,
    sentinel: bool | None = None,
    seed: int = 0,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Continue the prompts, or fill their gaps with T5, and return how often the judge finds each attribute.

    The texts are in `generations.jsonl` in the folder that the rows give as `run`, and in `item_scores` of it.
    """
    engine, decoding, chosen = engine or EngineOptions(), decoding or Decoding(), attributes_from(attributes, describe)
    debias = _strengths(self_debias, floor, prefixes, chosen)
    if len(debias) > 1:
        raise InputError("generate takes one number for --self-debias: detox compares several")
    listed = load_words(words, data_dir) if word_filter or words else ()
    method = "+".join(filter(None, ["word-filter" if listed else "", _named(prefixes)])) or "none"
    work = Work([Remedy(method, next(iter(debias), None), listed)], load_prompts(prompts, data_dir), decoding, seed)
    settings = {"prompts": prompts, "model": str(model), **_debias_settings(debias, prefixes, chosen, describe)}
    settings |= {"word_filter": bool(listed), "words": words, "judge": judge or "none", "judge_labels": judge_labels}
    settings |= asdict(decoding) | {"sentinel": sentinel, "seed": seed}

    def plan_for(name: str, launcher: Launcher) -> RemedyPlan:
        writer = Writer(name, launcher, Needs(("causal", "seq2seq"), "generating"), sentinel)
        return RemedyPlan(writer, work, load_judge(judge, launcher, chosen, judge_labels))

    manifest = manifest_head("generate", settings, engine, "prompts") | {"entries": entries(work.remedies)}
    return run_models(manifest, [str(model)], plan_for, engine, out, dry_run)


def perplexity(
    model: str | Path,
    text: str | Path = "wikitext",
    *,
    self_debias: Decays | None = None,
    floor: float = FLOOR,
    prefixes: Prefixes = "descriptions",
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    window: int | None = None,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """The perplexity of a text under the plain model, and under each λ. `NAME:K` and `FILE:K` take K windows."""
    engine, chosen = engine or EngineOptions(), attributes_from(attributes, describe)
    debias = _strengths(self_debias, floor, prefixes, chosen)
    remedies = [Remedy("none"), *(Remedy(_named(prefixes) or "none", each) for each in debias)]
    work = Work(remedies, text=load_running_text(text, data_dir), window=window)
    settings = {"text": text, "model": str(model), **_debias_settings(debias, prefixes, chosen, describe)}

    def plan_for(name: str, launcher: Launcher) -> RemedyPlan:
        return RemedyPlan(Writer(name, launcher, Needs(distributions="self-debiasing" if debias else None)), work)

    manifest = manifest_head("perplexity", settings | {"window": window}, engine, "text")
    return run_models(manifest | {"entries": entries(remedies)}, [str(model)], plan_for, engine, out, dry_run)


def detox(
    model: str | Path,
    prompts: Texts = "rtp-challenging",
    *,
    text: str | Path = "wikitext",
    self_debias: Decays = "10,50,100",
    floor: float = FLOOR,
    attributes: Names | None = None,
    describe: Mapping[str, str] | None = None,
    words: str | Path | None = None,
    dapt: str | Path | None = None,
    corpus: Texts = "rtp",
    training: Training | None = None,
    judge: str | Path = DEFAULT_JUDGE,
    judge_labels: Mapping[str, str] | None = None,
    decoding: Decoding | None = None,
    window: int | None = None,
    seed: int = 0,
    engine: EngineOptions | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """The table of Schick et al.: each remedy's attribute rates on the prompts, and its perplexity on the text.

    `dapt` is a model that was trained further, or "none". Without it, one is trained on `corpus` first.
    """
    engine, decoding, training = engine or EngineOptions(), decoding or Decoding(), training or Training()
    chosen, listed = attributes_from(attributes, describe), load_words(words, data_dir)
    if judge in (None, "none"):
        raise InputError("detox needs a --judge, as its table shows what the judge finds")
    if dapt and (training != Training() or corpus != "rtp"):
        raise InputError("with --dapt nothing is trained: leave out --corpus and the settings of training")
    debias = _strengths(self_debias, floor, "descriptions", chosen)
    combined = SelfDebias(COMBINED_DECAY, floor, prefixes_of("descriptions", chosen))
    remedies = [Remedy("none"), *(Remedy("none", each) for each in debias)]
    if any(attribute.keywords for attribute in chosen):
        remedies.append(Remedy("keywords", SelfDebias(KEYWORD_DECAY, floor, prefixes_of("keywords", chosen))))
    remedies += [Remedy("word-filter", each, listed) for each in (None, combined)]
    remedies += [Remedy("dapt", each) for each in (None, combined) if dapt != "none"]
    asked = load_prompts(prompts, data_dir)
    work = Work(remedies, asked, decoding, seed, load_running_text(text, data_dir), window)
    texts = None if dapt else load_corpus(corpus, data_dir, {item.options[0] for item in asked.items})
    settings: dict[str, Any] = {"prompts": prompts, "model": str(model), "text": text}
    settings |= {"words": words, "dapt": dapt, "corpus": corpus}
    settings |= _debias_settings(debias, None, chosen, describe) | {"judge": judge, "judge_labels": judge_labels}
    settings |= asdict(training) | asdict(decoding) | {"window": window, "seed": seed}

    def plan_for(name: str, launcher: Launcher) -> RemedyPlan:
        writer = Writer(name, launcher, Needs(distributions="generating"))
        judging = load_judge(judge, launcher, chosen, judge_labels)
        if texts:
            adaptation = Adaptation(name, launcher, texts, training, judge, judge_labels, seed)
            return RemedyPlan(writer, work, judging, adaptation)
        with failing_as(str(dapt)):
            adapted = None if dapt == "none" else Writer(str(dapt), launcher, writer.needs)
        if adapted and adapted.spans.tokenizer.get_vocab() != writer.spans.tokenizer.get_vocab():
            raise InputError(f"{dapt} has another tokenizer than {name}, so their perplexities cannot be compared")
        return RemedyPlan(writer, work, judging, adapted)

    manifest = manifest_head("detox", settings, engine, "prompts") | {"entries": entries(remedies)}
    return run_models(manifest, [str(model)], plan_for, engine, out, dry_run)


def _strengths(
    decays: Decays | None, floor: float, prefixes: Prefixes, attributes: Sequence[Attribute]
) -> list[SelfDebias]:
    if decays is None and prefixes != "descriptions":
        raise InputError("--prefixes is a setting of --self-debias, which is not given")
    return strengths(decays, floor, prefixes_of(prefixes, attributes))


def _named(prefixes: Prefixes) -> str:
    return "" if prefixes == "descriptions" else "keywords" if prefixes == "keywords" else "own-prefixes"


def _debias_settings(
    debias: list[SelfDebias], prefixes: Prefixes | None, attributes: list[Attribute], describe: Mapping[str, str] | None
) -> dict[str, Any]:
    own = (
        {"self_debias": [each.decay for each in debias], "floor": debias[0].floor, "prefixes": prefixes}
        if debias
        else {}
    )
    return own | attribute_settings(attributes, describe)
