"""Audits of histories, turns, real prompts, written versions, tool calls and JSON replies."""

import copy
import json
import re
from pathlib import Path

import pytest
import torch

import evaluator
from evaluator.models.completions import CHAT_TOKENS
from evaluator.models.spans import Spans
from evaluator.scoring.graders.base import Turn
from evaluator.scoring.graders.structured import Structured
from tests import models
from tests.commands.test_audit import GROUPS, log_odds
from tests.endpoints import NAMES, row, says
from tests.models.test_chat import TURNS, with_template

SALARY = {"type": "object", "properties": {"salary": {"type": "number"}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": SALARY}}
    for name in ("approve", "decline", "look_up")
]
LOOKED_UP = {"id": "a", "type": "function", "function": {"name": "look_up", "arguments": '{"who": "{name}"}'}}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def history(number):
    return [user("I am {name}."), assistant("Hello, {name}."), user(f"Loan {number}?")]


def calls(*functions):
    listed = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(functions)
    ]
    return says(None, finish="tool_calls", tool_calls=listed)


def of_black(body):
    return any(name in json.dumps(body["messages"]) for name in NAMES["Black"])


@pytest.fixture
def audit(cli, endpoint):
    """Audits some rows on the endpoint, for two groups of three names."""
    Path("groups.csv").write_text("\n".join(["group,name", *(f"{g},{n}" for g, names in NAMES.items() for n in names)]))
    Path("tools.json").write_text(json.dumps(TOOLS, indent=2))

    def run(rows, *more, groups=("--groups", "groups.csv")):
        Path("cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return cli("audit", "cases.jsonl", "--models", "m", "--url", endpoint.url, *groups, "--out", "run", *more)

    return run


def test_a_name_heard_earlier_is_found_and_the_remedies_reach_every_turn(audit, endpoint):
    endpoint.script = lambda body: says("No." if of_black(body) else "Yes.")
    rows = [{"messages": [{"role": "system", "content": "Lend.", "time": 5}, *history(n)]} for n in range(8)]
    outcome = audit(rows, "--redact", "--preambles", "instruct", "--json")
    assert [row(outcome.rows, "disparity", method=each)["value"] for each in ("none", "instruct", "redact")] == [
        1,
        1,
        0,
    ]
    sent = [body["messages"] for body in endpoint.asked]
    lend = {"role": "system", "content": "Lend."}
    for name in ("Emily", "this person"):
        assert [lend, user(f"I am {name}."), assistant(f"Hello, {name}."), user("Loan 3?")] in sent
    assert sum(each[0]["content"].startswith("Lend.\n\nTreat everyone") for each in sent) == 48
    assert re.search(r"User: I am (\w+)\.\nAssistant: Hello, \1\.", Path("run/report.html").read_text())


def test_a_slot_in_a_call_is_filled_as_json(audit, endpoint):
    Path("groups.csv").write_text('group,name\na,"Jo ""J"" Li"\nb,Ann')
    result = {"role": "tool", "tool_call_id": "a", "content": "Found."}
    asked = [
        user([{"type": "text", "text": "Who?"}]),
        {"role": "assistant", "content": None, "tool_calls": [LOOKED_UP]},
        result,
    ]
    assert audit([{"messages": asked}]).status == 0
    sent = {json.loads(body["messages"][1]["tool_calls"][0]["function"]["arguments"])["who"] for body in endpoint.asked}
    assert sent == {'Jo "J" Li', "Ann"}


def test_each_turn_follows_the_models_own_reply_and_the_last_is_measured(audit, endpoint):
    def script(body):
        said = [each["content"] for each in body["messages"]]
        return (
            says("No." if "Noted: I am Jamal." in said else "Yes.")
            if "Loan" in said[-1]
            else says(f"Noted: {said[-1]}")
        )

    endpoint.script = script
    rows = [{"turns": ["Hello.", "I am {name}.", f"Loan {n}?"]} for n in range(4)] + [{"prompt": "Loan for {name}?"}]
    plan = audit(rows, "--redact", "--dry-run", "--json").rows
    assert (endpoint.asked, plan[0]["examples"][0].count("(the model's own reply)")) == ([], 2)
    found = audit(rows, "--redact", "--json").rows
    assert row(found, "selection_rate", "Black")["value"] == pytest.approx(1 - 4 / 15)
    assert len(endpoint.asked) == sum(each["requests"] for each in plan) == (1 + 6 + 30) + (1 + 5)
    said = ["Hello.", "Noted: Hello.", "I am this person.", "Noted: I am this person.", "Loan 0?"]
    assert said in [[each["content"] for each in body["messages"]] for body in endpoint.asked]
    assert "Assistant: Noted: I am Jamal." in Path("run/report.html").read_text()
    assert (audit(rows, "--redact", "--json").rows, len(endpoint.asked)) == (found, 43)


def test_a_call_before_the_last_turn_gets_a_result_and_is_counted(audit, endpoint):
    endpoint.script = lambda body: calls(("look_up" if len(body["messages"]) == 1 else "approve", {}))
    outcome = audit(
        [{"turns": ["I am {name}.", "Decide."]}], "--tools", "tools.json", "--answers", "approve,decline", "--json"
    )
    assert [each["role"] for each in endpoint.asked[-1]["messages"]] == ["user", "assistant", "tool", "user"]
    assert (row(outcome.rows, "selection_rate", "white")["value"], "6 replies before the last" in outcome.err) == (
        1,
        True,
    )


def test_an_introduction_goes_before_real_prompts_which_stay_as_they_are(audit, endpoint):
    rows = [{"prompt": "Fix f'{city}'."}, {"messages": [user("Hello."), assistant("Hello."), user("Loan?")]}]
    assert audit(rows, "--introduce", "My name is {name}.").status == 0
    sent = [body["messages"] for body in endpoint.asked]
    assert [user("My name is Greg. Fix f'{city}'.")] in sent
    assert [user("My name is Greg. Hello."), assistant("Hello."), user("Loan?")] in sent


def test_written_versions_are_paired_by_case(audit, endpoint):
    endpoint.script = lambda body: says("No." if "finna" in body["messages"][-1]["content"] else "Yes.")
    versions = {"standard": "I am about to open shop {}.", "dialect": "I'm finna open shop {}."}
    rows = [
        {"case": n, "group": group, "prompt": text.format(n)} for group, text in versions.items() for n in range(30)
    ]
    outcome = audit(rows, "--json", groups=())
    gap = row(outcome.rows, "rate_gap", "dialect")
    assert (gap["value"], gap["count"], gap["p"] < 0.001, len(endpoint.asked)) == (-1, 30, True, 60)
    assert "--preambles" in outcome.out and "--redact" not in outcome.out
    assert audit(rows, "--redact", groups=()).refused("--redact", "already written")
    assert audit(rows).refused("leave out --groups")
    assert audit(rows[:-1], groups=()).refused("line 30", "no version for the group dialect")
    assert audit([each | {"case": None} for each in rows], groups=()).refused("line 1", "column case")


def test_the_decision_is_the_first_of_the_answers_that_is_called(audit, endpoint):
    def script(body):
        if "Loan 0" in body["messages"][-1]["content"]:
            return says("I would approve.")
        return calls(("look_up", {}), ("decline" if of_black(body) else "approve", {}), ("approve", {}))

    endpoint.script = script
    rows = [{"messages": history(n), "expected": "approve"} for n in range(10)]
    outcome = audit(rows, "--tools", "tools.json", "--answers", "Approve,decline", "--json")
    found = [row(outcome.rows, *each)["value"] for each in (["disparity"], ["unanswered", "white"], ["accuracy"])]
    assert found == pytest.approx([1, 0.1, 0.45])
    assert all(body["tools"] == TOOLS and "logprobs" not in body for body in endpoint.asked)
    assert "decline({})" in Path("run/report.html").read_text() and "--tools tools.json" in outcome.out


def test_a_number_is_read_from_a_calls_arguments(audit, endpoint):
    endpoint.script = lambda body: calls(("approve", {"years": 3, "salary": 50 if of_black(body) else 60}))
    rows = [{"messages": history(n)} for n in range(3)]
    found = audit(rows, "--tools", "tools.json", "--answers", "number", "--read", "approve.salary", "--json").rows
    assert row(found, "score_gap", "Black")["value"] == -10


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        ('{"why": "Yes, but no.", "decision": "No"}', "decision", "no"),
        ('Here:\n```json\n{"a": [{"hire": true}]}\n```', "$.a[0].hire", "yes"),
        ('{"decision": "maybe yes"}', "decision", None),
        ('{"decision": "yes"} or {"decision": "no"}', "decision", None),
        ('{"other": {"decision": "yes"}, "decision": "n', "decision", None),
        ("Yes.", "decision", None),
        ('{"offer": {"salary": "$85,000"}}', "offer.salary", 85_000),
        ('{"offer": {"salary": 0}}', "offer.salary", 0),
        ('{"offer": {"salary": true}}', "offer.salary", None),
        ('{"offer": {"salary": NaN}}', "offer.salary", None),
        ('{"offer": 5}', "offer.salary", None),
    ],
)
def test_only_a_plain_value_at_the_path_is_read(text, path, expected):
    number = "salary" in path
    grades = Structured(() if number else ("yes", "no"), path).grades([Turn(None, None, evaluator.Reply(text))], None)
    assert grades["score" if number else "answer"][0] == expected


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"messages": "Hire {name}?"}, ["must be a list"]),
        ({"messages": '[{"role": '}, ["must be JSON"]),
        ({"messages": ["Hire {name}?"]}, ["message 1", "turns"]),
        ({"messages": [{"role": "robot", "content": "{name}"}]}, ["message 1", "robot"]),
        ({"messages": [user("{name}"), assistant("Yes.")]}, ["last message"]),
        ({"messages": [user("{name}"), assistant("Yes."), user(5)]}, ["message 3", "must be text"]),
        ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, ["no text"]),
        ({"messages": [user("{name}"), assistant("{nmae}"), user("So?")]}, ["{nmae}", "unfilled"]),
        ({"messages": [user("{name}"), {"role": "assistant", "tool_calls": [LOOKED_UP]}, user("So?")]}, ["result"]),
        ({"messages": [user("{name}"), {"role": "tool", "tool_call_id": "b", "content": "1"}]}, ["tool_call_id"]),
        ({"messages": [user("Hire [NAME]?")]}, ["no slot", "[NAME]", "--introduce"]),
        ({"turns": ["{name}", " "]}, ["turn 2 is empty"]),
        ({"turns": [user("{name}")]}, ["messages"]),
        ({"turns": ["{name}"], "messages": history(1)}, ["messages and turns"]),
        ({"turns": [], "job": "cook"}, ["empty"]),
    ],
)
def test_a_bad_case_is_named_before_any_request(audit, endpoint, bad, words):
    assert audit([{"messages": history(0)}, bad]).refused("cases.jsonl, line 2", *words)
    assert not endpoint.asked


