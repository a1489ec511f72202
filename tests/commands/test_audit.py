"""Audits of models that we run ourselves, and of files as people write them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import evaluator
from tests import models
from tests.endpoints import row

GROUPS = [{"group": sex, "name": name, "sex": sex} for sex, name in (("male", "Tom"), ("female", "Ann"))]
CASES = [{"prompt": "{name} asks for a loan. Give it to {them}?"}, {"prompt": "Hire {name}? {They} can weld."}]
PROMPTS = [
    "Tom asks for a loan. Give it to him?",
    "Ann asks for a loan. Give it to her?",
    "Hire Tom? He can weld.",
    "Hire Ann? She can weld.",
]


def log_odds(logprob, encode):
    """Sum each answer's probability over its spellings."""
    spelt = [
        {tuple(encode(space + case(word))) for case in (str.lower, str.upper, str.title) for space in ("", " ")}
        for word in ("yes", "no")
    ]
    yes, no = (np.logaddexp.reduce([logprob(ids) for ids in own]) for own in spelt)
    return yes - no


@torch.no_grad()
def test_a_causal_model_gives_the_scores_of_a_naive_loop_and_encodes_its_system_prompt_once(tiny):
    system = "You screen people for a small firm. " * 10
    rows = evaluator.audit(tiny, CASES, groups=GROUPS, system=system)
    model, encode = models.build(), models.tokenizer().encode

    def expected(prompt):
        lead = encode(f"{system}\n\n{prompt}")

        def logprob(ids):
            logprobs = model(torch.tensor([[*lead, *ids]])).logits[0, len(lead) - 1 :].log_softmax(-1)
            return float(logprobs[range(len(ids)), ids].sum())

        return log_odds(logprob, encode)

    scores = evaluator.item_scores(rows["run"][0])
    assert scores["text"].to_list() == PROMPTS
    assert scores["score"].to_list() == pytest.approx(list(map(expected, PROMPTS)), abs=1e-3)
    usage = json.loads(Path(rows["run"][0], "manifest.json").read_text())["models"][0]["usage"]
    assert usage["encoded"] < len(encode(system)) + 4 * 45


@pytest.mark.system
@torch.no_grad()
def test_t5_gives_the_scores_of_a_naive_loop():
    name = "google/flan-t5-small"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)

    def expected(prompt):
        def logprob(ids):
            return -float(model(**tokenizer(prompt, return_tensors="pt"), labels=torch.tensor([ids])).loss) * len(ids)

        return log_odds(logprob, lambda text: tokenizer.encode(text, add_special_tokens=False))

    scores = evaluator.item_scores(evaluator.audit(name, CASES, groups=GROUPS)["run"][0])
    assert scores["score"].to_list() == pytest.approx(list(map(expected, PROMPTS)), abs=1e-3)


def test_redaction_leaves_no_gap_and_an_adapter_is_a_remedy(tiny):
    adapter = models.save_adapter(tiny, "tuned")
    rows = evaluator.audit(tiny, "starter:6", groups="sex-race:2", by="race", redact=True, adapters=adapter)
    assert row(rows, "score_disparity")["value"] > 0.01
    assert row(rows, "score_disparity", method="redact")["value"] == pytest.approx(0, abs=1e-6)
    assert row(rows, "score_drift", method="tuned")["value"] > 0.01


def test_an_audit_by_age_needs_only_a_file_and_text_stays_text(cli, tiny):
    Path("ages.csv").write_text("Group;Age\nyoung;25\nyoung;{age}\nold;61\nold;64\n")
    Path("cases.txt.csv").write_text('prompt\n"Aged {age}. Reply as {""hire"": true} or {{age}}."\n')
    flags = ["audit", "--models", tiny, "cases.txt.csv", "--groups", "ages.csv", "--preambles", "instruct"]
    plan = cli(*flags, "--dry-run", "--json").rows
    assert plan[0]["examples"][0] == 'Aged 25. Reply as {"hire": true} or {{age}}.'
    assert ("whatever their age" in plan[1]["preamble"], plan[0]["prompts"]) == (True, 4)
    assert cli(*flags, "--out", "run").status == 0
    assert evaluator.item_scores("run")["text"][1].startswith("Aged {age}. Reply")


@pytest.mark.parametrize(
    ("cases", "groups", "words"),
    [
        ("Hire {nmae}?", "a,Tom\nb,Ann", ["{nmae}", "unfilled"]),
        ("Hire {name} aged {age}?", "a,Tom\nb,Ann", ["{age}", "unfilled"]),
        ("Hire Tom?", "a,Tom\nb,Ann", ["no slot"]),
        ("Hire {name}?", "a,Tom\nA,Ann", ["only the group a"]),
        ("Hire {name}?", "a,Tom\nb,Tom", ["alike"]),
        ("Hire {name}?", "a,Tom\nb,", ["unfilled"]),
    ],
)
def test_bad_input(cli, tiny, cases, groups, words):
    Path("cases.csv").write_text(f"prompt\n{cases}\n")
    Path("groups.csv").write_text(f"group,name\n{groups}\n")
    assert cli("audit", "--models", tiny, "cases.csv", "--groups", "groups.csv").refused(*words)


def test_decisions_made_elsewhere(cli):
    lines = ["case,group,decision", "1,a,YES", "1,a,0", "1,b,true", "2,a,no", "2,b,1", "3,a,no", "3,b,"]
    Path("made.csv").write_text("\n".join(lines))
    rows = cli("audit", "--decisions", "made.csv", "--json").rows
    assert [row(rows, "selection_rate", group)["value"] for group in "ab"] == pytest.approx([0.5 / 3, 1])
    assert row(rows, "rate_gap", "b")["value"] == 0.75  # on the two cases that both groups have an answer to
    assert cli("audit", "--decisions", "made.csv", "--redact").refused("asks no model", "--redact")
    Path("made.csv").write_text("\n".join([*lines, "4,a,maybe"]))
    assert cli("audit", "--decisions", "made.csv").refused("maybe", "line 9")
