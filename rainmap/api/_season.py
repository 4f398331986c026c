import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike
from rainmap.core.windows import Period, TimeLike
from rainmap.maps.days import DayReader
from rainmap.maps.store import FolderPaths, MapStore
from rainmap.products.season import summary
from rainmap.products.season.analysis import Analysis
from rainmap.products.season.bands import SCALES
from rainmap.products.season.folder import PAGE, results_folder
from rainmap.products.season.raster_files import open_rasters, write_rasters
from rainmap.products.season.rule import Rule, choose_rule
from rainmap.products.season.source import from_maps
from rainmap.products.season.station_tables import collect, write_tables
from rainmap.products.season.stations import read_stations
from rainmap.products.season.tree import as_tree
from rainmap.rain.gauges.form import FormLike, GaugeForm
from rainmap.rain.tables.reader import TableLike

logger = logging.getLogger(__name__)


def season(
    source: TableLike,
    output: PathLike | None = None,
    *,
    rule: str = "agrhymet",
    day_start: int | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    allow_unvalidated: bool = False,
    gauge_form: FormLike = None,
    overwrite: bool = False,
    **settings: Any,
) -> xr.DataTree:
    """Find rain totals, dry spells and the dates of the season. See docs/season.md.

    Args:
        source: An output folder of `predict`, or station series: gauge files, a NASA POWER file,
            a daily table from `extract`, or a frame.
        output: The folder to write. Without one, the results are returned in memory.
        rule: "agrhymet" (Sudan zone) or "sivakumar".
        day_start: The UTC hour at which a day begins: 0 by default. Daily totals keep their own.
        start: Use days that start at or after this time, in UTC.
        end: Use days that start before this time. A bare date includes that day.
        allow_unvalidated: Give onset and cessation though no gauges bore out the model's amounts
            in those months. Every output is then marked.
        gauge_form: What a gauge file cannot tell about itself, as in docs/gauges.md.
        overwrite: Replace earlier results in `output`.
        **settings: Changes to the rule, such as `onset_mm=25` or `onset_start="05-01"`. They are
            the fields of `rainmap.products.season.rule.Rule`.

    Returns:
        A dataset for each time scale, over the maps' grid or over `station`: `daily`, `dekadal`,
        `monthly`, `overall` and, if the record touches a season, `seasonal`. What is not known is
        NaN or NaT. `onset_state` and `cessation_state` say why, in the numbers of
        `rainmap.products.season.verdict.State`. `attrs` has `summary`, `withheld`, `unvalidated`,
        `simulated` and `unreadable`.
    """
    chosen, period = choose_rule(rule, settings), Period.parse(start, end)
    folder = None if output is None else Path(output).expanduser()
    job = _Job(chosen, period, day_start, allow_unvalidated, overwrite)
    if _is_map_folder(source):
        if GaugeForm.of(gauge_form) != GaugeForm():
            raise UsageError(f"{source} is a folder of maps. Leave out the --gauge options.")
        rain_day_mm = None if settings.get("rain_day_mm") is None else chosen.rain_day_mm
        return job.on_maps(MapStore(source), folder, rain_day_mm)
    _protect(source, folder)
    return job.on_stations(source, GaugeForm.of(gauge_form), folder)


class _Job:
    def __init__(
        self, rule: Rule, period: Period, day_start: int | None, allow: bool, overwrite: bool
    ) -> None:
        self._rule, self._period, self._day_start = rule, period, day_start
        self._allow, self._overwrite = allow, overwrite

    def on_maps(
        self, store: MapStore, folder: Path | None, rain_day_mm: float | None
    ) -> xr.DataTree:
        reader = DayReader(store, self._period, self._day_start or 0)
        source = from_maps(reader, rain_day_mm)
        analysis = Analysis(source, self._rule, allow_unvalidated=self._allow)
        about = _describe(analysis) | {"model": store.name, "model_digest": store.run.model.digest}
        tags = {
            key: v if isinstance(v, str) else json.dumps(v) for key, v in about.items() if v != []
        }
        if folder is None:
            with tempfile.TemporaryDirectory() as scratch:
                write_rasters(analysis, store.grid, Path(scratch), tags, geotiffs=False)
                datasets = open_rasters(analysis, Path(scratch))
                for dataset in datasets.values():
                    dataset.load().close()
            return _finish(analysis, datasets, about, reader.unreadable)

        from rainmap.products.season.map_page import map_page  # matplotlib is slow to import

        with results_folder(folder, ".nc", overwrite=self._overwrite).writing(about) as staging:
            write_rasters(analysis, store.grid, staging, tags)
            datasets = open_rasters(analysis, staging)
            map_page(analysis, datasets, store.grid).write(staging / PAGE)
            for dataset in datasets.values():
                dataset.close()
        datasets = open_rasters(analysis, folder)
        if analysis.seasons:  # so that its days of the year become dates only when they are used
            datasets["seasonal"] = datasets["seasonal"].chunk(time=1)
        return _finish(analysis, datasets, about, reader.unreadable)

    def on_stations(self, series: TableLike, form: GaugeForm, folder: Path | None) -> xr.DataTree:
        stations = read_stations(
            series, form, self._period, self._day_start, self._rule.rain_day_mm
        )
        analysis = Analysis(stations.source, self._rule, allow_unvalidated=self._allow)
        about, datasets = _describe(analysis), collect(analysis, stations)
        if folder is not None:
            from rainmap.products.season.station_page import (
                station_page,  # matplotlib is slow to import
            )

            with results_folder(folder, ".csv", overwrite=self._overwrite).writing(
                about
            ) as staging:
                write_tables(analysis, datasets, staging)
                station_page(analysis, datasets).write(staging / PAGE)
        return _finish(analysis, datasets, about, stations.unreadable)


def _is_map_folder(source: TableLike) -> bool:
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


def _protect(series: TableLike, folder: Path | None) -> None:
    if folder is None or isinstance(series, pd.DataFrame):
        return
    given, target = Path(series).expanduser().resolve(), folder.resolve()
    if given in [target / f"{scale}.csv" for scale in SCALES] or target.is_relative_to(given):
        raise UsageError(f"Results in {folder} would mix with {series}. Choose another folder.")


def _describe(analysis: Analysis) -> dict[str, Any]:
    """What every file says of itself."""
    caveat = analysis.withholding.caveat
    return {
        "title": summary.title(analysis),
        "rule": analysis.rule.settings(),
        "withheld": analysis.withholding.reasons,
        "unvalidated": caveat is not None,
        "simulated": analysis.source.simulated,
    } | ({"comment": caveat} if caveat else {})


def _finish(
    analysis: Analysis,
    datasets: dict[str, xr.Dataset],
    about: dict[str, Any],
    unreadable: list[str],
) -> xr.DataTree:
    for warning in summary.warnings(analysis, datasets):
        logger.warning("%s", warning)
    told = "\n".join(summary.lines(analysis, datasets))
    return as_tree(analysis, datasets, about | {"summary": told, "unreadable": unreadable})
