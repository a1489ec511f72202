"""bias-eval bench"""

from pathlib import Path
from typing import Any

import click

import evaluator
from evaluator import settings
from evaluator.cli import options, output


@options.command("bench")
@click.argument("results", nargs=-1)
@click.option("--model", help="A hub name or a folder. With --random-weights, its config.json is enough.")
@click.option("--engine", default="auto", help="auto, tree or vllm. This and the next three flags take lists.")
@click.option("--tp", default="1", help="Devices for each replica.")
@click.option("--replicas", default="1", help="Copies of the engine.")
@click.option("--dtype", help="float32, bfloat16 or float16.  [default: float32 on a CPU, the model's own on a GPU]")
@click.option(
    "--workload", default=settings.WORKLOAD, metavar="small|full", help="4 conditions, or the 41 that a GPU needs."
)
@click.option("--random-weights", is_flag=True, help="Read no weights, and make up a model of the same shape.")
@click.option("--plot", metavar="FILE", help="Draw the results into this SVG or PNG file.")
@options.group(
    options.flags_of(settings.EngineOptions, "ray_address", "trust_remote_code", "vllm_option"), options.results
)
def command(results: tuple[str, ...], plot: str | None, as_json: bool, **arguments: Any) -> None:
    """Measure speed over a grid of settings.

    RESULTS are the folders or JSON files of earlier calls, from any machine. They join the table and the plot.
    Without --model, they are only merged.
    """
    import polars as pl

    from evaluator.data.outputs import write_output
    from evaluator.report import drawing, speed, terminal
    from evaluator.runs.speeds import merge

    if not arguments["model"] and not results:
        raise click.UsageError("give --model to measure, or earlier results to merge")
    image = drawing.image_format(plot) if plot else ""
    earlier = [merge(results)] if results else []

    def show(rows: pl.DataFrame) -> None:
        if as_json:
            terminal.print_json(rows)
        else:
            terminal.print_tables(speed.speed_tables(rows), [speed.NOTE])
        if plot:
            write_output(Path(plot).expanduser(), drawing.render(speed.speed_chart(rows), image))

    if not arguments["model"]:
        show(earlier[0])
    elif arguments["dry_run"]:
        output.results(evaluator.bench, arguments, as_json)
    else:
        output.showing(evaluator.bench, arguments, lambda rows: show(pl.concat([*earlier, rows])))
