"""Grids. Each is a north-up, west-left `GeoBox`; a box is a GeoBox on the same lattice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
import pyproj
from affine import Affine
from odc.geo.geobox import GeoBox

Bounds = tuple[float, float, float, float]  # west, south, east, north, in degrees

MAP_STEP_DEGREES = 0.025
_KM_PER_DEGREE = 111.195
# In pixels. Coordinates stored as float32 stray this far; the December 2017 shift is 0.5.
_ALIGNMENT_TOLERANCE = 0.05


def lattice_box(bounds: Bounds, step: float = MAP_STEP_DEGREES) -> GeoBox:
    """The smallest box on EPSG:4326 that covers `bounds` with edges at multiples of `step`."""
    west, south = (math.floor(edge / step + 1e-6) for edge in bounds[:2])
    east, north = (math.ceil(edge / step - 1e-6) for edge in bounds[2:])
    transform = Affine(step, 0, round(west * step, 9), 0, -step, round(north * step, 9))
    return GeoBox((max(north - south, 1), max(east - west, 1)), transform, "EPSG:4326")


def cut(grid: GeoBox, rows: slice, columns: slice) -> GeoBox:
    """A box of the grid's pixels. Unlike `grid[rows, columns]`, it may reach past any edge."""
    shape = (int(rows.stop - rows.start), int(columns.stop - columns.start))
    shift = Affine.translation(int(columns.start), int(rows.start))
    return GeoBox(shape, grid.affine @ shift, grid.crs)


def locate(box: GeoBox, grid: GeoBox) -> tuple[slice, slice] | None:
    """Undo `cut`: the grid's rows and columns under the box, or None if pixels do not line up."""
    if not _same_crs(box, grid):
        return None
    to_grid = ~grid.affine @ box.affine
    left, top = to_grid @ (0, 0)
    right, bottom = to_grid @ (box.width, box.height)
    row, column = round(top), round(left)
    errors = (top - row, left - column, bottom - row - box.height, right - column - box.width)
    if max(map(abs, errors)) > _ALIGNMENT_TOLERANCE:
        return None
    return slice(row, row + box.height), slice(column, column + box.width)


def clip(wanted: slice, size: int) -> tuple[slice, slice]:
    """The part of `wanted` within 0 to `size`, and where that part lies in `wanted`."""
    start = max(wanted.start, 0)
    stop = max(min(wanted.stop, size), start)
    return slice(start, stop), slice(start - wanted.start, stop - wanted.start)


def split(length: int, most: int) -> list[slice]:
    """Cut a length into as few nearly equal parts as leave none longer than `most`."""
    count = math.ceil(length / most)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def tiles(shape: tuple[int, int], size: int) -> Iterator[tuple[slice, slice]]:
    """Cover an array with tiles of nearly equal shape, none more than `size` on a side."""
    return product(split(shape[0], size), split(shape[1], size))


def centres(box: GeoBox) -> tuple[np.ndarray, np.ndarray]:
    """The x of each column's centre and the y of each row's, in the box's own CRS."""
    affine = box.affine
    x = affine.c + affine.a * (np.arange(box.width) + 0.5)
    return x, affine.f + affine.e * (np.arange(box.height) + 0.5)


def positions(box: GeoBox) -> tuple[np.ndarray, np.ndarray]:
    """Longitude and latitude of every pixel's centre, as (y, x). NaN off the Earth's disk."""
    x, y = np.meshgrid(*centres(box))
    return _project(box, x, y, "INVERSE")


