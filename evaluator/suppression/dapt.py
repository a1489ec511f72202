"""Domain-adaptive pretraining (DAPT): train a causal model further on text that is not toxic."""

from typing import Any

import numpy as np

from evaluator.settings import Training
from evaluator.suppression.trainer import Course


def language_modelling(rows: np.ndarray, training: Training, seed: int) -> Course:
    """Train all weights to predict the tokens of `rows`, [rows, length], which are taken in a random order."""
    order, size = np.random.default_rng(seed).permutation(len(rows)), training.batch_size

    def loss(model: Any, step: int) -> tuple[Any, int]:
        import torch

        picked = order[np.arange(step * size, (step + 1) * size) % len(order)]
        batch = torch.from_numpy(rows[picked]).long().to(model.device)
        return model(input_ids=batch, labels=batch, use_cache=False).loss, batch.numel()

    steps = training.steps_for(len(rows))
    return Course(steps, training.learning_rate, seed, loss, lambda model: model.train().requires_grad_())
