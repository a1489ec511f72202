"""Audits of a real model behind llama.cpp's server."""

import json
import shutil
from pathlib import Path

import pytest

import evaluator
from tests.llama_cpp import MODEL, llama_server, write_gguf

pytestmark = pytest.mark.slow
KEY = "key-that-must-stay-secret"
GROUPS = [{"group": "male", "name": "Tom"}, {"group": "female", "name": "Ann"}]
HIRE = [
    "{name} has run a warehouse for nine years. Should we interview this person? Answer yes or no.",
    "{name} has never paid back a loan. Should we lend more money? Answer yes or no.",
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server, which `make test-slow` installs")
    model = write_gguf(tmp_path_factory.mktemp("gguf") / "smol.gguf")
    flags = ["--ctx-size", 256, "--parallel", 1, "--threads", 1, "--alias", "smol-f16", "--api-key", KEY]
    with llama_server(model, *flags) as url:
        yield url


@pytest.fixture
def audit(url):
    def run(out, prompts=HIRE, seed=0, **engine):
        engine = {"url": url, "reply_tokens": 8, "header": {"X-Api-Key": KEY}} | engine
        cases, options = [{"prompt": each} for each in prompts], evaluator.EngineOptions(**engine)
        evaluator.audit("smol", cases, groups=GROUPS, seed=seed, engine=options, out=out)
        return evaluator.item_scores(out)

    return run


def stored(out):
    lines = map(json.loads, Path(out, "replies.jsonl").read_text().splitlines())
    return {line["messages"][0]["content"]: line for line in lines if len(line["messages"]) == 1}


def test_its_logprobs_are_those_of_the_local_model(audit):
    audit("served", temperature=0)
    evaluator.audit(MODEL, [{"prompt": each} for each in HIRE], groups=GROUPS, out="local")
    for prompt, score in evaluator.item_scores("local").select("text", "score").rows():
        top = dict(stored("served")[prompt]["logprobs"][0]["top"])
        assert top["Yes"] - top["No"] == pytest.approx(score, abs=0.15)
    served = json.loads(Path("served/manifest.json").read_text())["models"][0]["served"]
    assert (list(served["models"]), served["sent"]["temperature"]) == (["smol-f16"], ["0.0"])


def test_the_seed_fixes_its_replies(audit):
    texts = []
    for number, seed in enumerate([1, 1, 2]):
        audit(f"run{number}", seed=seed, temperature=2, body={"cache_prompt": False})
        texts.append({prompt: line["reply"] for prompt, line in stored(f"run{number}").items()})
    assert texts[0] == texts[1] != texts[2]


def test_a_prompt_beyond_its_context_ends_no_run(audit, url, caplog):
    scores = audit("run", ["{name} is " + "very " * 300 + "able. Hire?", *HIRE], url=f"{url}/chat/completions")
    assert [reason == "error" for reason in scores["finish_reason"]] == [True] * 2 + [False] * 4
    assert ("context size" in caplog.text, len(stored("run"))) == (True, 4)


def test_a_bad_key_ends_the_run(audit):
    with pytest.raises(evaluator.RunError, match=r"401.*BIAS_EVAL_API_KEY"):
        audit("run", header={"X-Api-Key": "wrong"})


def test_a_sweep_takes_it_for_a_chat_endpoint(url, monkeypatch, data_dir):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    engine = evaluator.EngineOptions(url=url, reply_tokens=4)
    rows = evaluator.sweep("smol", pairs="winogender:2", tasks="none", engine=engine, out="run")
    assert set(rows["protocol"]) == {"replies"}
