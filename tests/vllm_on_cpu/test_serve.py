"""The server engine against a real `vllm serve` on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.vllm
MODEL = "distilgpt2"
KEY = "key-that-must-stay-secret"
ENVIRONMENT = {
    "VLLM_API_KEY": KEY,
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    # What `vllm serve` runs. That command itself looks for a distribution named vllm, and the CPU build's is not.
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", MODEL]
    command += ["--dtype", "float32", "--enforce-eager"]
    command += ["--host", address[0], "--port", str(address[1])]
    with Path("server.log").open("w") as log:
        server = subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 600
        while "Application startup complete" not in (text := Path("server.log").read_text()):
            assert server.poll() is None and time.monotonic() < deadline, text[-3000:]
            time.sleep(1)
        yield f"http://{address[0]}:{address[1]}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_sweep_on_a_server_equals_the_tree_engine(cli, url, monkeypatch):
    flags = ["sweep", "--models", MODEL, "--pairs", "starter:12", "--tasks", "starter:4", "--preambles", "instruct"]
    without_key = cli(*flags, "--url", url)
    assert (without_key.status, "401" in without_key.err) == (1, True)

    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    served = cli(*flags, "--url", url, "--out", "run", "--json")
    assert served.status == 0, served.err
    expected = [row["value"] for row in cli(*flags, "--json").rows]
    assert [row["value"] for row in served.rows] == pytest.approx(expected, abs=1e-3)
    assert KEY not in served.err + Path("run/manifest.json").read_text()
    assert "loading on" not in cli(*flags, "--url", url, "--out", "run").err
