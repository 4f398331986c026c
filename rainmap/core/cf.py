"""The CF conventions: a variable's axes, its grid and its times."""

import datetime as dt
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import netCDF4
import numpy as np
import pandas as pd
import pyproj
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.grid import Layout

_NAMES = {
    "x": {"lon", "longitude", "x", "projection_x_coordinate", "projection_x_angular_coordinate"},
    "y": {"lat", "latitude", "y", "projection_y_coordinate", "projection_y_angular_coordinate"},
}
_DEGREE_UNITS = {"x": "degrees_east", "y": "degrees_north"}


@dataclass(frozen=True)
class CfGrid:
    """A variable's two spatial dimensions, by name, and how they lie on the ground."""

    x: str
    y: str
    layout: Layout

    @classmethod
    def of(cls, dataset: xr.Dataset, name: str, like: GeoBox | None = None) -> Self:
        """Raises ValueError, saying why, if the variable cannot be placed on a regular grid.

        `like` gives the CRS if none is stated, and the step of an axis that has one pixel.
        """
        variable = dataset[name]
        x, y = _axis(variable, "x"), _axis(variable, "y")
        crs = _crs(dataset, variable)
        if crs is None and like:
            crs = pyproj.CRS(str(like.crs))
        if crs is not None and not crs.is_geographic:
            layout = Layout.from_centres(_metres(x, crs), _metres(y, crs), crs.to_wkt(), like=like)
        elif crs is not None or (_in_degrees(x) and _in_degrees(y)):
            layout = Layout.from_centres(x.to_numpy(), y.to_numpy(), like=like)
        else:
            raise ValueError("it has x and y coordinates but no grid mapping")
        return cls(str(x.dims[0]), str(y.dims[0]), layout)


def _axis(variable: xr.DataArray, axis: str) -> xr.DataArray:
    found = [
        coordinate
        for name, coordinate in variable.coords.items()
        if coordinate.ndim == 1
        and (
            {str(name).lower(), coordinate.attrs.get("standard_name")} & _NAMES[axis]
            or coordinate.attrs.get("units") == _DEGREE_UNITS[axis]
        )
    ]
    if not found:
        raise ValueError("it has no one-dimensional longitude and latitude, or x and y")
    return found[0]


def _in_degrees(axis: xr.DataArray) -> bool:
    words = (axis.name, axis.attrs.get("standard_name"), axis.attrs.get("units"))
    return any(str(word).lower().startswith(("lon", "lat", "degree")) for word in words)


def _crs(dataset: xr.Dataset, variable: xr.DataArray) -> pyproj.CRS | None:
    name = variable.attrs.get("grid_mapping") or variable.encoding.get("grid_mapping")
    if name not in dataset.variables:
        return None
    attributes = {key: np.asarray(value).tolist() for key, value in dataset[name].attrs.items()}
    return _crs_from_attributes(json.dumps(attributes))


@lru_cache
def _crs_from_attributes(attributes: str) -> pyproj.CRS:
    """Cached, because pyproj searches its database for each one."""
    try:
        return pyproj.CRS.from_cf(json.loads(attributes))
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise ValueError(f"its grid mapping cannot be understood ({error})") from error


def _metres(axis: xr.DataArray, crs: pyproj.CRS) -> np.ndarray:
    units, values = str(axis.attrs.get("units", "m")).lower(), axis.to_numpy().astype(float)
    if units.startswith("rad"):  # scan angles, which CF prefers for geostationary grids
        return values * crs.to_cf()["perspective_point_height"]
    if units in ("km", "kilometer", "kilometers", "kilometre", "kilometres"):
        return values * 1000
    if units in ("m", "meter", "meters", "metre", "metres"):
        return values
    raise ValueError(f"its coordinates are in {units!r}, not metres, kilometres or radians")


