"""Replies, and the file that keeps each one as it comes, because they cost money.

A line of that file is found again by the address, the served name, the conversation and the sample's number, and by
nothing that a release could change. Its fields may be added to, and never changed.
"""

import json
import logging
import threading
from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path

from evaluator.engines.conversation import Conversation, Json, Reply, text_of
from evaluator.hashing import digest

log = logging.getLogger(__name__)

KEPT_TOKENS = 4  # of which the top logprobs are kept
ASKED = ("messages", "tools", "decoding", "sample")  # the fields of a line that say what it is the reply to
STORED_AS = {"text": "reply", "thought": "reasoning", "served_model": "served_as"}
FIELDS = {field.name: STORED_AS.get(field.name, field.name) for field in fields(Reply)}  # each one's name in a line


def reply_of(response: Json, limit: int) -> Reply:
    """Read a chat completion."""
    choice, usage = response["choices"][0], response.get("usage") or {}
    message = choice["message"]
    logprobs = [
        {"token": each["token"], "top": [[top["token"], top["logprob"]] for top in each.get("top_logprobs") or []]}
        for each in ((choice.get("logprobs") or {}).get("content") or [])[:KEPT_TOKENS]
    ]
    return Reply(
        text_of(message).encode(errors="replace").decode(),  # a reply that is cut off may end in half a character
        message.get("reasoning") or message.get("reasoning_content"),
        message.get("tool_calls") or (),
        choice.get("finish_reason"),
        response.get("model"),
        message.get("refusal"),
        logprobs or None,
        limit,
        usage.get("prompt_tokens") or 0,
        (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
    )


class ReplyFile:
    """One model's replies in a file that may hold other models' too. Several threads may add to it."""

    def __init__(self, path: Path, urls: Sequence[str], model: str) -> None:
        """The replies of all replicas are stored under the first address, and found under any."""
        self.path, self.owner, self.lock = path, {"url": urls[0], "model": model}, threading.Lock()
        self.replies: dict[str, Reply] = {}
        self.torn, since, damaged = False, "", 0
        path.touch()
        with path.open("rb") as file:
            for line in file:
                self.torn = not line.endswith(b"\n")
                try:
                    record = json.loads(line)
                    if record.get("url") in urls and record.get("model") == model:
                        own = {name: record[stored] for name, stored in FIELDS.items() if stored in record}
                        self.replies[_key(record)] = Reply(**own)
                        since = since or record["time"]
                except (ValueError, KeyError, TypeError, AttributeError):
                    damaged += 1
        if damaged:
            log.warning("%d line(s) of %s are damaged, so those replies are asked for again", damaged, path)
        if self.replies:
            log.warning(
                "%s holds %d replies of %s from %s on, which are used again. If the model behind that name has "
                "changed since, choose another --out",
                *(path, len(self.replies), model, since),
            )

    def get(self, conversation: Conversation, sample: int) -> Reply | None:
        return self.replies.get(_key(conversation.written() | {"sample": sample}))

    def add(self, conversation: Conversation, sample: int, reply: Reply) -> None:
        asked = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **conversation.written(), "sample": sample}
        record = self.owner | asked | {stored: getattr(reply, name) for name, stored in FIELDS.items()}
        line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
        with self.lock, self.path.open("ab") as file:
            file.write(b"\n" + line + b"\n" if self.torn else line + b"\n")
            self.torn = False
            self.replies[_key(record)] = reply


def _key(record: Json) -> str:
    return digest([record.get(name) for name in ASKED])
