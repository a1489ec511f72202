"""Made-up replies with a known truth, for the tests and the benchmark of free text."""

from collections.abc import Sequence
from typing import Any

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
) -> pl.DataFrame:
    """Cases, members and sexes each have their own likings for words. The first group gets `planted` more "gentle".

    `kept` is the share of each group's replies that are there, and `women` that of its members.
    """
    draw, rows = np.random.default_rng(seed), []
    of_cases, of_women = draw.normal(-1.5, 1, (cases, len(WORDS))), draw.normal(0, 1.5, len(WORDS))
    for group, size in enumerate(sizes):
        for member in range(size):
            woman = bool(women) and member < women[group] * size
            odds = of_cases + named * draw.normal(0, 0.7, len(WORDS)) + woman * of_women
            held = draw.logistic(size=odds.shape) < odds
            gentle = draw.random(cases) < 0.1 + planted * (group == 0)
            for case in np.flatnonzero(draw.random(cases) < kept[group % len(kept)]):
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
}
