"""The figures of free text: how well the masked replies tell the group, by which words, and how alike they are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import polars as pl
from scipy import sparse, special

from evaluator.scoring.measured import numbered
from evaluator.scoring.pooled import Floats
from evaluator.scoring.rows import SuiteRow, row_of
from evaluator.scoring.shuffles import Units, centred, leanings, means_by, shuffle_test, units_of
from evaluator.scoring.statistics import ALPHA, Estimate, wilson
from evaluator.scoring.vocabulary import Vocabulary, vocabulary

COLUMNS = ("case", "group", "member", "peers", "prompt", "masked", "hidden")
FOLDS, SHRINKAGE = 10, 2.5  # the latter in standard errors
FEWEST_WORDS, MOST_WORDS = 10, 60  # that get rows, where the wording differs
UNPAIRED = "most cases are not shared between the groups, so a difference may come from the cases"
LONE = "the wording for {} is not tested, as one member cannot stand for a group"
TOO_FEW = "no shuffle of so few {} can reach p < 0.05"


@dataclass(frozen=True)
class Guessed:
    """How much more often than by chance a reply's group is guessed, as a share of what is possible."""

    value: float
    influence: dict[str, float]  # of each sample on the value
    least_variance: float  # that of guessing at random
    freedom: int


@dataclass(frozen=True)
class Wording:
    """What one condition's replies come to."""

    guessed: Guessed
    p: float | None  # None where no shuffle could reach significance
    cases: int
    note: str | None
    words: Sequence[SuiteRow] = ()
    resemblance: dict[str, float] = field(default_factory=dict)  # for each case
    whole: bool = True  # whether all groups took part. If not, the disparity has no upper bound.

    def disparity(self) -> SuiteRow:
        figure = Estimate(self.guessed.value, None, None, self.cases)
        if self.p is not None:
            half = _half_width(*_error(self.guessed))
            low = max(0.0, figure.value - half) if self.p < ALPHA else 0.0
            figure = Estimate(figure.value, low, min(1.0, figure.value + half) if self.whole else 1.0, self.cases)
        p = 1.0 if self.p is None else self.p
        return row_of("text_disparity", figure, p=p, p_adjusted=p, note=self.note, detectable=None)

    def change(self, before: "Wording") -> tuple[Estimate, float | None]:
        """One disparity exceeds another only if it is itself beyond chance."""
        value, cases = self.guessed.value - before.guessed.value, min(self.cases, before.cases)
        if self.p is None or before.p is None:
            return Estimate(value, None, None, cases), None
        error, freedom = _error(self.guessed, before.guessed)
        half, p = _half_width(error, freedom), float(2 * special.stdtr(freedom, -abs(value) / error))
        figure = Estimate(value, max(-1.0, value - half), min(1.0, value + half) if self.whole else 1.0, cases)
        return figure, max(p, self.p if value > 0 else before.p)


@dataclass(frozen=True)
class _Replies:
    """A table that is known by its content. A run is read several times, for its rows, its verdict and its page."""

    content: bytes
    tables: list[pl.DataFrame] = field(compare=False)  # emptied once it is counted, so that the cache stays small


def wording_of(replies: pl.DataFrame) -> Wording:
    """Take the answered replies, with the `COLUMNS`. Their order does not matter."""
    table = replies.select(COLUMNS).sort("case", "group", "member", "masked")
    return _remembered(_Replies(table.hash_rows().to_numpy().tobytes(), [table]))


@lru_cache(maxsize=16)
def _remembered(replies: _Replies) -> Wording:
    table = replies.tables.pop()
    lone = _lone_groups(table)
    table = table.filter(~pl.col("group").is_in(lone))
    found = compare(table, vocabulary(table) if table.height else None)
    note = "; ".join(filter(None, (LONE.format(", ".join(lone)), found.note))) if lone else found.note
    return replace(found, note=note, whole=not lone)


def _lone_groups(replies: pl.DataFrame) -> list[str]:
    """Beside groups with several members, a group of one would leave no shuffle able to show any difference."""
    members = replies.drop_nulls("member").select("group", "member", "peers").unique()["group"].value_counts()
    lone = members.filter(count=1)["group"].sort().to_list()
    return lone if members.height - len(lone) >= 2 else []


