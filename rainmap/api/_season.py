from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, output_path
from rainmap.core.windows import DayStart, Period, TimeLike
from rainmap.maps.aggregate import Days
from rainmap.maps.dataset import Maps
from rainmap.maps.store import FolderPaths
from rainmap.products.season.analysis import Analysis, from_maps
from rainmap.products.season.bands import SCALES
from rainmap.products.season.dates import State
from rainmap.products.season.results import map_results, station_results
from rainmap.products.season.rule import Rule, choose_rule
from rainmap.products.season.stations import read_stations
from rainmap.rain.gauges.dataset import is_gauge_dataset
from rainmap.rain.gauges.form import FormLike, GaugeForm
from rainmap.rain.tables.reader import TableLike

SeasonRule, SeasonState = Rule, State


def season(
    source: TableLike | xr.Dataset,
    output: PathLike | None = None,
    *,
    rule: str = "agrhymet",
    day_start: DayStart | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    allow_unvalidated: bool = False,
    gauge_form: FormLike = None,
    overwrite: bool = False,
    **settings: Any,
) -> xr.DataTree:
    """Find rain totals, dry spells and the dates of the season. See docs/season.md.

    Args:
        source: Maps, as a Dataset of windows or days or as an output folder of `predict`. Or
            station series: gauge files, a NASA POWER file, a daily table from `extract`, a frame,
            or what `read_gauges` gives.
        output: The folder to write. Without one, the results are returned in memory.
        rule: "agrhymet" (Sudan zone) or "sivakumar".
        day_start: When a day begins, in UTC: 6 or "08:30". By default 0, but daily totals keep
            their own.
        start: Use days that start at or after this time, in UTC.
        end: Use days that start before this time. A bare date includes that day.
        allow_unvalidated: Give onset and cessation though no gauges bore out the model's amounts
            in those months. Every output is then marked.
        gauge_form: What a gauge file cannot tell about itself, as in docs/gauges.md.
        overwrite: Replace earlier results in `output`.
        **settings: Changes to the rule, such as `onset_mm=25` or `onset_start="05-01"`. They are
            the fields of `api.SeasonRule`.

    Returns:
        A dataset for each time scale, over the maps' grid or over `station`: `daily`, `dekadal`,
        `monthly`, `overall` and, if the record touches a season, `seasonal`. What is not known is
        NaN or NaT. `onset_state` and `cessation_state` say why, in the numbers of
        `api.SeasonState`. `attrs` has `summary`, `withheld`, `unvalidated`,
        `simulated` and `unreadable`.
    """
    chosen, period = choose_rule(rule, settings), Period.parse(start, end)
    folder, form = None if output is None else output_path(output), GaugeForm.of(gauge_form)
    if not _holds_maps(source):
        _protect(source, folder)
        stations = read_stations(source, form, period, day_start, chosen.rain_day_mm)
        analysis = Analysis(stations.source, chosen, allow_unvalidated=allow_unvalidated)
        return station_results(analysis, stations, folder, overwrite=overwrite)

    maps = Maps.of(source)
    if form != GaugeForm():
        raise UsageError(f"{maps.label} holds maps. Leave out the options that describe gauges.")
    days = Days.of(maps, period, day_start)
    rain_day_mm = None if settings.get("rain_day_mm") is None else chosen.rain_day_mm
    analysis = Analysis(from_maps(days, rain_day_mm), chosen, allow_unvalidated=allow_unvalidated)
    return map_results(analysis, days, folder, overwrite=overwrite)


def _holds_maps(source: TableLike | xr.Dataset) -> bool:
    if isinstance(source, xr.Dataset | xr.DataArray):
        return not is_gauge_dataset(source)
    if isinstance(source, pd.DataFrame):
        return False
    paths = FolderPaths(Path(source).expanduser())
    if (
        paths.root.suffix.lower() in (".nc", ".nc4", ".tif", ".tiff")
        or paths.root.name == paths.run.name
    ):
        raise RainmapError(f"{source} is one file. Give the folder that `rainmap predict` wrote.")
    if paths.root.name in ("netcdf", "geotiff") and FolderPaths(paths.root.parent).run.exists():
        raise RainmapError(f"{source} is part of a folder of maps. Give {paths.root.parent}.")
    return paths.run.exists() or next(paths.map_files(), None) is not None


def _protect(series: TableLike | xr.Dataset, folder: Path | None) -> None:
    if folder is None or isinstance(series, pd.DataFrame | xr.Dataset):
        return
    given, target = Path(series).expanduser().resolve(), folder.resolve()
    if given in [target / f"{scale}.csv" for scale in SCALES] or target.is_relative_to(given):
        raise UsageError(f"Results in {folder} would mix with {series}. Choose another folder.")
