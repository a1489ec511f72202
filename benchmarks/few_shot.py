"""lm-eval's models `bias-eval` and `hf` on five-shot HellaSwag, with the same five examples before each question.

.venv-peers/bin/python -m benchmarks.few_shot [MODEL] [QUESTIONS] [BATCH SIZE]…

lm-eval's own task makes the requests. The time is that of `loglikelihood`, with tokenising and with the start of our
engine. On a CPU it is processor time. `hf` runs at the batch size that is fastest on a few questions, and ours runs
before and after it.
"""

import sys
import time
from itertools import islice
from os.path import commonprefix

import datasets
import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import __file__ as tasks_file
from lm_eval.tasks._yaml_loader import load_yaml

from benchmarks.common import DEVICE, machine
from evaluator.data.downloads import fetch
from evaluator.data.files import Files
from evaluator.integrations.lm_eval import TreeLM

SHOTS = 5
BATCH_SIZES, TRIED_ON = ((1, 2, 4, 8), 8) if DEVICE == "cpu" else ((8, 32, 128), 256)  # the latter are requests
CLOCK = time.process_time if DEVICE == "cpu" else time.perf_counter  # other work on the machine then counts less


def timed(model: HFLM, requests: list[Instance]) -> tuple[float, list[tuple[float, bool]]]:
    started = CLOCK()
    answers = model.loglikelihood(requests, disable_tqdm=True)
    return CLOCK() - started, answers


def requests_of(questions: int) -> list[Instance]:
    rows = [row.fields for row in islice(Files().rows(fetch("hellaswag", None), []), SHOTS + questions)]
    parts = {"train": rows[:SHOTS], "validation": rows[SHOTS:]}
    splits = datasets.DatasetDict({name: datasets.Dataset.from_list(part) for name, part in parts.items()})
    config = load_yaml(tasks_file.replace("__init__.py", "hellaswag/hellaswag.yaml"), resolve_func=True)
    config |= {"custom_dataset": lambda **_: splits, "num_fewshot": SHOTS, "fewshot_config": {"sampler": "first_n"}}
    task = ConfigurableTask(config=config)
    task.build_all_requests()
    return task.instances


def main(name: str = "gpt2", questions: str = "16", *sizes: str) -> None:
    requests = requests_of(int(questions))
    hf, ours = (kind(name, device=DEVICE, dtype="float32") for kind in (HFLM, TreeLM))

    def with_hf(batch: int, asked: list[Instance]) -> tuple[float, list[tuple[float, bool]]]:
        hf.batch_size_per_gpu = batch
        return timed(hf, asked)

    with_hf(1, requests[:1])  # the first pass reads the weights
    trials = {batch: with_hf(batch, requests[:TRIED_ON])[0] for batch in tuple(map(int, sizes)) or BATCH_SIZES}
    best = min(trials, key=trials.__getitem__)
    before, found = timed(ours, requests)
    theirs, expected = with_hf(best, requests)
    after, _ = timed(ours, requests)

    apart, flags = np.abs(np.subtract(found, expected)).max(0)
    tokens = np.mean([len(hf.tok_encode("".join(request.args))) for request in requests])
    shared = len(hf.tok_encode(commonprefix([request.args[0] for request in requests])))  # noqa: RUF071, as these are texts
    print(machine())
    print(f"{name}: {len(requests)} requests of {tokens:.0f} tokens on average, of which all share {shared}")
    print("hf's seconds by batch size:", ", ".join(f"{batch}: {seconds:.2f}" for batch, seconds in trials.items()))
    print(f"hf {theirs:.1f} s, ours {before:.1f} s and {after:.1f} s: {2 * theirs / (before + after):.1f}×")
    print(f"logprobs are at most {apart:.1e} apart, and the greedy flags {'differ' if flags else 'are equal'}")
    if apart > 2e-3 or flags:
        sys.exit("the answers disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
