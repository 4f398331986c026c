"""Cropping imagery into a cube, and saying truly what became of it."""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, groupby, islice, pairwise, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, Unreadable, UnreadableFileError
from rainmap.core.files import PathLike, output_path, remove_partial_files
from rainmap.core.folders import claim, move_in
from rainmap.core.grid import split
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.progress import progress_bar
from rainmap.core.regions import Region
from rainmap.core.text import counted, format_time, option
from rainmap.core.windows import Period
from rainmap.core.workers import bounded_map, core_count
from rainmap.imagery import screening
from rainmap.imagery.archive import Archive
from rainmap.imagery.cube.contents import DEFAULT_CHANNELS, Request, new_part
from rainmap.imagery.cube.filling import (
    Image,
    PartWriter,
    has_axes,
    read_back,
    surviving_record,
    unlisted_groups,
)
from rainmap.imagery.cube.store import (
    ATTRIBUTE,
    COLUMNS,
    CubeRecord,
    Part,
    PartRecord,
)
from rainmap.imagery.opening import Imagery, open_images
from rainmap.imagery.plausibility import wrong_kind
from rainmap.imagery.prepare import surroundings
from rainmap.imagery.source import CHANNELS, SensorInfo, combine_fingerprints

_BATCH_BYTES = 2**26  # of images held at once, unless one slot alone is more
_KIND_SAMPLES = 5  # slots
_SCREENED_HOURS = 3  # of images are judged together, as in a map's usual window
_ALL_TIME = Period()


@dataclass
class IngestReport:
    """What became of some imagery."""

    imagery: SensorInfo
    unreadable: Unreadable
    passed_over: list[str]
    held: pd.DataFrame = field(default_factory=pd.DataFrame)  # slot × channel; 0 is not kept
    outcomes: dict[dt.datetime, str] = field(default_factory=dict)  # see `filling`
    suspect: dict[dt.datetime, str] = field(default_factory=dict)  # why, for each slot
    repaired: set[dt.datetime] = field(default_factory=set)  # did not read, and were kept again


@contextmanager
def writing_cube(
    path: PathLike,
    region: Region,
    channels: str | Sequence[str] | None = None,
    margin_km: float | None = None,
) -> Iterator["CubeWriter"]:
    """Be a cube's only writer. A new cube appears with its first image, and not before."""
    request = Request.parse(output_path(path), region, channels, margin_km)
    surviving_record(request.path)  # refuses another folder before anything is put in it
    with claim(request.path, ".lock") as staging:
        remove_partial_files(request.path)
        yield CubeWriter(request, staging)


