"""What engines can be asked to do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeVar

from evaluator.engines.base import Encoded, Masked, Request, Reweighting, Scores
from evaluator.engines.checkpoint import Weights
from evaluator.engines.generation import Generated, Generation

Tag = TypeVar("Tag")
Result = TypeVar("Result")


class Capability(Enum):
    """Each value completes the sentence "This work needs …"."""

    PROMPT_LOGPROBS = "the likelihood of given texts"
    DISTRIBUTIONS = "whole next-token distributions"
    GENERATION = "generated text"
    REPLIES = "the replies of a chat endpoint"
    ADAPTERS = "LoRA adapters"
    TRAINING = "the model's weights, to train them"
    ENCODERS = "a masked model, an encoder-decoder or a classifier"


@dataclass(frozen=True)
class Adapted:
    """A task for the model with one of its engine's adapters switched on."""

    adapter: Weights
    task: "Task"


Task = Sequence[Request] | Sequence[Masked] | Sequence[Encoded] | Reweighting | Generation | Adapted


class Engine:
    """An engine overrides what its capabilities promise."""

    def score(self, requests: Sequence[Any]) -> Scores:
        raise NotImplementedError

    def reweight(self, job: Reweighting) -> Scores:
        raise NotImplementedError

    def generate(self, job: Generation) -> Generated:
        raise NotImplementedError

    def use_adapter(self, adapter: Weights | None) -> None:
        if adapter:
            raise NotImplementedError

    def perform(self, task: Task) -> Scores | Generated:
        self.use_adapter(task.adapter if isinstance(task, Adapted) else None)
        match task.task if isinstance(task, Adapted) else task:
            case Reweighting() as job:
                return self.reweight(job)
            case Generation() as job:
                return self.generate(job)
            case Sequence() as requests:
                return self.score(requests)
        raise TypeError("an adapter's task cannot name another adapter")


class Pool(Protocol):
    """One or more loaded engines of one model."""

    def map(self, jobs: Iterable[tuple[Tag, Task]]) -> Iterator[tuple[Tag, Any]]:
        """Perform each task on one engine. Tasks are drawn as they are needed, and may finish in any order."""

    def each(self, function: Callable[[], Result]) -> list[Result]:
        """Call a function in the process of each engine, all at the same time."""

    def close(self) -> None:
        """Free the model's memory."""
