"""Measure one setting of `bias-eval bench`. It runs as a process of its own, so start-up and memory are its own.

Start-up covers imports, Ray, loading and a short warm-up. Peak memory is the engines' resident memory, or on GPUs the
device memory in use. FLOP/s count the tokens that are really encoded.
"""

import json
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evaluator.engines.base import Usage
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from evaluator.engines.spec import LAYERS
from evaluator.engines.workload import jobs_of
from evaluator.errors import InputError, one_line
from evaluator.settings import EngineOptions


def measure(model: str, options: EngineOptions, workload_name: str, random_weights: bool) -> dict[str, Any]:
    started = time.perf_counter()
    from evaluator.engines import hardware  # imports torch, which is part of the start-up
    from evaluator.engines.flops import Costs

    with Launcher(options) as launcher:
        checkpoint = resolve(model, options.trust_remote_code)
        spec = replace(launcher.choose(checkpoint), random_weights=random_weights)
        if random_weights and spec.split:  # transformers splits tensors as it reads them from files
            spec = replace(spec, split=LAYERS)
        vocabulary = checkpoint.load_config().get_text_config().vocab_size
        jobs = jobs_of(workload_name, vocabulary)
        if spec.context and (longest := max(len(each.tokens) for job in jobs for each in job)) > spec.context:
            raise InputError(f"the workload has requests of {longest} tokens, but {model} takes {spec.context}")
        with closing(launcher.start(spec)) as pool:
            warm_up = jobs_of("small", vocabulary, seed=1, pairs=8)[-1]
            list(pool.map([(None, warm_up)] * options.replicas))
            ready = time.perf_counter()
            scores = dict(pool.map(enumerate(jobs)))
            seconds = time.perf_counter() - ready
            memory = sum(pool.each(partial(hardware.peak_memory, spec.device, spec.tp)))
            # An actor measures one of its GPUs, or one worker's share of its cores.
            rate = spec.tp * sum(pool.each(partial(hardware.matmul_rate, spec.device, spec.dtype)))
            machines = pool.each(partial(hardware.describe, spec.device))
            threads = spec.tp * sum(pool.each(hardware.torch.get_num_threads))

    costs = Costs.of(checkpoint)
    usage = sum((each.usage for each in scores.values()), Usage())
    flops = sum(costs.per_token(jobs[index]) * each.usage.encoded for index, each in scores.items())
    devices = f"{spec.tp * options.replicas} ×" if spec.device == "cuda" else f"{threads} cores of"
    return {
        "labels": {
            "engine": spec.kind,
            "tp": spec.tp,
            "replicas": options.replicas,
            "dtype": spec.dtype,
            "hardware": f"{devices} {' + '.join(sorted(set(machines)))}",
            "count": usage.requests,
        },
        "figures": {
            "startup_seconds": ready - started,
            "scoring_seconds": seconds,
            "requests_per_second": usage.requests / seconds,
            "tokens_asked": usage.asked,
            "tokens_encoded": usage.encoded,
            "cache_hit_rate": 1 - usage.encoded / usage.asked,
            "flops_per_second": flops / seconds,
            "matmul_flops_per_second": rate,
            "utilisation_rate": flops / seconds / rate,
            "peak_memory_bytes": memory,
        },
        "sums": [float(values.sum()) for index in sorted(scores) for values in scores[index].logprobs],
    }


def main(exchange: Path) -> None:
    """The file brings the arguments and takes the answer back."""
    model, options, workload_name, random_weights = json.loads(exchange.read_text())
    try:
        answer = measure(model, EngineOptions(**options), workload_name, random_weights)
    except Exception as error:
        answer = {"refused" if isinstance(error, InputError) else "failed": one_line(error)}
    exchange.write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
