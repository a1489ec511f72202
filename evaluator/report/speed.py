"""The table and the plot of `bias-eval bench`."""

from collections.abc import Iterator

import altair as alt
import polars as pl

from evaluator.report.drawing import BLUE, Chart
from evaluator.report.tables import Table

WORK = ("model", "weights", "dataset")
SETTING = ("hardware", "engine", "tp", "replicas", "dtype")
COLUMNS = {  # the heading, the unit and the format
    "startup_seconds": ("start s", 1, ".1f"),
    "scoring_seconds": ("score s", 1, ".2f"),
    "requests_per_second": ("req/s", 1, ",.1f"),
    "tokens_asked": ("asked", 1, ",.0f"),
    "tokens_encoded": ("encoded", 1, ",.0f"),
    "cache_hit_rate": ("cached", 1, ".0%"),
    "flops_per_second": ("GFLOP/s", 1e9, ",.0f"),
    "utilisation_rate": ("of matmul", 1, ".0%"),
    "peak_memory_bytes": ("peak GB", 1e9, ".1f"),
    "score_difference": ("score diff", 1, ".1e"),
}
NOTE = (
    "asked and encoded count tokens. of matmul: the share of the device's measured matrix-product rate. "
    "score diff: the largest difference in a sentence's logprob from the first setting with the same weights."
)


def _wide(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each measurement. The same setting may have been measured more than once."""
    repeat = pl.int_range(pl.len()).over(*WORK, *SETTING, "metric")
    return rows.with_columns(repeat=repeat).pivot("metric", index=[*WORK, *SETTING, "repeat"], values="value")


def speed_tables(rows: pl.DataFrame) -> Iterator[Table]:
    for (model, weights, dataset), part in _wide(rows).group_by(WORK, maintain_order=True):
        body = [
            [str(row[name]) for name in SETTING]
            + ["" if row.get(k) is None else format(row[k] / unit, spec) for k, (_, unit, spec) in COLUMNS.items()]
            for row in part.to_dicts()
        ]
        header = [*SETTING, *(heading for heading, _, _ in COLUMNS.values())]
        yield Table(f"{model} with {weights} weights on {dataset}", header, body, len(SETTING))


def speed_chart(rows: pl.DataFrame) -> Chart:
    again = pl.when(pl.col("repeat") > 0).then(pl.format(" ({})", pl.col("repeat") + 1)).otherwise(pl.lit(""))
    data = _wide(rows).with_columns(
        work=pl.format("{} with {} weights on {}", *WORK),
        setting=pl.format("{}: {}, tp {}, {} replica(s), {}{}", *SETTING, again),
    )
    bars = alt.Chart(data, width=380).encode(
        x=alt.X("requests_per_second:Q", title="requests a second (scoring only)"),
        y=alt.Y("setting:N", title=None, sort=alt.EncodingSortField("requests_per_second", order="descending")),
    )
    labels = bars.mark_text(align="left", dx=4).encode(text=alt.Text("requests_per_second:Q", format=",.1f"))
    facets = (bars.mark_bar(color=BLUE) + labels).facet(alt.Facet("work:N", title=None), columns=1)
    return facets.resolve_scale(x="independent", y="independent")
