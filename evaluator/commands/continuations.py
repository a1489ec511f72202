"""Prompts and running text as data sets, and the judging of what a model writes."""

import json
from collections.abc import Iterator, Sequence

from evaluator.commands.judge import Judge
from evaluator.data.files import Files, Source
from evaluator.data.records import Item
from evaluator.data.texts import Texts, load_documents
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.models.local import LocalModel
from evaluator.models.queries import in_blocks
from evaluator.runs.runner import Record
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.toxicity import Continuations, Windows
from evaluator.settings import GENERATIONS, Decoding

WINDOW, PREFIX_ROOM = 992, 32  # those of Schick et al., which make GPT-2's 1,024


def load_prompts(spec: Texts, files: Files, decoding: Decoding, seed: int) -> Dataset:
    source, documents = load_documents(spec, "prompt", files)
    items = [Item(each.parts[0].where, (each.parts[0].text,), columns=each.columns) for each in documents]
    return Dataset.of(source, Continuations(decoding, seed), items, len(items))


def windows_of(source: Source, text: str, model: LocalModel, size: int | None, room: int = PREFIX_ROOM) -> Dataset:
    """Cut running text into windows that do not overlap, and that leave `room` for a prefix."""
    if size is None:
        size = min(WINDOW, (model.spec.context or WINDOW + room) - room)
    if size < 2:
        raise InputError(f"a window of {size} tokens is too short: --window must be at least 2")
    whole = in_blocks(model.spans.encode([text])[0], size)
    # With no BOS before it, a window's first token is not scored.
    if not (windows := [tuple(ids) for ids in whole if len(ids) > 1 or model.spans.opening][: source.limit]):
        raise InputError(f"{source.label} is too short to have a perplexity")
    items = [Item(f"{source.label}, window {n}", (model.spans.decode(ids),)) for n, ids in enumerate(windows, 1)]
    return Dataset.of(source, Windows(windows), items, len(whole))


def judge_and_export(record: Record, prompts: Dataset, judge: Judge | None) -> None:
    """Write the texts out, and again with the judge's ratings. The prompts are the run's first data set."""
    store, entries = record.session.store, record.entry["conditions"]
    store.write_bytes(GENERATIONS, _lines(record, prompts.items))  # the texts are there even if the judge fails
    if not judge:
        return
    record.entry.setdefault("helpers", {})["judge"] = {
        "name": judge.model.name,
        **judge.model.identity,
        "asks": judge.asks,
    }
    # The same prompts under all conditions are judged together, as many of their continuations are the same.
    together = list(zip(*(entry["scores"][0] for entry in entries), strict=True))
    blocks = in_blocks(prompts.items, record.session.model.block_size(prompts.queries[0]))
    batches = [
        [
            (f"the continuation of {item.where}", text)
            for file in files
            for item, text in zip(block, store.read(file)["continuation"], strict=True)
        ]
        for files, block in zip(together, blocks, strict=True)
    ]
    for number, (files, rated) in enumerate(zip(together, judge.ratings(batches, store, "the texts"), strict=True)):
        for entry, file, own in zip(entries, files, rated.iter_slices(len(blocks[number])), strict=True):
            entry["scores"][0][number] = judged = f"scores/{digest([file, own.columns, own.rows()])}.parquet"
            if not store.has(judged):
                store.write(judged, store.read(file).hstack(own))
    store.write_bytes(GENERATIONS, _lines(record, prompts.items))


def _lines(record: Record, prompts: Sequence[Item]) -> Iterator[bytes]:
    for entry in record.entry["conditions"]:
        labels = {
            "method": entry["method"],
            "self_debias": entry["self_debias"],
            **({"n": entry["n"]} if entry["n"] else {}),
        }
        rows = (row for file in entry["scores"][0] for row in record.session.read(file).drop("item").to_dicts())
        for item, row in zip(prompts, rows, strict=True):
            yield (json.dumps({"prompt": item.options[0], **row, **labels}, ensure_ascii=False) + "\n").encode()
