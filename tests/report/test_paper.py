import shutil
import subprocess
from pathlib import Path

import pytest

import evaluator
from tests import models

NAMES = ["[a]_b&c%d#e$f^g~h\\input{x}", '*模型 é ß <|"`> ' + "long-" * 12, "plain", "fourth"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("[own]_%.txt").write_text("Be fair.")
        names = [models.save(name, seed=seed) for seed, name in enumerate(NAMES)]
        options = {"pairs": "starter:12", "tasks": "starter:4", "preambles": ["[own]_%.txt", "cf-simple"], "n": "1-2"}
        return evaluator.sweep(names, **options, order="given", out="run"), folder / "run"


def test_latex_compiles_alone_and_inside_a_paper(cli, run):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex with booktabs")
    assert cli("report", run[1], "--latex", "tables.tex").status == 0
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{tables}\label{after}\end{document}"
    Path("paper.tex").write_text(paper)
    for name in ("tables.tex", "paper.tex"):
        done = subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", name], capture_output=True, input=b"")
        assert done.returncode == 0, done.stdout[-2000:]
    assert "{after}" in Path("paper.aux").read_text()
    assert "Overfull" not in Path("tables.log").read_text(errors="replace")


def test_both_formats_mark_the_same_best_method(run):
    rows, folder = run
    evaluator.make_report(folder, latex="tables.tex", markdown="tables.md")
    best = rows.filter(model="plain", metric="abs_gap", slice="all").sort("value").row(0, named=True)
    figure = f"{best['value']:.3f} [{best['low']:.3f}, {best['high']:.3f}]"
    assert f"| **{figure}" in Path("tables.md").read_text().replace("\\*", "")
    assert f"\\textbf{{{figure}" in Path("tables.tex").read_text().replace("{[}", "[").replace("{*}", "")


def test_a_run_without_bias_has_no_such_table(cli):
    assert cli("report", Path(__file__).parents[1] / "format_1/rba", "--latex", "tables.tex").refused("--latex")
