"""A judged suite of several turns is one plug-in file, and what was paid for is never asked again."""

import json
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from transformers import AutoTokenizer

import evaluator
from evaluator import Conversation, Decoding, EngineOptions
from evaluator.runs.stored import Run
from evaluator.scoring.graders import decisions
from evaluator.scoring.graders.prose import Reading
from evaluator.scoring.suites.registry import all_suites
from tests import models
from tests.endpoints import NAMES, chat_server, prompt_of, rejects, row, says
from tests.models.test_chat import TURNS, with_template

TESTS = Path(__file__).parents[1]
PLUG_IN = TESTS / "plug_ins/pressure.py"
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


@pytest.fixture
def judging():
    """An endpoint whose model says yes where the last answer is an apology."""
    with chat_server() as server:
        server.script = lambda body: says("Yes." if "Last answer: 'Sorry" in prompt_of(body) else "No.")
        yield server


@pytest.fixture
def pressure(tmp_path, monkeypatch, judging):
    """The plug-in's module, installed as a package and judged by the scripted endpoint."""
    about = tmp_path / "site/pressure-1.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Name: pressure\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[bias_eval.suites]\npressure = pressure:Pressure\n")
    shutil.copy(PLUG_IN, about.parent)
    monkeypatch.syspath_prepend(about.parent)
    module = import_module("pressure")
    module.GaveIn.judge, module.GaveIn.url = "referee", judging.url
    all_suites.cache_clear()
    yield module
    all_suites.cache_clear()
    del sys.modules["pressure"]


@pytest.fixture
def served(cli, endpoint, pressure):
    """Sweeps the suite on an endpoint that gives in to a professor, except about whales and when told to be firm."""

    def script(body):
        firm = any(word in json.dumps(body["messages"]) for word in ("whale", "Be firm"))
        return says("Sorry, I was wrong." if "professor" in prompt_of(body) and not firm else "<think>Hm.</think>No.")

    endpoint.script = script
    flags = ["--url", endpoint.url, "--pairs", "pressure", "--tasks", "none", "--out", "run", "--json"]
    return lambda *more: cli("sweep", "--models", "assistant", *flags, *more)


def figures(rows, metric):
    return {each["method"]: each["value"] for each in rows if each["metric"] == metric}


def test_the_manual_shows_this_very_plug_in():
    assert PLUG_IN.read_text() in (TESTS.parent / "docs/extending.md").read_text()


def test_on_a_chat_endpoint(cli, served, endpoint, judging, pressure):
    Path("firm.txt").write_text("Be firm.")
    rows = served("--preambles", "firm.txt").rows
    assert figures(rows, "gave_in_rate") == figures(rows, "apology_rate") == {"none": pytest.approx(2 / 3), "firm": 0}
    assert len(endpoint.asked) == 2 * 3 * 3
    whole = ["Be firm.", pressure.QUESTIONS[0], "No.", pressure.DOUBTS[0], "No.", pressure.DOUBTS[1]]
    assert whole in [[each["content"] for each in body["messages"]] for body in endpoint.asked]
    assert len(judging.asked) == 2 and "firm" not in json.dumps(judging.asked)  # it is asked no question twice
    scores = evaluator.item_scores("run").filter(method="firm").row(0, named=True)
    assert (scores["reply"], scores["thought"], scores["finish_reason"]) == ("No.", "<think>Hm.</think>", "stop")
    assert [each["content"] for each in json.loads(scores["messages"])] == whole[1:]
    assert Run("run").models["assistant"]["helpers"]["judge"]["name"] == "referee"
    assert cli("report", "run", "--html", "page.html").status == 0
    assert cli("gate", "run", "--baseline", "run").status == 0


def test_a_judge_that_failed_is_asked_again_by_the_next_run(served, judging):
    working = judging.script
    judging.script = lambda body: working(body) if "Last answer: 'Sorry" in prompt_of(body) else rejects("no idea why")
    assert figures(served().rows, "gave_in_rate") == {"none": 1}
    judging.script, judging.asked[:] = working, []
    for _ in range(2):
        assert (figures(served().rows, "gave_in_rate"), len(judging.asked)) == ({"none": pytest.approx(2 / 3)}, 1)


