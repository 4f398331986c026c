"""Running an analysis into Datasets and, if there is a folder, into files."""

import json
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.cf import coordinate_attributes, grid_mapping
from rainmap.core.errors import Unreadable
from rainmap.core.folders import ResultsFolder
from rainmap.core.grid import centres
from rainmap.core.text import format_time
from rainmap.core.workers import bounded_map
from rainmap.maps.aggregate import Days
from rainmap.maps.bands import Band
from rainmap.maps.cog import write_cog
from rainmap.maps.netcdf import Put, band_attributes, netcdf_writer
from rainmap.products.season import summary
from rainmap.products.season.analysis import Analysis, SpanValues
from rainmap.products.season.bands import SCALES, ramp_for
from rainmap.products.season.dates import EVENTS
from rainmap.products.season.stations import StationRain
from rainmap.rain.tables.table import tidy, write_csv

logger = logging.getLogger(__name__)

Datasets = dict[str, xr.Dataset]  # by time scale

_PAGE = "season.html"
_YEAR = Band("year", "The season's first year, from whose 1 January its dates are counted")
_STAMPS = {"daily": "%Y%m%d", "dekadal": "%Y%m%d", "monthly": "%Y%m"}


def map_results(
    analysis: Analysis, days: Days, folder: Path | None, *, overwrite: bool
) -> xr.DataTree:
    """With a folder, results go to the disk as they come, and are returned unread."""
    grid, model = days.maps.grid, days.maps.run.model
    about = _describe(analysis) | {"model": tidy(model.name), "model_digest": model.digest}
    tags = {key: v if isinstance(v, str) else json.dumps(v) for key, v in about.items() if v != []}
    if folder is None:
        axes = coordinate_attributes(grid)
        labels: dict[str, Any] = {"crs": ((), 0, grid_mapping(grid))}
        for (name, described), values in zip(axes.items(), centres(grid)[::-1], strict=True):
            labels[name] = (name, values.round(9), described)
        datasets = _collect(
            analysis, dict(zip(axes, grid.shape.yx, strict=True)), labels, "float32"
        )
        for dataset in datasets.values():
            dataset.attrs = dict(tags)
            for band in dataset.data_vars.values():
                band.encoding["grid_mapping"] = "crs"
        return _finish(analysis, datasets, about, days.unreadable)

    from rainmap.products.season.page import map_page  # matplotlib is slow to import

    with _results_folder(folder, ".nc", overwrite).writing(about) as staging:
        _write_rasters(analysis, grid, staging, tags)
        datasets = _open_netcdf(analysis, staging)
        map_page(analysis, datasets, grid).write(staging / _PAGE)
        for dataset in datasets.values():
            dataset.close()
    datasets = _open_netcdf(analysis, folder)
    if analysis.seasons:  # so that its days of the year become dates only when they are used
        datasets["seasonal"] = datasets["seasonal"].chunk(time=1)
    return _finish(analysis, datasets, about, days.unreadable)


def station_results(
    analysis: Analysis, stations: StationRain, folder: Path | None, *, overwrite: bool
) -> xr.DataTree:
    """`time` is a span's first date, and `day_start` the hour on it."""
    labels = {"station": stations.names, "day_start": ("station", stations.day_starts)}
    about = _describe(analysis)
    datasets = _collect(analysis, {"station": len(stations.names)}, labels, "float64")
    if folder is not None:
        from rainmap.products.season.page import station_page  # matplotlib is slow to import

        with _results_folder(folder, ".csv", overwrite).writing(about) as staging:
            _write_tables(analysis, datasets, staging)
            station_page(analysis, datasets).write(staging / _PAGE)
    return _finish(analysis, datasets, about, Unreadable(stations.unreadable))


def _results_folder(path: Path, suffix: str, overwrite: bool) -> ResultsFolder:
    others = [name for scale in SCALES for name in (f"{scale}{suffix}", f"{scale}/*")]
    return ResultsFolder(path, "season.json", _PAGE, others, overwrite)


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
    analysis: Analysis, datasets: Datasets, about: dict[str, Any], unreadable: Unreadable
) -> xr.DataTree:
    for warning in summary.warnings(analysis, datasets):
        logger.warning("%s", warning)
    told = "\n".join(summary.lines(analysis, datasets))
    root = xr.Dataset(attrs=about | {"summary": told, "unreadable": sorted(unreadable)})
    nodes = {"/": root, **datasets, "overall": datasets["overall"].isel(time=0)}
    if analysis.seasons:
        nodes["seasonal"] = summary.with_dates(analysis, datasets["seasonal"])
    return xr.DataTree.from_dict(nodes)


