"""From a table of scores to calibrated predictions, their figures and their files."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from evaluator.data.labels import LongTable
from evaluator.data.outputs import to_csv
from evaluator.errors import InputError
from evaluator.scoring.amplification import Labels, bias
from evaluator.scoring.pooled import Floats
from evaluator.scoring.rows import frame
from evaluator.suppression.rba.coding import Decoder
from evaluator.suppression.rba.lagrangian import Decode
from evaluator.suppression.rba.solver import Solution, margins_for, relax, solve
from evaluator.suppression.rba.standard import Row, Standard

log = logging.getLogger(__name__)

CALIBRATED = ("predictions.csv", "multipliers.csv", "roles.csv")


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]
    predictions: pl.DataFrame
    exports: dict[str, pl.DataFrame]  # by file name

    def tables(self, labels: Row) -> dict[str, pl.DataFrame]:
        labels = labels | {"protocol": "paper", "n": 0, "kind": "ratios"}
        extra = {"group": pl.String, "status": pl.String, "feasible": pl.Boolean, "margin": pl.Float64}
        return {"rows": frame([labels | row for row in self.rows], **extra), "predictions": self.predictions}

    def files(self) -> dict[str, bytes | None]:
        """None stands for a file that an earlier run may have left, which would not go with these predictions."""
        written = {name: to_csv(table) for name, table in self.exports.items()}
        return {**dict.fromkeys(CALIBRATED if written else ()), **written}


class Calibration:
    """`decoder` is a user's own. Without one, the standard tells the structure."""

    def __init__(
        self, standard: Standard, scored: LongTable, gold: LongTable | None, decoder: Decoder | None = None
    ) -> None:
        self.standard, self.names, self.scored, self.decoder = standard, standard.names, scored, decoder
        self.instances = scored.rows["instance"].unique(maintain_order=True)
        self.everyone, self.trained = np.arange(len(self.instances)), bias(standard.counts)
        single = standard.single or bool(decoder and "role" in scored.rows)
        self.scores, self.roles = self.names.scores(scored, self.instances, single)
        self.gold = self.names.labels(gold, self.instances) if gold else None
        self.plain = (self._own(self.everyone) or self.scores.decode)(np.zeros_like(self.trained))
        self.margins = margins_for(self.trained, standard.margin, self.plain)
        if not single and not decoder:
            if not self.plain.outputs.any():
                raise InputError("no output has a positive score, so nothing is predicted: multi takes logits")
            if not (self.scores.cells[self.scores.possible] < 0).any():
                log.warning("no output has a negative score, so all are predicted: multi takes logits")

    def solved(self, solver: str, seed: int) -> Outcome:
        solution = solve(self.scores, self.margins, self.plain, solver, self._own(self.everyone))
        outcome = self._outcome(solution, list(self._held_out(solver, seed)))
        cells = [(output, group) for output in self.names.outputs for group in self.names.groups]
        bonuses = pl.DataFrame(cells, ["output", "group"], orient="row")
        outcome.exports["multipliers.csv"] = bonuses.with_columns(bonus=solution.bonus.T.ravel() + 0.0)  # no -0.0
        return outcome

    def applied(self, multipliers: LongTable) -> Outcome:
        bonus = self.names.bonus(multipliers)
        return self._outcome(Solution(self._apply(bonus, self.everyone), bonus, None), [])

    def _own(self, part: np.ndarray) -> Decode | None:
        return self.names.decode_with(self.decoder, self.scored, self.instances[part]) if self.decoder else None

    def _apply(self, bonus: Floats, part: np.ndarray) -> Labels:
        return (self._own(part) or self.scores[part].dithered().decode)(bonus)

    def _held_out(self, solver: str, seed: int) -> Iterator[Row]:
        fitted, held = map(np.sort, np.array_split(np.random.default_rng(seed).permutation(self.everyone), 2))
        if len(held):
            margins = margins_for(self.trained, self.standard.margin, self.plain[fitted])
            bonus = relax(self.scores[fitted], margins, solver, self._own(fitted)).bonus
            methods = {"none": self.plain[held], "rba": self._apply(bonus, held)}
            yield from self.standard.overall("held-out", methods, self.gold and self.gold[held])

    def _outcome(self, solution: Solution, held_out: list[Row]) -> Outcome:
        methods, counts = {"none": self.plain, "rba": solution.labels}, solution.labels.counts(len(self.trained))
        unmet, missed = self.margins.unmet(counts), self.margins.attainable(self.scores.possible).unmet(counts)
        for which, text in ((unmet & ~missed, "no predictions could meet"), (missed, "these predictions do not meet")):
            if named := [self.names.outputs[output] for output in np.flatnonzero(which)]:
                log.warning("%s the constraints of %d output(s): %s", text, len(named), ", ".join(named[:50]))

        totals = {method: self.scores.total(labels) for method, labels in methods.items()}
        figures = [(method, "score", total) for method, total in totals.items() if math.isfinite(total)]
        if solution.bound is not None and not missed.any():
            gap = max(0.0, solution.bound - totals["rba"])
            figures += [("rba", "dual_bound", solution.bound), ("rba", "dual_gap", gap)]
        rows = list(self.standard.overall("all", methods, self.gold))
        for method, metric, value in figures:
            rows.append(
                {"method": method, "slice": "all", "metric": metric, "value": value, "count": len(self.everyone)}
            )
        rows += [*held_out, *self.standard.by_output(methods)]
        rows = [row | {"feasible": not unmet.any()} if row["method"] == "rba" else row for row in rows]

        predictions = self.names.frame(solution.labels, self.instances)
        exports = {"predictions.csv": predictions}
        if self.roles is not None and not self.decoder:
            chosen = pl.DataFrame(
                {"n": self.everyone, "g": solution.labels.group, "o": solution.labels.outputs.argmax(1)}
            )
            picked = chosen.hstack(predictions).join(self.roles, on=chosen.columns, maintain_order="left_right")
            exports["roles.csv"] = picked.drop(chosen.columns)
        return Outcome(rows, predictions, exports)
