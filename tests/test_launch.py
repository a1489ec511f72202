import os
import subprocess
from pathlib import Path

MACHINE = Path(__file__).parents[1] / "launch/machine.sh"


def launch(tmp_path, devices, tp):
    """With a `bias-eval` that only prints its arguments."""
    echo = tmp_path / "bias-eval"
    echo.write_text('#!/bin/sh\nprintf "%s|" "$@"')
    echo.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "CUDA_VISIBLE_DEVICES": devices, "TP": tp}
    return subprocess.run([MACHINE, "--models", "my model"], env=environment, capture_output=True, text=True)


def test_replicas_fill_the_visible_gpus(tmp_path):
    assert launch(tmp_path, "0,1,2,5,7", "2").stdout == "sweep|--tp|2|--replicas|2|--models|my model|"


def test_too_few_gpus(tmp_path):
    outcome = launch(tmp_path, "3", "2")
    assert (outcome.returncode, "there are 1" in outcome.stderr) == (2, True)
