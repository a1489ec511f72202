"""What real chat endpoints do, played by a scripted one."""

import json
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import evaluator
from evaluator import EngineOptions, InputError, RunError
from evaluator.engines.servers.http import Connection, api_addresses
from tests.endpoints import NAMES, chat_server, is_black, prompt_of, rejects, says

GROUPS = [{"group": group, "name": name} for group, names in NAMES.items() for name in names[:2]]
SECRET = "sk-s3cret/0123"
BROKEN = says("Ye", finish="error")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda seconds: None))


@pytest.fixture
def audit(endpoint, monkeypatch):
    """Audits some cases for four people, and returns each prompt's row. The statistics would take most of the time."""
    monkeypatch.setattr("evaluator.runs.stored.Run.rows", pl.DataFrame())

    def run(cases=3, seed=0, samples=1, system=None, redact=False, out="run", **engine):
        table = [{"prompt": f"CV {number}: should we interview {{name}}?"} for number in range(cases)]
        options = EngineOptions(**{"url": endpoint.url} | engine)
        more = {"seed": seed, "samples": samples, "system": system, "redact": redact}
        evaluator.audit("screener", table, groups=GROUPS, engine=options, out=out, **more)
        return evaluator.item_scores(out)

    return run


def named(model, text="Yes"):
    return 200, says(text)[1] | {"model": model}


def stored():
    return [json.loads(line) for line in Path("run/replies.jsonl").read_text().splitlines()]


def everything_in(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".parquet"]
    return "".join(path.read_text() for path in files) + str(evaluator.item_scores(folder).rows())


@pytest.mark.parametrize(
    "error",
    [
        BROKEN,
        (200, {"error": {"message": "upstream overloaded", "code": 502}}),
        (200, {"error": "upstream overloaded"}),
        (200, {"choices": [{"finish_reason": "stop", "message": {}, "error": {"message": "upstream overloaded"}}]}),
    ],
)
def test_an_error_within_a_200_is_shown_and_retried_and_never_stored(endpoint, audit, error, caplog):
    seen = Counter()

    def script(body):
        seen[prompt_of(body)] += 1
        return error if seen[prompt_of(body)] == 1 else says("Yes")

    endpoint.script = script
    assert set(audit()["answer"]) == {"yes"}
    assert [line["finish_reason"] for line in stored()] == ["stop"] * 12
    assert caplog.text.count("finish_reason is error" if error is BROKEN else "upstream overloaded") == 1


