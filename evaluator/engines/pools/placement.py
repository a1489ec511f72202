"""Whether the replicas fit on the machines. Ray would wait for ever for resources that do not exist."""

import json
import subprocess
import sys
from typing import NamedTuple

import psutil

from evaluator.errors import InputError, RunError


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


def idle_gpus(nodes: list[Node], replicas: int, tp: int) -> str | None:
    """Say how many GPUs get no work, and how to use them."""
    total, room = sum(node.gpus for node in nodes), sum(node.gpus // tp for node in nodes)
    if total <= tp * replicas:
        return None
    advice = f": --replicas {room} would use {room * tp}" if room > replicas else ""
    return f"{total - tp * replicas} of the {total} GPUs are left idle{advice}"


def gpu_memory() -> list[tuple[int, int]]:
    """Return each visible GPU's free and total bytes. Another process asks, as asking takes memory on the card."""
    code = "import torch; print([list(torch.cuda.mem_get_info(n)) for n in range(torch.cuda.device_count())])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if done.returncode:
        raise RunError(f"CUDA does not start: {' '.join(done.stderr.strip().splitlines()[-1:])}")
    return [(free, total) for free, total in json.loads(done.stdout.splitlines()[-1])]


def replica_memory(device: str, tp: int) -> int:
    """Return the most bytes that one replica can have on this machine."""
    if device != "cuda":
        return psutil.virtual_memory().total
    return sum(sorted((free for free, _ in gpu_memory()), reverse=True)[:tp])
