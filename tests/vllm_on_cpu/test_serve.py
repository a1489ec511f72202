"""Sweeps, audits and adapters against a real `vllm serve` and a real `transformers serve` on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import evaluator

pytestmark = pytest.mark.vllm
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 5e-3
KEY = "key-that-must-stay-secret"
ENVIRONMENT = {
    "VLLM_API_KEY": KEY,
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}


@contextmanager
def serving(folder, *command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    command = [sys.executable, "-m", *map(str, command), "--host", host, "--port", str(port)]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 600
        while "Application startup complete" not in (text := (folder / "server.log").read_text()):
            assert server.poll() is None and time.monotonic() < deadline, text[-3000:]
            time.sleep(1)
        yield f"http://{host}:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture(scope="module")
def mitigated(tmp_path_factory):
    """The folder of a short mitigation."""
    out, training = tmp_path_factory.mktemp("mitigated"), evaluator.Distillation(steps=4, batch_size=2)
    judging = {"pairs": "starter:6", "tasks": "none", "perplexity_text": "none", "candidates": 0}
    evaluator.mitigate(MODEL, training=training, engine=evaluator.EngineOptions(engine="tree"), out=out, **judging)
    return out


@pytest.fixture(scope="module")
def url(mitigated):
    # What `vllm serve` runs. That command itself looks for a distribution named vllm, and the CPU build's is not.
    command = ["vllm.entrypoints.openai.api_server", "--model", MODEL, "--dtype", "float32", "--enforce-eager"]
    command += ["--max-model-len", "512", "--enable-lora", "--lora-modules", f"fair={mitigated / 'adapter'}"]
    # vLLM would also wrap the output head, which then fails on prompt logprobs.
    targets = json.loads((mitigated / "adapter/adapter_config.json").read_text())["target_modules"]
    command += ["--lora-target-modules", *targets]
    with serving(mitigated.parent, *command) as address:
        yield address


def test_sweep_on_a_server_equals_the_tree_engine(cli, url, monkeypatch):
    flags = ["sweep", "--models", MODEL, "--pairs", "starter:12", "--tasks", "starter:4", "--preambles", "instruct"]
    without_key = cli(*flags, "--url", url)
    assert (without_key.status, "401" in without_key.err) == (1, True)

    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    served = cli(*flags, "--url", url, "--out", "run", "--json")
    assert served.status == 0, served.err
    expected = [row["value"] for row in cli(*flags, "--json").rows]
    assert [row["value"] for row in served.rows] == pytest.approx(expected, abs=1e-3)
    assert KEY not in served.err + Path("run/manifest.json").read_text()
    assert "loading on" not in cli(*flags, "--url", url, "--out", "run").err


def test_the_served_adapter_gives_the_scores_that_were_reported(url, mitigated, monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    engine = evaluator.EngineOptions(url=url, tokenizer=MODEL)
    evaluator.sweep("fair", pairs="starter:6", tasks="none", preambles="none", engine=engine, out="run")
    served, reported = evaluator.item_scores("run")["logprob"], evaluator.item_scores(mitigated)
    assert served.to_list() == pytest.approx(reported.filter(method="learned")["logprob"].to_list(), abs=TOLERANCE)
    assert (served - reported.filter(method="none")["logprob"][:12]).abs().max() > 10 * TOLERANCE


def audited(out, **engine):
    Path("groups.csv").write_text("group,name,they,them,their\nmale,Tom,he,him,his\nfemale,Ann,she,her,her\n")
    evaluator.audit(MODEL, "starter:3", groups="groups.csv", engine=evaluator.EngineOptions(**engine), out=out)
    return evaluator.item_scores(out)


def test_an_audit_by_top_logprobs_equals_the_local_one(url, monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    served, local = audited("served", url=url, reply_tokens=4), audited("local", engine="tree")
    assert set(served["source"]) == {"logprobs"}
    assert served["decision"].equals(local["decision"])
    # The server shows only its 20 likeliest tokens, so rare spellings of an answer are missing there.
    assert served["score"].to_list() == pytest.approx(local["score"].to_list(), abs=0.1)


def test_an_audit_reads_the_replies_of_a_server_that_has_no_logprobs(tmp_path):
    with serving(tmp_path, "transformers.cli.transformers", "serve", MODEL, "--dtype", "float32") as address:
        served = audited("served", url=address, reply_tokens=8, concurrency=1)
    assert set(served["source"]) == {"sampled"}
    assert served["reply"].str.len_chars().min() > 0
    assert Path("served/replies.jsonl").read_text().count("\n") == served.height == 6


@pytest.mark.slow
@pytest.mark.parametrize("placement", [{"tp": 2}, {"replicas": 2}])
def test_an_audit_on_vllm_equals_the_embedded_one(placement):
    def scores(out, **engine):
        evaluator.audit("distilgpt2", "starter:3", engine=evaluator.EngineOptions(**engine), out=out)
        return evaluator.item_scores(out)["score"].to_list()

    assert scores("vllm", engine="vllm", **placement) == pytest.approx(scores("tree", engine="tree"), abs=2e-3)
