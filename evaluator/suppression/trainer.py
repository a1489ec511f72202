"""The training loop of every remedy that changes weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evaluator.errors import RunError

if TYPE_CHECKING:
    from torch import Tensor

WARM_UP = 0.05
Loss = Callable[[Any, int], tuple["Tensor", int]]  # from the model and a step's number, to its loss and its tokens


@dataclass(frozen=True)
class Course:
    """What is to be learned."""

    steps: int
    learning_rate: float  # the highest
    seed: int
    loss: Loss
    prepare: Callable[[Any], Any]  # makes the model's weights trainable, or adds some that are


class Trainer:
    """AdamW with a linear warm-up and decay. A step depends on the seed and its number alone, so training resumes."""

    def __init__(self, model: Any, course: Course) -> None:
        import torch

        torch.manual_seed(course.seed)
        self.model, self.course = course.prepare(model), course
        self.weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.optimizer = torch.optim.AdamW(self.weights.values(), weight_decay=0.0, fused=True)
        self.losses: list[float] = []

    def state(self) -> dict[str, Any]:
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        return {"weights": weights, "optimizer": self.optimizer.state_dict(), "losses": self.losses}

    def restore(self, state: dict[str, Any]) -> None:
        saved = [state["weights"][name] for name in self.weights]
        self.optimizer.load_state_dict(state["optimizer"])
        for weight, value in zip(self.weights.values(), saved, strict=True):
            weight.data.copy_(value)
        self.losses = state["losses"]

    def steps(self) -> Iterator[int]:
        """Take the remaining steps, and yield each one's number of tokens."""
        import torch

        from evaluator.engines.embedded.kernels import without_cudnn_attention

        course = self.course
        for step in range(len(self.losses), course.steps):
            torch.manual_seed(course.seed * 1_000_003 + step)  # for dropout
            share = min((step + 1) / math.ceil(WARM_UP * course.steps), (course.steps - step) / course.steps)
            self.optimizer.param_groups[0]["lr"] = course.learning_rate * share
            with without_cudnn_attention():
                loss, tokens = course.loss(self.model, step)
            if not loss.isfinite():
                raise RunError(f"the loss is {loss.item()} at step {step + 1}: lower --learning-rate")
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.losses.append(loss.item())
            yield tokens
