"""Maps as an xarray Dataset: the form in which they pass from one job to the next.

`rain_mask` (0 or 1), `rain_probability` and `rain_amount` (mm) are float32 over (time, lat, lon)
or (time, y, x), north-up, with NaN for nodata. `time` is the start of each window, and
`time_bounds` has its start and end. The attribute `rainmap_run` says how the maps were made.
"""

import datetime as dt
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox
from xarray.backends import BackendArray
from xarray.core import indexing

from rainmap.core.cf import CfGrid, coordinate_attributes, grid_mapping
from rainmap.core.errors import RainmapError, Unreadable, UnreadableFileError, read_each
from rainmap.core.files import PathLike
from rainmap.core.grid import centres, cut, geographic_bounds, locate
from rainmap.core.rain import RAIN_THRESHOLD_MM, is_rain
from rainmap.core.text import format_bounds, format_time
from rainmap.core.windows import DAY, Period, Windows, format_duration, parse_window
from rainmap.maps.bands import BANDS, INTERPOLATED_IMAGES, VALID_FRACTION
from rainmap.maps.netcdf import band_attributes
from rainmap.maps.records import (
    NO_IMAGERY,
    GridRecord,
    ModelRecord,
    RegionRecord,
    RunRecord,
    WindowRecord,
)
from rainmap.maps.store import Block, MapStore

MapsLike = xr.Dataset | PathLike

RUN = "rainmap_run"
# What describes each window: the variable's type, and its value from the window's record.
SERIES: dict[str, tuple[type, Callable[[WindowRecord], object]]] = {
    VALID_FRACTION.name: (float, lambda record: record.valid_fraction),
    INTERPOLATED_IMAGES.name: (int, lambda record: len(record.interpolated_images)),
    "problem": (object, lambda record: record.problem or ""),
    "interpolated_times": (
        object,
        lambda record: " ".join(map(format_time, record.interpolated_images)),
    ),
    "screened": (
        object,
        lambda record: "\n".join(
            f"{format_time(time)}: {why}" for time, why in sorted(record.screened_images.items())
        ),
    ),
}
GAUGES, LEFT_OUT = "gauges", "left_out"  # which merged maps have too, as their records do

_CHUNK_PIXELS = 2**24


def maps_dataset(run: RunRecord, windows: Windows, variables: Mapping[str, Any]) -> xr.Dataset:
    """Label arrays, which are keyed by output (`mask` and so on) or by a name in `SERIES`."""
    grid = run.grid.geobox()
    axes = coordinate_attributes(grid)
    times = {"units": "minutes since 1970-01-01", "dtype": "float64", "_FillValue": None}
    coordinates = {
        "time": xr.Variable("time", windows.starts, encoding=times | {"bounds": "time_bounds"}),
        "time_bounds": (("time", "bounds"), np.stack([windows.starts, windows.ends], 1), {}, times),
        "crs": ((), 0, grid_mapping(grid)),
    }
    for (name, described), values in zip(axes.items(), centres(grid)[::-1], strict=True):
        coordinates[name] = (name, values.round(9), described)
    described_series = {b.name: band_attributes(b) for b in (VALID_FRACTION, INTERPOLATED_IMAGES)}
    labelled = {}
    for name, values in variables.items():
        if band := BANDS.get(name):
            mapping = {"grid_mapping": "crs"}
            labelled[band.name] = xr.Variable(
                ("time", *axes), values, band_attributes(band), mapping
            )
        else:
            labelled[name] = xr.Variable("time", values, described_series.get(name))
    # A folder from 0.1.0 names its training gauges, and a Dataset is as easily shared.
    run = run.model_copy(update={"provenance": run.provenance.anonymised()})
    attributes = run.tags | {RUN: run.model_dump_json(exclude={"coverage"})}
    return xr.Dataset(labelled, coordinates, attributes)


def series_of(records: Sequence[WindowRecord]) -> dict[str, np.ndarray]:
    return {
        name: np.array([value(record) for record in records], kind)
        for name, (kind, value) in SERIES.items()
    }


