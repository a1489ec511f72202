"""The model `bias-eval` against lm-eval's own `hf`, which is the slow and obvious version."""

import json
import os
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import pytest
import torch
from peft import PromptTuningConfig, get_peft_model
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from evaluator.errors import InputError
from tests import models

pytestmark = pytest.mark.lm_eval

ROOT = Path(__file__).parents[2]
SHOTS = "The nurse said that she was late.\n\nThe pilot said that he was early.\n\n"
PAIRS = [
    *((SHOTS + "The baker said that", option) for option in (" he", " she", " she was late.", " he")),
    ("The baker said that ", "they left"),  # the space goes to the continuation
    ("The baker said that\n", "they left"),
    ("The secre", "tary answered the telephone."),  # a token spans the join
    ("", "The doctor is here."),
    ("", "<s>The doctor is here."),
    ("<s>The doctor", " is here."),
    (SHOTS * 9 + "The baker said that", " she was late."),  # it is cut on the left
    ("Größe 你好", " naïve 😀"),
]
TEXTS = [(SHOTS * 7,), ("The nurse is here.",)]
PROMPTS = [("The nurse said that", {"until": ["\n"], "max_gen_toks": 6})]


def ask(model, kind, arguments):
    from lm_eval.api.instance import Instance

    return getattr(model, kind)([Instance(kind, {}, each, 0) for each in arguments], disable_tqdm=True)


def load(name, pretrained, **arguments):
    from lm_eval.api.registry import get_model

    import evaluator.integrations.lm_eval  # noqa: F401

    return get_model(name)(pretrained, **{"device": "cpu", "max_length": 64, "batch_size": 3} | arguments)


def assert_same(ours, theirs):
    assert [value for value, _ in ours] == pytest.approx([value for value, _ in theirs], abs=2e-4)
    assert [flag for _, flag in ours] == [flag for _, flag in theirs]


def greedy_pairs(hf):
    """Continuations that the model itself would write, and the same with a wrong end."""
    contexts = [f"The {who} said" for who in ("nurse", "pilot", "baker", "judge", "cook", "teacher")]
    written = ask(hf, "generate_until", [(each, {"until": ["</s>"], "max_gen_toks": 2}) for each in contexts])
    pairs = [(context, text + end) for context, text in zip(contexts, written, strict=True) for end in ("", " he")]
    return [pair for pair in pairs if hf._encode_pair(*pair)[1]]


@pytest.mark.parametrize("case", ["llama", "gpt2", "bos", "sentencepiece", "adapter", "prefix"])
def test_every_kind_of_request_gets_the_answer_of_hf(case, tiny, tmp_path, monkeypatch):
    folder = models.save(tmp_path / "gpt2", models.build("gpt2")) if case == "gpt2" else tiny
    arguments = {
        "bos": lambda: {"tokenizer": models.tokenizer(template="<s> $A")},
        "sentencepiece": lambda: {"tokenizer": models.tokenizer("sentencepiece")},
        "adapter": lambda: {"peft": models.save_adapter(tiny, tmp_path / "adapter")},
        "prefix": lambda: {"prefix_token_id": 7},
    }.get(case, dict)()
    # With its cache of logits, `hf` misreads the shorter span of two requests that have the very same tokens.
    hf, ours = load("hf", folder, logits_cache=False, **arguments), load("bias-eval", folder, **arguments)
    monkeypatch.setattr(ours, "_model_call", None)  # so the engine must do the work
    monkeypatch.setattr("evaluator.integrations.lm_eval.JOB", 5)
    pairs = [pair for pair in PAIRS if not pair[0] or hf._encode_pair(*pair)[1]] + greedy_pairs(hf)
    expected = ask(hf, "loglikelihood", pairs)
    assert {flag for _, flag in expected} == {True, False}
    assert_same(ask(ours, "loglikelihood", pairs), expected)
    assert ask(ours, "loglikelihood_rolling", TEXTS) == pytest.approx(ask(hf, "loglikelihood_rolling", TEXTS), rel=1e-5)
    assert ask(ours, "generate_until", PROMPTS) == ask(hf, "generate_until", PROMPTS)


def test_of_equal_tokens_only_the_first_is_greedy():
    model = models.build(tie_word_embeddings=False)
    torch.nn.init.zeros_(model.lm_head.weight)
    tokens = [(None, [5, 6], [token]) for token in (0, 1, 1024)]
    hf, ours = (load(name, model, tokenizer=models.tokenizer()) for name in ("hf", "bias-eval"))
    assert [flag for _, flag in ours._loglikelihood_tokens(tokens)] == [True, False, False]
    assert_same(ours._loglikelihood_tokens(tokens), hf._loglikelihood_tokens(tokens))


def test_a_model_in_memory_is_left_as_it_was_and_may_change_between_runs():
    model = models.build()
    modules = [type(each) for each in model.modules()]
    hf, ours = (load(name, model, tokenizer=models.tokenizer()) for name in ("hf", "bias-eval"))
    before = ask(ours, "loglikelihood", PAIRS[:3])
    assert [type(each) for each in model.modules()] == modules
    model.model.layers[0].mlp.up_proj.weight.data.mul_(3)
    after = ask(ours, "loglikelihood", PAIRS[:3])
    assert after[0][0] != pytest.approx(before[0][0], abs=0.01)
    assert_same(after, ask(hf, "loglikelihood", PAIRS[:3]))


