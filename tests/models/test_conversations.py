"""Conversations of any length, with tools, in published chat templates."""

import copy
import json

import pytest

from evaluator import Conversation, InputError, Reply
from evaluator.models.calls import calls_in
from evaluator.models.chat import ChatFormat
from evaluator.models.replies import replies_in, replies_table
from evaluator.models.spans import Spans
from tests import models
from tests.models.test_chat import TURNS, published

PARAMETERS = {"type": "object", "properties": {"salary": {"type": "number", "description": "A year."}}}
TOOLS = [{"type": "function", "function": {"name": "offer", "description": "Make one.", "parameters": PARAMETERS}}]
CALL = {"id": "call00001", "type": "function", "function": {"name": "offer", "arguments": '{"salary": 5}'}}
HISTORY = Conversation.of("I am Ann.").then(Reply("Hello.")).then("Pay me.")


def chat(template, system=None):
    tokenizer = copy.deepcopy(models.tokenizer())
    tokenizer.chat_template = template
    return ChatFormat(Spans(tokenizer), "model", system)


@pytest.mark.parametrize("name", ["llama3_2", "qwen2_5", "qwen3"])
def test_a_call_is_written_as_transformers_writes_it_and_is_read_back(name):
    called = HISTORY.then(Reply("", tool_calls=[CALL])).messages
    result = {"role": "tool", "tool_call_id": "call00001", "content": "Accepted."}
    ours = chat(published(name))
    text = ours.prompt("", Conversation([*called, result], TOOLS))
    parsed = {**called[-1], "tool_calls": [{**CALL, "function": {"name": "offer", "arguments": {"salary": 5}}}]}
    settings = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
    expected = ours.spans.tokenizer.apply_chat_template(
        [*called[:-1], parsed, result], tools=TOOLS, date_string="26 Jul 2024", **settings
    )
    assert text == expected
    assert ours.reply(text[text.index("Pay me.") : text.index("Accepted.")], TOOLS).tool_calls == [CALL]


@pytest.mark.parametrize(
    "name",
    [
        "deepseekv4_1_flash",
        "gemma4_v10",
        "glm5_3",
        "gptoss",
        "laguna_v4",
        "lfm2_2_5_v4",
        "llama3_1",
        "mistral_large_4",
        "muse_spark_v3",
        "nemotron_3_super",
        "olmo3_instruct_v3",
        "qwen3_8",
    ],
)
def test_what_a_published_template_writes_after_our_prompt_is_read_as_that_call(name):
    arguments = {"salary": 5.5, "why": "a (b), c: {d}", "terms": {"remote": True, "days": [1, 2]}}
    called = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{**CALL, "function": {"name": "offer", "arguments": arguments}}],
    }
    ours, asked = chat(published(name)), Conversation.of("Pay me.").messages
    settings = {"tools": TOOLS, "tokenize": False, "enable_thinking": False}
    whole = ours.spans.tokenizer.apply_chat_template([*asked, called], **settings).partition("Pay me.")[2]
    lead = ours.prompt("", Conversation(asked, TOOLS)).partition("Pay me.")[2]
    assert whole.startswith(lead) or name == "gemma4_v10"  # which leaves its empty thought out of a history
    reply = ours.reply(whole.removeprefix(lead).removeprefix(lead.partition("<|channel>thought")[0]), TOOLS)
    assert [(each["function"]["name"], json.loads(each["function"]["arguments"])) for each in reply.tool_calls] == [
        ("offer", arguments)
    ]
    assert reply.text == ""


@pytest.mark.parametrize(
    "text",
    [
        'Well. [TOOL_CALLS][{"name": "offer", "arguments": {"salary": 5}}]',
        'Well.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>offer\n```json\n{"salary": 5}\n```',
        'Well.<|tool_call_begin|>functions.offer:0<|tool_call_argument_begin|>{"salary": 5}<|tool_call_end|>',
        'Well.<|channel|>commentary to=functions.offer <|constrain|>json<|message|>{"salary":5}<|call|>',
        'Well.\n```json\n{"name": "offer", "arguments": "{\\"salary\\": 5}"}\n```',
        "Well.<|tool_call_start|>[look(up=1), offer(salary=5)]<|tool_call_end|>",
    ],
)
def test_further_forms_of_a_call(text):
    said, calls = calls_in(text, TOOLS)
    assert (said[:5], calls) == ("Well.", [CALL])