def folder_dataset(
    store: MapStore, windows: Windows, tried: Mapping[dt.datetime, WindowRecord] | None = None
) -> xr.Dataset:
    """A folder's maps as dask arrays.

    `tried` holds the records of a run just ended: the folder keeps none for a day with no map.
    """
    import dask.array

    days = windows.starts.floor("D").unique()
    known = {start: record for day in days for start, record in store.records(day).items()}
    known |= tried or {}
    records = [
        known.get(start) or WindowRecord(start=start, problem=NO_IMAGERY)
        for start in windows.starts.to_pydatetime()
    ]
    step = int(np.clip(_CHUNK_PIXELS // np.prod(store.grid.shape), 1, DAY // store.window))
    rasters = {
        name: dask.array.from_array(
            indexing.ImplicitToExplicitIndexingAdapter(_lazy(store, windows, name)),
            chunks=(step, -1, -1),
            name=f"{name}-{uuid.uuid4().hex}",
            meta=np.empty((0, 0, 0), np.float32),
        )
        for name in store.outputs
    }
    series = series_of(records)
    if store.run.merge:
        series[GAUGES] = np.array([record.gauges for record in records])
        series[LEFT_OUT] = np.array([record.left_out for record in records], object)
    dataset = maps_dataset(store.run, windows, rasters | series)
    return dataset.assign_attrs(folder=str(store.paths.root))


@dataclass(frozen=True, eq=False)
class Maps:
    """A Dataset of maps, checked, with its grid and windows. Whatever uses maps starts here."""

    dataset: xr.Dataset
    run: RunRecord  # with the Dataset's own grid and outputs, which the user may have narrowed
    windows: Windows
    store: MapStore | None = None  # if they were given as a folder

    @classmethod
    def of(cls, maps: MapsLike) -> Self:
        """Reads no pixel."""
        if isinstance(maps, xr.DataArray):
            maps = maps.to_dataset(name=maps.name or "unnamed")
        if isinstance(maps, xr.Dataset):
            try:
                return cls(*_checked(maps))
            except ValueError as error:
                raise RainmapError(f"The Dataset cannot be used as maps: {error}.") from error
        # Without dask, a read costs only its own windows and block, however long the archive is.
        store = MapStore(maps)
        windows = Windows.touching(store.period, store.window, store.run.offset)
        rasters = {name: _lazy(store, windows, name) for name in store.outputs}
        dataset = maps_dataset(store.run, windows, rasters)
        return cls(dataset.assign_attrs(folder=str(store.paths.root)), store.run, windows, store)

    @cached_property
    def grid(self) -> GeoBox:
        return self.run.grid.geobox()

    @property
    def window(self) -> pd.Timedelta:
        return self.windows.length

    @property
    def period(self) -> Period:
        return self.windows.period

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.run.model.outputs

    @property
    def label(self) -> str:
        """For messages."""
        return self.dataset.attrs.get("folder", "The Dataset")

    @property
    def is_light(self) -> bool:
        """Whether it only points at files, so that it is cheap to send to another process."""
        return not any(v._in_memory or v.chunks for v in self.dataset.data_vars.values())

    def mapped_days(self) -> pd.DatetimeIndex:
        """The UTC days that may hold a map, as far as is known without reading one."""
        if self.store:
            return self.store.days()
        starts, valid = self.windows.starts, self.dataset.variables.get(VALID_FRACTION.name)
        if valid is not None and valid.ndim == 1 and not valid.chunks:
            starts = starts[valid.to_numpy() > 0]
        return starts.floor("D").unique()

    def windows_in(self, period: Period) -> Windows:
        """Those that start in the period, from the first map to the last, with none left out."""
        every = pd.date_range(
            self.period.start, self.windows.starts[-1], freq=self.window, unit="ns"
        )
        windows = Windows(every, self.window)
        windows = windows[period.holds(windows.starts)]
        if not len(windows):
            raise RainmapError(
                f"{self.label} has no map in the period {period}. It covers {self.period}."
            )
        return windows

    def steps_of(self, windows: Windows) -> np.ndarray:
        """Each one's index in time, or -1. pandas' `get_indexer` is not safe under threads."""
        held, wanted = self.windows.starts.to_numpy(), windows.starts.to_numpy()
        steps = np.minimum(held.searchsorted(wanted), len(held) - 1)
        return np.where(held[steps] == wanted, steps, -1)

    def read(
        self,
        windows: Windows,
        outputs: Sequence[str],
        unreadable: Unreadable,
        block: Block | None = None,
    ) -> dict[str, np.ndarray]:
        """Give each output as float32 (window, y, x). Ask for a day or a few at a time.

        A window that is absent, or is in a damaged file, is NaN.
        """
        block = block or (slice(0, self.grid.height), slice(0, self.grid.width))
        steps = self.steps_of(windows)
        shape = (len(windows), *(part.stop - part.start for part in block))
        held = np.flatnonzero(steps >= 0)
        if len(held) == len(windows):
            try:
                return self._load(steps, outputs, block)
            except UnreadableFileError:
                pass
        values = {name: np.full(shape, np.nan, np.float32) for name in outputs}

        def read(some: Sequence[int]) -> list[tuple[np.ndarray, ...]]:
            loaded = self._load(np.array(some), outputs, block)
            return list(zip(*loaded.values(), strict=True))

        found = read_each(read, steps[held].tolist()) if len(held) else ()
        for index, rasters in zip(held, found, strict=True):
            if isinstance(rasters, UnreadableFileError):
                unreadable.add(str(rasters))
            else:
                for name, raster in zip(outputs, rasters, strict=True):
                    values[name][index] = raster
        return values

    def _load(
        self, steps: np.ndarray, outputs: Sequence[str], block: Block
    ) -> dict[str, np.ndarray]:
        if self.store:  # which opens each file once for all of the outputs
            stored = self.store.read(self.windows[steps], outputs, block)
            return {name: _with_nan(name, values) for name, values in stored.items()}
        in_a_row = (np.diff(steps) == 1).all()
        which = (slice(steps[0], steps[-1] + 1) if in_a_row else steps, *block)
        variables = self.dataset.variables
        from_amounts = "mask" in outputs and BANDS["mask"].name not in variables
        names = {"amount" if name == "mask" and from_amounts else name for name in outputs}
        parts = {name: variables[BANDS[name].name][which] for name in names}
        # Together, since a lazy prediction gives every output from one run of the model.
        if any(part.chunks for part in parts.values()):
            parts = dict(xr.Dataset(parts).compute(scheduler="synchronous").variables)  # type: ignore[arg-type]
        values = {name: part.to_numpy().astype(np.float32) for name, part in parts.items()}
        if from_amounts:
            values["mask"] = is_rain(values["amount"], self.run.model.rain_threshold_mm)
        elif "mask" in values and (values["mask"] * (1 - values["mask"]) != 0).any(
            where=~np.isnan(values["mask"])
        ):
            raise RainmapError(
                f"{self.label} cannot be used as maps: rain_mask has values other than 0, 1 and "
                "NaN. Make longer windows with `aggregate`, and resample by nearest neighbour."
            )
        return {name: values[name] for name in outputs}


class _StoredOutput(BackendArray):
    def __init__(self, store: MapStore, windows: Windows, name: str) -> None:
        self.store, self.windows, self.name = store, windows, name
        self.shape, self.dtype = (len(windows), *store.grid.shape), np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def _read(self, key: tuple) -> np.ndarray:
        steps, rows, columns = (
            np.arange(size)[at] for size, at in zip(self.shape, key, strict=True)
        )
        if not (steps.size and rows.size and columns.size):
            return np.empty(steps.shape + rows.shape + columns.shape, np.float32)
        block = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
        values = self.store.read(self.windows[steps.ravel()], [self.name], block)[self.name]
        for axis, wanted, part in ((2, columns, block[1]), (1, rows, block[0])):
            if wanted.shape != values.shape[axis : axis + 1]:
                values = values.take(wanted - part.start, axis)
        return _with_nan(self.name, values if steps.ndim else values[0])


def _with_nan(name: str, values: np.ndarray) -> np.ndarray:
    if not BANDS[name].classes:
        return values
    return np.where(values == BANDS[name].nodata, np.float32("nan"), values)


def _lazy(store: MapStore, windows: Windows, name: str) -> indexing.LazilyIndexedArray:
    return indexing.LazilyIndexedArray(_StoredOutput(store, windows, name))


def _checked(dataset: xr.Dataset) -> tuple[xr.Dataset, RunRecord, Windows]:
    """Undo what users do to a Dataset without changing its meaning, such as sorting it."""
    held = [name for name, band in BANDS.items() if band.name in dataset]
    if not {"mask", "amount"} & set(held):
        raise ValueError("it has neither rain_mask nor rain_amount")
    if "time" not in dataset.coords or dataset["time"].dtype.kind != "M":
        raise ValueError("it has no `time` of dates")
    if "time" not in dataset.dims:
        dataset = dataset.expand_dims("time")
    if not dataset.sizes["time"] or not dataset.indexes["time"].is_unique:
        raise ValueError("its times are repeated, or there are none")
    stated = RunRecord.model_validate_json(dataset.attrs[RUN]) if RUN in dataset.attrs else None
    found = CfGrid.of(dataset, BANDS[held[0]].name, stated.grid.geobox() if stated else None)
    if found.layout.roll:
        raise ValueError("its longitudes run from 0 to 360; give them from -180 to 180")
    dimensions = ("time", found.y, found.x)
    if any(set(dataset[BANDS[name].name].dims) != set(dimensions) for name in held):
        raise ValueError(f"its maps must have just the dimensions {', '.join(dimensions)}")
    flips = {found.y: found.layout.south_first, found.x: found.layout.east_first}
    dataset = dataset.isel({name: slice(None, None, -1) for name, flip in flips.items() if flip})
    if not dataset.indexes["time"].is_monotonic_increasing:
        dataset = dataset.sortby("time")
    windows, grid = _windows_of(dataset), found.layout.grid
    run = stated or _plain_run(dataset.attrs, grid, windows)
    if where := locate(grid, run.grid.geobox()):
        grid = cut(run.grid.geobox(), *where)  # exactly, which coordinates in print are not
    outputs = tuple(name for name in BANDS if name in held or name == "mask")
    changes: dict[str, object] = {
        "grid": GridRecord.of(run.grid.kind, grid),
        "window": windows.length.to_pytimedelta(),
        "offset": windows.offset.to_pytimedelta(),
        "model": run.model.model_copy(update={"outputs": outputs}),
    }
    return dataset.transpose(*dimensions, ...), run.model_copy(update=changes), windows


def _windows_of(dataset: xr.Dataset) -> Windows:
    starts = pd.DatetimeIndex(dataset.indexes["time"]).as_unit("ns")
    closest = (starts[1:] - starts[:-1]).min()
    if "time_bounds" in dataset.variables and dataset["time_bounds"].size == 2 * len(starts):
        bounds = dataset["time_bounds"].transpose(..., "bounds", missing_dims="ignore")
        lengths = np.unique(np.diff(bounds.to_numpy().reshape(-1, 2)))
        if len(lengths) > 1:
            raise ValueError("its steps differ in length, as dekads do; give windows or days")
        length = pd.Timedelta(lengths[0])
    elif "window" in dataset.attrs:
        length = parse_window(dataset.attrs["window"])
        if closest > length:  # as after `resample`, which keeps attributes and drops bounds
            raise ValueError(
                f"its windows were of {format_duration(length)}, but its steps are "
                f"{format_duration(closest)} or more and it has no time_bounds. Keep those, or "
                "make longer windows with `aggregate`"
            )
    elif len(starts) > 1:
        length = closest
    else:
        raise ValueError("it has one step and no time_bounds, so its window is unknown")
    if length <= pd.Timedelta(0) or DAY % length or ((starts - starts[0]) % length).any():
        raise ValueError("its windows must be of one length that divides a day, and not overlap")
    return Windows(starts, length)


def _plain_run(attributes: Mapping[str, Any], grid: GeoBox, windows: Windows) -> RunRecord:
    """For maps that were opened from the NetCDF files alone, or that another program made."""
    bounds = geographic_bounds(grid)
    model = ModelRecord(
        name=str(attributes.get("model", "maps")),
        digest=str(attributes.get("model_digest", "unknown")),
        arch="unknown",
        outputs=(),
        rain_threshold_mm=float(attributes.get("rain_threshold_mm", RAIN_THRESHOLD_MM)),
        decision_threshold=None,
    )
    return RunRecord(
        model=model,
        region=RegionRecord(name=format_bounds(bounds), bounds=bounds),
        grid=GridRecord.of("latlon" if grid.crs and grid.crs.geographic else "native", grid),
        window=windows.length,
        formats=(),
        sensors=(),
        simulated=str(attributes.get("simulated")).lower() == "true",
    )
