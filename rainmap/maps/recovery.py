"""Finding what a power cut or a kill has damaged in a folder, and mending it from what survives."""

import datetime as dt
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import rasterio
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.cf import CfGrid
from rainmap.core.errors import UnreadableFileError
from rainmap.core.files import remove
from rainmap.core.grid import locate
from rainmap.core.hdf5 import HDF5_LOCK
from rainmap.core.rain import NODATA
from rainmap.core.regions import named_regions
from rainmap.core.windows import parse_time, parse_window
from rainmap.maps.bands import BANDS, INTERPOLATED_IMAGES, VALID_FRACTION
from rainmap.maps.records import RECORDS_TAG, DayRecord, RunRecord, WindowRecord
from rainmap.maps.staging import Stage, WindowMap
from rainmap.maps.store import (
    NETCDF_NAME,
    FolderPaths,
    MapStore,
    Rasters,
    Records,
    day_in,
    file_sizes,
    month_of,
)

FILES_LOST = "its files were lost"

_RECENT_MONTHS = 3  # by when they were written: a power cut harms only the latest writes
_SOME_PIXELS = 1e-12  # a valid fraction that is unknown
_UNREADABLE = (OSError, RuntimeError, KeyError, IndexError, ValueError, UnreadableFileError)


@dataclass(frozen=True)
class Witness:
    """What a raster says of the run that made it."""

    tags: dict[str, Any]
    grid: Callable[[GeoBox], GeoBox]  # given another, for the step of an axis of one pixel

    @property
    def window(self) -> dt.timedelta:
        return parse_window(self.tags["window"])

    def differences(self, wanted: RunRecord) -> list[str]:
        """As `RunRecord.differences`, for a folder that has lost its `run.json`."""
        tags = wanted.tags
        keys = ("model_digest", "window", "simulated")
        found = [
            f"its {key.replace('_', ' ')} is {self.tags[key]}, not {tags[key]}"
            for key in keys
            if self.tags[key] != tags[key]
        ]
        if not self.has_area_of(wanted):
            found.append(
                f"its region and grid are those of {self._region}, not {wanted.region.name}"
            )
        return found

    def has_area_of(self, other: RunRecord) -> bool:
        is_box = self._region in named_regions() or re.fullmatch(r"[-\d.,e]+", self._region)
        if self._region != other.region.name and (other.region.outline_digest or not is_box):
            return False
        grid = other.grid.geobox()
        return locate(self.grid(grid), grid) == (slice(0, grid.height), slice(0, grid.width))

    @property
    def _region(self) -> str:
        return self.tags["title"].partition(" maps of ")[2]


def find_witness(paths: FolderPaths) -> Witness | None:
    """The first raster that can be read, if any can."""
    for path in paths.map_files():
        with suppress(*_UNREADABLE):
            if path.suffix in (".tif", ".nc"):
                tags, grid = _describe(path)
                keys = ("title", "model", "model_digest", "window", "simulated")
                return Witness({key: tags[key] for key in keys}, grid)
    return None


def _describe(path: Path) -> tuple[dict[str, Any], Callable[[GeoBox], GeoBox]]:
    if path.suffix == ".tif":
        with rasterio.open(path) as raster:
            grid = GeoBox(raster.shape, raster.transform, raster.crs.to_wkt())
            return raster.tags(), lambda like: grid
    # Not every GDAL reads NetCDF, and none places a single row.
    with HDF5_LOCK, xr.open_dataset(path, engine="netcdf4", lock=False) as file:
        first = file.isel(time=0).load()
    return first.attrs, lambda like: CfGrid.of(first, BANDS["mask"].name, like).layout.grid


def months_to_check(paths: FolderPaths, wanted: Iterable[dt.datetime]) -> list[dt.datetime]:
    """Where damage is likely. Looking at every file of ten years would slow every run.

    Those are the months of the run, the unfinished ones, the last to be written, and any with an
    empty day record or NetCDF file.
    """
    netcdf = file_sizes(paths.root / "netcdf", NETCDF_NAME)
    empty = {month_of(day_in(name)) for name, size in netcdf.items() if not size}
    months = paths.all_months()
    written = {}
    for month in months:
        sizes = file_sizes(paths.month_record(month).parent, r"(month|\d{8})\.json")
        if "month.json" in sizes and all(sizes.values()):
            written[month] = paths.month_record(month).stat().st_mtime_ns
    recent = sorted(written, key=lambda month: (written[month], month))[-_RECENT_MONTHS:]
    chosen = {*map(month_of, wanted), *empty, *recent}
    return sorted(month for month in months if month in chosen or month not in written)


def damaged_days(
    store: MapStore, month: dt.datetime, wanted: set[dt.datetime]
) -> Iterator[dt.datetime]:
    """Days whose rasters and record disagree. A `wanted` day must also have every format."""
    sizes = store.paths.raster_sizes(month)
    with_rasters = {day_in(link) for link in sizes if not link.endswith(".qml")}
    for day in sorted({*store.paths.days(month), *with_rasters}):
        try:
            record = store.paths.read_day(day)
        except UnreadableFileError:
            record = None
        if record is None or not _is_whole(store, record, sizes, every_format=day in wanted):
            yield day


