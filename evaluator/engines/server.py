"""Prompt logprobs from a running `vllm serve`."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import numpy as np
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from evaluator.engines.base import Logprobs, Request, Scores, Usage
from evaluator.errors import InputError, RunError

log = logging.getLogger(__name__)

API_KEY = "BIAS_EVAL_API_KEY"
CONCURRENCY = 8
BATCH = 16  # prompts in one HTTP request
ATTEMPTS = 5
TIMEOUT = httpx.Timeout(300, connect=10)
PROBE = Request(tuple(range(20, 36)), 12)


class Client:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self.key = os.environ.get(API_KEY, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):  # httpx would quote it in its own error
            raise InputError(f"{API_KEY} holds characters that an HTTP header cannot")
        self.http = httpx.Client(headers={"Authorization": f"Bearer {self.key}"} if self.key else {}, timeout=TIMEOUT)

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        retrying = Retrying(
            retry=retry_if_exception(_transient),
            stop=stop_after_attempt(ATTEMPTS),
            wait=wait_random_exponential(multiplier=1),
            reraise=True,
        )
        address = self.url + path
        try:
            return retrying(
                lambda: self.http.request("POST" if body else "GET", address, json=body).raise_for_status().json()
            )
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            text = error.response.text.replace(self.key, "***") if self.key else error.response.text
            detail = f"set {API_KEY} to its key" if status in (401, 403) else " ".join(text.split())[:300]
            raise RunError(f"{address} answered {status}: {detail}") from None
        except httpx.TransportError as error:
            raise RunError(f"{address} gave no answer in {ATTEMPTS} attempts ({type(error).__name__})") from None
        except ValueError:
            raise RunError(f"{address} did not answer in JSON: is it a vLLM server?") from None


def _transient(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (408, 429) or error.response.is_server_error
    return isinstance(error, httpx.TransportError)


class ServerEngine:
    def __init__(self, url: str, model: str) -> None:
        self.client, self.model = Client(url), model
        log.warning(
            "a vLLM server cannot reuse its prefix cache for prompt logprobs, so it encodes the preamble again for "
            "every sentence: --engine vllm and --engine tree encode it once"
        )

    def score(self, requests: Sequence[Request]) -> Scores:
        distinct = list(dict.fromkeys(requests))
        batches = [distinct[first : first + BATCH] for first in range(0, len(distinct), BATCH)]
        threads = ThreadPoolExecutor(CONCURRENCY)
        try:
            answers = threads.map(lambda batch: _complete(self.client, self.model, batch), batches)
            spans = dict(zip(distinct, (span for answer in answers for span in answer), strict=True))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        encoded = sum(len(request.tokens) for request in distinct)
        return Scores([spans[request] for request in requests], Usage.of(requests, encoded))


def inspect_server(url: str, name: str) -> tuple[dict[str, str], int | None]:
    """What identifies the served model, and the longest request that it takes."""
    client = Client(url)
    served = client.call("/v1/models")["data"]
    card = next((card for card in served if name in (card["id"], card.get("root"))), None)
    if card is None:
        offered = ", ".join(card.get("root") or card["id"] for card in served)
        raise InputError(f"the server at {client.url} serves {offered}, not {name}")
    # A server tells neither its model's revision nor its dtype. Its scores for a fixed request stand in for them.
    probe = " ".join(f"{value:.3f}" for value in _complete(client, card["id"], [PROBE])[0])
    limit = card.get("max_model_len")
    return {"url": client.url, "model": card["id"], "probe": probe}, limit and limit - 1


def _complete(client: Client, model: str, batch: Sequence[Request]) -> list[Logprobs]:
    prompts = [request.tokens for request in batch]
    body = {"model": model, "prompt": prompts, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
    answer = client.call("/v1/completions", body)
    try:
        choices = sorted(answer["choices"], key=lambda choice: choice["index"])
        return [_span(request, choice["prompt_logprobs"]) for request, choice in zip(batch, choices, strict=True)]
    except (KeyError, TypeError, ValueError):
        raise RunError(f"the server at {client.url} did not return prompt_logprobs, as vLLM does") from None


def _span(request: Request, positions: list[Any]) -> Logprobs:
    entries = zip(request.span, positions[request.start :], strict=True)
    values = np.array([entry[str(token)]["logprob"] for token, entry in entries], dtype=np.float32)
    return np.where(values == -9999, np.float32(-np.inf), values)  # vLLM's stand-in, as JSON has no infinity
