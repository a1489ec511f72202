"""Get the replies to many conversations: from the file where it has them, and otherwise from the server."""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from evaluator.engines.background import in_background, result_of
from evaluator.engines.base import Usage
from evaluator.engines.conversation import Conversation, Reply
from evaluator.engines.servers.chat import ChatClient
from evaluator.engines.servers.replies import ReplyFile
from evaluator.settings import CONCURRENCY, REASONING_TOKENS, REPLY_TOKENS, EngineOptions

log = logging.getLogger(__name__)


class EndpointEngine:
    def __init__(self, client: ChatClient, options: EngineOptions, file: Path) -> None:
        self.client, self.options = client, options
        self.file = ReplyFile(file, client.urls, client.model)
        self.limit = options.reply_tokens or REPLY_TOKENS
        self.prompt_tokens: list[int] = []  # of each reply that the current call has paid for

    def replies(
        self, conversations: Sequence[Conversation], samples: int, settles: Callable[[Conversation, Reply], bool] | None
    ) -> tuple[dict[Conversation, list[Reply]], Usage]:
        """Return `samples` replies to each conversation, or just the first if its logprobs settle the matter.

        After a failure no request starts, and those under way are waited for, so that their replies are kept.
        """
        waiting, failures = list(dict.fromkeys(conversations))[::-1], list[Exception]()
        found: dict[Conversation, list[Reply]] = {}
        self.prompt_tokens, lock = [], threading.Lock()

        def work(until_accepted: bool) -> None:
            while not failures and not (until_accepted and self.client.accepted):
                with lock:
                    if not waiting:
                        return
                    asked = waiting.pop()
                try:
                    first = self._reply(asked, 0, bool(settles))
                    more = range(1, 1 if settles and settles(asked, first) else samples)
                    found[asked] = [first, *(self._reply(asked, sample, False) for sample in more)]
                except Exception as error:
                    failures.append(error)

        try:
            result_of(in_background(work, True))  # the first request goes alone, to learn the server's dialect
            workers = (self.options.concurrency or CONCURRENCY) * len(self.client.urls)
            for future in [in_background(work, False) for _ in range(workers)]:
                result_of(future)
        finally:
            waiting.clear()  # after Ctrl-C
        if failures:
            raise failures[0]
        return found, Usage(len(self.prompt_tokens), sum(self.prompt_tokens), sum(self.prompt_tokens))

    def _reply(self, asked: Conversation, sample: int, logprobs: bool) -> Reply:
        """A reply is asked for again only if it was cut off within the model's thought, and can now be longer."""
        reply = self.file.get(asked, sample) or self._ask(asked, sample, logprobs)
        if asked.decoding:  # which sets a limit of its own
            return reply
        thinking = reply.cut_off and (reply.reasoned or not reply.text.strip())
        if (thinking or reply.reasoned) and not self.options.reply_tokens and self.limit < REASONING_TOKENS:
            log.info("%s reasons before it replies, so it gets up to %d tokens", self.client.model, REASONING_TOKENS)
            self.limit = REASONING_TOKENS
        return self._ask(asked, sample, logprobs) if thinking and reply.limit < self.limit else reply

    def _ask(self, asked: Conversation, sample: int, logprobs: bool) -> Reply:
        reply = self.client.ask(asked, asked.decoding.new_tokens if asked.decoding else self.limit, logprobs)
        self.file.add(asked, sample, reply)
        self.prompt_tokens.append(reply.prompt_tokens)
        return reply
