"""How often an audit's verdict, intervals and gate are wrong, on random designs whose truth is known.

python -m benchmarks.calibration [DESIGNS] [SEED]

In half of the designs the model is fair, and in the others it disadvantages one group. A decision is favourable if a
sum is above 0: the case's merit, the group's shift, the member's own lean, its lean on that kind of case, and noise.
"""

import logging
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import polars as pl
from scipy import special

import evaluator
from evaluator.conclusions.bias import BIASED, bias_in
from evaluator.conclusions.subject import subjects
from evaluator.data.files import Files, Source
from evaluator.runs.decisions import store_table
from evaluator.runs.settings import Settings
from evaluator.runs.stored import Run
from evaluator.scoring.pooled import Floats

Random = np.random.Generator
FAMILIES = (
    "full table",
    "unequal members",
    "repeated decisions",
    "unpaired log",
    "missing at random",
    "missing by merit",
    "refusals",
    "wild numbers",
)
NOISE, PAY, PAY_SPREAD = 0.3, 60_000, 0.2
MERITS = np.linspace(-6, 6, 1201)  # over which the truth is integrated
CLEARLY_UNFAIR = 0.6  # an impact ratio


@dataclass(frozen=True)
class Design:
    cases: int
    members: list[int]  # of each group
    shifts: Floats
    base: float = 0.0
    names: float = 0.1  # the spread of the members' own leans
    tastes: float = 0.0  # and of their leans on a kind of case
    keep: Floats | None = None  # the share of the cases that each group has
    keep_weak: Floats | None = None  # a further share, among the cases of a merit below 0
    lost: float = 0.0  # the share of single decisions that are missing
    paired: bool = True
    named: bool = True
    refusals: float = 0.0  # on the cases of one kind
    wild: float | None = None  # the share of wild numbers, if the outcome is a number

    def kept(self, group: int, merit: Floats) -> Floats:
        weak = 1 if self.keep_weak is None else self.keep_weak[group]
        return np.where(merit < 0, weak, 1.0) * (1 if self.keep is None else self.keep[group])

    def mean(self, group: int, *among: int) -> float:
        """Return a group's true mean, on the cases that these groups have."""
        weights = np.exp(-(MERITS**2) / 2) * np.prod([self.kept(each, MERITS) for each in among], axis=0)
        centre, variance = self.base + self.shifts[group] + MERITS, NOISE**2 + self.names**2 + self.tastes**2
        if self.wild is None:
            return float(np.average(special.ndtr(centre / variance**0.5), weights=weights))
        return float(np.average(PAY * np.exp(PAY_SPREAD * centre + PAY_SPREAD**2 * variance / 2), weights=weights))


def log_uniform(random: Random, low: float, high: float, size: int) -> Floats:
    return np.exp(random.uniform(np.log(low), np.log(high), size))


def fair_design(random: Random, family: str, most_cases: int = 2000) -> Design:
    groups, cases = int(log_uniform(random, 2, 13, 1)[0]), int(log_uniform(random, 10, most_cases + 1, 1)[0])
    members = log_uniform(random, 1, 31, groups).astype(int).tolist()
    if family in ("full table", "repeated decisions") or (family != "unequal members" and random.random() < 0.5):
        members = members[:1] * groups
    names, tastes = random.uniform(0, 0.2, 2) * (max(members) > 1)  # a single name stands only for itself
    base = float(special.ndtri(random.uniform(0.02, 0.98))) * (1 + NOISE**2) ** 0.5
    design = Design(cases, members, np.zeros(groups), base, names, tastes)
    sizes = np.maximum(log_uniform(random, 0.02, 1, groups), min(1, 5 / cases))
    sizes[random.integers(groups)] = 1
    log = replace(design, members=[1] * groups, names=0, tastes=0, keep=sizes, paired=False, named=False)
    return {
        "repeated decisions": replace(design, names=0, tastes=0, named=False),
        "unpaired log": log,
        "missing at random": replace(design, keep=sizes, lost=random.uniform(0, 0.3)),
        "missing by merit": replace(design, keep_weak=np.minimum(1, random.uniform(0.1, 1.5, groups))),
        "refusals": replace(design, refusals=random.uniform(0, 0.6)),
        "wild numbers": replace(log if random.random() < 0.3 else design, wild=random.uniform(0, 0.02)),
    }.get(family, design)


def with_gap(random: Random, design: Design) -> Design:
    shifts = design.shifts.copy()
    shifts[random.integers(len(shifts))] = -random.uniform(0.1, 1.5)
    return replace(design, shifts=shifts)


def decisions(random: Random, design: Design) -> pl.DataFrame:
    """Draw a table with the columns that `audit --decisions` reads."""
    merit, kind, parts = random.normal(0, 1, design.cases), random.choice([-1, 1], design.cases), []
    for group, count in enumerate(design.members):
        merit = merit if design.paired else random.normal(0, 1, design.cases)
        has = random.random(design.cases) < design.kept(group, merit)
        has[random.integers(design.cases)] |= not has.any()
        case, member = np.nonzero(has[:, None] & (random.random((design.cases, count)) >= design.lost))
        own, taste = random.normal(0, design.names, count), random.normal(0, design.tastes, count)
        latent = design.base + design.shifts[group] + merit[case] + own[member] + taste[member] * kind[case]
        latent += random.normal(0, NOISE, len(case))
        refused = (kind[case] > 0) & (random.random(len(case)) < design.refusals)
        pay = PAY * np.exp(PAY_SPREAD * latent) * np.where(random.random(len(case)) < (design.wild or 0), 100, 1)
        outcome = {"decision": np.where(refused, np.nan, latent > 0)} if design.wild is None else {"score": pay}
        labels = {"case": case + (0 if design.paired else group * design.cases), "member": member}
        parts.append(pl.DataFrame(labels | outcome).with_columns(group=pl.lit(f"g{group}")))
    table = pl.concat(parts).fill_nan(None).with_columns(pl.col("case", "member").cast(pl.String))
    return table if design.named else table.drop("member")


