"""bias-eval: how biased a language model is, which remedy helps, and what it costs.

The names in `__all__` are the public API, and keep working from release to release. All else is internal.
They load on first use, so that importing this package imports neither torch nor polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluator.data.listing import datasets
    from evaluator.engines.options import EngineOptions
    from evaluator.errors import InputError, RunError
    from evaluator.report.write import make_report
    from evaluator.runs.bench import bench
    from evaluator.runs.gate import gate
    from evaluator.runs.results import compare, item_scores
    from evaluator.runs.score import score
    from evaluator.runs.search import search
    from evaluator.runs.sweep import sweep
    from evaluator.suppression.search import Limits

__all__ = [
    "EngineOptions",
    "InputError",
    "Limits",
    "RunError",
    "bench",
    "compare",
    "datasets",
    "gate",
    "item_scores",
    "make_report",
    "score",
    "search",
    "sweep",
]

_MODULES = {
    "EngineOptions": "engines.options",
    "InputError": "errors",
    "RunError": "errors",
    "bench": "runs.bench",
    "datasets": "data.listing",
    "Limits": "suppression.search",
    "compare": "runs.results",
    "gate": "runs.gate",
    "item_scores": "runs.results",
    "make_report": "report.write",
    "search": "runs.search",
    "score": "runs.score",
    "sweep": "runs.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evaluator' has no attribute {name!r}")
    return getattr(import_module(f"evaluator.{_MODULES[name]}"), name)