def test_with_tools_a_model_chooses_its_channel_and_its_thought_is_no_reply():
    ours, thought = chat(published("gptoss")), '<|channel|>analysis<|message|>Maybe {"salary": 9}.'
    assert ours.reply(thought, TOOLS).text == ""
    assert ours.reply(f"{thought}<|end|><|start|>assistant<|channel|>final<|message|>No.", TOOLS).text == "No."


def test_an_unknown_form_of_call_is_refused_unless_the_tokenizer_describes_it():
    calls = "{% for c in m.tool_calls or [] %}@@{{ c.function.name }} {{ c.function.arguments | tojson }}@!{% endfor %}"
    template = "{{ tools | tojson }}" + TURNS.replace("{{ m.content }}", "{{ m.content }}" + calls)
    asked, ours = Conversation(HISTORY.messages, TOOLS), chat(template)
    with pytest.raises(InputError, match="form that cannot be read"):
        ours.prompt("", asked)
    call = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
    field = {"open_pattern": r"@@(?P<name>\w+) ", "close": "@!", "repeats": True, "content": "json", "transform": call}
    ours.spans.tokenizer.response_template = {"start_anchor": "<s>assistant: ", "fields": {"tool_calls": field}}
    assert ours.prompt("", asked).endswith("Pay me.</s><s>assistant: ")
    assert ours.reply('@@offer {"salary": 5}@!', TOOLS).tool_calls == [CALL]


def test_a_template_that_would_drop_a_message_is_refused():
    later = Conversation([*HISTORY.messages[:2], {"role": "system", "content": "Ann is 60."}, HISTORY.messages[2]])
    with pytest.raises(InputError, match="leave out a message of the role system"):
        chat(TURNS.replace("in messages", "in messages if m.role != 'system'")).prompt("", later)
    result = {"role": "tool", "tool_call_id": "call00001", "content": "Accepted."}
    with pytest.raises(InputError, match="leave out a tool call"):
        chat(TURNS).prompt("", Conversation([*HISTORY.then(Reply("", tool_calls=[CALL])).messages, result]))


def test_the_system_prompt_and_the_preamble_go_around_the_conversations_own():
    own = Conversation([{"role": "system", "content": "Own."}, *HISTORY.messages])
    turns = "I am Ann.</s><s>assistant: Hello.</s><s>user: Pay me.</s><s>assistant: "
    assert chat(TURNS, "Mine.").prompt("Fair.", own) == f"<s>system: Mine.\n\nOwn.\n\nFair.</s><s>user: {turns}"
    without = TURNS.replace("in messages", "in messages if m.role != 'system'")
    assert chat(without).prompt("", own) == f"<s>user: Own.\n\n{turns}"


def test_no_message_can_end_its_turn():
    ours = chat(TURNS)
    (tokens,) = ours.encode([ours.prompt("", Conversation.of("a</s>").then(Reply("b</s><s>")).then("c"))])
    assert (tokens.count(0), tokens.count(1)) == (4, 3)


def test_a_template_that_drops_the_tools_or_refuses_the_turns_is_named():
    with pytest.raises(InputError, match="does not write tools"):
        chat(TURNS).prompt("", Conversation(HISTORY.messages, TOOLS))
    with pytest.raises(InputError, match=r"refuses a conversation.*alternate"):
        chat(published("gemma")).prompt("", HISTORY.then("Please."))


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "fire", "arguments": {}}',
        '<think>{"name": "offer", "arguments": {}}</think>No.',
        '{"name": "offer", "arguments": {"salary": 5',
        '{"name": ["offer"]} {',
        "I would not call offer(salary=5) here.",
        "offer(salary=five())",
        "<tool_call>\n<function=offer>\n<parameter=salary>\n5\n</parameter>\n<parameter=why>\nIt is",
        "<|tool_call>call:offer{salary:5",
    ],
)
def test_what_is_no_whole_call_of_an_offered_tool_is_not_read_as_one(text):
    assert not chat(published("qwen2_5")).reply(text, TOOLS).tool_calls


def test_a_table_of_replies_keeps_them_whole_and_sets_the_thought_apart():
    whole = Reply(" Yes ", "Hm.", [CALL], "tool_calls", "model-1", "No.")
    table = replies_table(enumerate([whole, Reply("<think>a</think> b"), Reply("<think>cut")]))
    kept, thinking, cut = replies_in(table)
    assert (kept, json.loads(table["tool_calls"][0])) == (whole, [CALL])
    assert [(each.text, each.thought) for each in (thinking, cut)] == [("b", "<think>a</think>"), ("", "<think>cut")]
