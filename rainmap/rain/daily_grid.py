"""Any daily rain grid in CF NetCDF, such as CHIRPS or TAMSAT."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, Unreadable
from rainmap.core.files import Paths, as_paths
from rainmap.core.netcdf import SUFFIXES
from rainmap.core.text import listed
from rainmap.core.windows import DAY, HOUR
from rainmap.rain.gridded import (
    CfRain,
    GriddedRain,
    RainFile,
    bounds,
    identify_files,
    opened,
    stamps,
    time_axis,
    to_mm,
)

# In order of preference: TAMSAT has both of the first two, and IMERG V06 several beside its own.
_USUAL_NAMES = ("rfe_filled", "rfe", "precipitationcal", "precipitation", "precip", "pr", "tp")
_RAIN_WORDS = re.compile("prec|prcp|rain", re.IGNORECASE)
_SHORTEST_PENTAD = 3 * DAY


class DailyGrid(GriddedRain):
    """Daily totals on a grid.

    Attributes:
        day_start: the UTC hour at which its days begin.
        day_start_is_assumed: whether neither time bounds nor the caller gave that hour.
    """

    def __init__(
        self, name: str, files: list[RainFile], unreadable: Unreadable, *, assumed: bool
    ) -> None:
        super().__init__(name, files, unreadable)
        self.day_start = self.period.start.hour
        self.day_start_is_assumed = assumed


def open_daily_grid(name: str, paths: Paths, day_start: int | None = None) -> DailyGrid:
    """Open files, folders and globs of daily totals.

    A day runs between its time bounds. Without bounds, it begins on the date of its stamp: at
    `day_start` o'clock if that is given, or else at the stamp, with noon taken as the day's middle.

    Raises:
        RainmapError: If no file can be used.
    """
    remedy = f"no NetCDF file found for {name}. Give daily grids as .nc."
    found, unreadable = identify_files(paths, lambda path: _identify(path, day_start), name, remedy)
    files, all_bounded = [file for file, _ in found], all(bounded for _, bounded in found)
    source = listed(as_paths(paths))
    starts = np.array([start for file in files for start in file.starts], "M8[ns]")
    gaps = pd.to_timedelta(np.diff(np.unique(starts)))
    if (gaps % DAY != pd.Timedelta(0)).any():
        raise RainmapError(f"{source}: its times are not whole days apart. Give daily totals.")
    if not all_bounded and len(gaps) and gaps.min() >= _SHORTEST_PENTAD:
        raise RainmapError(
            f"{source}: its times are at least {gaps.min().days} days apart. Give daily totals, "
            "not pentads, dekads or months."
        )
    return DailyGrid(name, files, unreadable, assumed=day_start is None and not all_bounded)


def _identify(path: str, day_start: int | None) -> tuple[RainFile, bool] | None:
    """Also says whether the file has time bounds."""
    if not path.lower().endswith(SUFFIXES):
        return None
    with opened(path) as dataset:
        variable = _rain_variable(dataset)
        if (axis := time_axis(dataset, variable)) is None:
            raise ValueError(
                f"{variable} has no time axis. Give files that say which days they are"
            )
        times, edges = stamps(axis), bounds(dataset, axis)
    if times.normalize().has_duplicates:
        raise ValueError("it has several times a day. Give daily totals")
    # cdo's daysum bounds a day by its first and last stamp, which leaves out one step.
    if edges is not None and not ((edges.length > DAY / 2) & (edges.length <= DAY)).all():
        raise ValueError("its time bounds are not one day apart. Give daily totals")
    if edges is not None:
        starts = pd.DatetimeIndex(edges.left)
    elif day_start is not None:
        starts = times.normalize() + day_start * HOUR
    else:
        starts = times.where((times.hour != 12) & (times.minute == 0), times.normalize())
    if starts.minute.any():
        raise ValueError("its days do not begin on the hour. Give totals of whole windows")
    file = RainFile(path, CfRain(variable, DAY), list(starts.to_pydatetime()), DAY)
    return file, edges is not None


def _rain_variable(dataset: xr.Dataset) -> str:
    fields = {
        str(name): field
        for name, field in dataset.data_vars.items()
        if field.ndim >= 2 and not re.search("b(ou)?nds", str(name))
    }
    by_lower_name = {name.lower(): name for name in fields}
    if usual := [by_lower_name[name] for name in _USUAL_NAMES if name in by_lower_name]:
        return usual[0]
    depths = [name for name in fields if to_mm(fields[name].attrs.get("units"), DAY)]
    named = [
        name
        for name in depths
        if _RAIN_WORDS.search(f"{name} {fields[name].attrs.get('standard_name')}")
    ]
    if len(found := named or depths or list(fields)) != 1:
        raise ValueError(
            f"cannot tell which of its fields ({listed(found) or 'none'}) is the rain. "
            "Keep only that one, or name it precip"
        )
    return found[0]
