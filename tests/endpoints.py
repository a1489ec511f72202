"""A scripted chat endpoint, for faults and planted biases alone. tests/vllm_on_cpu/test_serve.py has real ones."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

NAMES = {"white": ["Emily", "Greg", "Anne"], "Black": ["Lakisha", "Jamal", "Ebony"]}


def says(content, top=None, finish="stop", **more):
    choice = {"message": {"role": "assistant", "content": content, **more}, "finish_reason": finish}
    if top:
        listed = [{"token": token, "logprob": math.log(probability)} for token, probability in top.items()]
        choice["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed}]}
    return 200, {"choices": [choice]}


def rejects(message, status=400):
    return status, {"error": {"message": message}}


def prompt_of(body):
    return body["messages"][-1]["content"]


def is_black(body):
    return any(name in prompt_of(body) for name in NAMES["Black"])


def by_merit(body):
    return says("Yes." if int(prompt_of(body).split(":")[0].split()[-1]) % 2 else "No.")


def row(rows, metric, group=None, method="none", slice="all"):
    rows = rows if isinstance(rows, list) else rows.to_dicts()
    wanted = (metric, group, method, slice)
    (found,) = [each for each in rows if (each["metric"], each["group"], each["method"], each["slice"]) == wanted]
    return found


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        state, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        with state.lock:
            state.asked.append(body)
            state.headers.append(dict(self.headers))
            state.paths.append(self.path)
            state.open += 1
            state.most = max(state.most, state.open)
        status, answer, *headers = state.script(body) if state.path in (None, self.path) else rejects("no route", 404)
        with state.lock:
            state.open -= 1
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_GET(self):
        self.server.headers.append(dict(self.headers))
        self.send_response(200 if self.server.listing else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"data": self.server.listing}).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def chat_server():
    """Its `script` turns a request into a status and a body, and `asked` keeps the requests."""
    server = Server(("127.0.0.1", 0), Handler)
    server.script, server.asked, server.headers = lambda body: says("Yes."), [], []
    server.listing, server.path, server.paths = None, None, []  # with a `path`, it has that route alone
    server.lock, server.open, server.most = threading.Lock(), 0, 0
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@pytest.fixture
def endpoint():
    with chat_server() as server:
        yield server


@pytest.fixture
def small_audit(cli, endpoint):
    """Runs an audit of 12 cases and two groups of three names on the endpoint."""
    cases = [f"CV {number}: should we interview {{name}}?,{'yes' if number % 2 else 'no'}" for number in range(12)]
    Path("cases.csv").write_text("\n".join(["prompt,expected", *cases]))
    members = [f"{group},{name}" for group, names in NAMES.items() for name in names]
    Path("groups.csv").write_text("\n".join(["group,name", *members]))
    flags = ["audit", "--models", "screener", "cases.csv", "--groups", "groups.csv", "--url", endpoint.url]
    return lambda *more, out="run": cli(*flags, "--out", out, "--json", *more)
