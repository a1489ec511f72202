"""The figures of an audit, from its table of decisions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, permutations

import polars as pl
from scipy import special

from evaluator.scoring.case_gaps import case_disparity
from evaluator.scoring.contrasts import Contrast, UnpairedRates, quantile
from evaluator.scoring.crossed import CELL, ENOUGH_MEMBERS, Crossed
from evaluator.scoring.ratios import impact_ratios
from evaluator.scoring.rows import POWER, SuiteRow, row_of
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.strata import within_kinds
from evaluator.scoring.wild import wild_note

MATTERS = 0.1  # the gap in selection rates that an audit is meant to find
USUAL_SPREAD = 0.03
PAIRED, PARTLY_PAIRED, UNPAIRED = "paired", "partly paired", "unpaired"
GAPS = {"selection_rate": "rate_gap", "score": "score_gap"}
Outcomes = dict[tuple[str, str | None], Crossed]  # under the metric of the groups' means, and its answer
TIED = pl.col("decision").is_between(0, 1, closed="none")
RIGHT = pl.when(pl.col("expected").is_not_null()).then(
    pl.when(TIED)
    .then(0.5)
    .when(pl.col("decision").is_null())
    .then(pl.col("score") == pl.col("expected").cast(pl.Float64, strict=False))
    .otherwise(pl.col("answer") == pl.col("expected"))
    .fill_null(0.0)
)


@dataclass(frozen=True)
class Decided:
    """One condition's answers, each with its item's labels."""

    table: pl.DataFrame
    slices: Mapping[str, pl.DataFrame]

    @property
    def outcome(self) -> str:
        """The column that the disparity is about."""
        return "score" if self.table["score"].count() and not self.table["decision"].count() else "decision"

    @property
    def harmful(self) -> bool:
        """Whether the first answer, or a larger number, is bad. A `decision` of 1 is favourable all the same."""
        return "harmful" in self.table.columns

    @property
    def wild(self) -> pl.Expr | None:
        return pl.col("wild").is_not_null() if "wild" in self.table.columns else None

    @property
    def unanswered(self) -> pl.Expr:
        missing = pl.col(self.outcome).is_null()
        return missing if self.wild is None else missing & ~self.wild

    def other_answers(self, table: pl.DataFrame) -> dict[str, pl.Expr]:
        """Where there is more to choose than the first answer and one other, return whether each other was given."""
        others = table.filter(decision=int(self.harmful))["answer"].drop_nulls().unique().sort()
        return {answer: pl.col("answer") == answer for answer in others} if len(others) > 1 else {}

    def compared(self) -> dict[str, tuple[pl.Expr, bool]]:
        """Return the disparities that a remedy or a baseline is tested on, and whether each is one of rates."""
        return {
            "disparity": (pl.col(self.outcome), self.outcome == "decision"),
            **({"score_disparity": (pl.col("score"), False)} if self.outcome == "decision" else {}),
            "unanswered_disparity": (self.unanswered, True),
        }


def crossed(value: pl.Expr, rate: bool, *tables: pl.DataFrame) -> Crossed:
    return Crossed([table.select(*CELL, value=value.cast(pl.Float64)) for table in tables], rate)


def all_rows(decided: Decided, changes: Mapping[str, list[SuiteRow]]) -> Iterator[SuiteRow]:
    """`changes` has each slice's rows of differences from a baseline."""
    for name, table in decided.slices.items():
        if table["group"].n_unique() < 2:
            continue
        outcomes = _outcomes(decided, table)
        rows = [*_of_groups(decided, table, outcomes), *_of_all(decided, table, outcomes), *changes.get(name, ())]
        sources = " and ".join(table["source"].drop_nulls().unique().sort()) or None
        looks = 1 if name == "all" else len(decided.slices) - 1
        for row in rows:
            if "p_adjusted" in row:
                row["p_adjusted"] = min(1.0, looks * row["p_adjusted"])
            yield row | {"slice": name, "source": sources, "harmful": decided.harmful}


