"""Brightness temperature in CF NetCDF files, MERGIR among them, or in an xarray object."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import lazy_loader
import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.cf import is_time
from rainmap.core.errors import UnreadableFileError, reading
from rainmap.core.grid import locate, nominal_pixel_km, satellite_longitude
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.netcdf import GridVariable, NetcdfReader, Variables
from rainmap.core.text import listed
from rainmap.core.windows import parse_window
from rainmap.imagery.source import (
    CHANNELS,
    ImageFile,
    SensorInfo,
    file_fingerprint,
    no_images,
)

if TYPE_CHECKING:
    from rainmap.imagery.seviri import netcdf as eumetsat
else:  # it imports satpy
    eumetsat = lazy_loader.load("rainmap.imagery.seviri.netcdf", suppress_warning=True)

MERGIR = "mergir"
MERGIR_NAME = re.compile(r"merg_(?P<time>\d{10})_4km-pixel.*\.nc4?$", re.IGNORECASE)
MERGIR_INTERVAL = dt.timedelta(minutes=30)
SENSOR, INTERVAL = "rainmap_sensor", "rainmap_interval"  # attributes that `open_imagery` adds

_MERGIR_STEP_DEGREES = 0.03638
_TAILORED, _LEVEL_15 = "EPCT_product_name", "true_repeat_cycle_start_day"  # attributes of theirs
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


@dataclass(frozen=True)
class Channel:
    """One channel's variable, and what makes kelvin of its unpacked values."""

    field: GridVariable
    units: str
    offset: float | None  # None for Data Tailor's radiance
    valid: tuple[float | None, float | None]  # CF calls others missing, but xarray leaves them

    def to_kelvin(self, values: np.ndarray) -> np.ndarray:
        """In place."""
        for limit, beyond in zip(self.valid, (np.less, np.greater), strict=True):
            if limit is not None:
                values[beyond(values, limit)] = np.nan
        if self.offset:
            values += np.float32(self.offset)
        return values


@dataclass(frozen=True)
class CfHeader:
    """What a dataset says of its imagery, apart from the times. Like files share one."""

    description: SensorInfo
    channels: dict[str, Channel]
    time_axis: str | None
    tailored: bool  # by EUMETSAT's Data Tailor

    @classmethod
    def parse(cls, dataset: xr.Dataset) -> Self | None:
        """None if it holds no imagery. Raises ValueError, saying why, if that cannot be used."""
        dataset, tailored = _with_axes(dataset), _TAILORED in dataset.attrs
        names = eumetsat.tailored_variables(dataset) if tailored else {}
        if not (names := names or temperature_variables(dataset)):
            return None
        channels = {key: _parse_channel(dataset, name, tailored) for key, name in names.items()}
        first = next(iter(channels.values())).field
        grid, axis = first.grid.layout.grid, _time_coordinate(dataset[first.name])
        if satellite_longitude(grid) is not None and nominal_pixel_km(grid) == 3.0:
            sensor = "seviri"
        else:
            sensor = MERGIR if abs(grid.affine.a - _MERGIR_STEP_DEGREES) < 1e-5 else "infrared"
        stated = dataset[first.name].attrs
        marks = (dataset.attrs.get("simulated"), stated.get("simulated"))
        simulated = any(str(mark).lower() in ("true", "1") for mark in marks)
        interval = parse_window(stated[INTERVAL]) if INTERVAL in stated else None
        sensor = stated.get(SENSOR, sensor)
        description = SensorInfo(sensor, grid, tuple(channels), interval, simulated=simulated)
        return cls(description, channels, None if axis is None else str(axis.name), tailored)

    def describe(self, times: Sequence[dt.datetime]) -> SensorInfo:
        """Without the interval that `open_imagery` stated, if the times were thinned or moved."""
        if interval := self.description.interval:
            steps = {later - time for time, later in pairwise(sorted(set(times)))}
            thinned = len(times) > 2 and len(steps) == 1 and interval not in steps
            if thinned or any((time - dt.datetime(2000, 1, 1)) % interval for time in times):
                return replace(self.description, interval=None)
        return self.description

    def times(self, variables: Variables) -> list[dt.datetime]:
        if self.time_axis is None:
            return [self._stated_time(variables)]
        if not (times := variables.times(self.time_axis).tolist()):
            raise ValueError("its time axis is empty")
        return times

    def _stated_time(self, variables: Variables) -> dt.datetime:
        if self.tailored:
            return eumetsat.tailored_time(variables)
        try:  # satpy's writer, given one scene
            text = variables.text(next(iter(self.channels.values())).field.name, "start_time")
        except KeyError:
            raise ValueError("it has no time axis") from None
        time = pd.to_datetime(text, format="ISO8601", utc=True).tz_localize(None)
        return (time + dt.timedelta(seconds=30)).floor("min").to_pydatetime()

    def read(
        self,
        variables: Variables,
        positions: Sequence[int | None],
        channels: Sequence[str],
        box: GeoBox,
    ) -> np.ndarray:
        """Kelvin as (position in time, channel, y, x). None is the position of an absent image."""
        held = [index for index, position in enumerate(positions) if position is not None]
        wanted = [position for position in positions if position is not None]
        found = {}
        for index, name in enumerate(channels):
            channel = self.channels.get(name)
            if held and channel and (where := locate(box, channel.field.grid.layout.grid)):
                values = channel.field.read(variables, wanted, *where)
                if channel.offset is None:
                    found[index] = eumetsat.tailored_kelvin(values, variables, name, channel.units)
                else:
                    found[index] = channel.to_kelvin(values)
        if len(found) == len(channels) == 1 and len(held) == len(positions):
            return found[0][:, None]  # the usual case, which needs no copy
        kelvin = no_images(positions, channels, box)
        for index, images in found.items():
            kelvin[held, index] = images
        return kelvin


