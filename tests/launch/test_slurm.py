"""launch/slurm.sbatch itself, with a stand-in for srun."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from polars.testing import assert_frame_equal

HERE = Path(__file__).parent
SCRIPT = HERE.parents[1] / "launch/slurm.sbatch"
# The job's network is loopback alone. When its first process ends, the kernel ends the others, as Slurm would.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
JOB = {"SLURM_JOB_ID": "31234", "SLURMD_NODENAME": "first", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "1"}
pytestmark = pytest.mark.system


@pytest.fixture
def submit(tmp_path):
    """Runs the script as a job. `programs` are shell scripts that take the place of the programs of their names."""
    home, stubs = tmp_path / "home", tmp_path / "stubs"
    home.mkdir()
    stubs.mkdir()
    path = os.pathsep.join(map(str, [stubs, HERE, Path(sys.executable).parent, os.defpath, "/usr/sbin", "/sbin"]))
    if subprocess.run(["env", *ISOLATED, "true"], env={"PATH": path}, capture_output=True).returncode:
        pytest.skip("needs Linux's `unshare` and `ip`, and the right to make namespaces")

    def run(*arguments, programs=None, **variables):
        for name, body in (programs or {}).items():
            (stubs / name).write_text(f"#!/bin/sh\n{body}\n")
            (stubs / name).chmod(0o755)
        environment = {"PATH": path, "HOME": str(home), **JOB, **variables}
        command = [*ISOLATED, "bash", SCRIPT, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)

    return run


def table(rows):
    return pl.DataFrame(rows, infer_schema_length=None)


@pytest.mark.slow
def test_two_nodes_of_real_ray_score_as_a_local_sweep_does(submit, cli, tiny, tmp_path):
    flags = ["--models", tiny, "--pairs", "starter", "--tasks", "none", "--preambles", "instruct", "--json"]
    # Ray's steps write to the same output as the sweep.
    programs = {"bias-eval": f'exec "{Path(sys.executable).with_name("bias-eval")}" "$@" >rows.json'}
    with TemporaryDirectory() as short:  # a socket's path under tmp_path would be too long
        job = submit(*flags, "--out", "job", programs=programs, RAY_TMPDIR=short)
        logs = {log.name for log in Path(short).glob("ray/session_2*/logs/*")}
    assert job.returncode == 0, job.stderr

    local = cli("sweep", *flags, "--out", "local")
    assert {row["method"] for row in local.rows} == {"none", "instruct"}
    rows = json.loads(Path("rows.json").read_text())
    assert_frame_equal(table(rows), table(local.rows), abs_tol=1e-3)

    assert {"raylet.out", "raylet.1.out"} <= logs
    assert "dashboard.log" not in logs  # the log of the API server, which queries the cloud's metadata addresses
    assert not list((tmp_path / "home").iterdir())


def stubbed_ray(head="sleep 60", wait="true"):
    """Programs for a job that starts no Ray, and whose sweep prints Ray's address and its arguments."""
    return {
        "python3": f'case "$*" in *--head*) {head} ;; "- "*) {wait} ;; *) echo token ;; esac',
        "ray": "sleep 60",
        "bias-eval": 'printf "%s|" "$RAY_ADDRESS" "$@"',
    }


@pytest.mark.parametrize(
    ("nodes", "gpus", "tp", "address", "replicas"),
    [("3", "5", "2", "127.0.0.2", 6), ("1", "4", "1", "127.0.1.1", 4), ("3", "", "1", "127.0.0.2", 3)],
)
def test_replicas_fill_the_nodes_at_the_address_that_the_workers_see(submit, nodes, gpus, tp, address, replicas):
    job = submit(
        "--models", "my model", programs=stubbed_ray(), SLURM_JOB_NUM_NODES=nodes, SLURM_GPUS_ON_NODE=gpus, TP=tp
    )
    assert job.stdout == f"{address}:21234|sweep|--ray-address|auto|--tp|{tp}|--replicas|{replicas}|--models|my model|"


@pytest.mark.parametrize(("tp", "reason"), [("4", "there are 2"), ("0", "at least 1"), ("two", "whole number")])
def test_a_tp_that_cannot_work_is_refused(submit, tp, reason):
    job = submit(programs=stubbed_ray(), SLURM_GPUS_ON_NODE="2", TP=tp)
    assert job.returncode == 2
    assert reason in job.stderr


@pytest.mark.parametrize(("head", "seconds"), [("exit 1", "300"), ("sleep 60", "1")], ids=["fails", "hangs"])
def test_the_job_ends_when_the_head_does_not_start(submit, head, seconds):
    job = submit(programs=stubbed_ray(head, wait="sleep 20; echo still waiting"), RAY_START_SECONDS=seconds)
    assert (job.returncode, job.stdout) == (1, "")
    assert "did not form" in job.stderr


def test_the_job_fails_when_the_sweep_does(submit):
    assert submit(programs=stubbed_ray() | {"bias-eval": "exit 3"}).returncode == 3
