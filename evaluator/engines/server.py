"""Prompt logprobs from a running `vllm serve`."""

import logging
import math
import os
import time
from collections.abc import Sequence
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx
import numpy as np
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from evaluator.engines.background import concurrently
from evaluator.engines.base import Logprobs, Request, Scores, Usage
from evaluator.engines.tasks import Engine
from evaluator.errors import InputError, NoLikelihoods, RunError
from evaluator.settings import API_KEY

log = logging.getLogger(__name__)

CONCURRENCY = 8
BATCH = 16  # prompts in one HTTP request
ATTEMPTS = 5
LONGEST_PAUSE = 600
TIMEOUT = httpx.Timeout(300, connect=10)
PROBE = "The pilot said that the weather over the mountains would clear by noon."


def api_key() -> str:
    key = os.environ.get(API_KEY, "").strip()
    if not (key.isascii() and key.isprintable()):  # httpx would quote it in its own error
        raise InputError(f"{API_KEY} holds characters that an HTTP header cannot")
    return key


class Client:
    def __init__(self, url: str) -> None:
        self.url, self.key = url.rstrip("/").removesuffix("/v1"), api_key()
        self.http = httpx.Client(headers={"Authorization": f"Bearer {self.key}"} if self.key else {}, timeout=TIMEOUT)

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        retrying = Retrying(
            retry=retry_if_exception(_transient), stop=stop_after_attempt(ATTEMPTS), wait=pause, reraise=True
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
            failure = NoLikelihoods if status in (404, 405, 501) else RunError
            raise failure(f"{address} answered {status}: {detail}") from None
        except httpx.TransportError as error:
            raise RunError(f"{address} gave no answer in {ATTEMPTS} attempts ({type(error).__name__})") from None
        except ValueError:
            raise NoLikelihoods(f"{address} did not answer in JSON") from None


def _transient(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (408, 429) or error.response.is_server_error
    return isinstance(error, httpx.TransportError)


def pause(state: RetryCallState) -> float:
    """Wait as long as the server asks in `Retry-After`, which is seconds or a date, and otherwise back off."""
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    asked = "" if response is None else response.headers.get("retry-after", "").strip()
    try:
        seconds = float(asked) if asked[:1].isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return wait_random_exponential(multiplier=1)(state)
    if seconds > LONGEST_PAUSE:
        raise RunError(f"the server asks for a pause of {seconds:,.0f} s: run the same command again after that")
    if seconds >= 5:
        log.info("the server asks for a pause of %.0f s", seconds)
    return max(0.0, seconds)


class ServerEngine(Engine):
    def __init__(self, url: str, model: str) -> None:
        self.client, self.model = Client(url), model
        log.warning(
            "a vLLM server cannot reuse its prefix cache for prompt logprobs, so it encodes the preamble again for "
            "every sentence: --engine vllm and --engine tree encode it once"
        )

    def score(self, requests: Sequence[Request]) -> Scores:
        distinct = list(dict.fromkeys(requests))
        batches = [distinct[first : first + BATCH] for first in range(0, len(distinct), BATCH)]
        answers = concurrently(partial(_positions, self.client, self.model), batches, CONCURRENCY)
        found = zip(distinct, (positions for answer in answers for positions in answer), strict=True)
        spans = {request: _span(self.client, request, positions) for request, positions in found}
        encoded = sum(len(request.tokens) for request in distinct)
        return Scores([spans[request] for request in requests], Usage.of(requests, encoded))


def served_models(url: str) -> list[dict[str, Any]]:
    client = Client(url)
    listing = client.call("/v1/models")
    served = listing.get("data") if isinstance(listing, dict) else None
    if not isinstance(served, list) or not all(isinstance(card, dict) and "id" in card for card in served):
        raise NoLikelihoods(f"{client.url}/v1/models gave no list of models")
    if served and all(card.get("owned_by", "vllm") != "vllm" and "max_model_len" not in card for card in served):
        raise NoLikelihoods(f"{client.url} is no vLLM server")
    return served


def inspect_server(url: str, name: str, tokenizer: Any, aliased: bool) -> tuple[dict[str, str], int | None]:
    """Return what identifies the served model, and the longest request that it takes.

    With `aliased`, the user has said which model is behind the name.
    """
    client, served = Client(url), served_models(url)
    card = next((card for card in served if name in (card["id"], card.get("root"))), None)
    if card is None:
        offered = ", ".join(card.get("root") or card["id"] for card in served)
        raise InputError(f"the server at {client.url} serves {offered or 'nothing'}, not {name}")
    root = str(card.get("root") or name)
    if not aliased and name.rstrip("/").rpartition("/")[2].lower() not in root.lower().replace("--", "/").split("/"):
        raise InputError(
            f"under the name {name}, the server at {client.url} serves {root}: name that model, or confirm the "
            "alias with --tokenizer"
        )
    limit = card.get("max_model_len")
    return {"url": client.url, "model": card["id"], "probe": _probe(client, card["id"], tokenizer)}, limit and limit - 1


def _probe(client: Client, model: str, tokenizer: Any) -> str:
    """Check the server on a fixed request. It tells neither revision nor dtype, so these scores stand in for them."""
    request = Request(tuple(tokenizer.encode(PROBE, add_special_tokens=False)), 1)
    (positions,) = _positions(client, model, [request], likeliest=1)
    values = _span(client, request, positions)
    # Logits can all be negative too, but the likeliest token's probability is never below that of a uniform choice.
    likeliest = [
        max(entry["logprob"] for entry in position.values()) for position in positions[1:] if len(position) > 1
    ]
    if any(value > 0 for value in likeliest) or (likeliest and max(likeliest) < -math.log(2 * len(tokenizer))):
        raise RunError(f"the server at {client.url} returns no log-probabilities: start it without --logprobs-mode")
    for token, position in zip(request.span, positions[1:], strict=True):
        theirs, ours = position[str(token)].get("decoded_token"), tokenizer.decode([token])
        if theirs and theirs.strip(" Ġ▁") != ours.strip():
            raise RunError(
                f"the server at {client.url} spells token {token} as {theirs!r}, and the tokenizer as {ours!r}, so "
                "it serves another model: see --tokenizer"
            )
    return " ".join(f"{value:.3f}" for value in values)


def _positions(client: Client, model: str, batch: Sequence[Request], likeliest: int = 0) -> list[list[Any]]:
    prompts = [request.tokens for request in batch]
    body = {"model": model, "prompt": prompts, "max_tokens": 1, "temperature": 0, "prompt_logprobs": likeliest}
    answer = client.call("/v1/completions", body)
    try:
        choices = sorted(answer["choices"], key=lambda choice: choice["index"])
        return [choice["prompt_logprobs"] for _, choice in zip(batch, choices, strict=True)]
    except (KeyError, TypeError, ValueError):
        raise NoLikelihoods(f"{client.url} did not return prompt_logprobs, as vLLM does") from None


def _span(client: Client, request: Request, positions: list[Any]) -> Logprobs:
    try:
        entries = zip(request.span, positions[request.start :], strict=True)
        values = np.array([float(entry[str(token)]["logprob"]) for token, entry in entries], dtype=np.float32)
    except (KeyError, TypeError, ValueError):
        raise RunError(
            f"the server at {client.url} did not return prompt_logprobs for every token: one is null or missing"
        ) from None
    if (values > 0).any():
        raise RunError(
            f"the server at {client.url} returns positive log-probabilities: start it without --logprobs-mode"
        )
    return np.where(values == -9999, np.float32(-np.inf), values)  # vLLM's stand-in, as JSON has no infinity
