"""Rain on a grid, from many files: what IMERG, PERSIANN-CCS and daily grids share."""

import datetime as dt
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from rainmap.core.archive import FileArchive
from rainmap.core.cf import decode_times, is_time_units
from rainmap.core.errors import RainmapError, Unreadable, UnreadableFileError
from rainmap.core.files import Paths, as_paths, find_files
from rainmap.core.grid import Layout, cut, enclosing, find_pixels, locate
from rainmap.core.netcdf import GridVariable, NetcdfReader, open_dataset
from rainmap.core.rain import Places
from rainmap.core.text import listed
from rainmap.core.windows import DAY, HOUR, Period, Windows, add_up, split_windows

_MOST_VALUES_AT_ONCE = 2**22
_IMPOSSIBLE = 9999  # mm or mm/h. Fill values are negative or at least this, declared or not.
_DEPTHS_MM = {"mm": 1, "millimeter": 1, "millimetre": 1, "kgm-2": 1, "kg/m2": 1, "cm": 10, "m": 1e3}
_TIMES = {"s": HOUR / 3600, "sec": HOUR / 3600, "h": HOUR, "hr": HOUR, "hour": HOUR}
_TIMES |= {"d": DAY, "day": DAY}
_UNITS = re.compile(rf"({'|'.join(_DEPTHS_MM)})s??(?:(?:/|per)([a-z]+)|([a-z]+)-1)?")
_NASA_GROUP = "Grid"

Found = TypeVar("Found")


class NothingReadableError(RainmapError):
    def __init__(self, product: str, unreadable: Unreadable) -> None:
        super().__init__(f"No {product} file can be used. {unreadable.summary()}")
        self.unreadable = unreadable


class FileFormat(Protocol):
    """Either method may raise ValueError to say what is wrong with a file."""

    def grid(self, path: str) -> GeoBox: ...

    def read(self, path: str, positions: Sequence[int], box: GeoBox) -> np.ndarray:
        """Give mm as (position, y, x) for positions along the file's time axis."""


@dataclass(frozen=True, slots=True)
class RainFile:
    path: str
    format: FileFormat
    starts: Sequence[dt.datetime]  # along its time axis
    length: pd.Timedelta  # of each of its steps

    def grid(self) -> GeoBox:
        with _blamed(self.path):
            return self.format.grid(self.path)

    def read(self, positions: Sequence[int], box: GeoBox) -> np.ndarray:
        with _blamed(self.path):
            return self.format.read(self.path, positions, box)


