"""Work in other threads, without ever keeping Ctrl-C from ending the program."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def in_background(function: Callable[[Argument], Result], argument: Argument) -> Future[Result]:
    """Start a daemon thread. Python would wait for an executor's threads at exit, however long a server hangs."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function(argument))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def result_of(future: Future[Result]) -> Result:
    """Wait in short spells, as polars' signal handler makes a plain wait go on after Ctrl-C."""
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
