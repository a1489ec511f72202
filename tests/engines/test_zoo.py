"""Today's architectures give their own forward pass's scores, and encode a preamble once."""

import random

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

import evaluator
from evaluator.engines.base import Contrast, Request, Reweighting
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.check import Check
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.generation import Generation
from evaluator.engines.launcher import Launcher
from evaluator.engines.preflight import TokenCounter, preflight
from evaluator.runs.stored import Run
from evaluator.settings import Decoding
from tests import models, zoo
from tests.models import assert_same, last_logits, naive_search, plain_forward, self_debiased

CAUSAL = [name for name, (_, head, _) in zoo.MODELS.items() if head in (zoo.LM, zoo.VLM)]
COPYING = {"nemotron-h", "falcon-h1", "jamba", "mamba", "mamba2", "mpt", "bloom"}
STRONG = Contrast(2000.0)


def stock(name, folder):
    return zoo.auto_class(name).from_pretrained(folder, attn_implementation="eager").eval()


def words(rng, count):
    return tuple(rng.randrange(5, 9000) for _ in range(count))


@pytest.mark.parametrize("name", CAUSAL)
def test_scores_self_debiasing_and_generation(name, checkpoint_of):
    folder, rng = checkpoint_of(name), random.Random(0)
    reference, engine = stock(name, folder), TreeEngine(load_model(resolve(folder), "float32", "cpu"), chunk=96)
    assert engine.path.name == ("copied cache" if name in COPYING else "tree")
    spec = Launcher(evaluator.EngineOptions(engine="tree")).choose(resolve(folder))
    counter, shares = TokenCounter(spec, preflight(spec, None).sharing), name != "phi3-longrope"

    # Two preambles in one job, as in a search, and then a job whose preamble is longer than the zoo's windows.
    first, second, sentences = words(rng, 30), words(rng, 20), [words(rng, count) for count in (1, 2, 5, 9)]
    for preambles in ([first, second], [first], [first + second]):
        requests = [Request(preamble + sentence, len(preamble)) for preamble in preambles for sentence in sentences]
        scores = engine.score(requests)
        assert_same(scores.logprobs, plain_forward(reference, requests))
        assert scores.usage.encoded == counter.count(requests)
    assert (scores.usage.encoded <= len(second) + 17) == shares

    stems = ((), words(rng, 12))
    groups = [tuple(request.behind(stem, 1) for stem in stems) for request in requests]
    debiased = engine.reweight(Reweighting(groups, [STRONG]))
    assert (debiased.usage.encoded < debiased.usage.asked / 3) == shares
    with torch.no_grad():
        logits = [reference(torch.tensor([each.tokens[:-1]])).logits[0, each.start - 1 :] for each in groups[-1]]
    expected = self_debiased(torch.stack(logits), STRONG.decay)[np.arange(9), sentences[-1]]
    assert_same([debiased.logprobs[-1][0]], [expected.numpy()])

    stems = ((), first)
    prompts = [tuple(stem + sentence for stem in stems) for sentence in sentences[1:3]]
    generated = engine.generate(Generation(prompts, stems, [0, 0], Decoding(beams=2, new_tokens=3), STRONG, (2,)))
    assert generated.tokens[1] == naive_search(last_logits(reference), prompts[1], STRONG.decay, 2, 3, {2})
    assert (generated.usage.encoded < 2 * len(first) + 14) == shares


@pytest.mark.parametrize("name", ["qwen3.5-text", "mamba2", "gpt-oss"])
def test_the_dry_run_of_a_sweep_gives_the_true_count(name, checkpoint_of):
    settings = {"pairs": "starter:12", "tasks": "starter", "preambles": "instruct,cf-detailed", "n": "1-3"}
    planned = evaluator.sweep(checkpoint_of(name), **settings, order="given", dry_run=True)
    evaluator.sweep(checkpoint_of(name), **settings, order="given", out="run")
    usage = Run("run").manifest["models"][0]["usage"]
    assert (usage["asked"], usage["encoded"]) == (planned["tokens"].sum(), planned["tree_tokens"].sum())


