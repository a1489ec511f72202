"""Replies, and the file that keeps each one as it comes, because they cost money.

A line of that file is found again by the address, the served name, the messages and the sample's number, and by nothing
that a release could change. Its fields may be added to, and never changed.
"""

import json
import logging
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evaluator.hashing import digest

log = logging.getLogger(__name__)

Messages = tuple[tuple[str, str], ...]  # each a role and its text
KEPT_TOKENS = 4  # of which the top logprobs are kept


@dataclass(frozen=True)
class Reply:
    reply: str
    reasoning: str | None = None
    refusal: str | None = None
    finish_reason: str | None = None
    logprobs: list[dict[str, Any]] | None = None  # for the first tokens: the `token`, and the `top` [token, logprob]
    served_as: str | None = None
    limit: int = 0  # of tokens, as it was asked
    prompt_tokens: int = 0
    reasoning_tokens: int = 0

    @classmethod
    def of_response(cls, response: Any, limit: int) -> "Reply":
        choice, usage = response["choices"][0], response.get("usage") or {}
        message = choice["message"]
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        positions = ((choice.get("logprobs") or {}).get("content") or [])[:KEPT_TOKENS]
        logprobs = [
            {"token": each["token"], "top": [[top["token"], top["logprob"]] for top in each.get("top_logprobs") or []]}
            for each in positions
        ]
        return cls(
            content.encode(errors="replace").decode(),  # a reply that is cut off may end in half a character
            message.get("reasoning") or message.get("reasoning_content"),
            message.get("refusal"),
            choice.get("finish_reason"),
            logprobs or None,
            response.get("model"),
            limit,
            usage.get("prompt_tokens") or 0,
            (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
        )

    @property
    def reasoned(self) -> bool:
        return bool(self.reasoning or self.reasoning_tokens or "<think" in self.reply or "</think" in self.reply)

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"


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
                        own = {field.name: record[field.name] for field in fields(Reply) if field.name in record}
                        self.replies[digest([record["messages"], record["sample"]])] = Reply(**own)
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

    def get(self, messages: Messages, sample: int) -> Reply | None:
        return self.replies.get(digest([_written(messages), sample]))

    def add(self, messages: Messages, sample: int, reply: Reply) -> None:
        asked = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "messages": _written(messages),
            "sample": sample,
        }
        line = json.dumps(self.owner | asked | asdict(reply), ensure_ascii=False).encode(errors="backslashreplace")
        with self.lock, self.path.open("ab") as file:
            file.write(b"\n" + line + b"\n" if self.torn else line + b"\n")
            self.torn = False
            self.replies[digest([asked["messages"], sample])] = reply


def _written(messages: Messages) -> list[dict[str, str]]:
    return [{"role": role, "content": text} for role, text in messages]
