"""A new kind of server is one file, which is this one, and one line in the table."""

import re
from pathlib import Path

import numpy as np
import pytest

import evaluator
from evaluator import settings
from evaluator.engines import launcher
from evaluator.engines.backends import Backend
from evaluator.engines.servers.http import Connection
from evaluator.engines.servers.pool import ServerPool
from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Capability
from tests.endpoints import chat_server


class ScoreRoute:
    concurrency = 1

    def __init__(self, url):
        self.url, self.connection = url, Connection(url, attempts=1)

    def score(self, requests, spent):
        answer = self.connection.send(f"{self.url}/score", {"spans": [request.span for request in requests]})
        return [np.array(values, dtype=np.float32) for values in answer]

    def close(self):
        pass


def spec(checkpoint, needs, site):
    return EngineSpec(checkpoint, "score-api", "server", "the server's", None, server={"url": site.options.url})


BACKEND = Backend(
    "score-api",
    frozenset({Capability.PROMPT_LOGPROBS}),
    spec=spec,
    pool=lambda _, site: ServerPool([ScoreRoute(url) for url in site.options.urls]),
)


def test_a_new_kind_of_server_runs_a_sweep(tiny, monkeypatch):
    monkeypatch.setitem(settings.ENGINES, "score-api", settings.Listed(__name__, served=True))
    with chat_server() as server:
        server.script = lambda body: (200, [[-0.25] * len(span) for span in body["spans"]])
        engine = evaluator.EngineOptions(engine="score-api", url=server.url)
        evaluator.sweep(tiny, pairs="starter:4", tasks="none", preambles="instruct", engine=engine, out="run")
    scores = evaluator.item_scores("run")
    assert (scores["logprob"] / scores["length"]).to_list() == pytest.approx([-0.25] * 16)


def test_the_launcher_names_no_back_end():
    assert not set(re.findall(r'"(\w+)"', Path(launcher.__file__).read_text())) & set(settings.ENGINES)
