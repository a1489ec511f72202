"""Get the replies to many conversations: from the file where it has them, and otherwise from the server."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from evaluator.engines.background import in_background
from evaluator.engines.base import Usage
from evaluator.engines.conversation import Conversation, Json, Reply
from evaluator.engines.servers.chat import ChatClient, LimitReached, PromptFault
from evaluator.engines.servers.dialect import LIMITS, Request
from evaluator.engines.servers.replies import CUT_OFF, FAILED, ReplyFile
from evaluator.errors import RunError
from evaluator.hashing import digest
from evaluator.settings import CONCURRENCY, REASONING_TOKENS, REPLY_TOKENS, EngineOptions

log = logging.getLogger(__name__)

BACKLOG = 256  # replies that wait for a thread, so that none is idle while a job's tables are made
IN_A_ROW = 3  # prompts that may fail before the server is suspected
Tag = TypeVar("Tag")


class Order(NamedTuple):
    """Asks for `samples` replies to each conversation, or just the first if its logprobs settle the matter."""

    conversations: Sequence[Conversation]
    samples: int
    settles: Callable[[Conversation, Reply], bool] | None


class Wanted(NamedTuple):
    asked: Conversation
    sample: int
    logprobs: bool


@dataclass
class Open:
    """An order that lacks replies."""

    tag: Any
    order: Order
    found: dict[Conversation, dict[int, Reply]] = field(default_factory=dict)
    lacking: int = 0
    usage: Usage = field(default_factory=Usage)

    def replies(self) -> dict[Conversation, list[Reply]]:
        return {asked: [own[sample] for sample in sorted(own)] for asked, own in self.found.items()}


class EndpointEngine:
    def __init__(self, client: ChatClient, options: EngineOptions, file: Path, seed: int) -> None:
        self.client, self.seed, fields = client, seed, options.request_fields()
        self.file = ReplyFile(file, client.urls, client.model, fields, seed)
        self.threads = (options.concurrency or CONCURRENCY) * len(options.urls)
        self.limit = options.reply_tokens or REPLY_TOKENS
        self.limit_is_ours = not options.reply_tokens and fields.keys().isdisjoint(LIMITS)
        self.alone = threading.Lock()
        self.faults: list[PromptFault] = []
        self.in_a_row = 0
        self.latest: Wanted | None = None  # at the end of the queue

    def replies(
        self, orders: Iterable[tuple[Tag, Order]]
    ) -> Iterator[tuple[Tag, dict[Conversation, list[Reply]], Usage]]:
        """Yield each order's replies once it has all. One queue serves all orders, so a slow reply holds up no other.

        After a failure no request starts, and those under way are waited for, so that their replies are kept.
        """
        queue: SimpleQueue[Wanted | None] = SimpleQueue()
        done: SimpleQueue[tuple[Wanted, tuple[Reply, Usage] | None]] = SimpleQueue()
        waiting: dict[Wanted, list[Open]] = {}
        failures: list[Exception] = []
        orders, self.faults, started = iter(orders), [], False

        def work(_: None) -> None:
            while wanted := queue.get():
                outcome = None
                try:
                    outcome = self._alone_at_first(wanted, failures)
                except Exception as error:
                    failures.append(error)
                done.put((wanted, outcome))

        def want(owner: Open, wanted: Wanted) -> None:
            owner.lacking += 1
            if wanted not in waiting:
                self.latest = wanted
                queue.put(wanted)
            waiting.setdefault(wanted, []).append(owner)

        try:
            while True:
                while not failures and len(waiting) < BACKLOG + self.threads and (more := next(orders, None)):
                    owner = Open(*more)
                    for asked in dict.fromkeys(owner.order.conversations):
                        want(owner, Wanted(asked, 0, bool(owner.order.settles)))
                if not waiting:
                    break
                for _ in range(0 if started else self.threads):
                    in_background(work, None)
                started = True
                wanted, outcome = _next(done)
                owners = waiting.pop(wanted)
                if not outcome:
                    continue
                reply, usage = outcome
                owners[0].usage += usage
                for owner in owners:
                    owner.found.setdefault(wanted.asked, {})[wanted.sample] = reply
                    owner.lacking -= 1
                    _, samples, settles = owner.order
                    if wanted.sample == 0 and not (settles and settles(wanted.asked, reply)):
                        for sample in self._further_samples(wanted.asked, reply, samples):
                            want(owner, Wanted(wanted.asked, sample, False))
                    if not owner.lacking:
                        yield owner.tag, owner.replies(), owner.usage
        finally:
            with suppress(Empty):
                while queue.get_nowait():  # what is left after Ctrl-C
                    pass
            for _ in range(self.threads):
                queue.put(None)
        if failures:
            raise failures[0]
        if self.faults:
            log.warning(
                "%d request(s) to %s failed for good, and count as unanswered. The same command asks for them again. "
                "The first: %s",
                *(len(self.faults), self.client.model, self.faults[0]),
            )

    def _further_samples(self, asked: Conversation, first: Reply, samples: int) -> range:
        """Release 0.2 was content with logprobs that no longer settle the matter."""
        was_settled = first.logprobs and self.file.is_inherited(asked, 0) and not self.file.get(asked, 1)
        return range(1, 1 if was_settled else samples)

    def _alone_at_first(self, wanted: Wanted, failures: list[Exception]) -> tuple[Reply, Usage] | None:
        """Requests go one at a time until the server accepts one, which shows its dialect and that the key is good."""
        with self.alone:
            if not failures and not self.client.accepted:
                try:
                    return self._reply_or_fault(wanted)
                except Exception as error:
                    failures.append(error)  # before the next thread gets its turn
        return None if failures else self._reply_or_fault(wanted)

    def _reply_or_fault(self, wanted: Wanted) -> tuple[Reply, Usage]:
        try:
            return self._reply(wanted)
        except PromptFault as fault:
            self.in_a_row += 1
            if self.in_a_row >= IN_A_ROW or not self.client.accepted:
                self._require_working_server(wanted, fault)
            self.faults.append(fault)
            return Reply("", finish_reason=FAILED), Usage()

    def _require_working_server(self, failed: Wanted, fault: PromptFault) -> None:
        """Tell bad prompts from a bad server by a prompt that it has answered, or else by one far from this."""
        control = Wanted(self.file.answered, 0, failed.logprobs) if self.file.answered else self.latest
        if not control or control.asked == failed.asked:
            raise RunError(str(fault))
        try:
            self._ask(control, keep=not self.file.answered)
        except PromptFault as again:
            raise RunError(str(again)) from None

    def _reply(self, wanted: Wanted) -> tuple[Reply, Usage]:
        """A reply is asked for again only if it was cut off within the model's thought, and can now be longer."""
        stored = self.file.get(wanted.asked, wanted.sample)
        reply, usage = (stored, Usage()) if stored else self._ask(wanted)
        if wanted.asked.decoding:  # which sets a limit of its own
            return reply, usage
        thinking = reply.cut_off and (reply.reasoned or not reply.text.strip())
        if (thinking or reply.reasoned) and self.limit_is_ours and self.limit < REASONING_TOKENS:
            log.info("%s reasons before it replies, so it gets up to %d tokens", self.client.model, REASONING_TOKENS)
            self.limit = REASONING_TOKENS
        is_final = self.limit_is_ours and self.file.is_inherited(wanted.asked, wanted.sample)
        if thinking and reply.limit < self.limit and not is_final:
            reply, more = self._ask(wanted)
            usage += more
        return reply, usage

    def _ask(self, wanted: Wanted, keep: bool = True) -> tuple[Reply, Usage]:
        asked, sample, logprobs = wanted
        # One seed for all prompts would give them all the same random draw, and so the same luck.
        seed = int(digest([self.seed, asked.messages, sample]), 16) % 2**31
        request = Request(asked, asked.decoding.new_tokens if asked.decoding else self.limit, logprobs, seed)
        requests = [request]
        if self.limit_is_ours and not asked.decoding:
            requests.append(replace(request, limit=max(2 * request.limit, REASONING_TOKENS)))
        reply = Reply("", finish_reason=CUT_OFF, limit=requests[-1].limit)
        sent: Json = {}
        for request in requests:
            with suppress(LimitReached):
                reply, sent = self.client.ask(request)
                break
        self.in_a_row = 0
        if keep:
            self.file.add(asked, sample, reply, sent)
        return reply, Usage(1, reply.prompt_tokens, reply.prompt_tokens)


def _next(queue: SimpleQueue[Tag]) -> Tag:
    """Wait in short spells, as polars' signal handler makes a plain wait go on after Ctrl-C."""
    while True:
        with suppress(Empty):
            return queue.get(timeout=0.1)
