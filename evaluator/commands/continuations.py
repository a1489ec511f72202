"""Prompts and running text as data sets, and the judging of what a model writes."""

import json
from collections.abc import Iterator, Sequence

from evaluator.commands.judge import Judge
from evaluator.data.records import Item
from evaluator.hashing import digest
from evaluator.models.queries import in_blocks
from evaluator.runs.record import Record
from evaluator.scoring.suites.base import Dataset
from evaluator.settings import GENERATIONS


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
