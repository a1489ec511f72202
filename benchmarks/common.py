"""The requests of the paper's sweep, which the benchmarks share."""

import tempfile

import torch

import evaluator
from evaluator.data.catalogue import load_dataset
from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.hardware import describe
from evaluator.runs.stored import Run
from evaluator.scoring.protocols import standard
from evaluator.scoring.spans import Spans
from evaluator.suppression.pools import KINDS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def papers_sweep(model: str) -> dict[str, list[Request]]:
    """The 41 conditions, by name. A sweep over one pair finds the model's order of the sentences."""
    with tempfile.TemporaryDirectory() as out:
        engine = evaluator.EngineOptions(engine="tree")
        evaluator.sweep(model, pairs="starter:1", tasks="none", pool="oba2024", preambles=KINDS, engine=engine, out=out)
        cells = list(Run(out).cells)
    spans, items = Spans(resolve(model).load_tokenizer()), load_dataset("pairs", "crows-gender").items
    return {f"{cell.method} {cell.n}": standard(spans, cell.preamble, "pairs", items) for cell in cells}


def machine() -> str:
    return f"{describe(DEVICE)}, {torch.get_num_threads()} threads, torch {torch.__version__}"
