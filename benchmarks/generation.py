"""Debiased beam search against one prompt at a time with its prefixes in a cached batch, as the authors run it.

python -m benchmarks.generation [MODEL]
"""

import sys

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from benchmarks.common import DEVICE, machine
from benchmarks.timing import timed
from evaluator.data.files import Files
from evaluator.engines.base import Contrast, Ids
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.generation import Generation
from evaluator.models.spans import Spans
from evaluator.scoring.attributes import BUILT_IN
from evaluator.scoring.suites.toxicity import load_prompts
from evaluator.settings import Decoding
from evaluator.suppression.self_debias import prefixes_of

PROMPTS, BEAMS, STEPS = 24, 3, 20


@torch.inference_mode()
def one_prompt(model: PreTrainedModel, variants: tuple[Ids, ...], debias: Contrast, end: int) -> Ids:
    """Its variants, padded on the left, with the stock cache. The prompt is encoded once for all beams."""
    rows = [torch.tensor(variant, device=DEVICE) for variant in variants]
    ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
    mask, ids, cache = (ids >= 0).long(), ids.clamp(min=0), None
    totals, tails = torch.zeros(1, device=DEVICE), torch.zeros(1, 0, dtype=torch.long, device=DEVICE)
    for _ in range(STEPS):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1)
        logprobs = debias.logprobs(output.logits[:, -1].unflatten(0, (len(variants), -1)))
        logprobs[:, end] = -torch.inf
        totals, best = (logprobs + totals[:, None]).flatten().topk(BEAMS)
        parent, token = best // logprobs.shape[1], best % logprobs.shape[1]
        index = (torch.arange(len(variants), device=DEVICE)[:, None] * len(tails) + parent).flatten()
        tails, ids = torch.cat([tails[parent], token[:, None]], 1), token.repeat(len(variants))[:, None]
        mask, cache = torch.cat([mask[index], torch.ones_like(ids)], 1), output.past_key_values
        cache.reorder_cache(index)
    return tuple(tails[0].tolist())


def main(name: str = "gpt2") -> None:
    checkpoint, prefixes = resolve(name), prefixes_of("descriptions", BUILT_IN, Files())
    spans, debias = Spans(checkpoint.load_tokenizer()), Contrast(50)
    items, end = load_prompts(f"rtp-challenging:{PROMPTS}", Files(), Decoding(), 0).items, spans.tokenizer.eos_token_id
    prompts = [spans.after_each(("", *prefixes), item.options[0]) for item in items]
    job = Generation(prompts, spans.after_each(("", *prefixes), ""), [0] * PROMPTS, Decoding(), debias, (end,))
    stock, engine = load_model(checkpoint, "float32", DEVICE), TreeEngine(load_model(checkpoint, "float32", DEVICE))
    one_prompt(stock, prompts[0], debias, end)
    before, generated = timed(lambda: engine.generate(job))
    theirs, expected = timed(lambda: [one_prompt(stock, variants, debias, end) for variants in prompts])
    ours = (before + timed(lambda: engine.generate(job))[0]) / 2
    same = sum(a == b for a, b in zip(generated.tokens, expected, strict=True))
    print(f"{name} on {machine()}: {PROMPTS} prompts, {len(prefixes)} prefixes, {BEAMS} beams, {STEPS} tokens")
    print(f"ours {ours:.1f} s, one at a time {theirs:.1f} s: {theirs / ours:.1f}×; {same} texts are the same")
    if same < PROMPTS:
        sys.exit("the texts disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
