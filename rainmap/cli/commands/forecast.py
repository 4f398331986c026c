from typing import Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable
from rainmap.core.text import counted

_table_form = options.gauge_form_of(
    "column", "time_column", "station_column", "units", "date_order", "good_flag", "fill"
)


@click.group()
def forecast() -> None:
    """Forecast a site's rain one day ahead."""


@forecast.command()
@click.argument("series", nargs=-1, required=True)
@options.output("DIR", "The folder for the models, the scores and the report.")
@click.option(
    "--trials", default=10, show_default=True, metavar="N", help="Settings to try for each network."
)
@click.option(
    "--epochs", default=50, show_default=True, metavar="N", help="The most epochs in one trial."
)
@options.seed
@options.overwrite
@_table_form
def train(**arguments: Any) -> None:
    """Train seven networks for each site, and keep the best.

    SERIES are files or folders of NASA POWER daily data, or any daily table of date and rain.
    The last fifth of each is kept for testing against climatology, persistence and ridge
    regression.
    """
    scores = api.forecast_train(**arguments)
    for site, finding in scores.attrs["findings"].items():
        click.echo(f"{site}: {finding}")
    click.echo(f"Report: {scores.attrs['report']}")
    exit_if_unreadable(scores.attrs["unreadable"])


@forecast.command()
@click.argument("models", metavar="DIR")
@click.argument("series")
@click.option("--site", metavar="NAME", help="Use this site's model.  [default: the series' own]")
@_table_form
def predict(**arguments: Any) -> None:
    """Forecast the day after a series' last complete day.

    DIR is the folder that `rainmap forecast train` wrote.
    """
    forecasts = api.forecast_predict(**arguments)
    for row in forecasts.itertuples():
        mark = "SIMULATED: " if row.simulated else ""
        click.echo(
            f"{mark}{row.site} {row.date:%Y-%m-%d}: {row.rain_mm:.2f} mm "
            f"expected; probability of at least 1 mm: {row.probability:.2f} ({row.model})"
        )
        if row.stale:
            click.echo(
                f"  The series is stale: that day was {counted(row.days_old, 'day')} ago. "
                "Add the days since then to forecast today."
            )
    exit_if_unreadable(forecasts.attrs["unreadable"])
