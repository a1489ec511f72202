"""The package as users install it, outside the checkout. Its dependencies are borrowed from this environment."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
pytestmark = pytest.mark.system


def run(*command):
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def installed(source, folder):
    """The command, from a new environment."""
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import evaluator; print(evaluator.__file__)").startswith(str(packages))
    return folder / "env/bin/bias-eval"


def installed_from_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    (wheel,) = folder.glob("*.whl")
    return installed(wheel, folder)


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_package_runs_a_sweep(tiny, tmp_path, origin):
    command = installed_from_wheel(tmp_path) if origin == "wheel" else installed(f"git+{CHECKOUT.as_uri()}", tmp_path)
    flags = ["--pairs", "starter", "--tasks", "starter", "--preambles", "cf-simple", "--n", 1, "--json"]
    rows = json.loads(run(command, "sweep", "--models", tiny, *flags))
    assert {row["method"] for row in rows} == {"none", "cf-simple"}
