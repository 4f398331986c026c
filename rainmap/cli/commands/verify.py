from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import BELOW_MINIMUM_SCORE, exit_if_unreadable

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = ["product", "reference", "period", "samples", "csi", "pod", "far", "fbias", "ets"]


def _named(option: click.Parameter, texts: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [(name.strip(), value) for name, _, value in (text.partition("=") for text in texts)]
    for text, pair in zip(texts, pairs, strict=True):
        if not all(pair):
            raise click.BadParameter(f"{text!r} is not of the form {option.metavar}.")
    return pairs


def _paths(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    pairs = _named(option, texts)
    return {name: [path for other, path in pairs if other == name] for name, _ in pairs}


def _hours(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    return {name: click.INT(hour, option) for name, hour in _named(option, texts)}


@click.command()
@click.argument("maps", nargs=-1, required=True)
@options.output("DIR", "The folder for the report, tables and rasters.")
@click.option(
    "--imerg",
    multiple=True,
    metavar="PATH",
    help="Half-hourly IMERG: a file, folder or glob. May be repeated.",
)
@click.option(
    "--persiann",
    multiple=True,
    metavar="PATH",
    help="PERSIANN-CCS binary files or portal NetCDF. May be repeated.",
)
@options.gauge_files
@options.flags
@click.option(
    "--reference",
    multiple=True,
    metavar="NAME=PATH",
    callback=_paths,
    help="A daily CF NetCDF grid, such as CHIRPS or TAMSAT. May be repeated.",
)
@click.option(
    "--reference-day-start",
    multiple=True,
    metavar="NAME=HOUR",
    callback=_hours,
    help="The UTC hour at which that grid's days begin, if it has no time bounds.",
)
@click.option(
    "--split",
    type=click.Choice(["all", "test"], case_sensitive=False),
    default="all",
    show_default=True,
    help="With test, score only what the models held out.",
)
@options.day_start
@click.option("--min-csi", type=float, metavar="X", help="Exit with status 4 if a CSI is below X.")
@options.overwrite
@options.gauge_form
def verify(**arguments: Any) -> None:
    """Score maps against IMERG, PERSIANN-CCS and gauges.

    MAPS are output folders of `predict` or `merge`. Several are compared on the same samples.
    """
    scores = api.verify(**arguments)
    click.echo(_summary(scores, Path(arguments["output"])))
    try:
        exit_if_unreadable(scores.attrs["unreadable"])
    finally:  # a failed check outranks unreadable files, which are still named
        if failures := scores.attrs["below_min_csi"]:
            click.echo("\n".join(f"Below --min-csi: {failure}" for failure in failures), err=True)
            click.get_current_context().exit(BELOW_MINIMUM_SCORE)


def _summary(scores: "pd.DataFrame", folder: Path) -> str:
    table = scores[[*_SHOWN, "bias_mm", "rmse_mm"]].to_string(
        index=False, na_rep="", float_format="{:.3f}".format
    )
    simulated = []
    if scores["simulated"].any():
        simulated = ["SIMULATED DATA: these scores say nothing of real rain."]
    cautions = [f"Caution: {sentence}" for sentence in scores.attrs["cautions"]]
    files = f"Report: {folder / 'report.html'}\nScores: {folder / 'scores.csv'}"
    parts = (simulated, scores.attrs["verdict"], [table], cautions, [files])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
