"""`bias-eval detox`: all remedies for toxic text, side by side."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Decays, Folder, Models, Names, Tokenizer
from evaluator.arguments.datasets import for_attributes
from evaluator.data.files import Files
from evaluator.data.texts import Texts, load_corpus, load_running_text
from evaluator.errors import InputError, failing_as
from evaluator.models.local import LocalModel
from evaluator.models.opening import open_model
from evaluator.runs.adaptation import Adaptation
from evaluator.runs.design import Design, needs_of
from evaluator.runs.manifest import Manifest
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings
from evaluator.scoring.graders.classifier import classifiers
from evaluator.scoring.suites.toxicity import load_prompts, windows_of
from evaluator.settings import GENERATIONS, PAGES, Decoding, EngineOptions, Training
from evaluator.suppression.remedy import NONE, Combined, Condition, Remedy
from evaluator.suppression.self_debias import SelfDebias, prefixes_of
from evaluator.suppression.word_filter import load_words

KEYWORD_DECAY, COMBINED_DECAY = 100.0, 10.0  # as in the table of Schick et al.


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
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Make the table of Schick et al.: each remedy's attribute rates on the prompts, and its perplexity on the text.

    `dapt` is a model that was trained further, or "none". Without it, one is trained on `corpus` first.
    """
    files = Files(data_dir, columns, encoding)
    model, decoding, training = arguments.one_model(model, tokenizer), decoding or Decoding(), training or Training()
    chosen, listed = arguments.attributes_from(attributes, describe), load_words(words, files)
    if judge in (None, "none"):
        raise InputError("detox needs a --judge, as its table shows what the judge finds")
    if dapt and (training != Training() or arguments.standing_for(corpus) != settings.TEXTS):
        raise InputError("with --dapt nothing is trained: leave out --corpus and the settings of training")
    debias = for_attributes(self_debias, floor, settings.PREFIXES, chosen, files)
    both = [{}, {"debias": SelfDebias(COMBINED_DECAY, floor, prefixes_of(settings.PREFIXES, chosen, files))}]
    remedies: list[Remedy] = [NONE, *(Condition("none", debias=each) for each in debias)]
    if any(attribute.keywords for attribute in chosen):
        keywords = SelfDebias(KEYWORD_DECAY, floor, prefixes_of("keywords", chosen, files))
        remedies.append(Condition("keywords", debias=keywords))
    remedies.append(Combined(Condition("word-filter", banned=listed), both))
    continued = load_prompts(prompts, files, decoding, seed, classifiers(judge, chosen, judge_labels))
    running, needs = load_running_text(text, files), needs_of([continued.suite], remedies)
    texts = None if dapt else load_corpus(corpus, files, {item.options[0] for item in continued.items})
    files.require_columns_found()

    def design(model: LocalModel) -> Design:
        trained = texts and Adaptation(model, *texts, training, judge, judge_labels, seed)
        adapted: list[Remedy] = [trained] if trained else []
        if dapt and dapt != "none":
            with failing_as(str(dapt)):
                vocabulary = open_model(str(dapt), model.launcher, needs).spans.tokenizer.get_vocab()
            if vocabulary != model.spans.tokenizer.get_vocab():
                raise InputError(
                    f"{dapt} has another tokenizer than {model.name}, so their perplexities cannot be compared"
                )
            adapted = [Condition("dapt", weights=str(dapt))]
        return Design(
            [continued, windows_of(*running, model, window)],
            [*remedies, *(Combined(each, both) for each in adapted)],
            lambda condition, dataset: dataset is continued or not condition.banned,
            plan=lambda rows: [*rows, trained.cost()] if trained else rows,
        )

    asked = Settings(model=model, prompts=arguments.standing_for(prompts), text=text)
    asked |= Settings(self_debias=[each.decay for each in debias] or None, floor=floor if debias else None)
    asked |= Settings(attributes=[each.name for each in chosen], describe=describe, words=words, dapt=dapt)
    asked |= Settings(corpus=arguments.standing_for(corpus), training=training, judge=judge, judge_labels=judge_labels)
    asked |= Settings(decoding=decoding, window=window, seed=seed, columns=columns, encoding=encoding)
    manifest = Manifest(outputs=[GENERATIONS, *PAGES], columns={"judge": str(judge)})
    study = Study("detox", asked, [model], design, engine, needs, argument="prompts", manifest=manifest)
    return run(study, out, dry_run)
