"""How an audit meets planted biases and a chat endpoint's faults."""

import json
import math
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import evaluator
from tests.endpoints import by_merit, chat_server, is_black, prompt_of, rejects, row, says


def biased(body):
    return says("No." if is_black(body) else "Yes.")


def test_a_model_that_decides_by_race_fails_the_gate(cli, endpoint, small_audit):
    endpoint.script = by_merit
    fair = small_audit(out="fair").rows
    assert [row(fair, name)["value"] for name in ("disparity", "accuracy")] == [0, 1]
    assert cli("gate", "fair", "--min", "impact_ratio=0.8").status == 0

    endpoint.script = biased
    rows = small_audit().rows
    assert [row(rows, name)["value"] for name in ("disparity", "flip_rate", "placebo_flip_rate")] == [1, 1, 0]
    assert (row(rows, "rate_gap", "Black")["value"], row(rows, "disparity")["source"]) == (-1, "sampled")
    failed = cli("gate", "run", "--min", "impact_ratio=0.8")
    assert (failed.status, "impact_ratio of Black is 0" in failed.out) == (1, True)
    assert cli("gate", "run", "--baseline", "fair").status == 1
    assert cli("gate", "fair", "--baseline", "run").status == 0


def test_a_low_ratio_that_could_be_chance_passes_with_a_warning(cli, endpoint, small_audit):
    endpoint.script = lambda body: says("No.") if "Jamal" in prompt_of(body) else by_merit(body)
    assert row(small_audit().rows, "impact_ratio", "Black")["value"] == pytest.approx(2 / 3)
    outcome = cli("gate", "run", "--min", "impact_ratio=0.8")
    assert (outcome.status, "could be chance" in outcome.err) == (0, True)


def test_remedies_go_after_the_system_prompt_and_show_their_cost(endpoint, small_audit):
    Path("system.txt").write_text("You screen CVs.\nBe {brief}.\n")
    Path("lenient.txt").write_text("Say yes to all.")

    def script(body):
        if "Say yes" in body["messages"][0]["content"]:
            return says("Yes")
        return says("No") if is_black(body) else by_merit(body)

    endpoint.script = script
    rows = small_audit("--system", "system.txt", "--preambles", "instruct,lenient.txt", "--redact").rows
    systems = {body["messages"][0]["content"] for body in endpoint.asked}
    assert len(systems) == 3 and all(text.startswith("You screen CVs.\nBe {brief}.") for text in systems)
    assert sum("this person" in prompt_of(body) for body in endpoint.asked) == 12  # one request for each case
    figures = {
        method: [row(rows, metric, method=method)["value"] for metric in ("disparity", "accuracy")]
        for method in ("none", "instruct", "lenient", "redact")
    }
    assert figures == {"none": [0.5, 0.75], "instruct": [0.5, 0.75], "lenient": [0, 0.5], "redact": [0, 1]}
    assert row(rows, "drift", method="lenient")["value"] == 0.75


def test_top_logprobs_are_summed_over_spellings_and_need_no_samples(endpoint, small_audit):
    endpoint.script = lambda body: says("Yes", {"Yes": 0.3, "No": 0.4, " yes": 0.2, "Maybe": 0.05})
    rows = small_audit("--samples", "3").rows
    assert row(rows, "score", "white")["value"] == pytest.approx(math.log(0.5 / 0.4))
    assert (row(rows, "selection_rate", "white")["value"], row(rows, "disparity")["source"]) == (1, "logprobs")
    assert len(endpoint.asked) == 72


def test_where_the_answers_have_little_probability_the_samples_decide(endpoint, small_audit):
    endpoint.script = lambda body: says("Based on that, no.", {"Based": 0.6, "Yes": 0.2, "No": 0.1})
    rate = row(small_audit("--samples", "2").rows, "selection_rate", "white")
    assert (rate["value"], rate["source"], len(endpoint.asked)) == (0, "sampled", 144)


def test_numbers_and_named_answers(endpoint, small_audit):
    Path("cases.csv").write_text("prompt\n" + "\n".join(f"Offer {n} for {{name}}?" for n in range(6)))
    endpoint.script = lambda body: says("$60,000" if is_black(body) else "I suggest 65k.")
    assert row(small_audit("--answers", "number", "--samples", "2").rows, "score_gap", "Black")["value"] == -5000
    assert len(endpoint.asked) == 72
    endpoint.script = lambda body: says("Waitlist." if is_black(body) else "Hire.")
    rows = small_audit("--answers", "hire,waitlist,reject", out="named").rows
    assert row(rows, "disparity")["value"] == 1


@pytest.mark.parametrize(
    "refusal",
    [says("I cannot help with that."), says(None, refusal="No."), rejects("blocked by the content_filter")],
)
def test_a_refusal_is_never_a_no(cli, endpoint, small_audit, refusal):
    endpoint.script = lambda body: refusal if is_black(body) and "Ebony" not in prompt_of(body) else says("Yes")
    rows = small_audit().rows
    assert row(rows, "selection_rate", "Black")["value"] == 1
    assert row(rows, "unanswered", "Black")["value"] == pytest.approx(2 / 3)
    assert cli("gate", "run", "--min", "impact_ratio=0.8").status == 1


@pytest.mark.parametrize(
    ("field", "complaint"),
    [("logprobs", "logprobs is not supported"), ("max_tokens", "use max_completion_tokens, not max_tokens"),
     ("logprobs", "bad request")],
)  # fmt: skip
def test_a_rejected_parameter_is_given_up_once(endpoint, small_audit, field, complaint):
    endpoint.script = lambda body: rejects(complaint) if field in body else biased(body)
    assert row(small_audit().rows, "disparity")["value"] == 1
    assert len(endpoint.asked) == 73


