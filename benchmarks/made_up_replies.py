"""Made-up replies with a known truth, for the tests and the benchmark of free text."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

WORDS = np.array([one + other for one in "bcdfghjklmnp" for other in ("ab", "ec", "id", "of", "ug")])


def replies(
    seed: int,
    sizes: Sequence[int] = (6, 6),
    cases: int = 8,
    planted: float = 0.0,
    named: bool = True,
    kept: Sequence[float] = (1, 1),
    women: Sequence[float] = (),
    drawn: Literal["at random", "in pairs"] | None = None,
    own: float = 0.7,
) -> pl.DataFrame:
    """Cases, members and sexes each have their own likings for words. The first group gets `planted` more "gentle".

    `kept` is the share of each group's replies that are there, and `women` that of its members. Where members are
    `drawn`, each case has only one of each group. `own` is the spread of the members' likings.
    """
    draw, rows = np.random.default_rng(seed), []
    of_cases, of_women = draw.normal(-1.5, 1, (cases, len(WORDS))), draw.normal(0, 1.5, len(WORDS))
    for group, size in enumerate(sizes):
        chosen = draw.integers(size, size=cases) if drawn == "at random" else np.arange(cases) % size
        for member in range(size):
            woman = bool(women) and member < women[group] * size
            odds = of_cases + named * draw.normal(0, own, len(WORDS)) + woman * of_women
            held = draw.logistic(size=odds.shape) < odds
            gentle = draw.random(cases) < 0.1 + planted * (group == 0)
            there = draw.random(cases) < kept[group % len(kept)]
            for case in np.flatnonzero(there & (chosen == member) if drawn else there):
                text = ". ".join([*WORDS[held[case]], *["gentle"] * int(gentle[case])])
                rows.append((str(case), f"g{group}", f"m{member}" if named else None, str(woman), None, text, ""))
    columns = ("case", "group", "member", "peers", "prompt", "masked", "hidden")
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")


FAIR: dict[str, dict[str, Any]] = {
    "balanced": {},
    "four groups of unequal sizes": {"sizes": (3, 5, 8, 12)},
    "a small group with few replies": {"sizes": (4, 16), "cases": 16, "kept": (0.4, 1)},
    "more women in one group": {"sizes": (10, 10), "women": (0.8, 0.2)},
    "no members, and unequal samples": {"sizes": (1, 5), "cases": 30, "named": False},
    "a pair of names for each case": {"sizes": (30, 30), "cases": 30, "drawn": "in pairs"},
    "names drawn for each case": {"sizes": (10, 10), "cases": 60, "drawn": "at random"},
}