def _collect(
    analysis: Analysis, sizes: Mapping[str, int], labels: Mapping[str, Any], dtype: str
) -> Datasets:
    """In memory, over time and the cells' own dimensions."""
    datasets, shape = {}, tuple(sizes.values())
    for scale, spans in analysis.spans.items():
        variables = {
            band.name: (
                ("time", *sizes),
                np.full((len(spans), *shape), np.nan, dtype),
                band_attributes(band),
            )
            for band in analysis.bands(scale)
        }
        datasets[scale] = xr.Dataset(variables, {**_times(spans), **labels})
    for scale, index, values in analysis.results():
        held = datasets[scale].variables
        for name in values.keys() & held.keys():
            held[name].data[index] = values[name].reshape(shape)
    return datasets


def _times(spans: pd.IntervalIndex) -> dict[str, Any]:
    return {"time": spans.left, "end": ("time", spans.right)}


def _write_rasters(analysis: Analysis, grid: GeoBox, folder: Path, tags: Mapping[str, str]) -> None:
    """A NetCDF file for each time scale, and a GeoTIFF for each map, compressed on every core."""
    bands = {scale: analysis.bands(scale) for scale in analysis.spans}
    puts: dict[str, Put] = {}

    def write(result: SpanValues) -> None:
        scale, index, values = result
        span, stamp, year = analysis.spans[scale][index], "", 0
        own_tags = {**tags, "start": format_time(span.left), "end": format_time(span.right)}
        if scale == "seasonal":
            stamp, year = f"_{analysis.seasons[index].name}", analysis.seasons[index].year
        elif scale in _STAMPS:
            stamp = f"_{span.left:{_STAMPS[scale]}}"
        valid = values.get("valid_fraction", 1)
        for band in bands[scale]:
            if band.name not in values or np.isnan(values[band.name]).all():
                continue
            raster = np.nan_to_num(values[band.name], nan=band.nodata).astype(band.dtype)
            raster = raster.reshape(grid.shape.yx)
            puts[scale](band.name, raster, index)
            # A day's values are nodata where a gap leaves them in doubt.
            if (scale, band.name) != ("daily", "valid_fraction") and np.any(valid):
                styled = replace(band, ramp=ramp_for(band, values[band.name], valid, year))
                write_cog(
                    folder / scale / f"{band.name}{stamp}.tif", raster, grid, styled, own_tags
                )

    with ExitStack() as files:
        for scale, spans in analysis.spans.items():
            series = [_YEAR] if scale == "seasonal" else []
            writer = netcdf_writer(folder / f"{scale}.nc", grid, bands[scale], tags, spans, series)
            puts[scale] = files.enter_context(writer)
        for index, season in enumerate(analysis.seasons):
            puts["seasonal"](_YEAR.name, season.year, index)
        list(bounded_map(write, analysis.results(folder)))


def _open_netcdf(analysis: Analysis, folder: Path) -> Datasets:
    datasets = {}
    for scale, spans in analysis.spans.items():
        stored = xr.open_dataset(
            folder / f"{scale}.nc",
            engine="netcdf4",
            decode_coords="all",
            decode_timedelta=False,
            cache=False,
        )
        datasets[scale] = stored.drop_vars(["time_bounds", _YEAR.name], errors="ignore")
        datasets[scale].coords.update(_times(spans))
        datasets[scale].set_close(stored.close)
    return datasets


def _write_tables(analysis: Analysis, datasets: Mapping[str, xr.Dataset], folder: Path) -> None:
    marks = {
        "unvalidated": analysis.withholding.caveat is not None,
        "simulated": analysis.source.simulated,
    }
    for scale, dataset in datasets.items():
        rows = summary.as_frame(analysis, scale, dataset).assign(**marks)
        if scale == "seasonal":
            states = rows[[f"{event}_state" for event in EVENTS]]
            reason = " ".join(analysis.withholding.reasons)
            rows["withheld_because"] = np.where((states == "withheld").any(axis=1), reason, "")
        write_csv(rows, folder / f"{scale}.csv")
