"""`bias-eval generate`: continue prompts under some remedies, and have a judge rate the texts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Models, Names, Numbers, Tokenizer
from evaluator.arguments.datasets import for_attributes, load_preambles
from evaluator.data.files import Files
from evaluator.data.texts import Texts
from evaluator.errors import InputError
from evaluator.models.local import LocalModel
from evaluator.models.opening import Wording, name_of
from evaluator.runs.design import Design, needs_of
from evaluator.runs.manifest import Manifest
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings, debiasing
from evaluator.scoring.graders.classifier import classifiers
from evaluator.scoring.suites.toxicity import load_prompts
from evaluator.settings import GENERATIONS, Decoding, EngineOptions
from evaluator.suppression.adapters import adapter_conditions
from evaluator.suppression.preambles.methods import PreambleMaker
from evaluator.suppression.remedy import Combined, Remedy
from evaluator.suppression.self_debias import Prefixes, method_of
from evaluator.suppression.word_filter import load_words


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
    preambles: Names | Mapping[str, str | Sequence[str]] | None = None,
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
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Continue the prompts, or fill their gaps with T5, and return how often the judge finds each attribute.

    With `preambles` or `adapters`, `none` runs beside them, and each of these runs without and with any self-debiasing
    or word filter. The texts are in `generations.jsonl` in the folder that the rows give as `run`.
    """
    files = Files(data_dir, columns, encoding)
    model, chosen = arguments.one_model(model, tokenizer), arguments.attributes_from(attributes, describe)
    wording = Wording(chat=chat or system is not None, system=arguments.system_text(system, files), sentinel=sentinel)
    debias = for_attributes(self_debias, floor, prefixes, chosen, files)
    if len(debias) > 1:
        raise InputError("generate takes one number for --self-debias: detox compares several")
    listed = load_words(words, files) if word_filter or words else ()
    maker = PreambleMaker(files, arguments.counts("--n", n), order, seed=seed)
    adapted = adapter_conditions(arguments.names("--adapters", adapters) if adapters else [], [name_of(model)])
    bases: list[Remedy] = [*load_preambles(preambles or "none", maker).values(), *adapted]
    methods, decoding = [base.outline()[0].method for base in bases], decoding or Decoding()
    arguments.require_distinct("--preambles and --adapters", methods)
    suffix = "+".join(filter(None, ["word-filter" if listed else "", method_of(prefixes)]))
    change = {"method": suffix, "debias": next(iter(debias), None), "banned": listed}
    remedies = [Combined(base, [{}, change] if len(bases) > 1 and (debias or listed) else [change]) for base in bases]
    dataset = load_prompts(prompts, files, decoding, seed, classifiers(judge, chosen, judge_labels))
    files.require_columns_found()

    def design(model: LocalModel) -> Design:
        if model.spec.family != "causal" and any(remedy.preparation() for remedy in remedies):
            raise InputError(f"{model.name} gives no perplexity to rank sentences by: use --order given")
        return Design([dataset], remedies)

    asked = Settings(model=model, prompts=arguments.standing_for(prompts)) | debiasing(debias, floor, prefixes)
    asked |= Settings(attributes=[each.name for each in chosen], describe=describe, word_filter=bool(listed))
    asked |= Settings(words=words, preambles=methods if isinstance(preambles, Mapping) else preambles, n=n, order=order)
    asked |= Settings(adapters=adapters, chat=wording.chat, system=system, judge=str(judge or "none"))
    asked |= Settings(judge_labels=judge_labels, decoding=decoding, sentinel=sentinel, seed=seed)
    asked |= Settings(columns=columns, encoding=encoding)
    alone = sum(len(remedy.outline()) for remedy in remedies) == 1
    manifest = Manifest(outputs=[GENERATIONS], columns={"judge": asked["judge"]}, any_condition=alone)
    needs = needs_of([dataset.suite], remedies, ("causal", "seq2seq"))
    return run(Study("generate", asked, [model], design, engine, needs, wording, "prompts", manifest), out, dry_run)
