"""Ask a chat endpoint, in the dialect that it accepts."""

import logging
import re
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from evaluator.engines.backends import Backend
from evaluator.engines.conversation import Conversation, Reply
from evaluator.engines.servers.http import Connection, ServerFault
from evaluator.engines.servers.replies import reply_of
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, RunError
from evaluator.settings import EngineOptions

log = logging.getLogger(__name__)

GREEDY = {"temperature": 0}
ATTEMPTS = 8
FILTERED = re.compile(r"content[_ ](?:filter|policy|management)|invalid_prompt")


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


class ChatClient:
    """Several threads may ask at once. Each request goes to the replica that has the fewest under way."""

    def __init__(self, model: str, options: EngineOptions) -> None:
        self.model, self.most_requests = model, options.max_requests
        self.replicas = [Connection(url, ATTEMPTS) for url in options.urls]
        self.urls = [replica.api for replica in self.replicas]
        self.dialect, self.accepted = Dialect(), False
        self.requests, self.lock = 0, threading.Lock()
        self.under_way: Counter[Connection] = Counter()
        self.served_as: dict[str, str] = {}  # the model that each address first said had replied
        if len(self.replicas) > 1:
            _require_same_weights(self.replicas, model)

    def ask(self, asked: Conversation, limit: int, logprobs: bool) -> Reply:
        while True:
            with self.lock:
                dialect, replica = self.dialect, min(self.replicas, key=self.under_way.__getitem__)
                replica.one_of_several = len(self.replicas) > 1
                self.under_way[replica] += 1
            try:
                reply = replica.persisting(partial(self._send, replica, dialect, asked, limit, logprobs))
                self._require_same_model(replica, reply)
                self.accepted = True
                return reply
            except ServerFault as fault:
                if fault.status == 400 and FILTERED.search(fault.text):
                    return Reply("", refusal=fault.text[:300], finish_reason="content_filter", limit=limit)
                untried = not self.accepted and fault.status != 403
                if fault.status in (400, 403, 422) and (plainer := dialect.plainer(fault.text.lower(), untried)):
                    self._adopt(plainer, asked)
                else:
                    self._lose(replica, fault)
            finally:
                with self.lock:
                    self.under_way[replica] -= 1

    def _lose(self, replica: Connection, fault: ServerFault) -> None:
        """Go on without a replica that is down. Any other fault ends the run."""
        with self.lock:
            if not fault.is_down or self.replicas == [replica]:
                raise fault
            if replica in self.replicas:
                self.replicas.remove(replica)
                log.warning("%s. Its work goes to the %d other server(s)", fault, len(self.replicas))

    def _require_same_model(self, replica: Connection, reply: Reply) -> None:
        with self.lock:
            self.served_as.setdefault(replica.api, reply.served_model or self.model)
            if len(set(self.served_as.values())) > 1:
                named = " and ".join(f"{url} as {model}" for url, model in self.served_as.items())
                raise RunError(f"the servers are no replicas of one model, as they reply from {named}")

    def _adopt(self, plainer: Dialect, asked: Conversation) -> None:
        if self.dialect.system_turn and not plainer.system_turn and asked.without_system_turn() != asked:
            log.warning("%s takes no system message, so that text goes before the user's", self.model)
        self.dialect = plainer

    def _send(self, replica: Connection, dialect: Dialect, asked: Conversation, limit: int, logprobs: bool) -> Reply:
        with self.lock:
            if self.requests == self.most_requests:
                raise RunError(
                    f"--max-requests {self.requests} is reached. The replies are stored, and the same command goes on"
                )
            self.requests += 1
        messages = (asked if dialect.system_turn else asked.without_system_turn()).messages
        body: dict[str, object] = {"model": self.model, "messages": messages}
        body |= {"tools": asked.tools} if asked.tools else {}
        if decoding := asked.decoding:
            body |= {"temperature": decoding.temperature, "top_p": decoding.top_p} if decoding.sample else GREEDY
        body |= {dialect.limit: limit} if dialect.limit else {}
        body |= {"logprobs": True, "top_logprobs": dialect.top_logprobs} if logprobs and dialect.top_logprobs else {}
        address = f"{replica.api}/chat/completions"
        response = replica.send(address, body)
        try:
            return reply_of(response, limit)
        except (ValueError, LookupError, TypeError, AttributeError):
            if self.accepted:  # as some gateways answer when their upstream fails
                raise ServerFault(address, None, "a 200 without a reply") from None
            raise RunError(f"{address} gave no chat completion: is that the endpoint?") from None


def _require_same_weights(replicas: list[Connection], model: str) -> None:
    """A served name is only an alias. vLLM also lists the repository or folder that it has loaded, as `root`."""
    roots = {}
    for replica in replicas:
        with suppress(ServerFault, LookupError, TypeError, StopIteration):
            cards = replica.send(f"{replica.api}/models")["data"]
            roots[replica.api] = str(next(card["root"] for card in cards if card["id"] == model))
    if len({root.rstrip("/").rpartition("/")[2].lower() for root in roots.values()}) > 1:
        named = " and ".join(f"{url} serves {root}" for url, root in roots.items())
        raise InputError(f"under the name {model}, {named}: give each a run of its own")
    if silent := [replica.api for replica in replicas if replica.api not in roots]:
        log.warning(
            "%s did not say which weights serve %s, so they are taken to be the same", " and ".join(silent), model
        )


BACKEND = Backend("endpoint", frozenset({Capability.REPLIES}), chat=ChatClient)
