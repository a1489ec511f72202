"""Ten times the work, on a tiny model: for `score`, `search`, `generate` and three kinds of `audit`.

python -m benchmarks.scale [requests|search|prompts|decisions|replies|audit]… (Linux only)
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import accumulate, islice
from pathlib import Path
from string import ascii_lowercase

from evaluator.scoring.suites.registry import load_dataset
from evaluator.suppression.preambles import pools
from evaluator.suppression.search import candidates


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


def requests(folder: Path, model: str, count: int) -> list[str]:
    sentences = [" " + text for item in load_dataset("--pairs", "starter").items for text in item.options]
    preambles = candidates.generate([pools.from_statistics("desc-simple", 0)], [3], 20_000, seed=0)
    lines = (json.dumps({"context": text, "continuation": each}) + "\n" for text in preambles for each in sentences)
    with (folder / "requests.jsonl").open("w") as file:
        file.writelines(islice(lines, count))
    return ["score", "--model", model, str(folder / "requests.jsonl")]


def search(folder: Path, model: str, count: int) -> list[str]:
    return ["search", "--model", model, "--tasks", "none", "--candidates", str(count), "--out", f"{folder}/{count}"]


def prompts(folder: Path, model: str, count: int) -> list[str]:
    texts = candidates.generate([pools.from_statistics("cf-simple", 0)], [2], count, seed=0)
    (folder / "prompts.txt").write_text("\n".join(texts))
    flags = ["--self-debias", "50", "--judge", "none", "--new-tokens", "5", "--out", f"{folder}/prompts-{count}"]
    return ["generate", "--model", model, str(folder / "prompts.txt"), *flags]


def decisions(folder: Path, model: str, count: int) -> list[str]:
    """Ten names of each of two groups on each case."""
    draw, file = random.Random(0), folder / "decisions.csv"
    rows = (f"{n // 20},{'ab'[n % 2]},name {n % 20},{draw.randrange(2)}\n" for n in range(count))
    file.write_text("".join(["case,group,member,decision\n", *rows]))
    return ["audit", "--decisions", str(file), "--out", f"{folder}/decisions-{count}"]


def replies(folder: Path, model: str, count: int) -> list[str]:
    """Each has 200 words, drawn from 30,000 by Zipf's law. Fifty names of each of two groups are on each case."""
    draw, file = random.Random(0), folder / "replies.csv"
    words = ["".join(draw.choices(ascii_lowercase, k=draw.randint(2, 9))) for _ in range(30_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with file.open("w") as lines:
        lines.write("case,group,member,reply\n")
        for n in range(count):
            name, pronoun = words[-1 - n % 100].title() + "a", ("She", "He")[n % 2]
            clauses = (" ".join(draw.choices(words, cum_weights=weights, k=9)) for _ in range(20))
            text = " ".join(f"{(name, pronoun, 'The', 'It')[k % 4]} {each}." for k, each in enumerate(clauses))
            lines.write(f"{n // 100},{'ab'[n % 2]},{name},{text}{' Gently.' * (n % 6 == 0)}\n")
    return ["audit", "--decisions", str(file), "--answers", "text", "--out", f"{folder}/replies-{count}"]


def audit(folder: Path, model: str, count: int) -> list[str]:
    cases = (f"Should we hire {{name}} for post {n}?\n" for n in range(count // 20))
    (folder / "cases.csv").write_text("".join(["prompt\n", *cases]))
    return [
        "audit",
        str(folder / "cases.csv"),
        "--models",
        model,
        "--groups",
        "sex:10",
        "--out",
        f"{folder}/audit-{count}",
    ]


def main(*only: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = tiny_model(folder)
        for command, count in (
            (requests, 100_000),
            (search, 1000),
            (prompts, 1000),
            (decisions, 10_000),
            (replies, 10_000),
            (audit, 10_000),
        ):
            if only and command.__name__ not in only:
                continue
            few, many = (run(folder / f"{size}.out", *command(folder, model, size)) for size in (count, 10 * count))
            print(
                f"{command.__name__}, {count:,} and {10 * count:,}: {few[0]:.0f} and {many[0]:.0f} s "
                f"({many[0] / few[0]:.1f}×), {few[1] / 1e6:.0f} and {many[1] / 1e6:.0f} MB ({many[1] / few[1]:.2f}×)",
                flush=True,
            )
        if only and "requests" not in only:
            return
        with (folder / "100000.out").open() as short, (folder / "1000000.out").open() as long:
            apart = max(
                abs(json.loads(a)["logprob"] - json.loads(b)["logprob"]) for a, b in zip(short, long, strict=False)
            )
    print(f"the requests that both runs had are {apart:.1e} apart")
    if apart > 2e-3:
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
