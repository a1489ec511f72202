"""Log-probabilities of continuations after contexts, for any number of requests in bounded memory."""

import marshal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.data.files import Files
from evaluator.data.formats import TABLES
from evaluator.data.records import Row
from evaluator.engines.backends import Needs
from evaluator.engines.base import Request, Scores, Usage
from evaluator.engines.launcher import Launcher
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, failing_as
from evaluator.models.answers import by_request, sums
from evaluator.models.base import Job
from evaluator.models.causal import CausalModel
from evaluator.models.opening import Named, name_of, open_model
from evaluator.runs.progress import Progress
from evaluator.settings import EngineOptions

Requests = Any  # a table, a file with one, or any number of (context, continuation) pairs or such mappings
BLOCK = 2048  # requests that share prefixes with one another


def score_blocks(
    named: Named, requests: Requests, files: Files, engine: EngineOptions, dry_run: bool
) -> Iterator[pl.DataFrame]:
    """All input is checked before the model loads. It waits in temporary files, as a pipe can be read only once."""
    with tempfile.TemporaryDirectory() as folder:
        spooled = _spool(_rows(requests, files), Path(folder))
        files.require_columns_found()
        needs = Needs(capabilities=frozenset({Capability.PROMPT_LOGPROBS}))
        with (
            Launcher(engine) as launcher,
            failing_as(name_of(named)),
            closing(open_model(named, launcher, needs)) as model,
        ):
            assert isinstance(model, CausalModel)
            cost, usage = model.costs() if dry_run else None, Usage()
            for file in spooled:
                block = _tokenise(model, file)
                usage += cost(Job([], block, list)) if cost else Usage.of(block, 0)
            if dry_run:
                plan = {"model": model.name, "engine": model.spec.kind, "requests": usage.requests}
                yield pl.DataFrame([plan | {"tokens": usage.asked, "tree_tokens": usage.encoded}])
            else:
                yield from _in_order(model, spooled, usage.asked)


def _rows(requests: Requests, files: Files) -> Iterator[Row]:
    shape = ("context", "continuation")
    if isinstance(requests, str | Path):
        path = Path(requests).expanduser()
        yield from files.rows(path, shape) if path.suffix.lower() in TABLES else files.json_rows(path, shape)
    elif hasattr(requests, "columns"):
        yield from files.rows(requests, shape)
    else:
        for number, request in enumerate(requests, 1):
            if isinstance(request, tuple | list) and len(request) == 2:
                request = dict(zip(shape, request, strict=True))
            if not isinstance(request, Mapping):
                raise InputError(f"request {number} is neither a (context, continuation) pair nor a mapping")
            yield Row(f"request {number}", dict(zip(files.keys(request), request.values(), strict=True)))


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


def _tokenise(model: CausalModel, file: Path) -> list[Request]:
    """Replaces the file's texts with their requests."""
    wheres, texts = marshal.loads(file.read_bytes())
    requests = model.spans.requests(texts)
    for request, where in zip(requests, wheres, strict=True):
        model.check_request(request, where)
    file.write_bytes(marshal.dumps((wheres, [tuple(request) for request in requests])))
    return requests


def _in_order(model: CausalModel, files: list[Path], asked: int) -> Iterator[pl.DataFrame]:
    def jobs() -> Iterator[Job]:
        for file in files:
            wheres, stored = marshal.loads(file.read_bytes())
            requests = [Request(*fields) for fields in stored]
            yield Job([file.name], requests, partial(_table, requests, wheres))

    early, due = {}, 0
    with Progress(model.name, asked) as progress:
        for job, (table,), usage in model.run(jobs()):
            early[int(job.keys[0])] = table
            progress.advance(usage.asked, usage.encoded)
            while due in early:
                yield early.pop(due)
                due += 1


def _table(requests: list[Request], wheres: list[str], scores: Scores) -> list[pl.DataFrame]:
    ids = by_request([np.array(request.span, dtype=np.int32) for request in requests])
    totals = sums(scores.logprobs, wheres.__getitem__)
    return [pl.DataFrame({"logprob": totals, "token_ids": ids, "token_logprobs": by_request(scores.logprobs)})]