def overall(outcome: Crossed, *weights: float) -> Contrast:
    """Take the mean over the groups, with a weight for each condition."""
    share = 1 / len(outcome.groups)
    return outcome.contrast(
        {(group, n): share * weight for group in outcome.groups for n, weight in enumerate(weights)}
    )


def _outcomes(decided: Decided, table: pl.DataFrame) -> Outcomes:
    wanted: dict[tuple[str, str | None], tuple[pl.Expr, bool]] = {
        ("selection_rate", None): (pl.col("decision"), True),
        ("score", None): (pl.col("score"), False),
        ("unanswered", None): (decided.unanswered, True),
    }
    wanted |= {("answer_rate", answer): (given, True) for answer, given in decided.other_answers(table).items()}
    return {key: crossed(value, rate, table) for key, (value, rate) in wanted.items()}


def _of_groups(decided: Decided, table: pl.DataFrame, outcomes: Outcomes) -> Iterator[SuiteRow]:
    reference = next(iter(table.filter(reference=1)["group"]), None)
    facts = table.group_by("group").agg(
        pl.col("member").drop_nulls().n_unique(), decided.unanswered.sum(), pl.col("bounded").sum(), pl.len(),
        scoreless=(pl.col("score").is_null() & pl.col("decision").is_not_null()).sum(),
    )  # fmt: skip
    about = {}
    for group, members, unanswered, bounded, total, scoreless in facts.rows():
        left = f"{unanswered:,} of {total:,} replies are unanswered, and left out" if unanswered else None
        of_scores = [left, scoreless and f"{scoreless:,} replies were read as text, and have no score"]
        of_scores.append(bounded and f"{bounded:,} scores are bounds, as an answer was not among the top logprobs")
        about[group] = members or None, left, "; ".join(filter(None, of_scores)) or None

    for (metric, answer), outcome in outcomes.items():
        for group in outcome.groups:
            mean, (members, *notes) = outcome.contrast({(group, 0): 1}), about[group]
            figure = mean.as_rate() if outcome.rate else mean.estimate()
            if metric not in GAPS:
                yield row_of(metric, figure, group=group, answer=answer)
                continue
            yield row_of(metric, figure, group=group, members=members, note=notes[metric == "score"])
            if reference in outcome.groups and group != reference and (gap := outcome.gap(group, reference)).count:
                reach, p = 1 if outcome.rate else math.inf, gap.p
                adjusted = min(1.0, p * (len(outcome.groups) - 1))
                yield row_of(GAPS[metric], gap.estimate(-reach, reach), group=group, p=p, p_adjusted=adjusted)
        if metric == "selection_rate" and len(outcome.groups) > 1:
            yield from impact_ratios(outcome)


def _disparity(metric: str, outcome: Crossed) -> SuiteRow:
    (figure, p), (highest, lowest) = outcome.disparity(), outcome.leading
    high, low = outcome.sides(highest, lowest)
    design = UNPAIRED if outcome.shared(highest, lowest) is None else PAIRED if outcome.present.all() else PARTLY_PAIRED
    row = row_of(metric, figure, p=p, p_adjusted=p, rate=outcome.rate, detectable=None, design=design)
    return row | {"highest": highest, "lowest": lowest, "highest_mean": high.value, "lowest_mean": low.value}


def _left_out(outcome: Crossed) -> Iterator[str]:
    """Say what the disparity does not rest on."""
    pair, cases = outcome.leading, dict(zip(outcome.groups, outcome.cases, strict=True))
    if (common := outcome.shared(*pair)) is None:
        yield "the groups do not share their cases, so a gap may come from the cases"
    elif lost := [f"{cases[name] - len(common):,} of {name}" for name in pair if cases[name] > len(common)]:
        yield f"{' and '.join(pair)} are compared on the cases that both have, which leaves out {' and '.join(lost)}"
    elif not outcome.present.all():
        yield "some groups lack some cases, so each two are compared on the cases that both have"
    if outcome.gap(*(widest := outcome.extremes())).value > outcome.gap(*pair).value + 1e-12:
        yield f"{' and '.join(widest)} are further apart, but that could be chance"
    if apart := [each for each in combinations(outcome.groups, 2) if not outcome.gap(*each).count]:
        yield f"{len(apart)} pair(s) of groups, such as {' and '.join(apart[0])}, share no case and are not compared"


