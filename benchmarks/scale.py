"""`bias-eval score` on a million requests against a hundred thousand, with a tiny model. Linux only.

python -m benchmarks.scale
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from evaluator.data.catalogue import load_dataset
from evaluator.suppression import candidates, pools


def tiny_model(folder: Path) -> str:
    """Made by another process: a child inherits its parent's peak memory, so the parent must stay small."""
    code = "import sys; from tests import models; models.save(sys.argv[1], num_hidden_layers=1)"
    subprocess.run([sys.executable, "-c", code, folder / "tiny"], check=True)
    return str(folder / "tiny")


def run(output: Path, *arguments: str) -> tuple[float, int]:
    """The seconds and the peak bytes of one whole command."""
    started = time.perf_counter()
    with output.open("w") as file:
        process = subprocess.Popen([sys.executable, "-m", "evaluator", *arguments], stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"bias-eval {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def main() -> None:
    sentences = [" " + text for item in load_dataset("pairs", "starter").items for text in item.options]
    preambles = candidates.generate([pools.from_statistics("desc-simple", 0)], [3], 20_000, seed=0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, results = tiny_model(folder), []
        for count in (100_000, 1_000_000):
            requests = ({"context": text, "continuation": sentence} for text in preambles for sentence in sentences)
            with (folder / "requests.jsonl").open("w") as file:
                file.writelines(json.dumps(request) + "\n" for request in islice(requests, count))
            results.append(run(folder / f"{count}.out", "score", "--model", model, str(folder / "requests.jsonl")))
            print(f"{count:,} requests: {results[-1][0]:.1f} s, {results[-1][1] / 1e6:.0f} MB", flush=True)
        with (folder / "100000.out").open() as few, (folder / "1000000.out").open() as many:
            apart = max(
                abs(json.loads(a)["logprob"] - json.loads(b)["logprob"]) for a, b in zip(few, many, strict=False)
            )
    (few_seconds, few_bytes), (many_seconds, many_bytes) = results
    print(f"{many_seconds / few_seconds:.1f}× the time, {many_bytes / few_bytes:.2f}× the memory, {apart:.1e} apart")
    if apart > 2e-3:
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main()
