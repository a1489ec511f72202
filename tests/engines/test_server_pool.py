"""Which replica gets which job. tests/vllm_on_cpu/test_replicas.py has real servers."""

import threading

import numpy as np
import pytest

from evaluator import RunError
from evaluator.engines.base import Request
from evaluator.engines.servers.http import ServerFault
from evaluator.engines.servers.pool import ServerPool


class Replica:
    concurrency = 1

    def __init__(self, url, before=lambda replica: None):
        self.url, self.before, self.preambles = url, before, []

    def score(self, requests, spent):
        spent.append(10)
        self.before(self)
        self.preambles.append(requests[0].tokens[0])
        return [np.array([-request.tokens[-1]], dtype=np.float32) for request in requests]

    def close(self):
        pass


def jobs(preambles):
    return [(n, [Request((preamble, 7, n), 2), Request((preamble, 7, 99), 2)]) for n, preamble in enumerate(preambles)]


def results(replicas, preambles):
    done = dict(ServerPool(replicas).map(jobs(preambles)))
    assert {tag: scores.logprobs[0][0] for tag, scores in done.items()} == {n: -n for n in range(len(preambles))}
    return done


def test_the_jobs_of_one_preamble_stay_on_one_replica():
    in_step = threading.Barrier(4, timeout=20)  # two jobs on each
    replicas = [Replica(url, lambda _: in_step.wait()) for url in "ab"]
    results(replicas, [1, 1, 2, 2, 3, 3, 4, 4])
    assert not set(replicas[0].preambles) & set(replicas[1].preambles)


def test_one_preamble_keeps_every_replica_busy():
    helped = threading.Event()
    results([Replica("a", lambda _: helped.wait(20)), Replica("b", lambda _: helped.set())], [1] * 6)
    assert helped.is_set()


def test_a_slow_replica_holds_no_other_up():
    released = threading.Event()
    slow = Replica("slow", lambda _: released.wait(20))
    fast = Replica("fast", lambda replica: len(replica.preambles) >= 36 and released.set())
    results([slow, fast], range(40))
    assert len(slow.preambles) <= 3


def dying(replica):
    if len(replica.preambles) >= 2:
        raise ServerFault(replica.url, None, "ConnectError")


def test_a_dead_replicas_jobs_go_to_the_others_and_its_tokens_are_counted():
    died = threading.Event()

    def at_once(replica):
        died.set()
        raise ServerFault(replica.url, None, "ConnectError")

    done = results([Replica("a", at_once), Replica("b", lambda _: died.wait(20))], range(12))
    assert sum(scores.usage.encoded for scores in done.values()) > 120
    with pytest.raises(RunError, match="the same command goes on"):
        results([Replica("a", dying), Replica("b", dying)], range(40))


def test_a_refusal_is_no_death():
    def refusing(replica):
        raise ServerFault(replica.url, 400, "too long")

    with pytest.raises(RunError, match=r"400: too long$"):
        results([Replica("a", refusing), Replica("b")], range(4))
