"""Real Ray, on loopback."""

import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import ray
from polars.testing import assert_frame_equal
from ray.cluster_utils import Cluster

import evaluator
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from evaluator.engines.pools.ray_cluster import private_cluster
from tests import models

SMALL = {"pairs": "starter", "tasks": "starter", "preambles": "cf-simple", "n": "1-3"}
pytestmark = pytest.mark.system


@dataclass
class Jobs:
    requests: list
    expected: list

    def check(self, results):
        assert sorted(tag for tag, _ in results) == list(range(len(self.requests)))
        for tag, scores in results:
            models.assert_same(scores.logprobs, self.expected[tag])


@pytest.fixture(scope="module")
def jobs():
    model, requests = models.build(), [models.branching_requests(seed, count=6) for seed in range(10)]
    return Jobs(requests * 8, [models.plain_forward(model, each) for each in requests] * 8)


def test_local_ray_is_private_replaces_a_dead_actor_and_leaves_nothing(tiny, jobs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    others = set(psutil.Process().children(recursive=True))
    with Launcher(evaluator.EngineOptions(replicas=2)) as launcher:
        pool = launcher.start(launcher.choose(resolve(tiny)))
        started = set(psutil.Process().children(recursive=True)) - others
        # The dashboard's head is the process that asks the cloud's metadata addresses.
        assert not [process for process in started if any("dashboard/dashboard.py" in w for w in process.cmdline())]
        sockets = [socket for process in started for socket in process.net_connections()]
        assert sockets
        for address in {socket.laddr.ip for socket in sockets} | {s.raddr.ip for s in sockets if s.raddr}:
            assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback

        pids, results = pool.each(os.getpid), []
        for result in pool.map(enumerate(jobs.requests)):
            results.append(result)
            if len(results) in (5, 15):  # the second death leaves no replica
                psutil.Process(pids.pop()).kill()
        jobs.check(results)
        (replacement,) = pool.each(os.getpid)
        actor = psutil.Process(replacement)
        pool.close()
        actor.wait(20)
    assert not [process for process in psutil.wait_procs(started, 20)[1] if process.status() != psutil.STATUS_ZOMBIE]
    assert not Path(tmp_path, ".ray").exists()


def test_cluster_of_two_nodes_balances_work_and_survives_the_loss_of_one(tiny, jobs):
    with private_cluster():
        cluster = Cluster()
        try:
            cluster.add_node(num_cpus=1, include_dashboard=False)
            worker = cluster.add_node(num_cpus=1)
            options = evaluator.EngineOptions(replicas=2, ray_address=cluster.address)
            assert_frame_equal(
                evaluator.sweep(tiny, engine=options, **SMALL), evaluator.sweep(tiny, **SMALL), abs_tol=1e-3
            )

            with Launcher(options) as launcher:
                pool = launcher.start(launcher.choose(resolve(tiny)))
                pids = dict(pool.each(lambda: (ray.get_runtime_context().get_node_id(), os.getpid())))
                assert len(pids) == 2
                doomed = psutil.Process(pids[worker.node_id])
                jobs.check(list(pool.map(enumerate(jobs.requests))))
                shares = pool.jobs_done.values()
                assert len(shares) == 2
                assert min(shares) >= len(jobs.requests) / 4

                results = []
                for result in pool.map(enumerate(jobs.requests)):
                    results.append(result)
                    if len(results) == 10:
                        # An actor outlives its raylet for long enough to finish these jobs. A lost machine's does not.
                        doomed.kill()
                        cluster.remove_node(worker, allow_graceful=False)
                jobs.check(results)
                assert len(pool.actors) == 1
        finally:
            cluster.shutdown()
