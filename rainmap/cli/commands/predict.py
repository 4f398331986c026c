"""`predict`, and its closing words."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable
from rainmap.core.text import counted, listed

if TYPE_CHECKING:
    import xarray as xr

_MOST_SHOWN = 10


def _summary(maps: "xr.Dataset") -> str:
    valid, about = maps["valid_fraction"].to_numpy(), maps.attrs
    starts = maps.indexes["time"].strftime("%Y-%m-%dT%H:%MZ")
    reused = f" ({about['windows_reused']:,} already done)" if about["windows_reused"] else ""
    lines = [
        f"{about['title']}, by {about['model']}",
        f"Mapped: {int((valid > 0).sum()):,} of {counted(len(valid), 'window')} of "
        f"{about['window']}, starting from {starts[0]} to {starts[-1]}{reused}",
    ]
    troubled: dict[tuple[str, str], list[str]] = defaultdict(list)
    for start, share, problem in zip(starts, valid, maps["problem"].to_numpy(), strict=True):
        if problem:
            troubled["Partly nodata" if share else "Missing", problem].append(start)
    for (state, problem), some in sorted(troubled.items()):
        lines.append(f"{state}: {counted(len(some), 'window')}, {problem} ({listed(some, 3)})")
    if (filled := maps["interpolated_images"].to_numpy()).any():
        lines.append(
            f"Interpolated: {counted(int(filled.sum()), 'missing image')}, "
            f"in the windows of {listed(starts[filled > 0], 3)}"
        )
    if screened := [line for text in maps["screened"].to_numpy() for line in text.splitlines()]:
        lines.append(f"Screened: {counted(len(screened), 'image')}, taken as missing where corrupt")
        lines += [f"  {line}" for line in screened[:_MOST_SHOWN]]
        if len(screened) > _MOST_SHOWN:
            lines.append(f"  and {len(screened) - _MOST_SHOWN:,} more, which run.json lists")
    if about["windows_kept"]:
        lines.append(
            f"Kept: {counted(about['windows_kept'], 'earlier map')}, "
            "which this imagery would have made worse"
        )
    return "\n".join([*lines, f"Files: {about['folder']}"])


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
@click.option(
    "--format",
    type=click.Choice(["geotiff", "netcdf"], case_sensitive=False),
    help="Write only this format.  [default: both]",
)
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
    click.echo(_summary(maps))
    exit_if_unreadable(maps.attrs["unreadable"])
