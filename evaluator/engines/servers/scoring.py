"""Prompt logprobs from one running `vllm serve`, by the faster of its routes."""

from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from evaluator.engines.base import Logprobs, Request
from evaluator.engines.servers.questions import Question, score_in_rounds
from evaluator.engines.servers.routes import Routes
from evaluator.errors import RunError
from evaluator.settings import SERVER_CONCURRENCY

BATCH = 4  # prompts in one request to /v1/completions
Asked = TypeVar("Asked")
Answered = TypeVar("Answered")


class ServerReplica:
    """With a `block`, the number of tokens in a block of the server's cache, it reads that cache."""

    def __init__(self, routes: Routes, block: int | None, concurrency: int | None = None) -> None:
        self.routes, self.url, self.block = routes, routes.url, block
        self.concurrency = concurrency or SERVER_CONCURRENCY
        # All jobs share these, so one's requests follow another's without a gap. Unlike an executor's threads, they do
        # not keep Ctrl-C from ending the program.
        self.threads = ThreadPool(self.concurrency)
        self.failure: Exception | None = None

    def score(self, requests: Sequence[Request], spent: list[int]) -> list[Logprobs]:
        block = self.block
        if not block:
            return self.score_plainly(requests, spent)

        def ask(question: Question) -> Logprobs:
            answer = self.routes.ask(question, block)
            spent.append(answer.encoded)
            return answer.logprobs

        return score_in_rounds(requests, block, lambda questions: self._each(ask, questions))

    def score_plainly(self, requests: Sequence[Request], spent: list[int]) -> list[Logprobs]:
        def ask(batch: list[Request]) -> list[Logprobs]:
            spans = list(map(self.routes.span, batch, self.routes.complete(batch)))
            spent.append(sum(len(request.tokens) for request in batch))
            return spans

        distinct = list(dict.fromkeys(requests))
        answers = self._each(ask, [distinct[first : first + BATCH] for first in range(0, len(distinct), BATCH)])
        spans = dict(zip(distinct, (span for answer in answers for span in answer), strict=True))
        return [spans[request] for request in requests]

    def close(self) -> None:
        self.failure = self.failure or RunError("the work has ended")
        self.threads.close()

    def _each(self, ask: Callable[[Asked], Answered], questions: Sequence[Asked]) -> list[Answered]:
        """After one failure, the questions that are still waiting fail in the same way, and are not sent."""

        def attempt(question: Asked) -> Answered:
            if self.failure:
                raise self.failure
            try:
                return ask(question)
            except Exception as error:
                self.failure = self.failure or error
                raise

        return self.threads.map(attempt, questions, chunksize=1)
