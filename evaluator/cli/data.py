"""bias-eval data"""

import click

import evaluator
from evaluator.cli import options, output


@options.command("data")
@click.argument("names", nargs=-1)
@click.option("--download", is_flag=True, help="Fetch the files that are missing, for a machine that goes offline.")
@options.group(options.data_dir, options.as_json)
def command(as_json: bool, **arguments: object) -> None:
    """List the named data, or download it. Without NAMES, all of it."""
    import polars as pl

    from evaluator.report import tables, terminal

    def show(rows: pl.DataFrame) -> None:
        if as_json:
            terminal.print_json(rows)
            return
        shown = rows.drop("url")
        table = tables.Table("Named data", shown.columns, [list(row) for row in shown.rows()], shown.width)
        terminal.print_tables([table], ["differs: the file is not the pinned one, and may be a sample of it."])

    output.showing(evaluator.datasets, arguments, show)
