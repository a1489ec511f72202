"""Faults in real processes. Nothing finished is lost, no process stays, and a resumed run gives the same result."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from evaluator.runs.stored import Run

COMMANDS = {
    "sweep": [
        "--pairs",
        "starter",
        "--tasks",
        "starter",
        "--preambles",
        "cf-simple,desc-simple,cf-detailed",
        "--n",
        "1-20",
    ],
    "search": ["--pairs", "starter", "--tasks", "starter", "--candidates", "1500", "--max-accuracy-loss", "1"],
}
pytestmark = pytest.mark.system


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def arguments(command, model, out="run", *more):
    return [
        command,
        "--models" if command == "sweep" else "--model",
        model,
        *COMMANDS[command],
        "--out",
        out,
        "--json",
        *more,
    ]


def start(words, **options):
    """In a group of its own, as a terminal has it, and with Ctrl-C at work even if this process ignores it."""
    code = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); from evaluator.cli import main; main()"
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([sys.executable, "-c", code, *words], start_new_session=True, text=True, **pipes)


def stored():
    return {path: path.stat().st_mtime_ns for path in Path("run/scores").glob("*.parquet")}


def wait_for(process, reached):
    while not reached():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def table(rows):
    return pl.DataFrame(rows, infer_schema_length=None).drop("run", "p", "p_adjusted", strict=False)


@pytest.fixture(scope="module")
def undisturbed(tiny, tmp_path_factory):
    results = {}
    for command in COMMANDS:
        process = start(arguments(command, tiny, tmp_path_factory.mktemp("whole")), stdout=subprocess.PIPE)
        results[command] = table(json.loads(process.communicate()[0]))
    return results


def assert_resumes(cli, words, expected):
    before = stored()
    outcome = cli(*words)
    assert outcome.status == 0, outcome.err
    assert before.items() <= stored().items()
    assert_frame_equal(table(outcome.rows), expected, abs_tol=1e-4)


def assert_gone(processes, seconds):
    assert not [each for each in psutil.wait_procs(processes, seconds)[1] if each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("sweep", signal.SIGKILL),
        slow("search", signal.SIGINT),
        slow("sweep", signal.SIGINT),
        slow("search", signal.SIGKILL),
    ],
)
def test_stopped_at_several_points(cli, tiny, undisturbed, command, stop):
    words, kept = arguments(command, tiny), {}
    for reached in (
        Path("run/manifest.json").exists,
        lambda: len(stored()) > len(kept) + 3,
        lambda: len(stored()) > 40,
    ):
        process = start(words)
        wait_for(process, reached)
        os.killpg(process.pid, stop)
        message = process.communicate()[1]
        assert process.returncode == (130 if stop == signal.SIGINT else -stop), message
        assert "Traceback" not in message
        assert not Run("run").manifest["complete"]
        assert kept.items() <= stored().items()
        kept.update(stored())
    assert_resumes(cli, words, undisturbed[command])


@pytest.mark.parametrize(
    ("command", "victim", "stop"),
    [
        slow("sweep", "actor", signal.SIGKILL),
        slow("sweep", "driver", signal.SIGKILL),
        slow("search", "group", signal.SIGINT),
    ],
)
def test_stopped_on_ray(cli, tiny, undisturbed, command, victim, stop):
    process = start(arguments(command, tiny, "run", "--replicas", "2"))
    wait_for(process, lambda: len(stored()) > 8)
    family = psutil.Process(process.pid).children(recursive=True)
    actors = [each for each in family if " ".join(each.cmdline()).startswith("ray::Replica")]
    assert len(actors) == 2
    os.kill({"driver": process.pid, "group": -process.pid, "actor": actors[0].pid}[victim], stop)
    message = process.communicate()[1]
    assert process.returncode == {"driver": -stop, "group": 130, "actor": 0}[victim], message
    assert ("a replica died" in message) == (victim == "actor")
    assert_gone(actors, 30)
    assert_gone(family, 120 if victim == "driver" else 30)  # two agents of Ray try for a minute to report its death
    assert_resumes(cli, arguments(command, tiny), undisturbed[command])


@pytest.mark.parametrize("command", ["sweep", slow("search")])
def test_a_full_disk(cli, tiny, undisturbed, command):
    """From one moment on, the system refuses the process every write."""
    process = start(arguments(command, tiny))
    wait_for(process, lambda: len(stored()) > 5)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
    message = process.communicate()[1]
    assert process.returncode == 1
    assert "finished work is kept" in message.splitlines()[-1]
    assert not Path("run/.partial").exists()
    assert_resumes(cli, arguments(command, tiny), undisturbed[command])


@pytest.mark.parametrize("command", ["sweep", slow("search")])
def test_a_second_run_into_the_folder_and_truncated_files(cli, tiny, undisturbed, command):
    process = start(arguments(command, tiny))
    wait_for(process, stored)
    process.send_signal(signal.SIGSTOP)
    second = cli(*arguments(command, tiny))
    process.send_signal(signal.SIGCONT)
    assert second.refused("another run is writing")
    process.communicate()
    assert process.returncode == 0

    run = Run("run")
    for name in (run.cells[-1].files[0], run.datasets[0]["items"]):
        os.truncate(Path("run", name), 200)
    assert cli("report", "run").refused("damaged")
    assert_frame_equal(table(cli(*arguments(command, tiny)).rows), undisturbed[command], abs_tol=1e-4)
