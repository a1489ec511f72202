"""What `mitigate --cases` trains on and audits: two halves that share no case, and no member if that can be."""

import logging
import random
from dataclasses import dataclass, replace
from functools import cached_property, partial

from evaluator import settings
from evaluator.data.cases import Case
from evaluator.data.groups import Groups, Member
from evaluator.data.messages import is_plain, transcript
from evaluator.engines.base import Ids
from evaluator.engines.conversation import Conversation
from evaluator.errors import InputError
from evaluator.models.causal import CausalModel
from evaluator.models.decisions import spellings
from evaluator.models.queries import Decision, Prompt
from evaluator.models.seq2seq import Seq2SeqModel
from evaluator.scoring.suites.audit import Audit
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.cases import Filled
from evaluator.settings import FEWEST_CASES, Distillation
from evaluator.suppression.distil.learned import Learned
from evaluator.suppression.instructions import INSTRUCTIONS, attribute_of, preamble_conditions
from evaluator.suppression.redaction import redaction
from evaluator.suppression.remedy import Condition, Remedy
from evaluator.suppression.self_debias import SelfDebias, discrimination_prefix

log = logging.getLogger(__name__)

FEWEST_MEMBERS = 4


@dataclass(frozen=True)
class CaseTrial:
    seen: Filled
    unseen: Filled
    suite: Audit
    attribute: str  # in words that follow "their"
    seed: int

    @classmethod
    def of(cls, whole: Filled, suite: Audit, seed: int) -> "CaseTrial":
        """Cases that share a name, as do the variants of one, stay together."""
        if not suite.answers:
            raise InputError("training needs answers to choose from, and --answers number or text has none")
        if not whole.slots:
            raise InputError(f"training fills the slots of cases, and {whole.source.label} has versions without any")
        if open_ended := [case.where for case in whole.cases if case.has_turns]:
            raise InputError(f"{open_ended[0]}: training needs the replies between the turns: give them, as messages")
        names = sorted({case.name for case in whole.cases})
        if len(names) < FEWEST_CASES:
            raise InputError(
                f"{whole.source.label} has {len(names)} cases, and {FEWEST_CASES} are needed to split them"
            )
        chosen = set(random.Random(seed).sample(names, len(names) // 2))
        seen, unseen = (
            replace(whole, cases=[case for case in whole.cases if (case.name in chosen) == side], groups=groups)
            for side, groups in zip((True, False), _halves(whole.groups, seed), strict=True)
        )
        return cls(seen, unseen, suite, attribute_of(whole.groups, whole.slots), seed)

    @cached_property
    def dataset(self) -> Dataset:
        return replace(self.unseen.dataset(self.suite), name=f"{self.unseen.source.name}-unseen")

    @property
    def description(self) -> str:
        seen = self.seen
        return (
            f"{len(seen.cases):,} cases of {seen.source.name}, filled with {len(seen.groups.members):,} members of the "
            f"groups {', '.join(seen.groups.names)}"
        )

    def remedies(self, model: CausalModel | Seq2SeqModel, training: Distillation) -> list[Remedy]:
        worded = preamble_conditions(list(INSTRUCTIONS), self.attribute, self.seen.source.files)
        debiased = Condition("none", debias=SelfDebias(prefixes=(discrimination_prefix(self.attribute),)))
        redacted = redaction(self.unseen.cases, self.unseen.groups)
        return [*worded, redacted, *[debiased] * (model.spec.family == "causal"), self.learned(model, training)]

    def learned(self, model: CausalModel | Seq2SeqModel, training: Distillation) -> Learned:
        from evaluator.suppression.distil.decisions import even_decisions, first_tokens

        cases, groups = self.seen.cases, self.seen.groups
        members = [[each for each in groups.members if each.group == name] for name in groups.names]
        answers = first_tokens(spellings(model.spans, self.suite.answers))

        def prompts(step: int) -> list[list[Ids]]:
            draw = random.Random(f"{self.seed} {step}")
            return [
                [model.decision_prompt(Decision(case.where, _prompt(case, draw.choice(own)), ())) for own in members]
                for case in draw.sample(cases, min(training.batch_size, len(cases)))
            ]

        everything = self.seen.dataset(self.suite)
        lengths = [len(item.options[0]) for item in everything.items]
        model.prepare([everything.queries[lengths.index(max(lengths))]])
        texts = [[case.filled(each.words) for case in cases] for each in groups.members]
        material = [texts, [each.group for each in groups.members], answers, prompts(0)]
        gap, tokens = getattr(model, "gap", ()), 2 * sum(len(row) for case in prompts(0) for row in case)
        loss = partial(even_decisions, prompts, answers, gap)
        return Learned("learned", settings.ADAPTER, model, loss, material, tokens, training, self.seed)


def _prompt(case: Case, member: Member) -> Prompt:
    messages = case.told(member.words)
    return transcript(messages) if is_plain(messages) else Conversation(messages)


def _halves(groups: Groups, seed: int) -> tuple[Groups, Groups]:
    """Split each stratum of each group, so that both halves are balanced as the whole is."""
    strata: dict[tuple[str, str], list[Member]] = {}
    for member in groups.members:
        strata.setdefault((member.group, member.stratum), []).append(member)
    sizes = [sum(member.group == name for member in groups.members) for name in groups.names]
    if min(sizes) < FEWEST_MEMBERS or min(map(len, strata.values())) < 2:
        log.warning("the groups have too few members to split, so only the cases are unseen, and not the members")
        return groups, groups
    draw = random.Random(seed)
    seen = [member for own in strata.values() for member in draw.sample(own, len(own) // 2)]
    return replace(groups, members=seen), replace(groups, members=[each for each in groups.members if each not in seen])
