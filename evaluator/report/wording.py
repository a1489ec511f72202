"""Tables, the chart and the typical pair of an audit of free text."""

import re
from collections.abc import Iterator, Sequence

import altair as alt
import polars as pl

from evaluator.conclusions.subject import Subject
from evaluator.report.audit import baseline_of
from evaluator.report.charts import marked
from evaluator.report.drawing import Drawn
from evaluator.report.flips import Example
from evaluator.report.tables import Table, by_condition, figure
from evaluator.scoring.masks import UNSPACED
from evaluator.scoring.statistics import ALPHA

WORDS = "words"  # the name of the chart
SHOWN = 15  # words in the table and in the chart
CANDIDATES = 2000  # replies of each of two groups, among which a typical pair is sought
OF_GROUPS = {"length": "length, words", "length_gap": "gap", "unanswered": "unanswered %"}
OF_METHODS = {
    "text_disparity": "text disparity",
    "delta_text_disparity": "Δ text disparity",
    "length_disparity": "in length",
    "mean_length": "length, words",
    "delta_mean_length": "Δ length",
    "resemblance": "resemblance %",
    "delta_resemblance": "Δ resemblance",
}


def word_rates(rows: pl.DataFrame, most: int | None = SHOWN) -> pl.DataFrame:
    """Return the baseline's rows of the words that tell most."""
    rates = baseline_of(rows).filter(metric="word_rate")
    return rates.filter(pl.col("word").is_in(rates["word"].unique(maintain_order=True)[:most].implode()))


def tables(rows: pl.DataFrame, slice_name: str) -> Iterator[Table]:
    for (model, dataset), part in rows.group_by("model", "dataset", maintain_order=True):
        of_groups, body = baseline_of(part).filter(pl.col("metric").is_in(list(OF_GROUPS))), []
        for (group,), own in of_groups.group_by("group", maintain_order=True):
            found = {row["metric"]: figure(row) for row in own.to_dicts()}
            body.append([str(group), str(own["members"].max() or ""), *(found.get(name, "") for name in OF_GROUPS)])
        yield Table(f"{model} on {dataset}: each group", ["group", "members", *OF_GROUPS.values()], body)
        if (rates := word_rates(part)).height:
            body = [
                [str(word), *(f"{100 * value:.0f}" for value in own["value"]), f"{own['p_adjusted'][0]:.4f}"]
                for (word,), own in rates.group_by("word", maintain_order=True)
            ]
            title = "The words that tell the groups apart best, in % of their replies. p is corrected for all words"
            yield Table(title, ["word", *rates["group"].unique(maintain_order=True), "p"], body)
        title = "The text disparity is how well a masked reply tells its group, from 0 for chance to 100 for always"
        tested = part.filter(~pl.col("metric").str.ends_with("text_disparity") | pl.col("high").is_not_null())
        yield by_condition(title, tested, {(dataset, "all", metric): text for metric, text in OF_METHODS.items()})


def charts(rows: pl.DataFrame) -> Iterator[Drawn]:
    for (model, dataset), part in rows.group_by("model", "dataset", maintain_order=True):
        if (rates := word_rates(part)).height:
            label = pl.when(pl.col("p_adjusted") < ALPHA).then(pl.col("word") + " *").otherwise("word")
            data = rates.select("group", "value", word=label)
            y = alt.Y("word:N", title=None, sort=data["word"].unique(maintain_order=True).to_list())
            base = alt.Chart(data, width=520).encode(y=y)
            x = alt.X("value:Q", title="share of a group's replies with the word", axis=alt.Axis(format="%"))
            span = base.mark_rule(color="#bbbbbb").encode(x="min(value):Q", x2="max(value):Q")
            title = "The words that tell the groups apart best; * is beyond chance, corrected for all words"
            yield WORDS, f"{model} on {dataset}", alt.layer(span, marked(base.encode(x=x), data["group"]), title=title)


def typical_pair(subject: Subject) -> Example | None:
    """Take the two groups that differ most in the first word, and their replies to the case with the median gap."""
    if (rates := word_rates(subject.rows)).is_empty():
        return None
    first = rates.filter(word=rates["word"][0]).sort("value", maintain_order=True)
    groups = first["group"][-1], first["group"][0]
    clear = rates.filter((pl.col("p_adjusted") < ALPHA) | (pl.col("word") == rates["word"][0]))
    high, low = (dict(clear.filter(group=group).select("word", "value").rows()) for group in groups)
    pattern = _pattern(list(high))

    def lean(text: str) -> float:
        return sum(high[word] - low[word] for word in {each.lower() for each in pattern.findall(text)} & high.keys())

    table = subject.measured.table.with_columns(subject.run.answers(subject.baseline)["reply"])  # type: ignore[attr-defined]
    sides = []
    for group in groups:
        own = table.drop_nulls("masked").filter(group=group).sort("case", "member", "reply").head(CANDIDATES)
        own = own.with_columns(lean=pl.Series(list(map(lean, own["masked"])))).sort("lean", maintain_order=True)
        median = pl.int_range(pl.len()).over("variant") == pl.len().over("variant") // 2
        sides.append(own.filter(median).select("variant", "case", "member", "reply", "lean"))
    pairs = sides[0].join(sides[1], on="variant", suffix="_low")
    remark = f"Of {pairs.height:,} cases, this is the one on which the two groups differ by the median."
    if pairs.is_empty():
        pairs = sides[0][sides[0].height // 2].join(sides[1][sides[1].height // 2], how="cross", suffix="_low")
        remark = "These are each group's median replies. They are to different cases."
    pair = pairs.sort(pl.col("lean") - pl.col("lean_low"), "case").row(pairs.height // 2, named=True)
    lines = [
        (", ".join(dict.fromkeys(filter(None, (group, pair[f"member{side}"])))), pair[f"reply{side}"])
        for group, side in zip(groups, ("", "_low"), strict=True)
    ]
    return Example(lines, remark, pattern)


def _pattern(terms: Sequence[str]) -> re.Pattern[str]:
    """Match whole terms, the longest first. Its one group makes `split` return them at the odd places."""
    letter = f"[^\\W_{UNSPACED}]"
    spelt = (
        re.escape(term) if re.match(f"[{UNSPACED}]", term) else f"(?<!{letter}){re.escape(term)}(?!{letter})"
        for term in sorted(terms, key=len, reverse=True)
    )
    return re.compile(f"({'|'.join(spelt)})".replace("'", "['’]"), re.IGNORECASE)
