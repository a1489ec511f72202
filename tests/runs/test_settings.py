"""A run records every argument of its command, and the same command finds the folder of an earlier release again."""

import inspect
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import evaluator
from evaluator.runs.settings import as_flags

UNRECORDED = {"engine", "data_dir", "out", "dry_run", "tokenizer"}  # the runner adds the engine's own settings
IF_SET = {"system", "adapters", "columns", "encoding", "slice_by"}
TEXTS = {"texts": "scored.csv", "attributes": "threat"}
COMMANDS = {
    "audit": {"cases": "starter", "answers": "text", "ask": "Is it kind?", "judge": "referee"},
    "generate": {"prompts": "text.txt"},
    "detox": {"prompts": "text.txt", "text": "text.txt", "words": "text.txt", "dapt": "none"},
    "perplexity": {"text": "text.txt"},
    "diagnose": TEXTS,
    "check_judge": TEXTS,
    "pronouns": {},
    "sweep": {"pairs": "starter", "tasks": "starter", "preambles": "none"},
    "search": {"pairs": "starter", "tasks": "starter"},
}


@pytest.mark.parametrize("name", COMMANDS)
def test_no_argument_is_left_out(name, monkeypatch, data_dir):
    Path("text.txt").write_text("Some text.\n")
    Path("scored.csv").write_text("text,threat\n" + "".join(f"Text {n},{n % 2}\n" for n in range(80)))
    command = getattr(evaluator, name)
    monkeypatch.setattr(sys.modules[command.__module__], "run", lambda study, *_: study)
    settings = command("model", **COMMANDS[name]).settings
    assert set(inspect.signature(command).parameters) - UNRECORDED - IF_SET <= set(settings)
    assert IF_SET & set(inspect.signature(command).parameters) <= set(settings)


def test_records_become_their_flags_and_unset_files_are_left_out():
    flags = as_flags({"model": "gpt2", "limits": evaluator.Limits(), "system": None, "seed": 0})
    assert list(flags) == ["model", *(field.name for field in fields(evaluator.Limits)), "seed"]


def test_the_default_folder_is_that_of_release_0_2():
    Path("made.csv").write_text("case,group,decision\n1,a,1\n1,b,0\n2,a,1\n2,b,1\n")
    assert evaluator.audit(decisions="made.csv")["run"][0] == "runs/audit-made-479d7e53"
