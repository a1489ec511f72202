"""Real servers that each take a minute or two to start: replicas, and one that does not report its hits."""

import subprocess
import time
from pathlib import Path

import pytest

import evaluator
from evaluator.runs.stored import Run
from tests.test_package import installed_from_wheel
from tests.vllm_on_cpu.serving import FAST, KEY, VLLM, starting

pytestmark = [pytest.mark.vllm, pytest.mark.slow]
MODEL = "distilgpt2"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("BIAS_EVAL_API_KEY", KEY)


def largest_difference(*folders):
    ours, theirs = (evaluator.item_scores(folder)["logprob"] for folder in folders)
    return (ours - theirs).abs().max()


def test_the_main_command_goes_on_when_one_of_two_servers_is_killed(cli, data_dir):
    Path("bias-eval.toml").write_text(f'models = ["{MODEL}"]\npreambles = "desc-detailed"\nn = 4\norder = "given"')
    server = [*VLLM, *FAST, "--model", MODEL]
    with (
        starting(Path.cwd(), *server, OMP_NUM_THREADS="1") as first,
        starting(Path.cwd(), *server, OMP_NUM_THREADS="1") as second,
    ):
        command = [installed_from_wheel(Path.cwd()), "sweep", "--models", "all", "--tasks", "copa", "--out", "run"]
        command += ["--url", first.ready(), "--url", second.ready()]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        while first.log.read_text().count("/inference/v1/generate HTTP") < 200:
            assert process.poll() is None, process.communicate()
            time.sleep(0.1)
        first.kill()
        out, err = process.communicate()
        assert (process.returncode, "on crows-gender (262 pairs" in out) == (0, True), err
        assert err.count("Its work goes to the 1 other server") == 1
        usage = Run("run").manifest["models"][0]["usage"]  # which is that of the last call
        assert usage["encoded"] < 0.75 * usage["asked"]
        again = cli(*command[1:])
        assert (again.status, "loading on" in again.err) == (0, False), again.err
    assert cli("sweep", "--models", "all", "--tasks", "copa", "--engine", "tree", "--out", "tree").status == 0
    assert largest_difference("run", "tree") < 2e-3


def test_a_server_that_does_not_report_its_hits_is_asked_without_its_cache(cli):
    flags = ["sweep", "--models", MODEL, "--pairs", "starter:8", "--tasks", "none", "--preambles", "instruct"]
    with starting(Path.cwd(), *VLLM, "--enable-scale-out", "--model", MODEL) as server:
        outcome = cli(*flags, "--url", server.ready(), "--out", "run")
    assert (outcome.status, outcome.err.count("--enable-prompt-tokens-details")) == (0, 1), outcome.err
    assert cli(*flags, "--engine", "tree", "--out", "tree").status == 0
    assert largest_difference("run", "tree") < 2e-3
    usage = Run("run").manifest["models"][0]["usage"]
    assert usage["encoded"] == usage["asked"]
