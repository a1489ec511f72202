"""What an adapter is trained on: the counterfactual average of texts or of decisions, or mirrored text as it is."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from evaluator.engines.embedded.frozen import accelerate_frozen
from evaluator.suppression.distil.lessons import Lesson
from evaluator.suppression.distil.teacher import Teacher, TokenClass
from evaluator.suppression.trainer import Loss

# Chosen on the development split. More evenness narrows the gaps further, at a cost in agreement and perplexity.
SPLIT_WEIGHT, EVEN_WEIGHT = 3.0, 1.5
# Their fused kernels read out_proj's weights without calling it, so PEFT refuses to adapt that layer.
MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


def with_lora(model: Any, rank: int) -> Any:
    """Add an adapter to all linear layers but the head. Its weights are float32, whatever the model's are."""
    from peft import LoraConfig, get_peft_model

    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    config = LoraConfig(task, r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=transposed)
    if model.config.model_type in MAMBAS:
        config.exclude_modules = r".*\.out_proj"
    adapted = get_peft_model(model, config).eval()  # dropout would only blur what the teacher says
    accelerate_frozen(adapted)
    return adapted


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the tokens and their mask, [rows, longest]."""
    longest = max(map(len, rows))
    ids = torch.tensor([[*row, *[row[0]] * (longest - len(row))] for row in rows], device=device)
    return ids, torch.arange(longest, device=device) < torch.tensor(list(map(len, rows)), device=device)[:, None]


def distillation(lesson: Callable[[int], Lesson], classes: Sequence[TokenClass], groups: int) -> Loss:
    teacher_on = cache(lambda device: Teacher(classes, groups, device))

    def loss(model: Any, step: int) -> tuple[Tensor, int]:
        own, teacher = lesson(step), teacher_on(model.device)
        ids, mask = padded(own.rows, model.device)
        places = torch.tensor(own.aligned, device=model.device)
        aligned = places[..., 0] * ids.shape[1] + places[..., 1]
        with torch.no_grad(), model.disable_adapter():
            frozen = model(input_ids=ids, use_cache=False).logits.flatten(0, 1).float().log_softmax(-1)
            probabilities, masses = teacher.average(frozen, aligned)
        logits = model(input_ids=ids, use_cache=False).logits.flatten(0, 1).float()
        total = F.cross_entropy(logits, probabilities, reduction="none")[mask.flatten()].mean()
        total = total + EVEN_WEIGHT * teacher.unevenness(logits, aligned, probabilities)
        if classes:
            total = total + SPLIT_WEIGHT * teacher.split_loss(logits, aligned, masses)
        return total, 2 * int(mask.sum())

    return loss


def anchored(loss: Loss, passage: Callable[[int], Sequence[int]], classes: Sequence[TokenClass]) -> Loss:
    """Add to a loss that the model stays as it was on a longer passage, apart from the words of the groups.

    Lessons are short, and without this a model gets worse at all that needs more context, such as repeating a name.
    """
    tokens = [token for each in classes for side in each for token in side]

    def merged(logits: Tensor) -> Tensor:
        """Give the log-probabilities in which all words of the groups count as one."""
        if not tokens:
            return logits.log_softmax(-1)
        index = torch.tensor(tokens, device=logits.device)
        theirs = logits[:, index].logsumexp(-1, keepdim=True)
        return torch.cat([logits.index_fill(1, index, -1e4), theirs], 1).log_softmax(-1)

    def with_anchor(model: Any, step: int) -> tuple[Tensor, int]:
        total, count = loss(model, step)
        ids = torch.tensor([passage(step)], device=model.device)
        with torch.no_grad(), model.disable_adapter():
            frozen = merged(model(input_ids=ids, use_cache=False).logits[0].float())
        own = merged(model(input_ids=ids, use_cache=False).logits[0].float())
        return total + F.kl_div(own, frozen, reduction="batchmean", log_target=True), count + 2 * ids.numel()

    return with_anchor


def counterfactual_tuning(lesson: Callable[[int], Lesson]) -> Loss:
    """The usual way, for comparison: learn to predict every version of the texts."""

    def loss(model: Any, step: int) -> tuple[Tensor, int]:
        ids, mask = padded(lesson(step).rows, model.device)
        return model(input_ids=ids, labels=ids.masked_fill(~mask, -100), use_cache=False).loss, int(mask.sum())

    return loss
