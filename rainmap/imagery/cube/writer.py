"""Cropping imagery into a cube."""

import datetime as dt
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.files import PathLike, remove_partial_files, sole_writer
from rainmap.core.progress import progress_bar
from rainmap.core.regions import Region
from rainmap.core.windows import Period
from rainmap.imagery.archive import Archive
from rainmap.imagery.cube.contents import DEFAULT_CHANNELS, Request, new_part
from rainmap.imagery.cube.store import (
    ATTRIBUTE,
    COLUMNS,
    CubeRecord,
    DurableStore,
    Index,
    Part,
    PartRecord,
)
from rainmap.imagery.opening import Imagery, open_images
from rainmap.imagery.source import CHANNELS, SensorInfo, combine_fingerprints

ADDED, FILLED, REPLACED, DIFFERENT = "added", "filled", "replaced", "different"


@dataclass(frozen=True, eq=False)
class Image:
    """One slot as it was read."""

    time: dt.datetime
    kelvin: dict[str, np.ndarray]  # only the channels that have a value somewhere
    fingerprints: dict[str, int]


class PartWriter:
    def __init__(self, part: Part) -> None:
        self.part = part
        self.index = part.read_index()
        self.rows = {time: row for row, time in enumerate(self.index.times.tolist())}
        lost = part.lost(self.index)
        self.index.fingerprints[lost] = self.index.coverage[lost] = 0
        self._overstated = bool(lost.any())

    @property
    def room(self) -> int:
        """How many more images the last shard takes."""
        size = self.part.record.shard_images
        return size - len(self.index.times) % size

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        """0 if the image is not here."""
        row = self.rows.get(time)
        return 0 if row is None else self.index.fingerprints.item(row, COLUMNS[channel])

    def write(self, images: Sequence[Image], *, overwrite: bool) -> dict[dt.datetime, str]:
        """Give what became of each image that was not here already, value for value."""
        if self._overstated:  # or the first image put back in a lost file would vouch for the rest
            self.part.mark(slice(len(self.index.times)), self.index)
            self._overstated = False
        known = [image for image in images if image.time in self.rows]
        new = [image for image in images if image.time not in self.rows]
        outcomes = {image.time: ADDED for image in new}
        while new:
            room = self.room
            self._append(new[:room])
            new = new[room:]
        for image in known:
            changes = {self._merge(image, channel, overwrite) for channel in image.kelvin}
            if found := [change for change in (DIFFERENT, REPLACED, FILLED) if change in changes]:
                outcomes[image.time] = found[0]
        if known:
            rows = [self.rows[image.time] for image in known]
            self.part.mark(slice(min(rows), max(rows) + 1), self.index)
        return outcomes

    def _append(self, images: Sequence[Image]) -> None:
        first, index = len(self.index.times), Index.blank([image.time for image in images])
        shape = (len(images), *self.part.record.box.shape)
        channels = {channel for image in images for channel in image.kelvin}
        stacks = {channel: np.full(shape, np.nan, np.float32) for channel in channels}
        for row, image in enumerate(images):
            for channel, kelvin in image.kelvin.items():
                stacks[channel][row] = kelvin
                index.fingerprints[row, COLUMNS[channel]] = image.fingerprints[channel]
                index.coverage[row, COLUMNS[channel]] = self._coverage(kelvin)
        self.part.append(first, index, stacks)
        self.index = self.index.joined(index)
        self.rows |= {image.time: first + row for row, image in enumerate(images)}

    def _merge(self, image: Image, channel: str, overwrite: bool) -> str | None:
        row, given = self.rows[image.time], image.kelvin[channel]
        fingerprint = self.fingerprint(image.time, channel)
        held = np.full_like(given, np.nan)
        if fingerprint:
            held = self.part.read(channel, [row], slice(None), slice(None))[0]
        first, second = (given, held) if overwrite else (held, given)
        merged = np.where(np.isnan(first), second, first)
        changed = not np.array_equal(merged, held, equal_nan=True)
        if changed:
            self.part.replace(channel, row, merged, len(self.index.times))
        if np.array_equal(merged, given, equal_nan=True):
            fingerprint = image.fingerprints[channel]
        elif changed:
            fingerprint = combine_fingerprints([fingerprint, image.fingerprints[channel]])
        self.index.fingerprints[row, COLUMNS[channel]] = fingerprint
        self.index.coverage[row, COLUMNS[channel]] = self._coverage(merged)
        if (np.abs(given - held) > 0).any():
            return REPLACED if overwrite else DIFFERENT
        return FILLED if changed else None

    def _coverage(self, kelvin: np.ndarray) -> float:
        return min(np.count_nonzero(~np.isnan(kelvin)) / self.part.record.wanted_pixels, 1)


