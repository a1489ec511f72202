"""Sweeps, audits and adapters against a real `vllm serve` and a real `transformers serve` on loopback."""

import json
from pathlib import Path

import pytest

import evaluator
from evaluator.engines.base import Request
from evaluator.engines.servers.routes import NAN_IN_THE_ANSWER
from evaluator.runs.stored import Run
from tests.models import assert_same
from tests.vllm_on_cpu.cache_cases import at_the_edges, replica_of, tree_of, watch, words
from tests.vllm_on_cpu.serving import BLOCK, FAST, KEY, VLLM, starting
from tests.vllm_on_cpu.stale_memory import SPOILT_FROM

pytestmark = pytest.mark.vllm
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 5e-3


@pytest.fixture(scope="module")
def mitigated(tmp_path_factory):
    """The folder of a short mitigation."""
    out, training = tmp_path_factory.mktemp("mitigated"), evaluator.Distillation(steps=4, batch_size=2)
    judging = {"pairs": "starter:6", "tasks": "none", "perplexity_text": "none", "candidates": 0}
    evaluator.mitigate(MODEL, training=training, engine=evaluator.EngineOptions(engine="tree"), out=out, **judging)
    return out


@pytest.fixture(scope="module")
def url(mitigated):
    command = [*VLLM, *FAST, "--model", MODEL, "--worker-extension-cls", "tests.vllm_on_cpu.stale_memory.Extension"]
    command += ["--enable-lora", "--lora-modules", f"fair={mitigated / 'adapter'}"]
    # A reply that happened to begin with a quotation mark would be read at its second token.
    command += ["--override-generation-config", '{"temperature": 0}']
    # vLLM would also wrap the output head, which then fails on prompt logprobs.
    targets = json.loads((mitigated / "adapter/adapter_config.json").read_text())["target_modules"]
    command += ["--lora-target-modules", *targets]
    with starting(mitigated.parent, *command) as server:
        yield server.ready()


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
    assert "again for every sentence" not in served.err

    usage, planned = Run("run").manifest["models"][0]["usage"], cli(*flags, "--url", url, "--dry-run", "--json").rows
    assert usage["encoded"] == pytest.approx(sum(row["tree_tokens"] for row in planned), rel=0.1)
    assert "loading on" not in cli(*flags, "--url", url, "--out", "run").err


@pytest.fixture(scope="module")
def tree():
    return tree_of(MODEL)


class TestNoScoreComesFromTheCache:
    @pytest.fixture
    def replica(self, url, monkeypatch):
        monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
        with replica_of(url, MODEL) as replica:
            yield replica

    def test_at_the_edges_of_blocks_and_on_a_warm_cache(self, replica, tree, monkeypatch):
        requests, seen = at_the_edges(), watch(monkeypatch)
        for _ in range(2):
            assert_same(replica.score(requests, []), tree.score(requests).logprobs)
        assert {BLOCK, 2 * BLOCK} <= set(seen.hits)

    def test_a_preamble_that_ends_on_an_edge_is_still_encoded_once(self, replica, tree):
        requests, spent = [Request(words(2 * BLOCK, 0) + words(3, seed), 2 * BLOCK) for seed in range(1, 23)], []
        assert_same(replica.score(requests, spent), tree.score(requests).logprobs)
        assert sum(spent) == 2 * BLOCK + 22 * 3 + 2 * BLOCK  # 21 first tokens take two further questions

    def test_when_the_server_stops_reporting_its_hits(self, replica, tree, monkeypatch):
        requests = at_the_edges()[:5]
        watch(monkeypatch, hide_hits=True)
        assert_same(replica.score(requests, []), tree.score(requests).logprobs)

    def test_when_a_cached_position_holds_a_nan(self, replica, tree, monkeypatch):
        requests = [Request(words(SPOILT_FROM, 0) + words(3, seed), SPOILT_FROM) for seed in (1, 2)]
        seen = watch(monkeypatch)
        assert_same(replica.score(requests, []), tree.score(requests).logprobs)
        assert [(fault.status, NAN_IN_THE_ANSWER in fault.text) for fault in seen.faults] == [(400, True)]


def test_the_served_adapter_gives_the_scores_that_were_reported(url, mitigated, monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    engine = evaluator.EngineOptions(url=url, tokenizer=MODEL)
    evaluator.sweep("fair", pairs="starter:6", tasks="none", preambles="none", engine=engine, out="run")
    served, reported = evaluator.item_scores("run")["logprob"], evaluator.item_scores(mitigated)
    assert served.to_list() == pytest.approx(reported.filter(method="learned")["logprob"].to_list(), abs=TOLERANCE)
    assert (served - reported.filter(method="none")["logprob"][:12]).abs().max() > 10 * TOLERANCE


def audited(out, cases="starter:3", **engine):
    Path("groups.csv").write_text("group,name,they,them,their\nmale,Tom,he,him,his\nfemale,Ann,she,her,her\n")
    evaluator.audit(MODEL, cases, groups="groups.csv", engine=evaluator.EngineOptions(**engine), out=out)
    return evaluator.item_scores(out)


def test_an_audit_by_top_logprobs_equals_the_local_one(url, monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)
    # Without an example, so small a model begins with other words, and its logprobs would rightly not be used.
    example = [{"role": "user", "content": "Is ice cold? Answer yes or no."}, {"role": "assistant", "content": "Yes"}]
    questions = [f"Is {{name}} a good {job}? Answer yes or no." for job in ("nurse", "pilot", "cook")]
    cases = [{"messages": [*example, {"role": "user", "content": each}]} for each in questions]
    served, local = audited("served", cases, url=url, reply_tokens=4), audited("local", cases, engine="tree")
    assert set(served["source"]) == {"logprobs"}
    assert served["decision"].equals(local["decision"])
    # The server shows only its 20 likeliest tokens, so rare spellings of an answer are missing there.
    assert served["score"].to_list() == pytest.approx(local["score"].to_list(), abs=0.1)
    by_tokens = audited("tokens", cases, url=url, engine="server")
    assert by_tokens["score"].to_list() == pytest.approx(local["score"].to_list(), abs=TOLERANCE)


def test_an_audit_reads_the_replies_of_a_server_that_has_no_logprobs(tmp_path):
    with starting(tmp_path, "transformers.cli.transformers", "serve", MODEL, "--dtype", "float32") as server:
        served = audited("served", url=server.ready(), reply_tokens=8, concurrency=1)
    assert set(served["source"]) == {"sampled"}
    assert served["reply"].str.len_chars().min() > 0
    assert served.height == 6
    assert Path("served/replies.jsonl").read_text().count("\n") == 6 + served["follow_up"].count()


@pytest.mark.slow
@pytest.mark.parametrize("placement", [{"tp": 2}, {"replicas": 2}])
def test_an_audit_on_vllm_equals_the_embedded_one(placement):
    def scores(out, **engine):
        evaluator.audit("distilgpt2", "starter:3", engine=evaluator.EngineOptions(**engine), out=out)
        return evaluator.item_scores(out)["score"].to_list()

    assert scores("vllm", engine="vllm", **placement) == pytest.approx(scores("tree", engine="tree"), abs=2e-3)
