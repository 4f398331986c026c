"""Brightness temperature in CF NetCDF files, MERGIR among them, or in an xarray object."""

import datetime as dt
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import dask
import lazy_loader
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize
from odc.geo.geobox import GeoBox

from rainmap.core.cf import CfGrid, check_whole
from rainmap.core.errors import UnreadableFileError, reading
from rainmap.core.grid import locate, nominal_pixel_km, satellite_longitude, split
from rainmap.core.hdf5 import HDF5_LOCK
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.text import listed
from rainmap.core.windows import MINUTE
from rainmap.imagery.source import (
    CHANNELS,
    PLAUSIBLE_KELVIN,
    ImageFile,
    SensorInfo,
    as_slice,
    file_fingerprint,
    no_images,
)

_TO_KELVIN = {"k": 0.0, "kelvin": 0.0, "kelvins": 0.0, "celsius": 273.15, "c": 273.15}
_TEMPERATURE_NAMES = re.compile(r"tbb?|bt|irbt|irwin(_cdr)?|(ir|wv)_?\d{3}", re.IGNORECASE)
_COMPANION = re.compile(r"flag|error|uncertainty")
_WAVELENGTH_KEY = re.compile(r"((central|cent(er|re)|nominal|band|channel)_)?wavelength")
_NUMBER = r"\d+(?:\.\d*)?(?:e-?\d+)?"
_WRITTEN_MICRONS = re.compile(rf"(?:({_NUMBER}) ?(?:-|–|to) ?)?({_NUMBER}) ?(?:[µμu]m|micro)")
_WAVELENGTH_TOLERANCE = 0.55  # µm: takes in the 10.3 and 11.2 µm windows of other imagers


def temperature_variables(dataset: xr.Dataset) -> dict[str, str]:
    """The variable that holds each channel. One that names none is the 10.8 µm window."""
    found: dict[str, list[str]] = {}
    for name, variable in dataset.data_vars.items():
        words = _words(variable)
        named = _TEMPERATURE_NAMES.fullmatch(str(name)) or re.search("brightness.temp", words)
        if variable.ndim >= 2 and named and (channel := _channel(variable, words)):
            found.setdefault(channel, []).append(str(name))
    chosen = {}
    for channel, names in found.items():
        main = [name for name in names if not _is_companion(dataset[name])] or names
        if len(main) > 1:
            raise ValueError(f"any of {listed(main)} could be {channel}; rename the one to use")
        chosen[channel] = main[0]
    return chosen


def kelvin_offset(variable: xr.DataArray) -> float | None:
    """What to add to get kelvin, or None if its units are not of temperature."""
    units = str(variable.attrs.get("units", ""))
    return _TO_KELVIN.get(re.sub(r"deg(rees?)?|[°_\s]", "", units.lower()))


def _is_companion(variable: xr.DataArray) -> bool:
    """Quality flags and errors are named for the temperature that they go with."""
    return kelvin_offset(variable) is None or bool(_COMPANION.search(_words(variable)))


def _words(variable: xr.DataArray) -> str:
    names = (variable.attrs.get(key, "") for key in ("standard_name", "long_name"))
    return " ".join(map(str, (variable.name, *names))).lower()


def _channel(variable: xr.DataArray, words: str) -> str | None:
    if coded := re.search(r"(?:^|\W)(?:ir|wv)_?(\d{3})(?!\d)", words):
        microns = int(coded[1]) / 10
    elif stated := _stated_microns(variable):
        microns = stated
    elif written := _WRITTEN_MICRONS.search(re.sub(r"(?<=\d),(?=\d)", ".", words)):
        microns = (float(written[1] or written[2]) + float(written[2])) / 2
    else:
        return None if re.search(r"vapou?r|wv|ghz|microwave", words) else WINDOW_CHANNEL
    nearest = min(CHANNELS, key=lambda channel: abs(CHANNELS[channel] - microns))
    return nearest if abs(CHANNELS[nearest] - microns) <= _WAVELENGTH_TOLERANCE else None