def _parse_channel(dataset: xr.Dataset, name: str, tailored: bool) -> Channel:
    variable = dataset[name]
    units, offset = str(variable.attrs.get("units", "")), kelvin_offset(variable)
    axis = _time_coordinate(variable)
    if axis is None and not tailored and "start_time" not in variable.attrs:
        raise ValueError("it has no time axis")
    field = GridVariable.of(dataset, name, () if axis is None else axis.dims)
    if offset is None and not tailored:
        raise ValueError(f"the units of {name} are {units or 'not stated'}, and must be K")
    return Channel(field, units, offset, _valid_range(variable))


def _with_axes(dataset: xr.Dataset) -> xr.Dataset:
    """Many files do not declare an axis that is named apart from its dimension, as `lat(row)`."""
    axes = [
        name
        for name, variable in dataset.variables.items()
        if variable.ndim == 1 and variable.dims[0] not in dataset.variables
    ]
    return dataset.set_coords(axes) if axes else dataset


def _valid_range(variable: xr.DataArray) -> tuple[float | None, float | None]:
    stated, encoding = variable.attrs, variable.encoding
    ends = stated.get("valid_range", (stated.get("valid_min"), stated.get("valid_max")))
    limits: dict[int, Any] = {}
    for end, side in zip(ends, (-1, 1), strict=True) if np.shape(ends) == (2,) else ():
        # A limit of the stored integer type is in packed units. Writers give others unpacked.
        if isinstance(end, np.integer) and end.dtype == encoding.get("dtype"):
            scale = encoding.get("scale_factor", 1)
            limit = (int(end) + side / 2) * scale + encoding.get("add_offset", 0)
            limits[side if scale > 0 else -side] = limit
        elif isinstance(end, int | float | np.number):
            limits[side] = end
    return limits.get(-1), limits.get(1)


def _time_coordinate(variable: xr.DataArray) -> xr.DataArray | None:
    """Passes over per-line scan times, which run along a spatial dimension."""
    dated = [
        coordinate
        for name, coordinate in variable.coords.items()
        if (coordinate.dims in ((), (name,)) or coordinate.dims == variable.dims[:-2][:1])
        and is_time(coordinate)
    ]
    return max(
        dated,
        key=lambda axis: (axis.ndim, axis.name in axis.dims, axis.name == "time"),
        default=None,
    )


