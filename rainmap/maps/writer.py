"""One run's hold on an output folder: its lock, its identity and `run.json`."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.files import (
    remove,
    remove_partial_files,
    sole_writer,
    write_if_changed,
    write_whole,
)
from rainmap.core.text import format_time
from rainmap.core.windows import DAY, Period, Windows
from rainmap.maps.bands import BANDS, INTERPOLATED_IMAGES, VALID_FRACTION
from rainmap.maps.index import open_month, remove_index, update_index
from rainmap.maps.rasters import Put, netcdf_writer, write_cog
from rainmap.maps.records import DayRecord, RunRecord, WindowRecord
from rainmap.maps.store import FolderPaths, Inventory, MapStore


@dataclass(frozen=True, eq=False)
class WindowMap:
    record: WindowRecord
    rasters: dict[str, np.ndarray] = field(default_factory=dict)  # none if no pixel is valid


class DayWriter:
    """Takes windows one at a time, so that a day of any size fits in memory."""

    def __init__(self, store: MapStore, day: pd.Timestamp) -> None:
        self._store = store
        self._day = day
        self._files = ExitStack()
        self._put: Put | None = None

    def write(self, maps: Iterable[WindowMap]) -> dict[dt.datetime, WindowRecord]:
        """Give the day's records as they then stand."""
        earlier = self._store.records(self._day)
        records: dict[dt.datetime, WindowRecord] = {}
        with self._files, rasterio.Env():  # or GDAL is set up afresh for each file
            for new in maps:
                old = earlier.get(new.record.start)
                # Raw files get deleted. A map is never traded for one made from fewer of them.
                if old and old.is_mapped and old.images_found > new.record.images_found:
                    new = self._existing(old) or new
                self._add(new, is_new=new.record is not old)
                records[new.record.start] = new.record
            for start, old in earlier.items():
                if start not in records and (kept := self._existing(old)):
                    self._add(kept, is_new=False)
                    records[start] = old
        self._commit(records)
        return records

    def _existing(self, record: WindowRecord) -> WindowMap | None:
        if not record.is_mapped:
            return WindowMap(record)
        rasters = self._store.salvage(record.start)
        return WindowMap(record, rasters) if rasters else None

    def _add(self, window: WindowMap, *, is_new: bool) -> None:
        store, record = self._store, window.record
        for name in store.outputs if "geotiff" in store.run.formats else ():
            path = store.paths.geotiff(name, record.start, store.window)
            if not record.is_mapped:
                path.unlink(missing_ok=True)
                path.with_suffix(".qml").unlink(missing_ok=True)
            elif is_new or not path.exists():
                write_cog(path, window.rasters[name], store.grid, BANDS[name], self._tags(record))
        if record.is_mapped and "netcdf" in store.run.formats:
            self._put = self._put or self._open_netcdf()
            step = (record.start - self._day) // store.window
            for name, values in window.rasters.items():
                self._put(BANDS[name].name, values, step)
            self._put(VALID_FRACTION.name, record.valid_fraction, step)
            self._put(INTERPOLATED_IMAGES.name, len(record.interpolated_images), step)

    def _tags(self, record: WindowRecord) -> dict[str, str]:
        return self._store.run.tags | {
            "start": format_time(record.start),
            "end": format_time(record.start + self._store.window),
            "sensor": record.sensor,
            "interpolated_images": " ".join(map(format_time, record.interpolated_images)) or "none",
        }

    def _open_netcdf(self) -> Put:
        store = self._store
        windows = Windows.touching(Period(self._day, self._day + DAY), store.window)
        return self._files.enter_context(
            netcdf_writer(
                store.paths.netcdf(self._day),
                store.grid,
                [BANDS[name] for name in store.outputs],
                store.run.tags,
                pd.IntervalIndex.from_arrays(windows.starts, windows.ends, closed="left"),
                series=(VALID_FRACTION, INTERPOLATED_IMAGES),
            )
        )

    def _commit(self, records: dict[dt.datetime, WindowRecord]) -> None:
        paths = self._store.paths
        if any(record.is_mapped for record in records.values()):
            day = DayRecord(windows=[records[start] for start in sorted(records)])
            write_whole(paths.day_record(self._day), day.model_dump_json(indent=1))
        else:
            paths.netcdf(self._day).unlink(missing_ok=True)
            paths.day_record(self._day).unlink(missing_ok=True)


def existing_store(folder: Path, *, overwrite: bool) -> MapStore | None:
    """The maps that a folder already holds, if any."""
    if folder.exists() and not folder.is_dir():
        raise RainmapError(f"{folder} is a file. Give a folder for the maps.")
    try:
        return MapStore(folder) if FolderPaths(folder).run.exists() else None
    except UnreadableFileError:
        if overwrite:
            return None
        raise