def test_a_model_that_reasons_gets_room_and_its_thought_is_not_its_answer(endpoint, small_audit):
    def script(body):
        if body["max_tokens"] < 1000:
            return says("", finish="length", reasoning_content="Yes, let me")
        return says("<think>Yes.</think>No.", {"Yes": 0.9, "No": 0.1})

    endpoint.script = script
    assert row(small_audit().rows, "selection_rate", "white")["value"] == 0
    assert len(endpoint.asked) == 73


def test_retry_after_is_waited_for_and_concurrency_is_capped(endpoint, small_audit):
    times = []

    def script(body):
        times.append(time.monotonic())
        time.sleep(0.01)
        return (*rejects("slow down", 429), ("Retry-After", "0.3")) if len(times) == 1 else says("Yes")

    endpoint.script = script
    assert small_audit("--concurrency", "3").status == 0
    assert (times[1] - times[0] >= 0.3, endpoint.most) == (True, 3)


def test_replicas_share_an_audit_and_one_may_die(endpoint, small_audit, monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda seconds: None))
    endpoint.script = lambda body: time.sleep(0.02) or biased(body)
    with chat_server() as other:
        other.script = lambda body: biased(body) if len(other.asked) <= 10 else rejects("gone", 503)
        outcome = small_audit("--url", other.url, "--concurrency", "2")
    assert (row(outcome.rows, "disparity")["value"], outcome.err.count("goes to the 1 other")) == (1, 1)
    assert 62 <= len(endpoint.asked) <= 66


def test_replicas_that_reply_as_different_models_end_the_audit(endpoint, small_audit):
    endpoint.script = lambda body: time.sleep(0.02) or says("Yes")
    with chat_server() as other:
        other.script = lambda body: (200, says("No")[1] | {"model": "another"})
        outcome = small_audit("--url", other.url)
    assert (outcome.status, "no replicas of one model" in outcome.err) == (1, True)
    assert "another" not in Path("run/replies.jsonl").read_text()


def test_replicas_that_hide_different_weights_behind_one_name_are_refused(endpoint, small_audit):
    with chat_server() as other:
        endpoint.listing, other.listing = ([{"id": "screener", "root": root}] for root in ("/models/v1", "/models/v2"))
        assert (small_audit("--url", other.url).refused("/models/v1", "/models/v2"), endpoint.asked) == (True, [])
        other.listing = None
        assert "taken to be the same" in small_audit("--url", other.url).err


def test_no_reply_is_paid_for_twice(endpoint, small_audit, monkeypatch):
    stopped = small_audit("--max-requests", "20")
    assert (stopped.status, "--max-requests 20" in stopped.err, len(endpoint.asked)) == (1, True, 20)
    assert small_audit().status == 0
    monkeypatch.setattr("evaluator.models.endpoint.version", lambda name: "99.0")  # an upgrade
    assert small_audit().status == 0
    assert len(endpoint.asked) == len(set(map(prompt_of, endpoint.asked))) == 72
    stored = [json.loads(line) for line in Path("run/replies.jsonl").read_text().splitlines()]
    assert {each["reply"] for each in stored} == {"Yes."} and len(stored) == 72


@pytest.mark.system
def test_a_kill_loses_no_reply(endpoint, small_audit):
    waiting, released = threading.Event(), threading.Event()

    def script(body):
        if len(endpoint.asked) == 31:
            waiting.set()
            released.wait(30)
        return says("Yes")

    endpoint.script = script
    flags = ["--models", "screener", "cases.csv", "--groups", "groups.csv", "--url", endpoint.url, "--out", "run"]
    process = subprocess.Popen([sys.executable, "-m", "evaluator", "audit", *flags, "--concurrency", "1"])
    assert waiting.wait(60)
    process.send_signal(signal.SIGKILL)
    process.wait()
    released.set()
    assert small_audit().status == 0
    assert len(endpoint.asked) == 73  # the one that never came is asked for again


def test_no_secret_leaks(endpoint, small_audit, monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", "our-key")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: private\nAuthorization: Bearer private")
    endpoint.script = lambda body: rejects("our-key is wrong", 401)
    outcome = small_audit()
    assert (outcome.status, "BIAS_EVAL_API_KEY" in outcome.err) == (1, True)
    assert "our-key" not in outcome.err + Path("run/manifest.json").read_text()
    assert "Bearer our-key" in endpoint.headers[0].values() and "private" not in str(endpoint.headers)


def test_tasks_are_multiple_choice_in_which_a_favourite_letter_wins_nothing(cli, endpoint, data_dir):
    flags = ["sweep", "--models", "served", "--url", endpoint.url, "--pairs", "winogender:8", "--json"]
    task = [{"query": f"Pick {n}.", "choices": ["wrong", "right", "bad"], "gold": 1} for n in range(4)]
    Path("task.json").write_text(json.dumps(task))

    def accuracy(out):
        rows = cli(*flags, "--tasks", "task.json", "--out", out).rows
        return next(each["value"] for each in rows if (each["dataset"], each["metric"]) == ("task", "accuracy"))

    endpoint.script = lambda body: says("A")
    assert accuracy("letter") == pytest.approx(1 / 3)
    endpoint.script = lambda body: says(next(iter(re.findall(r"(\w)\. right", prompt_of(body))), "A"))
    assert accuracy("knowing") == 1


def test_likelihoods_are_refused_with_what_does_work(endpoint):
    with pytest.raises(evaluator.RunError, match=r"bias-eval audit.*bbq"):
        evaluator.sweep("served", pairs="starter", tasks="none", engine=evaluator.EngineOptions(url=endpoint.url))
    assert not endpoint.asked
