"""Half-hourly IMERG: finding it, telling its runs and versions apart, and its formats."""

import datetime as dt
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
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

from rainmap.core.files import Paths
from rainmap.core.grid import Layout, centres, lattice_box, locate
from rainmap.core.hdf5 import HDF5_LOCK, fetch_block
from rainmap.core.netcdf import SUFFIXES
from rainmap.core.text import listed
from rainmap.core.windows import HOUR, MINUTE
from rainmap.rain.gridded import (
    CfRain,
    FileFormat,
    GriddedRain,
    NothingReadableError,
    RainFile,
    block_under,
    identify_files,
    opened,
    stamps,
    tidied,
    time_axis,
    to_mm,
    without_fill,
)

HALF_HOUR = 30 * MINUTE
FIELDS = ("precipitation", "precipitationCal")  # from V07, and before it
UNITS = "mm/hr"

_GLOBE = lattice_box((-180, -90, 180, 90), 0.1)
_NAME = re.compile(
    r"3B-(?P<interval>HHR|DAY|MO)(?:-(?P<run>[EL]))?(?:-GIS)?\.MS\.MRG\.3IMERG\."
    r"(?P<day>\d{8})-S(?P<time>\d{6})-E\d{6}(?:\.\d+)?\.V(?P<version>\d\d)(?P<letter>[A-Z]?)"
    r"(?P<rest>.*)",
    re.IGNORECASE,
)
_QUERY = re.compile(r"(?:(?<=\.nc4)|(?<=\.nc))(\?|@|%3F).*")  # wget keeps a subset's in its name
_RUNS = {"": "final", "L": "late", "E": "early"}
_GRANULE_SUFFIXES = (*SUFFIXES, ".hdf5", ".h5", ".he5", ".rt-h5", ".rt-nc")
_TIFF_SUFFIXES = (".tif", ".tiff")
_TIFFS = {"total.accum": False, "30min": False, "total.rate": True}  # whether each is a rate
_SIDE_LAYER = re.compile("liquid|ice|num(precip|valid)")
_NOT_HALF_HOURLY = "its times are not IMERG's half hours. Give files that were not resampled"
_NONE_FOUND = (
    "no IMERG file found. Give half-hourly files, whose names begin with 3B-HHR, as HDF5, NetCDF "
    "or GeoTIFF."
)

_Found = tuple[re.Match[str], RainFile]


def open_imerg(paths: Paths) -> list[GriddedRain]:
    """Give a source for each run and version among files, folders and globs.

    They are named like `imerg-final-v07`; Final comes before Late and Early, and new versions
    before old. Files with NASA's names are not opened until they are read. Each source's
    `unreadable` includes the files that were refused outright.

    Raises:
        RainmapError: If no file can be used.
    """
    found, unreadable = identify_files(paths, _identify, "IMERG", _NONE_FOUND)
    products: dict[tuple[str, str], list[RainFile]] = defaultdict(list)
    for name, file in sorted(found, key=lambda one: one[0]["letter"].upper(), reverse=True):
        products[_RUNS[(name["run"] or "").upper()], name["version"]].append(file)

    sources, runs = [], list(_RUNS.values())
    for run, version in sorted(products, key=lambda key: (runs.index(key[0]), -int(key[1]))):
        try:
            sources.append(GriddedRain(f"imerg-{run}-v{version}", products[run, version]))
        except NothingReadableError as error:
            unreadable |= error.unreadable
    if not sources:
        raise NothingReadableError("IMERG", unreadable)
    for source in sources:
        source.unreadable |= unreadable
    return sources


def _identify(path: str) -> _Found | None:
    """None for a file that is plainly something else, such as a note or a checksum."""
    file_name = _QUERY.sub("", os.path.basename(path))  # noqa: PTH119
    is_tiff = file_name.lower().endswith(_TIFF_SUFFIXES)
    name = _NAME.search(file_name)
    if not is_tiff and not file_name.lower().endswith(_GRANULE_SUFFIXES):
        return None
    if name is None:
        return None if is_tiff else _identify_by_header(path)
    _check_half_hourly(name)
    file_format = _tiff_format(name["rest"]) if is_tiff else Granule()
    return (name, RainFile(path, file_format, [_start(name)], HALF_HOUR)) if file_format else None