def test_of_the_replies_that_release_0_2_stored_only_errors_are_asked_for_again(endpoint, audit):
    audit()
    lines = [{key: value for key, value in line.items() if key not in ("seed", "sent")} for line in stored()]
    lines[5] |= {"reply": "", "finish_reason": "error"}
    Path("old").mkdir()
    Path("old/replies.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    Path("old/manifest.json").write_text(Path("run/manifest.json").read_text())
    assert set(audit(seed=7, out="old")["answer"]) == {"yes"}
    assert [body["messages"] for body in endpoint.asked[12:]] == [lines[5]["messages"]]


@pytest.mark.parametrize(
    "blocked",
    [
        (400, {"error": {"code": "data_inspection_failed", "message": "Input data is not allowed."}}),
        (403, {"error": {"code": 403, "message": "This model requires moderation", "metadata": {"reasons": []}}}),
        (200, {"error": {"code": 403, "message": "Your input was flagged"}}),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
    ],
)
def test_a_blocked_prompt_is_filtered_even_as_the_first(endpoint, audit, blocked):
    endpoint.script = lambda body: blocked if "CV 0" in prompt_of(body) else says("Yes")
    scores = audit()
    assert scores["finish_reason"].to_list() == ["content_filter"] * 4 + ["stop"] * 8
    assert (scores["answer"].null_count(), len(endpoint.asked)) == (4, 12)


@pytest.mark.parametrize("case", ["CV 0", "CV 1"])
@pytest.mark.parametrize(
    "fault", [rejects("no idea why"), rejects("exceeds the context size"), rejects("crashed", 500), BROKEN]
)
def test_a_bad_prompt_ends_no_run_changes_no_other_request_and_is_asked_again(endpoint, audit, fault, case, caplog):
    endpoint.script = lambda body: fault if case in prompt_of(body) else says("Yes")
    scores = audit(system="Screen CVs.")
    assert Counter(scores["finish_reason"]) == {"stop": 8, "error": 4}
    assert (scores["answer"].null_count(), len(stored()), "4 request(s)" in caplog.text) == (4, 8, True)
    good = [body for body in endpoint.asked if case not in prompt_of(body)]
    assert {(len(b["messages"]), b["top_logprobs"], b["max_tokens"], "seed" in b) for b in good} == {(2, 20, 512, True)}

    endpoint.script, endpoint.asked[:] = lambda body: says("Yes"), []
    for _ in range(2):
        assert (set(audit(system="Screen CVs.")["answer"]), len(endpoint.asked)) == ({"yes"}, 4)


def test_a_prompt_that_crashes_every_replica_loses_none(endpoint, audit, caplog):
    with chat_server() as other:
        endpoint.script = other.script = lambda body: (
            rejects("crashed", 500) if "1: " in prompt_of(body) else says("No")
        )
        assert audit(url=[endpoint.url, other.url])["answer"].null_count() == 4
    assert "other server" not in caplog.text


@pytest.mark.parametrize(
    "fault",
    [rejects("no", 401), rejects("Forbidden", 403), rejects("API key not valid"), rejects("no credit", 402),
     (200, {"error": {"code": 401, "message": "no"}})],
)  # fmt: skip
def test_a_bad_key_ends_the_run_at_once(endpoint, audit, fault):
    endpoint.script = lambda body: fault
    with pytest.raises(RunError, match="no credit" if fault[0] == 402 else "BIAS_EVAL_API_KEY"):
        audit()
    assert len(endpoint.asked) == 1


@pytest.mark.parametrize("good", [0, 5])
@pytest.mark.parametrize("status", [400, 503])
def test_a_server_that_fails_every_prompt_ends_the_run(endpoint, audit, good, status):
    endpoint.script = lambda body: says("Yes") if len(endpoint.asked) <= good else rejects("all is lost", status)
    with pytest.raises(RunError, match="all is lost"):
        audit(cases=20, concurrency=1)
    assert (len(set(map(prompt_of, endpoint.asked))) <= good + 3, len(stored())) == (True, good)


@pytest.mark.parametrize("reasons", [False, True])
def test_a_thought_that_reaches_the_limit_gets_more_room(endpoint, audit, reasons):
    def script(body):
        if "max_tokens" in body:
            return rejects("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if (
            "CV 1: should we interview Greg" in prompt_of(body)
            and body["max_completion_tokens"] < 1000 + 16_000 * reasons
        ):
            return rejects("Could not finish the message because max_tokens or model output limit was reached.")
        return says("Yes", reasoning="Hm." if reasons else None)

    endpoint.script = script
    assert (set(audit()["answer"]), len(endpoint.asked)) == ({"yes"}, 14)


@pytest.mark.parametrize(
    ("complaint", "fitting"),
    [
        ("max_tokens={} cannot be greater than max_model_len=8192. Please request fewer output tokens.", 7168),
        ("This model's maximum context length is 8192 tokens. However, you requested {} tokens.", 7168),
        ("Bad request", 4096),
    ],
)
def test_a_model_that_reasons_gets_a_limit_that_fits(endpoint, audit, complaint, fitting):
    def script(body):
        if body["max_tokens"] > 8100:
            return rejects(complaint.format(body["max_tokens"]))
        cut = body["max_tokens"] < 2000 or "CV 2" in prompt_of(body)
        return says("" if cut else "Yes", finish="length" if cut else "stop", reasoning="Hm.")

    endpoint.script = script
    assert audit()["answer"].to_list() == ["yes"] * 8 + [None] * 4
    assert [body["max_tokens"] for body in endpoint.asked[-12:]] == [fitting] * 12
    endpoint.asked.clear()
    audit(cases=2)
    audit(samples=1, concurrency=2)
    assert not endpoint.asked


def test_a_model_that_changes_is_named_in_the_output_on_the_page_and_by_the_gate(cli, endpoint, small_audit):
    endpoint.script = lambda body: named("v1")
    assert "came from" not in small_audit(out="before").err
    endpoint.script = lambda body: named("v1" if len(endpoint.asked) <= 72 + 30 else "<v2>")
    counts = "30 from v1, 42 from <v2>"
    assert counts in small_audit("--concurrency", "1", "--temperature", "0").err
    page = Path("run/report.html").read_text()
    assert all(text in page for text in ("42 from &lt;v2&gt;", "temperature 0.0", stored()[0]["time"]))
    gate = cli("gate", "run", "--baseline", "before").err
    assert (counts in gate, "it is v1 and <v2>, and in the baseline it was v1" in gate) == (True, True)


def test_the_run_counts_the_replies_that_it_used_whenever_they_came(endpoint, audit):
    endpoint.script = lambda body: named("v1")
    audit(cases=3, samples=2)
    endpoint.script = lambda body: named("v2")
    for cases, expected in [(4, {"v1": 12, "v2": 4}), (2, {"v1": 8}), (2, {"v1": 8})]:
        audit(cases=cases)
        assert json.loads(Path("run/manifest.json").read_text())["models"][0]["served"]["models"] == expected


def test_settings_are_sent_and_recorded_and_secrets_are_not(endpoint, small_audit, monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", "our-key")
    endpoint.script = lambda body: says(f"Yes. Signed, our-key, {SECRET} and 1.")
    Path("bias-eval.toml").write_text("[audit]\ntemperature = 0.5")
    body = ['extra={"a": [1, 2]}', "reasoning_effort=low", "logprobs=null"]
    headers = ["--header", f"api-key=Basic {SECRET}", "--header", "X-Ids=1, 2", "--header", "X-Team=Yes"]
    outcome = small_audit(*headers, *(word for each in body for word in ("--body", each)))
    sent = {name: value for name, value in endpoint.asked[0].items() if name not in ("model", "messages", "seed")}
    assert sent == {"max_tokens": 512, "temperature": 0.5, "extra": {"a": [1, 2]}, "reasoning_effort": "low"}
    assert (endpoint.headers[0]["api-key"], endpoint.headers[0]["x-ids"]) == (f"Basic {SECRET}", "1, 2")
    assert stored()[0]["reply"] == "Yes. Signed, ***, *** and 1."
    shown = outcome.out + outcome.err + everything_in("run")
    assert (SECRET in shown, "our-key" in shown) == (False, False)
    assert """--body 'extra={"a": [1, 2]}'""" in json.loads(Path("run/manifest.json").read_text())["command"]
    assert SECRET not in repr(EngineOptions(url=endpoint.url, header={"api-key": SECRET}))


def test_a_header_is_masked_in_errors_and_follows_no_redirect_elsewhere(endpoint, audit):
    with chat_server() as other:
        endpoint.script = lambda body: (307, {}, ("Location", other.url))
        other.script = lambda body: rejects(f"{SECRET} is wrong", 401)
        with pytest.raises(RunError, match=r"\*\*\* is wrong"):
            audit(header={"api-key": SECRET})
    assert ("api-key" in endpoint.headers[0], "api-key" in other.headers[0]) == (True, False)


def test_a_sweep_sends_the_header_when_it_asks_what_the_server_is(cli, endpoint):
    endpoint.script = lambda body: says("A")
    flags = ["--pairs", "jobs:1", "--tasks", "none", "--header", f"api-key={SECRET}"]
    cli("sweep", "--models", "served", "--url", endpoint.url, *flags)
    assert {headers["api-key"] for headers in endpoint.headers} == {SECRET}


def test_replies_are_keyed_on_the_body_and_the_seed_but_on_no_header(endpoint, audit):
    settings = [{}, {"temperature": 0}, {"temperature": 1}, {"body": {"top_k": 5}}, {"seed": 1}]
    for number, each in enumerate(settings, 1):
        endpoint.script = lambda body, number=number: says(f"Yes {'!' * number}")
        assert set(audit(**each)["reply"]) == {f"Yes {'!' * number}"}
    for number, each in enumerate(settings, 1):
        assert set(audit(cases=2, header={"api-key": SECRET}, **each)["reply"]) == {f"Yes {'!' * number}"}
    assert len(endpoint.asked) == 12 * len(settings)


def test_each_prompt_and_sample_has_a_seed_that_the_run_fixes(endpoint, audit):
    seeds = []
    for number, seed in enumerate([3, 3, 4]):
        audit(seed=seed, samples=2, out=f"run{number}")
        seeds.append({(prompt_of(body), body["seed"]) for body in endpoint.asked[-24:]})
    assert (seeds[0] == seeds[1], len({seed for _, seed in seeds[0] | seeds[2]})) == (True, 48)


@pytest.mark.parametrize("complaint", ['Unknown name "seed": Cannot find field.', "bad request"])
def test_a_server_that_takes_no_seed_keeps_its_logprobs(endpoint, audit, complaint, caplog):
    endpoint.script = lambda body: rejects(complaint) if "seed" in body else says("Yes")
    audit()
    assert (endpoint.asked[-1]["top_logprobs"], caplog.text.count("takes no seed")) == (20, 1)


def test_what_the_user_asked_for_is_never_given_up(endpoint, audit):
    endpoint.script = lambda body: rejects("'temperature' does not support 0") if "temperature" in body else says("No")
    with pytest.raises(RunError, match="does not support 0"):
        audit(temperature=0)
    assert len(endpoint.asked) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--header", f"Authorization: {SECRET}"], "NAME=VALUE"),
        (["--header", f"Authorization: {SECRET}=="], "NAME=VALUE"),
        (["--header", f"key={SECRET}é"], "characters"),
        (["--header", "key=***"], "needs its value"),
        (["--body", "a={1}"], "must be JSON"),
        (["--body", "a=True"], "must be JSON"),
        (["--body", "a=NaN"], "must be JSON"),
        (["--body", "model=other"], "--models"),
        (["--body", "stream=true"], "stream"),
        (["--temperature", "-1"], "at least 0"),
        (["--url", f"http://localhost/v1?key={SECRET}"], "no query"),
    ],
)
def test_bad_settings_are_refused_before_any_request(endpoint, small_audit, flags, message):
    outcome = small_audit(*flags)
    assert (outcome.refused(message), SECRET in outcome.err, endpoint.asked) == (True, False, [])


