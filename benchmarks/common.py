"""The requests of the paper's sweep, which the benchmarks share."""

import tempfile
from collections.abc import Callable
from typing import Any

import torch

import evaluator
from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.hardware import describe
from evaluator.models.protocols import standard
from evaluator.models.spans import Spans
from evaluator.runs.stored import Run
from evaluator.scoring.suites.registry import load_dataset
from evaluator.settings import KINDS
from evaluator.suppression.search.contest import split

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def papers_sweep(model: str) -> dict[str, list[Request]]:
    """The 41 conditions, by name. A sweep over one pair finds the model's order of the sentences."""
    with tempfile.TemporaryDirectory() as out:
        engine = evaluator.EngineOptions(engine="tree")
        evaluator.sweep(model, pairs="starter:1", tasks="none", pool="oba2024", preambles=KINDS, engine=engine, out=out)
        cells = list(Run(out).cells)
    requests = sentences_after(model)
    return {f"{cell.method} {cell.n}": requests(cell.preamble) for cell in cells}


def sentences_after(model: str) -> Callable[..., list[Request]]:
    """Return a function from a preamble to the requests for the 262 pairs, or for the half that a search sees."""
    spans, pairs = Spans(resolve(model).load_tokenizer()), load_dataset("--pairs", "crows-gender")

    def requests(preamble: str, search_half: bool = False) -> list[Request]:
        queries: Any = (split(pairs, 0)[0] if search_half else pairs).queries
        return standard(spans, preamble, queries)

    return requests


def machine() -> str:
    return f"{describe(DEVICE)}, {torch.get_num_threads()} threads, torch {torch.__version__}"
