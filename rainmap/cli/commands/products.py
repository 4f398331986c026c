"""What is made from maps: `extract`, `plot` and `season`."""

from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable
from rainmap.core.text import counted
from rainmap.products.season.rule import RULES, Rule


@click.command()
@click.argument("maps")
@click.option(
    "--at",
    required=True,
    metavar="FILE",
    help="A table of name,lat,lon, or a vector file of points or polygons in any CRS.",
)
@options.output("FILE.csv", "The table to write.")
@click.option(
    "--by",
    type=click.Choice(["window", "day", "dekad", "month"], case_sensitive=False),
    default="window",
    show_default=True,
    help="The time that each row covers.",
)
@options.day_start
@options.where
@click.option(
    "--name-field", metavar="FIELD", help="The field that names features.  [default: the likeliest]"
)
@click.option(
    "--keep-columns/--no-keep-columns",
    default=True,
    help="Copy the other columns or fields of --at into each row.  [default: keep]",
)
@options.period
@options.overwrite
def extract(**arguments: Any) -> None:
    """Make a table of rain at points or over polygons.

    MAPS is an output folder of `rainmap predict`. Each row gives a place's rainy fraction, mean
    amount and valid fraction. What is missing is blank, never zero.
    """
    about = api.extract(**arguments, keep_rows=False).attrs
    click.echo(
        f"{'SIMULATED rain' if about['simulated'] else 'Rain'} by {arguments['by']} at "
        f"{counted(about['places'], 'place')}: {counted(about['rows'], 'row')}\n"
        f"File: {arguments['output']}"
    )
    exit_if_unreadable(about["unreadable"])


@click.command()
@click.argument("maps")
@options.output("FILE", "A .png for one map, or a .gif for an animation.")
@options.period
@click.option(
    "--variable",
    type=click.Choice(["mask", "probability", "amount"], case_sensitive=False),
    help="What to draw.  [default: mask for a window, amount for a period]",
)
@click.option(
    "--by",
    type=click.Choice(["window", "day"], case_sensitive=False),
    help="What each frame of a GIF shows.  [default: window]",
)
@options.day_start
@click.option("--boundaries", metavar="FILE", help="A vector file to draw over the map.")
@options.where
@options.overwrite
def plot(**arguments: Any) -> None:
    """Draw a map or an animation.

    MAPS is an output folder of `predict`. A PNG sums up all the windows from --start to --end.
    """
    about = api.plot(**arguments).attrs
    marked = "SIMULATED: " if about["simulated"] == "true" else ""
    click.echo(f"{marked}{about['long_name']}, {about['period']}\nFile: {about['file']}")
    exit_if_unreadable(about["unreadable"])


def _rule_option(setting: Field[Any]) -> options.Decorator:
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
@options.day_start
@click.option(
    "--allow-unvalidated",
    is_flag=True,
    help="Give dates from amounts that are not validated on gauges, and mark all output.",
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
@options.combined(*map(_rule_option, fields(Rule)))
@options.gauge_form
def season(**arguments: Any) -> None:
    """Find rain totals, dry spells, and the onset and end of the rains.

    MAPS_OR_SERIES is an output folder of `rainmap predict`, or gauge files, a NASA POWER file or
    a daily table from `rainmap extract`. Write a DATE as 03-15 or "15 March".
    """
    about = api.season(**arguments).attrs
    click.echo(f"{about['summary']}\nPage: {Path(arguments['output']) / 'season.html'}")
    exit_if_unreadable(about["unreadable"])


COMMANDS = (extract, plot, season)
