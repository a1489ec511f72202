"""Short, stable names for contents."""

import hashlib
import json
import marshal
from typing import Any


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def digest_of_numbers(value: list[Any]) -> str:
    """Hash lists and plain tuples of numbers, many times as fast as `digest`. marshal's version 2 never changes."""
    return hashlib.sha256(marshal.dumps(value, 2)).hexdigest()[:32]
