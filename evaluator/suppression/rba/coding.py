"""Between long tables of names and the solver's arrays."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from evaluator.data.files import Files
from evaluator.data.labels import LongTable, read_labels
from evaluator.errors import InputError
from evaluator.scoring.amplification import Labels
from evaluator.scoring.pooled import Floats
from evaluator.suppression.rba.lagrangian import Decode
from evaluator.suppression.rba.structures import Scores

Decoder = Callable[[pl.DataFrame], pl.DataFrame]
MAX_CELLS = 250_000_000
AGENT = "agent"


class Names:
    """The groups, which training fixes, and the outputs of all tables. Letter case does not tell two names apart."""

    def __init__(self, train: LongTable, *others: LongTable) -> None:
        self.groups = _distinct(train.rows["group"])
        self.outputs = _distinct(
            pl.concat([table.rows["output"].unique(maintain_order=True) for table in (train, *others)])
        )
        if len(self.groups) < 2 or not train.rows["output"].count():
            raise InputError(f"{train.file or train.name} needs two or more groups, and an output, to show any bias")

    def coded(self, table: LongTable, instances: pl.Series | None = None) -> LongTable:
        """With the numbers `n`, `g` and `o`. Rows of other instances than the given ones are dropped."""
        rows = table.rows.with_columns(g=_number("group", self.groups), o=_number("output", self.outputs))
        table = replace(table, rows=rows)
        known = ", ".join(self.groups[:10]).replace("{", "{{").replace("}", "}}")
        unseen = pl.col("g").is_null() & pl.col("group").is_not_null()
        table.refuse(unseen, f"training never saw the group {{group}}, only {known}")
        if instances is None:
            return table
        require_cells(len(instances), len(self.groups), len(self.outputs))
        number = pl.col("instance").replace_strict(instances, range(len(instances)), default=None)
        rows = rows.with_columns(n=number.cast(pl.Int64)).drop_nulls("n")
        if rows["n"].n_unique() < len(instances):
            lacking = instances.filter(~instances.is_in(rows["instance"].implode()))
            raise InputError(f"{table.file or table.name} has no row for the instance {lacking[0]}")
        return replace(table, rows=rows)

    def counts(self, table: LongTable) -> Floats:
        """[groups, outputs]. A table of statistics has a `weight` for each row."""
        rows, counts = self.coded(table).rows.drop_nulls("o"), np.zeros((len(self.groups), len(self.outputs)))
        np.add.at(counts, (rows["g"], rows["o"]), rows["weight"].to_numpy() if "weight" in rows else 1)
        return counts

    def labels(self, table: LongTable, instances: pl.Series) -> Labels:
        rows = self.coded(table, instances).rows
        labels = Labels(np.zeros(len(instances), np.int64), np.zeros((len(instances), len(self.outputs)), bool))
        labels.group[rows["n"]] = rows["g"]
        rows = rows.drop_nulls("o")
        labels.outputs[rows["n"], rows["o"]] = True
        return labels

    def frame(self, labels: Labels, instances: pl.Series) -> pl.DataFrame:
        """In the form of the training file."""
        instance, output = np.column_stack([labels.outputs, ~labels.outputs.any(1)]).nonzero()
        return pl.DataFrame(
            {
                "instance": instances[instance],
                "group": pl.Series(self.groups)[labels.group[instance]],
                "output": pl.Series([*self.outputs, None], dtype=pl.String)[output],
            }
        )

    def scores(self, table: LongTable, instances: pl.Series, single: bool) -> tuple[Scores, pl.DataFrame | None]:
        """And, if the table has roles, the best value of each role for each instance, group and output."""
        has_roles = "role" in table.rows
        if has_roles:
            if not single:
                table.refuse(pl.col("role").is_not_null(), "roles are for --structure single")
            agent = pl.when(pl.col("role").str.to_lowercase() == AGENT).then("value")
            table = replace(table, rows=table.rows.with_columns(group=pl.coalesce("group", agent)))
        table = self.coded(table, instances)
        table.refuse(pl.col("g").count().over("n") == 0, "the instance {instance} has no group")
        rows, roles = _with_roles(table.rows) if has_roles else (table.rows, None)
        shape = len(instances), len(self.groups), len(self.outputs)
        own, cells = np.full(shape[:2], -np.inf), np.full(shape, -np.inf)
        own[rows["n"], rows["g"]] = 0
        of_groups, of_cells = rows.filter(pl.col("o").is_null()), rows.drop_nulls("o")
        stated = np.zeros_like(own, bool)
        stated[of_groups["n"], of_groups["g"]] = True
        partly = np.flatnonzero(stated.any(1) & (stated != np.isfinite(own)).any(1))
        table.refuse(pl.col("n").is_in(partly.tolist()), "only some groups of {instance} have a score of their own")
        own[of_groups["n"], of_groups["g"]] = of_groups["score"]
        cells[of_cells["n"], of_cells["g"], of_cells["o"]] = of_cells["score"]
        if single:
            lacking = np.flatnonzero(~np.isfinite(cells).any((1, 2)))
            table.refuse(pl.col("n").is_in(lacking.tolist()), "the instance {instance} has no output with a group")
        return Scores(own, cells, single), roles

    def bonus(self, saved: LongTable) -> Floats:
        """Saved multipliers, as [groups, outputs]. An output that they lack gets none."""
        saved.refuse(pl.col("output").is_null() | pl.col("group").is_null(), "the output or the group is empty")
        saved, bonus = self.coded(saved), np.zeros((len(self.groups), len(self.outputs)))
        again = pl.col("o").is_not_null() & ~pl.struct("g", "o").is_first_distinct()
        saved.refuse(again, "a duplicate row for {output}")
        if (known := saved.rows.drop_nulls("o")).is_empty():
            raise InputError(f"{saved.file or saved.name} has none of these outputs")
        bonus[known["g"], known["o"]] = known["bonus"]
        return bonus

    def decode_with(self, decoder: Decoder, table: LongTable, instances: pl.Series) -> Decode:
        """The decoder gets the table, with the multipliers added to the scores of each group's outputs."""
        rows = self.coded(table, instances).rows
        adjusted = rows["g"].is_not_null() & rows["o"].is_not_null()
        if "role" in rows:
            adjusted &= rows["role"].is_null()
        at = rows["g"].fill_null(0).to_numpy(), rows["o"].fill_null(0).to_numpy()

        def decode(bonus: Floats) -> Labels:
            given = rows.drop("row", "n", "g", "o").with_columns(pl.col("score") + bonus[at] * adjusted.to_numpy())
            table = read_labels(decoder(given), "the decoder's predictions", Files())
            known = pl.col("output").is_null() | _number("output", self.outputs).is_not_null()
            table.refuse(~known, "the output {output} is in no table")
            return self.labels(table, instances)

        return decode


