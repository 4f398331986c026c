"""Reading an output folder."""

import datetime as dt
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar

import h5py
import numpy as np
import pandas as pd
import rasterio
from odc.geo.geobox import GeoBox
from pydantic import ValidationError
from rasterio.windows import Window

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.files import PathLike
from rainmap.core.hdf5 import HDF5_LOCK, fetch_block
from rainmap.core.rain import NODATA
from rainmap.core.windows import DAY, Period, Windows, format_duration
from rainmap.maps.bands import BANDS
from rainmap.maps.records import FORMAT_VERSION, DayRecord, Format, RunRecord, WindowRecord

_WINDOW = r"\d{8}T\d{4}Z_\d+(min|h|d)"
_DAY_RECORD = r"\d{8}\.json"
_STAC_ITEM = rf"{_WINDOW}\.json"
_GEOTIFF = rf"({'|'.join(BANDS)})_{_WINDOW}"
NETCDF_NAME = r"rainmap_\d{8}\.nc"

Block = tuple[slice, slice]  # rows and columns of the folder's grid
Rasters = dict[str, np.ndarray]  # by output, each with its band's nodata
Records = dict[dt.datetime, WindowRecord]  # by start


@dataclass(frozen=True)
class FolderPaths:
    """A month is given as any time within it."""

    LOCK: ClassVar[str] = "records/lock"

    root: Path

    @property
    def run(self) -> Path:
        return self.root / "run.json"

    @property
    def model(self) -> Path:
        return self.root / "records" / "model.safetensors"

    @property
    def project(self) -> Path:
        return self.root / "rainmap.qgs"

    @property
    def catalog(self) -> Path:
        return self.root / "stac" / "catalog.json"

    @property
    def collection(self) -> Path:
        return self.root / "stac" / "collection.json"

    def month_record(self, month: dt.datetime) -> Path:
        return self.root / f"records/{month:%Y/%m}/month.json"

    def month_project(self, month: dt.datetime) -> Path:
        return self.root / f"qgis/rainmap_{month:%Y%m}.qgs"

    def month_catalog(self, month: dt.datetime) -> Path:
        return self.root / f"stac/{month:%Y/%m}/catalog.json"

    def top_folders(self) -> list[Path]:
        return [self.root / name for name in (".", "netcdf", "qgis", "stac", "records")]

    def month_folders(self, month: dt.datetime) -> list[Path]:
        return [self.root / f"{kind}/{month:%Y/%m}" for kind in ("geotiff", "stac", "records")]

    def day_record(self, day: dt.datetime) -> Path:
        return self.root / f"records/{day:%Y/%m/%Y%m%d}.json"

    def netcdf(self, day: dt.datetime) -> Path:
        return self.root / netcdf_link(day)

    def geotiff(self, output: str, start: dt.datetime, length: dt.timedelta) -> Path:
        return self.root / geotiff_links(start, length)[output]

    def months(self, kind: str = "records") -> list[dt.datetime]:
        """The months that have a folder, in order. It may be empty."""
        return [
            dt.datetime(int(year), int(month), 1)
            for year in _names(self.root / kind, r"[12]\d{3}")
            for month in _names(self.root / kind / year, r"0[1-9]|1[0-2]")
        ]

    def days(self, month: dt.datetime) -> list[dt.datetime]:
        """The days that have a record, in order."""
        names = _names(self.month_record(month).parent, _DAY_RECORD)
        return [dt.datetime.fromisoformat(name.removesuffix(".json")) for name in names]

    def all_months(self) -> list[dt.datetime]:
        """The months that have a record or a raster."""
        netcdf = {name[:-5] + "01" for name in _names(self.root / "netcdf", NETCDF_NAME)}
        return sorted({*self.months(), *self.months("geotiff"), *map(day_in, netcdf)})

    def read_day(self, day: dt.datetime) -> DayRecord | None:
        path = self.day_record(day)
        try:
            return DayRecord.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise UnreadableFileError(path, f"it is damaged. {_MEND}") from error

    def records(self, day: dt.datetime) -> Records:
        """What is known of each window of a day."""
        found = self.read_day(day)
        return {record.start: record for record in found.windows} if found else {}

    def raster_sizes(self, month: dt.datetime) -> dict[str, int]:
        """By link, for a month's rasters and their styles."""
        folder = f"geotiff/{month:%Y/%m}"
        geotiffs = file_sizes(self.root / folder, rf"{_GEOTIFF}\.(tif|qml)")
        sizes = {f"{folder}/{name}": size for name, size in geotiffs.items()}
        for day in range(1, 32):
            with suppress(OSError):
                link = f"netcdf/rainmap_{month:%Y%m}{day:02}.nc"
                sizes[link] = os.stat(f"{self.root}/{link}").st_size  # noqa: PTH116
        return sizes

    def geotiff_starts(self, day: dt.datetime) -> set[dt.datetime]:
        names = (path.name for path in self.map_files(day) if path.suffix == ".tif")
        return {dt.datetime.strptime(name.split("_")[1], "%Y%m%dT%H%MZ") for name in names}

    def stac_items(self, month: dt.datetime) -> list[Path]:
        return _files(self.month_catalog(month).parent, _STAC_ITEM)

    def projects(self) -> list[Path]:
        return [self.project, *_files(self.root / "qgis", r"rainmap_\d{6}\.qgs")]

    def index_files(self) -> Iterator[Path]:
        """The catalogue and the records, each before the files that it speaks of."""
        yield from (self.catalog, self.collection)
        for month in self.months("stac"):
            yield self.month_catalog(month)
            yield from self.stac_items(month)
        for month in self.months():
            yield self.month_record(month)
            yield from map(self.day_record, self.days(month))

    def map_files(self, day: dt.datetime | None = None) -> Iterator[Path]:
        """Every raster that has one of rainmap's names, with its style and a GIS's statistics."""
        dated = f"(?=[a-z]+_{day:%Y%m%d})" if day else ""
        yield from _files(self.root / "netcdf", rf"{dated}{NETCDF_NAME}(\.aux\.xml)?")
        for month in [day] if day else self.months("geotiff"):
            folder = self.root / f"geotiff/{month:%Y/%m}"
            yield from _files(folder, rf"{dated}{_GEOTIFF}\.(tif|qml|tif\.aux\.xml)")


