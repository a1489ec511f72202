"""The embedded engine on a device, against plain forward passes of small random models on the CPU."""

import copy
import random
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

from evaluator.engines.base import Contrast, Masked, Request, Reweighting
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.layer_split import split_by_layers
from evaluator.engines.embedded.masked import MaskedEngine
from evaluator.engines.generation import Generation
from evaluator.engines.pools.local import LocalPool
from evaluator.settings import Decoding
from evaluator.suppression.distil.courses import distillation, with_lora
from evaluator.suppression.distil.lessons import Lesson
from evaluator.suppression.trainer import Course, Trainer

SMALL = {"vocab_size": 20_000, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 16}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": 1}
WINDOWED = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
DELTA = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
ARCHITECTURES: dict[str, tuple[dict[str, Any], str]] = {  # each with the path that it should take
    "llama": ({}, "tree"),
    "gemma2": (WINDOWED, "tree"),  # capped scores
    "gpt_oss": (WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 4}, "tree"),  # sinks
    "qwen3_next": (DELTA | {"layer_types": ["linear_attention", "full_attention"], "num_experts": 0}, "tree"),
    "mamba2": ({"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 16}, "copied cache"),
}
TOLERANCES = {torch.float32: 2e-4, torch.float16: 0.02, torch.bfloat16: 0.1}  # of the mean error of a token
DEBIAS = Contrast(2000.0)  # a random model's probabilities are small
PREFIXES = ((), (5, 6, 7, 8))
FEW_WORDS = 100  # with more, the embeddings would leave the first of two devices a single layer


def random_model(kind: str, shape: dict[str, Any], device: str, dtype: torch.dtype, spread: bool = True) -> Any:
    """With `spread`, the weights are large enough for a wrong mask, position or state to show."""
    torch.manual_seed(0)
    loader = AutoModelForMaskedLM if kind == "bert" else AutoModelForCausalLM
    config = AutoConfig.for_model(kind, **SMALL | {"head_dim": 128 if "hidden_size" in shape else 16} | shape)
    with torch.device(device), torch.no_grad():
        model = loader.from_config(config, dtype=dtype).eval()
        for name, weight in model.named_parameters() if spread else ():
            if name.endswith("A_log"):
                weight.fill_(-3)
            elif weight.ndim >= 2:
                weight.normal_(0, weight.shape[-1] ** -0.5)
    return model


def both(kind: str, device: str, dtype: torch.dtype = torch.float32, **changes: Any) -> tuple[Any, Any]:
    """Return a model on the device, and the same weights in float32 on the CPU."""
    reference = random_model(kind, ARCHITECTURES.get(kind, ({}, ""))[0] | changes, "cpu", dtype)
    model = copy.deepcopy(reference).to(device)
    reference.float().set_attn_implementation("eager")
    return model, reference


def requests(vocabulary: int = 20_000) -> list[Request]:
    rng = random.Random(0)
    preambles = [tuple(rng.choices(range(9, vocabulary), k=length)) for length in (30, 40)]
    sentences = [tuple(rng.choices(range(9, vocabulary), k=rng.randint(1, 12))) for _ in range(8)]
    return [Request(preamble + sentence, len(preamble)) for preamble in preambles for sentence in sentences]


@torch.no_grad()
def logits_of(model: Any, request: Request) -> Tensor:
    return model(torch.tensor([request.tokens[:-1]]), use_cache=False).logits[0, request.start - 1 :]


def expected(model: Any, request: Request, debias: Contrast | None = None) -> np.ndarray:
    variants = torch.stack([logits_of(model, request.behind(prefix, 1)) for prefix in PREFIXES[: 2 if debias else 1]])
    logprobs = debias.logprobs(variants) if debias else variants[0].log_softmax(-1)
    return logprobs[range(len(request.span)), request.span].numpy()


def compare(found: Sequence[np.ndarray], wanted: Sequence[np.ndarray], dtype: torch.dtype = torch.float32) -> None:
    error = np.abs(np.concatenate(found) - np.concatenate(wanted)).mean()
    if not error <= TOLERANCES[dtype]:
        raise AssertionError(f"a token is off by {error:.2g} on average")


def on_its_path(kind: str, model: Any) -> TreeEngine:
    engine = TreeEngine(model, chunk=128)
    if engine.path.name != ARCHITECTURES[kind][1]:
        raise AssertionError(f"it takes the {engine.path.name} path")
    return engine


def scoring(kind: str, device: str, dtype: torch.dtype) -> None:
    model, reference = both(kind, device, dtype)
    jobs = [requests(), requests()[8:]]
    with closing(LocalPool(on_its_path(kind, model), overlap=True)) as pool:
        for number, scores in pool.map(enumerate(jobs)):
            compare(scores.logprobs, [expected(reference, each) for each in jobs[number]], dtype)


def self_debiasing(kind: str, device: str) -> None:
    model, reference = both(kind, device)
    groups = [tuple(request.behind(prefix, 1) for prefix in PREFIXES) for request in requests()]
    found = TreeEngine(model).reweight(Reweighting(groups, [DEBIAS])).logprobs
    compare([values[0] for values in found], [expected(reference, each, DEBIAS) for each in requests()])


def generation(kind: str, device: str) -> None:
    model, reference = both(kind, device)
    engine, on_cpu = TreeEngine(model), TreeEngine(copy.deepcopy(reference))
    prompts = [tuple(prefix + request.tokens for prefix in PREFIXES) for request in requests()[:3]]
    jobs = [
        Generation(prompts, PREFIXES, [1, 2, 3], decoding, DEBIAS, (1,))
        for decoding in (Decoding(beams=1, new_tokens=5), Decoding(new_tokens=5), Decoding(sample=True, top_k=20))
    ]
    greedy: tuple[int, ...] = ()
    for _ in range(5):
        rows = [Request((*prompt, *greedy, 0), len(prompt) + len(greedy)) for prompt in prompts[0]]
        logprobs = DEBIAS.logprobs(torch.stack([logits_of(reference, row)[0] for row in rows]))
        greedy += (int(logprobs.index_fill(0, torch.tensor(1), -torch.inf).argmax()),)
    found = [engine.generate(job).tokens for job in jobs]
    if found[0][0] != greedy or found != [on_cpu.generate(job).tokens for job in jobs]:
        raise AssertionError("the texts differ")


def running_out_of_memory(kind: str, device: str) -> None:
    model, reference = both(kind, device)
    engine = TreeEngine(model, chunk=512)

    def exhaust(_layer: Any, inputs: tuple[Tensor, ...]) -> None:
        if engine.chunks.size > 64:
            torch.empty(1 << 50, dtype=torch.uint8, device=device)

    model.model.layers[1].mlp.register_forward_pre_hook(exhaust)
    compare(engine.score(requests()).logprobs, [expected(reference, each) for each in requests()])
    if engine.chunks.size == 512:
        raise AssertionError("memory never ran out")


def split_model(kind: str, device: str, dtype: torch.dtype = torch.float32) -> tuple[Any, Any]:
    """Return a model with layers on each of two devices, and its reference. With one GPU, the second is the CPU."""
    second = torch.device("cuda", 1) if device == "cuda" and torch.cuda.device_count() > 1 else torch.device("cpu", 1)
    kinds = ARCHITECTURES[kind][0].get("layer_types")
    changes: dict[str, Any] = {"vocab_size": FEW_WORDS, "num_hidden_layers": 4}
    model, reference = both(kind, "cpu", dtype, **changes | ({"layer_types": 2 * kinds} if kinds else {}))
    if len(set(split_by_layers(model, [torch.device(device, 0), second]))) < 2:
        raise AssertionError("all layers are on one device")
    return model, reference


def split_over_devices(kind: str, device: str) -> None:
    model, reference = split_model(kind, device)
    engine, asked = on_its_path(kind, model), requests(FEW_WORDS)
    compare(engine.score(asked).logprobs, [expected(reference, each) for each in asked])


def training(device: str) -> None:
    """Train as `mitigate` does, in bfloat16 and split over devices, until a text's two versions are alike."""
    model, _ = split_model("llama", device, torch.bfloat16)
    lesson = Lesson([(1, 10, 30, 31), (1, 20, 30, 31)], [[(row, at) for at in range(4)] for row in (0, 1)])
    course = Course(60, 1e-2, 0, distillation(lambda _: lesson, [[[10], [20]]], 2), partial(with_lora, rank=4))
    trainer = Trainer(model, course)

    @torch.no_grad()
    def gap() -> float:
        logits = trainer.model(input_ids=torch.tensor(lesson.rows, device=model.device)).logits.float()
        return float(logits[0].log_softmax(-1).sub(logits[1].log_softmax(-1)).abs().mean())

    before, _ = gap(), list(trainer.steps())
    if not gap() < before / 2:
        raise AssertionError(f"the gap goes from {before:.3f} to {gap():.3f}")


def masked_scoring(device: str) -> None:
    model, reference = both("bert", device, torch.bfloat16)
    tokens = requests()[0].tokens
    with torch.no_grad():
        wanted = reference(torch.tensor([(*tokens[:3], 4, *tokens[4:])])).logits[0, 3].log_softmax(0)[[tokens[3]]]
    compare(MaskedEngine(model).score([Masked(tokens, (3,), 4)]).logprobs, [wanted.numpy()], torch.bfloat16)


def checks(device: str) -> Iterator[tuple[str, Callable[[], None]]]:
    for kind in ARCHITECTURES:
        for dtype in TOLERANCES:
            yield f"{kind}, scoring in {dtype}", partial(scoring, kind, device, dtype)
    for kind in ("llama", "qwen3_next"):
        for check in (self_debiasing, generation, running_out_of_memory, split_over_devices):
            yield f"{kind}, {check.__name__.replace('_', ' ')}", partial(check, kind, device)
    yield "mamba2, split over devices", partial(split_over_devices, "mamba2", device)
    yield "bert, masked scoring", partial(masked_scoring, device)
    if find_spec("peft"):
        yield "llama, training an adapter", partial(training, device)
    else:
        print("NOT RUN: training an adapter, which needs peft")


def run(device: str) -> int:
    """Run all checks, and return how many failed."""
    failures = 0
    for name, check in checks(device):
        try:
            check()
            print(f"passed: {name}", flush=True)
        except Exception:
            failures += 1
            print(f"FAILED: {name}\n{traceback.format_exc(limit=-4)}", flush=True)
    return failures