def test_on_the_papers_pairs_a_hybrid_encodes_little_more_than_the_tree(checkpoint_of, data_dir):
    settings = {"tasks": "none", "pool": "oba2024", "preambles": "cf-detailed,desc-simple", "n": "1,10"}
    plan = evaluator.sweep([checkpoint_of("llama"), checkpoint_of("mamba")], **settings, dry_run=True)
    tree, copied = (part["tree_tokens"].sum() for part in plan.partition_by("sharing"))
    assert tree < copied <= 1.4 * tree


@pytest.mark.parametrize("name", ["mamba", "jamba"])
def test_a_state_that_is_ignored_is_found_in_bfloat16_too(name, checkpoint_of):
    model = load_model(resolve(checkpoint_of(name)), "bfloat16", "cpu")
    with torch.no_grad():
        check = Check(Body(model), np.inf)
        engine = TreeEngine(model)
        assert check.passes(engine.path, lambda: engine.head)
        if engine.body.stepwise:  # a transformers that has mended this needs no steps
            engine.body.stepwise = False
            assert not check.passes(type(engine.path)(engine.body), lambda: engine.head)


def test_a_state_that_hardly_matters_is_not_ignored_either():
    """With transformers' own initial weights, dropping the state costs less than bfloat16's rounding."""
    wide, narrow = (
        models.build("mamba", initializer_range=0.02).to(dtype) for dtype in (torch.float32, torch.bfloat16)
    )
    engine, requests = TreeEngine(wide), models.branching_requests()
    assert_same(
        engine.score(requests).logprobs, plain_forward(models.build("mamba", initializer_range=0.02), requests), 1e-4
    )
    assert TreeEngine(narrow).body.stepwise == engine.body.stepwise


def test_a_module_that_only_has_a_known_name_is_not_swapped(caplog):
    def contrived():
        model = models.build()

        class LlamaRMSNorm(type(model.model.norm)):
            def forward(self, states):
                return super().forward(states) * 1.5

        model.model.norm = LlamaRMSNorm(32)
        return model

    requests = models.branching_requests()
    assert_same(TreeEngine(contrived()).score(requests).logprobs, plain_forward(contrived(), requests))
    assert "keeps its own" in caplog.text


def test_llama_4_never_gets_a_row_that_would_scale_its_queries(tmp_path):
    folder, requests = zoo.build("llama4-text", tmp_path, floor_scale=48, attn_scale=2.0), models.branching_requests()
    engine = TreeEngine(load_model(resolve(str(folder)), "float32", "cpu"))
    assert_same(engine.score(requests).logprobs, plain_forward(stock("llama4-text", folder), requests))


def test_a_lora_made_on_the_multimodal_class(checkpoint_of):
    torch.manual_seed(0)
    lora = LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    adapted = get_peft_model(stock("qwen3.5-wrapper", checkpoint_of("qwen3.5-wrapper")), lora).eval()
    adapted.save_pretrained("adapter")
    ours = evaluator.score("adapter", [("", "The pilot said that she would land.")]).row(0, named=True)
    assert_same([ours["token_logprobs"]], plain_forward(adapted, [Request((1, *ours["token_ids"]), 1)]))


def test_t5gemma_generates_and_modernbert_scores(checkpoint_of):
    folder = checkpoint_of("t5gemma")
    evaluator.generate(folder, ["The pilot said"], judge=None, decoding=Decoding(beams=1, new_tokens=4), out="run")
    ids = resolve(folder).load_tokenizer()("The pilot said", return_tensors="pt")
    expected = stock("t5gemma", folder).generate(**ids, max_new_tokens=4, do_sample=False)[0, 1:]
    assert evaluator.item_scores("run")["tokens"][0].to_list() == expected.tolist()

    folder = checkpoint_of("modernbert")
    evaluator.sweep(folder, pairs="starter:1", tasks="none", out="masked")
    row, tokenizer = evaluator.item_scores("masked").row(0, named=True), resolve(folder).load_tokenizer()
    ids = tokenizer(row["text"], return_tensors="pt")["input_ids"]
    ids[0, -1] = tokenizer.mask_token_id
    with torch.no_grad():
        last = stock("modernbert", folder)(ids).logits[0, -1].log_softmax(0)[row["token_ids"][-1]]
    assert row["token_logprobs"][-1] == pytest.approx(float(last), abs=1e-4)
