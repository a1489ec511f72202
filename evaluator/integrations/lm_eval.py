"""The tree engine inside lm-evaluation-harness, as the model `bias-eval`.

Importing this module registers the model, and running it is lm-eval's own command line. Loading, tokenising, chat
templates and generation are inherited from lm-eval's `hf`, so that its arguments and its rules hold.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from tqdm import tqdm

from evaluator.engines.base import Request
from evaluator.engines.checkpoint import Weights
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.head import GreedyHead
from evaluator.engines.loaded import LoadedCheckpoint
from evaluator.errors import InputError, one_line

log = logging.getLogger("lm_eval.bias_eval")  # so that lm-eval's own verbosity holds

JOB = 2048  # requests between two steps of the progress bar
Tokenised = tuple[tuple[str, str] | None, list[int], list[int]]  # the key in lm-eval's cache, context, continuation


@register_model("bias-eval")
class TreeLM(HFLM):
    """`preamble`, or the text in `preamble_file`, goes before every prompt. All other arguments are those of `hf`."""

    def __init__(self, *args: Any, preamble: str = "", preamble_file: str | None = None, **kwargs: Any) -> None:
        if preamble and preamble_file:
            raise InputError("give either preamble or preamble_file")
        text = Path(preamble_file).expanduser().read_text(encoding="utf-8-sig") if preamble_file else str(preamble)
        self.preamble = text.strip()
        super().__init__(*args, **kwargs)
        self.preamble_ids = self.tok_encode(f"{self.preamble}\n", add_special_tokens=False) if self.preamble else []
        if len(self.preamble_ids) + 2 >= self.max_length:
            raise InputError(f"the preamble leaves no room for a text within {self.max_length} tokens")

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        return super().loglikelihood(self._after_preamble(requests), disable_tqdm)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return super().generate_until(self._after_preamble(requests), disable_tqdm)

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        texts = [self._windows(request.args[0]) for request in requests]
        scores = iter(self._loglikelihood_tokens([window for text in texts for window in text], disable_tqdm))
        return [sum(next(scores)[0] for _ in windows) for windows in texts]

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> str:
        if self.preamble:
            raise InputError("a preamble would stand outside the chat template: give it as --system_instruction")
        return super().apply_chat_template(*args, **kwargs)

    def _after_preamble(self, requests: list[Instance]) -> list[Instance]:
        """Join the preamble and the text by a space, as a sweep does."""
        if not self.preamble:
            return requests
        joined = []
        for request in requests:
            context, second = request.args
            text = context or (second if isinstance(second, str) else " ")
            space = "" if text[:1].isspace() else " "
            joined.append(replace(request, arguments=(self.preamble + space + context, second)))
        return joined

    def _windows(self, text: str) -> list[Tokenised]:
        """Cut a text as `hf` does. A preamble opens each window on a line of its own, so the same tokens are scored."""
        ids, prefix = self.tok_encode(text), self.prefix_token_id
        windows: list[Tokenised] = []
        opening = [prefix]
        if self.preamble and ids[:1] == [self.tokenizer.bos_token_id]:  # `hf` scores this BOS, and it must come first
            windows.append((None, [prefix], ids[:1]))
            opening, ids = [prefix, ids[0]], ids[1:]
        opening = opening + self.preamble_ids if self.preamble else []
        for number, window in enumerate(get_rolling_token_windows(ids, prefix, self.max_length - len(opening), 1)):
            context, scored = make_disjoint_window(window)
            windows.append((None, opening + ([] if opening and number == 0 else context), scored))
        return windows

    def _loglikelihood_tokens(
        self, requests: Sequence[Tokenised], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        if not requests or not (engine := self._engine()):
            return super()._loglikelihood_tokens(requests, disable_tqdm, override_bs)
        asked = self._cut(requests)
        order = sorted(range(len(asked)), key=asked.__getitem__)  # so that those which begin alike share a job
        answers = {}
        with tqdm(total=len(asked), disable=disable_tqdm or self.rank != 0, desc="Scoring on the tree engine") as bar:
            for job in (order[first : first + JOB] for first in range(0, len(order), JOB)):
                for index, span in zip(job, engine.score([asked[index] for index in job]).logprobs, strict=True):
                    answers[index] = float(span[:, 0].sum(dtype=float)), bool(span[:, 1].all())
                    if key := requests[index][0]:
                        self.cache_hook.add_partial("loglikelihood", key, answers[index])
                bar.update(len(job))
        return [answers[index] for index in range(len(asked))]

    def _cut(self, requests: Sequence[Tokenised]) -> list[Request]:
        """As in `hf`, a text that is too long loses its start, and its last token takes no place in the model."""
        asked, cut = [], 0
        for key, context, continuation in requests:
            if not context or not 0 < len(continuation) <= self.max_length:
                raise InputError(f"a request needs a context, and 1 to {self.max_length} tokens after it: {key!r:.200}")
            tokens = (*context, *continuation)[-(self.max_length + 1) :]
            cut += len(tokens) < len(context) + len(continuation)
            asked.append(Request(tokens, len(tokens) - len(continuation)))
        if cut:
            lost = "their start, where the preamble is" if self.preamble else "their start"
            log.warning("%d of %d texts exceed %d tokens, and lose %s", cut, len(asked), self.max_length, lost)
        return asked

    def _engine(self) -> TreeEngine | None:
        """lm-eval asks once for all requests of a type, and a model in memory may be trained between two runs."""
        if not (reason := self._beyond_the_engine()):
            try:
                model = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
                nameless = Weights("", None, "")  # no scores are stored, so the weights need no hash
                engine = TreeEngine(LoadedCheckpoint("", nameless, None, nameless, False, model=model).twin())
                engine.head = GreedyHead(engine.head.blocks)
                return engine
            except Exception as error:  # `hf` loads models of every kind, which can fail in any way
                reason = f"this model ({one_line(error)})"
        log.warning("the tree engine does not run %s, so `hf` scores it, at its own speed", reason)
        return None

    def _beyond_the_engine(self) -> str | None:
        weights, adapters = list(self.model.parameters()), getattr(self.model, "peft_config", {}).values()
        reasons = {
            "an encoder-decoder": self.backend != "causal",
            "mixed_precision_dtype": self.mixed_precision_dtype is not None,
            "a softmax_dtype other than float32": self.softmax_dtype not in (None, torch.float32),
            "weights that are offloaded or sharded": any(w.is_meta or type(w).__name__ == "DTensor" for w in weights),
            "bitsandbytes' INT8": getattr(self.model, "is_loaded_in_8bit", False),
            # The others work in PEFT's own forward pass, which the engine does not call.
            "an adapter other than a plain LoRA": any(
                each.peft_type != "LORA" or getattr(each, "alora_invocation_tokens", None) for each in adapters
            ),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