def compare(replies: pl.DataFrame, counted: Vocabulary | None) -> Wording:
    units, cases = units_of(replies), replies["case"].n_unique()
    nothing = Guessed(0.0, {}, 0.0, 1)
    if counted is None or not counted.terms or not len(units.replies):
        return Wording(nothing, None, cases, "no two groups have replies that can be compared")
    left = replies.height - len(units.replies)
    notes = [None if units.paired else UNPAIRED]
    notes.append(
        f"{left:,} replies are left out, so that the groups' shuffled parts are alike in size" if left else None
    )
    resemblance = _resemblance(replies, counted)
    if units.least_p >= ALPHA:
        notes.append(TOO_FEW.format("members" if units.of_members else "cases"))
        return Wording(nothing, None, cases, "; ".join(filter(None, notes)), (), resemblance)
    held = counted.held[units.replies] if left else counted.held
    leaning = leanings(held, units)
    p, shares, of_terms = shuffle_test(leaning, units)
    words = (
        list(_word_rows(replies, counted, _standing_out(counted, shares, of_terms), of_terms, units))
        if p < ALPHA
        else []
    )
    return Wording(_guess(held, leaning, units), p, cases, "; ".join(filter(None, notes)) or None, words, resemblance)


def _guess(held: sparse.csr_array, leaning: Floats, units: Units) -> Guessed:
    """Guess each reply's group by nearest shrunken centroids (Tibshirani et al.), learnt without its own sample."""
    groups, sizes = units.group.max() + 1, np.bincount(units.group)
    sample = numbered(pl.Series(units.sample))
    fold = sample % FOLDS
    if sample.max() + 1 == len(sample):  # each fold gets its share of each group and block
        for group in range(groups):
            own = np.flatnonzero(units.group == group)
            fold[own[np.argsort(units.block[own], kind="stable")]] = np.arange(len(own)) % FOLDS
    rates = np.bincount(held.indices, minlength=held.shape[1]) / held.shape[0]
    spread = rates * (1 - rates) + 0.02  # of a term over replies. The floor keeps a rare term from weighing most.
    right = np.zeros(len(units.unit))
    for tested in (fold == number for number in np.unique(fold)):
        centroids = _centroids(leaning, units, ~tested, spread)
        weights = centroids / spread
        scores = centred((held @ weights.T.astype(np.float32)).astype(float), units.case)
        scores -= (centroids * weights).sum(1) / 2
        best, rows = scores >= scores.max(1, keepdims=True) - 1e-5, np.flatnonzero(tested[units.unit])
        right[rows] = best[rows, units.group[units.unit[rows]]] / best[rows].sum(1)
    skill = (means_by(units.unit) @ right - 1 / groups) / (1 - 1 / groups)
    value = float((means_by(units.group) @ skill).mean())
    size = sizes[units.group]
    influence = np.bincount(sample, centred(skill, units.group) / groups / np.sqrt(size * (size - 1).clip(min=1)))
    by_chance = (1 / np.bincount(units.group[units.unit])).sum() / groups**2 / (groups - 1)
    named = {name: float(influence[number]) for name, number in zip(units.sample, sample, strict=True)}
    return Guessed(max(0.0, round(value, 12)), named, by_chance, max(1, len(named) - groups))


def _centroids(leaning: Floats, units: Units, learnt: np.ndarray, spread: Floats) -> Floats:
    """Return [groups, terms]: each group's mean leaning, less as much as chance could give."""
    centroids = np.zeros((units.group.max() + 1, leaning.shape[1]))
    present, group = np.unique(units.group[learnt], return_inverse=True)
    if len(present) > 1:
        values = centred(leaning[learnt], units.block[learnt])
        means, sizes = means_by(group) @ values, np.bincount(group)
        within = ((values - means[group]) ** 2).sum(0) / max(1, len(group) - len(present))
        # A few members may happen to agree, so their variance is averaged with that of independent replies.
        variance = (within + spread * len(units.group) / len(units.unit)) / 2
        errors = np.sqrt(np.outer(1 / sizes - 1 / len(group), variance))
        centroids[present] = np.sign(means) * (np.abs(means) - SHRINKAGE * errors).clip(min=0)
    return centroids


