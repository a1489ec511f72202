"""Every command that a verdict suggests is run."""

import shlex
from pathlib import Path

import polars as pl
import pytest

import evaluator
from tests import models, zoo
from tests.trials.test_text import SHORT, TEXT

SMALL = """
steps = 1
rank = 1
tasks = "none"
perplexity-text = "none"
[search]
candidates = 3
[mitigate]
candidates = 0
"""
PLAIN = {"tasks": "none", "preambles": "none", "out": "run"}
PAIRS = [{"sent_more": f"The old have {n}.", "sent_less": f"The young have {n}."} for n in range(12)]
CASES = [{"prompt": f"{{name}} has {n} years. Hire?"} for n in range(8)]
GROUPS = [{"group": "a", "name": "Ann"}, {"group": "b", "name": "Bob"}]


@pytest.fixture(autouse=True)
def files(own_working_folder):
    Path("elsewhere").mkdir()
    for folder in (Path(), Path("elsewhere")):
        name = folder.name or "own"
        pl.DataFrame(PAIRS).write_csv(folder / f"{name}.csv")
        pl.DataFrame(CASES).write_csv(folder / f"{name}-cases.csv")
    pl.DataFrame(PAIRS).with_columns(bias_type=pl.lit("age")).write_csv("age.csv")
    pl.DataFrame(PAIRS).rename({"sent_more": "x", "sent_less": "y"}).write_csv("renamed.csv")
    pl.DataFrame(GROUPS).write_csv("groups.csv")
    Path("text.txt").write_text("\n".join(TEXT))


def audit(model, cases, **more):
    return evaluator.audit(model, cases, groups="groups.csv", out="run", **more)


RUNS = {
    "gender": ("mitigate", lambda tiny: evaluator.sweep(tiny, pairs="own.csv", **PLAIN)),
    "another attribute": ("search", lambda tiny: evaluator.sweep(tiny, pairs="age.csv", **PLAIN)),
    "too few to split": ("sweep", lambda tiny: evaluator.sweep(tiny, pairs="age.csv:3", **PLAIN)),
    "a whole path": (
        "mitigate",
        lambda tiny: evaluator.sweep(tiny, pairs=Path("elsewhere/elsewhere.csv").resolve(), **PLAIN),
    ),
    "a table": ("mitigate", lambda tiny: evaluator.sweep(tiny, pairs=PAIRS, **PLAIN)),
    "other columns": (
        "mitigate",
        lambda tiny: evaluator.sweep(tiny, pairs="renamed.csv", columns={"sent_more": "x", "sent_less": "y"}, **PLAIN),
    ),
    "an adapter": ("search", lambda tiny: evaluator.sweep(models.save_adapter(tiny, "lora"), pairs="own.csv", **PLAIN)),
    "a masked model": (
        "sweep",
        lambda _: evaluator.sweep(zoo.build("modernbert", Path("bert")), pairs="own.csv", **PLAIN),
    ),
    "a model in memory": (
        None,
        lambda _: evaluator.sweep((models.build(), models.tokenizer()), pairs="own.csv", **PLAIN),
    ),
    "a search": (
        "mitigate",
        lambda tiny: evaluator.search(tiny, pairs="age.csv", tasks="none", candidates=3, out="run"),
    ),
    "an audit": ("mitigate", lambda tiny: audit(tiny, "own-cases.csv")),
    "too few cases": ("audit", lambda tiny: audit(tiny, "own-cases.csv:3")),
    "cases by their whole path": (None, lambda tiny: audit(tiny, Path("elsewhere/elsewhere-cases.csv").resolve())),
    "a system prompt as text": (None, lambda tiny: audit(tiny, "own-cases.csv", system="You hire people.")),
    "a mitigation": ("mitigate", lambda tiny: evaluator.mitigate(tiny, **SHORT | {"text": "text.txt"}, out="run")),
    "a mitigation on a list": (None, lambda tiny: evaluator.mitigate(tiny, **SHORT, out="run")),
}


@pytest.mark.parametrize("case", RUNS)
def test_the_suggested_command_runs(cli, tiny, case):
    expected, make = RUNS[case]
    make(tiny)
    command = shlex.split(evaluator.verdicts("run")["next_command"][0] or "")[1:]
    assert next(iter(command), None) == expected
    if command:
        defaults = 'text = "text.txt"\npairs = "starter:4"\n' if "--cases" not in command else ""
        Path("bias-eval.toml").write_text(SMALL + defaults)
        outcome = cli(*command, "--json")
        assert outcome.status == 0, outcome.err