# A link is a path within the folder, as text: indexes hold too many to make a Path of each.
def netcdf_link(day: dt.datetime) -> str:
    return f"netcdf/rainmap_{day:%Y%m%d}.nc"


def geotiff_links(start: dt.datetime, length: dt.timedelta) -> dict[str, str]:
    window = window_name(start, length)
    return {name: f"geotiff/{window[:4]}/{window[4:6]}/{name}_{window}.tif" for name in BANDS}


def window_name(start: dt.datetime, length: dt.timedelta) -> str:
    return f"{start:%Y%m%dT%H%MZ}_{_duration(length)}"


_duration = lru_cache(format_duration)


def day_in(link: str) -> dt.datetime:
    """The day of a raster, from its name."""
    return dt.datetime.fromisoformat(link.partition("_")[2][:8])


def day_of(time: dt.datetime) -> dt.datetime:
    return dt.datetime(time.year, time.month, time.day)


def month_of(time: dt.datetime) -> dt.datetime:
    return dt.datetime(time.year, time.month, 1)


def file_sizes(folder: Path, pattern: str) -> dict[str, int]:
    return {name: os.stat(f"{folder}/{name}").st_size for name in _names(folder, pattern)}  # noqa: PTH116


def _files(folder: Path, pattern: str) -> list[Path]:
    return [folder / name for name in _names(folder, pattern)]


def _names(folder: Path, pattern: str) -> list[str]:
    try:
        return sorted(filter(re.compile(pattern).fullmatch, os.listdir(folder)))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