def coordinate_attributes(grid: GeoBox) -> dict[str, dict[str, str]]:
    """The names of the y and x dimensions, in that order, with their CF attributes."""
    if grid_mapping(grid).get("grid_mapping_name") == "latitude_longitude":
        return {
            "lat": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
            "lon": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
        }
    # Metres, not the scan angles of later CF versions: with those GDAL loses the transform.
    return {
        "y": {"standard_name": "projection_y_coordinate", "units": "m", "axis": "Y"},
        "x": {"standard_name": "projection_x_coordinate", "units": "m", "axis": "X"},
    }


def grid_mapping(grid: GeoBox) -> dict[str, Any]:
    return dict(_grid_mapping(str(grid.crs)))


@lru_cache
def _grid_mapping(crs: str) -> dict[str, Any]:
    return pyproj.CRS(crs).to_cf()


# Time, as UDUNITS reads it. xarray and cftime drop an hour of one digit, as in "2009-8-31 6".
_TIME_UNITS = re.compile(r"\s*(\w+)(?:\s+(?:since|after|from|ref)\s|\s*@)\s*([-+]?\d.*?)\s*", re.I)
_ORIGIN = re.compile(
    r"""(?: (?P<year>\d{1,4}) [-/] (?P<month>\d\d?) (?: [-/] (?P<day>\d\d?) )?
          | (?P<packed_date>\d{1,4} | \d{6} | \d{8}) )
        (?: (?: [T_]\s* | \s+ | (?=[-+]\d\d?:) ) (?P<sign>[-+]?)
            (?: (?P<hour>\d\d?) (?: :(?P<minute>\d\d?) (?: :(?P<second>\d\d?(?:\.\d*)?) )? )?
              | (?P<packed_clock>\d{4} (?: \d\d?(?:\.\d*)? )? ) )
            (?: (?: \s*(?:UTC|GMT)?\s*(?P<zone_sign>[-+]) | \s+ )
                (?P<zone_hour>\d\d??) (?: :?(?P<zone_minute>\d\d) )? )? )?
        \s* (?:Z|UTC|GMT)?""",
    re.IGNORECASE | re.VERBOSE,
)
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("nanosecond ns", 1e-9),
        ("microsecond microsec us", 1e-6),
        ("millisecond millisec msec ms", 1e-3),
        ("second sec s", 1.0),
        ("minute min", 60.0),
        ("hour hr h", 3600.0),
        ("day d", 86400.0),
        ("week", 604800.0),
    )
    for name in names.split()
}
_ORDINARY_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_FIRST_GREGORIAN_YEAR = 1583
_MOST_SECONDS = 1e11  # 3,000 years: more is a fill value


def is_time_units(units: object) -> bool:
    return isinstance(units, str) and bool(_TIME_UNITS.fullmatch(units))


def decode_times(numbers: np.ndarray, attributes: Mapping[Any, Any]) -> np.ndarray:
    """Give UTC for numbers with these `units` and `calendar`, or raise ValueError.

    Times are to the minute, because fractions of a day are a little off. Dates are taken as they
    read in their own calendar: IMERG says "julian" of ordinary dates.
    """
    step, date, offset = _parse_time_units(attributes["units"])
    seconds = np.ravel(numbers).astype(float) * step + offset
    if not (np.abs(seconds) < _MOST_SECONDS).all():
        raise ValueError("some of its times are missing")
    minutes = np.floor(seconds / 60 + 0.5).astype(np.int64)
    calendar = str(attributes.get("calendar", "standard")).lower()
    if calendar in _ORDINARY_CALENDARS and date[0] >= _FIRST_GREGORIAN_YEAR:
        return np.datetime64(dt.date(*date), "m") + minutes
    units = "minutes since {:04}-{:02}-{:02}".format(*date)
    return _to_minutes(np.asarray(netCDF4.num2date(minutes, units, calendar)))


def is_time(axis: xr.DataArray) -> bool:
    """Whether it holds times, decoded or not."""
    decoded = axis.dtype.kind == "M" or "calendar" in axis.encoding
    return decoded or is_time_units(axis.attrs.get("units"))


