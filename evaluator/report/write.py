"""`bias-eval report`: from stored runs to rows and files."""

import logging
from collections.abc import Callable
from pathlib import Path

import polars as pl

from evaluator.commands.results import Runs, gathered, item_scores, open_runs
from evaluator.data.spreadsheet import to_csv
from evaluator.errors import InputError, require_choice
from evaluator.report import drawing, export, page, tables
from evaluator.report.sections import sections
from evaluator.runs.compare import comparisons
from evaluator.runs.store import MANIFEST, OUTPUTS, PAGE, PLOTS
from evaluator.runs.stored import Run

log = logging.getLogger(__name__)


def make_report(
    runs: Runs,
    *,
    html: str | Path | None = None,
    csv: str | Path | None = None,
    markdown: str | Path | None = None,
    items: str | Path | None = None,
    plots: str | Path | None = None,
    plot_format: str = "svg",
) -> pl.DataFrame:
    """Return the runs' result rows, and write the files that are asked for. `plots` is a folder."""
    require_choice("--plot-format", plot_format, drawing.FORMATS)
    stored = open_runs(runs)
    parts = sections(stored)
    rows = gathered(stored, [run.rows for run in stored])
    for run in stored:
        if not run.manifest["complete"]:
            log.warning("%s is unfinished, so only what was stored is shown", run.store.folder)

    def as_markdown() -> bytes:
        shown = [*(table for part in parts for table in part.tables()), *tables.comparison_tables(comparisons(stored))]
        return export.to_markdown(shown, tables.notes(rows)).encode()

    writers: list[tuple[str | Path | None, Callable[[], bytes]]] = [
        (html, lambda: page.page(stored, parts).encode()),
        (csv, lambda: to_csv(rows)),
        (markdown, as_markdown),
        (items, lambda: to_csv(item_scores(stored))),
    ]
    files = [(Path(path).expanduser(), content) for path, content in writers if path]
    taken = {(run.store.folder / name).resolve() for run in stored for name in (MANIFEST, *_kept(run))}
    taken |= {Path(dataset["file"]).resolve() for run in stored for dataset in run.datasets}
    for path, _ in files:
        if path.resolve() in taken:
            raise InputError(f"{path} belongs to a run, its data or another output: choose another name")
        taken.add(path.resolve())

    for path, content in files:
        _write(path, content())
    for number, figure in enumerate(page.figures(parts) if plots else (), 1):
        chart = figure.chart.properties(title={"text": figure.chart.title, "subtitle": figure.caption})
        _write(Path(plots or "", f"{number:02}-{figure.name}.{plot_format}"), drawing.render(chart, plot_format))
    return rows


def report_beside(folder: str) -> None:
    """The page and its plots, in the run's own folder."""
    for stale in Path(folder, PLOTS).glob("[0-9][0-9]-*.svg"):
        stale.unlink()
    make_report(folder, html=Path(folder, PAGE), plots=Path(folder, PLOTS))


def _kept(run: Run) -> list[str]:
    return [name for name in OUTPUTS.get(run.manifest["kind"], ()) if name != PAGE]


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    log.info("wrote %s", path)