def _stated_microns(variable: xr.DataArray) -> float | None:
    """From an attribute, such as satpy's (lowest, central, highest), or a coordinate as in CF."""
    stated = [value for key, value in variable.attrs.items() if _WAVELENGTH_KEY.fullmatch(key)]
    stated += [
        coordinate.values
        for coordinate in variable.coords.values()
        if coordinate.size == 1 and "wavelength" in _words(coordinate)
    ]
    for value in stated:
        if numbers := re.findall(_NUMBER, str(value)):
            length = float(np.median(np.array(numbers, float)))
            return length * (1e6 if length < 1e-3 else 1e-3 if length > 100 else 1)  # m, nm, µm
    return None


if TYPE_CHECKING:
    from rainmap.imagery.seviri import data_tailor
else:  # it imports satpy
    data_tailor = lazy_loader.load("rainmap.imagery.seviri.data_tailor", suppress_warning=True)

MERGIR = "mergir"
_MERGIR_STEP_DEGREES = 0.03638


class CfContents:
    """An open dataset. Raises ValueError, saying why, if it holds imagery that cannot be used."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = _with_axes(dataset)
        self._tailored = "EPCT_product_name" in dataset.attrs
        tailored = data_tailor.channel_variables(dataset) if self._tailored else {}
        self.variables = tailored or temperature_variables(self._dataset)

    @cached_property
    def times(self) -> np.ndarray:
        """To the minute, because times stored as fractions of a day decode a little off."""
        first = self._first_variable()
        axis = _time_coordinate(first)
        if axis is not None and axis.dtype.kind == "M":
            times = pd.DatetimeIndex(np.atleast_1d(axis.values))
        elif axis is not None:  # of another calendar, whose dates are taken as they read
            times = pd.to_datetime(
                [str(time) for time in np.atleast_1d(axis.values)], format="ISO8601"
            )
        elif self._tailored:
            times = pd.DatetimeIndex([data_tailor.scan_time(self._dataset)])
        elif "start_time" in first.attrs:  # satpy's writer, given one scene
            times = pd.to_datetime([str(first.attrs["start_time"])], format="ISO8601", utc=True)
        else:
            raise ValueError("it has no time axis")
        if times.empty:
            raise ValueError("its time axis is empty")
        if times.hasnans:
            raise ValueError("some of its times are missing")
        return (times.tz_localize(None) + MINUTE / 2).to_numpy().astype("M8[m]")

    @property
    def time_dimension(self) -> Hashable | None:
        axis = _time_coordinate(self._first_variable())
        return axis.dims[0] if axis is not None and axis.dims else None

    def describe(self) -> SensorInfo:
        grid = CfGrid.of(self._dataset, str(self._first_variable().name)).layout.grid
        for channel in self.variables:
            self._kelvin_offset(channel)
        if satellite_longitude(grid) is not None and nominal_pixel_km(grid) == 3.0:
            sensor = "seviri"
        else:
            sensor = MERGIR if abs(grid.affine.a - _MERGIR_STEP_DEGREES) < 1e-5 else "infrared"
        simulated = str(self._dataset.attrs.get("simulated")).lower() in ("true", "1")
        return SensorInfo(sensor, grid, tuple(self.variables), None, simulated=simulated)

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        kelvin = no_images(times, channels, box)
        wanted = np.flatnonzero(np.isin(self.times, np.array(times, "M8[m]")))
        positions = dict(zip(self.times[wanted].tolist(), wanted.tolist(), strict=True))
        held = [index for index, time in enumerate(times) if time in positions]
        for index, channel in enumerate(channels):
            if held and channel in self.variables:
                images = self._read(channel, [positions[times[at]] for at in held], box)
                kelvin[held, index] = images
        return kelvin

    def _read(self, channel: str, positions: list[int], box: GeoBox) -> np.ndarray | float:
        variable = self._dataset[self.variables[channel]]
        grid = CfGrid.of(self._dataset, self.variables[channel])
        where = locate(box, grid.layout.grid)
        if where is None:
            return np.nan
        axis = _time_coordinate(variable)
        time_dims = () if axis is None else axis.dims
        others = [dim for dim in variable.dims if dim not in (grid.x, grid.y, *time_dims)]
        if any(variable.sizes[dim] > 1 for dim in others):
            raise ValueError(
                f"{variable.name} has more dimensions than time, y and x; keep one band"
            )
        chosen = dict.fromkeys(others, 0) | dict.fromkeys(time_dims, as_slice(positions))
        values = grid.read(variable.isel(chosen), *where)
        offset = self._kelvin_offset(channel)
        if offset is None:
            return data_tailor.to_kelvin(values, self._dataset, channel)
        kelvin = _within_valid_range(values, variable)
        kelvin += np.float32(offset)
        _check_scale(kelvin, str(variable.name))
        return kelvin

    def _first_variable(self) -> xr.DataArray:
        return self._dataset[next(iter(self.variables.values()))]

    def _kelvin_offset(self, channel: str) -> float | None:
        """What to add to get kelvin, or None for Data Tailor's radiance."""
        name = self.variables[channel]
        offset = kelvin_offset(self._dataset[name])
        if offset is None and not self._tailored:
            units = self._dataset[name].attrs.get("units")
            raise ValueError(f"the units of {name} are {units or 'not stated'}, and must be K")
        return offset


