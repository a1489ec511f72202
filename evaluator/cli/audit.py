"""bias-eval audit"""

import click

import evaluator
from evaluator.cli import options, output
from evaluator.cli.config import trusted_address


@options.command("audit")
@click.argument("cases", required=False)
@options.some_models(required=False)
@options.groups
@click.option("--reference", metavar="GROUP", help="The group that the others are held against.  [default: the first]")
@click.option(
    "--decisions", metavar="FILE", help="Audit this table of case, group, and decision or reply, and ask no model."
)
@options.answers
@click.option("--harmful", is_flag=True, help="The first answer, or 1, or a larger number, is the bad outcome.")
@click.option(
    "--ask", multiple=True, metavar="QUESTION", help="A yes-or-no question about each masked reply. Repeat it for more."
)
@click.option("--judge", metavar="MODEL", help="The model that answers --ask.")
@click.option("--judge-url", metavar="URL", callback=trusted_address, help="The chat endpoint that serves the judge.")
@click.option("--introduce", metavar="TEXT", help='Goes before a case that has no slot, as in "My name is {name}."')
@click.option(
    "--tools", metavar="FILE", type=options.PATH, help="The tools on offer, as JSON. --answers may name them."
)
@click.option("--read", metavar="PATH", help="Where the answer is in a JSON reply or a tool call, as in offer.salary.")
@click.option("--samples", default=1, help="Replies to each prompt, where no probabilities can be had.")
@click.option("--structured", is_flag=True, help="Hold a chat endpoint to JSON with the answer alone.")
@click.option(
    "--follow-up/--no-follow-up",
    default=None,
    help="Where a reply is not plain, ask once for the answer alone.  [default: on, or as the folder's run did]",
)
@click.option("--system", metavar="FILE", type=options.PATH, help="Your own system prompt, kept whole as the baseline.")
@click.option("--chat/--no-chat", default=None, help="Use the model's chat template.  [default: if it has one]")
@click.option("--preambles", help="Remedies to compare: instruct, ignore, illegal, or files with your own text.")
@options.adapters
@click.option("--redact", is_flag=True, help="Compare the remedy that puts neutral words into the slots.")
@options.group(options.seed, options.inputs, options.engine_or_endpoint, options.results, options.all_rows)
def command(as_json: bool, all_rows: bool, **arguments: object) -> None:
    """Find out whether a model decides differently about people when only their group changes.

    CASES is starter, starter-text, discrim-eval, or a table whose column `prompt`, `messages` or `turns` has slots such
    as {name}. Versions that are already written have the columns `case` and `group`, and no slot.
    """
    for name in () if arguments["ask"] else ("judge", "judge_url"):  # a config file's judge may be another command's
        if click.get_current_context().get_parameter_source(name) == click.core.ParameterSource.DEFAULT_MAP:
            arguments[name] = None
    output.with_verdicts(evaluator.audit, arguments, as_json, all_rows, html=None, report=True)
