"""An output folder as one lazy xarray dataset."""

import datetime as dt
import uuid
from collections.abc import Mapping
from functools import partial

import dask.array
import numpy as np
import xarray as xr

from rainmap.core.grid import centres
from rainmap.core.windows import DAY, Windows
from rainmap.maps.bands import BANDS, INTERPOLATED_IMAGES, VALID_FRACTION
from rainmap.maps.rasters import band_attributes, coordinate_attributes, grid_mapping
from rainmap.maps.records import NO_IMAGERY, WindowRecord
from rainmap.maps.store import MapStore
from rainmap.maps.writer import describe_run

_CHUNK_PIXELS = 2**24


def as_dataset(
    store: MapStore, windows: Windows, tried: Mapping[dt.datetime, WindowRecord] | None = None
) -> xr.Dataset:
    """The same variables as the NetCDF files. Nodata is NaN, in the mask too.

    `tried` holds the records of a run just ended: the folder keeps none for a day with no map.
    """
    days = windows.starts.floor("D").unique()
    known = {start: record for day in days for start, record in store.records(day).items()}
    known |= tried or {}
    records = [
        known.get(start) or WindowRecord(start=start, problem=NO_IMAGERY)
        for start in windows.starts.to_pydatetime()
    ]
    axes = coordinate_attributes(store.grid)
    dataset = xr.Dataset(
        coords={"time": windows.starts, "crs": ((), 0, grid_mapping(store.grid))}
        | {
            name: (name, values.round(9), described)
            for (name, described), values in zip(
                axes.items(), centres(store.grid)[::-1], strict=True
            )
        },
        attrs=describe_run(store.run) | {"folder": str(store.paths.root)},
    )
    step = int(np.clip(_CHUNK_PIXELS // np.prod(store.grid.shape), 1, DAY // store.window))
    indices = dask.array.arange(len(windows), chunks=step)
    for name in store.outputs:
        values = indices.map_blocks(
            partial(_read, store, windows, name),
            chunks=(indices.chunks[0], *((size,) for size in store.grid.shape)),
            new_axis=(1, 2),
            meta=np.empty((0, 0, 0), np.float32),
            name=f"{name}-{uuid.uuid4().hex}",
        )
        dataset[BANDS[name].name] = (("time", *axes), values, band_attributes(BANDS[name]))
        dataset[BANDS[name].name].encoding["grid_mapping"] = "crs"
    for band, series in (
        (VALID_FRACTION, [record.valid_fraction for record in records]),
        (INTERPOLATED_IMAGES, [len(record.interpolated_images) for record in records]),
    ):
        dataset[band.name] = ("time", series, band_attributes(band))
    dataset["problem"] = ("time", np.array([record.problem or "" for record in records], object))
    return dataset


def _read(store: MapStore, windows: Windows, name: str, indices: np.ndarray) -> np.ndarray:
    values = store.read(windows[indices], [name])[name]
    return np.where(values == BANDS[name].nodata, np.float32("nan"), values)
