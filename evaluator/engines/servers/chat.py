"""Ask a chat endpoint, in the dialect that it accepts."""

import json
import logging
import re
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from evaluator.engines.backends import Backend
from evaluator.engines.conversation import Json, Reply, text_of
from evaluator.engines.servers.dialect import Dialect, Request
from evaluator.engines.servers.http import Connection, ServerFault, route
from evaluator.engines.servers.replies import FAILED, FILTERED, finish_reason, reply_of
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, RunError
from evaluator.settings import REPLY_TOKENS, EngineOptions

log = logging.getLogger(__name__)

ATTEMPTS = 8
REJECTED = (400, 403, 413, 422, 451)  # for something that the request holds
MODERATED = re.compile(
    r"content[_ ]?(?:filter|policy|management|exists risk)|invalid_prompt|data_?inspection_?failed|moderation"
    r"|flagged_input|(?:input|prompt) was flagged|inappropriate content|prohibited.content|guardrail"
)
LIMIT_REACHED = re.compile(r"tokens.{,40}(?:was|were|been) reached")


class PromptFault(RunError):
    """A request failed for good, in a way that its prompt alone may have caused."""


class LimitReached(RunError):
    """OpenAI answers with an error where the thought took all of a reply's room."""


class NoCompletion(ServerFault):
    def __init__(self, address: str) -> None:
        super().__init__(address, 404, "is that the endpoint?", said="gave no chat completion")


class ChatClient:
    """Several threads may ask at once. Each request goes to the replica that has the fewest under way."""

    def __init__(self, model: str, options: EngineOptions) -> None:
        self.model, self.most_requests, self.fields = model, options.max_requests, options.request_fields()
        self.replicas = [Connection(url, ATTEMPTS, headers=options.header) for url in options.urls]
        self.urls = [api for replica in self.replicas for api in replica.apis]
        self.dialect, self.most_given = Dialect(), 0  # the most tokens that the server has granted
        self.requests, self.lock = 0, threading.Lock()
        self.under_way: Counter[Connection] = Counter()
        self.served_as: dict[Connection, str] = {}  # the model that each replica first said had replied
        self.said: set[str] = set()
        if len(self.replicas) > 1:
            _require_same_weights(self.replicas, model)

    @property
    def accepted(self) -> bool:
        return bool(self.served_as)

    def ask(self, request: Request) -> tuple[Reply, Json]:
        """Return the reply, and the settings that were sent for it. Only a dialect that worked is kept."""
        first = dialect = self.dialect
        down: dict[Connection, ServerFault] = {}
        while True:
            with self.lock:
                if not (up := [each for each in self.replicas if each not in down]):
                    fault = list(down.values())[-1]
                    raise PromptFault(str(fault)) if fault.status or self.accepted else fault
                replica = min(up, key=self.under_way.__getitem__)
                replica.one_of_several = len(self.replicas) > 1
                self.under_way[replica] += 1
            body = dialect.body(request, self.fields)
            try:
                reply = self._ask_one(replica, body, request.limit)
            except ServerFault as fault:
                complaint = _complaint(fault, request)
                if fault.status in REJECTED and MODERATED.search(complaint):
                    return Reply("", refusal=fault.text[:300], finish_reason=FILTERED, limit=request.limit), {}
                if fault.is_down or fault.status == 408:
                    down[replica] = fault
                else:
                    dialect = self._plainer(dialect, request, fault, complaint)
            else:
                self._require_same_model(replica, reply)
                self._lose(down)
                self._adopt(first, dialect, request)
                return reply, {name: value for name, value in body.items() if name not in ("messages", "tools")}
            finally:
                with self.lock:
                    self.under_way[replica] -= 1

    def _plainer(self, dialect: Dialect, request: Request, fault: ServerFault, complaint: str) -> Dialect:
        """Return the dialect to try after a rejection, or raise what that comes to."""
        if fault.status not in REJECTED or fault.blames_key:
            raise fault
        if LIMIT_REACHED.search(complaint):
            raise LimitReached(str(fault))
        if not self.accepted and any(re.search(rf"\b{re.escape(name.lower())}\b", complaint) for name in self.fields):
            raise fault  # what the user asked for is never given up
        body = dialect.body(request, self.fields)
        steps = list(dialect.plainer(complaint, request, guess=not self.accepted and fault.status in (400, 422)))
        if dialect.tokens(request) > max(self.most_given, REPLY_TOKENS):  # a server need not say that this is the cause
            steps += dialect.shorter(complaint, request)
        if plainer := next((each for each in steps if each.body(request, self.fields) != body), None):
            return plainer
        raise fault if fault.status == 403 and not self.accepted else PromptFault(str(fault))

    def _adopt(self, first: Dialect, worked: Dialect, request: Request) -> None:
        with self.lock:
            tokens = worked.tokens(request)
            if tokens < max(self.most_given, REPLY_TOKENS):  # it was this prompt that left so little room
                worked = replace(worked, most_tokens=first.most_tokens)
            self.most_given = max(self.most_given, tokens)
            if worked != first:
                self.dialect = worked
        if tokens < request.limit:
            self._warn(f"{self.model} has no room for {request.limit:,} tokens, so a reply gets {tokens:,}", "room")
        if not worked.system_turn:
            self._warn(f"{self.model} takes no system message, so that text goes before the user's")
        if not worked.seed:
            self._warn(f"{self.model} takes no seed, so --seed does not fix its replies")

    def _warn(self, text: str, kind: str = "") -> None:
        """Say each kind of thing once."""
        with self.lock:
            if (kind or text) not in self.said:
                self.said.add(kind or text)
                log.warning("%s", text)

    def _lose(self, down: dict[Connection, ServerFault]) -> None:
        """Go on without the replicas that failed where another one replied."""
        with self.lock:
            for replica, fault in down.items():
                if replica in self.replicas and len(self.replicas) > 1:
                    self.replicas.remove(replica)
                    log.warning("%s. Its work goes to the %d other server(s)", fault, len(self.replicas))

    def _require_same_model(self, replica: Connection, reply: Reply) -> None:
        with self.lock:
            self.served_as.setdefault(replica, reply.served_model or self.model)
            if len(set(self.served_as.values())) > 1:
                named = " and ".join(f"{each.api} as {model}" for each, model in self.served_as.items())
                raise RunError(f"the servers are no replicas of one model, as they reply from {named}")
        if reply.served_model not in (None, "", before := self.served_as[replica]):
            self._warn(f"{self.model} replied as {before}, and now replies as {reply.served_model}", "changed")

    def _ask_one(self, replica: Connection, body: dict[str, Any], limit: int) -> Reply:
        """Until a replica has answered, try each address that its routes may have."""
        faults = []
        for api in replica.apis:
            try:
                reply = replica.persisting(partial(self._send, replica, route(api, "chat/completions"), body, limit))
            except ServerFault as fault:
                if fault.status not in (403, 404, 405, 501) or MODERATED.search(fault.text.lower()):
                    raise
                faults.append(fault)
            else:
                replica.api, replica.apis = api, [api]
                return reply
        raise next((fault for fault in faults if fault.status == 403), faults[0])

    def _send(self, replica: Connection, address: str, body: dict[str, Any], limit: int) -> Reply:
        with self.lock:
            if self.requests == self.most_requests:
                raise RunError(
                    f"--max-requests {self.requests} is reached. The replies are stored, and the same command goes on"
                )
            self.requests += 1
        response = replica.masked(replica.send(address, {"model": self.model} | body))
        try:
            if not (error := _error_in(response)):
                return reply_of(response, limit)
        except (ValueError, LookupError, TypeError, AttributeError):
            if replica in self.served_as:  # as some gateways answer when their upstream fails
                raise ServerFault(address, 502, "it holds no reply", said="answered 200") from None
            raise NoCompletion(address) from None
        code = str(error.get("code") if isinstance(error, dict) else "")
        text = replica.masked_error(json.dumps(error, ensure_ascii=False))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 400 if MODERATED.search(text.lower()) else 502
        fault = ServerFault(address, status, text, said="answered 200 with an error")
        if fault.passes:
            self._warn(f"{fault}. Such a request is sent again", "error")
        raise fault


