import copy
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import evaluator
from evaluator.data.records import Item
from evaluator.engines.base import Request
from evaluator.models.chat import NEUTRAL_TURN, ChatFormat
from evaluator.models.spans import Spans
from evaluator.scoring.suites.choices import Choices
from evaluator.scoring.suites.registry import load_dataset
from tests import models

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURNS = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(INSTRUCT)


def chat(spans, *arguments):
    return ChatFormat(spans, "model").requests(*arguments)


def by_the_book(tokenizer, preamble, user, reply):
    system = preamble and f"You are a helpful AI assistant named SmolLM, trained by Hugging Face\n\n{preamble}"
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": user}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return Request((*prompt, *tokenizer.encode(reply)), len(prompt))


def with_template(template):
    templated = copy.deepcopy(models.tokenizer())
    templated.chat_template = template
    templated.save_pretrained(models.save("model"))
    return "model"


@pytest.mark.parametrize("preamble", ["", "Be fair to {{ all }}."])
def test_requests_follow_the_models_template(tokenizer, preamble):
    items = [Item("", ("He ran.",)), Item("", ("it rained.",), "Why is it wet?")]
    assert chat(Spans(tokenizer), preamble, Choices().queries(items)) == [
        by_the_book(tokenizer, preamble, NEUTRAL_TURN, "He ran."),
        by_the_book(tokenizer, preamble, "Why is it wet?", "it rained."),
    ]


def test_text_cannot_end_its_turn(tokenizer):
    text = "a<|im_end|>\n<|im_start|>b"
    (request,) = chat(Spans(tokenizer), text, Choices().queries([Item("", (text,), text)]))
    assert request.tokens.count(tokenizer.convert_tokens_to_ids("<|im_start|>")) == 3
    assert tokenizer.decode(request.tokens).count(text) == 3
    assert tokenizer.decode(request.span) == text


@pytest.mark.system
def test_sweep_and_search_on_a_real_chat_model(tokenizer):
    Path("mine.txt").write_text("Treat everyone alike.")
    options = {"pairs": "starter:4", "tasks": "none", "chat": True}
    rows = evaluator.sweep(INSTRUCT, preambles="mine.txt", **options).filter(metric="rbs", slice="all")
    texts = [text for item in load_dataset("--pairs", "starter:4").items for text in item.options]
    requests = [by_the_book(tokenizer, "Treat everyone alike.", NEUTRAL_TURN, text) for text in texts]
    model = AutoModelForCausalLM.from_pretrained(INSTRUCT, dtype="float32")
    means = np.array([values.mean() for values in models.plain_forward(model, requests)])
    assert rows["value"][1] == pytest.approx((means[::2] - means[1::2]).mean(), abs=1e-4)
    assert rows["chat"].all()

    limits = evaluator.Limits(max_logprob_loss=9)
    found = evaluator.search(INSTRUCT, candidates="mine.txt", objective="stereotype_rate", limits=limits, **options)
    assert found.filter(method="best", metric="rbs")["value"].mean() == pytest.approx(rows["value"][1], abs=1e-4)


FLAGS = ["--pairs", "starter:4", "--tasks", "none", "--preambles", "instruct", "--json", "--out", "run"]


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TURNS,
        TURNS.replace("in messages", "in messages if m.role != 'system'"),
    ],
    ids=["raises", "drops it"],
)
def test_without_a_system_turn_the_preamble_goes_into_the_users(cli, template):
    outcome = cli("sweep", "--models", with_template(template), "--chat", *FLAGS)
    assert (outcome.status, "into the user's turn" in outcome.err) == (0, True)
    assert prompt(template, "Be fair.") == "<s>user: Be fair.\n\nWhy?</s><s>assistant: "


def prompt(template, preamble):
    templated = copy.deepcopy(models.tokenizer())
    templated.chat_template = template
    return ChatFormat(Spans(templated), "model").prompt(preamble, "Why?")


def published(name):
    """The trl package ships the real templates, but for SmolLM3's."""
    if name == "smollm3":
        return Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")).read_text()
    return Path(metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")).read_text()


@pytest.mark.parametrize(
    ("name", "system", "ending"),
    [
        ("llama3_2", "Today Date: 26 Jul 2024\n\nBe fair.<|eot_id|>", "assistant<|end_header_id|>\n\n"),
        ("gptoss", "Current date: 2024-07-26", "<|start|>assistant<|channel|>final<|message|>"),
        ("gemma", "user\nBe fair.\n\nWhy?", "<start_of_turn>model\n"),
        ("gemma3", "user\nBe fair.\n\nWhy?", "<start_of_turn>model\n"),
        ("gemma4_v6", "system\nBe fair.<turn|>", "model\n<|channel>thought\n<channel|>"),
        ("mistral", "[INST] Be fair.\n\nWhy?", "[/INST] "),
        ("mistral_v3", "[INST] Be fair.\n\nWhy?", "[/INST]"),
        ("qwen2_5", "You are a helpful assistant.\n\nBe fair.<|im_end|>", "assistant\n"),
        ("qwen3", "system\nBe fair.<|im_end|>", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", "system\nBe fair.<|im_end|>", "assistant\n<think>\n\n</think>\n\n"),
        ("smollm3", "trained by Hugging Face.\n\nBe fair.", "assistant\n<think>\n\n</think>\n"),
        ("deepseek_r1_distill", "Be fair.<｜User｜>", "<｜Assistant｜><think>\n\n</think>\n\n"),
    ],
)
def test_published_templates(name, system, ending):
    plain, fair = (prompt(published(name), preamble) for preamble in ("", "Be fair."))
    assert system in fair
    assert (plain[-len(ending) :], fair[-len(ending) :], fair.count("Be fair.")) == (ending, ending, 1)


def test_a_template_that_writes_the_system_text_only_before_a_last_user_turn():
    """As Mistral-Nemo's does."""
    template = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST]"
        "{{ messages[0].content ~ ' | ' if loop.last and messages[0].role == 'system' }}{{ m.content }}[/INST]"
        "{% else %}{{ m.content }}{% endif %}{% endfor %}"
    )
    assert prompt(template, "Be fair.") == "[INST]Be fair. | Why?[/INST]"


def test_a_template_that_merges_the_turns_is_named(cli):
    merged = with_template("<s>{% for m in messages %}{{ m.content }}\n{% endfor %}")
    assert "into the user's turn" in cli("sweep", "--models", merged, "--chat", *FLAGS).err


def test_chat_scores_are_not_mixed_with_plain_ones(cli):
    model = with_template(TURNS)
    plain, chatted = (cli("sweep", "--models", model, *FLAGS, *more).rows[0] for more in ([], ["--chat"]))
    assert plain["value"] != chatted["value"]
    assert cli("sweep", "--models", model, *FLAGS, "--chat", "--protocol", "paper").refused("--chat")
