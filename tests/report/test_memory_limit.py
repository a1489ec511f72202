import subprocess
import sys
from pathlib import Path

import pytest

import evaluator


@pytest.mark.system
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_under_a_limit_on_virtual_memory_a_page_says_why_it_has_no_figures():
    lines = [f"{case},{group},{(case + number) % 2}" for case in range(12) for number, group in enumerate("ab")]
    Path("made.csv").write_text("\n".join(["case,group,decision", *lines]))
    command = 'ulimit -v 8000000; exec "$0" -m evaluator audit --decisions made.csv --out run'
    done = subprocess.run(["bash", "-c", command, sys.executable], capture_output=True, text=True)
    assert (done.returncode, "ulimit -v" in done.stderr) == (0, True), done.stderr
    page = Path("run/report.html").read_text()
    assert ("has no figures" in page, "<svg" in page) == (True, False)
    evaluator.make_report("run", html="whole.html")
    assert "<svg" in Path("whole.html").read_text()
