"""Results for a grid: a NetCDF file for each time scale, and a COG for each map."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.text import format_time
from rainmap.maps.bands import Band
from rainmap.maps.rasters import netcdf_writer, write_cog
from rainmap.products.season.analysis import Analysis

_YEAR = Band("year", "The season's first year, from whose 1 January its dates are counted")
_STAMPS = {"daily": "%Y%m%d", "dekadal": "%Y%m%d", "monthly": "%Y%m"}


def write_rasters(
    analysis: Analysis,
    grid: GeoBox,
    folder: Path,
    tags: Mapping[str, str],
    *,
    geotiffs: bool = True,
) -> None:
    bands = {scale: analysis.bands(scale) for scale in analysis.spans}
    with ExitStack() as files:
        puts = {
            scale: files.enter_context(
                netcdf_writer(
                    folder / f"{scale}.nc",
                    grid,
                    bands[scale],
                    tags,
                    spans,
                    series=[_YEAR] * (scale == "seasonal"),
                )
            )
            for scale, spans in analysis.spans.items()
        }
        for index, season in enumerate(analysis.seasons):
            puts["seasonal"](_YEAR.name, season.year, index)
        for scale, index, values in analysis.results(folder):
            span = analysis.spans[scale][index]
            times = {"start": format_time(span.left), "end": format_time(span.right)}
            for band in bands[scale]:
                if band.name not in values or np.isnan(values[band.name]).all():
                    continue
                raster = np.nan_to_num(values[band.name], nan=band.nodata).astype(band.dtype)
                raster = raster.reshape(grid.shape.yx)
                puts[scale](band.name, raster, index)
                # A day's values are nodata where a gap leaves them in doubt.
                if geotiffs and (scale, band.name) != ("daily", "valid_fraction"):
                    path = folder / scale / f"{band.name}{_stamp(analysis, scale, index)}.tif"
                    write_cog(path, raster, grid, band, {**tags, **times})


def open_rasters(analysis: Analysis, folder: Path) -> dict[str, xr.Dataset]:
    """Lazily, over (time, y, x)."""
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
        datasets[scale].coords.update({"time": spans.left, "end": ("time", spans.right)})
        datasets[scale].set_close(stored.close)
    return datasets


def _stamp(analysis: Analysis, scale: str, index: int) -> str:
    if scale == "seasonal":
        return f"_{analysis.seasons[index].name}"
    return f"_{analysis.spans[scale][index].left:{_STAMPS[scale]}}" if scale in _STAMPS else ""
