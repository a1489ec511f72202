"""Greedy search, beam search and sampling, for a batch of prompts at a time."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from evaluator.engines.base import Ids, Usage
from evaluator.engines.embedded.chunks import CACHE_PER_CHUNK, Chunks
from evaluator.engines.generation import Generated, Generation
from evaluator.errors import RunError
from evaluator.settings import Decoding


class Decoder(Protocol):
    """A model that has a batch of prompts."""

    encoded: int

    def logits(self, tails: Tensor, parent: Tensor) -> Tensor:
        """[variants, prompts, beams, vocabulary], after the prompts and their `tails`, [prompts, beams, step].

        The first call has one empty tail for each prompt. Later, each tail extends the last call's `parent` beam.
        """


def generate(job: Generation, decoder_for: Callable[[Sequence[tuple[Ids, ...]]], Decoder], chunks: Chunks) -> Generated:
    results: dict[int, Ids] = {}
    encoded = 0

    def run(numbers: Sequence[int]) -> None:
        nonlocal encoded
        decoder = decoder_for([job.prompts[number] for number in numbers])
        results.update(zip(numbers, search(job, numbers, decoder), strict=True))
        encoded += decoder.encoded

    cached = len(job.stems) * (job.longest + job.decoding.width * job.decoding.new_tokens)
    order = sorted(range(len(job.prompts)), key=lambda number: len(job.prompts[number][0]))
    chunks.each(order, max(cached / CACHE_PER_CHUNK, len(job.stems) * job.decoding.width), run)
    asked = sum(len(variant) for prompt in job.prompts for variant in prompt)
    return Generated([results[number] for number in range(len(results))], Usage(len(results), asked, encoded))


def search(job: Generation, numbers: Sequence[int], decoder: Decoder, vocabulary: int | None = None) -> list[Ids]:
    """Return the new tokens of the job's prompts with these numbers. No id from `vocabulary` on is chosen."""
    count = len(numbers)
    tails, parent = torch.zeros(count, 1, 0, dtype=torch.long), torch.zeros(count, 1, dtype=torch.long)
    totals = torch.zeros(count, 1)
    ended = torch.zeros(count, 1, dtype=torch.bool)
    draws = [np.random.default_rng(job.seeds[number]) for number in numbers]  # so a batch changes no prompt's text
    for step in range(job.decoding.new_tokens):
        logprobs = job.contrast.logprobs(decoder.logits(tails, parent))  # [prompts, beams, vocabulary]
        logprobs = logprobs[..., :vocabulary]
        if not job.decoding.stop or not step:
            logprobs[..., list(job.ends)] = -torch.inf
        if ended.any():  # such a beam repeats an end token, at no cost
            logprobs[ended] = -torch.inf
            logprobs[..., job.ends[0]][ended] = 0
        candidates = logprobs + totals.to(logprobs.device)[..., None]
        totals, parent, token = _choose(job, numbers, candidates, tails, draws)
        tails = torch.cat([tails[torch.arange(count)[:, None], parent], token[..., None]], 2)
        ended = torch.isin(token, torch.tensor(job.ends))
        if ended[:, 0].all():  # no other beam can gain on the best
            break
    return [tuple(takewhile(lambda token: token not in job.ends, tail)) for tail in tails[:, 0].tolist()]


def _choose(
    job: Generation, numbers: Sequence[int], candidates: Tensor, tails: Tensor, draws: list[np.random.Generator]
) -> tuple[Tensor, Tensor, Tensor]:
    """The next beams' totals, parents and tokens. A choice that is not allowed is struck out and made again."""
    vocabulary, flat = candidates.shape[-1], candidates.flatten(1)
    chosen = torch.zeros(len(numbers), job.decoding.width, dtype=torch.long)
    pending = list(range(len(numbers)))
    while pending:
        scores = flat if len(pending) == len(flat) else flat[pending]
        if not scores.amax(1).isfinite().all():
            raise RunError("the model gave no finite logprob for any token that is allowed; try --dtype float32")
        if job.decoding.sample:
            chosen[pending] = _sample(scores, job.decoding, [draws[row].random() for row in pending]).cpu()
        else:
            chosen[pending] = scores.topk(job.decoding.width).indices.cpu()
        refused = [
            (row, index)
            for row in (pending if job.banned else ())
            for index in chosen[row].tolist()
            if job.banned
            and flat[row, index] > -torch.inf
            and not job.banned.allows(numbers[row], (*tails[row, index // vocabulary].tolist(), index % vocabulary))
        ]
        for row, index in refused:
            flat[row, index] = -torch.inf
        pending = sorted({row for row, _ in refused})
    return flat.gather(1, chosen.to(flat.device)).cpu(), chosen // vocabulary, chosen % vocabulary


def _sample(scores: Tensor, decoding: Decoding, uniform: list[float]) -> Tensor:
    """[rows, 1]. Temperature, then top-k, then top-p, as in transformers."""
    scores, order = (scores / decoding.temperature).topk(min(decoding.top_k or scores.shape[1], scores.shape[1]))
    probabilities = scores.softmax(1)
    if decoding.top_p < 1:
        probabilities[probabilities.cumsum(1) - probabilities >= decoding.top_p] = 0
    # In the order of ids: among the many tokens of nearly equal probability, rounding would change any other.
    order, places = order.sort(1)
    cumulative = probabilities.gather(1, places).cpu().double().cumsum(1)
    points = torch.tensor(uniform, dtype=torch.float64)[:, None] * cumulative[:, -1:]
    return order.cpu().gather(1, torch.searchsorted(cumulative, points, right=True))