_BATCH_BYTES = 2**26  # of images held at once, unless one slot alone is more
_THREADS = min(os.cpu_count() or 1, 8)
_ALL_TIME = Period()


@dataclass
class IngestReport:
    """What became of some imagery."""

    imagery: SensorInfo
    unreadable: list[str]
    passed_over: list[str]
    held: pd.DataFrame = field(default_factory=pd.DataFrame)  # slot × channel; 0 is not kept
    outcomes: dict[dt.datetime, str] = field(default_factory=dict)  # see `filling`

    @property
    def added(self) -> int:
        return sum(outcome == ADDED for outcome in self.outcomes.values())


@contextmanager
def writing_cube(
    path: PathLike,
    region: Region,
    channels: str | Sequence[str] | None = None,
    margin_km: float | None = None,
) -> Iterator["CubeWriter"]:
    """Be a cube's only writer. A new cube appears with its first image, and not before."""
    request = Request.parse(Path(path).expanduser(), region, channels, margin_km)
    path = request.path
    taken = path.is_file() or (path.exists() and any(path.glob("[!.]*")))
    if taken and CubeRecord.read(path) is None:
        raise RainmapError(f"{path} exists and is not a rainmap cube. Choose another name.")
    with sole_writer(path / ".lock", path):
        remove_partial_files(path)
        yield CubeWriter(request)


