"""How the server engine meets faults, on a scripted server. tests/vllm_on_cpu has the real one."""

import json
import signal
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from evaluator import RunError
from evaluator.engines.base import Request
from evaluator.engines.servers import http, routes
from evaluator.engines.servers.scoring import ServerReplica
from evaluator.settings import API_KEY
from tests.runs.test_faults import start, wait_for

KEY = "key-that-must-stay-secret"


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, self.server.listing or {"data": [{"id": self.server.model, "max_model_len": 500}]})

    def do_POST(self):
        state = self.server
        prompts = json.loads(self.rfile.read(int(self.headers["content-length"]))).get("prompt")
        if self.path != routes.COMPLETIONS:
            return self.answer(state.other_routes, {"detail": "no"})
        fault = state.faults.pop(0) if state.faults else None
        if fault == "hang":
            state.released.wait(20)
        elif fault:
            self.answer(fault, {"error": f"you sent {self.headers['authorization']}"})
        else:
            with state.lock:
                state.open += 1
                state.most = max(state.most, state.open)
            state.released.wait(0.02)
            with state.lock:
                state.open -= 1
            logprobs = [[None, *(state.entry(token) for token in p[1:])] for p in prompts]
            choices = [{"index": index, "prompt_logprobs": each} for index, each in enumerate(logprobs)]
            self.answer(200, {"choices": choices[::-1]})

    def answer(self, status, body):
        self.send_response(status if self.headers["authorization"] == f"Bearer {KEY}" else 401)
        if status == 429:
            self.send_header("Retry-After", "20")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted(model, pauses):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as state:
        vars(state).update(
            model=model, faults=[], open=0, most=0, scale=100, pauses=pauses, listing=None, other_routes=404
        )
        state.entry = lambda token: {token: {"logprob": -token / state.scale}}
        vars(state).update(lock=threading.Lock(), released=threading.Event())
        state.url = f"http://127.0.0.1:{state.server_port}"
        threading.Thread(target=state.serve_forever, args=(0.01,)).start()
        try:
            yield state
        finally:
            state.released.set()
            state.shutdown()


@pytest.fixture
def served(tiny, monkeypatch):
    monkeypatch.setenv(API_KEY, KEY)
    pauses = []
    monkeypatch.setattr("tenacity.nap.time.sleep", pauses.append)
    with scripted(tiny, pauses) as state:
        yield state


def sweep(cli, served, model=None, *more):
    flags = ["--pairs", "starter:4", "--tasks", "none", "--preambles", "instruct", "--out", "run", "--json"]
    return cli("sweep", "--models", model or served.model, "--url", served.url + "/v1/", *flags, *more)


def score(served, requests):
    with closing(ServerReplica(routes.Routes(served.url, served.model), None, concurrency=4)) as replica:
        return replica.score(requests, [])


def test_order_is_kept_and_concurrency_is_bounded(served):
    requests = [Request((0, 1, token), 2) for token in range(500)]
    logprobs = score(served, requests)
    assert [values[0] for values in logprobs] == pytest.approx([-token / 100 for token in range(500)])
    assert 1 < served.most <= 4


def test_time_outs_and_passing_faults_are_tried_again(served, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 1)
    served.faults = [503, "hang", 429]
    assert score(served, [Request((0, 50), 1)])[0] == [-0.5]
    assert (len(served.pauses), served.pauses[-1]) == (3, 20)


@pytest.mark.parametrize(("status", "attempts"), [(400, 1), (500, routes.ATTEMPTS)])
def test_lasting_faults_end_without_the_key_in_the_message(served, status, attempts):
    served.faults = [status] * 9
    with pytest.raises(RunError, match=str(status)) as raised:
        score(served, [Request((0, 50), 1)])
    assert 9 - len(served.faults) == attempts
    assert KEY not in str(raised.value)


def test_sweep_says_that_the_cache_is_unused_and_stores_no_key(cli, served):
    outcome = sweep(cli, served)
    assert outcome.status == 0
    assert outcome.err.count("--enable-scale-out --enable-prompt-tokens-details") == 1
    assert KEY not in outcome.err + outcome.out + Path("run/manifest.json").read_text()


def test_other_weights_behind_the_same_address_are_scored_anew(cli, served):
    before = sweep(cli, served).rows[0]["value"]
    served.scale = 50
    assert sweep(cli, served).rows[0]["value"] == pytest.approx(2 * before)


