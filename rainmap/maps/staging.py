"""A worker's part in writing a folder: staging each window's files, and committing a day."""

import datetime as dt
import pickle
import shutil
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from rainmap.core.files import force_to_disk, write_if_changed, write_whole
from rainmap.core.folders import move_in
from rainmap.core.rain import NODATA
from rainmap.core.text import format_time
from rainmap.core.windows import DAY, Period, Windows
from rainmap.maps.bands import BANDS, INTERPOLATED_IMAGES, VALID_FRACTION, style_file
from rainmap.maps.cog import encode_cog
from rainmap.maps.netcdf import Deflated, deflated, netcdf_writer
from rainmap.maps.records import RECORDS_TAG, DayRecord, WindowRecord
from rainmap.maps.store import MapStore, Rasters, Records, geotiff_links, netcdf_link


@dataclass(frozen=True, eq=False)
class WindowMap:
    record: WindowRecord
    rasters: Rasters = field(default_factory=dict)  # none if no pixel is valid
    unreadable: frozenset[str] = frozenset()
    cause: str | None = None  # a sentence on why there is no map, beyond the record's few words
    # Whether an earlier map was made from the images that have now been screened out.
    discredits: Callable[[WindowRecord, Rasters], bool] = lambda record, rasters: False


@dataclass(frozen=True)
class Staged:
    """All that comes back from a worker about a window."""

    record: WindowRecord
    state: Literal["new", "reused", "kept"]  # kept: the new map was poorer than the folder's
    unreadable: frozenset[str] = frozenset()
    cause: str | None = None
    screened: Mapping[dt.datetime, str] = field(default_factory=dict)  # beside a map that was kept


@dataclass(frozen=True)
class Stage:
    """Workers share it through the file system, so that no pixel travels to the client."""

    store: MapStore
    folder: Path
    continues: bool  # whether the maps that the folder had are of this run's kind

    def earlier(self, start: dt.datetime) -> WindowRecord | None:
        return self.store.records(start).get(start) if self.continues else None

    @property
    def running(self) -> Path:
        """Work is abandoned, on any machine, once this file has gone."""
        return self.folder.with_name("running")

    def check_running(self) -> None:
        if not self.running.exists():
            raise CancelledError

    def add(self, new: WindowMap) -> Staged:
        """Stage a window's files, unless the folder has a better map."""
        old = self.earlier(new.record.start)
        rasters = self.store.salvage(old.start) if old and old.is_mapped else None
        if old and rasters and not new.discredits(old, rasters):
            if _quality(new.record) < _quality(old):
                return Staged(old, "kept", new.unreadable, screened=new.record.screened_images)
            new = _completed(new, old, rasters)
        return self.put(new)

    def put(self, new: WindowMap) -> Staged:
        store, record = self.store, new.record
        self.check_running()
        (folder := self._day_folder(record.start)).mkdir(exist_ok=True)
        if record.is_mapped and "geotiff" in store.run.formats:
            links, tags = geotiff_links(record.start, store.window), self._tags(record)
            for name in store.outputs:
                (path := folder / links[name]).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(encode_cog(new.rasters[name], store.grid, BANDS[name], tags))
                force_to_disk(path)  # now, while other workers have work to do
        if record.is_mapped and "netcdf" in store.run.formats:
            self._chunks_path(record.start).write_bytes(pickle.dumps(_chunks(new.rasters)))
        return Staged(record, "new", new.unreadable, new.cause)

    def commit(self, day: dt.datetime, staged: Iterable[Staged], earlier: Records) -> None:
        """Put a day's files in place, and then the record that vouches for them.

        It can be run again, as a cluster does when a worker dies in the middle of it.
        """
        self.check_running()
        store, folder = self.store, self._day_folder(day)
        new = {one.record.start: one.record for one in staged if one.state == "new"}
        records = dict(sorted((earlier | {s.record.start: s.record for s in staged}).items()))
        if new and not folder.exists():
            return
        if new:
            records = self._move_in(day, records, new)
            self.check_running()  # or what seemed to be moved already may have been cleared away
        if any(record.is_worth_keeping for record in records.values()):
            sizes = {
                link: path.stat().st_size
                for record in records.values()
                for link in store.links(record)
                if (path := store.paths.root / link).exists()
            }
            content = DayRecord(windows=list(records.values()), sizes=sizes)
            write_whole(store.paths.day_record(day), content.model_dump_json(indent=1))
        else:
            store.paths.day_record(day).unlink(missing_ok=True)
        if new:
            shutil.rmtree(folder.rename(folder.with_suffix(".done")))

    def _move_in(self, day: dt.datetime, records: Records, new: Records) -> Records:
        """The NetCDF file goes first, so that after a kill it has the latest maps."""
        store, folder, root = self.store, self._day_folder(day), self.store.paths.root
        links = []
        if "netcdf" in store.run.formats:
            records = self._write_netcdf(day, records, new)
            if any(record.is_mapped for record in records.values()):
                links.append(netcdf_link(day))
            else:
                store.paths.netcdf(day).unlink(missing_ok=True)
        geotiffs = [
            (geotiff_links(start, store.window)[name], BANDS[name], record.is_mapped)
            for start, record in new.items()
            for name in store.outputs
            if "geotiff" in store.run.formats
        ]
        move_in(folder, root, links + [link for link, *_ in geotiffs if (folder / link).exists()])
        for link, band, is_mapped in geotiffs:
            style = (root / link).with_suffix(".qml")
            if is_mapped:
                write_if_changed(style, style_file(band).encode())
            else:
                (root / link).unlink(missing_ok=True)
                style.unlink(missing_ok=True)
        return records

    def _write_netcdf(self, day: dt.datetime, records: Records, new: Records) -> Records:
        """A window at a time, so that a day of any size fits in memory.

        Gives the records without those of earlier maps that can no longer be read.
        """
        store, first = self.store, pd.Timestamp(day) + self.store.run.offset
        carried = [s for s, record in records.items() if record.is_mapped and s not in new]
        for start in carried:
            if rasters := store.salvage(start):
                self._chunks_path(start).write_bytes(pickle.dumps(_chunks(rasters)))
            else:
                records = {key: record for key, record in records.items() if key != start}
        windows = Windows.touching(Period(first, first + DAY), store.window, store.run.offset)
        with netcdf_writer(
            self._day_folder(day) / netcdf_link(day),
            store.grid,
            [BANDS[name] for name in store.outputs],
            store.run.tags | _records_tag(records.values()),
            pd.IntervalIndex.from_arrays(windows.starts, windows.ends, closed="left"),
            series=(VALID_FRACTION, INTERPOLATED_IMAGES),
        ) as put:
            for record in (record for record in records.values() if record.is_mapped):
                step = (record.start - day) // store.window
                for name, chunks in pickle.loads(self._chunks_path(record.start).read_bytes()):
                    put(name, chunks, step)
                put(VALID_FRACTION.name, record.valid_fraction, step)
                put(INTERPOLATED_IMAGES.name, len(record.interpolated_images), step)
        return records

    def _tags(self, record: WindowRecord) -> dict[str, str]:
        described = {
            "start": format_time(record.start),
            "end": format_time(record.start + self.store.window),
            "sensor": record.sensor,
            "interpolated_images": " ".join(map(format_time, record.interpolated_images)) or "none",
        }
        return self.store.run.tags | described | _records_tag([record])

    def _day_folder(self, time: dt.datetime) -> Path:
        return self.folder / f"{time:%Y%m%d}"

    def _chunks_path(self, start: dt.datetime) -> Path:
        return self._day_folder(start) / f"{start:%H%M}.chunks"


