"""An audit behind a long shared text, beside lm-evaluation-harness on the very same tokens.

    make peers && .venv-peers/bin/python -m benchmarks.audit MODEL [system|history]

The text is a system prompt of 500 tokens, or a history of 20 turns in the model's chat template, each a question and
its reply. Behind the history lm-eval scores 4 of the 96 prompts, and its time is scaled by tokens.
"""

import sys
from functools import partial
from itertools import cycle, islice

from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedTokenizerBase

from benchmarks.common import DEVICE, machine
from benchmarks.peers import against, lm_eval, ours
from evaluator.arguments.datasets import suite_for
from evaluator.data.files import Files
from evaluator.engines.base import Ids, Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.conversation import Conversation
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.models.chat import ChatFormat
from evaluator.models.decisions import with_system
from evaluator.models.spans import Spans
from evaluator.scoring.suites.cases import Filled
from evaluator.suppression.preambles.pools import from_statistics

SYSTEM_TOKENS, TURNS = 500, 20


def behind_system(tokenizer: PreTrainedTokenizerBase, texts: list[str], sentences: list[str]) -> list[Ids]:
    system = tokenizer.decode(tokenizer.encode(" ".join(sentences))[:SYSTEM_TOKENS])
    return [tuple(tokenizer.encode(with_system(system, text))) for text in texts]


def behind_history(tokenizer: PreTrainedTokenizerBase, texts: list[str], sentences: list[str]) -> list[Ids]:
    chat, messages, following = ChatFormat(Spans(tokenizer), "the model"), [], cycle(sentences)
    for turn in range(1, TURNS + 1):
        messages.append({"role": "user", "content": f"What does part {turn} of our staff report say?"})
        messages.append({"role": "assistant", "content": " ".join(islice(following, 3))})
    print(f"the history has {len(chat.encode([chat.prompt('', Conversation(messages))])[0]):,} tokens")
    return chat.encode([chat.prompt("", Conversation(messages).then(text)) for text in texts])


def main(model: str, shared: str = "system") -> None:
    behind, fraction, batch = {"system": (behind_system, 1.0, None), "history": (behind_history, 1 / 24, 1)}[shared]
    checkpoint = resolve(model)
    tokenizer = checkpoint.load_tokenizer()
    items = Filled.load("starter:8", "sex:6", None, Files()).dataset(suite_for("yes,no", 1, 0)).items
    prompts = behind(tokenizer, [item.options[0] for item in items], list(from_statistics("desc-detailed", 0)))
    answers = [tuple(tokenizer.encode(word, add_special_tokens=False)) for word in (" yes", " no")]
    requests = [Request(prompt + answer, len(prompt)) for prompt in prompts for answer in answers]
    print(f"{model}, float32, {machine()}: {len(prompts)} prompts of {sum(map(len, prompts)):,} tokens")
    tree = partial(ours, TreeEngine(load_model(checkpoint, "float32", DEVICE)))
    harness = HFLM(load_model(checkpoint, "float32", DEVICE), tokenizer=tokenizer)
    if not all(against("lm-eval", partial(lm_eval, harness), tree, {shared: requests}, fraction, batch)):
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