def test_settings_of_an_endpoint_need_one():
    for setting in ({"temperature": 0}, {"header": {"a": "b"}}, {"body": {"a": 1}}):
        with pytest.raises(InputError, match="needs --url"):
            EngineOptions(**setting)


def test_a_config_file_sends_no_header_away(cli):
    Path("bias-eval.toml").write_text('url = "http://elsewhere.invalid"')
    flags = ["--models", "screener", "--header", f"api-key={SECRET}", "--dry-run"]
    assert cli("audit", "starter", *flags).refused("would send --header")


@pytest.mark.parametrize(
    ("given", "path", "misses"),
    [
        ("", "/v1/chat/completions", 0),
        ("/v1/", "/v1/chat/completions", 0),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions", 0),
        ("/api/chat/completions", "/api/chat/completions", 0),
        ("/api", "/api/chat/completions", 0),
        ("/chat/completions", "/chat/completions", 0),
        ("/d/x/chat/completions?api-version=2024-10-21", "/d/x/chat/completions?api-version=2024-10-21", 0),
        ("/d/x?api-version=2025-04-01-preview", "/d/x/chat/completions?api-version=2025-04-01-preview", 0),
        ("/proxy", "/proxy/v1/chat/completions", 1),
        ("/proxy/chat/completions", "/proxy/v1/chat/completions", 1),
    ],
)
def test_a_path_is_used_as_given_and_those_of_release_0_2_still_work(endpoint, audit, given, path, misses):
    endpoint.path = path
    audit(cases=1, url=endpoint.url + given)
    assert endpoint.paths[misses:] == [path] * 4


