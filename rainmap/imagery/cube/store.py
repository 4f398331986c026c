"""A cube on the disk: its record, its Zarr arrays, and its shards as image files."""

import asyncio
import datetime as dt
import json
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import zarr
from affine import Affine
from odc.geo.geobox import GeoBox
from pydantic import BaseModel
from zarr.codecs import ZstdCodec
from zarr.core.buffer import Buffer
from zarr.storage import LocalStore

from rainmap.core.cf import coordinate_attributes, grid_mapping
from rainmap.core.errors import UnreadableFileError, reading
from rainmap.core.files import write_whole
from rainmap.core.grid import Bounds, Layout, centres, cut, locate
from rainmap.imagery.source import CHANNELS, ScanResult, SensorInfo, as_slice, no_images

FORMAT_VERSION = 1
ATTRIBUTE = "rainmap_cube"
REPAIR = "Ingest images into the cube again, which repairs it."


class PartRecord(BaseModel, frozen=True):
    """A group of the cube: one box of one of the sensor's grids."""

    name: str
    crs: str
    transform: tuple[float, float, float, float, float, float]  # of the whole grid
    shape: tuple[int, int]
    rows: tuple[int, int]  # of the box: the first, and the one after the last
    columns: tuple[int, int]
    wanted_pixels: (
        int  # on the Earth, in the region and its margin, whether the grid has them or not
    )
    interval: dt.timedelta | None  # None where the files did not state one
    shard_images: int

    @property
    def grid(self) -> GeoBox:
        """The grid of the files themselves, so that maps pick the same pixels from either."""
        return GeoBox(self.shape, Affine(*self.transform), self.crs)

    @property
    def box(self) -> GeoBox:
        return cut(self.grid, slice(*self.rows), slice(*self.columns))


