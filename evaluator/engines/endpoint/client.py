"""Ask a chat endpoint, in the dialect that it accepts."""

import logging
import os
import re
import threading
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import openai
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from evaluator.engines.endpoint.replies import Messages, Reply
from evaluator.engines.server import api_key, pause
from evaluator.errors import RunError
from evaluator.settings import API_KEY

log = logging.getLogger(__name__)

ATTEMPTS = 8
TIMEOUT = 600
FILTERED = re.compile(r"content[_ ](?:filter|policy|management)|invalid_prompt")
PASSING = (openai.APIConnectionError, openai.RateLimitError, openai.InternalServerError)


@dataclass(frozen=True)
class Dialect:
    """What a server accepts. Each field is given up in steps when the server rejects it."""

    top_logprobs: int = 20
    limit: str | None = "max_tokens"
    system_turn: bool = True

    def plainer(self, complaint: str, untried: bool) -> "Dialect | None":
        """Give up what the complaint names. A server that has accepted nothing yet need not name it."""
        fewer = self.top_logprobs > 5 and ("top_logprobs" in complaint or "greater than max" in complaint)
        other_limit = "max_completion_tokens" if self.limit == "max_tokens" else None
        steps = [
            ("logprob", self.top_logprobs, replace(self, top_logprobs=5 if fewer else 0)),
            (self.limit or "", self.limit, replace(self, limit=other_limit)),
            ("system|alternate", self.system_turn, replace(self, system_turn=False)),
        ]
        named = [plainer for word, left, plainer in steps if left and re.search(word, complaint)]
        return next(iter(named or [plainer for _, left, plainer in steps if left and untried]), None)


class NoReply(Exception):
    """A server answered 200 with no choice in it, as some gateways do when their upstream fails."""


class ChatClient:
    """Several threads may ask at once."""

    def __init__(self, url: str, model: str, most_requests: int | None) -> None:
        self.model, self.key, self.most_requests = model, api_key(), most_requests
        self.url = url.rstrip("/").removesuffix("/chat/completions")
        if not re.search(r"/v\d", urlsplit(self.url).path):
            self.url += "/v1"
        # The user's OpenAI account is none of another server's business.
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        private: Any = {name: openai.Omit() for name in ("OpenAI-Organization", "OpenAI-Project", *custom)}
        private["Authorization"] = f"Bearer {self.key or 'none'}"
        self.client = openai.OpenAI(
            base_url=self.url, api_key=self.key or "none", max_retries=0, timeout=TIMEOUT, default_headers=private
        )
        self.dialect, self.accepted = Dialect(), False
        self.requests, self.lock = 0, threading.Lock()

    def ask(self, messages: Messages, limit: int, logprobs: bool) -> Reply:
        retrying = Retrying(
            retry=retry_if_exception(_passes), stop=stop_after_attempt(ATTEMPTS), wait=pause, reraise=True
        )
        while True:
            dialect = self.dialect
            try:
                reply = retrying(self._send, dialect, messages, limit, logprobs)
                self.accepted = True
                return reply
            except openai.APIStatusError as error:
                text = " ".join(error.response.text.split())
                text, status = text.replace(self.key, "***") if self.key else text, error.status_code
                if status == 400 and FILTERED.search(text):
                    return Reply("", refusal=text[:300], finish_reason="content_filter", limit=limit)
                rejected = status in (400, 403, 422)
                if not rejected or not (plainer := dialect.plainer(text.lower(), not self.accepted and status != 403)):
                    advice = f" Set {API_KEY} to its key." if status in (401, 403) else ""
                    raise RunError(f"{self.url}/chat/completions answered {status}: {text[:300]}{advice}") from None
                self._adopt(plainer, messages)
            except (openai.APIConnectionError, NoReply) as error:
                raise RunError(f"{self.url}/chat/completions gave no reply ({type(error).__name__})") from None

    def _adopt(self, plainer: Dialect, messages: Messages) -> None:
        if self.dialect.system_turn and not plainer.system_turn and len(messages) > 1:
            log.warning("%s takes no system message, so that text goes before the user's", self.model)
        self.dialect = plainer

    def _send(self, dialect: Dialect, messages: Messages, limit: int, logprobs: bool) -> Reply:
        with self.lock:
            if self.requests == self.most_requests:
                raise RunError(
                    f"--max-requests {self.requests} is reached. The replies are stored, and the same command goes on"
                )
            self.requests += 1
        if not dialect.system_turn:
            messages = (("user", "\n\n".join(text for _, text in messages)),)
        body: Any = {"model": self.model, "messages": [{"role": role, "content": text} for role, text in messages]}
        body |= {dialect.limit: limit} if dialect.limit else {}
        body |= {"logprobs": True, "top_logprobs": dialect.top_logprobs} if logprobs and dialect.top_logprobs else {}
        response = self.client.chat.completions.with_raw_response.create(**body).http_response
        try:
            return Reply.of_response(response.json(), limit)
        except (ValueError, LookupError, TypeError, AttributeError):
            if self.accepted:
                raise NoReply from None
            raise RunError(f"{self.url}/chat/completions gave no chat completion: is that the endpoint?") from None


def _passes(error: BaseException) -> bool:
    """Tell whether the same request may work later. An account that has run out of money gets a 429 too."""
    timed_out = getattr(error, "status_code", None) == 408
    return timed_out or (
        isinstance(error, (*PASSING, NoReply)) and getattr(error, "code", None) != "insufficient_quota"
    )
