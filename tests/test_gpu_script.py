import subprocess
import sys
from pathlib import Path

import pytest

ABSENT = ["polars", "ray", "vllm", "peft", "accelerate", "psutil", "pooch", "scipy", "altair", "tenacity"]
pytestmark = pytest.mark.system


def test_the_gpu_script_runs_on_a_cpu_with_only_torch_transformers_and_numpy():
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT})); from benchmarks.gpu import main; main('--rehearse')"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed: ") > 20
    assert "a copied cache: " in done.stdout


def test_the_check_of_training_passes_on_a_cpu():
    from benchmarks.gpu_checks import checks

    dict(checks("cpu"))["llama, training an adapter"]()
