"""Work in other threads, without ever keeping Ctrl-C from ending the program."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def in_background(function: Callable[[Argument], Result], argument: Argument) -> Future[Result]:
    """Start a daemon thread. Python would wait for an executor's threads at exit, however long a server hangs."""
    future: Future[Result] = Future()
    threading.Thread(target=_settle, args=(future, function, argument), daemon=True).start()
    return future


class Worker:
    """One daemon thread for calls in turn. CUDA's libraries keep their handles and plans for each thread."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[tuple[Future[Any], Callable[[Any], Any], Any] | None] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, function: Callable[[Argument], Result], argument: Argument) -> Future[Result]:
        future: Future[Result] = Future()
        self.calls.put((future, function, argument))
        return future

    def close(self) -> None:
        """Let the thread end after the calls that it has."""
        self.calls.put(None)

    def _work(self) -> None:
        while call := self.calls.get():
            _settle(*call)
            del call  # its function would keep a closed engine's weights in memory


def _settle(future: Future[Result], function: Callable[[Argument], Result], argument: Argument) -> None:
    try:
        future.set_result(function(argument))
    except BaseException as error:
        future.set_exception(error)


def result_of(future: Future[Result]) -> Result:
    """Wait in short spells, as polars' signal handler makes a plain wait go on after Ctrl-C."""
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
