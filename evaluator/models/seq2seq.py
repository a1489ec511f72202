"""An encoder-decoder model. T5 fills a gap that a sentinel marks, and Flan-T5, with the same config, just answers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evaluator.engines.base import Ids, Request
from evaluator.engines.generation import Generation
from evaluator.engines.launcher import Launcher
from evaluator.engines.spec import EngineSpec
from evaluator.errors import InputError
from evaluator.models.answers import choice_table, likelihood_table
from evaluator.models.base import Job
from evaluator.models.completions import end_tokens, generation_job, reply_job
from evaluator.models.decisions import decision_job, with_system
from evaluator.models.local import LocalModel
from evaluator.models.queries import UNSTEERED, Chat, Choice, Completion, Decision, Form, Likelihood, Steering

SENTINEL = "<extra_id_0>"
BLANK = re.compile(rf"\s*(?:_{{3,}}|{SENTINEL})\s*")


class Seq2SeqModel(LocalModel):
    def __init__(self, spec: EngineSpec, launcher: Launcher, sentinel: bool | None, system: str | None = None) -> None:
        super().__init__(spec, launcher)
        self.system = system
        token = self.spans.tokenizer.get_vocab().get(SENTINEL)
        if sentinel and token is None:
            raise InputError(f"{self.name} is no T5 with the token {SENTINEL}: leave out --sentinel")
        names = self.name + (Path(spec.checkpoint.base.path).name if spec.checkpoint.adapter else "")
        wanted = "flan" not in names.lower() if sentinel is None else sentinel
        self.gap: Ids = (token,) if wanted and token is not None else ()

    def prepare(self, queries: Sequence[Any], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        match queries[0]:
            case Choice():
                return self._choice_job(queries, steerings)
            case Likelihood(form=Form.CHOICES):
                return self._options_job(queries, steerings)
            case Chat() | Decision(options=()):
                return reply_job(self, queries, steerings)
            case Decision():
                prompts = [(self.decision_prompt(query) + self.gap,) for query in queries]
                return decision_job(self, queries, steerings, prompts, len(self.gap))
            case Completion():
                return self._completion_job(queries, *steerings)
        raise InputError(f"{self.name} is an encoder-decoder model, which answers questions and fills gaps alone")

    def decision_prompt(self, query: Choice | Decision | Likelihood) -> Ids:
        """Return the encoder's tokens."""
        text = f"{query.preamble} {self.plain(query.prompt)}".lstrip(" ")
        (prompt,) = self.spans.encode([with_system(self.system, text)])
        return self.spans.opening + prompt + self.gap + self.spans.closing

    def _choice_job(self, queries: Sequence[Choice], steerings: Sequence[Steering]) -> Job:
        spans, requests = self.spans, []
        words = spans.encode([option.strip() for option in queries[0].options])
        for query in queries:
            source = self.decision_prompt(query)
            self.require_room(query.where, "the text and the question", len(source))
            requests += [(Request(source + self.gap + word, len(source)),) for word in words]

        def table(logprobs: Any) -> Any:
            return choice_table(queries, [values[len(self.gap) :] for values in logprobs])

        return self.contrasted(requests, steerings, ["choice", self.gap], table)

    def _options_job(self, queries: Sequence[Likelihood], steerings: Sequence[Steering]) -> Job:
        """The encoder reads the question, and each option is scored as the decoder's output."""
        options, requests = [], []
        for query in queries:
            source = self.decision_prompt(query)
            self.require_room(query.where, "the preamble and the question", len(source))
            options += (own := self.spans.encode(list(query.options)))
            requests += [(Request(source + self.gap + option, len(source)),) for option in own]
            if not all(own):
                raise InputError(f"{query.where}: {self.name} has no token for one of the options")

        def table(logprobs: Any) -> Any:
            return likelihood_table(queries, options, [values[len(self.gap) :] for values in logprobs], self.spans)

        return self.contrasted(requests, steerings, ["options", self.gap, [len(q.options) for q in queries]], table)

    def _completion_job(self, queries: Sequence[Completion], steering: Steering) -> Job:
        prefixes = ("", *queries[0].prefixes) if steering.contrast.decay else ("",)
        prompts = [self._variants(query, prefixes) for query in queries]
        tokenizer = self.spans.tokenizer  # the next sentinel closes a span
        ends = end_tokens(self, [token for token in tokenizer.all_special_ids if token != tokenizer.unk_token_id])
        decoding, seeds = replace(queries[0].decoding, stop=True), [query.seed for query in queries]
        task = Generation(prompts, ((),) * len(prefixes), seeds, decoding, steering.contrast, ends, self.gap)
        return generation_job(self, task, steering, [()] * len(queries))

    def _variants(self, query: Completion, prefixes: Sequence[str]) -> tuple[Ids, ...]:
        """The gap is where the prompt has ___ or T5's first sentinel, and else at its end."""
        spans, prompt = self.spans, self.plain(query.prompt)
        before, *after = BLANK.split(prompt) if self.gap else [prompt]
        if len(after) > 1:
            raise InputError(f"{query.where}: the prompt has {len(after)} gaps, and one can be filled")
        lead, rest = f"{query.preamble} " if query.preamble else "", sum(spans.encode(after), ())
        starts = spans.encode([(prefix + with_system(self.system, lead + before)).rstrip() for prefix in prefixes])
        variants = tuple(spans.opening + start + self.gap + rest + spans.closing for start in starts)
        self.require_room(query.where, "the prompt and its prefix", max(map(len, variants)))
        return variants
