from typing import Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable
from rainmap.core.text import counted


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