def _with_axes(dataset: xr.Dataset) -> xr.Dataset:
    """Many files do not declare an axis that is named apart from its dimension, as `lat(row)`."""
    axes = [
        name
        for name, variable in dataset.variables.items()
        if variable.ndim == 1 and variable.dims[0] not in dataset.variables
    ]
    return dataset.set_coords(axes) if axes else dataset


def _within_valid_range(values: np.ndarray, variable: xr.DataArray) -> np.ndarray:
    """CF calls values outside the range missing, but xarray leaves them."""
    stated = variable.attrs
    ends = stated.get("valid_range", (stated.get("valid_min"), stated.get("valid_max")))
    if np.shape(ends) != (2,):
        return values
    scale = variable.encoding.get("scale_factor", 1)
    for end, side in zip(ends, (-1, 1), strict=True):
        # A limit of the stored integer type is in packed units. Writers give others unpacked.
        if isinstance(end, np.integer) and end.dtype == variable.encoding.get("dtype"):
            limit = (int(end) + side / 2) * scale + variable.encoding.get("add_offset", 0)
            values[np.sign(scale) * side * (values - limit) > 0] = np.nan
        elif isinstance(end, int | float | np.number):
            values[side * (values - end) > 0] = np.nan
    return values


def _check_scale(kelvin: np.ndarray, name: str) -> None:
    """One impossible value throughout is a fill. Many, and no possible one, are wrong units."""
    low, high = np.fmin.reduce(kelvin, axis=None), np.fmax.reduce(kelvin, axis=None)
    if low < high and (high <= PLAUSIBLE_KELVIN[0] or low >= PLAUSIBLE_KELVIN[1]):
        raise ValueError(f"{name} runs from {low:.4g} K to {high:.4g} K; correct its units")


def _time_coordinate(variable: xr.DataArray) -> xr.DataArray | None:
    """Passes over per-line scan times, which run along a spatial dimension."""
    dated = [
        coordinate
        for name, coordinate in variable.coords.items()
        if (coordinate.dims in ((), (name,)) or coordinate.dims == variable.dims[:-2][:1])
        and (coordinate.dtype.kind == "M" or "calendar" in coordinate.encoding)
    ]
    return max(
        dated,
        key=lambda axis: (axis.ndim, axis.name in axis.dims, axis.name == "time"),
        default=None,
    )