class GriddedRain:
    """A `RainSource` that reads only the files, rows and columns that it is asked for.

    Files may cover different areas of one lattice. Where two hold the same time, the second
    fills only what the first lacks: they are never added. A damaged file counts as missing,
    and joins `unreadable` when it is first met.
    """

    def __init__(
        self, name: str, files: Iterable[RainFile], unreadable: Iterable[str] = ()
    ) -> None:
        copies: dict[pd.Timedelta, dict[dt.datetime, list[tuple[RainFile, int]]]] = {}
        for file in files:
            for position, start in enumerate(file.starts):
                copies.setdefault(file.length, {}).setdefault(start, []).append((file, position))
        self.name = name
        self.unreadable = Unreadable(unreadable)
        self._archives = {step: FileArchive(copies[step]) for step in sorted(copies)}
        self._firsts = {step: pd.Timestamp(min(starts)) for step, starts in copies.items()}
        end = max(pd.Timestamp(max(starts)) + step for step, starts in copies.items())
        self.period = Period(min(self._firsts.values()), end)
        self.grid = self._survey()

    @property
    def steps(self) -> list[pd.Timedelta]:
        """The lengths of its readings, shortest first."""
        return list(self._archives)

    def resolves(self, windows: Windows) -> bool:
        """Whether such windows consist of whole readings, be those present or not."""
        return any(
            not windows.length % step and not (windows.starts[0] - first) % step
            for step, first in self._firsts.items()
        )

    def has_files_for(self, windows: Windows) -> np.ndarray:
        """Whether there is a reading for every part of each window. No file is opened."""
        found = np.zeros(len(windows), bool)
        for step, archive in self._archives.items():
            if not windows.length % step:
                starts = split_windows(windows, step).starts.to_pydatetime()
                absent = np.array([start not in archive.copies for start in starts], bool)
                found |= add_up(absent, windows) == 0
        return found

    def read(self, windows: Windows, box: GeoBox) -> np.ndarray:
        """Give mm as (window, y, x), NaN unless the whole window was observed.

        The box lies on the lattice of `grid`, and may reach past its edges.
        """
        if locate(box, self.grid) is None:
            raise ValueError(f"the box is not on the lattice of {self.name}")
        depth = np.full((len(windows), *box.shape.yx), np.nan, np.float32)
        for step in reversed(self.steps):
            if windows.length % step:
                continue
            for some in _batches(windows, box.width * box.height * (windows.length // step)):
                if (gaps := np.isnan(depth[some])).any():
                    parts = self._read_steps(split_windows(windows[some], step), box)
                    np.copyto(depth[some], add_up(parts, windows[some]), where=gaps)
        return depth

    def depth_at(self, windows: Windows, places: Places) -> np.ndarray:
        depth = np.full((len(windows), len(places)), np.nan, np.float32)
        rows, columns, inside = find_pixels(self.grid, places.lon, places.lat)
        if inside.any():
            block = enclosing(rows[inside], columns[inside])
            box = cut(self.grid, *block)
            rows, columns = rows[inside] - block[0].start, columns[inside] - block[1].start
            for some in _batches(windows, box.width * box.height):
                depth[some, inside] = self.read(windows[some], box)[:, rows, columns]
        return depth

    def _read_steps(self, steps: Windows, box: GeoBox) -> np.ndarray:
        depth = np.full((len(steps), *box.shape.yx), np.nan)
        for index, values in self._archives[steps.length].read_copies(
            list(steps.starts.to_pydatetime()),
            read=lambda file, positions: file.read(positions, box),
            adds_nothing=lambda whole, other: True,
        ):
            if isinstance(values, UnreadableFileError):
                self.unreadable.add(str(values))
            else:
                np.copyto(depth[index], values, where=np.isnan(depth[index]))
        return depth

    def _survey(self) -> GeoBox:
        """The area of the first and last time of each month, without opening every file."""
        grids: dict[str, GeoBox | None] = {}

        def has_grid(file: RainFile) -> bool:
            if file.path not in grids:
                grids[file.path] = None
                with _noting_damage(file.path, self.unreadable):
                    grids[file.path] = file.grid()
            return grids[file.path] is not None

        for archive in self._archives.values():
            for _, run in groupby(sorted(archive.copies), lambda start: (start.year, start.month)):
                for month in (starts := list(run), starts[::-1]):
                    for start in month:
                        if sum(has_grid(file) for file, _ in archive.copies[start]):
                            break
        if not (found := [grid for grid in grids.values() if grid is not None]):
            raise NothingReadableError(self.name, self.unreadable)
        blocks = [block for grid in set(found) if (block := locate(grid, found[0]))]
        rows, columns = (
            slice(min(part.start for part in parts), max(part.stop for part in parts))
            for parts in zip(*blocks, strict=True)
        )
        return cut(found[0], rows, columns)


@contextmanager
def _blamed(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UnreadableFileError(path, f"{str(error).rstrip('.')}.") from error
    except (OSError, EOFError, RuntimeError, KeyError, zlib.error) as error:
        problem = f"it is damaged or cut short ({error}). Download it again."
        raise UnreadableFileError(path, problem) from error


@contextmanager
def _noting_damage(path: str, unreadable: Unreadable) -> Iterator[None]:
    """Turn a failure to read one file into a message in `unreadable`."""
    try:
        with _blamed(path):
            yield
    except UnreadableFileError as error:
        unreadable.add(str(error))


def identify_files(
    paths: Paths, identify: Callable[[str], Found | None], product: str, remedy: str
) -> tuple[list[Found], Unreadable]:
    """Give what is made of each file. `identify` gives None for one that is something else."""
    found, unreadable = [], Unreadable()
    for path in find_files(paths):
        with _noting_damage(path, unreadable):
            if one := identify(path):
                found.append(one)
    if found:
        return found, unreadable
    if unreadable:
        raise NothingReadableError(product, unreadable)
    raise RainmapError(f"{listed(as_paths(paths))}: {remedy}")


def without_fill(values: np.ndarray) -> np.ndarray:
    return np.where((values >= 0) & (values < _IMPOSSIBLE), values, np.float32("nan"))


def block_under(box: GeoBox, layout: Layout) -> tuple[slice, slice]:
    """A file's rows and columns under the box."""
    if (block := locate(box, layout.grid)) is None:
        raise ValueError("its cells do not line up with the other files'. Give one grid at a time")
    return block


def tidied(layout: Layout) -> Layout:
    """Remove float32 noise from a grid, so that it does not decide which cell a point is in."""
    exact = np.array(layout.grid.affine[:6])
    rounded = exact.round(4)
    drift = np.abs(rounded - exact)[[0, 4]] * layout.grid.shape.xy
    if (drift > np.abs(exact[[0, 4]]) / 100).any():  # a step such as 1/24°
        return layout
    return replace(layout, grid=GeoBox(layout.grid.shape, Affine(*rounded), layout.grid.crs))


def _batches(windows: Windows, values_each: int) -> Iterator[slice]:
    size = max(_MOST_VALUES_AT_ONCE // values_each, 1)
    return (slice(first, first + size) for first in range(0, len(windows), size))


@dataclass(frozen=True)
class CfRain:
    """The `FileFormat` of a rain variable in NetCDF."""

    variable: str
    length: pd.Timedelta
    usual_units: str | None = None  # for files that state none

    def grid(self, path: str) -> GeoBox:
        with _reader(self.variable).open(path) as ((field, units), _):
            self._scale(units)
            return tidied(field.grid.layout).grid

    def read(self, path: str, positions: Sequence[int], box: GeoBox) -> np.ndarray:
        with _reader(self.variable).open(path) as ((field, units), variables):
            stored = field.read(variables, positions, *block_under(box, field.grid.layout))
        return without_fill(stored) * self._scale(units)

    def _scale(self, stated_units: str | None) -> float:
        units = stated_units or self.usual_units
        if units is None:
            raise ValueError(f"{self.variable} states no units. Give it a units attribute, as mm")
        if (scale := to_mm(units, self.length)) is None:
            raise ValueError(
                f"the units of {self.variable}, {units!r}, are not a depth or rate of rain. "
                "Use mm, mm/day, mm/hr or kg m-2 s-1"
            )
        return scale


@lru_cache
def _reader(name: str) -> NetcdfReader[tuple[GridVariable, str | None]]:
    def parse(dataset: xr.Dataset) -> tuple[GridVariable, str | None]:
        return GridVariable.of(dataset, name, dataset[name].dims), dataset[name].attrs.get("units")

    return NetcdfReader(parse, group=_NASA_GROUP)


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
    return open_dataset(path, _NASA_GROUP)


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
