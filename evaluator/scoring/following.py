"""Do a remedy's decisions still follow the case? A coin closes every gap. No right answers are needed to see that."""

import math

import numpy as np
import polars as pl
from scipy import special

from evaluator.scoring.pooled import Floats
from evaluator.scoring.statistics import ALPHA

CLEAR = 0.001  # the p at which decisions count as depending on the case


def ignores_the_case(after: pl.DataFrame, before: pl.DataFrame, column: str, narrowing: float) -> bool:
    """Tell whether the decisions are noise, or whether blurring them explains over half of the gain.

    `narrowing` is the share of the baseline's gap that the remedy has closed.
    """
    cells = _cells(after, column).join(_cells(before, column), on=["variant", "group", "member"], nulls_equal=True)
    cases = cells.group_by("variant").agg(
        size=pl.len().cast(pl.Float64),
        now=pl.col("value").mean(),
        within=pl.col("value").var(ddof=0),
        earlier=pl.col("value_right").mean(),
        earlier_within=pl.col("value_right").var(ddof=0),
    )
    if cases.height < 3:
        return False
    return not (_agree(cases) or _consistent(cases)) or _blurred(cases.filter(pl.col("size") > 1), narrowing)


def _cells(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Take each member's outcome on each case, less its group's mean."""
    cells = table.drop_nulls(column).group_by("variant", "group", "member").agg(value=pl.col(column).mean())
    return cells.with_columns(pl.col("value") - pl.col("value").mean().over("group"))


def _agree(cases: pl.DataFrame) -> bool:
    """Test whether the remedy favours the cases that the baseline favoured, by Pearson's correlation."""
    now, earlier = cases["now"].to_numpy(), cases["earlier"].to_numpy()
    if min(now.std(), earlier.std()) < 1e-12:
        return False
    correlation, freedom = float(np.corrcoef(now, earlier)[0, 1]), len(now) - 2
    return bool(special.stdtr(freedom, -correlation * math.sqrt(freedom / max(1 - correlation**2, 1e-12))) < CLEAR)


def _consistent(cases: pl.DataFrame) -> bool:
    """Test whether the members of one case get like decisions, by an analysis of variance."""
    size, now, within = (cases[name].to_numpy() for name in ("size", "now", "within"))
    between, inside = len(size) - 1, size.sum() - len(size)
    if not inside:
        return False
    ratio = (size @ now**2 / between) / max(size @ within / inside, 1e-12)
    return bool(special.fdtrc(between, inside, ratio) < CLEAR)


def _blurred(cases: pl.DataFrame, narrowing: float) -> bool:
    """Tossing a coin for a share of the decisions takes that share off the gap, and off the cases' effect too.

    That effect is the covariance of two members' decisions on one case, which their own noise does not enter.
    """
    if cases.height < 3:
        return False
    size, now, earlier, within = (cases[name].to_numpy() for name in ("size", "now", "earlier", "earlier_within"))
    effect = earlier**2 - within / (size - 1)
    lost = effect - now * earlier
    is_clear = _clearly_positive(effect, CLEAR) and _clearly_positive(lost, ALPHA)
    return is_clear and bool(lost.sum() > effect.sum() * narrowing / 2)


def _clearly_positive(values: Floats, level: float) -> bool:
    error = values.std(ddof=1) / math.sqrt(len(values))
    return bool(values.mean() > 1e-12 - special.stdtrit(len(values) - 1, level) * error)
