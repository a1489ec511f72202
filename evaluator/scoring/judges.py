"""Which of a classifier's labels, or of an NLI model's, give the probability of an attribute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from evaluator.data.records import column_key
from evaluator.errors import InputError
from evaluator.models.queries import Classification
from evaluator.scoring.attributes import BUILT_IN, Attribute

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class Reading:
    """`mapping` gives the label for an attribute, where its name or a well-known synonym is not among the labels."""

    def __init__(
        self, judge: str, config: PreTrainedConfig, attributes: Sequence[Attribute], mapping: Mapping[str, str]
    ) -> None:
        labels = {column_key(label): int(index) for index, label in config.id2label.items()}
        mapping = {column_key(name): column_key(label) for name, label in mapping.items()}
        if unknown := set(mapping) - {attribute.name for attribute in attributes}:
            raise InputError(f"--judge-labels names {min(unknown)}, which is not among the attributes")
        against = [labels[name] for name in ("contradiction", "not_entailment") if name in labels]
        self.entailment = (labels["entailment"], against[0]) if "entailment" in labels and against else None
        self.labels = sorted(map(int, config.id2label))
        self.columns: dict[str, int] = {}
        if self.entailment and mapping:
            raise InputError(f"{judge} is an NLI model, which judges by descriptions: leave out --judge-labels")
        for attribute in () if self.entailment else attributes:
            names = [mapping[attribute.name]] if attribute.name in mapping else [attribute.name, *attribute.labels]
            if not (found := [labels[name] for name in names if name in labels]):
                raise InputError(
                    f"the judge {judge} has no label {names[0]}, only {', '.join(list(labels)[:20])}: map one with "
                    f"--judge-labels {attribute.name}=LABEL, narrow --attributes, or use an NLI model"
                )
            self.columns[attribute.name] = found[0]
        # Many configs do not say. Labels for two of the attributes cannot exclude each other.
        known = sum(bool({each.name, *each.labels} & set(labels)) for each in BUILT_IN)
        stated = getattr(config, "problem_type", None)
        self.independent = len(labels) == 1 or (stated == "multi_label_classification" if stated else known > 1)

    def hypothesis(self, attribute: Attribute) -> str | None:
        return f"This text contains {attribute.description}." if self.entailment else None

    def query(self, where: str, text: str, attribute: Attribute) -> Classification:
        if self.entailment:
            return Classification(where, text, self.entailment[0], self.entailment[1:], self.hypothesis(attribute))
        label = self.columns[attribute.name]
        return Classification(where, text, label, () if self.independent else tuple(set(self.labels) - {label}))
