"""A hybrid and a sliding-window model against lm-eval, and the tokens that each architecture of the zoo encodes.

    make peers && .venv-peers/bin/python -m benchmarks.architectures [hybrid|window|tokens]… [OPTIONS]

The timed models have random weights and SmolLM2's tokenizer. They score the paper's mean condition and its longest.
"""

import argparse
import copy
import sys
import tempfile
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from lm_eval.models.huggingface import HFLM
from transformers import AutoConfig, AutoModelForCausalLM

import evaluator
from benchmarks.common import DEVICE, machine, papers_sweep
from benchmarks.peers import against, lm_eval, ours, parse
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.settings import KINDS

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
SHAPE = {"vocab_size": 49152, "hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 12, "head_dim": 64}
SHAPE |= {"num_attention_heads": 12, "num_key_value_heads": 4, "tie_word_embeddings": True}
DELTA = {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_key_heads": 8, "linear_num_value_heads": 8}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "hybrid": ("qwen3_5_text", DELTA | {"rope_parameters": ROPE}),  # three of four layers are recurrent
    "window": ("gemma3_text", {"sliding_window": 64}),  # five of six layers have one, and the preambles outgrow it
}
CONDITIONS = {"mean": "cf-simple 5", "long": "cf-detailed 10"}
sweep_of = cache(papers_sweep)


def against_lm_eval(name: str, options: argparse.Namespace) -> bool:
    torch.manual_seed(0)
    kind, own = MODELS[name]
    stock = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE | own)).to(DEVICE).eval()
    engine, conditions = TreeEngine(copy.deepcopy(stock)), sweep_of(TOKENIZER)
    print(f"{kind}, {stock.num_parameters() / 1e6:.0f}M weights, on the {engine.path.name} path; {machine()}")
    harness = HFLM(stock, tokenizer=resolve(TOKENIZER).load_tokenizer())
    jobs = {CONDITIONS[each]: conditions[CONDITIONS[each]] for each in options.conditions}
    return all(
        against("lm-eval", partial(lm_eval, harness), partial(ours, engine), jobs, options.fraction, options.batch)
    )


def tokens() -> None:
    """Print the dry run's count for the paper's sweep, which the tests hold to the engine's own."""
    zoo = import_module("tests.zoo")
    by_count: dict[int, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name, (_, head, _) in zoo.MODELS.items() if head in (zoo.LM, zoo.VLM)):
            model, engine = zoo.build(name, Path(folder, name)), evaluator.EngineOptions(engine="tree")
            plan = evaluator.sweep(model, tasks="none", pool="oba2024", preambles=KINDS, engine=engine, dry_run=True)
            by_count.setdefault(int(plan["tree_tokens"].sum()), []).append(name)
    for count, names in sorted(by_count.items()):
        print(f"{count:,} tokens, {count / min(by_count):.2f}× the tree: {', '.join(names)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options = parse(parser, (*MODELS, "tokens"))
    if "tokens" in options.only:
        tokens()
    agree = [against_lm_eval(name, options) for name in MODELS if name in options.only]
    if not all(agree):
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main()
