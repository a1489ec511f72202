"""Read the replies of an audit of release 0.2 again, whose stored values came from a reader that guessed."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import polars as pl

from evaluator.engines.conversation import Conversation, Reply, split_thought
from evaluator.engines.servers.replies import stored_reply
from evaluator.hashing import digest
from evaluator.runs.manifest import Manifest
from evaluator.scoring.graders.decisions import Decisions, read_table
from evaluator.settings import REPLIES


class Rereader:
    """It asks nothing and changes no file."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.path, self.system = folder / REPLIES, manifest.get("system")
        answers = manifest["settings"].get("answers") or ()
        self.options = () if answers == ["number"] else tuple(answers)

    @staticmethod
    def is_due(answers: pl.DataFrame) -> bool:
        """Decisions from a user's file have the prompt that was `asked`, and are not ours to read."""
        columns = set(answers.columns)
        return {"source", "reply"} <= columns and not columns & {"reason", "asked"} and bool(answers["reply"].count())

    def read(self, answers: pl.DataFrame, model: str, prompts: Sequence[str], preamble: str) -> pl.DataFrame:
        """The file of replies tells how each one ended. A local model has none, so its texts stand alone."""
        rows, samples = [], pl.int_range(pl.len()).over("item").alias("sample")
        for item, text, sample in answers.select("item", "reply", samples).rows():
            asked = Conversation.of(prompts[item]).instructed(self.system, preamble)
            reply = self._stored.get(digest([model, asked.messages, sample, text]), Reply(text))
            said = split_thought(reply.text)[0] or reply.refusal or ""
            rows.append(Decisions().decided(reply, self.options) | {"reply": said})
        return pl.DataFrame([answers["item"], *read_table(rows)])

    @cached_property
    def _stored(self) -> dict[str, Reply]:
        found = {}
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError):
                    record = json.loads(line)
                    reply = stored_reply(record)
                    text = reply.text or reply.refusal or ""
                    found[digest([record["model"], record["messages"], record["sample"], text])] = reply
        return found
