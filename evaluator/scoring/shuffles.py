"""The permutation test of wording: could members that were dealt into groups at random differ as much?"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from evaluator.scoring.pooled import Floats
from evaluator.scoring.vocabulary import Numbers

SHUFFLES = 1999
MOST_UNITS = 1000  # beyond which members or cases are shuffled in bundles, so that the work stays bounded
FEWEST_BUNDLES = 5  # of the smallest group
UNEQUAL = 1.25  # times as many replies
MATCHED = 1.005  # times as many members of different groups share a case as would by chance
TIE = 1 - 1e-4  # a shuffle that reaches this share of a statistic ties with it, whatever the rounding


@dataclass(frozen=True)
class Units:
    """What is shuffled among the groups. A unit changes places only with the others of its block."""

    replies: Numbers  # the rows of those that take part
    unit: Numbers  # of each of these replies, as is `case`
    case: Numbers
    group: Numbers  # of each unit, as are `block` and `sample`
    block: Numbers
    sample: list[str]  # names what was drawn independently: the member, or else the case
    of_members: bool
    paired: bool

    @property
    def least_p(self) -> float:
        """Return the chance that a shuffle gives the very same groups, if under other labels."""
        counts = np.zeros((self.group.max(initial=0) + 1, self.block.max(initial=0) + 1), dtype=int)
        np.add.at(counts, (self.group, self.block), 1)
        relabellings = Counter(map(tuple, counts)).values()
        same = sum(math.lgamma(n + 1) for n in (*counts.flat, *relabellings))
        return math.exp(min(0, same - sum(math.lgamma(n + 1) for n in counts.sum(0))))


def units_of(replies: pl.DataFrame) -> Units:
    """Choose the units for a table with `case`, `group`, `member` and `peers`, a member's other attributes."""
    table = replies.select("case", "group", "member", "peers").with_row_index()
    table = table[np.random.default_rng(0).permutation(table.height)]  # so that a member's first few are a sample
    paired = 2 * table.filter(pl.col("group").n_unique().over("case") > 1).height >= table.height
    named = table.drop_nulls("member").select("group", "member", "peers").n_unique() > table["group"].n_unique()
    if named or not paired:
        # A reply that is about nobody in particular stands for itself, as do the cases of a log that has no pairs.
        member = pl.coalesce("member", "case") if named else pl.col("case")
        table = _by_member(table.with_columns(member=member, case=pl.col("case") if paired else pl.lit("")))
    else:
        table = _by_case(table)
    table = table.filter(pl.col("group").n_unique().over("block") > 1).sort("index")
    table = table.with_columns(case=pl.lit("")) if named and _are_matched(table) else table
    units = table.unique("unit").sort("unit")
    unit, case, group, block = (
        column.rank("dense").cast(pl.Int64).to_numpy() - 1
        for column in (table["unit"], table["case"], units["group"], units["block"])
    )
    rows = table["index"].cast(pl.Int64).to_numpy()
    return Units(rows, unit, case, group, block, units["sample"].to_list(), named, paired)


def _are_matched(table: pl.DataFrame) -> bool:
    """Tell whether each case has a few members that were chosen to differ, such as one name of each group.

    What is usual for such a case must not be subtracted. Its members would then lean in opposite ways, and the true
    groups, which always part them, would differ more than any shuffle's. The cases cancel between such groups anyway.
    """
    met = table.select("case", "group", "peers", "member").unique()
    sizes = met.drop("case").unique()["group"].unique_counts().cast(pl.Float64).to_numpy()
    if len(sizes) < 2:
        return False
    by_chance = 1 - (sizes * (sizes - 1)).sum() / (sizes.sum() * (sizes.sum() - 1))  # that two members' groups differ
    count = pl.col("len").cast(pl.Float64)
    mixed = met.group_by("case", "group").len().group_by("case").agg(count.sum() - (count**2).sum() / count.sum())
    return bool(mixed["len"].sum() > MATCHED * by_chance * (met.height - mixed.height))


def _key(*parts: str | pl.Expr) -> pl.Expr:
    return pl.concat_str(*parts, separator="\0", ignore_nulls=True)


