"""What a chat endpoint accepts, as far as its complaints have shown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from evaluator.engines.conversation import Conversation, Json

GREEDY = {"temperature": 0}
LIMITS = ("max_tokens", "max_completion_tokens")
TOO_LONG = re.compile(
    r"context.(?:length|size|window)|max_model_len|(?:prompt|input) is too long|too many tokens"
    r"|tokens.{,80}(?:too large|exceed|greater than|less than|maximum|<=)|range of max_tokens"
)
FEWEST_TOKENS = 32  # that are worth asking for


@dataclass(frozen=True)
class Request:
    asked: Conversation
    limit: int  # of the reply's tokens
    logprobs: bool
    seed: int


@dataclass(frozen=True)
class Dialect:
    """Each field is given up in steps when the server rejects it."""

    top_logprobs: int = 20
    seed: bool = True
    limit: str | None = LIMITS[0]
    system_turn: bool = True
    most_tokens: int | None = None  # that a reply may be given

    def body(self, request: Request, own: Json) -> dict[str, Any]:
        """Word a request. The user's `own` fields win, and None takes a field out."""
        asked = request.asked
        body: dict[str, Any] = {"messages": (asked if self.system_turn else asked.without_system_turn()).messages}
        body |= {"tools": asked.tools} if asked.tools else {}
        if decoding := asked.decoding:
            body |= {"temperature": decoding.temperature, "top_p": decoding.top_p} if decoding.sample else GREEDY
        if self.limit and own.keys().isdisjoint(LIMITS):
            body[self.limit] = self.tokens(request)
        if request.logprobs and self.top_logprobs and own.get("logprobs", True):
            body |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        body |= {"seed": request.seed} if self.seed else {}
        return {name: value for name, value in (body | dict(own)).items() if value is not None}

    def tokens(self, request: Request) -> int:
        return min(request.limit, self.most_tokens or request.limit)

    def plainer(self, complaint: str, request: Request, guess: bool) -> Iterator["Dialect"]:
        """Yield what to try after a complaint, the likeliest first. With `guess`, it need not name the cause."""
        if TOO_LONG.search(complaint) and "logprob" not in complaint:
            yield from self.shorter(complaint, request)
            return
        fewer = self.top_logprobs > 5 and ("top_logprobs" in complaint or "greater than max" in complaint)
        steps = {
            "logprob": replace(self, top_logprobs=5 if fewer else 0),
            r"\bseed\b": replace(self, seed=False),
            self.limit or LIMITS[1]: replace(self, limit=LIMITS[1] if self.limit == LIMITS[0] else None),
            "system|alternate": replace(self, system_turn=False),
        }
        yield from (plainer for word, plainer in steps.items() if re.search(word, complaint))
        if guess:
            # The logprobs go first. If that did not help, they get another chance without the seed.
            steps[r"\bseed\b"] = replace(self, seed=False, top_logprobs=Dialect.top_logprobs) if self.seed else self
            yield from steps.values()

    def shorter(self, complaint: str, request: Request) -> Iterator["Dialect"]:
        """Halve the reply's room. If the complaint names a context that holds more, leave an eighth to the prompt."""
        tokens = self.tokens(request)
        named = [number for number in map(int, re.findall(r"\d{3,9}", complaint)) if tokens // 2 <= number < tokens]
        if (fewer := max(named) * 7 // 8 if named else tokens // 2) >= FEWEST_TOKENS:
            yield replace(self, most_tokens=fewer)