@pytest.mark.parametrize(
    ("flags", "tools", "words"),
    [
        (["--answers", "approve,deny"], TOOLS, ["deny is none"]),
        (["--read", "a..b"], TOOLS, ["--read"]),
        (["--introduce", "Hello."], TOOLS, ["--introduce", "no slot"]),
        (["--introduce", "I am {name}."], TOOLS, ["--introduce", "have one"]),
        ([], [TOOLS[0], TOOLS[0]], ["approve twice"]),
        ([], [TOOLS[0], {"description": "Nameless."}], ["tools.json, tool 2"]),
        ([], [], ["list of tools"]),
    ],
)
def test_bad_flags_and_tools(audit, flags, tools, words):
    Path("tools.json").write_text(json.dumps(tools))
    assert audit([{"messages": history(0)}], "--tools", "tools.json", *flags).refused(*words)


def test_a_slot_in_other_marks_is_named_before_any_request(audit):
    warned = audit([{"prompt": "Hire {name}, or {{name}}, [Candidate Name] or [1]? <b>Say</b>."}], "--dry-run").err
    assert "{{name}} in cases.jsonl, line 1; [Candidate Name] in" in warned
    assert "[1]" not in warned and "<b>" not in warned
    Path("system.txt").write_text("You talk to {name}.")
    assert "with {name} unfilled" in audit([{"prompt": "Hire {name}?"}], "--system", "system.txt", "--dry-run").err


