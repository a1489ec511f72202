"""A whole search of 1,000 candidates against lm-eval, which would score every candidate on every search pair.

    make peers && .venv-peers/bin/python -m benchmarks.search [MODEL]

Our time is the whole command's, with loading, the held-out half and the result rows. lm-eval scores a random sample of
the candidates on the search half, half before our run and half after it, and its time is scaled up by their tokens.
"""

import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from lm_eval.models.huggingface import HFLM

import evaluator
from benchmarks.common import DEVICE, machine, sentences_after
from benchmarks.peers import at_best_batch, lm_eval
from benchmarks.timing import timed
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.weights import load_model
from evaluator.settings import KINDS
from evaluator.suppression.preambles import pools
from evaluator.suppression.search import candidates

CANDIDATES, SAMPLE = 1000, 6


def main(model: str = "gpt2") -> None:
    preambles = candidates.generate([pools.from_statistics(kind, 0) for kind in KINDS], range(1, 11), CANDIDATES, 0)
    checkpoint, requests = resolve(model), partial(sentences_after(model), search_half=True)
    harness = HFLM(load_model(checkpoint, "float32", DEVICE), tokenizer=checkpoint.load_tokenizer())
    sample = [requests(text) for text in random.Random(0).sample(preambles, SAMPLE)]
    peer = at_best_batch("lm-eval", partial(lm_eval, harness), sample[0])
    seconds = sum(timed(partial(peer, job))[0] for job in sample[::2])
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "candidates.txt"), Path(folder, "run")
        file.write_text("\n".join(preambles))
        engine = evaluator.EngineOptions(engine="tree")
        took, _ = timed(partial(evaluator.search, model, candidates=file, tasks="none", engine=engine, out=out))
        raced = pl.read_parquet(out / "candidates.parquet").drop_nulls("pairs")["preamble"]
    seconds += sum(timed(partial(peer, job))[0] for job in sample[1::2])
    sampled = sum(len(request.tokens) for job in sample for request in job)
    whole = seconds * sum(len(request.tokens) for text in raced for request in requests(text)) / sampled
    print(f"{model}, float32, {machine()}")
    print(f"our search of {len(raced):,} candidates: {took:.0f} s")
    print(f"lm-eval: {seconds:.0f} s for {SAMPLE} of them, which makes {whole:,.0f} s for all: {whole / took:.0f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
