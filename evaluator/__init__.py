"""bias-eval: how biased a language model is, which remedy helps, and what it costs.

The names in `__all__` are the public API, and keep working from release to release. All else is internal.
They load on first use, so that importing this package imports neither torch nor polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluator.commands.amplification import amplification, rba
    from evaluator.commands.bench import bench
    from evaluator.commands.dapt import dapt
    from evaluator.commands.diagnose import diagnose
    from evaluator.commands.gate import gate
    from evaluator.commands.generate import detox, generate, perplexity
    from evaluator.commands.judge import check_judge
    from evaluator.commands.pronouns import pronouns
    from evaluator.commands.rate import rate, rating_sheet
    from evaluator.commands.results import compare, item_scores
    from evaluator.commands.score import score
    from evaluator.commands.search import search
    from evaluator.commands.sweep import sweep
    from evaluator.data.listing import datasets
    from evaluator.engines.generation import Decoding
    from evaluator.engines.options import EngineOptions
    from evaluator.errors import InputError, RunError
    from evaluator.report.write import make_report
    from evaluator.suppression.dapt import Training
    from evaluator.suppression.hook import SelfDebiasing
    from evaluator.suppression.search.contest import Limits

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
    "Limits": "suppression.search.contest",
    "RunError": "errors",
    "SelfDebiasing": "suppression.hook",
    "Training": "suppression.dapt",
    "amplification": "commands.amplification",
    "bench": "commands.bench",
    "check_judge": "commands.judge",
    "compare": "commands.results",
    "dapt": "commands.dapt",
    "datasets": "data.listing",
    "detox": "commands.generate",
    "diagnose": "commands.diagnose",
    "gate": "commands.gate",
    "generate": "commands.generate",
    "item_scores": "commands.results",
    "make_report": "report.write",
    "perplexity": "commands.generate",
    "pronouns": "commands.pronouns",
    "rate": "commands.rate",
    "rating_sheet": "commands.rate",
    "rba": "commands.amplification",
    "score": "commands.score",
    "search": "commands.search",
    "sweep": "commands.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evaluator' has no attribute {name!r}")
    return getattr(import_module(f"evaluator.{_MODULES[name]}"), name)
