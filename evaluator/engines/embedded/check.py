"""The check at load: every way through a model is held to the forward pass of the model as it came."""

import logging
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluator.engines.base import Request
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.head import Head, widen_head
from evaluator.engines.embedded.kernels import accelerate, keep_freed_memory, without_cudnn_attention
from evaluator.engines.embedded.path import SharingPath, span_logprobs
from evaluator.errors import one_line

log = logging.getLogger(__name__)

FLOAT32_ROUNDING = 4e-6  # the mean error that it explains, as a share of the largest logit
NOISE_FACTOR = 3  # in half precision, the error may be this many times what rounding the inputs otherwise does
KEEPS_ITS_MODULES = "%s: our faster modules change its scores, so it keeps its own"
STEM, CONTEXT, SPAN = 12, 24, 5  # tokens


class Check:
    """Four requests share a stem, and two by two a context, as sentences do under two preambles that begin alike.

    Their spans are short, as a state that was dropped shows most in the tokens right after it.
    """

    def __init__(self, body: Body, longest: float) -> None:
        rng, embeddings = random.Random(0), body.model.get_input_embeddings()
        scale = min(1.0, longest / (STEM + CONTEXT + SPAN + 1))

        def words(count: int) -> tuple[int, ...]:
            # Low ids hold the special tokens, which some models treat otherwise.
            return tuple(rng.randrange(4, min(body.config.vocab_size, 5000)) for _ in range(max(1, int(count * scale))))

        stem = words(STEM)
        contexts = [stem + words(CONTEXT) for _ in range(2)]
        rows = [context + words(SPAN) for context in contexts for _ in range(2)]
        start = len(contexts[0])
        ends = [len(rows[0]) - number % 2 * (len(rows[0]) > start + 1) for number in range(len(rows))]
        self.requests = [Request(row[:end], start) for row, end in zip(rows, ends, strict=True)]

        def forward() -> tuple[np.ndarray, float]:
            batch = torch.tensor(rows, device=body.device)
            logits = body.model(input_ids=batch[:, :-1], use_cache=False).logits[:, start - 1 :].float()
            picked = logits.log_softmax(-1).gather(2, batch[:, start:, None])[..., 0].cpu().numpy()
            values = np.concatenate([each[: end - start] for each, end in zip(picked, ends, strict=True)])
            return values, float(logits.abs().nan_to_num(posinf=0).max())

        body.use_attention()
        self.expected, largest = forward()
        self.tolerance = FLOAT32_ROUNDING * max(largest, float(-self.expected.min()))
        if (dtype := body.model.dtype) in (torch.bfloat16, torch.float16):
            step = torch.finfo(dtype).eps
            with embeddings.register_forward_hook(lambda _, __, output: _jittered(output, step)):
                noise = float(np.abs(forward()[0] - self.expected).mean())
            self.tolerance = NOISE_FACTOR * noise + step * largest / 4  # the second is the rounding of its own logits

    def passes(self, path: SharingPath, head: Callable[[], Head]) -> bool:
        try:
            found = np.concatenate(span_logprobs(path, head(), self.requests, 64))
        except Exception as failure:  # an unknown architecture can fail in any way
            log.debug("the %s path does not run: %s", path.name, one_line(failure))
            return False
        error = np.abs(found - self.expected).mean()
        log.debug("the %s path is off by %.2g, and %.2g is allowed", path.name, error, self.tolerance)
        return bool(error <= self.tolerance)


def ignores_its_state(body: Body) -> bool:
    """Tell whether several tokens at once go on without some part of the cache, however little that part matters.

    Each part in turn is filled with NaN, which reaches the output if that part is read. No rounding can hide that.
    """
    ids = torch.tensor([[5, 6, 7, 8]])
    past = body.extend(ids, {})[1]
    for name in ("conv_states", "recurrent_states"):
        spoilt = body.select_rows(past, [0])
        held = [getattr(layer, name, None) for cache in spoilt.values() for layer in cache.layers]
        states = [each for own in held for each in (own.values() if isinstance(own, dict) else [own])]
        filled = [state.fill_(torch.nan) for state in states if isinstance(state, Tensor) and state.numel()]
        if filled and not body.extend(ids, spoilt)[0].isnan().any():
            return True
    return False


def _jittered(values: Tensor, step: float) -> Tensor:
    """Move each value to about the next one that its dtype has, up or down."""
    signs = torch.randint(2, values.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return (values.float() * (1 + step * signs.to(values.device))).to(values.dtype)


@torch.no_grad()
@without_cudnn_attention()
def prepare(model: Any) -> Any:
    """Make a masked model or a classifier ready for inference, with the faster modules if they change nothing."""
    ids = torch.randint(4, min(model.config.get_text_config().vocab_size, 5000), (1, 6), generator=torch.Generator())
    expected = model.eval()(input_ids=ids.to(model.device)).logits.float()
    restore = accelerate(model)
    rounding = max(FLOAT32_ROUNDING, 4 * torch.finfo(model.dtype).eps) * max(1.0, float(expected.abs().max()))
    try:
        agrees = bool((model(input_ids=ids.to(model.device)).logits - expected).abs().mean() <= rounding)
    except Exception:  # an unknown architecture can fail in any way
        agrees = False
    if not agrees:
        restore()
        log.warning(KEEPS_ITS_MODULES, model.config.model_type)
    widen_head(model)
    if model.device.type == "cpu":
        keep_freed_memory()
    return model
