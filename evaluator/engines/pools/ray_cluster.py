"""Join a Ray cluster, or start a private one that talks to nothing beyond loopback."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import ray
from ray._private import node, ray_constants
from ray._raylet import AuthenticationTokenLoader

from evaluator.engines.pools.placement import Node, replica_memory
from evaluator.errors import RunError, one_line

QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connect(address: str | None) -> Iterator[list[Node]]:
    """A program that has called `ray.init` itself keeps its cluster."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address:
                try:
                    ray.init(address=address, **QUIET)
                except (OSError, ValueError, ray.exceptions.RayError) as error:
                    raise RunError(f"cannot join the Ray cluster at {address}: {one_line(error)}") from error
            else:
                stack.enter_context(private_cluster())
                ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", **QUIET)
            stack.callback(ray.shutdown)
        yield live_nodes()


def live_nodes() -> list[Node]:
    resources = (entry["Resources"] for entry in ray.nodes() if entry["Alive"])
    return [Node(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in resources]


def memory_of_a_replica(device: str, tp: int) -> int | None:
    """Ask a node that could take a replica. If the cluster is busy, there is no answer."""
    resources = {"num_gpus": tp, "num_cpus": 0} if device == "cuda" else {"num_cpus": tp}
    asked = ray.remote(**resources)(replica_memory).remote(device, tp)
    try:
        return ray.get(asked, timeout=30)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(asked)
        return None


@contextmanager
def private_cluster() -> Iterator[None]:
    """Ray nodes that start in this context bind to loopback, call nobody, and write nothing into the user's home."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would make one in ~/.ray
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    with (
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even without a dashboard, Ray starts its API server for the usage module alone, which asks the cloud
        # providers' metadata addresses where it runs before it looks at whether statistics are off. No option
        # prevents that. Should Ray rename the method, this raises rather than let the calls through.
        patch.object(node.Node, "start_api_server", lambda *args, **kwargs: None),
    ):
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            yield
        finally:
            AuthenticationTokenLoader.instance().reset_cache()