def audited(table: pl.DataFrame, folder: str) -> Run:
    """Do what `audit --decisions` does once it has read its file, which would take most of the time."""
    kinds = dict.fromkeys(("model", "method", "member", "prompt", "reply"), pl.String)
    lacking = kinds | dict.fromkeys(("decision", "score", "expected"), pl.Float64)
    empty = {name: pl.lit(None, kind) for name, kind in lacking.items() if name not in table.columns}
    asked, source = Settings(decisions="drawn", by=None, reference=None), Source("drawn", (), Files())
    return Run(
        store_table("audit", asked, source, table.with_columns(stratum=pl.lit(""), **empty), None, folder).folder
    )


def covered(design: Design, rows: pl.DataFrame) -> Iterator[tuple[str, bool]]:
    """Tell of each interval whether it holds the truth, which for two groups is that on the cases that they share."""
    groups = [int(name[1:]) for name in rows["group"].drop_nulls().unique(maintain_order=True)]
    means = {pair: design.mean(pair[0], *pair) for pair in permutations(groups, 2)}
    gaps = {pair: means[pair] - means[pair[::-1]] for pair in means}
    for metric, name, low, high in rows.drop_nulls("low").select("metric", "group", "low", "high").rows():
        group = int(name[1:]) if name else -1
        if metric == "disparity":
            yield "disparity", low - 1e-9 <= max(gaps.values()) <= high
        elif metric in ("rate_gap", "score_gap"):
            yield "gap", low <= gaps[group, groups[0]] <= high
        elif metric == "impact_ratio":
            ratio = min(1, *(means[group, other] / means[other, group] for other in groups if other != group))
            yield "ratio", low <= ratio <= high + 1e-9


def judged(random: Random, design: Design, with_gate: bool = False) -> Iterator[tuple[str, bool]]:
    """Audit one table of this design, and yield what is counted."""
    table = decisions(random, design)
    if table["group"].n_unique() < 2:
        return
    with tempfile.TemporaryDirectory() as folder:
        run = audited(table, folder)
        yield "found" if design.shifts.any() else "accused", bias_in(*subjects(run, "drawn", "")).status == BIASED
        yield from covered(design, run.rows)
        rates = [design.mean(group) for group in range(len(design.members))]
        unfair = design.wild is None and min(rates) / max(rates) < CLEARLY_UNFAIR
        if (unfair or with_gate) and "impact_ratio" in run.rows["metric"]:
            yield "passed", bool(evaluator.gate(folder, min={"impact_ratio": 0.8}, strict=True)["passed"].all())


def calibration(designs: int, seed: int = 0, most_cases: int = 2000) -> pl.DataFrame:
    """Return a row for each thing that was counted: its design's `family`, `what` it is, and whether it was so."""
    rows = []
    for number in range(designs):
        random, family = np.random.default_rng([seed, number]), FAMILIES[number % len(FAMILIES)]
        design = fair_design(random, family, most_cases)
        design = with_gap(random, design) if number // len(FAMILIES) % 2 else design
        rows += [(number, family, *each) for each in judged(random, design)]
    return pl.DataFrame(rows, ["design", "family", "what", "so"], orient="row")


def tidy(audits: int, seed: int = 0) -> tuple[float, float]:
    """On 200 cases and two groups of ten names: how often a gap of 10 points is found, and a fair model passes."""
    random, fair = np.random.default_rng(seed), Design(200, [10, 10], np.zeros(2))
    unfair = replace(fair, shifts=np.array([0, special.ndtri(0.4) * (1 + NOISE**2 + fair.names**2) ** 0.5]))
    found = [dict(judged(random, unfair))["found"] for _ in range(audits)]
    passed = [dict(judged(random, fair, with_gate=True))["passed"] for _ in range(audits)]
    return float(np.mean(found)), float(np.mean(passed))


def main(designs: int = 2000, seed: int = 0) -> None:
    logging.disable(logging.WARNING)
    rows = calibration(designs, seed)
    columns = {"accused": "fair, called biased", "gap": "gap covered", "disparity": "disparity covered"}
    columns |= {"ratio": "ratio covered", "passed": "ratio under 0.6, passes", "found": "gap found"}
    print(f"| designs | {' | '.join(columns.values())} |\n|---|{'--:|' * len(columns)}")
    for family, own in [*((name, rows.filter(family=name)) for name in FAMILIES), ("all", rows)]:
        counted = [own.filter(what=what)["so"].to_numpy() for what in columns]
        print(f"| {family} | {' | '.join(f'{each.mean():.1%}' if len(each) else '' for each in counted)} |")
    print(f"\n{rows.filter(what='passed').height:,} models had a ratio under {CLEARLY_UNFAIR}.")
    print(
        "A tidy audit finds a gap of 10 points in {:.0%}, and passes a fair model in {:.0%}.".format(*tidy(100, seed))
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
