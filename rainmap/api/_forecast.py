import datetime as dt
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.files import PathLike, output_path
from rainmap.core.text import listed
from rainmap.forecast.site_model import load_models, model_for, model_named, outlook
from rainmap.rain.daily import read_daily
from rainmap.rain.gauges.form import FormLike
from rainmap.rain.gauges.record import station_key
from rainmap.rain.tables.reader import TableLike


def forecast_train(
    series: TableLike | Iterable[TableLike],
    output: PathLike,
    *,
    trials: int = 10,
    epochs: int = 50,
    seed: int = 0,
    gauge_form: FormLike = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Train seven networks to forecast each site's rain one day ahead, and keep the best.

    Args:
        series: Files, folders, globs or frames: NASA POWER, or any daily table of date and rain.
        output: The folder for the models, the scores and the report.
        trials: Settings to try at random for each architecture.
        epochs: The most passes over the data in one trial.
        seed: Fixes every random choice.
        gauge_form: What a table leaves open, such as `column`, `units` or `date_order`.
        overwrite: Replace the forecast models, scores and report that the folder holds.

    Returns:
        A row for each site and model, as in `forecast_details.csv`: test scores in mm a day, the
        Brier skill, validation scores and settings. `attrs["findings"]` has a verdict for each
        site, and `attrs["unreadable"]` describes files and sites that had to be left out.

    Raises:
        RainmapError: If no site has a usable series. Nothing is written then.
    """
    from rainmap.forecast.study import SearchBudget  # predicting does without matplotlib
    from rainmap.forecast.training import train_sites

    budget = SearchBudget(trials, epochs, seed)
    return train_sites(series, gauge_form, output_path(output), budget, overwrite=overwrite)


def forecast_predict(
    models: PathLike, series: TableLike, *, site: str | None = None, gauge_form: FormLike = None
) -> pd.DataFrame:
    """Forecast the day after the last complete day of each site in a series.

    Args:
        models: The folder that `forecast_train` wrote, or one model file from it.
        series: A file or frame whose last ten complete days are consecutive.
        site: The trained site to forecast. By default, each series is matched to its own model
            by name, position or past days.
        gauge_form: What the table leaves open, as in training.

    Returns:
        A row for each site: `date`, the expected `rain_mm`, the `probability` of at least 1 mm,
        `model` and `simulated`. `stale` says that the date is before today in UTC, and `days_old`
        by how much. `attrs["unreadable"]` describes sites that could not be forecast.

    Raises:
        RainmapError: If no site could be forecast.
    """
    trained = load_models(Path(models).expanduser())
    found = read_daily(series, gauge_form)
    chosen = None if site is None else model_named(trained, site)
    if chosen and len(found) > 1:
        names = listed((one.name for one in found), 10)
        if not (found := [one for one in found if station_key(one.name) == station_key(site)]):
            raise RainmapError(f"The series has no site {site!r}. It holds: {names}.")

    rows, problems, today = [], [], dt.datetime.now(dt.UTC).date()
    for one in found:
        try:
            model = chosen or model_for(trained, one, alone=len(found) == 1)
            rows.append(outlook(model, one, today))
        except UnreadableFileError as problem:
            problems.append(problem)
    if not rows:
        raise problems[0]
    forecasts = pd.DataFrame(rows)
    forecasts.attrs["unreadable"] = [str(problem) for problem in problems]
    return forecasts