def pixel_coordinates(
    grid: GeoBox, lon: np.ndarray, lat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whole row and column of the pixel under each point, as floats: NaN off the Earth's disk.

    They may lie past the grid's edges. A point on a pixel's edge goes to the south or east.
    """
    x, y = _project(grid, np.asarray(lon, float), np.asarray(lat, float), "FORWARD")
    affine, nudge = grid.affine, 1e-6  # so that rounding noise does not decide a tie
    return np.floor((y - affine.f) / affine.e + nudge), np.floor((x - affine.c) / affine.a + nudge)


def find_pixels(
    grid: GeoBox, lon: np.ndarray, lat: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row and column under each point, and whether it is on the grid (if not, both are 0)."""
    row, column = pixel_coordinates(grid, lon, lat)
    inside = (row >= 0) & (row < grid.height) & (column >= 0) & (column < grid.width)
    return np.where(inside, row, 0).astype(int), np.where(inside, column, 0).astype(int), inside


def enclosing(rows: np.ndarray, columns: np.ndarray) -> tuple[slice, slice]:
    """The smallest block that holds the given pixels."""
    return (
        slice(int(rows.min()), int(rows.max()) + 1),
        slice(int(columns.min()), int(columns.max()) + 1),
    )


def geographic_bounds(grid: GeoBox) -> Bounds:
    """West, south, east and north of the grid's part of the Earth, to about a pixel."""
    left, bottom, right, top = grid.boundingbox
    x, y = np.meshgrid(np.linspace(left, right, 257), np.linspace(bottom, top, 257))
    lon, lat = _project(grid, x, y, "INVERSE")
    west, south, east, north = np.nanmin(lon), np.nanmin(lat), np.nanmax(lon), np.nanmax(lat)
    return float(west), float(south), float(east), float(north)


def nominal_pixel_km(grid: GeoBox) -> float:
    """The side of a pixel under the satellite, or at the equator, to 10 m."""
    unit_km = _KM_PER_DEGREE if _is_geographic(grid) else 1e-3
    return round(math.sqrt(abs(grid.affine.determinant)) * unit_km, 2)


def satellite_longitude(grid: GeoBox) -> float | None:
    """Where the satellite stands, for a grid in the geostationary projection."""
    return _satellite_longitude(str(grid.crs))


@lru_cache
def _satellite_longitude(crs: str) -> float | None:
    mapping = pyproj.CRS(crs).to_cf()
    geostationary = mapping.get("grid_mapping_name") == "geostationary"
    return round(mapping["longitude_of_projection_origin"], 1) if geostationary else None


def _same_crs(one: GeoBox, other: GeoBox) -> bool:
    names = str(one.crs), str(other.crs)
    return names[0] == names[1] or _equivalent(*names)


@lru_cache
def _equivalent(one: str, other: str) -> bool:
    """Judge by where points land, since formats spell one projection in many ways."""
    x, y = np.array([1.0, 40.0, 1e5, 2e6]), np.array([2.0, 30.0, 2e5, 3e6])
    points = slice(2) if _transformer(one) is None else slice(2, None)
    moved = pyproj.Transformer.from_crs(one, other, always_xy=True).transform(x[points], y[points])
    return np.allclose(moved, (x[points], y[points]), rtol=1e-5, atol=0)


def _is_geographic(grid: GeoBox) -> bool:
    return _transformer(str(grid.crs)) is None


@lru_cache
def _transformer(crs: str) -> pyproj.Transformer | None:
    target = pyproj.CRS(crs)
    if target.is_geographic:
        return None
    return pyproj.Transformer.from_crs("EPSG:4326", target, always_xy=True)


def _project(
    grid: GeoBox, x: np.ndarray, y: np.ndarray, direction: str
) -> tuple[np.ndarray, np.ndarray]:
    transformer = _transformer(str(grid.crs))
    if transformer is None:
        return x, y
    x, y = transformer.transform(x, y, direction=direction)
    seen = np.isfinite(x) & np.isfinite(y)
    return np.where(seen, x, np.nan), np.where(seen, y, np.nan)


Fetch = Callable[[slice, slice], np.ndarray]
Destination = tuple[slice, slice]


@dataclass(frozen=True)
class Layout:
    """Maps a stored array to `grid`, which is north-up and west-left with longitudes in ±180."""

    grid: GeoBox
    south_first: bool = False
    east_first: bool = False
    roll: int = 0  # which column, counted from the file's west edge, is the grid's first

    @classmethod
    def from_centres(
        cls, x: np.ndarray, y: np.ndarray, crs: Any = None, *, like: GeoBox | None = None
    ) -> Self:
        """Work out the layout from pixel centres. With no CRS they are longitude and latitude.

        Raises ValueError if they are not evenly spaced.
        """
        x, y = np.asarray(x, float), np.asarray(y, float)
        roll = 0
        if crs is None:
            roll = _columns_before_gap(x)
            x = np.unwrap(np.roll(x, -roll if x[-1] > x[0] else roll) if roll else x, period=360)
        x_step = like.affine.a if like and len(x) == 1 else _step(x)
        y_step = like.affine.e if like and len(y) == 1 else _step(y)
        west, north = x.min() - abs(x_step) / 2, y.max() + abs(y_step) / 2
        if crs is None and x.max() > 180:
            if abs(len(x) * abs(x_step) - 360) < abs(x_step) / 2:
                roll = int(np.count_nonzero(x < 180))
                west += roll * abs(x_step) - 360
            elif x.mean() > 180:
                west -= 360
        transform = Affine(abs(x_step), 0, west, 0, -abs(y_step), north)
        return cls(
            GeoBox((len(y), len(x)), transform, crs or "EPSG:4326"), y_step > 0, x_step < 0, roll
        )

    def read(
        self, fetch: Fetch, rows: slice, columns: slice, leading: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Give rows and columns of `grid` as float32, NaN where they reach past its edges.

        `fetch(rows, columns)` reads ascending slices of the stored array as (*leading, y, x).
        """
        blocks = [
            (fetch(down, across), place) for down, across, place in self.pieces(rows, columns)
        ]
        return self.join(blocks, (*leading, rows.stop - rows.start, columns.stop - columns.start))

    def pieces(self, rows: slice, columns: slice) -> Iterator[tuple[slice, slice, Destination]]:
        """The stored rows and columns on each side of any seam, and where they belong."""
        height, width = self.grid.shape
        rows, rows_in_values = clip(rows, height)
        stored_rows = _mirror(rows, height) if self.south_first else rows
        seam = width - self.roll
        for first, count, stored_first in ((0, seam, self.roll), (seam, self.roll, 0)):
            part, part_in_values = clip(slice(columns.start - first, columns.stop - first), count)
            if rows.start < rows.stop and part.start < part.stop:
                part = slice(part.start + stored_first, part.stop + stored_first)
                stored_columns = _mirror(part, width) if self.east_first else part
                yield stored_rows, stored_columns, (rows_in_values, part_in_values)

    def join(
        self, blocks: list[tuple[np.ndarray, Destination]], shape: tuple[int, ...]
    ) -> np.ndarray:
        """Put the values of `pieces` in their places in a new array."""
        values = np.empty(shape, np.float32)
        if sum(block.size for block, _ in blocks) != values.size:
            values.fill(np.nan)
        down, across = -1 if self.south_first else 1, -1 if self.east_first else 1
        for block, (rows, columns) in blocks:
            values[..., rows, columns] = block[..., ::down, ::across]
        return values


def _columns_before_gap(lon: np.ndarray) -> int:
    """A cut across Greenwich from a 0 to 360 grid stores its eastern part first. Else 0."""
    steps = np.diff(lon)
    if not ((steps > 0).all() or (steps < 0).all()):
        return 0
    gaps = np.flatnonzero(np.diff(np.sort(lon)) > 180)
    return int(gaps[0]) + 1 if len(gaps) else 0


def _mirror(part: slice, size: int) -> slice:
    return slice(size - part.stop, size - part.start)


def _step(centres: np.ndarray) -> float:
    if centres.ndim != 1 or len(centres) < 2:
        raise ValueError("its grid is less than two pixels across")
    step = (centres[-1] - centres[0]) / (len(centres) - 1)
    if not np.abs(centres - centres[0] - step * np.arange(len(centres))).max() < abs(step) / 20:
        raise ValueError(
            "its coordinates are not evenly spaced. Regrid it to even steps, with `cdo remapnn` "
            'or xarray\'s `reindex(lat=..., lon=..., method="nearest")`'
        )
    return float(step)
