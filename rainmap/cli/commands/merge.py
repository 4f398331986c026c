import json
from typing import TYPE_CHECKING, Any

import click

from rainmap import api
from rainmap.cli import options, output
from rainmap.core.text import counted, listed

if TYPE_CHECKING:
    import xarray as xr

_SHOWN = ("product", "readings", "mean_observed_mm", "mean_predicted_mm", "rmse_mm", "csi")


@click.command()
@click.argument("maps")
@options.gauge_files
@options.flags
@options.output("DIR", "The folder for the daily maps.")
@options.day_start
@options.period
@options.map_format
@click.option(
    "--cdt", is_flag=True, help="Also write NetCDF for the Climate Data Tool, in DIR/cdt."
)
@options.overwrite
@options.gauge_form
def merge(**arguments: Any) -> None:
    """Merge maps with gauges, into daily maps.

    MAPS is an output folder of `rainmap predict`. When late or corrected reports arrive, run the
    same command again, with all of the gauges.
    """
    if not arguments["gauges"]:
        raise click.UsageError("Missing option '--gauges'.")
    merged = api.merge(**arguments)
    click.echo(_summary(merged))
    output.exit_if_unreadable(merged.attrs["unreadable"])


def _summary(merged: "xr.Dataset") -> str:
    about, valid = merged.attrs, merged["valid_fraction"].to_numpy()
    starts = merged.indexes["time"].strftime("%Y-%m-%dT%H:%MZ")
    reused = f" ({about['windows_reused']:,} unchanged)" if about["windows_reused"] else ""
    lines = [
        f"{about['title']}, by {about['model']}",
        f"Merged: {int((valid > 0).sum()):,} of {counted(len(valid), 'day')}, starting from "
        f"{starts[0]} to {starts[-1]}{reused}, with up to "
        f"{counted(int(merged['gauges'].max()), 'gauge')}",
    ]
    for state, some in (("Missing", valid == 0), ("Partly nodata", (valid > 0) & (valid < 1))):
        if some.any():
            days = counted(int(some.sum()), "day")
            problem = merged["problem"].to_numpy()[some][0]
            lines.append(f"{state}: {days}, {problem} ({listed(starts[some], 3)})")
    if about["windows_kept"]:
        lines.append(
            f"Kept: {counted(about['windows_kept'], 'earlier day')}, for which this run had under "
            "half the gauges, or damaged maps. Add --overwrite to replace them."
        )
    scores = json.loads(about["scores"])
    results = [about["verdict"]]
    if scores[0]["readings"]:
        results.insert(0, output.of_rows(scores, _SHOWN, digits=2))
    if (share := scores[0]["in_interval"]) is not None:
        results.append(f"The 80% interval held {share:.0%} of the left-out readings with rain.")
    parts = ([*lines, *about["notes"]], results, [f"Files: {about['folder']}"])
    return "\n\n".join(map("\n".join, parts))