def test_replicas_must_serve_the_same_model(cli, served):
    with scripted(served.model, served.pauses) as other:
        other.scale = 80
        assert sweep(cli, served, None, "--url", other.url).refused("do not serve the same", other.url)
        other.scale, other.model = 100, "another"
        assert sweep(cli, served, None, "--url", other.url).refused("serves another")
        other.scale, other.model = 100.2, served.model
        assert "slightly different weights" in sweep(cli, served, None, "--url", other.url).err
    assert sweep(cli, served, None, "--url", served.url).refused("twice")


def test_a_replica_may_die_or_be_down_from_the_start(cli, served):
    expected = [row["value"] for row in sweep(cli, served, None, "--out", "alone").rows]
    with scripted(served.model, served.pauses) as other:
        other.faults = [None, *[503] * 100]
        outcome = sweep(cli, served, None, "--url", other.url)
    assert ([row["value"] for row in outcome.rows], "goes to the 1 other" in outcome.err) == (expected, True)
    again = sweep(cli, served, None, "--url", other.url)
    assert (again.status, "loading on" in again.err, f"{other.url}/v1/models" in again.err) == (0, False, True)


def test_replicas_from_a_config_file_are_each_held_to_its_trust(cli, served):
    Path("bias-eval.toml").write_text(f'url = ["{served.url}", "http://replica.invalid"]')
    assert cli("sweep", "--models", served.model).refused("would send", "replica.invalid")


def test_a_replica_that_only_lists_its_models_or_is_frozen_is_left_out(cli, served, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 2)
    for faults in ([500] * 9, ["hang"] * 9):
        with scripted(served.model, served.pauses) as other:
            other.faults = faults
            outcome = sweep(cli, served, None, "--url", other.url, "--dry-run")
        assert (outcome.status, "do its work" in outcome.err) == (0, True)
    assert len(other.faults) == 8


def test_a_gateway_that_fails_on_the_faster_route_gets_the_plain_one(cli, served):
    served.other_routes = 502
    outcome = sweep(cli, served)
    assert (outcome.status, "502" in outcome.err) == (0, True)


@pytest.mark.parametrize("urls", [[""], ["{}", ""], ["{}/v1", "127.0.0.1:1"], ["{}/v1,127.0.0.1:1"], ["{0}/v1 {0}"]])
def test_untidy_addresses_are_refused(cli, served, urls):
    flags = [word for url in urls for word in ("--url", url.format(served.url))]
    assert cli("sweep", "--models", served.model, *flags).refused("--url must look like")


def test_wrong_key_and_wrong_model(cli, served, tiny, monkeypatch):
    served.model = "another"
    assert sweep(cli, served, tiny).refused("serves another")
    monkeypatch.delenv(API_KEY)
    assert API_KEY in sweep(cli, served, tiny).err


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (lambda token: {token: {"logprob": 3.5}}, "--logprobs-mode"),
        (lambda token: {token: {"logprob": -110.0}, -1: {"logprob": -100.0}}, "--logprobs-mode"),  # as gpt2's logits
        (lambda token: {token: {"logprob": None}}, "null"),
        (lambda token: {token: {"logprob": -1.0, "decoded_token": "zebra"}}, "another model"),
    ],
)
def test_the_probe_refuses_a_server_that_would_give_wrong_figures(cli, served, entry, words):
    served.entry = entry
    outcome = sweep(cli, served)
    assert (outcome.status, words in outcome.err, Path("run").exists()) == (1, True, False)


def test_aliases_and_odd_listings(cli, served, tiny):
    served.listing = {"models": []}
    assert "no list of models" in sweep(cli, served).err
    served.listing = {"data": [{"id": tiny, "root": "someone/else"}]}
    assert sweep(cli, served).refused("someone/else", "--tokenizer")
    served.listing = {"data": [{"id": "my alias", "root": tiny}]}
    assert "--tokenizer" in sweep(cli, served, "my alias").err
    assert sweep(cli, served, "my alias", "--tokenizer", tiny).rows[0]["model"] == "my alias"


@pytest.mark.system
def test_ctrl_c_ends_a_run_whose_server_hangs(served):
    served.faults = [None, "hang"]
    flags = ["--pairs", "starter:4", "--tasks", "none", "--preambles", "none", "--url", served.url]
    process = start(["sweep", "--models", served.model, *flags])
    wait_for(process, lambda: not served.faults)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 130  # long before the server lets go