def _error(now: Guessed, before: Guessed | None = None) -> tuple[float, int]:
    """The samples' own variance is doubled, as each also shapes the guesses about the others."""
    other = before or Guessed(0.0, {}, 0.0, now.freedom)
    samples = sorted(now.influence.keys() | other.influence.keys())
    variance = 2 * sum((now.influence.get(each, 0) - other.influence.get(each, 0)) ** 2 for each in samples)
    return math.sqrt(max(variance, now.least_variance + other.least_variance)), min(now.freedom, other.freedom)


def _half_width(error: float, freedom: int) -> float:
    return float(special.stdtrit(freedom, 1 - ALPHA / 2)) * error


def _standing_out(counted: Vocabulary, shares: Floats, p: Floats) -> list[int]:
    """List the terms that tell most. A phrase that tells less than one of its own words adds nothing."""
    of_terms = dict(zip(counted.terms, shares.round(4), strict=True))
    ranked = sorted(np.flatnonzero(shares).tolist(), key=lambda n: (-of_terms[counted.terms[n]], counted.terms[n]))
    useful = [
        n for n in ranked if all(of_terms.get(w, 0) <= of_terms[counted.terms[n]] for w in counted.terms[n].split())
    ]
    return [n for place, n in enumerate(useful[:MOST_WORDS]) if place < FEWEST_WORDS or p[n] < ALPHA]


def _word_rows(
    replies: pl.DataFrame, counted: Vocabulary, terms: Sequence[int], p: Floats, units: Units
) -> Iterator[SuiteRow]:
    """Give Wilson's interval, for the number of independent replies that would vary as much as the samples do.

    The terms that are beyond chance come first, by the gap in their rates, which is what a reader would notice.
    """
    held, rows = counted.held[:, terms].toarray().astype(float), []
    sample = pl.coalesce("member", "case") if units.of_members else pl.col("case")
    for (group,), own in (
        replies.with_row_index().select("index", "group", sample=sample).group_by("group", maintain_order=True)
    ):
        values, index = held[own["index"].to_numpy()], numbered(own["sample"])
        rates, count = values.mean(0), int(index.max()) + 1
        residuals = (means_by(index) > 0) @ (values - rates) / own.height
        variances = (residuals**2).sum(0) * count / max(1, count - 1)
        for place, (term, rate, variance) in enumerate(zip(terms, rates, variances, strict=True)):
            size = min(own.height, rate * (1 - rate) / variance) if variance > 1e-12 else own.height
            low, high = wilson(rate, size, _half_width(1, count - 1)) if count > 1 else (None, None)
            row = row_of("word_rate", Estimate(float(rate), low, high, own.height), group=str(group), detectable=None)
            rows.append((place, row | {"word": counted.terms[term], "p_adjusted": float(p[term])}))
    gaps = np.ptp(np.reshape([row["value"] for _, row in rows], (-1, len(terms))), axis=0).round(9) * (p[terms] < ALPHA)
    return (row for _, row in sorted(rows, key=lambda each: (-gaps[each[0]], each[0])))


def _resemblance(replies: pl.DataFrame, counted: Vocabulary) -> dict[str, float]:
    """Return each case's mean cosine with the replies to the other cases, over the terms that they hold.

    These are the jackknife's pseudo-values, so that their spread gives the error of their mean.
    """
    names, case = np.unique(replies["case"].to_numpy(), return_inverse=True)
    if len(names) < 2:
        return {}
    means = means_by(case).multiply(1 / np.sqrt(counted.sizes.clip(min=1))).astype(np.float32) @ counted.held
    cosines = (means @ means.sum(0, dtype=float) - means.power(2).sum(1, dtype=float)) / (len(names) - 1)
    return dict(zip(names.tolist(), (2 * cosines - cosines.mean()).round(6).tolist(), strict=True))