def _identify_by_header(path: str) -> _Found | None:
    """For a file that was renamed, or joined from several."""
    with opened(path) as dataset:
        headers = (value for key, value in dataset.attrs.items() if key.endswith("FileHeader"))
        name = _NAME.search(str(next(headers, "")))
        if name is None and not any("precipitation" in str(field) for field in dataset):
            return None
        if name is None:
            raise ValueError(
                "neither its name nor a FileHeader attribute gives a half-hourly IMERG run and "
                "version. Keep one of them as NASA wrote it"
            )
        _check_half_hourly(name)
        field = main_field(dataset)
        axis = time_axis(dataset, field)
        if axis is None and dataset[field].squeeze().ndim > 2:
            raise ValueError("it holds several times, but no time axis. Give the original files")
        if axis is None or axis.size == 1:
            start = _start(name) if axis is None else stamps(axis).to_pydatetime()[0]
            if start != _start(name) and "time:" in dataset[field].attrs.get("cell_methods", ""):
                raise ValueError(_NOT_HALF_HOURLY)
            return name, RainFile(path, Granule(), [start], HALF_HOUR)
        starts = stamps(axis)
    if np.diff(starts.sort_values()).min() != HALF_HOUR or (starts.minute % 30).any():
        raise ValueError(_NOT_HALF_HOURLY)
    joined = CfRain(field, HALF_HOUR, UNITS)
    return name, RainFile(path, joined, list(starts.to_pydatetime()), HALF_HOUR)


def _check_half_hourly(name: re.Match[str]) -> None:
    if interval := {"DAY": "daily", "MO": "monthly"}.get(name["interval"].upper()):
        raise ValueError(f"it is {interval} IMERG. Download the half-hourly product, 3B-HHR")


def _start(name: re.Match[str]) -> dt.datetime:
    return dt.datetime.fromisoformat(f"{name['day']}T{name['time']}")


def _tiff_format(rest_of_name: str) -> FileFormat | None:
    layer = rest_of_name.lower().rpartition(".")[0].strip(".")
    if _SIDE_LAYER.search(layer):
        return None
    if layer not in _TIFFS:
        raise ValueError(
            "its name does not mark it as a half hour's depth or rate. Give the GeoTIFFs that "
            "end in .30min.tif, .total.accum.tif or .total.rate.tif"
        )
    return GisTiff(_TIFFS[layer])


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

    def read(self, path: str, positions: Sequence[int], box: GeoBox) -> np.ndarray:
        finish = None
        if _is_hdf5(path):
            with HDF5_LOCK, h5py.File(path, locking=False) as file:
                if field := _PlainField.find(file):
                    finish = field.fetch(box)
        return finish() if finish else _as_cf(path).read(path, positions, box)


@dataclass(frozen=True)
class GisTiff:
    """Whole tenths of a millimetre, or of a millimetre an hour."""

    is_rate: bool

    def grid(self, path: str) -> GeoBox:
        with rasterio.open(path) as raster:
            return self._layout(raster).grid

    def read(self, path: str, positions: Sequence[int], box: GeoBox) -> np.ndarray:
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
        group = "Grid/" if file.id.links.exists(b"Grid") else ""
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
        return cls(stored, (_axis_bytes(lon), _axis_bytes(lat)))

    def fetch(self, box: GeoBox) -> Callable[[], np.ndarray]:
        """Take the bytes under the box. Calling the result inflates them, and needs no lock."""
        layout, block = _layout(*self.axes), _block(self.axes, box.affine, box.shape.yx)
        first_time = (slice(0, 1),) if self.stored.rank == 3 else ()
        pieces = [
            (fetch_block(self.stored, (*first_time, columns, rows)), place)
            for rows, columns, place in layout.pieces(*block)
        ]

        def finish() -> np.ndarray:
            blocks = [(np.swapaxes(inflated(), -1, -2), place) for inflated, place in pieces]
            return without_fill(layout.join(blocks, (1, *box.shape.yx))) * (HALF_HOUR / HOUR)

        return finish


def _axis_bytes(axis: h5d.DatasetID) -> bytes:
    values = np.empty(axis.shape, np.float32)
    axis.read(h5s.ALL, h5s.ALL, values, h5t.NATIVE_FLOAT)
    return values.tobytes()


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
