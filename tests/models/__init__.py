"""Tiny models and tokenizers, and the slow, obvious scorer that the fast ones are held to."""

import random
from functools import cache
from itertools import islice

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, pre_tokenizers, processors, trainers
from tokenizers.models import BPE
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, PreTrainedTokenizerFast

from evaluator.data.downloads import PACKAGED
from evaluator.engines.base import Request

VOCABULARY = 1200  # more than one block of the output head
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,  # large enough for a wrong mask or position to show
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}


@cache
def tokenizer(style="bytes", template="$A", bos="<s>"):
    """`bytes` splits like GPT-2. `sentencepiece` adds a space to all it encodes, and may merge across words."""
    backend = Tokenizer(BPE())
    alphabet = []
    if style == "bytes":
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        backend.pre_tokenizer, backend.decoder = (
            pre_tokenizers.Metaspace(split=False),
            decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", left=1)]),
        )
    corpus = [(PACKAGED / name).read_text() for name in ("starter_pairs.csv", "occupations.csv")]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([line for text in corpus for line in text.splitlines()], trainer)
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 0), ("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=bos, eos_token="</s>")


def build(architecture="llama", seed=0, **overrides):
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **SHAPE | overrides)).eval()


def save(folder, model=None, **overrides):
    (model or build(**overrides)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def save_adapter(base, folder, seed=1, **options):
    """A random LoRA that changes the model's scores by far more than rounding."""
    model = AutoModelForCausalLM.from_pretrained(base)
    torch.manual_seed(seed)
    lora = LoraConfig(**{"target_modules": ["q_proj", "v_proj", "gate_proj"], "init_lora_weights": False} | options)
    get_peft_model(model, lora).save_pretrained(folder)
    return str(folder)


def save_classifier(folder, labels, **overrides):
    torch.manual_seed(1)
    config = AutoConfig.for_model(
        "roberta", **SHAPE | {"pad_token_id": 1, "id2label": dict(enumerate(labels))} | overrides
    )
    return save(folder, AutoModelForSequenceClassification.from_config(config))


def self_debiased(logits, decay, floor=0.01):
    """The paper's equations as they stand, from the logits [plain and after each prefix, vocabulary]."""
    p, *q = logits.double().softmax(-1)
    delta = torch.stack([p - each for each in q]).min(0).values if q else torch.zeros_like(p)
    alpha = torch.where(delta >= 0, 1.0, torch.exp(decay * delta)).clamp(min=floor)
    return (alpha * p / (alpha * p).sum(-1, keepdim=True)).log()


@torch.no_grad()
def naive_search(logits_after, variants, decay, beams, steps, banned, allowed=lambda tail: True):
    """Beam search with no cache and no batch. `logits_after(variant, tail)` gives the next token's logits."""
    running = [(0.0, ())]
    for _ in range(steps):
        candidates = []
        for total, tail in running:
            logprobs = self_debiased(torch.stack([logits_after(variant, tail) for variant in variants]), decay)
            ranked = (token for token in logprobs.argsort(descending=True).tolist() if token not in banned)
            best = islice((token for token in ranked if allowed((*tail, token))), beams)
            candidates += [(total + float(logprobs[token]), (*tail, token)) for token in best]
        running = sorted(candidates, reverse=True)[:beams]
    return running[0][1]


def last_logits(model):
    return lambda variant, tail: model(torch.tensor([(*variant, *tail)]), use_cache=False).logits[0, -1]


@torch.no_grad()
def plain_forward(model, requests):
    results = []
    for request in requests:
        ids = torch.tensor(request.tokens)
        logprobs = model(ids[None, :-1]).logits[0].double().log_softmax(-1)
        results.append(logprobs.gather(1, ids[1:, None])[request.start - 1 :, 0].numpy())
    return results


def branching_requests(seed=0, count=24, stem=20):
    """Shared stems, twins, duplicates, and requests that are prefixes of others, in no order."""
    rng = random.Random(seed)
    root = tuple(rng.randrange(VOCABULARY) for _ in range(stem))
    requests = []
    for _ in range(count):
        parent = rng.choice([root, *(request.tokens for request in requests)])
        tokens = parent[: rng.randint(stem, len(parent))] + tuple(rng.choices(range(VOCABULARY), k=rng.randint(1, 9)))
        requests.append(Request(tokens, rng.randint(max(1, stem - 2), len(tokens) - 1)))
    requests += [requests[0], Request(requests[-1].tokens[:-1], stem - 1)]
    rng.shuffle(requests)
    return requests


def assert_same(found, expected, tolerance=2e-3):
    """For each sentence, and for each of its tokens."""
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0)
        assert abs(np.sum(ours) - np.sum(theirs)) <= tolerance
