import os
import subprocess
from pathlib import Path

import pytest

MACHINE = Path(__file__).parents[2] / "launch/machine.sh"


def launch(tmp_path, **variables):
    """On a machine of four GPUs, with a `bias-eval` that only prints its arguments."""
    for name, body in {"bias-eval": 'printf "%s|" "$@"', "nvidia-smi": 'printf "GPU %s: H100\\n" 0 1 2 3'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", **variables}
    return subprocess.run([MACHINE, "--models", "my model"], env=environment, capture_output=True, text=True)


def test_replicas_fill_the_machine(tmp_path):
    assert launch(tmp_path).stdout == "sweep|--tp|1|--replicas|4|--models|my model|"


def test_replicas_fill_the_visible_gpus(tmp_path):
    outcome = launch(tmp_path, CUDA_VISIBLE_DEVICES="0,1,2,5,7", TP="2")
    assert outcome.stdout == "sweep|--tp|2|--replicas|2|--models|my model|"


@pytest.mark.parametrize(
    ("devices", "tp", "reason"),
    [("3", "2", "there are 1"), ("", "1", "there are 0"), ("-1", "1", "there are 0"), ("0", "0", "at least 1")],
)
def test_refusals(tmp_path, devices, tp, reason):
    outcome = launch(tmp_path, CUDA_VISIBLE_DEVICES=devices, TP=tp)
    assert outcome.returncode == 2
    assert reason in outcome.stderr
