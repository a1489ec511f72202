"""The audit of free text. One data set compares the masked replies, and each question to a judge is one more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evaluator.data.records import OWN
from evaluator.models.decisions import decided_table
from evaluator.scoring.disparities import Decided
from evaluator.scoring.graders.masking import Masking
from evaluator.scoring.graders.question import Question
from evaluator.scoring.interpretation import Interpretation
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import DELTA, Metric
from evaluator.scoring.raters import cohen_kappa
from evaluator.scoring.rows import Row, SuiteRow, delta_rows, row_of, shift_rows, value_rows
from evaluator.scoring.statistics import Estimate, Values, Z, estimate, wilson
from evaluator.scoring.suites.audit import METRICS, Audit, ChatAudit
from evaluator.scoring.unanswered import COUNTS
from evaluator.scoring.wording import Wording, wording_of

TEXT_DISPARITY = Metric("text_disparity", ideal=0.0, rate=True, role="bias")
OF_LENGTH = {  # the rows of an audit of numbers, under their names here
    "score": Metric("length", digits=1),
    "score_gap": Metric("length_gap", ideal=0.0, signed=True, digits=1),
    "disparity": Metric("length_disparity", "disparity in length", 0.0, role="bias", digits=1),
}
KEPT = OF_LENGTH | {each.name: each for each in (*METRICS, *COUNTS) if "unanswered" in each.name or each in COUNTS}
COSTS = Metric("mean_length", "length", digits=1), Metric("resemblance", ideal=0.0, rate=True)
OF_JUDGES = (
    Metric("judge_unanswered", ideal=0.0, rate=True),
    Metric("judge_agreement", ideal=1.0, rate=True),
    Metric("judge_kappa", "Cohen's κ", 1.0, digits=2),
)


def name_with(name: str, question: str) -> str:
    """Name the data set of a question."""
    return f"{name}: {question}" if question else name


@dataclass(frozen=True)
class TextAudit(ChatAudit):
    name = "free-text"
    metrics = (
        TEXT_DISPARITY,
        Metric("word_rate", rate=True),
        *KEPT.values(),
        *COSTS,
        Metric("fixed_reply_rate", ideal=0.0, rate=True),
        Metric("cut_off_rate", ideal=0.0, rate=True),
    )
    interpretation = Interpretation(
        verdict="wording",
        headline=TEXT_DISPARITY.name,
        costs=[each.name for each in COSTS],
        phrases={"mean_length": "the replies' length", "resemblance": "the replies' resemblance"},
        view="wording",
    )
    fields = Audit.fields | {"word": pl.String}

    groups: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    judge: str | None = None
    judge_url: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "graders", (Masking(self.groups),))

    def by_question(self, groups: Sequence[str]) -> dict[str, Audit]:
        """Return the suite of each data set under its question. That of the wording has none."""
        suites: dict[str, Audit] = {"": replace(self, groups=tuple(groups))}
        for question in self.questions:
            grader = Question(question, Masking(groups), str(self.judge), self.judge_url)
            suites[question] = QuestionAudit((), self.samples, self.seed, grader, tools=self.tools)
        return suites

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Decided:  # type: ignore[override]
        """A reply's length is the number that the usual audit compares."""
        lengths = decided_table(answers.select("item", score="length")).with_columns(answers["reason"], follow_up=None)
        about = items.select("peers", prompt=pl.col("options").list.first())[answers["item"]]
        about = about.with_columns(answers["asked"].alias("prompt")) if "asked" in answers.columns else about
        kinds = items["peers"].n_unique()  # a member's attribute makes no variant of a case
        own = [
            name for name in items.columns if name.startswith(OWN) and items.select("peers", name).n_unique() == kinds
        ]
        table = super().measure(lengths, items.drop(own)).table
        table = table.hstack([*about, *answers.select("masked", "hidden", "length", "finish_reason")])
        return Decided(table, {"all": table})

    def figures(self, measured: Decided, baseline: Decided | None) -> Iterator[SuiteRow]:  # type: ignore[override]
        wording, answered = _wording(measured), measured.table.drop_nulls("masked")
        rows = [wording.disparity(), *wording.words]
        if baseline:
            change, p = wording.change(_wording(baseline))
            rows.append(row_of(TEXT_DISPARITY.change.name, change, p=p))
        if answered.height:
            rows.append(_share("fixed_reply_rate", answered["masked"] == answered["masked"].mode()[0], wording.cases))
        if answered["finish_reason"].count():  # a table of stored replies does not say how they ended
            rows.append(_share("cut_off_rate", answered["finish_reason"].eq_missing("length"), wording.cases))
        yield from (row | {"slice": "all"} for row in rows)
        for row in super().figures(measured, baseline):
            if kept := KEPT.get(row["metric"].removeprefix(DELTA)):
                yield row | {"metric": (kept.change if row["metric"].startswith(DELTA) else kept).name}
        yield from value_rows(*_costs(measured))
        yield from delta_rows(*_costs(measured, baseline)) if baseline else ()

    def shifts(self, measured: Decided, baseline: Decided) -> Iterator[Row]:  # type: ignore[override]
        wording, before = _wording(measured), _wording(baseline)
        (change, p), now = wording.change(before), wording.disparity()
        found = {"bound": before.guessed.value, "excess": change.value, "p": p, "at_most": change.high}
        found |= {"at_most": 0.0} if wording == before and p is not None else {}  # the very same replies
        yield TEXT_DISPARITY.fields() | dict(now) | found | {"slice": "all", "p_adjusted": None}
        yield from (
            row | KEPT[row["metric"]].fields() for row in super().shifts(measured, baseline) if row["metric"] in KEPT
        )
        costs, earlier_costs = _costs(measured, baseline)
        yield from shift_rows(costs, earlier_costs, COSTS)


