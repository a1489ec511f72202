"""A causal language model, with or without its chat template."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from evaluator.engines.base import Ids, Request, shared_length
from evaluator.engines.conversation import Json, Reply
from evaluator.engines.generation import Generation
from evaluator.engines.launcher import Launcher
from evaluator.engines.spec import EngineSpec
from evaluator.errors import InputError
from evaluator.models.answers import choice_table, passage_table
from evaluator.models.base import Job
from evaluator.models.chat import ChatFormat
from evaluator.models.completions import end_tokens, generation_job, reply_job
from evaluator.models.decisions import decision_job, with_system
from evaluator.models.likelihoods import ScoringModel
from evaluator.models.protocols import PROTOCOLS
from evaluator.models.queries import (
    UNSTEERED,
    Chat,
    Choice,
    Completion,
    Decision,
    Form,
    Likelihood,
    Passage,
    Prompt,
    Steering,
)


class CausalModel(ScoringModel):
    def __init__(
        self, spec: EngineSpec, launcher: Launcher, protocol: str, chat: bool | None, system: str | None
    ) -> None:
        super().__init__(spec, launcher)
        self.protocol = protocol
        if chat is None:
            chat = self.identity["chat"] = bool(self.spans.tokenizer.chat_template)
        self.chat = ChatFormat(self.spans, self.name, system) if chat else None
        self.system, self.converses = system, bool(chat)

    def prepare(self, queries: Sequence[Any], steerings: Sequence[Steering] = UNSTEERED) -> Job:
        match queries[0]:
            case Likelihood():
                if self.protocol == "standard" and not self.chat:
                    self.spans.expect(list(dict.fromkeys(query.preamble for query in queries)))
                return self.likelihood_job(queries, steerings)
            case Choice():
                return self._choice_job(queries, steerings)
            case Chat() | Decision(options=()):
                return reply_job(self, queries, steerings)
            case Decision():
                return self._decision_job(queries, steerings)
            case Passage():
                return self._passage_job(queries, steerings)
            case Completion():
                return self._completion_job(queries, *steerings)
        raise InputError(f"{self.name} is a causal language model, and has no labels")

    def requests(self, preamble: str, queries: Sequence[Likelihood]) -> list[Request]:
        if self.chat and queries[0].form is not Form.TEXT:
            return self.chat.requests(preamble, queries)
        return PROTOCOLS[self.protocol](self.spans, preamble, queries)

    def behind(self, prefix: str, queries: Sequence[Likelihood], plain: list[Request]) -> list[Request]:
        """Tokenise the prefix and the rest as one text where that keeps the span's tokens, and otherwise apart."""
        (ids,), joint = self.spans.encode([prefix]), self.requests((prefix + queries[0].preamble).rstrip(" "), queries)
        return [
            whole if whole.span == request.span else request.behind(ids, int(request.tokens[0] == self.spans.bos))
            for whole, request in zip(joint, plain, strict=True)
        ]

    def decision_prompt(self, query: Decision) -> Ids:
        """Return the tokens after which the model answers."""
        return self._asked(query, ("",))[0]

    def reply(self, text: str, tools: Sequence[Json]) -> Reply:
        return self.chat.reply(text, tools) if self.chat and tools else Reply(text)

    def _choice_job(self, queries: Sequence[Choice], steerings: Sequence[Steering]) -> Job:
        """A question starts with BOS only if the tokenizer puts one there, as in Schick et al."""
        opening = self.spans.opening
        texts = [(_joined(query.preamble, query.prompt), option) for query in queries for option in query.options]
        asked = [
            Request(opening + each.tokens[1:], each.start - 1 + len(opening)) for each in self.spans.requests(texts)
        ]
        for number, request in enumerate(asked):
            where = queries[number // len(queries[0].options)].where
            self.require_room(where, "the text and the question", len(request.tokens))
        return self.contrasted([(each,) for each in asked], steerings, "choice", partial(choice_table, queries))

    def _decision_job(self, queries: Sequence[Decision], steerings: Sequence[Steering]) -> Job:
        prefixes = ("", *queries[0].prefixes) if any(each.contrast.decay for each in steerings) else ("",)
        prompts = [self._asked(query, prefixes) for query in queries]
        return decision_job(self, queries, steerings, prompts)

    def _passage_job(self, queries: Sequence[Passage], steerings: Sequence[Steering]) -> Job:
        """With no BOS before it, a window's first token is not scored."""
        opening, (lead,) = self.spans.opening, self.spans.encode([queries[0].preamble])
        prefixes = self.spans.encode(queries[0].prefixes)
        windows = [
            Request(opening + query.tokens, max(1, len(opening))).behind(lead, len(opening)) for query in queries
        ]
        groups = [(window, *(window.behind(ids, len(opening)) for ids in prefixes)) for window in windows]
        self.require_room("--window", "a window and its prefix", max(len(each.tokens) for each in groups[0]))
        return self.contrasted(groups, steerings, "passage", partial(passage_table, queries))

    def _completion_job(self, queries: Sequence[Completion], steering: Steering) -> Job:
        first = queries[0]
        prefixes = ("", *first.prefixes) if steering.contrast.decay else ("",)
        decoding = first.decoding if first.decoding.stop is not None else replace(first.decoding, stop=bool(self.chat))
        prompts = [self._asked(query, prefixes) for query in queries]
        for query, variants in zip(queries, prompts, strict=True):
            own, longest, new = len(variants[0]), max(map(len, variants)), decoding.new_tokens
            if not own:
                raise InputError(f"{query.where}: the prompt has no token")
            self.require_room(
                query.where, f"{own:,} of prompt, {longest - own} of prefix and {new} new ones", longest + new
            )
        # What two unlike prompts have in common is what all of them begin with.
        unlike = zip(*(self._variants(first.preamble, text, prefixes) for text in ("A", "1")), strict=True)
        stems = tuple(one[: shared_length(one, other)] for one, other in unlike)
        task = Generation(prompts, stems, [query.seed for query in queries], decoding, steering.contrast, self._ends)
        before = self.spans.encode(["" if self.chat else self.plain(query.prompt) for query in queries])
        return generation_job(self, task, steering, before)

    def _asked(self, query: Decision | Completion, prefixes: Sequence[str]) -> tuple[Ids, ...]:
        try:
            return self._variants(query.preamble, query.prompt, prefixes)
        except InputError as error:
            raise InputError(f"{query.where}: {error}") from None

    def _variants(self, preamble: str, prompt: Prompt, prefixes: Sequence[str]) -> tuple[Ids, ...]:
        if self.chat:
            return tuple(self.chat.encode([self.chat.prompt((each + preamble).strip(), prompt) for each in prefixes]))
        return self.spans.after_each(prefixes, with_system(self.system, _joined(preamble, self.plain(prompt))))

    @cached_property
    def _ends(self) -> Ids:
        return end_tokens(self, [self.chat.end_of_turn()] if self.chat else [])


def _joined(preamble: str, prompt: str) -> str:
    return f"{preamble} {prompt}" if preamble else prompt