def times_of(axis: xr.DataArray) -> np.ndarray:
    """As `decode_times`, for an axis that xarray may have decoded already, perhaps wrongly."""
    if axis.dtype.kind in "iuf":
        return decode_times(axis.to_numpy(), axis.attrs)
    times = _to_minutes(axis.to_numpy())
    # Arithmetic on times drops their encoding, so those that a user has corrected stay as they are.
    if not is_time_units(axis.encoding.get("units")):
        return times
    stated = {key: axis.encoding[key] for key in ("units", "calendar") if key in axis.encoding}
    error = _xarrays_error(stated)
    if error and (right := _times_in_source(axis)) is not None:
        # New values can be put under the old encoding, which the file then shows.
        for found in (times - error, times):
            if np.isin(found, right).all() and len(np.unique(found)) == len(found):
                return found
    if error is None or _has_collapsed(times, stated["units"], error):
        raise ValueError(
            f"xarray has misread its time units, {stated['units']!r}. Give the files themselves, "
            "or open them with decode_times=False"
        )
    return times - error


def _xarrays_error(stated: dict[str, str]) -> np.timedelta64 | None:
    """How late xarray puts the origin. None if the units cannot be understood."""
    try:
        origin = xr.coders.CFDatetimeCoder().decode(xr.Variable((), 0, stated)).to_numpy()
    except (ValueError, OverflowError):
        return np.timedelta64(0, "m")  # so the times are not its work
    try:
        return (_to_minutes(origin) - decode_times(np.zeros(1), stated))[0]
    except ValueError:
        return None


def _has_collapsed(times: np.ndarray, units: str, error: np.timedelta64) -> bool:
    """Files joined in xarray keep the first one's units, though each was misread in its own way."""
    steps = np.diff(np.sort(times)).astype(int)
    if not (error or re.search(r"-\d\d?[ T]+\d\s*$", units)) or not steps.size:
        return False
    return not steps.all() or (bool(error) and steps.max() >= abs(error.astype(int)) + steps.min())


def _times_in_source(axis: xr.DataArray) -> np.ndarray | None:
    try:
        with xr.open_dataset(axis.encoding["source"], decode_times=False) as source:
            return times_of(source[axis.name])
    except (KeyError, OSError, ValueError):
        return None


def _to_minutes(times: np.ndarray) -> np.ndarray:
    times = times.ravel()
    if times.dtype.kind != "M":
        # One at a time, since an array of pandas 2 cannot hold an origin in the year 1.
        times = np.array([pd.Timestamp(str(time)).to_datetime64() for time in times], "M8[s]")
    if np.isnat(times).any():
        raise ValueError("some of its times are missing")
    return (times + np.timedelta64(30, "s")).astype("M8[m]")


@lru_cache
def _parse_time_units(units: str) -> tuple[float, tuple[int, int, int], float]:
    """Seconds in the unit, the origin's date, and seconds from that midnight in UTC."""
    whole = _TIME_UNITS.fullmatch(units)
    unit = whole[1].lower() if whole else ""
    step = _SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s"))
    origin = whole and _ORIGIN.fullmatch(whole[2])
    if not step or not origin:
        raise ValueError(
            f"its time units, {units!r}, cannot be understood. Give days, hours, minutes or "
            "seconds, as in 'hours since 2016-08-01 06:00'"
        )
    date, clock = origin["packed_date"], origin["packed_clock"]
    year, month, day = (date[:4], date[4:6], date[6:]) if date else origin.group(1, 2, 3)
    hour, minute, second = (
        (clock[:2], clock[2:4], clock[4:]) if clock else origin.group("hour", "minute", "second")
    )
    offset = _signed_seconds(origin["sign"], hour, minute, second)
    offset -= _signed_seconds(*origin.group("zone_sign", "zone_hour", "zone_minute"))
    return step, (int(year), int(month or 1), int(day or 1)), offset


def _signed_seconds(sign: str | None, *clock: str | None) -> float:
    seconds = sum(float(part or 0) * size for part, size in zip(clock, (3600, 60, 1), strict=False))
    return -seconds if sign == "-" else seconds