def _is_whole(
    store: MapStore, day: DayRecord, sizes: dict[str, int], *, every_format: bool
) -> bool:
    for link in {link for record in day.windows for link in store.links(record)}:
        if link not in sizes:
            if every_format or link in day.sizes:
                return False
            continue
        if not sizes[link] or sizes[link] != day.sizes.get(link, sizes[link]):
            return False
        if sizes.get(link.replace(".tif", ".qml")) == 0:
            return False
    return True


def has_empty_index(paths: FolderPaths, month: dt.datetime) -> bool:
    project = paths.month_project(month)
    catalogue = file_sizes(paths.month_catalog(month).parent, r".*\.json")
    return not all(catalogue.values()) or (project.exists() and not project.stat().st_size)


def mapped_windows(paths: FolderPaths, window: dt.timedelta) -> Iterator[WindowRecord]:
    """Every window that has a raster, in order, whatever has become of the records."""
    for month in paths.all_months():
        for day in sorted({day_in(link) for link in paths.raster_sizes(month)}):
            records: Records = {}
            with suppress(UnreadableFileError):
                records = paths.records(day)
            if not records:
                records = {
                    start: WindowRecord(start=start, valid_fraction=_SOME_PIXELS)
                    for start in paths.geotiff_starts(day)
                }
                with suppress(*_UNREADABLE):
                    records |= _netcdf_records(paths, window, day, {})
            yield from (records[start] for start in sorted(records) if records[start].is_mapped)


def repair_day(stage: Stage, day: dt.datetime) -> int:
    """Write a day again from the rasters that can be read. Gives the number of maps lost."""
    store = stage.store
    recorded: Records = {}
    with suppress(UnreadableFileError):
        recorded = store.records(day)
    staged = [stage.put(window) for window in survivors(store, day, recorded)]
    found = {one.record.start for one in staged}
    lost = {start for start, record in recorded.items() if record.is_mapped} - found
    # With no fingerprint, these are mapped again as soon as there is imagery for them.
    for start in lost.union(store.paths.geotiff_starts(day) if staged else []) - found:
        staged.append(stage.put(WindowMap(WindowRecord(start=start, problem=FILES_LOST))))
    if not staged:
        remove([store.paths.day_record(day), *store.paths.map_files(day)], store.paths.root)
        return 0
    stage.commit(day, staged, recorded)
    return len(lost)


def survivors(store: MapStore, day: dt.datetime, recorded: Records) -> Iterator[WindowMap]:
    """Each window that a raster still holds, with the record that goes with those pixels."""
    in_netcdf: Records = {}
    with suppress(*_UNREADABLE):
        in_netcdf = _netcdf_records(store.paths, store.run.window, day, recorded)
    for start in sorted({*in_netcdf, *store.paths.geotiff_starts(day)}):
        record = in_netcdf.get(start)
        if record and not record.is_mapped:
            yield WindowMap(record)
            continue
        rasters = store.salvage(start, "netcdf") if record else None
        if not (record and rasters):
            if not (rasters := store.salvage(start, "geotiff")):
                continue
            record = _geotiff_record(store, start, rasters, recorded.get(start))
        same = start in recorded and _is_same_map(recorded[start], record)
        yield WindowMap(recorded[start] if same else record, rasters)


def _is_same_map(one: WindowRecord, other: WindowRecord) -> bool:
    return (one.fingerprint, one.valid_fraction) == (other.fingerprint, other.valid_fraction)


def _netcdf_records(
    paths: FolderPaths, window: dt.timedelta, day: dt.datetime, recorded: Records
) -> Records:
    with HDF5_LOCK, netCDF4.Dataset(paths.netcdf(day)) as file:
        if RECORDS_TAG in file.ncattrs():
            windows = DayRecord.model_validate_json(file.getncattr(RECORDS_TAG)).windows
            return {record.start: record for record in windows}
        shares, filled = (file[b.name][:].filled(0) for b in (VALID_FRACTION, INTERPOLATED_IMAGES))
    # The first release's files count the interpolated images, but give no time for them.
    records = {}
    for step in np.flatnonzero(shares).tolist():
        start = day + step * window
        records[start] = recorded.get(start) or WindowRecord(
            start=start,
            valid_fraction=float(shares[step]),
            interpolated_images=[start] * int(filled[step]),
        )
    return records


def _geotiff_record(
    store: MapStore, start: dt.datetime, rasters: Rasters, recorded: WindowRecord | None
) -> WindowRecord:
    tags = []
    for name in store.outputs:
        with rasterio.open(store.paths.geotiff(name, start, store.window)) as raster:
            tags.append(raster.tags())
    if RECORDS_TAG in tags[0]:
        record = DayRecord.model_validate_json(tags[0][RECORDS_TAG]).windows[0]
        if all(one.get(RECORDS_TAG) == tags[0][RECORDS_TAG] for one in tags):
            return record
        return record.model_copy(update={"fingerprint": None})  # a kill left files of two runs
    times = tags[0].get("interpolated_images", "none").removeprefix("none").split()
    return recorded or WindowRecord(
        start=start,
        sensor=tags[0].get("sensor", ""),
        valid_fraction=float(np.mean(rasters["mask"] != NODATA)),
        interpolated_images=[parse_time(time).to_pydatetime() for time in times],
    )
