from typing import Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable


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
@click.option("--boundaries", metavar="FILE", help="A vector file to draw over the map.")
@options.where
@options.overwrite
def plot(**arguments: Any) -> None:
    """Draw a map or an animation.

    MAPS is an output folder of `predict`. A PNG sums up all the windows from --start to --end.
    """
    about = api.plot(**arguments).attrs
    marked = "SIMULATED: " * (about["simulated"] == "true")
    click.echo(f"{marked}{about['long_name']}, {about['period']}\nFile: {about['file']}")
    exit_if_unreadable(about["unreadable"])
