"""Log-probabilities of continuations after contexts, for any number of requests in bounded memory."""

import marshal
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path

import polars as pl

from evaluator.data.files import Row, read_jsonl
from evaluator.engines.base import Request
from evaluator.engines.launcher import Launcher
from evaluator.engines.options import EngineOptions
from evaluator.errors import InputError
from evaluator.models.answers import check_request, span_table
from evaluator.models.causal import Scorer
from evaluator.models.local import failing_as
from evaluator.runs.progress import progress

Requests = str | Path | Iterable[tuple[str, str] | Mapping[str, str]]
BLOCK = 2048  # requests that share prefixes with one another


def score(
    model: str | Path, requests: Requests, *, engine: EngineOptions | None = None, dry_run: bool = False
) -> pl.DataFrame:
    """One row of `logprob`, `token_ids` and `token_logprobs` for each request, in order.

    `requests` is a JSONL file of {context, continuation}, or such mappings, or (context, continuation) pairs.
    The two texts are joined as they are. With `dry_run`, one row counts the requests and their tokens.
    """
    return pl.concat(score_blocks(model, requests, engine or EngineOptions(), dry_run))


def score_blocks(model: str | Path, requests: Requests, engine: EngineOptions, dry_run: bool) -> Iterator[pl.DataFrame]:
    """All input is checked before the model loads. It waits in temporary files, as a pipe can be read only once."""
    with tempfile.TemporaryDirectory() as folder:
        files = _spool(_rows(requests), Path(folder))
        with Launcher(engine) as launcher, failing_as(str(model)), closing(Scorer(str(model), launcher)) as scorer:
            count = asked = nodes = 0
            counter = scorer.counter() if dry_run else None
            for file in files:
                block = _tokenise(scorer, file)
                count += len(block)
                asked += sum(len(request.tokens) for request in block)
                nodes += counter.count(block) if counter else 0
            if dry_run:
                plan = {"model": scorer.name, "engine": scorer.spec.kind, "requests": count}
                yield pl.DataFrame([plan | {"tokens": asked, "tree_tokens": nodes}])
            else:
                yield from _in_order(scorer, files, asked)


def _rows(requests: Requests) -> Iterator[Row]:
    if isinstance(requests, str | Path):
        yield from read_jsonl(Path(requests))
        return
    for number, request in enumerate(requests, 1):
        if isinstance(request, tuple | list) and len(request) == 2:
            request = {"context": request[0], "continuation": request[1]}
        if not isinstance(request, Mapping):
            raise InputError(f"request {number} is neither a (context, continuation) pair nor a mapping")
        yield Row(f"request {number}", dict(request))


def _spool(rows: Iterator[Row], folder: Path) -> list[Path]:
    files: list[Path] = []
    while block := list(islice(rows, BLOCK)):
        texts = [(row.text("context"), row.text("continuation")) for row in block]
        for row in block:
            if not row.fields["continuation"]:
                raise InputError(f"{row.where}: the continuation is empty")
        files.append(folder / str(len(files)))
        files[-1].write_bytes(marshal.dumps(([row.where for row in block], texts)))
    if not files:
        raise InputError("there are no requests")
    return files


def _tokenise(scorer: Scorer, file: Path) -> list[Request]:
    """Replaces the file's texts with their requests."""
    wheres, texts = marshal.loads(file.read_bytes())
    requests = scorer.spans.requests(texts)
    for request, where in zip(requests, wheres, strict=True):
        check_request(request, where, scorer.name, scorer.spec.context)
    file.write_bytes(marshal.dumps((wheres, [tuple(request) for request in requests])))
    return requests


def _in_order(scorer: Scorer, files: list[Path], asked: int) -> Iterator[pl.DataFrame]:
    def jobs() -> Iterator[tuple[tuple[int, list[str], list[Request]], list[Request]]]:
        for number, file in enumerate(files):
            wheres, stored = marshal.loads(file.read_bytes())
            requests = [Request(*fields) for fields in stored]
            yield (number, wheres, requests), requests

    finished, early, due = scorer.pool.map(jobs()), {}, 0
    with progress(scorer.name, asked) as advance:
        for (number, wheres, requests), scores in finished:
            early[number] = span_table(requests, scores.logprobs, wheres.__getitem__)
            advance(scores.usage.asked, scores.usage.encoded)
            while due in early:
                yield early.pop(due)
                due += 1