class CubeWriter:
    """With no `staging` folder it can only say what the cube holds."""

    def __init__(self, request: Request, staging: Path | None = None) -> None:
        self.request, self._staging = request, staging
        self.record = surviving_record(request.path)
        self._parts: dict[PartRecord, PartWriter] = {}
        if self.record:
            request.check_cube(self.record)
            for record in self.record.parts:
                self._open(self.record, record)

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
        self,
        imagery: Imagery,
        period: Period = _ALL_TIME,
        *,
        overwrite: bool = False,
        review: bool = False,
    ) -> IngestReport:
        """Keep what is new. Values that the cube has stay as they are, unless `overwrite`.

        With `review`, imagery that cannot be the infrared window is refused. Every image is then
        read back and screened, and is kept again if it does not read.
        """
        source = open_images(imagery, period, self.request.path)
        cube = self.record or self.request.new_cube(source.description)
        self.request.check_imagery(cube, source.description)
        channels = self.request.channels or cube.channels
        offered = [channel for channel in channels if channel in source.description.channels]
        index = source.slots(period)
        slots = list(index.to_pydatetime())
        due = [slot for slot in slots if overwrite or not self._has(source, slot, offered)]
        report = IngestReport(source.description, Unreadable(source.unreadable), source.passed_over)
        if review and WINDOW_CHANNEL in offered and len(due) == len(slots):
            _check_kind(source, due, cube)
        self._keep(source, due, cube, channels, report, overwrite)
        if review and (unread := self._review(slots, channels, report)):
            self._keep(source, unread, cube, channels, report, overwrite)
            self._review(unread, channels, report)
        if review:
            self._report_losses(report)
        report.held = self._coverage(index, channels)
        return report

    def _keep(
        self,
        source: Archive,
        slots: list[dt.datetime],
        cube: CubeRecord,
        channels: Sequence[str],
        report: IngestReport,
        overwrite: bool,
    ) -> None:
        with progress_bar("Keeping images", len(slots)) as advance:
            for description, run in groupby(_described(source, slots, report), itemgetter(1)):
                waiting = (slot for slot, _ in run)
                if description:
                    self.request.check_imagery(cube, description)
                record = description and self._part_for(self.record or cube, description)
                while record and (batch := [*islice(waiting, self._batch_size(record, channels))]):
                    if images := _read(source, batch, channels, record.box, report):
                        part = self._writer(self.record or cube, record, channels)
                        report.outcomes |= part.write(images, overwrite=overwrite)
                    advance(len(batch))
                advance(len(list(waiting)))

    def _review(
        self, slots: list[dt.datetime], channels: Sequence[str], report: IngestReport
    ) -> list[dt.datetime]:
        """Read slots back and screen them. Gives those that did not read, which are now absent."""
        unread: set[dt.datetime] = set()
        for record, part in self._parts.items():
            held = (slot for slot in slots if slot in part.rows)
            runs = groupby(held, lambda slot: (slot.date(), slot.hour // _SCREENED_HOURS))
            groups = [list(run) for _, run in runs]
            work = partial(_review, part, channels)
            task_bytes = (
                16 * max(map(len, groups), default=1) * record.box.height * record.box.width
            )
            failed = []
            with progress_bar("Reading back", len(groups)) as advance:
                for suspect, damaged in bounded_map(work, groups, task_bytes=task_bytes):
                    report.suspect |= suspect
                    failed += damaged
                    advance(1)
            part.check((part.rows[slot] for slot in failed), again=True)
            unread.update(failed)
        return sorted(unread.intersection(slots))

    def _report_losses(self, report: IngestReport) -> None:
        path = self.request.path
        for part in self._parts.values():
            gone = {slot for slot, channel in part.lost if not part.fingerprint(slot, channel)}
            report.repaired |= {slot for slot, _ in part.lost} - gone
            if gone:
                report.unreadable.add(
                    f"{path}: damage has cost it images of {counted(len(gone), 'slot')}, from "
                    f"{format_time(min(gone))} to {format_time(max(gone))}. Ingest them again."
                )
            if part.undated:
                report.unreadable.add(
                    f"{path}: damage has cost it the times of some images. Ingest again whatever "
                    "`rainmap info` shows to be missing."
                )
        for name in unlisted_groups(path, self.record):
            report.unreadable.add(
                f"{path / name}: the cube has lost its record of these images. Ingest one more "
                "that is on their grid."
            )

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
        new = new_part(cube, imagery)
        if new is None:
            return None
        path = self.request.path
        unlisted = unlisted_groups(path, cube)
        for name in unlisted:
            if has_axes(Part(path, found := new.model_copy(update={"name": name}))):
                return found
        if unlisted and not self.record:
            raise RainmapError(
                f"{path} has lost its record, and holds another area or grid. To repair it, give "
                f"the {option('region')}, {option('margin_km')} and sensor that it was made with."
            )
        taken = {*unlisted, *(record.name for record in cube.parts)}
        name = next(name for number in count(1) if (name := f"grid-{number}") not in taken)
        return new.model_copy(update={"name": name})

    def _batch_size(self, record: PartRecord, channels: Sequence[str]) -> int:
        """Batches end where shards do, so that few are written twice."""
        slot_bytes = 4 * len(channels) * record.box.height * record.box.width
        room = self._parts[record].room if record in self._parts else record.shard_images
        pieces = -(-room * slot_bytes // _BATCH_BYTES)
        return -(-room // pieces)

    def _writer(self, cube: CubeRecord, record: PartRecord, channels: Sequence[str]) -> PartWriter:
        path = self.request.path
        if record not in self._parts:
            part = Part(path, record)
            if record.name not in unlisted_groups(path, cube):
                part.create(simulated=cube.simulated)
            cube = cube.model_copy(update={"parts": (*cube.parts, record)})
            self._open(cube, record)
        known = {*cube.channels, *channels, *self._parts[record].part.channels()}
        self._save(cube.model_copy(update={"channels": tuple(c for c in CHANNELS if c in known)}))
        return self._parts[record]

    def _open(self, cube: CubeRecord, record: PartRecord) -> None:
        part = Part(self.request.path, record)
        self._parts[record] = PartWriter(part, self._staging, simulated=cube.simulated)

    def _save(self, cube: CubeRecord) -> None:
        if cube != self.record:
            assert self._staging
            attributes: dict[str, Any] = {ATTRIBUTE: cube.model_dump(mode="json")}
            zarr.create_group(self._staging / "root", zarr_format=3, attributes=attributes)
            move_in(self._staging / "root", self.request.path, ["zarr.json"])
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
    source: Archive, slots: list[dt.datetime], report: IngestReport
) -> Iterator[tuple[dt.datetime, SensorInfo | None]]:
    """Each slot with its own description. A file of several images is opened once."""
    for files, run in groupby(slots, lambda slot: [file for file, _ in source.copies[slot]]):
        shared = list(run)
        description = source.describe(shared[0])
        for file in () if description else files:
            try:
                file.describe()
            except UnreadableFileError as error:
                report.unreadable.add(str(error))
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
    report: IngestReport,
) -> list[Image]:
    # Taken first: a file that grows while it is read must not pass for having been read whole.
    fingerprints = {slot: _fingerprints(source, slot, channels) for slot in slots}
    pieces = [slots[part] for part in split(len(slots), -(-len(slots) // core_count()))]
    readings = bounded_map(partial(source.read, channels=channels, box=box), pieces)
    images = []
    for reading, piece in zip(readings, pieces, strict=True):
        report.unreadable.update(*reading.unreadable.values())
        report.suspect |= reading.disputed
        for slot, note in reading.disputed.items():
            if note == screening.DISAGREE:  # not kept whole, so to be read and reported next time
                marks = fingerprints[slot].items()
                fingerprints[slot] = {name: combine_fingerprints([its, 1]) for name, its in marks}
        for slot, stack in zip(piece, reading.kelvin, strict=True):
            by_channel = zip(channels, stack, strict=True)
            if kelvin := {name: image for name, image in by_channel if not np.isnan(image).all()}:
                images.append(Image(slot, kelvin, fingerprints[slot]))
    return images


def _check_kind(source: Archive, slots: list[dt.datetime], cube: CubeRecord) -> None:
    """Refuse imagery if no image in a sample of it can be the infrared window."""
    problems = []
    for slot in slots[:: max(len(slots) // _KIND_SAMPLES, 1)]:
        if (imagery := source.describe(slot)) and (record := new_part(cube, imagery)):
            box, _ = surroundings(record.box, imagery.pixel_km)
            kelvin = source.read([slot], [WINDOW_CHANNEL], box).kelvin[:, 0]
            if problem := wrong_kind(kelvin, box):
                problems.append(problem)
            elif not np.isnan(kelvin).all():
                return
    if problems:
        raise RainmapError(problems[0])


def _review(
    writer: PartWriter, channels: Sequence[str], slots: list[dt.datetime]
) -> tuple[dict[dt.datetime, str], list[dt.datetime]]:
    """Why any of some neighbouring slots is suspect, and which of them do not read back."""
    part, suspect, damaged = writer.part, {}, []
    box, size = part.record.box, part.record.shard_images
    own = set(slots)
    if len(slots) > 1:  # a map's images are judged with the one on either side
        step = min(later - slot for slot, later in pairwise(slots))
        slots = [slots[0] - step, *slots, slots[-1] + step]
    for channel in channels:
        held = [slot for slot in slots if writer.fingerprint(slot, channel)]
        if not held:
            continue
        rows = [writer.rows[slot] for slot in held]
        shards = groupby(rows, lambda row: row // size)
        kelvin = np.concatenate([read_back(part, channel, list(run)) for _, run in shards])
        whole = map(writer.whole, rows, repeat(channel), kelvin)
        damaged += [slot for slot, reads in zip(held, whole, strict=True) if not reads]
        step = max((later - slot for slot, later in pairwise(held)), default=dt.timedelta())
        reasons = screening.review(kelvin, channel, box, step)
        for slot, reason in zip(held, reasons, strict=True):
            if reason and slot in own:
                suspect[slot] = reason if channel == WINDOW_CHANNEL else f"{reason} in {channel}"
    return suspect, damaged
