"""A rain variable in a NetCDF file: its grid, times and units."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.cf import CfGrid, decode_times, is_time_units
from rainmap.core.netcdf import open_dataset
from rainmap.core.windows import DAY, HOUR
from rainmap.rain.gridded import block_under, tidied, without_fill

SUFFIXES = (".nc", ".nc4", ".netcdf", ".cdf")

_DEPTHS_MM = {"mm": 1, "millimeter": 1, "millimetre": 1, "kgm-2": 1, "kg/m2": 1, "cm": 10, "m": 1e3}
_TIMES = {"s": HOUR / 3600, "sec": HOUR / 3600, "h": HOUR, "hr": HOUR, "hour": HOUR}
_TIMES |= {"d": DAY, "day": DAY}
_UNITS = re.compile(rf"({'|'.join(_DEPTHS_MM)})s??(?:(?:/|per)([a-z]+)|([a-z]+)-1)?")


@dataclass(frozen=True)
class CfRain:
    """A `FileFormat`."""

    variable: str
    length: pd.Timedelta
    usual_units: str | None = None  # for files that state none

    def grid(self, path: str) -> GeoBox:
        with opened(path) as dataset:
            self._scale(dataset)
            return tidied(CfGrid.of(dataset, self.variable).layout).grid

    def read(self, path: str, positions: np.ndarray, box: GeoBox) -> np.ndarray:
        with opened(path) as dataset:
            rain, axes = dataset[self.variable], CfGrid.of(dataset, self.variable)
            rain = rain.squeeze([dim for dim, size in rain.sizes.items() if size == 1])
            others = [dim for dim in rain.dims if dim not in (axes.x, axes.y)]
            if len(others) > 1:
                raise ValueError(f"{self.variable} has more dimensions than time, y and x")
            rain = rain.isel(dict.fromkeys(others, positions))
            stored = axes.read(rain, *block_under(box, axes.layout))
            return without_fill(stored).reshape(-1, *box.shape.yx) * self._scale(dataset)

    def _scale(self, dataset: xr.Dataset) -> float:
        units = dataset[self.variable].attrs.get("units") or self.usual_units
        if units is None:
            raise ValueError(f"{self.variable} states no units. Give it a units attribute, as mm")
        if (scale := to_mm(units, self.length)) is None:
            raise ValueError(
                f"the units of {self.variable}, {units!r}, are not a depth or rate of rain. "
                "Use mm, mm/day, mm/hr or kg m-2 s-1"
            )
        return scale


def to_mm(units: object, length: pd.Timedelta) -> float | None:
    """What turns values in these units into the depth over `length`, if anything does."""
    match = _UNITS.fullmatch(re.sub(r"[\s*^.]", "", str(units).lower()))
    if not match:
        return None
    per = match[2] or match[3]
    if per and per not in _TIMES:
        return None
    return _DEPTHS_MM[match[1]] * (length / _TIMES[per] if per else 1.0)


def opened(path: str) -> AbstractContextManager[xr.Dataset]:
    """Open a file, or its `Grid` group as NASA writes it."""
    return open_dataset(path, "Grid")


def time_axis(dataset: xr.Dataset, variable: str) -> xr.DataArray | None:
    dims = set(dataset[variable].dims)
    found = [
        axis
        for axis in map(dataset.__getitem__, dataset.variables)
        if is_time_units(axis.attrs.get("units")) and axis.ndim <= 1 and set(axis.dims) <= dims
    ]
    return max(found, key=lambda axis: (axis.size, axis.ndim), default=None)


def stamps(axis: xr.DataArray, numbers: np.ndarray | None = None) -> pd.DatetimeIndex:
    """Decode a time axis, or other numbers in its units."""
    times = decode_times(axis.to_numpy() if numbers is None else numbers, axis.attrs)
    return pd.DatetimeIndex(times.astype("M8[ns]"))


def bounds(dataset: xr.Dataset, axis: xr.DataArray) -> pd.IntervalIndex | None:
    if (name := axis.attrs.get("bounds")) not in dataset.variables:
        return None
    edges = stamps(axis, dataset[name].to_numpy())
    return pd.IntervalIndex.from_arrays(edges[::2], edges[1::2], "left")
