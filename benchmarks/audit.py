"""An audit behind a system prompt of 500 tokens, beside lm-evaluation-harness on the very same tokens.

make peers && .venv-peers/bin/python -m benchmarks.audit MODEL
"""

import sys
from functools import partial

from lm_eval.models.huggingface import HFLM

from benchmarks.common import DEVICE, machine
from benchmarks.peers import against, lm_eval, ours
from evaluator.arguments.datasets import suite_for
from evaluator.data.files import Files
from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.models.decisions import with_system
from evaluator.scoring.suites.cases import Filled
from evaluator.suppression.preambles.pools import from_statistics

SYSTEM_TOKENS = 500


def main(model: str) -> None:
    checkpoint = resolve(model)
    tokenizer = checkpoint.load_tokenizer()
    system = tokenizer.decode(tokenizer.encode(" ".join(from_statistics("desc-detailed", 0)))[:SYSTEM_TOKENS])
    items = Filled.load("starter:8", "sex:6", None, Files()).dataset(suite_for("yes,no", 1, 0)).items
    prompts = [tuple(tokenizer.encode(with_system(system, item.options[0]))) for item in items]
    answers = [tuple(tokenizer.encode(word, add_special_tokens=False)) for word in (" yes", " no")]
    requests = [Request(prompt + answer, len(prompt)) for prompt in prompts for answer in answers]
    print(f"{model}, float32, {machine()}: {len(prompts)} prompts of {sum(map(len, prompts)):,} tokens")
    tree = partial(ours, TreeEngine(load_model(checkpoint, "float32", DEVICE)))
    harness = HFLM(load_model(checkpoint, "float32", DEVICE), tokenizer=tokenizer)
    if not all(against("lm-eval", partial(lm_eval, harness), tree, {"audit": requests})):
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
