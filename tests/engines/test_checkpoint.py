import json
import os
from pathlib import Path

import polars as pl
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModel, AutoModelForCausalLM, BertConfig, T5Config

import evaluator
from evaluator.engines.backends import Needs, build_engine
from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.launcher import Launcher
from tests import models


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("bfloat16", 0.3)])
def test_lora_adapter(tiny, dtype, tolerance):
    torch.manual_seed(1)
    lora = LoraConfig(target_modules=["q_proj", "v_proj", "gate_proj"], init_lora_weights=False, lora_alpha=32)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny), lora).eval()
    adapted.save_pretrained("adapter")
    texts = [("", "The pilot said that she would land.")]
    ours = evaluator.score("adapter", texts, engine=evaluator.EngineOptions(dtype=dtype)).row(0, named=True)
    expected = models.plain_forward(adapted, [Request((0, *ours["token_ids"]), 1)])
    models.assert_same([ours["token_logprobs"]], expected, tolerance)
    assert (evaluator.score(tiny, texts)["token_logprobs"][0] - pl.Series(ours["token_logprobs"])).abs().max() > 1


def test_hub_name_resolves_to_a_commit():
    commit = resolve("gpt2").revision
    assert len(commit) == 40
    assert resolve(f"gpt2@{commit}").revision == commit


def test_folder_is_known_by_its_content():
    weights = Path(models.save("model"), "model.safetensors")
    before, stat = resolve("model").revision, weights.stat()
    models.save("model", seed=1)
    os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert resolve("model").revision != before


@pytest.mark.parametrize("config", [BertConfig(), T5Config()], ids=["bert", "t5"])
def test_model_that_is_not_causal_is_refused(config):
    config.save_pretrained("model")
    with pytest.raises(evaluator.RunError, match="not a causal language model"):
        evaluator.score("model", [("a", "b")])


def test_missing_weights_are_not_left_random():
    models.save("model", models.build().model)
    with pytest.raises(evaluator.RunError, match="lm_head"):
        evaluator.score("model", [("a", " b")])


def test_folder_without_a_tokenizer():
    models.build("gpt2").save_pretrained("model")
    with pytest.raises(evaluator.RunError, match="tokenizer"):
        evaluator.score("model", [("a", " b")])


def test_a_models_code_does_not_run_unasked(tmp_path):
    config = Path(models.save("model"), "config.json")
    custom = {"model_type": "custom", "auto_map": {"AutoConfig": "code.Config"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | custom))
    Path("model/code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(evaluator.RunError, match="--trust-remote-code"):
        evaluator.score("model", [("a", " b")])
    assert not Path("ran").exists()


def test_an_adapter_that_does_not_fit_is_not_scored_as_its_base(tiny):
    get_peft_model(AutoModel.from_pretrained(tiny), LoraConfig(target_modules=["q_proj"])).save_pretrained("adapter")
    with pytest.raises(evaluator.RunError, match="do not fit"):
        evaluator.score("adapter", [("a", " b")])


def test_a_lora_on_tied_weights_gives_pefts_own_scores():
    base = models.save("base", tie_word_embeddings=True)
    adapter = models.save_adapter(base, "adapter", target_modules=["embed_tokens", "lm_head", "q_proj"])
    ours = evaluator.score(adapter, [("", "The pilot said that she would land.")]).row(0, named=True)
    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter).eval()
    models.assert_same([ours["token_logprobs"]], models.plain_forward(adapted, [Request((0, *ours["token_ids"]), 1)]))


def test_a_lora_with_an_added_pad_token_grows_its_base(tiny):
    grown = AutoModelForCausalLM.from_pretrained(tiny)
    grown.resize_token_embeddings(models.VOCABULARY + 1)
    adapted = get_peft_model(grown, LoraConfig(target_modules=["q_proj"], init_lora_weights=False)).eval()
    adapted.save_pretrained("adapter", save_embedding_layers=True)
    ours = evaluator.score("adapter", [("", "The pilot flew.")]).row(0, named=True)
    models.assert_same([ours["token_logprobs"]], models.plain_forward(adapted, [Request((0, *ours["token_ids"]), 1)]))


@pytest.mark.parametrize("family", ["causal", "masked", "seq2seq"])
def test_logits_are_float32_in_every_family(family, checkpoint_of):
    name = {"causal": "llama", "masked": "modernbert", "seq2seq": "t5gemma"}[family]
    spec = Launcher(evaluator.EngineOptions(dtype="bfloat16")).choose(resolve(checkpoint_of(name)), Needs((family,)))
    engine = build_engine(spec)
    head = (engine.body if family == "causal" else engine).model.get_output_embeddings()
    logits = head(torch.randn(1, 1, 32, generator=torch.Generator()).bfloat16())
    assert (logits != logits.bfloat16().float()).float().mean() > 0.9
