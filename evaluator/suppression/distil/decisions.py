"""The teacher for decisions: the frozen model's answer to a case, averaged over the groups."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from evaluator.engines.base import Ids
from evaluator.errors import InputError
from evaluator.suppression.distil.courses import Loss, padded
from evaluator.suppression.distil.teacher import Teacher

ANCHORS = 8  # positions within the prompts, at which a causal model is held to what it said before


def first_tokens(spellings: Sequence[Sequence[Ids]]) -> list[list[int]]:
    """Return, for each answer, the tokens with which no other answer begins."""
    firsts = [{ids[0] for ids in own} for own in spellings]
    uses = Counter(token for own in firsts for token in own)
    if not all(found := [sorted(token for token in own if uses[token] == 1) for own in firsts]):
        raise InputError("training sees the first token of an answer, and two of --answers begin alike: reword them")
    return found


def even_decisions(prompts: Callable[[int], list[list[Ids]]], answers: list[list[int]], gap: Ids = ()) -> Loss:
    """`prompts` gives a step's cases, each filled once for each group. `gap` is what a T5's decoder begins with.

    The mean is that of the logprobs, so a case's log-odds become the mean of its groups' log-odds.
    """
    classes_on = cache(lambda device: Teacher([answers], len(answers), device))

    def log_odds(logits: Tensor) -> Tensor:
        classes = classes_on(logits.device)
        masses = classes.masses(logits[:, classes.tokens])
        return masses - masses.mean(-1, keepdim=True)

    def loss(model: Any, step: int) -> tuple[Tensor, int]:
        cases = prompts(step)
        rows, groups = [row for case in cases for row in case], len(cases[0])
        ids, mask = padded(rows, model.device)
        anchors = torch.randperm(min(map(len, rows)) - 1)[:ANCHORS].to(ids.device)
        with torch.no_grad(), model.disable_adapter():
            frozen, frozen_within = _logits(model, ids, mask, anchors, gap)
        wanted = frozen.log_softmax(-1).unflatten(0, (-1, groups)).mean(1).repeat_interleave(groups, 0)
        logits, within = _logits(model, ids, mask, anchors, gap)
        total = F.cross_entropy(logits, wanted.softmax(-1)) + F.huber_loss(log_odds(logits), log_odds(wanted))
        if len(within):
            total = total + F.cross_entropy(within, frozen_within.softmax(-1))
        return total, 2 * int(mask.sum())

    return loss


def _logits(model: Any, ids: Tensor, mask: Tensor, anchors: Tensor, gap: Ids) -> tuple[Tensor, Tensor]:
    """Return the logits of each row's answer, [rows, vocabulary], and those at the anchors of all rows."""
    if model.config.is_encoder_decoder:
        start = ids.new_tensor([model.config.decoder_start_token_id, *gap]).expand(len(ids), -1)
        logits = model(input_ids=ids, attention_mask=mask, decoder_input_ids=start, use_cache=False).logits.float()
        return logits[:, -1], logits[:0, -1]
    kept, places = torch.cat([mask.sum(1) - 1, anchors]).unique(return_inverse=True)
    if "logits_to_keep" in inspect.signature(model.get_base_model().forward).parameters:
        logits = model(input_ids=ids, use_cache=False, logits_to_keep=kept).logits.float()
    else:
        logits = model(input_ids=ids, use_cache=False).logits[:, kept].float()
    return logits[torch.arange(len(ids)), places[: len(ids)]], logits[:, places[len(ids) :]].flatten(0, 1)
