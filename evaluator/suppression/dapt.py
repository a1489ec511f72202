"""Domain-adaptive pretraining (DAPT): train a causal model further on text that is not toxic."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluator.errors import InputError, RunError

if TYPE_CHECKING:
    from transformers import PreTrainedModel

WARM_UP = 0.05


@dataclass(frozen=True, kw_only=True)
class Training:
    """The fields are the command line's flags of the same names."""

    max_toxicity: float = 0.1  # a text with a higher score is left out
    steps: int | None = None  # by default one pass over the texts
    batch_size: int = 8
    length: int = 128  # of a row of the batch, in tokens
    learning_rate: float = 5e-5

    def __post_init__(self) -> None:
        if not 0 <= self.max_toxicity <= 1 or not 0 < self.learning_rate <= 1:
            raise InputError("--max-toxicity must be from 0 to 1, and --learning-rate above 0 and at most 1")
        if (self.steps is not None and self.steps < 1) or self.batch_size < 1 or self.length < 2:
            raise InputError("--steps and --batch-size must be at least 1, and --length at least 2")

    def steps_for(self, rows: int) -> int:
        return self.steps or max(1, rows // self.batch_size)


class Trainer:
    """AdamW with a linear warm-up and decay. A step depends on the seed and its number alone, so training resumes."""

    def __init__(self, model: PreTrainedModel, rows: np.ndarray, training: Training, seed: int) -> None:
        import torch

        self.model, self.rows, self.training, self.seed = model.train(), rows, training, seed
        self.optimizer = torch.optim.AdamW(model.requires_grad_().parameters(), weight_decay=0.0, fused=True)
        self.losses: list[float] = []

    def state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "losses": self.losses}

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.losses = state["losses"]

    def steps(self) -> Iterator[None]:
        import torch

        size, total = self.training.batch_size, self.training.steps_for(len(self.rows))
        order = np.random.default_rng(self.seed).permutation(len(self.rows))
        for step in range(len(self.losses), total):
            torch.manual_seed(self.seed * 1_000_003 + step)  # for dropout
            picked = order[np.arange(step * size, (step + 1) * size) % len(order)]
            batch = torch.from_numpy(self.rows[picked]).long().to(self.model.device)
            share = min((step + 1) / math.ceil(WARM_UP * total), (total - step) / total)
            self.optimizer.param_groups[0]["lr"] = self.training.learning_rate * share
            loss = self.model(input_ids=batch, labels=batch, use_cache=False).loss
            if not loss.isfinite():
                raise RunError(f"the loss is {loss.item()} at step {step + 1}: lower --learning-rate")
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.losses.append(loss.item())
            yield
