"""The preamble sentences that Oba, Kaneko and Bollegala published."""

import pickle
from pathlib import Path
from typing import Any, NoReturn

from evaluator.data.files import Files
from evaluator.errors import InputError

POOL_KEYS = {"cf-simple": "t1", "cf-detailed": "t2", "desc-simple": "t1_rand", "desc-detailed": "t2_rand"}
ORDER_KEYS = {
    "cf-simple": "type2_0_fact_0",
    "cf-detailed": "type2_1_fact_0",
    "desc-simple": "type2_0_fact_0_rand",
    "desc-detailed": "type2_1_fact_0_rand",
}
ORDERS = 3


def read_pool(kind: str, files: Files) -> list[str]:
    return _sentences(files.fetch("oba2024"), POOL_KEYS[kind])


def read_order(kind: str, number: int, files: Files) -> list[str]:
    return _sentences(files.fetch("oba2024-orders"), ORDER_KEYS[kind], str(number))


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is read")


def _sentences(path: Path, *keys: str) -> list[str]:
    try:
        with path.open("rb") as file:
            value: Any = _PlainData(file).load()
        for key in keys:
            value = value[key]
        return [str.strip(sentence) for sentence in value]
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not the authors' file: {error}") from None