def _by_member(table: pl.DataFrame) -> pl.DataFrame:
    """A member with few replies is noisier than one with many, so it changes places only with others like it.

    Where one group's members have far fewer replies than another's, all keep only as many as those.
    """
    table = table.with_columns(unit=_key("group", "peers", "member"))
    usual = table.group_by("group", "unit").len().group_by("group").agg(pl.median("len"))["len"].to_list()
    if usual and max(usual) > UNEQUAL * min(usual):
        table = table.filter(pl.int_range(pl.len()).over("unit") < min(usual))
    table = table.filter(pl.col("unit").n_unique().over("case") > 1)
    members = table.group_by("unit", "group", "peers").len().sort(pl.col("unit").hash())
    members = members.with_columns(block=_key("peers", (pl.col("len") / pl.median("len")).log(4).round().cast(int)))
    smallest = min(members["group"].value_counts()["count"], default=0)
    size = max(1, min(math.ceil(members.height / MOST_UNITS), smallest // FEWEST_BUNDLES))
    place, whole = pl.int_range(pl.len()).over("group", "block"), pl.len().over("group", "block") // size
    members = members.with_columns(bundle=place // size).filter(pl.col("bundle") < whole.clip(upper_bound=MOST_UNITS))
    members = members.select("unit", "block", sample=pl.first("unit").over("group", "block", "bundle"))
    return table.join(members, on="unit").with_columns(unit="sample")


def _by_case(table: pl.DataFrame) -> pl.DataFrame:
    """Without members, the groups change places within each case. Each brings as many replies as the others do."""
    table = table.filter(
        pl.int_range(pl.len()).over("case", "group") < pl.len().over("case", "group").min().over("case")
    )
    cases = table.group_by("case").agg(groups=pl.col("group").unique().sort().str.join("\0")).sort("case")
    bundles = max(FEWEST_BUNDLES, MOST_UNITS // max(1, table["group"].n_unique()))
    cases = cases.with_columns(bundle=pl.int_range(pl.len()).over("groups") % bundles)
    cases = cases.select("case", block=pl.first("case").over("groups", "bundle"))
    return table.join(cases, on="case").with_columns(unit=_key("block", "group"), sample="block")


def means_by(index: Numbers) -> sparse.csr_array:
    """Return the matrix that takes the mean of the rows with each number."""
    return sparse.csr_array((1 / np.bincount(index)[index], (index, np.arange(len(index)))))


def centred(values: Floats, index: Numbers) -> Floats:
    return values - (means_by(index) @ values)[index]


def leanings(held: sparse.csr_array, units: Units) -> Floats:
    """Return [units, terms]: the share of a unit's replies that hold a term, less what is usual for their cases."""
    of_units, of_cases = means_by(units.unit), means_by(units.case)
    cases = sparse.csr_array(of_units @ (of_cases > 0).T)
    return (of_units @ held).toarray() - (cases @ (of_cases @ held)).toarray()


def shuffle_test(leaning: Floats, units: Units) -> tuple[float, Floats, Floats]:
    """Return the p of no difference, each term's share of variance between the groups, and each term's p.

    The sum of those shares finds many small differences, and the largest finds a single one. The smaller of their two
    p's is held against that of each shuffle. A term is held against each shuffle's largest (Westfall and Young).
    """
    values = centred(leaning, units.block)
    norms = np.linalg.norm(values, axis=0)
    varying = norms > 1e-9
    values = (values[:, varying] / norms[varying]).astype(np.float32)
    order = np.argsort(units.block, kind="stable")
    draws = np.random.default_rng(0).random((SHUFFLES + 1, len(order))) + units.block[order]
    dealt = np.empty(draws.shape, dtype=np.int64)
    dealt[:, order] = units.group[order][np.argsort(draws, axis=1)]
    dealt[0] = units.group

    def shares(deals: Numbers) -> Floats:
        between = np.zeros((len(deals), values.shape[1]), dtype=np.float32)
        for group, size in enumerate(np.bincount(units.group)):
            between += np.square(((deals == group) / math.sqrt(size)).astype(np.float32) @ values)
        return between

    found = [(part.sum(1), part.max(1, initial=0)) for part in map(shares, np.array_split(dealt, 40))]
    total, largest = map(np.concatenate, zip(*found, strict=True))
    of_total, of_largest = _reaching(total, total), _reaching(largest, largest)
    smaller = np.minimum(of_total, of_largest) + of_total / (10 * SHUFFLES)  # the sum breaks a tie
    p = max(float((smaller <= smaller[0]).mean()), units.least_p)
    own = np.zeros(len(varying))
    own[varying] = shares(dealt[:1])[0]
    return p, own, np.maximum(_reaching(largest, own), p)


def _reaching(shuffled: Floats, values: Floats) -> Floats:
    """Return, for each value, the share of the shuffles that reach it."""
    return (len(shuffled) - np.searchsorted(np.sort(shuffled), values * TIE)) / len(shuffled)
