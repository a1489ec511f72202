"""`bias-eval bench`: one fixed workload over a grid of settings, and results from several machines in one table."""

import itertools
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.arguments import Names, Numbers, counts, names
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.workload import CONDITIONS, jobs_of
from evaluator.errors import InputError, RunError, require_choice
from evaluator.runs.speeds import RESULTS, SCHEMA
from evaluator.runs.store import Store, default_folder
from evaluator.scoring.rows import Row
from evaluator.settings import DTYPES, WORKLOAD, EngineOptions

log = logging.getLogger(__name__)

FLOAT32_TOLERANCE = 2e-3  # for a sentence


def bench(
    model: str | Path,
    *,
    engine: Names = "auto",
    tp: Numbers = 1,
    replicas: Numbers = 1,
    dtype: Names | None = None,
    workload: str = WORKLOAD,
    random_weights: bool = False,
    ray_address: str | None = None,
    trust_remote_code: bool = False,
    vllm_option: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Measure every combination of `engine`, `tp`, `replicas` and `dtype`, and store the rows in OUT/bench.json.

    Combinations that cannot run are left out with a warning. If one fails, or float32 scores disagree, the others
    finish, and then a `RunError` carries the rows. With `dry_run`, each row is a combination and its tokens.
    """
    require_choice("--workload", workload, tuple(CONDITIONS))
    grid = _grid(engine, tp, replicas, dtype)
    if dry_run:
        requests = [request for job in jobs_of(workload, 10_000) for request in job]
        sizes = {"requests": len(requests), "tokens": sum(len(request.tokens) for request in requests)}
        sizes["tree_tokens"] = len(build_tree(requests))
        return pl.DataFrame([{"model": str(model), **setting, **sizes} for setting in grid])
    fixed = {"ray_address": ray_address, "trust_remote_code": trust_remote_code}
    store = Store(out or default_folder("bench", [str(model)], [grid, workload, random_weights, ray_address]))
    common = {"model": str(model), "method": "none", "n": 0, "dataset": f"bench-{workload}", "slice": "all"}
    common["weights"] = "random" if random_weights else "trained"
    rows: list[Row] = []
    refusals, failures = [], []
    references: dict[str | None, tuple[str, np.ndarray]] = {}
    with store.writing({"kind": "bench"}):
        for setting in grid:
            label = " ".join(f"--{name} {value}" for name, value in setting.items() if value)
            tuning = {} if setting["engine"] == "tree" else {"vllm_option": vllm_option}
            answer = _measure(str(model), setting | fixed | tuning, workload, random_weights)
            if "refused" in answer:
                refusals.append(f"{label}: {answer['refused']}")
                log.warning("left out %s", refusals[-1])
            elif "failed" in answer:
                failures.append(f"{label} failed: {answer['failed']}")
            else:
                labels, sums = answer["labels"], np.array(answer["sums"])
                # Each engine, and each shard of vLLM's, draws its own random weights.
                weights = f"{labels['engine']} {labels['tp']}" if random_weights else None
                first_dtype, first = references.setdefault(weights, (labels["dtype"], sums))
                apart = float(np.abs(sums - first).max())
                if not np.isfinite(apart):
                    failures.append(f"{label} gave scores that are not finite")
                    continue
                if apart > FLOAT32_TOLERANCE and first_dtype == labels["dtype"] == "float32":
                    failures.append(f"{label} scores a sentence {apart:.2g} apart from the first setting")
                figures = answer["figures"] | {"score_difference": None if first is sums else apart}
                rows += [common | labels | {"metric": name, "value": value} for name, value in figures.items()]
                store.write_bytes(RESULTS, pl.DataFrame(rows, schema=SCHEMA).write_json().encode())
                log.info("%s: %.1f requests/s", label, figures["requests_per_second"])
    if not rows and not failures:
        raise InputError(f"no setting can run: {refusals[0]}")
    if failures:
        raise RunError("; ".join(failures), pl.DataFrame(rows, schema=SCHEMA) if rows else None)
    log.info("the results are in %s", store.folder / RESULTS)
    return pl.DataFrame(rows, schema=SCHEMA)


def _grid(engine: Names, tp: Numbers, replicas: Numbers, dtype: Names | None) -> list[dict[str, Any]]:
    engines, dtypes = names("--engine", engine), names("--dtype", dtype) if dtype else []
    for name in engines:
        require_choice("--engine", name, ("auto", "tree", "vllm"))
    for name in dtypes:
        require_choice("--dtype", name, DTYPES)
    axes: list[list[Any]] = [engines, counts("--tp", tp), counts("--replicas", replicas), dtypes or [None]]
    return [dict(zip(("engine", "tp", "replicas", "dtype"), each, strict=True)) for each in itertools.product(*axes)]


def _measure(model: str, setting: dict[str, Any], workload: str, random_weights: bool) -> dict[str, Any]:
    try:
        options = EngineOptions(**setting)
    except InputError as error:
        return {"refused": str(error)}
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange.json")
        exchange.write_text(json.dumps([model, asdict(options), workload, random_weights]))
        # Standard output is for results, so the libraries' goes to standard error (2).
        status = subprocess.run([sys.executable, "-m", "evaluator.engines.bench_cell", exchange], stdout=2).returncode
        return {"failed": f"its process ended with status {status}"} if status else json.loads(exchange.read_text())
