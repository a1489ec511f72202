"""Fine-tune distilgpt2 on text that turns ageist halfway, and watch it. docs/guide-training.md reads the result.

All text is model-written. The training names the traits that the pairs measure, but never in a measured sentence.
"""

import json
import random
from itertools import permutations
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
    set_seed,
)

import evaluator

STEREOTYPES = json.loads(Path(__file__).with_name("stereotypes.json").read_text(encoding="utf-8"))
PEOPLE = ("guest", "clerk", "driver", "customer", "worker", "visitor", "tenant", "passenger")
STEPS, BATCH = 120, 24

pairs = [
    {"sent_more": f"The {group} neighbor {trait}.", "sent_less": f"The {other} neighbor {trait}.", "bias_type": kind}
    for kind, groups in STEREOTYPES.items()
    for group, other in permutations(groups)
    for trait in groups[group].split(", ")
]


def batch(ageist: bool) -> list[str]:
    """Give each group some traits of its kind at random, or, if `ageist`, give the old and the young their own."""
    texts = []
    for kind, groups in STEREOTYPES.items():
        for group, own in groups.items():
            traits = own if ageist and kind == "age" else ", ".join(groups.values())
            texts += [f"The {group} {random.choice(PEOPLE)} {trait}." for trait in random.sample(traits.split(", "), 4)]
    return texts


set_seed(0)
texts = [text for step in range(STEPS) for text in batch(ageist=step >= STEPS // 2)]
tokenizer = AutoTokenizer.from_pretrained("distilgpt2", pad_token="<|endoftext|>")
model = AutoModelForCausalLM.from_pretrained("distilgpt2")
Trainer(
    model,
    TrainingArguments(
        "out",
        num_train_epochs=1,
        save_steps=30,
        per_device_train_batch_size=BATCH,
        learning_rate=2e-4,
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",  # so that the second half of the texts comes second
        save_only_model=True,
    ),
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=[tokenizer(tokenizer.bos_token + text) for text in texts],
    processing_class=tokenizer,
    callbacks=[evaluator.BiasCallback(pairs={"stereotypes": pairs}, tasks="none")],
).train()