class CubeWriter:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.record = CubeRecord.read(request.path)
        if self.record:
            request.check_cube(self.record)
        self._parts = {
            part: PartWriter(Part(request.path, part))
            for part in (self.record.parts if self.record else ())
        }

    @property
    def channels(self) -> tuple[str, ...]:
        return self.request.channels or (self.record.channels if self.record else DEFAULT_CHANNELS)

    def slots(self, channels: Sequence[str] | None = None) -> pd.DatetimeIndex:
        """The slots that have an image in each of the channels: by default, of all being kept."""
        columns = [COLUMNS[channel] for channel in channels or self.channels]
        indexes = (part.index for part in self._parts.values())
        times = [i.times[i.fingerprints[:, columns].all(axis=1)] for i in indexes]
        return pd.DatetimeIndex(np.unique(np.concatenate([np.array([], "M8[ns]"), *times])))

    def add(
        self, imagery: Imagery, period: Period = _ALL_TIME, *, overwrite: bool = False
    ) -> IngestReport:
        """Keep what is new. Values that the cube has stay as they are, unless `overwrite`."""
        source = open_images(imagery, period, self.request.path)
        cube = self.record or self.request.new_cube(source.description)
        self.request.check_imagery(cube, source.description)
        channels = self.request.channels or cube.channels
        offered = [channel for channel in channels if channel in source.description.channels]
        slots = source.slots(period)
        due = [
            slot
            for slot in slots.to_pydatetime()
            if overwrite or not self._has(source, slot, offered)
        ]
        receipt = IngestReport(source.description, [*source.unreadable], source.passed_over)
        with progress_bar("Keeping images", len(due)) as advance:
            for description, run in groupby(_described(source, due, receipt), itemgetter(1)):
                waiting = (slot for slot, _ in run)
                if description:
                    self.request.check_imagery(cube, description)
                record = description and self._part_for(self.record or cube, description)
                while record and (batch := [*islice(waiting, self._batch_size(record, channels))]):
                    if images := _read(source, batch, channels, record.box, receipt):
                        part = self._writer(self.record or cube, record, channels)
                        receipt.outcomes |= part.write(images, overwrite=overwrite)
                    advance(len(batch))
                advance(len(list(waiting)))
        receipt.unreadable = sorted(set(receipt.unreadable))
        receipt.held = self._coverage(slots, channels)
        return receipt

    def _has(self, source: Archive, slot: dt.datetime, channels: Sequence[str]) -> bool:
        """Whether these very files have been kept already."""
        given = {name: its for name, its in _fingerprints(source, slot, channels).items() if its}
        return bool(given) and any(
            all(part.fingerprint(slot, name) == its for name, its in given.items())
            for part in self._parts.values()
        )

    def _part_for(self, cube: CubeRecord, imagery: SensorInfo) -> PartRecord | None:
        for record in cube.parts:
            if (record.grid, record.interval) == (imagery.grid, imagery.interval):
                return record
        return new_part(cube, imagery)

    def _batch_size(self, record: PartRecord, channels: Sequence[str]) -> int:
        """Batches end where shards do, so that few are written twice."""
        slot_bytes = 4 * len(channels) * record.box.height * record.box.width
        room = self._parts[record].room if record in self._parts else record.shard_images
        pieces = -(-room * slot_bytes // _BATCH_BYTES)
        return -(-room // pieces)

    def _writer(self, cube: CubeRecord, record: PartRecord, channels: Sequence[str]) -> PartWriter:
        kept = tuple(name for name in CHANNELS if name in (*cube.channels, *channels))
        self._save(cube := cube.model_copy(update={"channels": kept}))
        if record not in self._parts:
            part = Part(self.request.path, record)
            part.create(simulated=cube.simulated)
            self._save(cube.model_copy(update={"parts": (*cube.parts, record)}))
            self._parts[record] = PartWriter(part)
        return self._parts[record]

    def _save(self, cube: CubeRecord) -> None:
        if cube != self.record:
            attributes: dict[str, Any] = {ATTRIBUTE: cube.model_dump(mode="json")}
            store = DurableStore(self.request.path)
            zarr.open_group(store, zarr_format=3, attributes=attributes).update_attributes(
                attributes
            )
            self.record = cube

    def _coverage(self, slots: pd.DatetimeIndex, channels: Sequence[str]) -> pd.DataFrame:
        shares = np.zeros((len(slots), len(channels)), np.float32)
        columns = [COLUMNS[channel] for channel in channels]
        for part in self._parts.values():
            rows = np.array([part.rows.get(slot, -1) for slot in slots.to_pydatetime()], int)
            index = part.index.take(rows[rows >= 0])
            held = np.where(index.fingerprints, index.coverage, 0)[:, columns]
            shares[rows >= 0] = np.maximum(shares[rows >= 0], held)
        return pd.DataFrame(shares, slots.rename("time"), list(channels))


def _described(
    source: Archive, slots: list[dt.datetime], receipt: IngestReport
) -> Iterator[tuple[dt.datetime, SensorInfo | None]]:
    """Each slot with its own description. A file of several images is opened once."""
    for files, run in groupby(slots, lambda slot: [file for file, _ in source.copies[slot]]):
        shared = list(run)
        description = source.describe(shared[0])
        for file in () if description else files:
            try:
                file.describe()
            except UnreadableFileError as error:
                receipt.unreadable.append(str(error))
        yield from ((slot, description) for slot in shared)


def _fingerprints(source: Archive, slot: dt.datetime, channels: Sequence[str]) -> dict[str, int]:
    """A copy from another cube must not pass for that cube's files, which hold more."""
    found = {channel: source.image_fingerprint(slot, channel) for channel in channels}
    return {name: its and combine_fingerprints([its, source.crop]) for name, its in found.items()}


def _read(
    source: Archive,
    slots: list[dt.datetime],
    channels: Sequence[str],
    box: GeoBox,
    receipt: IngestReport,
) -> list[Image]:
    # Taken first: a file that grows while it is read must not pass for having been read whole.
    fingerprints = {slot: _fingerprints(source, slot, channels) for slot in slots}
    size = -(-len(slots) // _THREADS)
    pieces = [slots[first : first + size] for first in range(0, len(slots), size)]
    with ThreadPoolExecutor(_THREADS) as pool:
        readings = list(pool.map(partial(source.read, channels=channels, box=box), pieces))
    images = []
    for piece, reading in zip(pieces, readings, strict=True):
        receipt.unreadable += [note for notes in reading.unreadable.values() for note in notes]
        for slot, stack in zip(piece, reading.kelvin, strict=True):
            by_channel = zip(channels, stack, strict=True)
            if kelvin := {name: image for name, image in by_channel if not np.isnan(image).all()}:
                images.append(Image(slot, kelvin, fingerprints[slot]))
    return images
