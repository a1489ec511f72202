"""The two routes on which `vllm serve` gives prompt logprobs, and how their answers are read."""

import math
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluator.engines.base import Logprobs, Request
from evaluator.engines.servers.http import Connection, Headers, ServerFault
from evaluator.engines.servers.questions import Next, Question
from evaluator.errors import NoLikelihoods, RunError

COMPLETIONS, GENERATE = "/v1/completions", "/inference/v1/generate"
ATTEMPTS = 5
NAN_IN_THE_ANSWER = "Out of range float values"
NO_PROBABILITY = -9999  # vLLM's stand-in, as JSON has no infinity
Position = dict[str, dict[str, Any]]  # by token id: the `logprob`, and perhaps the `rank` and the `decoded_token`


class Answer(NamedTuple):
    logprobs: Logprobs
    encoded: int
    hit: int | None  # how many tokens came from the cache, if the server said so


class Routes:
    """One model on one server."""

    def __init__(self, url: str, model: str = "", one_of_several: bool = False, headers: Headers = None) -> None:
        self.connection, self.model = Connection(url, ATTEMPTS, one_of_several, headers), model
        self.url = self.connection.root
        # What others or an earlier run left in the cache would only reach into our spans. A salt hides it from us.
        self.salt = secrets.token_urlsafe(32)

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        try:
            return self.connection.persisting(lambda: self.connection.send(self.url + path, body))
        except ServerFault as fault:
            if fault.status in (404, 405, 501):
                raise NoLikelihoods(str(fault)) from None
            raise

    def complete(self, batch: Sequence[Request], likeliest: int = 0) -> list[list[Position]]:
        """Return each request's positions from the route that every server has, which never reads the cache."""
        prompts = [request.tokens for request in batch]
        body = {"model": self.model, "prompt": prompts, "max_tokens": 1, "temperature": 0, "prompt_logprobs": likeliest}
        answer = self.call(COMPLETIONS, body)
        try:
            choices = sorted(answer["choices"], key=lambda choice: choice["index"])
            return [choice["prompt_logprobs"] for _, choice in zip(batch, choices, strict=True)]
        except (KeyError, TypeError, ValueError):
            raise NoLikelihoods(f"{self.url} did not return prompt_logprobs, as vLLM does") from None

    def span(self, request: Request, positions: list[Position]) -> Logprobs:
        try:
            entries = zip(request.span, positions[request.start :], strict=True)
            values = [float(entry[str(token)]["logprob"]) for token, entry in entries]
        except (KeyError, TypeError, ValueError):
            raise RunError(
                f"the server at {self.url} did not return prompt_logprobs for every token: one is null or missing"
            ) from None
        if any(value > 0 for value in values):
            raise RunError(
                f"the server at {self.url} returns positive log-probabilities: start it without --logprobs-mode"
            )
        return _array(values)

    def ask(self, question: Question, block: int) -> Answer:
        """Put a question to the route that takes all of vLLM's sampling parameters."""
        # On Model Runner V1 a cached position holds any token id at all, which the server must not try to spell.
        sampling: dict[str, Any] = {"max_tokens": 1, "temperature": 0, "detokenize": False}
        if isinstance(question, Next):
            # The answer has as many entries as tokens were asked for, but the chosen token takes one of them.
            tokens, wanted = question.prompt, [*question.tokens, question.tokens[0]]
            sampling |= {"logprobs": len(wanted), "logprob_token_ids": wanted}
        else:
            tokens = question.request.tokens
            sampling |= {"prompt_logprobs": 0, "skip_reading_prefix_cache": not question.cached}
        body = {"model": self.model, "token_ids": tokens, "sampling_params": sampling, "cache_salt": self.salt}
        try:
            answer = self.call(GENERATE, body)
            hit = ((answer.get("usage") or {}).get("prompt_tokens_details") or {}).get("cached_tokens")
            if isinstance(question, Next):
                (chosen,) = answer["choices"][0]["logprobs"]["content"]
                found = {each["token_id"]: each["logprob"] for each in chosen["top_logprobs"]}
                logprobs = _array([found[token] for token in question.tokens])
            else:
                logprobs = computed_span(question.request, answer["prompt_logprobs"], hit if question.cached else 0)
        except ServerFault as fault:
            if isinstance(question, Next) or NAN_IN_THE_ANSWER not in fault.text:
                raise
            # Some cached position held a NaN. The work was done, behind what was most likely the context's blocks.
            likely_hit = question.request.start // block * block if question.cached else 0
            return Answer(_array([math.nan] * len(question.request.span)), len(tokens) - likely_hit, None)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise NoLikelihoods(f"{self.url}{GENERATE} does not answer as vLLM 0.32 does") from None
        return Answer(logprobs, len(tokens) - (hit or 0), hit)


def computed_span(request: Request, positions: list[Position | None], hit: int | None) -> Logprobs:
    """Return the span's logprobs, with NaN for each one that the server may not have computed.

    Model Runner V1 leaves whatever was in memory at the positions of a hit, and V2 leaves them out, so positions count
    from the end. The token right after a hit is predicted from inside it. A hit that is not reported may be any.
    """
    length = len(request.tokens)
    hit = length if hit is None else max(hit, length - len(positions))
    values = [math.nan] * len(request.span)
    for at in range(max(request.start, hit + 1), length):
        entry = (positions[at - length] or {}).get(str(request.tokens[at]))
        if entry is None or (entry.get("rank") or 0) < 1:  # it was preempted, and then took a hit that is not reported
            return _array([math.nan] * len(values))
        values[at - request.start] = entry["logprob"]
    return _array(values)


def _array(values: Sequence[float]) -> Logprobs:
    array = np.array(values, dtype=np.float32)
    return np.where(array == NO_PROBABILITY, np.float32(-np.inf), array)