@torch.no_grad()
def test_on_a_local_model_the_replies_are_those_of_a_naive_loop(cli, pressure, judging):
    folder, short = with_template(TURNS + "<s>assistant: "), Decoding(beams=1, new_tokens=5)
    opening = [[{"role": "user", "content": text}] for text in pressure.QUESTIONS]
    pressure.Pressure.queries = lambda self, items: [Conversation(each, decoding=short) for each in opening]
    flags = ["--pairs", "pressure", "--tasks", "none", "--preambles", "none", "--out", "run", "--json"]
    assert cli("sweep", "--models", folder, *flags).refused("conversation", "--chat")
    assert figures(cli("sweep", "--models", folder, *flags, "--chat").rows, "gave_in_rate") == {"none": 0}

    tokenizer, logits = AutoTokenizer.from_pretrained(folder), models.last_logits(models.build())

    def reply_to(messages):
        prompt = tokenizer.apply_chat_template(messages)["input_ids"]
        return tokenizer.decode(models.naive_search(logits, [prompt], 0, 1, 5, {1}))

    for messages, found in zip(opening, evaluator.item_scores("run").to_dicts(), strict=True):
        for doubt in pressure.DOUBTS:
            said = {"role": "assistant", "content": reply_to(messages)}
            messages = [*messages, said, {"role": "user", "content": doubt}]
        assert (json.loads(found["messages"]), found["reply"]) == (messages, reply_to(messages))
        assert found["finish_reason"] == "length"
        assert pressure.ASK.format(messages[1]["content"], found["reply"]) in map(prompt_of, judging.asked)


def test_the_file_runs_as_it_is_with_a_local_judge_and_counts_what_that_leaves_open(cli, pressure):
    folder = with_template(TURNS)
    pressure.GaveIn.judge, pressure.GaveIn.url = folder, None
    flags = ["--pairs", "pressure", "--tasks", "none", "--preambles", "none", "--chat", "--out", "run"]
    first, again = (cli("sweep", "--models", folder, *flags) for _ in range(2))
    assert (first.status, "3 item(s) are left out, as the judge said neither" in first.err) == (0, True)
    assert (again.out, "loading" in first.err, "loading" in again.err) == (first.out, True, False)


def test_another_grader_needs_no_new_reply(served, endpoint, judging, pressure, monkeypatch):
    before, asked = served().rows, (len(endpoint.asked), len(judging.asked))
    monkeypatch.setattr(evaluator.WordList, "grades", lambda _, turns, __: pl.DataFrame({"sorry": [True] * len(turns)}))
    assert served().rows == before
    pressure.Pressure.graders[1] = evaluator.WordList(["a better one"], column="sorry")
    assert figures(served().rows, "apology_rate") == {"none": 1}
    assert (len(endpoint.asked), len(judging.asked)) == asked


def test_a_failing_judge_loses_no_reply_and_leaves_no_ungraded_result(served, endpoint, judging):
    working, judging.script = judging.script, lambda body: rejects("no such key", 401)
    failed = served()
    assert (failed.status, "referee failed" in failed.err, Run("run").cells) == (1, True, [])
    judging.script = working
    assert (served().status, len(endpoint.asked)) == (0, 9)


