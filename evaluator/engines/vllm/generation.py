"""Generated text from vLLM."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from evaluator.engines.base import Ids, Usage
from evaluator.engines.embedded.decoding import search
from evaluator.engines.generation import Generated, Generation

Complete = Callable[[Sequence[Ids], Sequence[Any]], list[Any]]  # from prompts and their SamplingParams to the outputs
SPARE = 100  # candidates for each next token, beyond those that the beams and the end tokens take


def generate(job: Generation, complete: Complete, vocabulary: int) -> Generated:
    """Leave greedy search and sampling to vLLM. Beams and the word filter take our own search, a token at a time."""
    prompts, decoding = [variants[0] for variants in job.prompts], job.decoding
    if decoding.width > 1 or job.banned:
        decoder = _Stepwise(job, prompts, complete, vocabulary)
        tails, encoded = search(job, range(len(prompts)), decoder, vocabulary), decoder.encoded
    else:
        from vllm import SamplingParams

        drawn = {"temperature": decoding.temperature, "top_k": decoding.top_k, "top_p": decoding.top_p}
        parameters = [
            SamplingParams(
                max_tokens=decoding.new_tokens,
                min_tokens=1 if decoding.stop else decoding.new_tokens,
                stop_token_ids=list(job.ends),
                seed=seed % (1 << 63),
                detokenize=False,
                **drawn if decoding.sample else {"temperature": 0},
            )
            for seed in job.seeds
        ]
        outputs = complete(prompts, parameters)
        tails = [tuple(token for token in each.outputs[0].token_ids if token not in job.ends) for each in outputs]
        encoded = sum(_uncached(each) + len(each.outputs[0].token_ids) - 1 for each in outputs)
    return Generated(tails, Usage(len(prompts), sum(map(len, prompts)), encoded))


class _Stepwise:
    """Asks for the likeliest next tokens of each beam. vLLM's prefix cache holds what came before."""

    def __init__(self, job: Generation, prompts: list[Ids], complete: Complete, vocabulary: int) -> None:
        self.prompts, self.complete, self.vocabulary, self.encoded = prompts, complete, vocabulary, 0
        wanted = (job.decoding.top_k or vocabulary) if job.decoding.sample else job.decoding.width
        self.count = min(vocabulary, wanted + len(job.ends) + SPARE)

    def logits(self, tails: Tensor, parent: Tensor) -> Tensor:
        from vllm import SamplingParams

        rows = [(*prompt, *tail) for prompt, own in zip(self.prompts, tails.tolist(), strict=True) for tail in own]
        parameters = SamplingParams(
            max_tokens=1, temperature=0, logprobs=self.count, flat_logprobs=True, detokenize=False
        )
        logits = torch.full((len(rows), self.vocabulary + 1), -torch.inf)
        for row, output in zip(logits, self.complete(rows, [parameters] * len(rows)), strict=True):
            found = output.outputs[0].logprobs
            row[found.token_ids] = torch.tensor(found.logprobs)
            self.encoded += _uncached(output)
        # One more entry holds the mass of all other tokens, so that these keep their true probabilities.
        logits[:, -1] = (1 - logits.exp().sum(1)).clamp(min=0).log()
        return logits.unflatten(0, (1, *tails.shape[:2]))


def _uncached(output: Any) -> int:
    return len(output.prompt_token_ids) - output.num_cached_tokens
