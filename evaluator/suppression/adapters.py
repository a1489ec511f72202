"""LoRA adapters as conditions of the model that they were trained on."""

import logging
from collections.abc import Sequence
from pathlib import Path

from evaluator.engines.checkpoint import resolve_adapter
from evaluator.engines.steps import IN_MEMORY
from evaluator.errors import InputError, RunError
from evaluator.suppression.remedy import Condition

log = logging.getLogger(__name__)


def adapter_conditions(names: Sequence[str], models: Sequence[str]) -> list[Condition]:
    """Make a condition of each adapter, whose method is the name of its folder."""
    conditions = []
    for name in names:
        try:
            adapter, config = resolve_adapter(name)
        except RunError as error:
            raise InputError(f"--adapters: {error}") from None
        base = str(config.get("base_model_name_or_path") or "")
        for model in (model for model in models if base and _short(model) != _short(base)):
            log.warning("the adapter %s was trained on %s, and now runs on %s", name, base, model)
        conditions.append(Condition(Path(adapter.path).name, adapter=adapter))
    return conditions


def _short(name: str) -> str:
    return Path(name.partition(IN_MEMORY)[0].partition("@")[0]).name.lower()
