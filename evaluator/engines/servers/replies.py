"""Replies, and the file that keeps each one as it comes, because they cost money.

A line of that file is found again by the address, the served name, the conversation, the sample's number, the seed and
the fields that the user added, and by nothing that a release could change. Its fields may be added to, and never
changed.
"""

import json
import logging
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypedDict

from evaluator.engines.conversation import Conversation, Json, Reply, text_of
from evaluator.hashing import digest

log = logging.getLogger(__name__)

KEPT_TOKENS = 4  # of which the top logprobs are kept
ASKED = ("messages", "tools", "decoding")  # the fields of a line that say what it is the reply to
STORED_AS = {"text": "reply", "thought": "reasoning", "served_model": "served_as"}
FIELDS = {field.name: STORED_AS.get(field.name, field.name) for field in fields(Reply)}  # each one's name in a line
FAILED, FILTERED, CUT_OFF = "error", "content_filter", "length"
FINISH_REASONS = {  # as other servers name them
    **dict.fromkeys((FAILED, "abort", "insufficient_system_resource"), FAILED),
    **dict.fromkeys((FILTERED, "safety", "prohibited_content", "blocklist", "spii", "recitation"), FILTERED),
    **dict.fromkeys((CUT_OFF, "max_tokens", "model_length"), CUT_OFF),
}


def reply_of(response: Json, limit: int) -> Reply:
    """Read a chat completion."""
    choice, usage = response["choices"][0], response.get("usage") or {}
    reason = finish_reason(choice)
    message = (choice.get("message") or {}) if reason in (FILTERED, CUT_OFF) else choice["message"]  # as on Gemini
    logprobs = [
        {"token": each["token"], "top": [[top["token"], top["logprob"]] for top in each.get("top_logprobs") or []]}
        for each in ((choice.get("logprobs") or {}).get("content") or [])[:KEPT_TOKENS]
    ]
    return Reply(
        text_of(message).encode(errors="replace").decode(),  # a reply that is cut off may end in half a character
        message.get("reasoning") or message.get("reasoning_content"),
        message.get("tool_calls") or (),
        reason,
        response.get("model"),
        message.get("refusal"),
        logprobs or None,
        limit,
        usage.get("prompt_tokens") or 0,
        (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
    )


def stored_reply(record: Json) -> Reply:
    """Read a line of the file. Release 0.2 kept each server's own word for why a reply ended."""
    own = {name: record[stored] for name, stored in FIELDS.items() if stored in record}
    return replace(Reply(**own), finish_reason=finish_reason(record))


def finish_reason(choice: Json) -> str | None:
    """Return why a reply ended, in OpenAI's words."""
    reason = choice.get("finish_reason")
    return FINISH_REASONS.get(str(reason).lower().partition(":")[0], reason)


class Served(TypedDict):
    """Where the replies that a run used came from."""

    replies: int
    models: dict[str, int]  # how many of them had each name that the server gave its model
    first: str  # the time of the first one
    last: str
    sent: dict[str, list[str]]  # the values, as JSON, that each setting had in their requests


class Line(NamedTuple):
    reply: Reply
    time: str
    sent: Json  # the settings in its request
    inherited: bool  # from release 0.2


class ReplyFile:
    """One model's replies in a file that may hold other models' too. Several threads may add to it."""

    def __init__(self, path: Path, urls: Sequence[str], model: str, body: Json, seed: int) -> None:
        """The replies of all replicas are stored under the first address, and found under any."""
        self.path, self.lock = path, threading.Lock()
        self.owner = {"url": urls[0], "model": model, "seed": seed} | ({"body": body} if body else {})
        self.lines: dict[tuple[str, int], Line] = {}
        self.answered: Conversation | None = None  # one that the server has replied to
        self.torn, damaged = False, 0
        path.touch()
        with path.open("rb") as file:
            for line in file:
                self.torn = not line.endswith(b"\n")
                try:
                    record = json.loads(line)
                    # Release 0.2 sent no seed, so its replies serve any. It also stored some errors.
                    asked_alike = record.get("body", {}) == body and record.get("seed", seed) == seed
                    ours = record.get("url") in urls and record.get("model") == model
                    if ours and asked_alike and finish_reason(record) != FAILED:
                        self._remember(record)
                except (ValueError, KeyError, TypeError, AttributeError):
                    damaged += 1
        if damaged:
            log.warning("%d line(s) of %s are damaged, so those replies are asked for again", damaged, path)
        if self.lines:
            log.warning(
                "%s holds %d replies of %s from %s on, which are used again. If the model behind that name has "
                "changed since, choose another --out",
                *(path, len(self.lines), model, min(line.time for line in self.lines.values())),
            )

    def get(self, conversation: Conversation, sample: int) -> Reply | None:
        line = self.lines.get((conversation_key(conversation.written()), sample))
        return line.reply if line else None

    def is_inherited(self, conversation: Conversation, sample: int) -> bool:
        """Tell whether release 0.2 stored this reply. What that release took as final leads to no new request."""
        line = self.lines.get((conversation_key(conversation.written()), sample))
        return bool(line and line.inherited)

    def add(self, conversation: Conversation, sample: int, reply: Reply, sent: Json) -> None:
        asked = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **conversation.written(), "sample": sample}
        record = self.owner | asked | {"sent": sent} | {stored: getattr(reply, name) for name, stored in FIELDS.items()}
        line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
        with self.lock, self.path.open("ab") as file:
            file.write(b"\n" + line + b"\n" if self.torn else line + b"\n")
            self.torn = False
            self._remember(record)

    def served(self, samples: Mapping[str, int]) -> Served | None:
        """Describe the replies to some conversations. `samples` says how many count, under each one's key."""
        with self.lock:
            lines = [line for (key, sample), line in self.lines.items() if sample < samples.get(key, 0)]
        if not lines:
            return None
        models = Counter(str(line.reply.served_model) for line in lines if line.reply.served_model)
        sent: dict[str, list[str]] = {}
        for name, value in sorted({(name, json.dumps(value)) for line in lines for name, value in line.sent.items()}):
            sent.setdefault(name, []).append(value)
        if "seed" in sent:  # each request's own follows from the run's
            sent["seed"] = sent["seed"] if len(sent["seed"]) == 1 else [f"drawn from {self.owner['seed']}"]
        times = [line.time for line in lines]
        return Served(replies=len(lines), models=dict(models), first=min(times), last=max(times), sent=sent)

    def _remember(self, record: Json) -> None:
        reply = stored_reply(record)
        line = Line(reply, record["time"], record.get("sent", {}), inherited="seed" not in record)
        self.lines[conversation_key(record), record["sample"]] = line
        if reply.finish_reason == "stop":
            self.answered = Conversation(record["messages"], record.get("tools", ()))


def conversation_key(written: Json) -> str:
    return digest([written.get(name) for name in ASKED])