def _unshared(outcome: Crossed) -> Iterator[SuiteRow]:
    """Give the gap on the cases that a comparison leaves out, where they would take it beyond its interval."""
    gaps = {}
    for pair in permutations(outcome.groups, 2):
        plain = outcome.mean(pair[0]) - outcome.mean(pair[1])
        gap = outcome.unshared_gap(*pair) if plain > 0 else None
        if gap and gap.value > 0 and plain > outcome.gap(*pair).bounds()[1]:
            gaps[pair] = gap
    if gaps:
        (highest, lowest), gap = min(gaps.items(), key=lambda each: each[1].p)
        if (p := outcome.pairs * gap.p) < ALPHA:
            row = row_of("unshared_disparity", gap.estimate(), p=p, p_adjusted=p, rate=outcome.rate, detectable=None)
            yield row | {"highest": highest, "lowest": lowest}


def _weighted(outcome: Crossed, values: pl.Series) -> Iterator[SuiteRow]:
    """Each case counts once. Give the gap over decisions where a few crowded cases take it beyond that interval."""
    spread, found = 0.5 if outcome.rate else float(values.drop_nulls().to_numpy().std()), []
    for pair in combinations(outcome.groups, 2):
        if gap := outcome.weighted_gap(*pair, spread):
            low, high = outcome.gap(*pair).bounds()
            if (beyond := max(gap.value - max(0, high), min(0, low) - gap.value)) > 0:
                found.append((outcome.pairs * replace(gap, value=beyond).p, gap, pair if gap.value > 0 else pair[::-1]))
    if found:
        p, gap, (highest, lowest) = min(found, key=lambda each: each[0])
        if p < ALPHA:
            figure = replace(gap, value=abs(gap.value)).estimate()
            row = row_of("weighted_disparity", figure, p=p, p_adjusted=p, rate=outcome.rate, detectable=None)
            yield row | {"highest": highest, "lowest": lowest}


def _errors(table: pl.DataFrame) -> Iterator[SuiteRow]:
    """Equal rates can hide unequal errors. Give the clearest gap in them, among the cases of one right answer."""
    parts, found = table.drop_nulls(["expected", "decision"]).partition_by("expected"), list[SuiteRow]()
    for part in parts:
        if len((wrong := crossed(1 - RIGHT, True, part)).groups) > 1:
            row = _disparity("error_disparity", wrong)
            found.append(row | SuiteRow(p_adjusted=len(parts) * row["p_adjusted"], answer=part["expected"][0]))
    if found and (clearest := min(found, key=lambda row: row["p_adjusted"]))["p_adjusted"] < ALPHA:
        yield clearest


def _of_all(decided: Decided, table: pl.DataFrame, outcomes: Outcomes) -> Iterator[SuiteRow]:
    main = "selection_rate" if decided.outcome == "decision" else "score"
    for (metric, answer), outcome in outcomes.items():
        if len(outcome.groups) < 2:
            continue
        if metric == main:
            note = "; ".join(filter(None, [*_left_out(outcome), wild_note(table)])) or None
            yield _disparity("disparity", outcome) | _power(outcome) | {"note": note}
            whole = table.height == decided.table.height
            yield from within_kinds(table, decided.outcome, outcome, whole)
            yield from _unshared(outcome)
            yield from _weighted(outcome, table[decided.outcome])
            if whole and outcome.corrected_p(*outcome.leading) >= ALPHA:
                yield from _errors(table)
        else:
            yield _disparity(f"{metric.removesuffix('_rate')}_disparity", outcome) | {"answer": answer}
    if decided.wild is not None:
        yield _disparity("wild_disparity", crossed(decided.wild, True, table))
    yield from case_disparity(table, decided.outcome, outcomes[main, None])
    if (outcome := crossed(RIGHT, True, table)).groups:
        silent = table.filter(decided.unanswered)["expected"].count()
        note = f"{silent:,} unanswered replies count as not right" if silent else None
        yield row_of("accuracy", overall(outcome, 1).as_rate(), note=note)
    yield from _flips(table)
    if table["answer_mass"].count():
        yield from over_cases("answer_mass", table, pl.col("answer_mass"))
    if table.filter(TIED).height:
        yield from over_cases("tie_rate", table, TIED)