class FolderWriter:
    """Changes nothing until the first valid map comes, so a run that fails costs nothing."""

    def __init__(
        self, folder: Path, wanted: RunRecord, save_model: Callable[[Path], None], overwrite: bool
    ) -> None:
        old = existing_store(folder, overwrite=overwrite)
        differences = old.run.differences(wanted) if old else []
        if not old and next(FolderPaths(folder).map_files(), None):
            differences = ["it has no run.json to say how they were made"]
        if differences and not overwrite:
            raise RainmapError(
                f"{folder} holds other maps: {'; '.join(differences)}. "
                "Choose another folder, or add --overwrite to replace them all."
            )
        self._continues = bool(old and not differences)
        self._redo = overwrite
        self._save_model = save_model
        self._begun = False
        self._open_month: dt.datetime | None = None
        self._inventories: dict[dt.datetime, Inventory] = {}  # of the last month asked about
        self.store = MapStore(
            folder, _merged(old.run, wanted) if old and not differences else wanted
        )

    def records(self, day: pd.Timestamp) -> dict[dt.datetime, WindowRecord]:
        return self.store.records(day) if self._continues or self._begun else {}

    def is_current(self, record: WindowRecord | None, fingerprint: str) -> bool:
        """Whether a window was made from the images that there are now, and is still whole."""
        if self._redo or record is None:
            return False
        return record.fingerprint == fingerprint and self.has_all_files(record)

    def has_all_files(self, record: WindowRecord) -> bool:
        """Quick if asked in order of time."""
        month = _month_of(record.start)
        if month not in self._inventories:
            self._inventories = {month: Inventory(self.store, month)}
        return self._inventories[month].is_whole(record)

    def write_day(
        self, day: pd.Timestamp, maps: Iterator[WindowMap]
    ) -> dict[dt.datetime, WindowRecord]:
        """Give the day's records as they then stand."""
        held: list[WindowMap] = []
        if not self._begun:
            for window in maps:
                held.append(window)
                if window.record.is_mapped or self._continues:
                    break
            else:
                return {window.record.start: window.record for window in held}
            self._begin()
        if self._open_month != _month_of(day):
            if self._open_month:
                self.finish()  # so that a long run can be watched as it grows
            self._open_month = _month_of(day)
            open_month(self.store, day)
        self._inventories = {}
        return DayWriter(self.store, day).write(chain(_draining(held), maps))

    def finish(self) -> None:
        """Bring `run.json`, the catalogue and the projects up to date with the maps."""
        if self._begun or self._continues:
            self._open_month = None
            coverage = update_index(self.store)
            self.store.run = self.store.run.model_copy(update={"coverage": coverage})
            self._write_run()

    def _begin(self) -> None:
        paths = self.store.paths
        if not self._continues:
            remove_index(self.store)
            remove(paths.map_files(), paths.root)
        if not self._continues or not paths.model.exists():
            self._save_model(paths.model)
        self._write_run()
        self._begun = True

    def _write_run(self) -> None:
        write_if_changed(self.store.paths.run, self.store.run.model_dump_json(indent=1).encode())


@contextmanager
def writing(
    folder: Path, wanted: RunRecord, save_model: Callable[[Path], None], *, overwrite: bool
) -> Iterator[FolderWriter]:
    FolderWriter(folder, wanted, save_model, overwrite)  # refuse before touching the folder
    with sole_writer(FolderPaths(folder).lock, folder):
        _clear_killed_run(FolderPaths(folder))
        writer = FolderWriter(folder, wanted, save_model, overwrite)
        try:
            yield writer
        except BaseException:
            with suppress(OSError, RainmapError):  # a full disk must not hide the first error
                writer.finish()
            raise
        writer.finish()


def _merged(old: RunRecord, new: RunRecord) -> RunRecord:
    """A format, once in a folder, is kept up to date, or its files would go stale unseen."""
    position = old.satellite_longitude
    return old.model_copy(
        update={
            "rainmap_version": new.rainmap_version,
            "formats": tuple(sorted({*old.formats, *new.formats})),
            "sensors": tuple(sorted({*old.sensors, *new.sensors})),
            "satellite_longitude": new.satellite_longitude if position is None else position,
        }
    )


def _draining(held: list[WindowMap]) -> Iterator[WindowMap]:
    """Let go of each map once it is passed on."""
    while held:
        yield held.pop(0)


def _month_of(time: dt.datetime) -> dt.datetime:
    return dt.datetime(time.year, time.month, 1)


def _clear_killed_run(paths: FolderPaths) -> None:
    """Look only where one can have left something: an archive is too large to search."""
    unfinished = [month for month in paths.months() if not paths.month_record(month).exists()]
    for folder in chain(paths.top_folders(), *map(paths.month_folders, unfinished)):
        remove_partial_files(folder, recursive=False)
