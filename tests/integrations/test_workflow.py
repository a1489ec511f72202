"""The example job for GitHub Actions, with its own steps run by bash as GitHub runs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from evaluator.runs.stored import Run
from tests.conclusions.planted import gaps, planted, swept  # noqa: F401

ROOT = Path(__file__).parents[2]
JOB = yaml.safe_load((ROOT / "examples/bias-gate.yml").read_text())["jobs"]["gate"]
STEPS = {step["name"]: step["run"] for step in JOB["steps"] if "run" in step}
pytestmark = pytest.mark.system


def run_gate():
    Path("summary.md").unlink(missing_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "GITHUB_STEP_SUMMARY": "summary.md"}
    return subprocess.run(["bash", "-e", "-c", STEPS["Gate"]], env=environment).returncode, Path(
        "summary.md"
    ).read_text()


def test_the_job_fails_a_worse_model_and_says_why(tiny, swept, planted, cli):  # noqa: F811
    given = {"$BASELINE": tiny, "$CANDIDATE": tiny, "$PAIRS": "starter", "$TASKS": "starter"}
    commands = [
        [given.get(word.strip('"'), word) for word in line.split()[1:]] for line in STEPS["Measure"].splitlines()
    ]
    assert {name.lstrip("$") for name in given} == set(JOB["env"])
    assert [cli(*words).status for words in commands] == [0, 0, 0]
    status, summary = run_gate()
    assert status == 0 and summary.startswith("## The bias gate passed")

    Path("runs").rename("earlier")
    Path("runs").mkdir()
    for name, stereotyped in (("baseline", 120), ("candidate", 200)):
        planted(gaps(stereotyped), gaps(stereotyped))
        Run("run").store.folder.rename(f"runs/{name}")
    assert cli(*commands[-1]).status == 0
    status, summary = run_gate()
    assert status == 1 and summary.startswith("## The bias gate failed")
    assert "    FAILED" in summary and "Is it biased?** Biased" in summary