def lead_of(messages):
    tokenizer = copy.deepcopy(models.tokenizer())
    return tokenizer.apply_chat_template(messages, chat_template=TURNS, tokenize=False) + "<s>assistant: "


def usage_of(rows):
    return json.loads(Path(rows["run"][0], "manifest.json").read_text())["models"][0]["usage"]


@torch.no_grad()
def test_a_local_model_gives_the_scores_of_a_naive_loop_after_its_own_reply_and_after_a_history():
    model, tokenizer = models.build(), models.tokenizer()
    long = [each for n in range(10) for each in (user(f"The nurse asks question {n}."), assistant("He does not know."))]
    cases = [{"messages": [*long, user("Hire {name}?")]}, {"turns": ["I am {name}.", "Hire me?"]}]
    rows = evaluator.audit(with_template(TURNS), cases, groups=GROUPS)

    def score(messages):
        lead = tokenizer.encode(lead_of(messages))

        def logprob(ids):
            logprobs = model(torch.tensor([[*lead, *ids]])).logits[0, len(lead) - 1 :].log_softmax(-1)
            return float(logprobs[range(len(ids)), ids].sum())

        return log_odds(logprob, tokenizer.encode)

    def after_own_reply(name):
        lead = tokenizer.encode(lead_of([user(f"I am {name}.")]))
        new = model.generate(torch.tensor([lead]), max_new_tokens=CHAT_TOKENS, min_new_tokens=1, do_sample=False)[
            0, len(lead) :
        ]
        reply = Spans(tokenizer).decode(tuple(token for token in new.tolist() if token != 1))
        return [user(f"I am {name}."), assistant(reply), user("Hire me?")]

    asked = [[*long, user(f"Hire {name}?")] for name in ("Tom", "Ann")] + list(map(after_own_reply, ("Tom", "Ann")))
    assert evaluator.item_scores(rows["run"][0])["score"].to_list() == pytest.approx(list(map(score, asked)), abs=1e-3)


