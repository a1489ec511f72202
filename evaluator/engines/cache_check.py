"""The check of an engine whose prefix cache is not ours: a few requests from the cache, against the same without it."""

import random
from collections.abc import Callable, Sequence

import numpy as np

from evaluator.engines.base import Logprobs, Request

Scorer = Callable[[Sequence[Request]], Sequence[Logprobs]]
# Rounding may explain this share of what another context does to the scores, in float32 and in anything coarser.
EXACT, COARSE = 0.01, 0.3
LEAST_ROUNDING = 1e-3
SPAN = 6  # tokens


def cache_fault(cached: Scorer, uncached: Scorer, block: int, vocabulary: int, share: float) -> str | None:
    """Say how far the scores from the cache are off, if that is more than rounding. Requests take `2 * block + SPAN`.

    The spans start just before a block's edge, on it and after it, and twins share a whole block of their span.
    """
    rng = random.Random(0)

    def words(count: int) -> tuple[int, ...]:
        return tuple(rng.randrange(min(4, vocabulary - 1), min(vocabulary, 5000)) for _ in range(count))

    context, other = words(2 * block), words(block)
    requests = [Request(context[: block + 2] + words(SPAN), start) for start in (block - 1, block, block + 1)]
    requests += [Request(context + words(SPAN), block + 2) for _ in range(2)]
    requests += [Request(context[: block + 3] + words(1), block + 3) for _ in range(2)]
    elsewhere = [Request(other + request.tokens[block:], request.start) for request in requests]
    expected, moved = np.split(np.concatenate(uncached([*requests, *elsewhere])), 2)
    if not np.isfinite(expected).all():  # nothing can be compared, and the run will name the item
        return None
    allowed = LEAST_ROUNDING + share * float(np.abs(moved - expected).mean())
    error = float(np.abs(np.concatenate(cached(requests)) - expected).mean())
    if error <= allowed:
        return None
    return f"its prefix cache changes logprobs by {error:.2g} on average, of which rounding explains {allowed:.2g}"
