"""`bias-eval report`: from stored runs to rows and files."""

import logging
from collections.abc import Callable
from pathlib import Path

import polars as pl

from evaluator.commands.results import item_scores
from evaluator.data.formats import sha256
from evaluator.data.outputs import to_csv, write_output
from evaluator.errors import InputError, require_choice
from evaluator.integrations.eee import write_records
from evaluator.integrations.mlflow import log_results, require_mlflow
from evaluator.integrations.model_card import with_results
from evaluator.report import drawing, export, page, paper, tables
from evaluator.report.changes import Changes
from evaluator.report.sections import sections
from evaluator.runs.compare import Runs, baseline_named, gathered, open_runs
from evaluator.runs.store import MANIFEST
from evaluator.runs.stored import Run
from evaluator.settings import PAGE, PLOT_FORMAT

log = logging.getLogger(__name__)


def make_report(
    runs: Runs,
    *,
    html: str | Path | None = None,
    csv: str | Path | None = None,
    markdown: str | Path | None = None,
    items: str | Path | None = None,
    plots: str | Path | None = None,
    plot_format: str = PLOT_FORMAT,
    latex: str | Path | None = None,
    baseline_model: str | None = None,
    model_card: str | Path | None = None,
    mlflow: bool = False,
    eee: str | Path | None = None,
    compare: bool = False,
) -> pl.DataFrame:
    """Return the runs' result rows, and write the files that are asked for. `plots` and `eee` are folders.

    The files compare the models with `baseline_model`, or else with the first. With `compare` or a `baseline_model`,
    that comparison leads the page, covers each checkpoint, and follows the result rows in `csv`.
    """
    require_choice("--plot-format", plot_format, drawing.FORMATS)
    stored = open_runs(runs)
    parts = sections(stored)
    baseline_model = baseline_model and baseline_named(baseline_model, [part.label for part in parts])
    changes = Changes(stored, baseline_model, compare)
    rows = gathered(stored, [run.rows for run in stored])
    for run in stored:
        if not run.manifest["complete"]:
            log.warning("%s is unfinished, so only what was stored is shown", run.store.folder)
        run.warn_of_mixed_models()

    if latex and not any(part.verdicts for part in parts):
        raise InputError("--latex writes tables of bias, and these runs have none: use --markdown or --csv")
    if mlflow:
        require_mlflow(parts)
    card = with_results(Path(model_card).expanduser(), parts) if model_card else b""

    def as_markdown() -> bytes:
        shown = [*paper.paper_tables(parts), *(table for part in parts for table in part.tables())]
        shown += [*changes.by_step(), *changes.by_condition(), *changes.by_slice]
        said = [block for part in changes.latest(parts) for each in part.verdicts for block in export.paragraphs(each)]
        rest = export.to_markdown(shown, tables.notes(rows), [*changes.of_series, *changes.of_comparisons])
        return "\n\n".join([*said, rest]).encode()

    writers: list[tuple[str | Path | None, Callable[[], bytes]]] = [
        (html, lambda: page.page(stored, parts, changes).encode()),
        (csv, lambda: to_csv(pl.concat([rows, changes.rows()], how="diagonal_relaxed") if changes.wanted else rows)),
        (markdown, as_markdown),
        (latex, lambda: paper.to_latex([*paper.paper_tables(parts), *changes.for_papers()]).encode()),
        (items, lambda: to_csv(item_scores(stored))),
        (model_card, lambda: card),
    ]
    files = [(Path(path).expanduser(), content) for path, content in writers if path]
    taken = {(run.store.folder / name).resolve() for run in stored for name in (MANIFEST, *_kept(run))}
    data = {each for run in stored for dataset in run.datasets for each in dataset["sha256"].split()}
    for path, _ in files:
        if path.resolve() in taken or (path.is_file() and sha256(path) in data):
            raise InputError(f"{path} belongs to a run, its data or another output: choose another name")
        taken.add(path.resolve())

    for path, content in files:
        write_output(path, content())
        log.info("wrote %s", path)
    if (html or plots) and (why := drawing.obstacle()):
        log.warning("%s", why)
    elif plots:
        for number, figure in enumerate(page.figures(parts, changes), 1):
            image = drawing.render(drawing.titled(figure.chart, figure.caption), plot_format)
            write_output(Path(plots).expanduser() / f"{number:02}-{figure.file_name}.{plot_format}", image)
        log.info("wrote the figures into %s", plots)
    if eee:
        write_records(Path(eee).expanduser(), parts)
    if mlflow:
        log_results(parts, page.page(stored, parts, changes))
    return rows


def _kept(run: Run) -> list[str]:
    return [name for name in run.manifest.get("outputs", ()) if name != PAGE]