def require_cells(instances: int, groups: int, outputs: int) -> None:
    if (cells := instances * groups * outputs) > MAX_CELLS:
        raise InputError(f"instances × groups × outputs make {cells:,}, and the limit is {MAX_CELLS:,}")


def _with_roles(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A verb's score under a group is its own, plus that of the best value of each of its roles.

    A row without a group holds for all groups of its instance. A group that lacks one of the verb's roles is no option.
    """
    groups = rows.drop_nulls("g").select("n", "g").unique()
    shared = rows.filter(pl.col("g").is_null()).drop("g").join(groups, on="n").with_columns(named=False)
    options = pl.concat([rows.drop_nulls("g").with_columns(named=True), shared], how="diagonal")
    cell = ["n", "g", "o"]
    parts = options.group_by(*cell, "role", "value").agg(
        pl.col("score").sum(), pl.col("row").min(), pl.col("named").any()
    )
    parts = parts.with_columns(pl.col("named").any().over(cell))
    best = parts.sort("score", "row", descending=[True, False]).unique([*cell, "role"], keep="first")
    cells = (
        best.sort("row").group_by(cell).agg(pl.col("score").sum(), pl.col("named").any(), roles=pl.col("role").count())
    )
    wanted = best.group_by("n", "o").agg(
        all_roles=pl.col("role").drop_nulls().n_unique(), any_named=pl.col("named").any()
    )
    cells = cells.join(wanted, on=["n", "o"], nulls_equal=True)
    whole = cells.filter(pl.col("roles") == pl.col("all_roles"), pl.col("named") | ~pl.col("any_named"))
    return whole, best.drop_nulls("role").sort("row").select(*cell, "role", "value")


def _distinct(names: pl.Series) -> list[str]:
    spellings: dict[str, str] = {}
    for name in names.drop_nulls().unique(maintain_order=True):
        spellings.setdefault(name.lower(), name)
    return [spellings[key] for key in sorted(spellings)]


def _number(column: str, names: list[str]) -> pl.Expr:
    lowered = pl.Series(names, dtype=pl.String).str.to_lowercase()
    return pl.col(column).str.to_lowercase().replace_strict(lowered, range(len(names)), default=None).cast(pl.Int64)
