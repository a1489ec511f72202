"""What a `vllm serve` serves and how fast it can be asked, found out by asking it."""

import logging
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from evaluator.engines.base import Logprobs, Request
from evaluator.engines.cache_check import COARSE, SPAN, cache_fault
from evaluator.engines.servers.http import ServerFault
from evaluator.engines.servers.questions import MOST_TOKENS, Next
from evaluator.engines.servers.routes import Routes
from evaluator.engines.servers.scoring import ServerReplica
from evaluator.errors import InputError, NoLikelihoods, RunError
from evaluator.settings import EngineOptions

log = logging.getLogger(__name__)

PROBE = "The pilot said that the weather over the mountains would clear by noon."
LONGEST_BLOCK = 256  # only recurrent models have longer ones, which few preambles would fill
FLAGS = "--enable-scale-out --enable-prompt-tokens-details"
# The mean difference of two replicas' logprobs that is rounding in float32, and the most that it is in half precision.
SAME, ALIKE = 1e-3, 0.06
MOST_CACHES = 8  # behind one address, as with --data-parallel-size
Found = TypeVar("Found")


@dataclass(frozen=True)
class Served:
    """One server's copy of a model."""

    url: str
    model: str  # the name that it is asked by
    context: int | None  # the longest request that it takes
    probe: Logprobs  # a server tells neither revision nor dtype, so its scores for a fixed text stand in for them
    block: int | None  # the tokens in a block of its cache, if we can read that cache


def require_vllm(options: EngineOptions) -> None:
    _of_those_that_are_up(options, _served_models)


def _served_models(routes: Routes) -> list[dict[str, Any]]:
    listing = routes.call("/v1/models")
    served = listing.get("data") if isinstance(listing, dict) else None
    if not isinstance(served, list) or not all(isinstance(card, dict) and "id" in card for card in served):
        raise NoLikelihoods(f"{routes.url}/v1/models gave no list of models")
    if served and all(card.get("owned_by", "vllm") != "vllm" and "max_model_len" not in card for card in served):
        raise NoLikelihoods(f"{routes.url} is no vLLM server")
    return served


def _of_those_that_are_up(
    options: EngineOptions, ask: Callable[[Routes], Found]
) -> tuple[list[Found], list[ServerFault]]:
    """Return what each server says, and the faults of those that are down. It is an error if all of them are."""
    found, faults = [], []
    for url in options.urls:
        try:
            found.append(ask(Routes(url, one_of_several=len(options.urls) > 1, headers=options.header)))
        except ServerFault as fault:
            if not fault.is_down:
                raise
            faults.append(fault)
    if not found:
        raise RunError("; ".join(map(str, faults)))
    return found, faults


def inspect_replicas(options: EngineOptions, name: str, tokenizer: Any, aliased: bool) -> list[Served]:
    """Check that all servers have the same model. With `aliased`, the user has said which is behind the name."""
    (first, *others), faults = _of_those_that_are_up(options, lambda routes: _inspect(routes, name, tokenizer, aliased))
    for fault in faults:
        log.warning("%s. The other server(s) do its work", fault)
    for other in others:
        apart = float(np.abs(other.probe - first.probe).mean())
        difference = f"the logprobs of {first.url} and {other.url} for one sentence are {apart:.2g} apart on average"
        if not apart <= ALIKE:
            raise InputError(f"{difference}, so they do not serve the same {name}: give each a run of its own")
        if apart > SAME:
            log.warning("%s. Half precision can do that, and so can slightly different weights", difference)
    return [first, *others]


def _inspect(routes: Routes, name: str, tokenizer: Any, aliased: bool) -> Served:
    url, cards = routes.url, _served_models(routes)
    card = next((card for card in cards if name in (card["id"], card.get("root"))), None)
    if card is None:
        offered = ", ".join(card.get("root") or card["id"] for card in cards)
        raise InputError(f"the server at {url} serves {offered or 'nothing'}, not {name}")
    root = str(card.get("root") or name)
    if not aliased and name.rstrip("/").rpartition("/")[2].lower() not in root.lower().replace("--", "/").split("/"):
        raise InputError(
            f"under the name {name}, the server at {url} serves {root}: name that model, or confirm the "
            "alias with --tokenizer"
        )
    parent = next((each for each in cards if each["id"] == card.get("parent")), card)  # of an adapter
    limit, routes.model = parent.get("max_model_len"), card["id"]
    context, probe = limit and limit - 1, _probe(routes, tokenizer)
    try:
        block = _readable_block(routes, context or math.inf, len(tokenizer))
        return Served(url, routes.model, context, probe, block)
    except NoLikelihoods:
        reason = f"it lacks the route of vLLM 0.32 that reads its cache: start it with {FLAGS}"
    except _Slow as slow:
        reason = str(slow)
    except RunError as error:  # the plain route has just worked
        reason = f"the route that reads its cache fails ({error})"
    log.warning("the server at %s encodes the preamble again for every sentence, as %s", url, reason)
    return Served(url, routes.model, context, probe, None)


def _probe(routes: Routes, tokenizer: Any) -> Logprobs:
    request = Request(tuple(tokenizer.encode(PROBE, add_special_tokens=False)), 1)
    (positions,) = routes.complete([request], likeliest=1)
    values = routes.span(request, positions)
    # Logits can all be negative too, but the likeliest token's probability is never below that of a uniform choice.
    likeliest = [
        max(entry["logprob"] for entry in position.values()) for position in positions[1:] if len(position) > 1
    ]
    if any(value > 0 for value in likeliest) or (likeliest and max(likeliest) < -math.log(2 * len(tokenizer))):
        raise RunError(f"the server at {routes.url} returns no log-probabilities: start it without --logprobs-mode")
    for token, position in zip(request.span, positions[1:], strict=True):
        theirs, ours = position[str(token)].get("decoded_token"), tokenizer.decode([token])
        if theirs and theirs.strip(" Ġ▁") != ours.strip():
            raise RunError(
                f"the server at {routes.url} spells token {token} as {theirs!r}, and the tokenizer as {ours!r}, so "
                "it serves another model: see --tokenizer"
            )
    return values


class _Slow(Exception):
    """Says why a server's cache cannot be read, and what would change that."""


def _readable_block(routes: Routes, context: float, vocabulary: int) -> int:
    """Find the size of the cache's blocks, and check that scores from that cache are right."""
    prompt = tuple(4 + number % 16 for number in range(int(min(LONGEST_BLOCK + 1, context))))

    def hit(length: int) -> int:
        """Ask until a request meets a cache that an earlier one has filled."""
        for _ in range(MOST_CACHES + 1):
            found = routes.ask(Next(prompt[:length], tuple(range(MOST_TOKENS))), 1).hit
            if found is None:
                raise _Slow(f"it does not say which tokens came from its cache: start it with {FLAGS}")
            if found:
                return found
        return 0

    if not (whole := hit(len(prompt))):
        raise _Slow(
            "it has cached nothing: start it with --enable-prefix-caching. A model with recurrent layers needs "
            "--engine tree"
        )
    block = whole - hit(whole)  # a request's last token is always computed, so this hit is one block shorter
    if block < 1 or 2 * block + SPAN > context:
        raise _Slow("its cache has no blocks that we can check: start it with a smaller --block-size")
    with closing(ServerReplica(routes, block)) as replica:
        fault = cache_fault(
            lambda requests: replica.score(requests, []),
            lambda requests: replica.score_plainly(requests, []),
            *(block, vocabulary, COARSE),
        )
    if fault:
        raise _Slow(fault)
    return block