class CubeRecord(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    sensor: str
    pixel_km: float
    satellite_longitude: float | None
    simulated: bool
    bounds: Bounds
    margin_km: float
    channels: tuple[str, ...]  # to keep from now on
    parts: tuple[PartRecord, ...] = ()

    @classmethod
    def read(cls, cube: Path) -> Self | None:
        """None if the folder is not a cube."""
        if not (root := cube / "zarr.json").exists():
            return None
        with reading(str(root), REPAIR):
            attributes = json.loads(root.read_bytes()).get("attributes", {}).get(ATTRIBUTE)
            if attributes is None:
                return None
            if attributes["format_version"] > FORMAT_VERSION:
                raise UnreadableFileError(
                    cube,
                    f"it is in cube format {attributes['format_version']}, and this rainmap "
                    f"knows format {FORMAT_VERSION}. Upgrade rainmap.",
                )
            return cls.model_validate(attributes)


class DurableStore(LocalStore):
    """Each write is whole and on the disk before the next begins, even if the power fails."""

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(write_whole, self.root / key, value.to_bytes())

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not await self.exists(key):  # a cube has one writer
            await self.set(key, value)


COLUMNS = {channel: column for column, channel in enumerate(CHANNELS)}  # of the index

_NO_TIME = np.iinfo(np.int64).min  # which numpy and xarray read as NaT
_CHUNK = 512
_INDEX_ROWS = 4096  # in a chunk of the index, about
# Unshuffled, since a sensor gives few distinct values: 12 bits a pixel, against Blosc's 21.
_COMPRESSOR = ZstdCodec(level=3, checksum=True)


@dataclass
class Index:
    """What each row holds. A fingerprint of 0 means that the channel is not held."""

    times: np.ndarray  # datetime64[m]
    fingerprints: np.ndarray  # (row, channel): of the files that the image came from
    coverage: np.ndarray  # (row, channel): the share of the region and margin that has a value

    @classmethod
    def blank(cls, times: Sequence[dt.datetime]) -> Self:
        shape = len(times), len(COLUMNS)
        return cls(np.array(times, "M8[m]"), np.zeros(shape, np.int64), np.zeros(shape, np.float32))

    def take(self, rows: np.ndarray) -> "Index":
        return Index(self.times[rows], self.fingerprints[rows], self.coverage[rows])

    def joined(self, other: "Index") -> "Index":
        return Index(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Part:
    cube: Path
    record: PartRecord

    def create(self, *, simulated: bool) -> None:
        """Clears whatever a killed run left under the same name."""
        box = self.record.box
        zarr.create_group(
            DurableStore(self.folder),
            overwrite=True,
            attributes={"Conventions": "CF-1.8", "simulated": str(simulated).lower()},
        )
        axes = coordinate_attributes(box)
        for (name, described), values in zip(axes.items(), centres(box)[::-1], strict=True):
            self._create(name, {name: len(values)}, "f8", np.nan, described)[:] = values
        self._create("crs", {}, "i4", 0, grid_mapping(box))
        rows = self.index_rows
        units = {"standard_name": "time", "units": "minutes since 1970-01-01"}
        self._create("time", {"time": 0}, "i8", _NO_TIME, units, chunks=(rows,))
        for name, dtype in (("fingerprint", "i8"), ("coverage", "f4")):
            sizes, columns = {"time": 0, "channel": len(COLUMNS)}, {"channels": list(COLUMNS)}
            self._create(name, sizes, dtype, 0, columns, chunks=(rows, len(COLUMNS)))

    def read_index(self) -> Index:
        """Rows that were begun and never finished are left out."""
        with reading(str(self.folder), REPAIR):
            times = np.asarray(self.array("time")[:]).view("M8[m]")
            count = int(np.flatnonzero(~np.isnat(times)).max(initial=-1)) + 1
            marks = (np.asarray(self.array(name)[:count]) for name in ("fingerprint", "coverage"))
            index = Index(times[:count], *marks)
            index.fingerprints[np.isnat(index.times)] = 0
        return index

    def lost(self, index: Index) -> np.ndarray:
        """Which images of the index are in a file that is gone or empty. Zarr would not say."""
        lost = index.fingerprints != 0
        shards = np.arange(len(lost)) // self.record.shard_images
        for channel in self.channels():
            files = (file for file in os.scandir(self.folder / channel) if file.name[0] == "c")
            present = [int(file.name.split(".")[1]) for file in files if file.stat().st_size]
            lost[:, COLUMNS[channel]] &= ~np.isin(shards, present)
        return lost

    def shard_path(self, channel: str, row: int) -> Path:
        return self.folder / channel / f"c.{row // self.record.shard_images}.0.0"

    def read(self, channel: str, rows: list[int], y: slice, x: slice) -> np.ndarray:
        """The rows must be in one shard."""
        remedy = "Ingest its images again, which repairs it."
        with reading(str(self.shard_path(channel, rows[0])), remedy):
            return np.asarray(self.array(channel).oindex[as_slice(rows), y, x])

    def append(self, first: int, index: Index, images: Mapping[str, np.ndarray]) -> None:
        """The rows must be in one shard. They count only once their times are written."""
        rows = slice(first, first + len(index.times))
        values = dict.fromkeys(self.channels(), np.nan) | dict(images)
        marks = {"coverage": index.coverage, "fingerprint": index.fingerprints}
        for name, written in (values | marks | {"time": index.times.view("i8")}).items():
            array = self.writable(name, rows.stop)
            array[rows] = written
        self.keep_spare(first // self.index_rows)

    def keep_spare(self, chunk: int) -> None:
        """All else in the index can be worked out again, but not the times."""
        write_whole(self.spare_path(chunk), (self.folder / f"time/c.{chunk}").read_bytes())

    def spare_path(self, chunk: int) -> Path:
        return self.folder / f"time/spare.{chunk}"

    @property
    def index_rows(self) -> int:
        """How many rows each file of the index holds."""
        return _INDEX_ROWS // self.record.shard_images * self.record.shard_images

    def replace(self, channel: str, row: int, image: np.ndarray, length: int) -> None:
        self.writable(channel, length)[row] = image

    def mark(self, rows: slice, index: Index) -> None:
        self.array("coverage", "r+")[rows] = index.coverage[rows]
        self.array("fingerprint", "r+")[rows] = index.fingerprints[rows]

    @property
    def folder(self) -> Path:
        return self.cube / self.record.name

    def channels(self) -> list[str]:
        return [name for name in CHANNELS if (self.folder / name / "zarr.json").exists()]

    def array(self, name: str, mode: Literal["r", "r+"] = "r") -> zarr.Array:
        store = DurableStore(self.folder / name, read_only=mode == "r")
        return zarr.open_array(store, mode=mode, zarr_format=3)

    def writable(self, name: str, length: int) -> zarr.Array:
        if name in CHANNELS and name not in self.channels():
            return self._create_channel(name, length)
        array = self.array(name, "r+")
        if array.shape[0] != length:
            array.resize((length, *array.shape[1:]))
        return array

    def _create_channel(self, channel: str, length: int) -> zarr.Array:
        box = self.record.box
        counts = [-(-size // _CHUNK) for size in box.shape]
        chunk = [-(-size // count) for size, count in zip(box.shape, counts, strict=True)]
        described = {
            "standard_name": "toa_brightness_temperature",
            "long_name": f"brightness temperature at {CHANNELS[channel]} µm",
            "units": "K",
            "grid_mapping": "crs",
        }
        sizes = {"time": length} | dict(zip(coordinate_attributes(box), box.shape, strict=True))
        shards = (self.record.shard_images, *np.multiply(counts, chunk).tolist())
        return self._create(
            channel, sizes, "f4", np.nan, described, chunks=(1, *chunk), shards=shards
        )

    def _create(
        self,
        name: str,
        sizes: Mapping[str, int],
        dtype: str,
        fill: float,
        attributes: dict[str, Any],
        **chunking: Any,
    ) -> zarr.Array:
        return zarr.create_array(
            DurableStore(self.folder / name),
            shape=tuple(sizes.values()),
            dimension_names=tuple(sizes),
            dtype=dtype,
            fill_value=fill,
            attributes=attributes,
            compressors=_COMPRESSOR,
            chunk_key_encoding={"name": "default", "separator": "."},
            **chunking,
        )


@dataclass(frozen=True, eq=False)
class Shard:
    part: Part
    description: SensorInfo
    first_row: int
    rows: dict[dt.datetime, int]  # counted from the first
    fingerprints: np.ndarray  # (row, channel)

    @property
    def path(self) -> str:
        return str(self.part.cube)

    @property
    def times(self) -> Sequence[dt.datetime]:
        return list(self.rows)

    @property
    def series(self) -> Hashable:
        return self.part

    def describe(self) -> SensorInfo:
        return self.description

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        return self.fingerprints.item(self.rows[time], COLUMNS[channel])

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        kelvin = no_images(times, channels, box)
        layout = Layout(self.part.record.box)
        where = locate(box, layout.grid)
        for index, channel in enumerate(channels):
            held = [at for at, time in enumerate(times) if self.fingerprint(time, channel)]
            if where and held:
                rows = [self.first_row + self.rows[times[at]] for at in held]
                fetch = partial(self.part.read, channel, rows)
                kelvin[held, index] = layout.read(fetch, *where, (len(rows),))
        return kelvin


def open_cube(path: str) -> ScanResult:
    """Finds nothing in a Zarr folder that is not a cube."""
    cube = CubeRecord.read(Path(path))
    if cube is None:
        return ScanResult(passed_over=[path])
    found = ScanResult(crops=[f"{cube.bounds} {cube.margin_km}"])
    for record in cube.parts:
        part = Part(Path(path), record)
        index = part.read_index()
        lost = part.lost(index)
        index.fingerprints[lost] = 0
        found.unreadable += _lost_files(part, lost)
        held = index.fingerprints != 0
        channels = tuple(name for name, column in COLUMNS.items() if held[:, column].any())
        description = SensorInfo(
            cube.sensor, record.grid, channels, record.interval, record.box, cube.simulated
        )
        times, useful = index.times.tolist(), held.any(axis=1).tolist()
        for first in range(0, len(times), record.shard_images):
            some = slice(first, first + record.shard_images)
            rows = sorted(
                (time, row) for row, time in enumerate(times[some]) if useful[first + row]
            )
            if rows:
                found.files.append(
                    Shard(part, description, first, dict(rows), index.fingerprints[some])
                )
    return found


def _lost_files(part: Part, lost: np.ndarray) -> list[str]:
    paths = {
        part.shard_path(channel, row)
        for channel, column in COLUMNS.items()
        for row in np.flatnonzero(lost[:, column]).tolist()
    }
    return [
        f"{path}: this file of the cube is gone or empty. Ingest its images again."
        for path in sorted(paths)
    ]