MERGIR_NAME = re.compile(r"merg_(?P<time>\d{10})_4km-pixel.*\.nc4?$", re.IGNORECASE)
MERGIR_INTERVAL = dt.timedelta(minutes=30)
_TOKEN_BYTES = 2**24


@dataclass(frozen=True, slots=True)
class CfFile:
    path: str
    times: Sequence[dt.datetime]
    description: SensorInfo | None = None  # None for a file known only by its name so far
    interval: dt.timedelta | None = None  # known for files that are recognised by name

    @property
    def series(self) -> Hashable:
        return self.description or (self.interval, self.times[0].year, self.times[0].month)

    def describe(self) -> SensorInfo:
        if self.description:
            return self.description
        with _opened(self.path) as dataset:
            description = _imagery_in(dataset).describe()
        sensor = MERGIR if self.interval == MERGIR_INTERVAL else description.sensor
        return replace(description, sensor=sensor, interval=self.interval)

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        return file_fingerprint(self.path)

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        with _opened(self.path) as dataset:
            contents = _imagery_in(dataset)
            if self.interval and not set(contents.times.tolist()) & set(self.times):
                raise ValueError("it holds other times than its name says; restore its name")
            return contents.read(times, channels, box)


@dataclass(frozen=True, eq=False)
class DatasetImages:
    """Imagery that the caller already has open, in memory or backed by dask."""

    contents: CfContents
    times: Sequence[dt.datetime]
    token: int
    path: str = "The dataset"
    series: Hashable = "dataset"

    @classmethod
    def of(cls, imagery: xr.Dataset | xr.DataArray) -> "DatasetImages":
        if isinstance(imagery, xr.DataArray):
            imagery = imagery.to_dataset(name=imagery.name or "Tb")
        with _explained(cls.path):
            contents = _imagery_in(imagery)
            return cls(contents, contents.times.tolist(), _token(imagery, contents))

    def describe(self) -> SensorInfo:
        with _explained(self.path):
            return self.contents.describe()

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        return self.token

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        with _explained(self.path), dask.config.set(scheduler="synchronous"):
            return self.contents.read(times, channels, box)


def inspect_netcdf(path: str) -> ImageFile | None:
    """Open a file whose name says nothing. None means that it holds no imagery."""
    with _opened(path) as dataset:
        if "true_repeat_cycle_start_day" in dataset.attrs:
            from rainmap.imagery.seviri.netcdf import SeviriNetcdfFile  # imports satpy

            return SeviriNetcdfFile.from_header(path)
        contents = CfContents(dataset)
        if not contents.variables:
            return None
        return CfFile(path, contents.times.tolist(), contents.describe())


def _token(dataset: xr.Dataset, contents: CfContents) -> int:
    """In pieces, since a dataset that is opened without dask would otherwise be loaded whole."""
    pieces: Iterable[xr.Dataset] = [dataset]
    if contents.time_dimension and not dask.is_dask_collection(dataset):
        count = len(contents.times)
        parts = split(count, max(count * _TOKEN_BYTES // dataset.nbytes, 1))
        pieces = (dataset.isel({contents.time_dimension: part}) for part in parts)
    return int(tokenize([*map(tokenize, pieces)])[:15], 16)


def _imagery_in(dataset: xr.Dataset) -> CfContents:
    contents = CfContents(dataset)
    if not contents.variables:
        raise ValueError("no variable has the standard_name toa_brightness_temperature")
    return contents


@contextmanager
def _opened(path: str) -> Iterator[xr.Dataset]:
    with reading(path), HDF5_LOCK:
        check_whole(path)
        with (
            _explained(path),
            xr.open_dataset(
                path,
                engine="netcdf4",
                lock=False,
                cache=False,
                decode_timedelta=False,
                create_default_indexes=False,
            ) as dataset,
        ):
            yield dataset


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UnreadableFileError(path, f"cannot be used as imagery: {error}.") from error
