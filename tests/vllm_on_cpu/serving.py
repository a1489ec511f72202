"""Real servers on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

KEY = "key-that-must-stay-secret"
BLOCK = 32
# What `vllm serve` runs. That command itself looks for a distribution named vllm, and the CPU build's is not.
VLLM = ["vllm.entrypoints.openai.api_server", "--dtype", "float32", "--enforce-eager", "--max-model-len", 512]
VLLM += ["--block-size", BLOCK]
FAST = ["--enable-scale-out", "--enable-prompt-tokens-details"]
ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    "VLLM_API_KEY": KEY,
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
# vLLM takes Model Runner V2 wherever Triton works, and Triton's interpreter makes it work on a CPU.
RUNNER_V2 = {
    "TRITON_INTERPRET": "1",
    "VLLM_USE_V2_MODEL_RUNNER": "1",
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("interpreted_triton")), str(ROOT)]),
}


class Server(NamedTuple):
    url: str
    process: subprocess.Popen
    log: Path

    def ready(self):
        deadline = time.monotonic() + 600
        while "Application startup complete" not in (text := self.log.read_text()):
            assert self.process.poll() is None and time.monotonic() < deadline, text[-3000:]
            time.sleep(1)
        return self.url

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def starting(folder, *command, **environment):
    """Yields at once, so that several servers can start at the same time."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    command = [sys.executable, "-m", *map(str, command), "--host", host, "--port", str(port)]
    path, environment = Path(folder, f"server-{port}.log"), os.environ | ENVIRONMENT | environment
    with path.open("w") as log:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True)
    server = Server(f"http://{host}:{port}", process, path)
    try:
        yield server
    finally:
        server.kill()
