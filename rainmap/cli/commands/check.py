from typing import Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable, of_rows
from rainmap.core.text import counted


@click.command()
@click.argument("gauges", nargs=-1, required=True)
@options.stations
@click.option("--maps", metavar="MAPS", help="A folder of maps, as further evidence.")
@options.output("DIR", "The folder for flags.csv, clean.csv and report.html.")
@options.flags
@options.gauge_form
@options.overwrite
def check(**arguments: Any) -> None:
    """Find faults in rain gauges, and write a clean table.

    GAUGES are files, folders or globs. It flags impossible values, wrong units, codes for missing
    readings, dead and stuck gauges, false zeros, repeated months, shifted days and wrong
    positions. Flags leave the exit status at 0.
    """
    result = api.check(**arguments)
    stations = counted(result.stations, "SIMULATED station" if result.simulated else "station")
    click.echo(
        f"Checked {stations}: left out {result.left_out:,} of {counted(result.readings, 'reading')}"
    )
    if len(result.by_check):
        click.echo(of_rows(result.by_check.to_dict("records")))
    click.echo(f"Report: {result.folder}/report.html")
    exit_if_unreadable(result.unreadable)
