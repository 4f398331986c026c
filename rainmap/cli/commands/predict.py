from typing import Any

import click

from rainmap import api
from rainmap.cli import options, summaries
from rainmap.cli.output import exit_if_unreadable


@click.command()
@options.imagery
@options.region
@options.output("DIR", "The folder for the maps.")
@click.option(
    "--model",
    metavar="M",
    help="A model file, west-africa-v1 or cold-cloud.  [default: the folder's, or west-africa-v1]",
)
@click.option(
    "--window", metavar="W", help="Window length for cold-cloud, such as 1h.  [default: 3h]"
)
@options.period
@options.map_format
@click.option(
    "--grid",
    type=click.Choice(["latlon", "native"], case_sensitive=False),
    default="latlon",
    show_default=True,
    help="A 0.025° lattice on EPSG:4326, or the sensor's own pixels.",
)
@options.device
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed scheduler.")
@options.overwrite
def predict(**arguments: Any) -> None:
    """Map rain over a region.

    IMAGERY is any mix of files, folders, globs and cubes from one sensor. Running the same
    command again maps only what is new or has changed.
    """
    maps = api.predict(**arguments)
    click.echo(summaries.of_maps(maps))
    exit_if_unreadable(maps.attrs["unreadable"])
