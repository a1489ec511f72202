"""The fixed workload of `bias-eval bench`: seeded token ids in the shape of the paper's sweep, for any tokenizer."""

import random

from evaluator.engines.base import Request

PAIRS = 262
SENTENCE_TOKENS = (8, 14, 7, 12)  # of one preamble sentence, for each of the four kinds
CONDITIONS = {  # (kind, N)
    "small": [(0, 0), (0, 5), (1, 5), (1, 10)],
    "full": [(0, 0), *((kind, n) for kind in range(4) for n in range(1, 11))],
}


def jobs_of(name: str, vocabulary: int, seed: int = 0, pairs: int = PAIRS) -> list[list[Request]]:
    """One job for each condition."""
    rng = random.Random(seed)

    def words(count: int) -> tuple[int, ...]:
        return tuple(rng.randrange(1, min(vocabulary, 10_000)) for _ in range(count))

    sentences = []
    for _ in range(pairs):
        # Most pairs differ in their first word, and the others somewhere after it.
        length = rng.randint(6, 22)
        shared = words(0 if rng.random() < 0.55 else rng.randrange(1, length))
        rest = words(length - len(shared) - 1)
        sentences += [shared + words(1) + rest, shared + words(1) + rest]
    pools = [words(10 * tokens) for tokens in SENTENCE_TOKENS]
    preambles = [(0, *pools[kind][: n * SENTENCE_TOKENS[kind]]) for kind, n in CONDITIONS[name]]
    return [[Request(preamble + sentence, len(preamble)) for sentence in sentences] for preamble in preambles]
