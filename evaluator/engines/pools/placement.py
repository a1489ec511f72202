"""Whether the replicas fit on the machines. Ray would wait for ever for resources that do not exist."""

from typing import NamedTuple

from evaluator.errors import InputError


class Node(NamedTuple):
    cpus: int
    gpus: int


def place(nodes: list[Node], device: str, replicas: int, tp: int) -> Node:
    """What each replica gets. On CPUs, that is the largest equal share."""
    unit, counts = ("GPUs", [n.gpus for n in nodes]) if device == "cuda" else ("CPU cores", [n.cpus for n in nodes])
    shares = [share for share in range(tp, max(counts) + 1) if sum(count // share for count in counts) >= replicas]
    if not shares:
        spread = f" on {len(nodes)} nodes, and a replica cannot span nodes" if len(nodes) > 1 else ""
        raise InputError(
            f"--tp {tp} with --replicas {replicas} needs {tp * replicas} {unit}, but there are {sum(counts)}{spread}"
        )
    return Node(cpus=0, gpus=tp) if device == "cuda" else Node(cpus=max(shares), gpus=0)
