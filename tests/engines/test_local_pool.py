import threading
import weakref
from contextlib import closing

from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.pools.local import LocalPool
from evaluator.engines.tasks import Engine
from tests.models import assert_same, branching_requests, build, plain_forward


def test_overlap_draws_one_job_ahead_and_changes_no_score():
    jobs, drawn, reference = [branching_requests(seed, count=5) for seed in range(4)], [], build()
    with closing(LocalPool(TreeEngine(build()), overlap=True)) as pool:
        ahead = []
        for tag, scores in pool.map((drawn.append(tag) or tag, job) for tag, job in enumerate(jobs)):
            ahead.append(len(drawn) - 1 - tag)
            assert_same(scores.logprobs, plain_forward(reference, jobs[tag]))
    assert ahead == [1, 1, 1, 0]


def test_all_jobs_run_in_one_thread_which_ends_and_lets_go_of_the_engine():
    class Spy(Engine):
        def score(self, requests):
            return threading.current_thread()

    pool = LocalPool(Spy(), overlap=True)
    engine = weakref.ref(pool.engine)
    (thread,) = {thread for _ in range(2) for _, thread in pool.map(enumerate([[], [], []]))}
    assert thread is not threading.current_thread()
    pool.close()
    thread.join(10)
    assert not thread.is_alive()
    assert engine() is None
