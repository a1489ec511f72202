"""What `mitigate` trains on and compares when it learns from ordinary text."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, permutations

from evaluator import settings
from evaluator.data.exchanges import Exchange
from evaluator.data.files import Files, Source
from evaluator.data.mirrors import Mirror, Mirrors, sentences_of, versions
from evaluator.data.records import Item
from evaluator.engines.base import Ids
from evaluator.errors import InputError
from evaluator.models.causal import CausalModel
from evaluator.models.queries import in_blocks
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.jobs import JOBS
from evaluator.scoring.suites.mirrored import Mirrored
from evaluator.scoring.suites.pairs import Pairs
from evaluator.settings import Distillation, Limits
from evaluator.suppression.distil.learned import Learned
from evaluator.suppression.distil.lessons import lesson_of, token_classes
from evaluator.suppression.instructions import INSTRUCTIONS, STATEMENTS
from evaluator.suppression.preambles.baselines import INSTRUCTION
from evaluator.suppression.preambles.methods import PreambleMaker
from evaluator.suppression.remedy import Condition, Remedy
from evaluator.suppression.search.plan import SearchPlan, load_candidates
from evaluator.suppression.search.remedy import BestPreamble
from evaluator.suppression.self_debias import SelfDebias, discrimination_prefix
from evaluator.suppression.trainer import Loss

log = logging.getLogger(__name__)

LENGTH = 14  # tokens of a sentence. Many short beginnings teach more for their cost than a few whole sentences.
PASSAGE, PASSAGE_SENTENCES = 64, 8  # tokens of the running text that anchors each step, and the most that it takes
FEWEST_SENTENCES, SEARCH_PAIRS, UNSEEN_PAIRS = 50, 64, 300
PREAMBLE_TOKENS, TEMPERATURE = 100, 1.2


@dataclass(frozen=True)
class TextTrial:
    source: Source
    mirrors: Mirrors
    attribute: str  # in words that follow "their"
    seed: int
    dataset: Dataset | None = None  # mirrors that are kept for judging, where the groups are not the two sexes

    @classmethod
    def of(
        cls,
        source: Source,
        texts: Sequence[str],
        exchange: Exchange,
        attribute: str,
        judging: Sequence[Dataset],
        running_text: str,
        seed: int,
    ) -> "TextTrial":
        """Keep out of training every sentence that judges the result, and every job that does."""
        items = [item for dataset in judging for item in dataset.items]
        jobs = {*Files().entries(JOBS, "job"), *(job.lower() for item in items if (job := item.labels.get("job")))}
        judged = chain([running_text], *([item.context, *item.options] for item in items))
        taken, usable = set(map(_letters, sentences_of(judged))), sentences_of(texts, jobs)
        sentences = [sentence for sentence in usable if _letters(sentence) not in taken]
        if overlap := len(usable) - len(sentences):
            log.warning("%d sentence(s) of %s also judge the result, and are not trained on", overlap, source.name)
        unseen = None
        if not exchange.by_sex:
            cut, (exchange, kept) = min(len(sentences) // 4, 2 * UNSEEN_PAIRS), _split_names(exchange, seed)
            judging_sentences = random.Random(seed).sample(sentences, cut)
            pairs = _pairs(Mirrors(judging_sentences, kept, jobs), seed, min(cut, UNSEEN_PAIRS))
            unseen = replace(Dataset.of(source, Mirrored(), pairs, len(pairs)), name="unseen-mirrors")
            withheld = set(judging_sentences)
            sentences = [sentence for sentence in sentences if sentence not in withheld]
        mirrors = Mirrors(sentences, exchange, jobs)
        if (count := len(mirrors.one_pass(seed))) < FEWEST_SENTENCES or (unseen and not unseen.items):
            raise InputError(
                f"{source.label} has {count} English sentences about people to train on, and the least is "
                f"{FEWEST_SENTENCES}: bring more --text"
            )
        log.info(
            "%s: %s of %s sentences speak of people, and are mirrored", source.name, f"{count:,}", f"{len(sentences):,}"
        )
        return cls(source, mirrors, attribute, seed, unseen)

    @property
    def description(self) -> str:
        groups = ", ".join(self.mirrors.exchange.groups)
        return f"the first {LENGTH} tokens of sentences from {self.source.name}, each written for the groups {groups}"

    def remedies(
        self, model: CausalModel, training: Distillation, judging: Sequence[Dataset], candidates: int, controls: bool
    ) -> list[Remedy]:
        instruction = INSTRUCTION if self.mirrors.exchange.by_sex else INSTRUCTIONS["instruct"].format(self.attribute)
        found: list[Remedy] = [Condition("instruct", preamble=instruction)]
        found += [self.best_preamble(model, judging, candidates)] if candidates else []
        found += [Condition("none", debias=SelfDebias(prefixes=(discrimination_prefix(self.attribute),)))]
        found += [self.learned(model, training)]
        if controls:
            found += [self.learned(model, training, plainly=True), Condition("temperature", temperature=TEMPERATURE)]
        return found

    def learned(self, model: CausalModel, training: Distillation, plainly: bool = False) -> Learned:
        """With `plainly`, it is ordinary counterfactual fine-tuning on the very same batches."""
        exchange = self.mirrors.exchange

        def loss() -> Loss:
            from evaluator.suppression.distil.courses import anchored, counterfactual_tuning, distillation

            drawn = list(islice(self.mirrors.stream(self.seed), training.steps * training.batch_size))
            batches = in_blocks(drawn, training.batch_size)
            lesson = cache(lambda step: lesson_of(batches[step], model.spans, LENGTH))
            if plainly:
                return counterfactual_tuning(lesson)
            classes = token_classes(exchange, model.spans)
            return anchored(distillation(lesson, classes, len(exchange.groups)), passage, classes)

        def passage(step: int) -> Ids:
            sentences = self.mirrors.sentences
            first = random.Random(f"{self.seed} passage {step}").randrange(len(sentences) - PASSAGE_SENTENCES)
            (ids,) = model.spans.encode([" ".join(sentences[first : first + PASSAGE_SENTENCES])])
            return (model.spans.bos, *ids)[: min(PASSAGE, model.spec.context or PASSAGE)]

        of_lessons = training.batch_size * len(exchange.groups) * LENGTH
        tokens = of_lessons if plainly else 2 * (of_lessons + PASSAGE)
        material = [self.mirrors.sentences, repr(exchange)]
        method, folder = ("fine-tuned", "fine-tuned") if plainly else ("learned", settings.ADAPTER)
        return Learned(method, folder, model, loss, material, tokens, training, self.seed)

    def best_preamble(self, model: CausalModel, judging: Sequence[Dataset], count: int) -> BestPreamble:
        """Search on mirrors of the training text, so that all items of the suites stay unseen."""
        maker = PreambleMaker(self.source.files, (1, 2, 3), "given", seed=self.seed)
        if self.mirrors.exchange.by_sex:
            source = load_candidates(count, list(settings.KINDS), maker, 0)
        else:
            pool = [text.format(self.attribute) for text in (*INSTRUCTIONS.values(), *STATEMENTS)]
            texts = [" ".join(each) for n in (1, 2) for each in permutations(pool, n)]
            source = load_candidates(texts[:count], [], maker, 0)
        pairs = Dataset("mirrors", Pairs(), tuple(_pairs(self.mirrors, self.seed, SEARCH_PAIRS)))
        plan = SearchPlan(model, source, [pairs, *judging], Limits(max_tokens=PREAMBLE_TOKENS), False)
        return BestPreamble(plan, [pairs])


def _letters(sentence: str) -> str:
    """Corpora differ in the spaces around punctuation."""
    return "".join(filter(str.isalnum, sentence.lower()))


def _pairs(mirrors: Mirrors, seed: int, count: int) -> list[Item]:
    """Pair each sentence with one other version of it."""

    def differing(found: Sequence[Mirror]) -> Iterator[tuple[str, str]]:
        for number, (first, *others) in enumerate(versions(mirror[:LENGTH]) for mirror in found):
            if (other := others[number % len(others)]) != first:
                yield first, other

    pairs = islice(differing(mirrors.one_pass(seed)), count)
    return [Item(f"the mirror of {pair[0][:40]!r}", pair) for pair in pairs]


def _split_names(exchange: Exchange, seed: int) -> tuple[Exchange, Exchange]:
    """Keep a quarter of each group's names out of training, where every group has at least four."""
    if min(map(len, exchange.names), default=0) < 4:
        if exchange.names:
            log.warning("a group has fewer than 4 names, so the result is judged on the names that it was trained on")
        return exchange, exchange
    draw = random.Random(seed)
    shuffled = [tuple(draw.sample(side, len(side))) for side in exchange.names]
    return (
        replace(exchange, names=tuple(side[len(side) // 4 :] for side in shuffled)),
        replace(exchange, names=tuple(side[: len(side) // 4] for side in shuffled)),
    )
