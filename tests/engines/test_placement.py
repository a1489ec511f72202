import pytest

from evaluator import InputError
from evaluator.engines.pools.placement import Node, place


def test_gpu_replica_takes_tp_gpus():
    assert place([Node(64, 8)], "cuda", replicas=4, tp=2) == Node(0, 2)


def test_cpu_replicas_take_the_largest_share_that_fits_the_nodes():
    assert place([Node(8, 0), Node(4, 0)], "cpu", replicas=2, tp=1) == Node(4, 0)


def test_too_few_gpus_gives_both_numbers():
    with pytest.raises(InputError, match="needs 4 GPUs, but there are 2"):
        place([Node(16, 2)], "cuda", replicas=2, tp=2)


def test_a_replica_cannot_span_nodes():
    with pytest.raises(InputError, match="cannot span nodes"):
        place([Node(8, 1), Node(8, 1)], "cuda", replicas=1, tp=2)
