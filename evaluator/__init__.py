"""bias-eval: how biased a language model is, which remedy helps, and what it costs.

The names in `__all__` are the public API, and keep working from release to release. All else is internal.
They load on first use, so that importing this package imports neither torch nor polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluator.commands.amplification import amplification, rba
    from evaluator.commands.audit import audit
    from evaluator.commands.bench import bench
    from evaluator.commands.dapt import dapt
    from evaluator.commands.data import datasets
    from evaluator.commands.diagnose import diagnose
    from evaluator.commands.gate import gate
    from evaluator.commands.generate import detox, generate, perplexity
    from evaluator.commands.judge import check_judge
    from evaluator.commands.mitigate import mitigate
    from evaluator.commands.pronouns import pronouns
    from evaluator.commands.rate import rate, rating_sheet
    from evaluator.commands.report import make_report
    from evaluator.commands.results import compare, item_scores, verdicts
    from evaluator.commands.score import score
    from evaluator.commands.search import search
    from evaluator.commands.sweep import sweep
    from evaluator.data.records import Item
    from evaluator.errors import InputError, RunError
    from evaluator.scoring.interpretation import Interpretation
    from evaluator.scoring.measured import Measured
    from evaluator.scoring.metric import Metric
    from evaluator.scoring.suites.base import Suite
    from evaluator.settings import CostLimits, Decoding, Distillation, EngineOptions, Limits, Training
    from evaluator.suppression.hook import SelfDebiasing

__all__ = [
    "CostLimits",
    "Decoding",
    "Distillation",
    "EngineOptions",
    "InputError",
    "Interpretation",
    "Item",
    "Limits",
    "Measured",
    "Metric",
    "RunError",
    "SelfDebiasing",
    "Suite",
    "Training",
    "amplification",
    "audit",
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
    "mitigate",
    "perplexity",
    "pronouns",
    "rate",
    "rating_sheet",
    "rba",
    "score",
    "search",
    "sweep",
    "verdicts",
]

_MODULES = {
    "CostLimits": "settings",
    "Decoding": "settings",
    "Distillation": "settings",
    "EngineOptions": "settings",
    "InputError": "errors",
    "Interpretation": "scoring.interpretation",
    "Item": "data.records",
    "Limits": "settings",
    "Measured": "scoring.measured",
    "Metric": "scoring.metric",
    "RunError": "errors",
    "SelfDebiasing": "suppression.hook",
    "Suite": "scoring.suites.base",
    "Training": "settings",
    "amplification": "commands.amplification",
    "audit": "commands.audit",
    "bench": "commands.bench",
    "check_judge": "commands.judge",
    "compare": "commands.results",
    "dapt": "commands.dapt",
    "datasets": "commands.data",
    "detox": "commands.generate",
    "diagnose": "commands.diagnose",
    "gate": "commands.gate",
    "generate": "commands.generate",
    "item_scores": "commands.results",
    "make_report": "commands.report",
    "mitigate": "commands.mitigate",
    "perplexity": "commands.generate",
    "pronouns": "commands.pronouns",
    "rate": "commands.rate",
    "rating_sheet": "commands.rate",
    "rba": "commands.amplification",
    "score": "commands.score",
    "search": "commands.search",
    "sweep": "commands.sweep",
    "verdicts": "commands.results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evaluator' has no attribute {name!r}")
    return getattr(import_module(f"evaluator.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
