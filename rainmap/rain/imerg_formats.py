"""The files that one half hour of IMERG comes in."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import h5py
import numpy as np
import rasterio
import xarray as xr
from affine import Affine
from h5py import h5a, h5d, h5s, h5t
from odc.geo.geobox import GeoBox
from rasterio.windows import Window

from rainmap.core.grid import Layout, centres, lattice_box, locate
from rainmap.core.hdf5 import HDF5_LOCK
from rainmap.core.text import listed
from rainmap.core.windows import HOUR, MINUTE
from rainmap.rain.cf_rain import CfRain, opened, to_mm
from rainmap.rain.gridded import block_under, tidied, without_fill

HALF_HOUR = 30 * MINUTE
FIELDS = ("precipitation", "precipitationCal")  # from V07, and before it
UNITS = "mm/hr"

_GLOBE = lattice_box((-180, -90, 180, 90), 0.1)


class Granule:
    """HDF5, RT-H5 or a NetCDF subset.

    Files as NASA serves them are read with h5py alone, several times as fast as with xarray.
    Classic NetCDF, and files that another program has packed or reshaped, go through xarray.
    """

    def grid(self, path: str) -> GeoBox:
        if _is_hdf5(path):
            with HDF5_LOCK, h5py.File(path, locking=False) as file:
                if field := _PlainField.find(file):
                    return _layout(*field.axes).grid
        return on_lattice(_as_cf(path).grid(path))

    def read(self, path: str, positions: np.ndarray, box: GeoBox) -> np.ndarray:
        if _is_hdf5(path):
            with HDF5_LOCK, h5py.File(path, locking=False) as file:
                if field := _PlainField.find(file):
                    return field.read(box)
        return _as_cf(path).read(path, positions, box)


@dataclass(frozen=True)
class GisTiff:
    """Whole tenths of a millimetre, or of a millimetre an hour."""

    is_rate: bool

    def grid(self, path: str) -> GeoBox:
        with rasterio.open(path) as raster:
            return self._layout(raster).grid

    def read(self, path: str, positions: np.ndarray, box: GeoBox) -> np.ndarray:
        with rasterio.open(path) as raster:

            def fetch(rows: slice, columns: slice) -> np.ndarray:
                stored = raster.read(1, window=Window.from_slices(rows, columns), masked=True)
                return stored.astype(np.float32).filled(np.nan)

            layout = self._layout(raster)
            tenths = without_fill(layout.read(fetch, *block_under(box, layout)))
        return tenths[None].astype(float) / 10 * (HALF_HOUR / HOUR if self.is_rate else 1)

    def _layout(self, raster: rasterio.DatasetReader) -> Layout:
        if not np.issubdtype(raster.dtypes[0], np.integer):
            raise ValueError(
                "it holds fractions where NASA's GeoTIFFs hold whole tenths, so its units are "
                "unknown. Give the file as it was downloaded"
            )
        x, y = centres(GeoBox(raster.shape, raster.transform, "EPSG:4326"))
        return _layout(x.astype(np.float32).tobytes(), y.astype(np.float32).tobytes())


def main_field(dataset: xr.Dataset) -> str:
    for field in FIELDS:
        if field in dataset:
            return field
    raise ValueError(
        f"it holds {listed(dataset.data_vars) or 'no field'}, but not IMERG's main field. "
        "Download it again with precipitation (V07) or precipitationCal (V06)"
    )


def on_lattice(grid: GeoBox) -> GeoBox:
    if locate(grid, _GLOBE) is None:
        raise ValueError("it is not on IMERG's 0.1° grid. Give files that were not regridded")
    return grid


@dataclass(frozen=True)
class _PlainField:
    """Unpacked rates in mm/hr for one time, stored as (lon, lat).

    It keeps to h5py's low-level calls: its objects cost as much as unzipping a subset does.
    """

    stored: h5d.DatasetID
    axes: tuple[bytes, bytes]  # longitudes and latitudes, in a form that is quick to look up

    @classmethod
    def find(cls, file: h5py.File) -> "_PlainField | None":
        group = "Grid/" * file.id.links.exists(b"Grid")
        names = [
            path
            for name in (*FIELDS, "lon", "lat")
            if file.id.links.exists(path := f"{group}{name}".encode())
        ]
        if len(names) < 3 or not names[-2].endswith(b"lon"):
            return None
        stored, lon, lat = (h5d.open(file.id, name) for name in (names[0], *names[-2:]))
        shape = lon.shape + lat.shape
        units = h5py.HLObject(stored).attrs.get("units", UNITS)
        if (
            stored.shape not in ((1, *shape), shape)
            or stored.get_type().get_class() != h5t.FLOAT
            or h5a.exists(stored, b"scale_factor")
            or not _is_hourly_rate(_text(units))
            or (shape[0] == shape[1] and _is_latitude_first(*map(h5py.Dataset, (stored, lat))))
        ):
            return None
        x, y = (_read(axis, (0,), axis.shape).tobytes() for axis in (lon, lat))
        return cls(stored, (x, y))

    def read(self, box: GeoBox) -> np.ndarray:
        def fetch(rows: slice, columns: slice) -> np.ndarray:
            shape = columns.stop - columns.start, rows.stop - rows.start
            return _read(self.stored, (columns.start, rows.start), shape).T

        rate = _layout(*self.axes).read(fetch, *_block(self.axes, box.affine, box.shape.yx))
        return without_fill(rate)[None] * (HALF_HOUR / HOUR)


def _read(stored: h5d.DatasetID, first: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """A block of the last dimensions, at the first time if there is a time dimension."""
    values, selection = np.empty(shape, np.float32), stored.get_space()
    leading = stored.rank - len(shape)
    selection.select_hyperslab((0,) * leading + first, (1,) * leading + shape)
    stored.read(h5s.create_simple(shape), selection, values, h5t.NATIVE_FLOAT)
    return values


@lru_cache
def _block(
    axes: tuple[bytes, bytes], affine: Affine, shape: tuple[int, int]
) -> tuple[slice, slice]:
    """Takes the box in parts, because a GeoBox is slow to hash."""
    return block_under(GeoBox(shape, affine, _GLOBE.crs), _layout(*axes))


@lru_cache
def _is_hourly_rate(units: str) -> bool:
    return to_mm(units, HALF_HOUR) == HALF_HOUR / HOUR


@lru_cache
def _layout(lon: bytes, lat: bytes) -> Layout:
    layout = tidied(Layout.from_centres(*(np.frombuffer(axis, np.float32) for axis in (lon, lat))))
    on_lattice(layout.grid)
    return layout


def _is_latitude_first(stored: h5py.Dataset, lat: h5py.Dataset) -> bool:
    """For a square field. `DimensionNames` comes second, since it outlives a transposition."""
    with suppress(RuntimeError):  # how h5py says that no scale is attached
        return bool(stored.dims[stored.ndim - 2][0] == lat)
    return _text(stored.attrs.get("DimensionNames", "")).endswith("lon")


def _as_cf(path: str) -> CfRain:
    with opened(path) as dataset:
        field = main_field(dataset)
        if np.prod(sorted(dataset[field].shape)[:-2]) > 1:
            raise ValueError("it holds several times, but is named as one half hour. Rename it")
    return CfRain(field, HALF_HOUR, UNITS)


def _is_hdf5(path: str) -> bool:
    with open(path, "rb") as file:  # noqa: PTH123
        return file.read(4) == b"\x89HDF"


def _text(attribute: object) -> str:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)
