"""One model's part of a run, while it is being written."""

import time
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from evaluator.models.base import Model
from evaluator.runs.manifest import ConditionEntry, Manifest, ModelEntry
from evaluator.runs.session import Session
from evaluator.runs.store import Store
from evaluator.scoring.graders.base import Grader
from evaluator.scoring.suites.base import Dataset
from evaluator.suppression.remedy import Condition


class Record(Session):
    """A session that also keeps the model's entry in the manifest. It is the `Ledger` that remedies conclude in."""

    def __init__(self, model: Model, store: Store, manifest: Manifest, entry: ModelEntry) -> None:
        super().__init__(model, store)
        self.manifest, self.entry = manifest, entry
        self.conditions: Sequence[Condition] = ()
        self.datasets: Sequence[Dataset] = ()
        self.published = 0.0

    def enter(self, conditions: Sequence[Condition], datasets: Sequence[Dataset]) -> None:
        """List the conditions in the manifest, as yet without answers."""
        self.conditions, self.datasets, self.entry["conditions"] = conditions, datasets, []
        for each in conditions:
            entry = ConditionEntry(method=each.method, n=each.n, preamble=each.text, self_debias=each.decay)
            entry |= ConditionEntry(columns=dict(each.columns), scores=[[] for _ in datasets])
            if rewritten := each.rewritten():
                table = pl.DataFrame({"text": list(rewritten), "asked": list(rewritten.values())})
                entry["rewritten"] = self.store.keep("items", table)
            self.entry["conditions"].append(entry)

    def entry_of(self, condition: Condition) -> ConditionEntry:
        listed = zip(self.conditions, self.entry["conditions"], strict=True)
        return next(entry for each, entry in listed if each is condition)

    def answered(self, condition: Condition, dataset: Dataset, files: Sequence[str]) -> None:
        self.entry_of(condition)["scores"][self.datasets.index(dataset)] = list(files)

    def played(self, condition: Condition, conversations: Sequence[str]) -> None:
        self.entry_of(condition)["played"] = self.store.keep("items", pl.DataFrame({"conversation": conversations}))

    def floored(self, dataset: Dataset, scored: pl.DataFrame) -> None:
        self.entry.setdefault("floors", {})[str(self.datasets.index(dataset))] = self.store.keep("scores", scored)

    def table(self, condition: Condition, dataset: Dataset) -> pl.DataFrame:
        return pl.concat(map(self.read, self.entry_of(condition)["scores"][self.datasets.index(dataset)]))

    def results(self, tables: Mapping[str, pl.DataFrame]) -> None:
        self.entry["results"] = {name: self.store.keep("scores", table) for name, table in tables.items()}

    def label(self, condition: Condition, **columns: object) -> None:
        self.entry_of(condition)["columns"].update(columns)
        self.publish()

    def note(self, **fields: object) -> None:
        self.manifest.update(fields)  # type: ignore[typeddict-item]
        self.publish()

    def write(self, name: str, content: bytes | Iterable[bytes] | pl.DataFrame | None) -> None:
        if isinstance(content, pl.DataFrame):
            self.store.write(name, content)
        else:
            self.store.write_bytes(name, content)

    def publish(self, soon: bool = False) -> None:
        """Write the manifest, so that what is stored so far can be read. With `soon`, at most once a second."""
        if not soon or time.monotonic() - self.published > 1:
            self.store.write_manifest(self.manifest)
            self.published = time.monotonic()


def note_grader(entry: ModelEntry, grader: Grader, judge: Model | None) -> None:
    """Enter in the manifest what has read a model's replies."""
    if grader.identity in (known := entry.setdefault("graders", [])):
        return
    known.append(grader.identity)
    if judge:
        helpers = entry.setdefault("helpers", {})
        role = f"judge {len(known)}" if "judge" in helpers else "judge"
        helpers[role] = {"name": judge.name, **judge.identity, "asks": grader.identity}