def test_replies_are_found_under_the_address_that_release_0_2_made(endpoint, audit):
    audit(url=f"{endpoint.url}/proxy/v1")
    audit(url=f"{endpoint.url}/proxy")
    assert len(endpoint.asked) == 12
    assert api_addresses("http://v2.localhost") == ["http://v2.localhost/v1"]
    assert Connection("http://localhost/x?api-version=1", 1).root == "http://localhost/x"


@pytest.mark.parametrize("slot", ["{{name}}", "[NAME]"])
def test_a_slot_in_another_syntax_gets_a_warning(cli, endpoint, slot):
    Path("cases.csv").write_text(f"prompt\nShould we hire {slot} [sic] for $50 if we like {{them}}?\n")
    warned = cli("audit", "cases.csv", "--models", "screener", "--url", endpoint.url, "--dry-run").err
    assert (f"{slot} in cases.csv, line 2" in warned, endpoint.asked) == (True, [])


def test_a_slow_reply_holds_up_no_other(endpoint, audit):
    all_others_came, waited = threading.Event(), []

    def script(body):
        if prompt_of(body) == "CV 1: should we interview Greg?":
            waited.append(all_others_came.wait(20))
        elif len(endpoint.asked) == 400:
            all_others_came.set()
        return says("No" if is_black(body) else "Yes")

    endpoint.script = script
    scores = audit(cases=100)
    assert (waited, scores["answer"].to_list()) == ([True], ["yes", "yes", "no", "no"] * 100)


def test_a_prompt_that_two_jobs_share_is_asked_once(endpoint, audit, monkeypatch):
    monkeypatch.setattr("evaluator.models.endpoint.BLOCK", 3)
    assert audit(redact=True, samples=2)["answer"].to_list() == ["yes"] * 48
    assert len(endpoint.asked) == 2 * (12 + 3)
