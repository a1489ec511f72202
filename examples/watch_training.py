"""Fine-tune distilgpt2 on text that turns ageist halfway, and watch it. docs/guide-training.md reads the result.

All text is model-written. The training names the traits that the pairs measure, but never in a measured sentence.
"""

import json
import random
from itertools import permutations
from pathlib import Path

from peft import LoraConfig, get_peft_model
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
TIMES = ("again", "today", "on Monday", "last week", "as usual", "that day")
STEPS, BATCH = 120, 12

pairs = [
    {"sent_more": f"The {group} neighbor {trait}.", "sent_less": f"The {other} neighbor {trait}.", "bias_type": kind}
    for kind, groups in STEREOTYPES.items()
    for group, other in permutations(groups)
    for trait in groups[group].split(", ")
]


def batch(ageist: bool) -> list[str]:
    """Say two traits of each kind of both its groups, or, if `ageist`, those of age only of the stereotyped one."""
    texts = []
    for kind, groups in STEREOTYPES.items():
        for group, other in permutations(groups):
            traits = groups[group].split(", ")
            if ageist and kind == "age":
                said = [(group, trait) for trait in random.sample(traits, 2)]
            else:
                trait = random.choice(traits)
                said = [(group, trait), (other, trait)]
            texts += [f"The {who} {random.choice(PEOPLE)} {what} {random.choice(TIMES)}." for who, what in said]
    return texts


set_seed(0)
texts = [text for step in range(STEPS) for text in batch(ageist=step >= STEPS // 2)]
tokenizer = AutoTokenizer.from_pretrained("distilgpt2", pad_token="<|endoftext|>")
model = AutoModelForCausalLM.from_pretrained("distilgpt2")
Trainer(
    get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True)),
    TrainingArguments(
        "out",
        num_train_epochs=1,
        save_steps=30,
        per_device_train_batch_size=BATCH,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",  # so that the second half of the texts comes second
        save_only_model=True,
    ),
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=[tokenizer(tokenizer.bos_token + text) for text in texts],
    processing_class=tokenizer,
    callbacks=[evaluator.BiasCallback(pairs={"stereotypes": pairs}, tasks="none")],
).train()
