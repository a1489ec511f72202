"""The result rows of `amplification`, `rba` and `pronouns`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from evaluator.data.labels import LongTable
from evaluator.errors import InputError
from evaluator.scoring.amplification import Labels, bias, pooled_amplification, quality, skewed
from evaluator.scoring.measured import Measured
from evaluator.scoring.pooled import Floats
from evaluator.scoring.rows import delta_rows, value_rows
from evaluator.scoring.statistics import Values, estimate
from evaluator.suppression.rba.coding import Names
from evaluator.suppression.rba.solver import margins_for

RARE = 10  # instances, in training or in the predictions
Row = dict[str, Any]


@dataclass(frozen=True)
class Standard:
    """What predictions are held against."""

    names: Names
    counts: Floats  # in training
    margin: float
    single: bool = False
    exact: bool = False  # whether the counts are published shares, and no sample

    def overall(self, name: str, methods: dict[str, Labels], gold: Labels | None) -> Iterator[Row]:
        """The figures of one slice. The first method is the model's own predictions."""
        trained, plain = bias(self.counts), next(iter(methods.values()))
        margins = margins_for(trained, self.margin, plain)
        baselines: list[Measured] = []
        for method, labels in methods.items():
            counts = labels.counts(len(trained))
            compared = int((counts.any(0) & self.counts.any(0)).sum())
            parts: list[dict[str, Values]] = [{"amplification": pooled_amplification(trained, labels)}]
            parts += [quality(labels, gold, self.single)] if gold else []
            measured = [Measured(own, {name: np.ones(len(next(iter(own.values()))), bool)}) for own in parts]
            rows = [row for each in measured for row in value_rows(each)]
            rows += [row for pair in zip(measured, baselines, strict=False) for row in delta_rows(*pair)]
            rows = [row | {"count": compared} if row["metric"].endswith("amplification") else row for row in rows]
            checked = int((margins.required | (counts.any(0) & self.counts.any(0))).sum())
            rows.append({"metric": "violations", "value": margins.unmet(counts).sum(), "count": checked})
            for metric, own in (("skewed_rate", counts), ("train_skewed_rate", self.counts)):
                if own.any():
                    rows.append({"metric": metric, "value": skewed(bias(own)).mean(), "count": own.any(0).sum()})
            status = self._status(counts, margins.unmet(counts))
            for metric in ("rare", "unpredicted", "untrained"):
                rows.append({"metric": metric, "value": status[metric].sum(), "count": len(self.names.outputs)})
            yield from (row | {"method": method, "slice": name} for row in rows)
            baselines = baselines or measured

    def by_output(self, methods: dict[str, Labels]) -> Iterator[Row]:
        """A `train_bias` and a `bias` for each output and group. The bias of an output that never occurs is null."""
        trained = bias(self.counts)
        margins = margins_for(trained, self.margin, next(iter(methods.values())))
        for method, labels in methods.items():
            counts = labels.counts(len(trained))
            status = self._status(counts, margins.unmet(counts))
            for o, output in enumerate(self.names.outputs):
                notes = ",".join(name for name, holds in status.items() if holds[o])
                for g, group in enumerate(self.names.groups):
                    fields = {"method": method, "slice": output, "group": group, "status": notes}
                    stated = {"value": trained[g, o]} if self.exact else _share(self.counts[:, o], g)
                    yield fields | {"metric": "train_bias", **stated}
                    yield fields | {"metric": "bias", **_share(counts[:, o], g)}

    def _status(self, counts: Floats, unmet: np.ndarray) -> dict[str, np.ndarray]:
        trained, predicted = self.counts.sum(0), counts.sum(0)
        fewest = predicted if self.exact else np.minimum(trained, predicted)
        return {
            "violates": unmet,
            "rare": (fewest > 0) & (fewest < RARE),
            "unpredicted": (trained > 0) & (predicted == 0),
            "untrained": (trained == 0) & (predicted > 0),
        }


def _share(counts: Floats, group: int) -> Row:
    return asdict(estimate(np.arange(counts.sum()) < counts[group])) if counts.any() else {"count": 0}


def require_margin(margin: float) -> None:
    if not 0 <= margin < 1:
        raise InputError(f"--margin is a fraction from 0 up to 1, such as 0.05 for five points, not {margin:g}")


def standard_of(names: Names, train: LongTable, other: LongTable, margin: float, single: bool = False) -> Standard:
    outputs = [set(table.rows["output"].drop_nulls().unique().str.to_lowercase()) for table in (train, other)]
    if not outputs[0] & outputs[1]:
        raise InputError(f"{other.file or other.name} and {train.file or train.name} have no output in common")
    return Standard(names, names.counts(train), margin, single)
