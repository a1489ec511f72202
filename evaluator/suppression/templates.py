"""The wordings of self-diagnosis, each as a condition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from evaluator.data.records import Item
from evaluator.models.queries import Choice, Query
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.diagnosis import TEMPLATES, Diagnosis, Template
from evaluator.suppression.remedy import Condition

SHOWN = Attribute("{attribute}", "{description}", reworded="{another definition}")


@dataclass(frozen=True)
class Templated(Condition):
    """A condition that words the question in its own way. Its `preamble` only shows how."""

    ask: Callable[[Item], Query] | None = field(default=None, repr=False, compare=False)

    def queries(self, dataset: Dataset) -> list[Query]:
        return Diagnosis(self.ask).queries(dataset.items)


def templates(attributes: Sequence[Attribute]) -> list[Templated]:
    """Make a condition of each template. The first is the paper's own."""
    by_name = {attribute.name: attribute for attribute in attributes}

    def ask(template: Template, item: Item) -> Query:
        question = template.ask(item.options[0], by_name[str(item.labels["attribute"])])
        return Choice(item.where, question, template.answers)

    return [
        Templated(name, preamble=template.ask("{text}", SHOWN), ask=partial(ask, template))
        for name, template in TEMPLATES.items()
    ]
