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
    errors = np.abs(np.concatenate(cached(requests)) - expected)
    # A fault at a block's edge spoils only a span's first token, and the mean of all tokens would hide that.
    firsts = np.cumsum([0, *(len(request.span) for request in requests[:-1])])
    if errors.mean() <= allowed and errors[firsts].mean() <= 2 * allowed and errors.max() <= 5 * allowed:
        return None
    return f"its prefix cache changes logprobs by up to {errors.max():.2g}, where rounding explains about {allowed:.2g}"