def _chunks(rasters: Rasters) -> list[tuple[str, Deflated]]:
    return [(BANDS[name].name, deflated(values, BANDS[name])) for name, values in rasters.items()]


def _records_tag(records: Iterable[WindowRecord]) -> dict[str, str]:
    """Each raster carries its own records, from which a lost day record is made again."""
    brief = [record.model_copy(update={"left_out": ""}) for record in records]
    return {RECORDS_TAG: DayRecord(windows=brief).model_dump_json(exclude_defaults=True)}


def _quality(record: WindowRecord) -> tuple[float, float, int]:
    """More pixels are better, then more images, then fewer that needed repair."""
    return round(record.valid_fraction, 9), record.images_found, -len(record.repaired_images)


def _completed(new: WindowMap, old: WindowRecord, rasters: Rasters) -> WindowMap:
    """A map with more pixels than the earlier one may still lack some that it had."""
    valid = new.rasters["mask"] != NODATA
    lost = ~valid & (rasters["mask"] != NODATA)
    if not lost.any():
        return new
    share = min(new.record.valid_fraction * (valid | lost).sum() / valid.sum(), 1)
    is_whole = np.isclose(share, 1, rtol=0, atol=1e-9)
    changes = {
        "valid_fraction": 1.0 if is_whole else float(share),
        "problem": None if is_whole else new.record.problem,
        "interpolated_images": sorted({*new.record.interpolated_images, *old.interpolated_images}),
        "repaired_images": sorted({*new.record.repaired_images, *old.repaired_images}),
    }
    joined = {name: np.where(lost, rasters[name], values) for name, values in new.rasters.items()}
    return replace(new, record=new.record.model_copy(update=changes), rasters=joined)
