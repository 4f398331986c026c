from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.options import gauge_form
from rainmap.cli.output import exit_if_unreadable
from rainmap.products.season.rule import RULES, Rule


def _option(setting: Field[Any]) -> options.Decorator:
    kind, help = setting.metadata["kind"], setting.metadata["help"]
    usual, other = (getattr(rule, setting.name) for rule in RULES.values())
    if other != usual:
        help += f"  [default: {usual}; sivakumar: {other}]"
    elif usual is not None:
        help += f"  [default: {usual}]"
    metavar = f"[{'|'.join(kind)}]" if isinstance(kind, tuple) else kind
    return click.option("--" + setting.name.replace("_", "-"), metavar=metavar, help=help)


@click.command()
@click.argument("source", metavar="MAPS_OR_SERIES")
@options.output("DIR", "The folder for the results.")
@click.option(
    "--day-start",
    type=int,
    metavar="HOUR",
    help="The UTC hour at which a day begins.  [default: 0, or that of a daily series]",
)
@click.option(
    "--allow-unvalidated",
    is_flag=True,
    help="Give dates from amounts that gauges never checked in those months, and mark all output.",
)
@options.period
@options.overwrite
@click.option(
    "--rule",
    type=click.Choice(list(RULES), case_sensitive=False),
    default="agrhymet",
    show_default=True,
    help="The rule, which the options below change.",
)
@options.combined(*map(_option, fields(Rule)))
@gauge_form
def season(**arguments: Any) -> None:
    """Find rain totals, dry spells, and the onset and end of the rains.

    MAPS_OR_SERIES is an output folder of `rainmap predict`, or gauge files, a NASA POWER file or
    a daily table from `rainmap extract`. Write a DATE as 03-15 or "15 March".
    """
    about = api.season(**arguments).attrs
    click.echo(f"{about['summary']}\nPage: {Path(arguments['output']) / 'season.html'}")
    exit_if_unreadable(about["unreadable"])
