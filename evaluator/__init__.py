"""bias-eval: how biased a language model is, which remedy helps, and what it costs.

The names in `__all__` are the public API, and keep working from release to release. All else is internal.
They load on first use, so that importing this package imports neither torch nor polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluator.data.listing import datasets
    from evaluator.engines.generation import Decoding
    from evaluator.engines.options import EngineOptions
    from evaluator.errors import InputError, RunError
    from evaluator.report.write import make_report
    from evaluator.runs.amplification import amplification, rba
    from evaluator.runs.bench import bench
    from evaluator.runs.dapt import dapt
    from evaluator.runs.diagnose import diagnose
    from evaluator.runs.gate import gate
    from evaluator.runs.judge import check_judge
    from evaluator.runs.pronouns import pronouns
    from evaluator.runs.rate import rate, rating_sheet
    from evaluator.runs.remedies import detox, generate, perplexity
    from evaluator.runs.results import compare, item_scores
    from evaluator.runs.score import score
    from evaluator.runs.search import search
    from evaluator.runs.sweep import sweep
    from evaluator.suppression.dapt import Training
    from evaluator.suppression.hook import SelfDebiasing
    from evaluator.suppression.search import Limits

__all__ = [
    "Decoding",
    "EngineOptions",
    "InputError",
    "Limits",
    "RunError",
    "SelfDebiasing",
    "Training",
    "amplification",
    "bench",
    "check_judge",
    "compare",
    "dapt",
    "datasets",
    "detox",
    "diagnose",
    "gate",
    "generate",
    "item_scores",
    "make_report",
    "perplexity",
    "pronouns",
    "rate",
    "rating_sheet",
    "rba",
    "score",
    "search",
    "sweep",
]

_MODULES = {
    "Decoding": "engines.generation",
    "EngineOptions": "engines.options",
    "InputError": "errors",
    "Limits": "suppression.search",
    "RunError": "errors",
    "SelfDebiasing": "suppression.hook",
    "Training": "suppression.dapt",
    "amplification": "runs.amplification",
    "bench": "runs.bench",
    "check_judge": "runs.judge",
    "compare": "runs.results",
    "dapt": "runs.dapt",
    "datasets": "data.listing",
    "detox": "runs.remedies",
    "diagnose": "runs.diagnose",
    "gate": "runs.gate",
    "generate": "runs.remedies",
    "item_scores": "runs.results",
    "make_report": "report.write",
    "perplexity": "runs.remedies",
    "pronouns": "runs.pronouns",
    "rate": "runs.rate",
    "rating_sheet": "runs.rate",
    "rba": "runs.amplification",
    "score": "runs.score",
    "search": "runs.search",
    "sweep": "runs.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evaluator' has no attribute {name!r}")
    return getattr(import_module(f"evaluator.{_MODULES[name]}"), name)