def _parse_mergir(dataset: xr.Dataset) -> CfHeader | None:
    """Conversions of the binary files, as by GrADS, say nothing of their one variable."""
    images = [variable for variable in dataset.data_vars.values() if variable.ndim >= 2]
    if len(images) == 1 and _channel(images[0], words := _words(images[0])) == WINDOW_CHANNEL:
        stated = images[0].attrs | {"standard_name": "toa_brightness_temperature"}
        # The binary files hold bytes, to which 75 must be added.
        if not stated.get("units") and images[0].dtype.itemsize > 1 and "add" not in words:
            stated["units"] = "K"
        dataset = dataset.assign({images[0].name: images[0].assign_attrs(stated)})
    return CfHeader.parse(dataset)


def _parse_unknown(dataset: xr.Dataset) -> CfHeader | str | None:
    return _LEVEL_15 if _LEVEL_15 in dataset.attrs else CfHeader.parse(dataset)


_READER = NetcdfReader(_parse_unknown, marks=(_TAILORED, _LEVEL_15))
_MERGIR_READER = NetcdfReader(_parse_mergir)
NO_IMAGERY = "no variable has the standard_name toa_brightness_temperature"


@dataclass(frozen=True, slots=True)
class CfFile:
    path: str
    times: Sequence[dt.datetime]
    description: SensorInfo | None = None  # None for a file known only by its name so far
    interval: dt.timedelta | None = None  # known for files that are recognised by name
    is_mergir: bool = False  # by its name

    @property
    def series(self) -> Hashable:
        return self.description or (self.interval, self.times[0].year, self.times[0].month)

    def describe(self) -> SensorInfo:
        if self.description:
            return self.description
        with self._opened() as (header, _):
            sensor = MERGIR if self.is_mergir else header.description.sensor
            return replace(header.description, sensor=sensor, interval=self.interval)

    def named_times_held(self) -> list[dt.datetime]:
        """Empty if it is unreadable, which is reported when its pixels are read."""
        with suppress(UnreadableFileError), self._opened() as (header, variables):
            return sorted(set(self.times).intersection(header.times(variables)))
        return []

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        return file_fingerprint(self.path)

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        with self._opened() as (header, variables):
            positions = {time: at for at, time in enumerate(header.times(variables))}
            if self.description is None and positions.keys().isdisjoint(self.times):
                raise ValueError("it holds other times than its name says; restore its name")
            return header.read(variables, [*map(positions.get, times)], channels, box)

    @contextmanager
    def _opened(self) -> Iterator[tuple[CfHeader, Variables]]:
        reader = _MERGIR_READER if self.is_mergir else _READER
        with (
            reading(self.path),
            explained(self.path),
            reader.open(self.path) as (header, variables),
        ):
            if not isinstance(header, CfHeader):
                raise ValueError(NO_IMAGERY)
            yield header, variables


def with_true_times(files: list[ImageFile]) -> list[ImageFile]:
    """A MERGIR name stands for two images, but some conversions keep one to a file.

    All the files of a month are opened only if its first and last are like that.
    """
    months: dict[Hashable, list[CfFile]] = defaultdict(list)
    for file in files:
        if isinstance(file, CfFile) and file.is_mergir:
            months[file.series].append(file)
    true: dict[str, ImageFile] = {}
    for month in months.values():
        if all(len(file.named_times_held()) == 1 for file in (month[-1], month[0])):
            for file in month:
                true[file.path] = replace(
                    file, times=file.named_times_held() or file.times[:1], interval=None
                )
    return [true.get(file.path, file) for file in files] if true else files


def inspect_netcdf(path: str) -> ImageFile | None:
    """Open a file whose name says nothing. None means that it holds no imagery."""
    with reading(path), explained(path), _READER.open(path) as (header, variables):
        if isinstance(header, CfHeader):
            times = header.times(variables)
            return CfFile(path, times, header.describe(times))
    return eumetsat.SeviriNetcdfFile.from_header(path) if header == _LEVEL_15 else None


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UnreadableFileError(path, f"cannot be used as imagery: {error}.") from error
