from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import evaluator
from evaluator.commands import bench
from evaluator.engines.base import Request
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.flops import Costs
from evaluator.engines.workload import jobs_of
from tests import models


@pytest.mark.slow
def test_grid_from_a_config_alone_and_merging(cli):
    models.build().config.save_pretrained("shape")
    grid = ["--engine", "tree", "--tp", "1,999", "--dtype", "float32,bfloat16"]
    outcome = cli("bench", "--model", "shape", "--random-weights", *grid, "--out", "here", "--json")
    assert outcome.status == 0, outcome.err
    assert "left out --engine tree --tp 999" in outcome.err
    exact, half = ({r["metric"]: r["value"] for r in outcome.rows if r["dtype"] == d} for d in ("float32", "bfloat16"))
    jobs = jobs_of("small", models.VOCABULARY)
    assert exact["tokens_asked"] == sum(len(request.tokens) for job in jobs for request in job)
    assert exact["tokens_encoded"] == pytest.approx(len(build_tree([r for job in jobs for r in job])), abs=len(jobs))
    assert exact["requests_per_second"] * exact["scoring_seconds"] == pytest.approx(4 * 524)
    assert exact["score_difference"] is None
    assert 0 < half["score_difference"] < 2

    Path("there.json").write_text(outcome.out.replace(outcome.rows[0]["hardware"], "another machine"))
    merged = cli("bench", "here", "here", "there.json", "--plot", "speed.svg")
    assert (merged.out.count("bfloat16"), merged.out.count("another machine")) == (3, 2)
    assert "another machine: tree" in Path("speed.svg").read_text()


def test_scores_that_disagree_fail_the_benchmark(monkeypatch):
    def measured(model, setting, *_):
        labels = {"engine": "tree", "tp": 1, "replicas": setting["replicas"], "dtype": "float32"}
        return {"labels": labels, "figures": {"requests_per_second": 1.0}, "sums": [-9, setting["replicas"] / 100]}

    monkeypatch.setattr(bench, "_measure", measured)
    with pytest.raises(evaluator.RunError, match=r"--replicas 2 scores a sentence 0\.01 apart"):
        evaluator.bench("any", replicas="1,2")


def test_dry_run_lists_the_grid(cli):
    rows = cli("bench", "--model", "any", "--replicas", "1-3", "--workload", "full", "--dry-run", "--json").rows
    assert [(row["replicas"], row["requests"]) for row in rows] == [(n, 41 * 524) for n in (1, 2, 3)]
    assert not Path("runs").exists()


def test_bad_usage(cli, tiny):
    Path("other.json").write_text('[{"model": "gpt2"}]')
    assert cli("bench").refused("--model")
    assert cli("bench", "other.json").refused("does not hold")
    assert cli("bench", "--model", tiny, "--plot", "speed.gif").refused(".svg")
    assert cli("bench", "--model", tiny, "--engine", "tree", "--tp", 999).refused("no setting can run")


def test_flops_match_torchs_own_count(tiny):
    model, costs = models.build(), Costs.of(resolve(tiny))
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.arange(50)[None])
    masked_out = costs.attention * 50 * 49 / 2
    ours = 50 * costs.per_token([Request(tuple(range(51)), 1)])
    assert ours + masked_out == pytest.approx(counter.get_total_flops(), rel=1e-3)
