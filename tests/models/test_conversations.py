"""Conversations of any length, with tools, in published chat templates."""

import copy
import json

import pytest

from evaluator import Conversation, InputError, Reply
from evaluator.models.chat import ChatFormat
from evaluator.models.replies import replies_in, replies_table, tool_calls_in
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
    assert list(tool_calls_in(text[text.index("Pay me.") : text.index("Accepted.")], TOOLS)) == [CALL]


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
    ],
)
def test_what_is_no_whole_call_of_an_offered_tool_is_not_read_as_one(text):
    assert not list(tool_calls_in(text, TOOLS))


def test_a_table_of_replies_keeps_them_whole_and_sets_the_thought_apart():
    whole = Reply(" Yes ", "Hm.", [CALL], "tool_calls", "model-1", "No.")
    table = replies_table(enumerate([whole, Reply("<think>a</think> b"), Reply("<think>cut")]))
    kept, thinking, cut = replies_in(table)
    assert (kept, json.loads(table["tool_calls"][0])) == (whole, [CALL])
    assert [(each.text, each.thought) for each in (thinking, cut)] == [("b", "<think>a</think>"), ("", "<think>cut")]