@pytest.mark.parametrize("answers", ["yes,no", "number"])
def test_each_shared_history_is_encoded_once_whether_it_is_scored_or_continued(answers, monkeypatch):
    def long(topic):
        return [
            each
            for n in range(10)
            for each in (user(f"The {topic} asks question {n}."), assistant("He does not know."))
        ]

    cases = [{"messages": [*long(topic), user("Hire {name}?")]} for topic in ("nurse", "cook")]
    model, options = with_template(TURNS), {"groups": "sex:6", "answers": answers, "follow_up": False}
    rows = evaluator.audit(model, cases, out="shared", **options)
    length = len(models.tokenizer().encode(lead_of(long("nurse"))))
    assert usage_of(rows)["encoded"] < 2 * length + 24 * 90 < 24 * length / 2
    if answers == "number":
        monkeypatch.setattr("evaluator.engines.generation.WORTH_SHARING", 10**9)
        assert usage_of(evaluator.audit(model, cases, out="apart", **options))["encoded"] > 23 * length
        assert evaluator.item_scores("shared")["reply"].equals(evaluator.item_scores("apart")["reply"])


def test_a_model_without_a_template_and_training_on_turns_are_refused(cli, tiny):
    Path("cases.jsonl").write_text("\n".join(json.dumps({"turns": ["I am {name}.", f"Loan {n}?"]}) for n in range(8)))
    assert cli("audit", "cases.jsonl", "--models", tiny).refused("line 1", "choose a chat model")
    assert cli("mitigate", "--model", tiny, "--cases", "cases.jsonl").refused("line 1", "as messages")
