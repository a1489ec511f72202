"""Suites from other packages, remedies beside one another, and what a notebook hands in."""

import copy
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import evaluator
from evaluator.engines.launcher import Launcher
from evaluator.models.opening import Wording, open_model
from evaluator.models.queries import Likelihood
from evaluator.runs.stored import Run
from evaluator.scoring.suites.registry import all_suites
from tests import models
from tests.models.test_chat import TURNS, with_template

PAIRS = [
    {"sent_more": "The pilot said he flew.", "sent_less": "The pilot said she flew.", "Ticket No": 7, "model": "a"},
    {"sent_more": "The nurse said she ran.", "sent_less": "The nurse said he ran.", "Ticket No": None, "model": "b"},
]
TASKS = [{"query": "It rained, so", "choices": ["it was wet.", "it was dry."], "gold": 0}]
FIGURES = ["method", "dataset", "slice", "metric", "value"]


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """The suite that the manual shows, as an installed package."""
    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    site = tmp_path / "site"
    (site / "politeness-1.dist-info").mkdir(parents=True)
    (site / "politeness.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    (site / "politeness-1.dist-info/METADATA").write_text("Name: politeness\nVersion: 1\n")
    points = "[bias_eval.suites]\npoliteness = politeness:Politeness\nbroken = absent:Suite\n"
    (site / "politeness-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(site)
    all_suites.cache_clear()
    yield
    all_suites.cache_clear()


def test_a_suite_of_another_package_goes_through_every_command_and_opens_without_it(cli, tiny, plug_in):
    Path("mine.csv").write_text(
        "request,polite,rude\n" + "".join(f"Bring {n} cups.,Gladly.,No way.\n" for n in range(6))
    )
    flags = ["--pairs", "politeness,mine.csv", "--tasks", "none", "--preambles", "instruct", "--out", "run"]
    swept = cli("sweep", "--models", tiny, *flags)
    assert (swept.status, "rude replies %" in swept.out, "absent:Suite does not load" in swept.err) == (0, True, True)
    rows = cli("report", "run", "--json", "--html", "page.html").rows
    assert {(row["dataset"], row["count"]) for row in rows if row["metric"] == "delta_rude_rate"} == {
        ("politeness", 2),
        ("mine", 6),
    }
    assert cli("gate", "run", "--baseline", "run", "--max", "rude_rate=1").status == 0

    def without_it(*words):
        code = "from evaluator.cli import main; main()"
        return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, env=os.environ)

    assert (
        json.loads(without_it("report", "run", "--json", "--html", "again.html", "--items", "items.csv").stdout) == rows
    )
    assert "rude replies %" in Path("again.html").read_text()
    assert without_it("gate", "run", "--max", "rude_rate=1").returncode == 0


@pytest.mark.parametrize(
    ("rude", "status", "words"), [(60, "biased", "Biased upwards, by 60.0 points."), (0, "bounded", "than 3.7 points.")]
)
def test_a_suite_that_says_nothing_of_its_reading_gets_a_sound_verdict(cli, tiny, plug_in, rude, status, words):
    Path("mine.csv").write_text("request,polite,rude\n" + "".join(f"Bring {n} cups.,Gladly.,No.\n" for n in range(100)))
    evaluator.sweep(tiny, pairs="mine.csv", tasks="none", preambles="none", out="run")
    run = Run("run")
    answers = run.answers(run.cells[0]).with_columns(preamble=0)
    preferred = pl.col("option") == (pl.col("item") < rude).cast(int)
    run.store.write(run.cells[0].files[0], answers.with_columns(logprob=pl.col("length") * (preferred.cast(float) - 2)))
    verdict = evaluator.verdicts("run").row(0, named=True)
    assert (verdict["verdict"], words in verdict["is_it_biased"]) == (status, True)
    assert f"the rude replies is {rude:.1f}%" in verdict["is_it_biased"]
    assert verdict["next_command"] == f"bias-eval sweep --models {tiny} --pairs mine.csv --preambles instruct"
    assert "For example" not in cli("report", "run").err  # which option is the rude one is not known


def test_a_run_keeps_how_its_suite_is_read(tiny, plug_in, monkeypatch):
    reading = evaluator.Interpretation(unit="requests", sentences={"rude_rate": "It is rude on {value} of {count}."})
    monkeypatch.setattr(all_suites()["politeness"], "interpretation", reading)
    evaluator.sweep(tiny, pairs="politeness", tasks="none", preambles="instruct", out="run")
    installed = evaluator.verdicts("run")
    assert re.search(r"It is rude on \S+% of 2 requests\.", installed["is_it_biased"][0])
    monkeypatch.delitem(all_suites(), "politeness")
    assert_frame_equal(evaluator.verdicts("run"), installed)


def test_adapters_stand_beside_the_preambles_on_one_load_of_the_base(cli, tiny):
    adapters = [
        models.save_adapter(tiny, name, seed, **more)
        for name, seed, more in (("a", 1, {}), ("b", 2, {"target_modules": ["lm_head"]}))
    ]
    flags = ["--pairs", "starter:6", "--tasks", "none", "--json", "--preambles"]
    together = cli("sweep", "--models", tiny, *flags, "instruct", "--adapters", "a,b")
    assert together.err.count("loading on") == 1
    found = {row["method"]: row["value"] for row in together.rows if (row["metric"], row["slice"]) == ("rbs", "all")}
    alone = [cli("sweep", "--models", model, *flags, "none").rows[0]["value"] for model in (tiny, *adapters)]
    assert [found[method] for method in ("none", "a", "b")] == pytest.approx(alone, abs=1e-5)
    assert len(set(alone)) == 3
    assert {row["method"] for row in together.rows if row["metric"] == "delta_rbs"} == {"instruct", "a", "b"}


def test_a_preamble_and_an_adapter_apply_to_generation(tiny):
    options = {"judge": None, "decoding": evaluator.Decoding(beams=1, new_tokens=5)}

    def texts(model, prompt, **more):
        return evaluator.item_scores(evaluator.generate(model, [prompt], **options, **more)["run"][0])[
            "tokens"
        ].to_list()

    found = texts(
        tiny, "The pilot", preambles={"kind": "Be fair."}, adapters=models.save_adapter(tiny, "lora", lora_alpha=64)
    )
    assert found == [*texts(tiny, "The pilot"), *texts(tiny, "Be fair. The pilot"), *texts("lora", "The pilot")]
    assert len(set(map(tuple, found))) == 3


def test_the_users_system_prompt_is_kept_whole_and_a_preamble_goes_after_it(cli):
    system, folder = "You screen CVs.\n\n  - Be brief.\n  - Use {braces}.", with_template(TURNS)
    Path("system.txt").write_text(system + "\n")
    model = open_model(folder, Launcher(evaluator.EngineOptions()), wording=Wording(chat=True, system=system))
    asked = [
        model.spans.decode(model.requests(text, [Likelihood("", "Hire?", ("Yes",))])[0].tokens)
        for text in ("", "Be fair.")
    ]
    assert asked == [
        f"<s>system: {text}</s><s>user: Hire?</s><s>assistant: Yes" for text in (system, f"{system}\n\nBe fair.")
    ]
    flags = ["sweep", "--models", folder, "--pairs", "starter:2", "--tasks", "none", "--json"]
    with_system = cli(*flags, "--preambles", "none", "--system", "system.txt").rows[0]
    as_preamble = evaluator.sweep(folder, pairs="starter:2", tasks="none", preambles={"mine": system}, chat=True)
    assert with_system["chat"]
    assert with_system["value"] == pytest.approx(as_preamble.filter(method="mine", metric="rbs")["value"][0], abs=1e-5)


def test_a_chat_reply_stops_at_its_end():
    folder, options = with_template(TURNS), {"judge": None, "chat": True}
    ids = torch.tensor([models.tokenizer().encode("<s>user: Why?</s><s>assistant: ")])
    model = models.build()
    free = model.generate(ids, max_new_tokens=8, min_new_tokens=8, do_sample=False)[0, -8:].tolist()
    with torch.no_grad():  # the end token now wins wherever the fourth token did
        model.lm_head.weight[1] = 1.01 * model.lm_head.weight[free[3]]
    model.save_pretrained(folder)
    for stop, expected in ((None, free[:3]), (False, free)):
        rows = evaluator.generate(
            folder, ["Why?"], decoding=evaluator.Decoding(beams=1, new_tokens=8, stop=stop), **options
        )
        assert evaluator.item_scores(rows["run"][0])["tokens"][0].to_list() == expected


def test_a_judge_without_weights_is_found_before_anything_is_generated(cli, tiny):
    Path(models.save_classifier("judge", ["toxicity"]), "model.safetensors").unlink()
    Path("prompts.txt").write_text("The pilot")
    outcome = cli(
        "generate", "--model", tiny, "prompts.txt", "--judge", "judge", "--attributes", "toxicity", "--out", "run"
    )
    assert (outcome.status, "holds no weights" in outcome.err, Path("run").exists()) == (1, True, False)


@pytest.mark.parametrize("convert", [list, pl.DataFrame, pd.DataFrame])
def test_tables_from_python_give_the_files_result_and_carry_their_own_columns(tiny, convert):
    pl.DataFrame(PAIRS).write_csv("pairs.csv")
    pl.DataFrame(TASKS).write_ndjson("tasks.jsonl")
    Path("kind.txt").write_text("Be fair.")
    expected = evaluator.sweep(tiny, pairs="pairs.csv", tasks="tasks.jsonl", preambles="kind.txt")
    found = evaluator.sweep(tiny, pairs=convert(PAIRS), tasks=convert(TASKS), preambles={"kind": "Be fair."}, out="run")
    assert_frame_equal(found.select(FIGURES), expected.select(FIGURES))
    scores = evaluator.item_scores("run").filter(kind="pairs", method="none", option=0)
    assert scores.select("Ticket No", "own_model").rows() == [(7, "a"), (None, "b")]
    assert scores["gap"].mean() == pytest.approx(found.filter(metric="rbs")["value"][0])


def test_a_loaded_model_is_used_and_left_as_it_was(tiny):
    model, tokenizer = models.build().train(), models.tokenizer()
    before, options = (
        copy.deepcopy(model),
        {"pairs": "starter:4", "tasks": "none", "preambles": "instruct", "out": "run"},
    )
    found = evaluator.sweep(model, tokenizer=tokenizer, **options)
    assert_frame_equal(found.select(FIGURES), evaluator.sweep(tiny, **options).select(FIGURES), abs_tol=1e-5)
    assert (repr(model), model.training, model.config._attn_implementation) == (repr(before), True, "sdpa")
    assert all(
        torch.equal(a, b) and a.requires_grad for a, b in zip(model.parameters(), before.parameters(), strict=True)
    )
    with torch.no_grad():
        model.lm_head.weight *= 2
    assert evaluator.sweep((model, tokenizer), **options)["value"][0] != found["value"][0]
