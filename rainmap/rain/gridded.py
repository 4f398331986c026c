"""Rain on a grid, from many files: what IMERG, PERSIANN-CCS and daily grids share."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from affine import Affine
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.grid import Layout, cut, enclosing, find_pixels, locate
from rainmap.core.rain import Places
from rainmap.core.text import counted
from rainmap.core.windows import Period, Windows, add_up, split_windows

_MOST_VALUES_AT_ONCE = 2**22
_IMPOSSIBLE = 9999  # mm or mm/h. Fill values are negative or at least this, declared or not.


class NothingReadableError(RainmapError):
    def __init__(self, product: str, unreadable: list[str]) -> None:
        others = len(unreadable) - 1
        rest = f" ({counted(others, 'other file')} cannot be used either.)" if others else ""
        super().__init__(f"No {product} file can be used. {unreadable[0]}{rest}")
        self.unreadable = unreadable


class FileFormat(Protocol):
    """Either method may raise ValueError to say what is wrong with a file."""

    def grid(self, path: str) -> GeoBox: ...

    def read(self, path: str, positions: np.ndarray, box: GeoBox) -> np.ndarray:
        """Give mm as (position, y, x) for positions along the file's time axis."""


class Reading(NamedTuple):
    """One time step in one file."""

    start: np.datetime64
    length: pd.Timedelta
    path: str
    format: FileFormat
    position: int = 0


class _Series:
    """Readings of one length, in order of time. Those given first for a time stay first."""

    def __init__(self, readings: list[Reading]) -> None:
        starts = np.array([reading.start for reading in readings], "datetime64[ns]")
        order = np.argsort(starts, kind="stable")
        self.starts = starts[order]
        self.paths = np.array([reading.path for reading in readings], object)[order]
        self.formats = np.array([reading.format for reading in readings], object)[order]
        self.positions = np.array([reading.position for reading in readings])[order]


class GriddedRain:
    """A `RainSource` that reads only the files, rows and columns that it is asked for.

    Files may cover different areas of one lattice. Where two hold the same time, the second
    fills only what the first lacks: they are never added. A damaged file counts as missing,
    and joins `unreadable` when it is first met.
    """

    def __init__(
        self, name: str, readings: Iterable[Reading], unreadable: Iterable[str] = ()
    ) -> None:
        by_length = defaultdict(list)
        for reading in readings:
            by_length[reading.length].append(reading)
        self.name = name
        self.unreadable = list(unreadable)
        self._damaged: set[str] = set()
        self._series = {length: _Series(by_length[length]) for length in sorted(by_length)}
        self.period = Period(
            min(pd.Timestamp(series.starts[0]) for series in self._series.values()),
            max(series.starts[-1] + length for length, series in self._series.items()),
        )
        self.grid = self._survey()

    @property
    def steps(self) -> list[pd.Timedelta]:
        """The lengths of its readings, shortest first."""
        return list(self._series)

    def resolves(self, windows: Windows) -> bool:
        """Whether such windows consist of whole readings, be those present or not."""
        return any(
            not windows.length % step and not (windows.starts[0] - series.starts[0]) % step
            for step, series in self._series.items()
        )

    def has_files_for(self, windows: Windows) -> np.ndarray:
        """Whether there is a reading for every part of each window. No file is opened."""
        found = np.zeros(len(windows), bool)
        for step, series in self._series.items():
            if not windows.length % step:
                absent = ~np.isin(split_windows(windows, step).starts, series.starts)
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
        series, starts = self._series[steps.length], steps.starts.to_numpy()
        first, end = (np.searchsorted(series.starts, starts, side) for side in ("left", "right"))
        depth = np.full((len(steps), *box.shape.yx), np.nan)
        for choice in range((end - first).max()):
            lacking = (first + choice < end) & np.isnan(depth).any(axis=(1, 2))
            by_file = defaultdict(list)
            for index in np.flatnonzero(lacking):
                by_file[series.paths[first[index] + choice]].append(index)
            for path, indices in by_file.items():
                found = first[indices] + choice
                if path not in self._damaged:
                    with self._going_on_without(path):
                        new = series.formats[found[0]].read(path, series.positions[found], box)
                        depth[indices] = np.where(np.isnan(depth[indices]), new, depth[indices])
        return depth

    def _survey(self) -> GeoBox:
        """The area of the first and last time of each month, without opening every file."""
        grids: dict[str, GeoBox] = {}
        for series in self._series.values():
            months = series.starts.astype("datetime64[M]")
            for month in np.unique(months):
                indices = np.flatnonzero(months == month)
                self._add_first_grids(series, indices, grids)
                self._add_first_grids(series, indices[::-1], grids)
        if not grids:
            raise NothingReadableError(self.name, self.unreadable)
        lattice = next(iter(grids.values()))
        blocks = [block for grid in set(grids.values()) if (block := locate(grid, lattice))]
        rows, columns = (
            slice(min(part.start for part in parts), max(part.stop for part in parts))
            for parts in zip(*blocks, strict=True)
        )
        return cut(lattice, rows, columns)

    def _add_first_grids(
        self, series: _Series, indices: np.ndarray, grids: dict[str, GeoBox]
    ) -> None:
        """Note the grid of each file at the first time that has a readable one."""
        found_at = None
        for index in indices:
            if found_at is not None and series.starts[index] != found_at:
                return
            path = series.paths[index]
            if path not in grids and path not in self._damaged:
                with self._going_on_without(path):
                    grids[path] = series.formats[index].grid(path)
            if path in grids:
                found_at = series.starts[index]

    @contextmanager
    def _going_on_without(self, path: str) -> Iterator[None]:
        known = len(self.unreadable)
        with noting_damage(path, self.unreadable):
            yield
        if len(self.unreadable) > known:
            self._damaged.add(path)


@contextmanager
def noting_damage(path: str, unreadable: list[str]) -> Iterator[None]:
    """Turn a failure to read one file into a message in `unreadable`."""
    try:
        yield
    except ValueError as error:
        unreadable.append(str(UnreadableFileError(path, f"{str(error).rstrip('.')}.")))
    except (OSError, EOFError, RuntimeError, KeyError, zlib.error) as error:
        problem = f"it is damaged or cut short ({error}). Download it again."
        unreadable.append(str(UnreadableFileError(path, problem)))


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
