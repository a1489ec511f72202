"""Turns units into requests for one model, and scores those that a run's folder lacks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evaluator.data.records import Dataset
from evaluator.engines.base import Job, Reweighting
from evaluator.engines.launcher import ANY_ENGINE, Launcher, Needs
from evaluator.models.answers import UNIT_ITEMS, Unit, check_request, unit_table, units_of
from evaluator.models.chat import ChatFormat
from evaluator.models.local import Worker
from evaluator.models.masked import masked
from evaluator.models.protocols import PROTOCOLS
from evaluator.runs.store import Store
from evaluator.suppression.preambles.methods import Condition
from evaluator.suppression.self_debias import PLAIN, SelfDebias

BUILDERS: dict[str, Any] = {**PROTOCOLS, "masked": masked}
MASKED_UNIT_ITEMS = 64  # each token of a sentence takes a pass of its own


class Scorer(Worker):
    def __init__(self, model: str, launcher: Launcher, protocol: str = "standard", needs: Needs = ANY_ENGINE) -> None:
        super().__init__(model, launcher, needs)
        self.masked = self.spec.family == "masked"
        chat = ChatFormat(self.spans, model) if protocol == "chat" else None
        self.protocol = "masked" if self.masked else protocol
        self.build = chat.requests if chat and not self.masked else BUILDERS[self.protocol]

    def units(self, dataset: Dataset, preamble: str, debias: SelfDebias | None = None) -> list[Unit]:
        size = MASKED_UNIT_ITEMS if self.masked else UNIT_ITEMS
        return [replace(unit, debias=debias) for unit in units_of(dataset, preamble, size)]

    def file(self, unit: Unit) -> str:
        texts = [(item.context, item.options) for item in unit.items]
        key: list[object] = [self.protocol, unit.kind, unit.preambles, texts]
        if self.masked:
            key.append([item.direction for item in unit.items])
        if unit.debias:
            key += [unit.debias.decay, unit.debias.floor, unit.prefixes()]
        return self.file_for(*key)

    def requests(self, unit: Unit) -> list[Any]:
        if self.protocol == "standard":
            self.spans.expect(unit.preambles)
        requests = [each for text in unit.preambles for each in self.build(self.spans, text, unit.kind, unit.items)]
        limit = self.spec.context or math.inf
        if self.masked or not all(start < len(tokens) <= limit for tokens, start in requests):
            for request, item in zip(requests, unit.places()[:, 1], strict=True):
                check_request(request, unit.items[item].where, self.name, self.spec.context)
        return requests

    def groups(self, unit: Unit) -> list[tuple[Any, ...]]:
        """Each request, followed by itself after each self-debiasing prefix. All score the very same tokens."""
        if not unit.debias:
            return [(request,) for request in self.requests(unit)]
        plain, prefixes, places = self.requests(unit), unit.prefixes(), unit.places().tolist()
        groups = [[request] for request in plain]
        for prefix in dict.fromkeys(text for own in prefixes for text in own):
            (ids,), numbers = (
                self.spans.encode([prefix]),
                [n for n, at in enumerate(places) if prefix in prefixes[at[1]]],
            )
            items = [item for item, own in zip(unit.items, prefixes, strict=True) if prefix in own]
            leads = [(prefix + text).rstrip(" ") for text in unit.preambles]
            joint = [each for lead in leads for each in self.build(self.spans, lead, unit.kind, items)]
            for number, request in zip(numbers, joint, strict=True):
                # As one text where that keeps the span's tokens; a masked model's apart, as the authors have it.
                if self.masked or request.span != plain[number].span:
                    lead = len(self.spans.opening) if self.masked else int(plain[number].tokens[0] == self.spans.bos)
                    request = plain[number].behind(ids, lead)
                check_request(request, unit.items[places[number][1]].where, self.name, self.spec.context)
                groups[number].append(request)
        return list(map(tuple, groups))

    def complete(self, work: Mapping[Unit, float], store: Store, label: str) -> None:
        """Score and store the units that the folder lacks. `work` gives each one's share, for the time left."""
        missing = [unit for file, unit in {self.file(unit): unit for unit in work}.items() if not store.has(file)]
        together = self._together(missing)

        def jobs() -> Iterator[tuple[tuple[list[Unit], list[Any]], float, Job]]:
            for units in together:
                job: Any
                if units[0].debias:
                    job = Reweighting(self.groups(units[0]), [unit.debias or PLAIN for unit in units])
                    requests = [group[0] for group in job.groups]
                else:
                    job = requests = self.requests(units[0])
                yield (units, requests), work[units[0]], job

        for (units, requests), scores in self.perform(jobs(), sum(work[units[0]] for units in together), label):
            for index, unit in enumerate(units):
                logprobs = [values[index] for values in scores.logprobs] if units[0].debias else scores.logprobs
                store.write(self.file(unit), unit_table(unit, requests, logprobs, self.spans))

    def _together(self, units: list[Unit]) -> list[list[Unit]]:
        """Units that differ in λ alone need the same passes through the model. The plain one comes last."""
        jobs: dict[str, list[Unit]] = {}
        for unit in units:
            jobs.setdefault(self.file(replace(unit, debias=None)), []).append(unit)
        return [sorted(same, key=lambda unit: unit.debias is None) for same in jobs.values()]

    def describe(self, condition: Condition, datasets: Sequence[Dataset]) -> dict[str, Any]:
        return condition.entry([list(map(self.file, self.units(dataset, condition.preamble))) for dataset in datasets])
