from typing import TYPE_CHECKING, Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable
from rainmap.core.text import counted, format_time

if TYPE_CHECKING:
    import pandas as pd

_OUTCOMES = {
    "fetched": "fetched",
    "held": "already there",
    "empty": "without data",
    "failed": "failed",
    "due": "not tried",
}


def of_download(files: "pd.DataFrame") -> str:
    about, counts = files.attrs, files["status"].value_counts()
    first, last = format_time(files["start"].min()), format_time(files["end"].max())
    listed = f"{about['source']}: {counted(len(files), 'file')}, {first} to {last}."
    if about["dry_run"]:
        due = files["size_mb"][files["status"] == "due"]
        return (
            f"{listed}\nWould fetch {counted(len(due), 'file')}, about {_size(due.sum())}. "
            f"{about['output']} has {counts.get('held', 0):,} already."
        )
    done = [
        f"{counts[status]:,} {words}" for status, words in _OUTCOMES.items() if status in counts
    ]
    again = " Run this again to fetch the rest." if "failed" in counts else ""
    return f"{listed}\n{about['output']}: {', '.join(done)}.{again}"


def _size(megabytes: float) -> str:
    for unit, size in (("TB", 1e6), ("GB", 1e3)):
        if megabytes >= size:
            return f"{megabytes / size:,.1f} {unit}"
    return f"{megabytes:.1f} MB"


_period = options.combined(
    options.period,
    click.option("--dry-run", is_flag=True, help="Give the count and size, and fetch nothing."),
)
_subset = click.option(
    "--subset/--no-subset",
    default=True,
    show_default=True,
    help="Have the service crop each file, or fetch it whole and crop it here.",
)
_cube = options.output("CUBE.zarr", "The cube to make or add to.")
_folder = options.output("DIR", "The folder to make or add to.")


@click.group()
def download() -> None:
    """Get imagery, IMERG, gauge or weather records.

    Each file is checked before it is kept. Running the same command again fetches only what is
    missing. The period runs from --start to --end, or to now.
    """


@download.command()
@options.region
@_cube
@_period
@options.contents
@_subset
def seviri(**arguments: Any) -> None:
    """Meteosat imagery from EUMETSAT, into a cube."""
    _run("seviri", arguments)


@download.command()
@options.region
@_cube
@_period
@options.margin
@_subset
def mergir(**arguments: Any) -> None:
    """Merged infrared imagery from NASA, into a cube."""
    _run("mergir", arguments)


@download.command()
@options.region
@_folder
@_period
@click.option(
    "--run",
    type=click.Choice(["final", "late", "early"], case_sensitive=False),
    default="final",
    show_default=True,
    help="Final comes after about 3.5 months, Late after 14 hours, Early after 4.",
)
@click.option("--version", default="07", show_default=True, metavar="V", help="IMERG's version.")
@_subset
def imerg(**arguments: Any) -> None:
    """Half-hourly IMERG rain from NASA."""
    _run("imerg", arguments)


@download.command()
@click.option("--region", metavar="R", help="Take your account's stations in this region.")
@options.where
@click.option(
    "--station", "stations", multiple=True, metavar="CODE", help="Or these. May be repeated."
)
@_folder
@_period
def tahmo(**arguments: Any) -> None:
    """Five-minute rain from TAHMO's stations, in whole months."""
    _run("tahmo", arguments)


@download.command()
@click.option(
    "--at", required=True, metavar="SITES", help="A table of name,lat,lon, or five-cities."
)
@_folder
@_period
def power(**arguments: Any) -> None:
    """Daily rain and weather from NASA POWER, by default from 1981."""
    _run("power", arguments)


def _run(source: Any, arguments: dict[str, Any]) -> None:
    files = api.download(source, **arguments)
    click.echo(of_download(files))
    exit_if_unreadable(files.attrs["unreadable"])