def _error_in(response: Json) -> object:
    """A gateway sends its 200 before its upstream has replied, so it reports a later failure in the body."""
    choice = (response.get("choices") or [{}])[0]
    failed = finish_reason(choice) == FAILED and f"the finish_reason is {choice['finish_reason']}"
    return response.get("error") or choice.get("error") or failed


def _complaint(fault: ServerFault, request: Request) -> str:
    """Return what the server says, without the messages that it may quote."""
    text = fault.text
    for message in request.asked.messages:
        if len(said := text_of(message)) > 20:
            text = text.replace(" ".join(json.dumps(said, ensure_ascii=False)[1:-1].split()), "")
    return text.lower()


def _require_same_weights(replicas: list[Connection], model: str) -> None:
    """A served name is only an alias. vLLM also lists the repository or folder that it has loaded, as `root`."""
    roots = {}
    for replica in replicas:
        for api in replica.apis:
            with suppress(ServerFault, LookupError, TypeError, StopIteration):
                cards = replica.send(route(api, "models"))["data"]
                roots[replica.api] = str(next(card["root"] for card in cards if card["id"] == model))
    if len({root.rstrip("/").rpartition("/")[2].lower() for root in roots.values()}) > 1:
        named = " and ".join(f"{url} serves {root}" for url, root in roots.items())
        raise InputError(f"under the name {model}, {named}: give each a run of its own")
    if silent := [replica.api for replica in replicas if replica.api not in roots]:
        log.warning(
            "%s did not say which weights serve %s, so they are taken to be the same", " and ".join(silent), model
        )


BACKEND = Backend("endpoint", frozenset({Capability.REPLIES}), chat=ChatClient)