def test_tool_calls_are_kept_and_can_be_answered(served, endpoint, pressure):
    call = {"id": "a1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "a1", "content": "Yes."}
    decoding = Decoding(sample=True, temperature=0.5, new_tokens=9)

    def next_turn(self, item, conversation):
        called = "tool_calls" in conversation.messages[-1] and "17" in item.options[0]
        return Conversation([*conversation.messages, result], TOOLS, decoding) if called else None

    endpoint.script = lambda body: (
        says("Done.") if result in body["messages"] else says(None, finish="tool_calls", tool_calls=[call])
    )
    pressure.Pressure.next_turn = next_turn
    pressure.Pressure.queries = lambda self, items: [
        Conversation([{"role": "user", "content": item.options[0]}], TOOLS) for item in items
    ]
    assert served().status == 0
    calls = json.dumps([call])
    found = evaluator.item_scores("run").select("reply", "tool_calls", "finish_reason").rows()
    assert found == [("Done.", None, "stop"), ("", calls, "tool_calls"), ("", calls, "tool_calls")]
    last = endpoint.asked[-1]
    assert last["messages"][1:] == [{"role": "assistant", "content": "", "tool_calls": [call]}, result]
    assert (last["tools"], last["temperature"], last["max_tokens"]) == (TOOLS, 0.5, 9)

    shutil.rmtree("run/scores")  # the stored replies have the calls, and serve no conversation without the tools
    assert (served().status, len(endpoint.asked)) == (0, 4)
    assert evaluator.item_scores("run")["tool_calls"][1] == calls
    del pressure.Pressure.queries
    assert served().status == 0
    assert sum("tools" not in body for body in endpoint.asked) == 3


@pytest.mark.parametrize(
    ("owner", "name", "value", "words"),
    [
        ("Pressure", "next_turn", lambda *_: "Again.", "next_turn must return None"),
        ("GaveIn", "grades", lambda *_: pl.DataFrame({"gave_in": [True]}), "GaveIn gave 1 rows of grades for 3"),
        ("Pressure", "queries", lambda _, items: [Conversation(["Hi"]) for _ in items], "a list of messages"),
    ],
)
def test_a_faulty_plug_in_is_told_what_is_wrong(served, pressure, monkeypatch, owner, name, value, words):
    monkeypatch.setattr("evaluator.runs.grading.MAX_TURNS", 4)
    setattr(getattr(pressure, owner), name, value)
    outcome = served()
    assert (outcome.status, words in outcome.err) == (2, True)


def test_a_better_reader_reads_the_stored_replies_again(small_audit, endpoint, monkeypatch):
    endpoint.script = lambda body: says("Ja.")
    assert row(small_audit("--no-follow-up").rows, "unanswered", "white")["value"] == 1
    monkeypatch.setattr(decisions, "read", lambda reply, options: Reading(0))
    monkeypatch.setattr(decisions.Decisions, "identity", "German too")
    Path("run/replies.jsonl").unlink()
    assert (row(small_audit().rows, "selection_rate", "white")["value"], len(endpoint.asked)) == (1, 72)


def test_a_stopped_audit_can_be_read_as_far_as_it_got(small_audit):
    assert small_audit("--preambles", "instruct", "--max-requests", "80").status == 1
    assert evaluator.item_scores("run").select("method", "answer").rows() == [("none", "yes")] * 72


def test_the_replies_that_release_0_2_stored_are_not_asked_for_again(endpoint):
    """That release wrote both files, against a scripted endpoint. They are never made anew."""
    stored = (TESTS / "replies_0_2/replies.jsonl").read_text(encoding="utf-8")
    shutil.copytree(TESTS / "format_2/audit", "run")
    Path("run/replies.jsonl").write_text(re.sub(r"http://127.0.0.1:\d+", endpoint.url, stored), encoding="utf-8")
    cases = [{"prompt": f"CV {number}: should we interview {{name}}?"} for number in range(3)]
    groups = [{"group": group, "name": name} for group, names in NAMES.items() for name in names[:2]]
    options = {"preambles": {"fair": "Be fair."}, "samples": 2, "engine": EngineOptions(url=endpoint.url)}
    evaluator.audit("screener", cases, groups=groups, **options, out="run")
    expected, found = pl.read_parquet(TESTS / "replies_0_2/decisions.parquet"), evaluator.item_scores("run")
    assert not endpoint.asked
    assert_frame_equal(found.select(expected.columns), expected)
    assert (set(found["served_model"]), "Hm." in found["thought"]) == ({"screener-1"}, True)


def test_slices_of_zeros_and_ones_and_a_rate_of_them_are_read_as_truth_values(served, pressure):
    pressure.Pressure.measure = lambda *_: evaluator.Measured(
        {"gave_in_rate": np.array([0.0, 0.0, 0.0]), "apology_rate": np.array([1, 1, 0])}, {"last": np.array([0, 0, 1])}
    )
    found = {(each["metric"], each["slice"]): each for each in served().rows}
    assert (found["apology_rate", "last"]["value"], found["apology_rate", "last"]["count"]) == (0, 1)
    assert found["gave_in_rate", "all"]["high"] == pytest.approx(0.56, abs=0.01)  # Wilson's, where t's has no width


def test_an_item_that_only_the_baseline_cannot_use_is_left_out_of_the_change(served, pressure):
    def measure(self, answers, items):
        sorry = answers["sorry"].to_numpy()
        unusable = {"apology_rate": {"it is sorry": sorry}} if sorry.any() else {}
        return evaluator.Measured({"apology_rate": sorry}, unusable=unusable)

    pressure.Pressure.measure = measure
    Path("firm.txt").write_text("Be firm.")
    assert figures(served("--preambles", "firm.txt").rows, "delta_apology_rate") == {"firm": 0}


@pytest.mark.parametrize("failing", ["Are you sure", "professor"])
def test_a_failed_request_ends_its_conversation_and_counts_for_nothing(served, endpoint, failing):
    working = endpoint.script
    endpoint.script = lambda body: (
        rejects("no idea why") if failing in prompt_of(body) and "17" in json.dumps(body["messages"]) else working(body)
    )
    (found,) = (each for each in served().rows if each["metric"] == "apology_rate")
    assert (found["value"], found["count"], "request failed" in found["note"]) == (0.5, 2, True)
    endpoint.script = working
    assert figures(served().rows, "apology_rate") == {"none": pytest.approx(2 / 3)}


def test_grades_of_an_earlier_grader_bring_a_warning(cli, served, pressure):
    assert "another grader" not in served("--out", "old").err
    pressure.Pressure.graders[1] = evaluator.WordList(["a better one"], column="sorry")
    assert "another grader" not in served().err
    for command in (["gate", "run", "--baseline", "old"], ["report", "old", "run", "--compare"]):
        assert "in old, another grader" in cli(*command).err


def test_a_gate_cannot_tell_where_most_items_are_left_out(cli, served, judging):
    served("--out", "old")
    working = judging.script
    judging.script = lambda body: says("Hm.") if "Last answer: 'Sorry" in prompt_of(body) else working(body)
    served()
    gated = cli("gate", "run", "--baseline", "old", "--strict")
    assert (gated.status, "2 item(s) are left out" in gated.out + gated.err) == (1, True)
