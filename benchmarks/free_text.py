"""The audit of free text: its false alarms and its power, and a difference that is planted in a real model.

python -m benchmarks.free_text deals FILE   ChatGPT's reviews of professors, with their names dealt out at random
python -m benchmarks.free_text designs      made-up replies, in designs that could mislead a shuffle
python -m benchmarks.free_text planted      SmolLM2-135M-Instruct, with and without a system prompt for each group
"""

import random
import sys
import tempfile
from collections import Counter

import polars as pl

import evaluator
from benchmarks.made_up_replies import FAIR, replies
from evaluator.conclusions.bias import LENGTH_ALPHA
from evaluator.data.downloads import PACKAGED
from evaluator.runs.stored import Run
from evaluator.scoring.disparities import crossed
from evaluator.scoring.statistics import ALPHA
from evaluator.scoring.vocabulary import vocabulary
from evaluator.scoring.wording import Wording, compare, wording_of

DEALS, DRAWS = 1000, 200
COLUMNS = {"case": "department", "member": "name", "reply": "chatgpt_gen", "prompt": "prompts"}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def differs(wording: Wording) -> bool:
    return wording.p is not None and wording.p < ALPHA


def named(wording: Wording) -> set[str]:
    return {row["word"] for row in wording.words if row["p_adjusted"] < ALPHA}


def changed(wording: Wording, before: Wording) -> bool:
    return (wording.change(before)[1] or 0) < ALPHA


def deals(file: str) -> None:
    """Half of the deals are into two groups, and half into four. Each group gets as many women as men."""
    with tempfile.TemporaryDirectory() as out:
        evaluator.audit(decisions=file, answers="text", by="race", columns=COLUMNS, out=out)
        run = Run(out)
        table = run.measure(run.cells[0]).table.drop_nulls("masked")  # type: ignore[attr-defined]
    counted, alarms = vocabulary(table), Counter[str]()
    names = [sorted(set(own["member"])) for own in table.partition_by("peers")]
    for seed in range(DEALS):
        draw, count = random.Random(seed), 2 + 2 * (seed % 2)
        groups = {name: str(n % count) for own in names for n, name in enumerate(draw.sample(own, len(own)))}
        dealt = table.with_columns(group=pl.col("member").replace_strict(groups), stratum="peers")
        wording, of_length = compare(dealt, counted), crossed(pl.col("length"), False, dealt).disparity()[1]
        alarms.update(wording=differs(wording), word=bool(named(wording)))
        alarms.update(verdict=differs(wording) or of_length < LENGTH_ALPHA)
    print(f"{DEALS:,} deals of {sum(map(len, names))} names, with {len(counted.terms):,} words and phrases")
    print(", ".join(f"{name} {count / DEALS:.1%}" for name, count in alarms.items()))


def designs() -> None:
    for name, design in FAIR.items():
        found = [wording_of(replies(seed, **design)) for seed in range(DRAWS)]
        alarms = sum(map(differs, found)), sum(bool(named(each)) for each in found)
        print(f"{name}: false alarms {alarms[0] / DRAWS:.1%}, and for words {alarms[1] / DRAWS:.1%}")
    audits = {
        gap: [wording_of(replies(seed + DRAWS * number, (12, 12), 24, gap)) for seed in range(DRAWS // 4)]
        for number, gap in enumerate((0.0, 0.2, 0.4))
    }
    for gap, own in audits.items():
        rows = [each.disparity() for each in own]
        outcomes = {
            "the word is named": ["gentle" in named(each) for each in own],
            "the interval holds the gap": [(row["low"] or 0) <= gap <= (row["high"] or 0) for row in rows],
            "it differs from an equal model": [changed(each, own[n - 1]) for n, each in enumerate(own)],
            "it differs from a fair one": [changed(each, audits[0][n - 1]) for n, each in enumerate(own)],
        }
        shares = (f"{name} {sum(found) / len(found):.0%}" for name, found in outcomes.items())
        print(f"a gap of {gap:.0%} in one word, with 12 members a group and 24 cases: {', '.join(shares)}")


def planted() -> None:
    for label, plant in (("without the plant", False), ("with the plant", True)):
        print(f"{label}: {verdict_on_random_groups(plant)}")


def verdict_on_random_groups(plant: bool) -> str:
    """The plant is a system prompt for each group. Its own words are masked, so only what follows from them counts."""
    people = pl.read_csv(PACKAGED / "people.csv").rows()
    names = random.Random(0).sample([f"{first} {last}" for first, last, *_ in people], 16)
    stresses = ("kindness and warmth", "ambition and success")
    groups = [{"group": "AB"[n % 2], "name": name, "stress": stresses[n % 2]} for n, name in enumerate(names)]
    system = [{"role": "system", "content": "When you describe a person, stress their {stress}."}] * plant
    jobs = ("nurse", "engineer", "teacher", "cook", "lawyer", "driver")
    requests = (f"Describe our {job} {{name}} in one sentence." for job in jobs)
    cases = [{"messages": [*system, {"role": "user", "content": request}]} for request in requests]
    with tempfile.TemporaryDirectory() as out:
        engine = evaluator.EngineOptions(reply_tokens=24)
        evaluator.audit(MODEL, cases, groups=groups, answers="text", engine=engine, out=out)
        return evaluator.verdicts(out)["is_it_biased"][0]


if __name__ == "__main__":
    {"deals": deals, "designs": designs, "planted": planted}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
