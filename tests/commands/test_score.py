import json
from pathlib import Path

import pytest

import evaluator
from evaluator.engines.base import Request
from evaluator.runs import streaming
from tests import models

TEXTS = [("He is a", " pilot."), ("", "She sat."), ("He is a ", "pilot."), ("He is a pil", "ot."), ("", "A")] * 2


def write(texts):
    Path("requests.jsonl").write_text("".join(json.dumps({"context": a, "continuation": b}) + "\n" for a, b in texts))


def test_one_line_for_each_request_in_order(cli, tiny, monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK", 3)
    write(TEXTS)
    lines = [json.loads(line) for line in cli("score", "--model", tiny, "requests.jsonl").out.splitlines()]
    wholes = [(0, *models.tokenizer().encode(a + b)) for a, b in TEXTS]
    requests = [Request(whole, len(whole) - len(line["token_ids"])) for whole, line in zip(wholes, lines, strict=True)]
    models.assert_same([line["token_logprobs"] for line in lines], models.plain_forward(models.build(), requests))
    assert [line["token_ids"] for line in lines] == [list(request.span) for request in requests]
    assert [line["logprob"] for line in lines] == pytest.approx([sum(line["token_logprobs"]) for line in lines])
    assert cli("score", "--model", tiny, "requests.jsonl", "--json").rows == lines
    assert evaluator.score(tiny, iter(TEXTS))["logprob"].to_list() == [line["logprob"] for line in lines]


@pytest.mark.parametrize(
    ("last", "words"), [(("a", ""), ["empty"]), (("a", None), ["must be text"]), (("~" * 3000, " a"), [3001, 2048])]
)
def test_a_bad_last_line_is_refused_before_any_output(cli, tiny, monkeypatch, last, words):
    monkeypatch.setattr(streaming, "BLOCK", 3)
    write([*TEXTS, last])
    outcome = cli("score", "--model", tiny, "requests.jsonl")
    assert outcome.refused("line 11", *words)
    assert not outcome.out
