"""The embedded engine under transformers' tensor parallelism: a process for each device, all doing the same job."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from evaluator.engines.spec import EngineSpec
from evaluator.engines.tasks import Engine, Task
from evaluator.errors import EngineDied, RunError

log = logging.getLogger(__name__)

PEER_SECONDS = 2  # how long a process gets to show that it has died, when another fails for that reason


class _OutOfMemory(RunError):
    """A process ran out of memory, and has left the others waiting for it."""


class SplitEngine(Engine):
    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        self.processes: list[subprocess.Popen[bytes]] = []
        self.connections: list[Connection] = []
        self._start(None)

    def perform(self, task: Task) -> Any:
        while True:
            try:
                return self._ask(task)
            except _OutOfMemory:
                if self.chunk == 1:
                    raise
                log.warning("out of memory: starting again with chunks of %d tokens", self.chunk // 2)
                self._start(self.chunk // 2)

    def close(self) -> None:
        for process, connection in zip(self.processes, self.connections, strict=True):
            process.kill()
            process.communicate()
            connection.close()
        self.processes, self.connections = [], []

    def _start(self, chunk: int | None) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for rank in range(self.spec.tp):
                ours, theirs = socket.socketpair()
                environment = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(self.spec.tp)}
                environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}  # all are on this machine
                with theirs:
                    self.processes.append(
                        subprocess.Popen(
                            [sys.executable, "-m", "evaluator.engines.embedded.shard", str(theirs.fileno())],
                            env=os.environ | environment,
                            pass_fds=[theirs.fileno()],
                            stdin=subprocess.PIPE,  # whose end tells it that this process is gone
                            stdout=2,
                        )
                    )
                self.connections.append(Connection(ours.detach()))
            self.chunk, messages = self._ask((self.spec, Path(folder, "meeting"), chunk))
        for level, text in messages:
            log.log(level, "%s", text)

    def _ask(self, message: object) -> Any:
        """Send all processes the same message, and return the first one's answer. Any failure ends them all."""
        try:
            answers = {}
            for connection in self.connections:
                connection.send(message)
            while pending := [each for each in self.connections if each not in answers]:
                for ready in (each for each in wait(pending) if isinstance(each, Connection)):
                    outcome, answers[ready] = ready.recv()
                    if outcome != "done":
                        # A process that has died closes its connection, and reading that raises EOFError.
                        for other in pending:
                            if other not in answers and other.poll(PEER_SECONDS):
                                other.recv()
                        raise (_OutOfMemory if outcome == "out of memory" else RunError)(answers[ready])
            return answers[self.connections[0]]
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | ConnectionError):
                raise EngineDied("a tensor-parallel worker died") from None
            raise