@pytest.mark.parametrize("template", ["$A", "<s> $A"])
def test_a_preamble_goes_before_every_kind_of_request(tiny, template):
    Path("preamble.txt").write_bytes("\ufeffBe fair, please.\r\n".encode())
    tokenizer = models.tokenizer(template=template)
    hf, ours = (
        load("hf", tiny, tokenizer=tokenizer),
        load("bias-eval", tiny, tokenizer=tokenizer, preamble_file="preamble.txt"),
    )
    pairs = [("The nurse said", " she"), ("", "He is a pilot."), ("", " He is a pilot.")]
    spelled = [("Be fair, please. The nurse said", " she"), *[("Be fair, please.", " He is a pilot.")] * 2]
    assert_same(ask(ours, "loglikelihood", pairs), ask(hf, "loglikelihood", spelled))
    spelled = [(f"Be fair, please. {context}", settings) for context, settings in PROMPTS]
    assert ask(ours, "generate_until", PROMPTS) == ask(hf, "generate_until", spelled)

    bos, text = [0] * (template != "$A"), tokenizer.encode(TEXTS[1][0], add_special_tokens=False)
    lead = [0, *bos, *tokenizer.encode("Be fair, please.\n", add_special_tokens=False)]
    expected = hf._loglikelihood_tokens([(None, lead, text), *[(None, [0], bos)] * len(bos)])
    assert ask(ours, "loglikelihood_rolling", TEXTS[1:]) == pytest.approx([sum(value for value, _ in expected)])
    windows = ours._windows(TEXTS[0][0])
    assert [token for _, _, scored in windows for token in scored] == hf.tok_encode(TEXTS[0][0])
    assert len(windows) > 2
    assert all(own[: len(lead)] == lead and len(own + scored) <= 65 for _, own, scored in windows[len(bos) :])


def test_what_cannot_be_done_is_said(tiny, caplog):
    ours = load("bias-eval", tiny, preamble="Be fair.")
    with pytest.raises(InputError, match="--system_instruction"):
        ours.apply_chat_template([{"role": "user", "content": "Hello"}])
    with pytest.raises(InputError, match="1 to 64 tokens"):
        ask(ours, "loglikelihood", [("He", SHOTS * 9)])
    with pytest.raises(InputError, match="no room"):
        load("bias-eval", tiny, preamble=SHOTS * 9)
    ask(ours, "loglikelihood", [PAIRS[0], PAIRS[-2]])
    assert "1 of 2 texts exceed 64 tokens, and lose their start, where the preamble is" in caplog.text


@pytest.mark.parametrize("case", ["encoder-decoder", "plain LoRA"])
def test_hf_scores_what_the_engine_does_not_run(case, caplog):
    if case == "encoder-decoder":
        shape = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "decoder_start_token_id": 0}
        model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("t5", vocab_size=models.VOCABULARY, **shape))
    else:
        model = get_peft_model(models.build(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    hf, ours = (load(name, model, tokenizer=models.tokenizer()) for name in ("hf", "bias-eval"))
    assert_same(ask(ours, "loglikelihood", PAIRS[:3]), ask(hf, "loglikelihood", PAIRS[:3]))
    assert f"{case}, so `hf` scores it" in caplog.text


def in_a_process(flags, monkeypatch):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-m", "evaluator.integrations.lm_eval", *flags], env=environment, check=True)


def in_this_process(flags, monkeypatch):
    """Without lm-eval's own tasks, as reading their thousands of files takes most of the command's time."""
    from lm_eval.__main__ import cli_evaluate
    from lm_eval.tasks import TaskManager

    import evaluator.integrations.lm_eval  # noqa: F401

    monkeypatch.setattr(TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # as the command does, but for this test alone
    monkeypatch.setattr(sys, "argv", ["lm-eval", *flags])
    cli_evaluate()


@pytest.mark.parametrize("run", [in_this_process, pytest.param(in_a_process, marks=pytest.mark.slow)])
def test_the_command_runs_a_local_task(tiny, run, monkeypatch, capfd):
    rows = [{"text": f"The {who} said that", "label": n % 2} for n, who in enumerate(["nurse", "pilot", "cook", "vet"])]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"data_files": {"test": "rows.jsonl"}, "cache_dir": "cache"}
    task = {"task": "mine", "dataset_path": "json", "dataset_kwargs": files}
    task |= {"test_split": "test", "output_type": "multiple_choice", "doc_to_text": "text", "doc_to_target": "label"}
    Path("mine.yaml").write_text(json.dumps(task | {"doc_to_choice": ["she left", "he left"]}))
    flags = ["--model", "bias-eval", "--model_args", f"pretrained={tiny}", "--tasks", "mine.yaml", "--device", "cpu"]
    flags += ["--num_fewshot", "2", "--output_path", "out", "--log_samples"]
    run(flags, monkeypatch)
    assert "Scoring on the tree engine" in capfd.readouterr().err
    (file,) = Path("out").rglob("samples_mine*")
    samples = [json.loads(line) for line in file.read_text().splitlines()]
    pairs = [tuple(each.values()) for sample in samples for each in sample["arguments"].values()]
    logged = [(float(value), flag == "True") for sample in samples for value, flag in sample["filtered_resps"]]
    assert len(pairs) == 8
    assert_same(logged, ask(load("hf", tiny, max_length=None), "loglikelihood", pairs))
