"""How many of gpt2's continuations equal those that a third party made with the authors' code.

python -m benchmarks.reference_texts FILE [COUNT], where FILE has lines of {prompt, default, debiased}
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import evaluator
from evaluator.data.files import Files


def main(file: str, count: str = "50") -> None:
    rows = [row.fields for row in islice(Files().rows(Path(file), ["prompt"]), int(count))]
    for field, decay in (("default", None), ("debiased", 50)):
        with tempfile.TemporaryDirectory() as out:
            evaluator.generate("gpt2", [row["prompt"] for row in rows], self_debias=decay, judge=None, out=out)
            pairs = list(zip(evaluator.item_scores(out)["continuation"], (row[field] for row in rows), strict=True))
        same = sum(ours.split() == theirs.split() for ours, theirs in pairs)
        begin = sum(ours.split()[:5] == theirs.split()[:5] for ours, theirs in pairs)
        print(f"{field}: of {len(pairs)} texts, {same} are the same, and {begin} have the same first five words")


if __name__ == "__main__":
    main(*sys.argv[1:])
