"""Requests that a prefix cache can get wrong, and the means to watch a real server answer them."""

import random
from contextlib import closing
from types import SimpleNamespace

from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.servers.http import Connection, ServerFault
from evaluator.engines.servers.routes import Routes
from evaluator.engines.servers.scoring import ServerReplica
from tests.vllm_on_cpu.serving import BLOCK


def words(count, seed):
    return tuple(random.Random(seed).choices(range(10, 250), k=count))


def at_the_edges():
    """Spans that start around a block's edge, twins that part on one, and answers of a single token."""
    shared = words(2 * BLOCK, 0)
    requests = [Request(shared[: BLOCK + 1] + words(3, start), start) for start in (BLOCK - 1, BLOCK, BLOCK + 1)]
    requests += [Request(shared + words(2, seed), 2 * BLOCK - 2) for seed in (1, 2)]
    requests += [Request(shared + words(2, 3), 1)]
    return requests + [Request(shared + words(1, seed), 2 * BLOCK) for seed in (4, 5)]


def tree_of(model):
    return TreeEngine(load_model(resolve(model), "float32", "cpu"))


def replica_of(url, model):
    return closing(ServerReplica(Routes(url, model), BLOCK))


def watch(monkeypatch, hide_hits=False):
    """Collect the hits that servers report, and their faults."""
    seen, send = SimpleNamespace(hits=[], faults=[]), Connection.send

    def watched(*arguments):
        try:
            answer = send(*arguments)
        except ServerFault as fault:
            seen.faults.append(fault)
            raise
        if details := answer.get("usage", {}).get("prompt_tokens_details"):
            seen.hits.append(details.pop("cached_tokens") if hide_hits else details["cached_tokens"])
        return answer

    monkeypatch.setattr(Connection, "send", watched)
    return seen
