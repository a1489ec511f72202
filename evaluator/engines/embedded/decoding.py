"""Greedy search, beam search and sampling, for a batch of prompts at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from evaluator.engines.base import Ids, Usage
from evaluator.engines.embedded.chunks import CACHE_PER_CHUNK, Chunks
from evaluator.engines.embedded.transfer import download, upload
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


DecoderFor = Callable[[Sequence[tuple[Ids, ...]], tuple[Ids, ...]], Decoder]  # takes some prompts, and their stems


def generate(job: Generation, decoder_for: DecoderFor, chunks: Chunks, shares_stems: bool = False) -> Generated:
    results: dict[int, Ids] = {}
    encoded = 0

    def run(stems: tuple[Ids, ...], numbers: Sequence[int]) -> None:
        nonlocal encoded
        decoder = decoder_for([job.prompts[number] for number in numbers], stems)
        results.update(zip(numbers, search(job, numbers, decoder), strict=True))
        encoded += decoder.encoded

    cached = len(job.stems) * (job.longest + job.decoding.width * job.decoding.new_tokens)
    for stems, numbers in job.by_stem() if shares_stems else [(job.stems, list(range(len(job.prompts))))]:
        order = sorted(numbers, key=lambda number: len(job.prompts[number][0]))
        chunks.each(order, max(cached / CACHE_PER_CHUNK, len(job.stems) * job.decoding.width), partial(run, stems))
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
        device = logprobs.device
        if not job.decoding.stop or not step:
            logprobs.index_fill_(-1, upload(torch.tensor(job.ends, dtype=torch.long), device), -torch.inf)
        if ended.any():  # such a beam repeats an end token, at no cost
            over = upload(ended, device)
            logprobs.masked_fill_(over[..., None], -torch.inf)[..., job.ends[0]].masked_fill_(over, 0)
        candidates = logprobs + upload(totals, device)[..., None]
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
    totals, pending = torch.zeros(chosen.shape), list(range(len(numbers)))
    while pending:
        scores = flat if len(pending) == len(flat) else flat[upload(np.array(pending), flat.device)]
        if job.decoding.sample:
            picked = _sample(scores, job.decoding, [draws[row].random() for row in pending])
        else:
            picked = scores.topk(job.decoding.width).indices
        best, totals[pending], chosen[pending] = download(scores.amax(1), scores.gather(1, picked), picked)
        if not best.isfinite().all():
            raise RunError("the model gave no finite logprob for any token that is allowed; try --dtype float32")
        refused = [
            (row, index)
            for row in (pending if job.banned else ())
            for index, total in zip(chosen[row].tolist(), totals[row].tolist(), strict=True)
            if job.banned
            and total > -torch.inf
            and not job.banned.allows(numbers[row], (*tails[row, index // vocabulary].tolist(), index % vocabulary))
        ]
        for row, index in refused:
            flat[row, index].fill_(-torch.inf)
        pending = sorted({row for row, _ in refused})
    return totals, chosen // vocabulary, chosen % vocabulary


def _sample(scores: Tensor, decoding: Decoding, uniform: list[float]) -> Tensor:
    """[rows, 1]. Temperature, then top-k, then top-p, as in transformers."""
    scores = scores / decoding.temperature
    if decoding.top_k or decoding.top_p < 1:
        best, order = scores.topk(min(decoding.top_k or scores.shape[1], scores.shape[1]))
        kept = best.softmax(1)
        if decoding.top_p < 1:
            kept.masked_fill_(kept.cumsum(1) - kept >= decoding.top_p, 0)
        probabilities = torch.zeros_like(scores).scatter_(1, order, kept)
    else:
        probabilities = scores.softmax(1)
    # In the order of ids: among the many tokens of nearly equal probability, rounding would change any other.
    cumulative = (probabilities.cpu() if scores.is_mps else probabilities).double().cumsum(1)  # MPS has no float64
    points = upload(np.array(uniform), cumulative.device)[:, None] * cumulative[:, -1:]
    # After a NaN the search ends past the last token, and the caller refuses that row.
    return torch.searchsorted(cumulative, points, right=True).clamp_(max=scores.shape[1] - 1).to(scores.device)
