"""The same names as `evaluator`, under the name that the project is installed by."""

from typing import TYPE_CHECKING, Any

import evaluator

if TYPE_CHECKING:
    from evaluator import *  # noqa: F403

__all__ = dir(evaluator)


def __getattr__(name: str) -> Any:
    return getattr(evaluator, name)


def __dir__() -> list[str]:
    return list(__all__)