class MapStore:
    """The maps in a folder, in whichever format it holds."""

    def __init__(self, folder: PathLike, run: RunRecord | None = None) -> None:
        self.paths = FolderPaths(Path(folder).expanduser())
        self.run = run or _read_run(self.paths.run)
        self.window = pd.Timedelta(self.run.window)
        self._seen: tuple[int, ...] = ()  # the state of `run.json` when it last matched

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.run.model.outputs

    @cached_property
    def grid(self) -> GeoBox:
        return self.run.grid.geobox()

    @property
    def period(self) -> Period:
        """From the start of the first mapped window to the end of the last."""
        months = self.paths.months()
        first = next(self._mapped_starts(months, 1), None)
        if first is None:
            raise RainmapError(f"{self.paths.root} holds no maps. Run `predict` again.")
        last = next(self._mapped_starts(months, -1))
        return Period(pd.Timestamp(first), pd.Timestamp(last) + self.window)

    @property
    def whole(self) -> Block:
        return slice(0, self.grid.height), slice(0, self.grid.width)

    @property
    def map_bytes(self) -> int:
        """What one window takes in memory while it is written."""
        return 6 * len(self.outputs) * self.grid.height * self.grid.width

    def _mapped_starts(self, months: list[dt.datetime], order: int) -> Iterator[dt.datetime]:
        for day in (day for month in months[::order] for day in self.paths.days(month)[::order]):
            try:
                starts = [start for start, one in self.records(day).items() if one.is_mapped]
            except UnreadableFileError:  # which is reported when the day is read
                starts = [day + self.run.offset, day + self.run.offset + DAY - self.window]
            yield from sorted(starts)[::order]

    def links(self, record: WindowRecord) -> list[str]:
        """The rasters that a window should have."""
        links = []
        if record.is_mapped and "netcdf" in self.run.formats:
            links.append(netcdf_link(record.start))
        if record.is_mapped and "geotiff" in self.run.formats:
            geotiffs = geotiff_links(record.start, self.run.window)
            links += [geotiffs[name] for name in self.outputs]
        return links

    def days(self) -> pd.DatetimeIndex:
        """The days that have at least one map."""
        return pd.DatetimeIndex(
            [day for month in self.paths.months() for day in self.paths.days(month)]
        )

    def records(self, day: dt.datetime) -> Records:
        return self.paths.records(day)

    def read(
        self, windows: Windows, outputs: Sequence[str] | None = None, block: Block | None = None
    ) -> dict[str, np.ndarray]:
        """Give each output as (window, y, x): the mask as 0, 1 and 255, the others with NaN.

        Windows that were never mapped are nodata. Ask for a day or a few at a time.
        """
        if windows.length != self.window:
            raise ValueError(f"these maps have windows of {format_duration(self.window)}")
        self._refuse_if_replaced()
        block = block or self.whole
        shape = (len(windows), *(part.stop - part.start for part in block))
        maps = {name: BANDS[name].empty(shape) for name in outputs or self.outputs}
        days = windows.starts.floor("D")
        for day in days.unique():
            records = self.records(day)
            mapped = {
                int(index): start
                for index in np.flatnonzero(days == day)
                if (start := windows.starts[index]) in records and records[start].is_mapped
            }
            if mapped and self.paths.netcdf(day).exists():
                self._read_netcdf(mapped, block, maps)
            else:
                self._read_geotiffs(mapped, block, maps)
        return maps

    def _refuse_if_replaced(self) -> None:
        """Maps are read long after they are opened, and others may have taken their place."""
        try:
            status = self.paths.run.stat()
            state = status.st_ino, status.st_mtime_ns, status.st_size
        except OSError:
            state = -1, -1, -1
        if state != self._seen:
            if differences := _read_run(self.paths.run).differences(self.run):
                raise RainmapError(
                    f"{self.paths.root} was overwritten after these maps were opened: "
                    f"{'; '.join(differences)}. Open it again, or call `.load()` beforehand."
                )
            self._seen = state

    def salvage(self, start: dt.datetime, only: Format | None = None) -> Rasters | None:
        """A mapped window's outputs as (y, x), from whichever format still has them."""
        maps = {name: BANDS[name].empty((1, *self.grid.shape)) for name in self.outputs}
        readers = {"netcdf": self._read_netcdf, "geotiff": self._read_geotiffs}
        for format in [only] if only else readers:
            with suppress(UnreadableFileError):
                readers[format]({0: start}, self.whole, maps)
                if (maps["mask"] != NODATA).any():
                    return {name: values[0] for name, values in maps.items()}
        return None

    def _read_netcdf(self, starts: dict[int, dt.datetime], block: Block, maps: Rasters) -> None:
        day = day_of(min(starts.values()))
        path = self.paths.netcdf(day)
        steps = np.array([(start - day) // self.window for start in starts.values()])
        wanted = (slice(steps.min(), steps.max() + 1), *block)
        try:
            with HDF5_LOCK, h5py.File(path, locking=False) as file:
                fetched = {
                    name: fetch_block(h5py.h5d.open(file.id, BANDS[name].name.encode()), wanted)
                    for name in maps
                }
            for name, values in maps.items():
                values[list(starts)] = fetched[name]()[steps - steps.min()]
        except (OSError, RuntimeError, KeyError, ValueError) as error:
            raise UnreadableFileError(path, _LOST) from error

    def _read_geotiffs(self, starts: dict[int, dt.datetime], block: Block, maps: Rasters) -> None:
        for index, start in starts.items():
            for name, values in maps.items():
                path = self.paths.geotiff(name, start, self.window)
                try:
                    with rasterio.open(path) as raster:
                        values[index] = raster.read(1, window=Window.from_slices(*block))
                except rasterio.RasterioIOError as error:
                    raise UnreadableFileError(path, _LOST) from error


_MEND = "Run `predict` again for that day, which mends it."
_LOST = f"this map is missing or damaged. {_MEND}"


def _read_run(path: Path) -> RunRecord:
    try:
        fields = json.loads(path.read_bytes())
        if "format_version" not in fields:  # not ours, so not even --overwrite may replace it
            raise RainmapError(f"{path} was not written by rainmap. Use another folder.")
        if fields["format_version"] > FORMAT_VERSION:
            raise RainmapError(f"{path.parent} was written by a later rainmap. Upgrade rainmap.")
        return RunRecord.model_validate(fields)
    except (FileNotFoundError, NotADirectoryError):
        if next(FolderPaths(path.parent).map_files(), None):
            raise UnreadableFileError(
                path, "it is gone. Run `predict` on the folder again, which mends it."
            ) from None
        raise RainmapError(
            f"{path.parent} is not a folder of maps: it has no run.json. "
            "Give a folder that `rainmap predict` wrote."
        ) from None
    except (ValueError, TypeError) as error:
        raise UnreadableFileError(
            path, "it is damaged. Run `predict` on the folder again, which mends it."
        ) from error


@dataclass(frozen=True)
class WindowFiles:
    """Links to those that exist: a format added to a folder is absent from its earlier days."""

    record: WindowRecord
    geotiffs: dict[str, str]  # by output
    netcdf: str | None


def month_files(store: MapStore, month: dt.datetime) -> list[WindowFiles]:
    """The month's maps, in order. Its rasters are listed once, and not looked for one by one."""
    folder = f"geotiff/{month:%Y/%m}"
    present = {f"{folder}/{name}" for name in _names(store.paths.root / folder, r".*\.tif")}
    found = []
    for day in store.paths.days(month):
        netcdf = netcdf_link(day) if store.paths.netcdf(day).exists() else None
        for record in store.records(day).values():
            links = geotiff_links(record.start, store.run.window)
            geotiffs = {name: links[name] for name in store.outputs if links[name] in present}
            if record.is_mapped and (geotiffs or netcdf):
                found.append(WindowFiles(record, geotiffs, netcdf))
    return found
