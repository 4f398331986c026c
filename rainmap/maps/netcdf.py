"""The one writer of CF-1.8 NetCDF files."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap import __version__
from rainmap.core.cf import coordinate_attributes, grid_mapping
from rainmap.core.files import replacing
from rainmap.core.grid import centres
from rainmap.core.hdf5 import HDF5_LOCK, deflate_chunks
from rainmap.core.windows import MINUTE
from rainmap.maps.bands import Band

_EPOCH = pd.Timestamp("1970-01-01")
_CHUNK = 512

Deflated = list[tuple[tuple[int, ...], bytes]]  # a raster's chunks, each with its corner
Put = Callable[[str, np.ndarray | Deflated | float, int | None], None]


def deflated(values: np.ndarray, band: Band) -> Deflated:
    """Compress a raster for `netcdf_writer`. Any number of threads can do so at once."""
    stored = np.asarray(values).astype(_stored_type(band), copy=False)
    return list(deflate_chunks(stored, _chunk_shape(stored.shape), band.nodata))


@contextmanager
def netcdf_writer(
    path: Path,
    grid: GeoBox,
    bands: Sequence[Band],
    attributes: Mapping[str, str | float],
    times: pd.IntervalIndex | None = None,
    series: Sequence[Band] = (),
) -> Iterator[Put]:
    """Give `put(name, values, time_index)`. The file appears, whole, when the block ends.

    Bands are (time, y, x), or (y, x) without `times`; `series` hold one number for each time.
    Whatever is never put is nodata. Values go to disk as they come, so any size fits in memory.
    """
    by_name = {band.name: band for band in bands}
    with replacing(path, durable=False) as partial:
        partial.touch()  # so that a true lack of permission is reported as one
        with _netcdf_call(path):
            with netCDF4.Dataset(partial, "w", format="NETCDF4") as definition:
                _define(definition, grid, bands, attributes, times, series)
            file = h5py.File(partial, "r+", locking=False)  # netCDF4 takes no ready-made chunks

        def put(name: str, values: np.ndarray | Deflated | float, step: int | None = None) -> None:
            leading = () if step is None else (step,)
            if name in by_name and not isinstance(values, list):
                values = deflated(np.broadcast_to(values, grid.shape.yx), by_name[name])
            with _netcdf_call(path):
                stored = file[name]
                if isinstance(values, list):
                    for corner, chunk in values:
                        stored.id.write_direct_chunk((*leading, *corner), chunk)
                else:
                    stored[leading] = values

        try:
            yield put
        except BaseException:
            with HDF5_LOCK, suppress(OSError, RuntimeError):  # the first error is the one to report
                file.close()
            raise
        with _netcdf_call(path):
            file.close()


def _stored_type(band: Band) -> str:
    return "i2" if band.classes else "f4"  # CF-1.8 has no unsigned types


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Equal parts, so that the last is not mostly padding."""
    return tuple(-(-size // -(-size // _CHUNK)) for size in shape)


def band_attributes(band: Band) -> dict[str, Any]:
    described = {
        "long_name": band.description,
        "standard_name": band.standard_name,
        "cell_methods": band.cell_methods,
    }
    attributes: dict[str, Any] = {key: value for key, value in described.items() if value}
    if not band.classes:
        return attributes | {"units": band.units}
    return attributes | {
        "flag_values": np.array([kind.value for kind in band.classes], "int16"),
        "flag_meanings": " ".join(re.sub(r"\W+", "_", kind.label) for kind in band.classes),
    }


@contextmanager
def _netcdf_call(path: Path) -> Iterator[None]:
    with HDF5_LOCK:
        try:
            yield
        except (OSError, RuntimeError) as error:  # netCDF4 even calls it a lack of permission
            raise OSError(f"Could not write {path.name}. Is the disk full?") from error


def _define(
    file: netCDF4.Dataset,
    grid: GeoBox,
    bands: Sequence[Band],
    attributes: Mapping[str, str | float],
    times: pd.IntervalIndex | None,
    series: Sequence[Band],
) -> None:
    made_by = f"rainmap {__version__}"
    file.setncatts(
        {
            "Conventions": "CF-1.8",
            "source": made_by,
            "history": f"Written by {made_by}",
            **attributes,
        }
    )
    if times is not None:
        _define_time(file, times)
    axes = coordinate_attributes(grid)
    for (name, described), values in zip(axes.items(), centres(grid)[::-1], strict=True):
        file.createDimension(name, len(values))
        axis = file.createVariable(name, "f8", (name,))
        axis.setncatts(described)
        axis[:] = values.round(9)
    file.createVariable("crs", "i4").setncatts(grid_mapping(grid))

    leading = () if times is None else ("time",)
    chunks = (1,) * len(leading) + _chunk_shape(grid.shape.yx)
    for band in bands:
        variable = file.createVariable(
            band.name,
            _stored_type(band),
            (*leading, *axes),
            compression="zlib",
            complevel=1,
            shuffle=True,
            chunksizes=chunks,
            fill_value=band.nodata,
        )
        variable.setncatts(band_attributes(band) | {"grid_mapping": "crs"})
    for band in series:
        variable = file.createVariable(band.name, "f4", leading, fill_value=band.nodata)
        variable.setncatts(band_attributes(band))


def _define_time(file: netCDF4.Dataset, times: pd.IntervalIndex) -> None:
    file.createDimension("time", len(times))
    file.createDimension("bounds", 2)
    minutes = np.column_stack([(edge - _EPOCH) / MINUTE for edge in (times.left, times.right)])
    time = file.createVariable("time", "f8", ("time",))
    time.setncatts(
        {
            "standard_name": "time",
            "long_name": "start of the interval",
            "units": "minutes since 1970-01-01 00:00:00",
            "calendar": "standard",
            "axis": "T",
            "bounds": "time_bounds",
        }
    )
    time[:] = minutes[:, 0]
    file.createVariable("time_bounds", "f8", ("time", "bounds"))[:] = minutes
