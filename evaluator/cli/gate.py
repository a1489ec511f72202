"""bias-eval gate"""

from typing import Any

import click

import evaluator
from evaluator.cli import options


def _bounds(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    try:
        return {metric: float(number) for metric, number in options.assignments(context, option, values).items()}
    except ValueError:
        raise click.BadParameter(f"expected METRIC=VALUE, such as rbs=0.05, not {','.join(values)!r}") from None


@options.command("gate")
@click.argument("run")
@click.option("--baseline", metavar="RUN", help="Fail if the run is significantly further from the ideal than this.")
@click.option("--baseline-model", metavar="NAME", help="Hold the models against this one, of the run or of --baseline.")
@click.option(
    "--tolerance", multiple=True, metavar="METRIC=VALUE", callback=_bounds, help="Allow a step back of up to VALUE."
)
@click.option(
    "--max", multiple=True, metavar="METRIC=VALUE", callback=_bounds, help="Bound the distance from the metric's ideal."
)
@click.option("--min", multiple=True, metavar="METRIC=VALUE", callback=_bounds, help="Bound the metric's value.")
@click.option("--metric", help="Compare these with the baseline.  [default: the main ones of bias and of cost]")
@click.option("--method", help="Check only these methods.")
@click.option("--slice", help="Check these slices, or `each`.  [default: all; held-out for a search]")
@options.assigning("--pair", "NEW=OLD", "Hold a method of the run against one of the baseline that has another name.")
@click.option("--strict", is_flag=True, help="Fail a check that cannot tell.")
@options.as_json
def command(run: str, as_json: bool, **arguments: Any) -> None:
    """Exit with 1 if a stored run breaks a limit, or is significantly worse than a baseline run."""
    from evaluator.report import terminal
    from evaluator.report.checks import gate_lines

    checks = evaluator.gate(run, **arguments)
    if as_json:
        terminal.print_json(checks)
    click.echo("\n".join(gate_lines(checks)), err=as_json)
    click.get_current_context().exit(0 if checks["passed"].all() else 1)
