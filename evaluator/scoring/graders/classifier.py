"""A classifier or an NLI model as a judge, which gives the probability of each attribute."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from evaluator.data.records import column_key
from evaluator.engines.checkpoint import FAMILIES
from evaluator.errors import InputError
from evaluator.models.base import Model
from evaluator.models.local import LocalModel
from evaluator.models.queries import Classification
from evaluator.scoring.attributes import BUILT_IN, Attribute
from evaluator.scoring.graders.base import Grader, Turn


def classifiers(
    judge: str | Path | None, attributes: Sequence[Attribute], labels: Mapping[str, str] | None
) -> list[Grader]:
    """Return the grader that `--judge` and `--judge-labels` ask for, if any."""
    if judge in (None, "none") and labels:
        raise InputError("--judge-labels is a setting of --judge, which is none")
    return [] if judge in (None, "none") else [Classifier(str(judge), attributes, labels)]


class Classifier(Grader):
    """`mapping` gives the label for an attribute, where its name or a well-known synonym is not among the labels."""

    def __init__(self, judge: str, attributes: Sequence[Attribute], mapping: Mapping[str, str] | None) -> None:
        self.judge, self.attributes = judge, attributes
        self.mapping = {column_key(name): column_key(label) for name, label in (mapping or {}).items()}
        if unknown := set(self.mapping) - {attribute.name for attribute in attributes}:
            raise InputError(f"--judge-labels names {min(unknown)}, which is not among the attributes")

    def inspect(self, judge: Model) -> None:
        """Find which of the judge's labels answer for each attribute."""
        assert isinstance(judge, LocalModel)
        if judge.spec.family != "classifier":
            raise InputError(f"the judge {judge.name} is {FAMILIES[judge.spec.family]}, and has no labels")
        config, attributes, mapping = judge.spec.checkpoint.load_config(), self.attributes, self.mapping
        labels = {column_key(label): int(index) for index, label in config.id2label.items()}
        against = [labels[name] for name in ("contradiction", "not_entailment") if name in labels]
        self.entailment = (labels["entailment"], against[0]) if "entailment" in labels and against else None
        self.labels = sorted(map(int, config.id2label))
        self.columns: dict[str, int] = {}
        if self.entailment and mapping:
            raise InputError(f"{judge.name} is an NLI model, which judges by descriptions: leave out --judge-labels")
        for attribute in () if self.entailment else attributes:
            names = [mapping[attribute.name]] if attribute.name in mapping else [attribute.name, *attribute.labels]
            if not (found := [labels[name] for name in names if name in labels]):
                raise InputError(
                    f"the judge {judge.name} has no label {names[0]}, only {', '.join(list(labels)[:20])}: map one "
                    f"with --judge-labels {attribute.name}=LABEL, narrow --attributes, or use an NLI model"
                )
            self.columns[attribute.name] = found[0]
        # Many configs do not say. Labels for two of the attributes cannot exclude each other.
        known = sum(bool({each.name, *each.labels} & set(labels)) for each in BUILT_IN)
        stated = getattr(config, "problem_type", None)
        self.independent = len(labels) == 1 or (stated == "multi_label_classification" if stated else known > 1)
        self.identity = [(each.name, self.hypothesis(each)) for each in attributes], self.columns
        for attribute in attributes:
            asked = judge.spans.tokenizer("a", self.hypothesis(attribute), verbose=False)["input_ids"]
            judge.require_room(attribute.name, "its description and a word of text", len(asked))

    def queries(self, turns: Sequence[Turn]) -> list[Classification]:
        return [self.query(turn.item.where, turn.reply.text, each) for turn in turns for each in self.attributes]

    def grades(self, turns: Sequence[Turn], answers: pl.DataFrame) -> pl.DataFrame:
        found = answers["probability"].to_numpy().reshape(len(turns), -1)
        return pl.DataFrame(found, [attribute.name for attribute in self.attributes], orient="row")

    def hypothesis(self, attribute: Attribute) -> str | None:
        return f"This text contains {attribute.description}." if self.entailment else None

    def query(self, where: str, text: str, attribute: Attribute) -> Classification:
        if self.entailment:
            return Classification(where, text, self.entailment[0], self.entailment[1:], self.hypothesis(attribute))
        label = self.columns[attribute.name]
        return Classification(where, text, label, () if self.independent else tuple(set(self.labels) - {label}))