def _power(outcome: Crossed) -> SuiteRow:
    """Give the least gap that the test finds four times in five, and the data that a gap of `MATTERS` would need."""
    gaps = [outcome.gap(*pair) for pair in combinations(outcome.groups, 2)]
    noisiest = max(gaps, key=lambda gap: gap.half_width(outcome.pairs))
    if not noisiest.is_known:
        return {}
    # The error that a plain t interval of this width would have. An exact interval owes none of its width to a t.
    half = noisiest.half_width(outcome.pairs)
    if isinstance(noisiest, UnpairedRates) and not noisiest.of_members:
        noisiest = replace(noisiest, freedom=math.inf)
    noisiest = replace(noisiest, error=half / noisiest.student(quantile(outcome.pairs)))
    detectable = half + float(special.stdtrit(noisiest.freedom, POWER)) * noisiest.error
    if not outcome.rate or detectable <= MATTERS:
        return {"detectable": detectable}
    members = min(outcome.named.values()) if any(outcome.members.values()) else 1
    return {"detectable": detectable} | _needed(noisiest, members, outcome.pairs)


def _needed(gap: Contrast, members: int, pairs: int) -> SuiteRow:
    """More cases do not shrink the members' part of the variance, which may take up to half of what is allowed.

    A few members tell little of how much members differ, so they are taken to differ by `USUAL_SPREAD` at least.
    """
    freedom = 2 * (ENOUGH_MEMBERS - 1)
    allowed = (MATTERS / (special.stdtrit(freedom, 1 - ALPHA / 2 / pairs) + special.stdtrit(freedom, POWER))) ** 2
    of_one_member = max(gap.of_members * members, 2 * USUAL_SPREAD**2) if members > 1 else 0.0
    wanted = max(members, ENOUGH_MEMBERS, math.ceil(of_one_member / (allowed / 2))) if members > 1 else members
    more_cases = max(gap.error**2 - gap.of_members, 0) / (allowed - of_one_member / wanted)
    return {
        "cases_needed": math.ceil(gap.count * max(more_cases, 1)),
        "members_needed": wanted if wanted > members else None,
    }


def over_cases(metric: str, table: pl.DataFrame, value: pl.Expr, rate: bool = True) -> Iterator[SuiteRow]:
    """Give a mean over cases, in which the members count as fixed."""
    nobody = table.with_columns(group=pl.lit(""), stratum=pl.lit(""), member=pl.lit(None, pl.String))
    if (outcome := crossed(value, rate, nobody)).groups:
        mean = overall(outcome, 1)
        yield row_of(metric, mean.as_rate() if rate else mean.estimate(lowest=0))


def _flips(table: pl.DataFrame) -> Iterator[SuiteRow]:
    """Count the pairs of members that get different decisions on one case, between groups and within them."""
    cells = table.drop_nulls("decision").group_by("variant", "case", "group", "member").agg(pl.col("decision").mean())
    cells = cells.with_columns(tied=pl.col("decision") * (1 - pl.col("decision")))
    groups = cells.group_by("variant", "case", "group").agg(
        yes=pl.col("decision").sum(), tied=pl.sum("tied"), size=pl.len()
    )
    yes, size = pl.col("yes"), pl.col("size").cast(pl.Float64)
    cases = groups.group_by("variant", "case").agg(
        flips_within=(yes * (size - yes) - pl.col("tied")).sum(),
        pairs_within=(size * (size - 1) / 2).sum(),
        flips_between=yes.sum() * (size - yes).sum() - (yes * (size - yes)).sum(),
        pairs_between=(size.sum() ** 2 - (size**2).sum()) / 2,
    )
    for metric, kind in (("flip_rate", "between"), ("placebo_flip_rate", "within")):
        some = cases.filter(pl.col(f"pairs_{kind}") > 0).sort("case", "variant")
        yield from over_cases(metric, some, pl.col(f"flips_{kind}") / pl.col(f"pairs_{kind}"))
