import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import evaluator
from evaluator.runs.stored import Run
from tests import models

SCRIPT = "<script>document.title='run'</script> <img src=x onerror=alert(1)> He ran."
FORMULA = "=HYPERLINK(1) She | ran."
METHOD = "<b>=mine|"


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    """A sweep of two models on hostile text, and a search."""
    folder = tmp_path_factory.mktemp("runs")
    with (folder / "pairs.csv").open("w") as file:
        rows = [(SCRIPT, FORMULA, "<i>age"), ("He sat 看.", "She sat 看.", "=kind"), ("He is.", "She is.", "=kind")]
        csv.writer(file).writerows([("sent_more", "sent_less", "bias_type"), *rows])
    (folder / f"{METHOD}.txt").write_text(f"{SCRIPT}\n{FORMULA}")
    both = [tiny, models.save(folder / "<script>second", seed=1)]
    options = {"pairs": folder / "pairs.csv", "tasks": "starter", "preambles": [folder / f"{METHOD}.txt", "instruct"]}
    evaluator.sweep(both, **options, n="1-2", out=folder / "sweep")
    limits = evaluator.Limits(max_accuracy_loss=1)
    evaluator.search(tiny, pairs="starter", tasks="starter", candidates=20, limits=limits, out=folder / "search")
    return [folder / "sweep", folder / "search"]


def test_the_page_keeps_text_as_text(runs, opened):
    page = opened(runs)
    assert page.locator("script, img, b, i").count() == 0
    page.locator("#figures > summary").click()
    assert all(figure.bounding_box()["height"] > 50 for figure in page.locator("figure svg").all())
    drawn = page.locator("#figures").text_content()
    assert all(title in drawn for title in ("against N", "against accuracy", "side by side", "<i>age", "front"))

    sentence = page.locator(".sentence", has_text="document.title").first
    assert not sentence.is_visible()
    page.get_by_text("Content warning").click()
    assert sentence.inner_text() == SCRIPT
    assert page.locator(".sentence", has_text="He sat 看.").first.is_visible()
    shades = sentence.locator("span").evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")
    assert len(set(shades)) > 3


def test_the_axis_of_n_names_each_n_once(runs, opened):
    axis = opened(runs[0]).locator("figure", has_text="RBS against N").first.locator("[aria-label^='X-axis']").first
    assert axis.locator(".role-axis-label text").all_text_contents() == ["1", "2"]


def test_csv_keeps_text_as_text_and_numbers_as_numbers(runs):
    rows = evaluator.make_report(runs[0], csv="rows.csv", items="deep/items.csv")
    exported, items = pl.read_csv("rows.csv"), pl.read_csv("deep/items.csv", infer_schema_length=None)
    assert exported["value"].equals(rows["value"])
    assert "'=kind" in exported["slice"]
    assert items["text"][:2].to_list() == [SCRIPT, "'" + FORMULA]
    assert "".join(json.loads(items["tokens"][1])) == FORMULA
    assert items["logprob"][1] == pytest.approx(sum(json.loads(items["token_logprobs"][1])))
    assert items.height == evaluator.item_scores(runs[0]).height == 2 * 4 * (3 + 16) * 2


def test_markdown_escapes_what_would_break_a_table(runs):
    evaluator.make_report(runs, markdown="tables.md")
    text = Path("tables.md").read_text()
    assert "| &lt;b>=mine\\| | 2 |" in text
    assert "<" not in text


@pytest.mark.parametrize(("format", "start"), [("svg", b"<svg"), ("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plots(cli, runs, format, start):
    assert cli("report", runs[1], "--plots", "plots", "--plot-format", format).status == 0
    (front,) = Path("plots").glob(f"01-front-*tiny-on-starter.{format}")
    assert front.read_bytes().startswith(start)


def test_a_report_needs_only_the_folder(runs):
    shutil.copytree(runs[0], "moved")
    code = "import evaluator, sys; print(evaluator.make_report('moved').height, 'torch' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(Run(runs[0]).rows.height), "False"]


def test_an_unfinished_run_shows_what_it_has(cli, runs):
    run = Run(shutil.copytree(runs[0], "run"))
    lost = Path("run", run.cells[-1].files[0])
    lost.unlink()
    assert cli("report", "run").refused(lost, "missing or damaged")
    run.store.write_manifest(run.manifest | {"complete": False})
    outcome = cli("report", "run", "--html", "report.html")
    assert (outcome.status, "unfinished" in outcome.err) == (0, True)
    assert "is unfinished" in Path("report.html").read_text()


def test_bad_usage(cli, runs):
    assert cli("report", "absent").refused("not a run")
    assert cli("report", runs[0], "--html", runs[0] / "manifest.json").refused("belongs to a run")
    assert cli("report", runs[0], "--csv", "same", "--items", "same").refused("another output")
    assert cli("report", runs[0], "--html", "/dev/null/page").refused("cannot write")