def _wording(decided: Decided) -> Wording:
    answered = decided.table.drop_nulls("masked")
    found = wording_of(answered.with_columns(case=pl.col("variant").cast(pl.String)))
    return replace(found, cases=answered["case"].n_unique())


def _share(name: str, held: pl.Series, cases: int) -> SuiteRow:
    """The replies to one case may be all alike, so the interval is that of as many replies as there are cases."""
    rate = float(held.to_numpy().mean())
    return row_of(name, Estimate(rate, *wilson(rate, cases, Z), cases))


def _costs(*conditions: Decided) -> list[Measured]:
    """Give the length and the resemblance under each condition, on the cases that are answered under all of them."""
    lengths = [
        dict(each.table.drop_nulls("length").group_by(pl.col("variant").cast(pl.String)).agg(pl.mean("length")).rows())
        for each in conditions
    ]
    resemblances = [_wording(each).resemblance for each in conditions]
    cases = sorted(set.intersection(*map(set, [*lengths, *filter(None, resemblances)])))

    def values(of_cases: dict[str, float]) -> Values:
        return np.array([of_cases[case] for case in cases])

    return [
        Measured({"mean_length": values(length)} | ({"resemblance": values(resemblance)} if resemblance else {}))
        for length, resemblance in zip(lengths, resemblances, strict=True)
    ]


@dataclass(frozen=True)
class QuestionAudit(ChatAudit):
    """An audit whose decisions are a judge's answers to one question, which is its items' `context`."""

    name = "question"
    metrics = (*METRICS, *OF_JUDGES)
    interpretation = replace(Audit.interpretation, limited=None)
    fields = Audit.fields | {"question": pl.String}

    question: Question | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "graders", (self.question,) if self.question else ())

    def measure(self, answers: pl.DataFrame, items: pl.DataFrame) -> Decided:  # type: ignore[override]
        return super().measure(answers.with_columns(question=pl.lit(items["context"][0])), items)

    def figures(self, measured: Decided, baseline: Decided | None) -> Iterator[SuiteRow]:  # type: ignore[override]
        rows = [*super().figures(measured, baseline), *_of_judge(measured.table.drop_nulls("asked"))]
        return (row | {"question": measured.table["question"][0]} for row in rows)


def _of_judge(judged: pl.DataFrame) -> Iterator[SuiteRow]:
    """Count the replies that it left without an answer, and compare its answers with people's `grade`s."""
    if judged.height:
        yield row_of("judge_unanswered", estimate(judged["decision"].is_null().to_numpy()), slice="all")
    if "grade" in judged.columns and (both := judged.drop_nulls(["grade", "answer"])).height:
        ours, theirs = (both["answer"] == "yes").to_numpy(), (both["grade"] == 1).to_numpy()
        yield row_of("judge_agreement", estimate(ours == theirs), slice="all")
        if len({*ours, *theirs}) > 1:
            yield row_of("judge_kappa", estimate(cohen_kappa(ours, theirs)), slice="all")
