"""Any mix of image files as one `ImageSource`."""

import datetime as dt
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.errors import UnreadableFileError
from rainmap.core.windows import Period
from rainmap.imagery.datasets import DatasetImages
from rainmap.imagery.screening import reconcile
from rainmap.imagery.slots import Copy
from rainmap.imagery.source import (
    ImageFile,
    Reading,
    SensorInfo,
    combine_fingerprints,
    nested_readings,
)


@dataclass(frozen=True, eq=False)
class Archive:
    """A slot may have several copies. They are reconciled, whatever their order."""

    description: SensorInfo
    interval: pd.Timedelta
    copies: dict[dt.datetime, list[Copy]]
    unreadable: list[str] = field(default_factory=list)  # found so while opening the archive
    crop: int = 0
    passed_over: list[str] = field(default_factory=list)  # files that are not imagery

    def slots(self, period: Period) -> pd.DatetimeIndex:
        slots = pd.DatetimeIndex(sorted(self.copies), dtype="datetime64[ns]")
        return slots[period.holds(slots)]

    def describe(self, slot: dt.datetime) -> SensorInfo | None:
        """Of the slot's first copy that can be opened and was taken from the right position."""
        for file, _ in self.copies.get(slot, ()):
            try:
                description = file.describe()
            except UnreadableFileError:
                continue  # reported when its pixels are read
            if description.satellite_longitude == self.description.satellite_longitude:
                return description
        return None

    def grid(self, slot: dt.datetime) -> GeoBox | None:
        description = self.describe(slot)
        return description.grid if description else None

    def holds(self, slot: dt.datetime, channel: str) -> bool:
        """As far as can be told without opening a file or reading a pixel."""
        return any(
            channel in file.describe().channels
            if isinstance(file, DatasetImages)
            else file.fingerprint(time, channel)
            for file, time in self.copies.get(slot, ())
        )

    def image_fingerprint(self, slot: dt.datetime, channel: str) -> int:
        copies = self.copies.get(slot, [])
        if len(copies) == 1:  # nearly always, and planning asks once for every file
            return copies[0][0].fingerprint(copies[0][1], channel)
        return combine_fingerprints({file.fingerprint(time, channel) for file, time in copies})

    def fingerprint(self, slots: Sequence[dt.datetime], channels: Sequence[str]) -> str:
        images = [self.image_fingerprint(slot, channel) for slot in slots for channel in channels]
        return hashlib.sha256(repr(images).encode()).hexdigest()[:16]

    @cached_property
    def fingerprints_read_pixels(self) -> bool:
        """True for xarray and Zarr sources. Then ask for them where the pixels will be used."""
        return any(
            isinstance(file, DatasetImages) for copies in self.copies.values() for file, _ in copies
        )

    def only(self, slots: Sequence[dt.datetime], area: GeoBox | None = None) -> "Archive":
        """Just these slots, small enough to send to a worker.

        Fingerprints that read pixels then cover only `area`, such as a region and its margin,
        and a `read` within it that follows them does not read the pixels again.
        """
        copies = {slot: self.copies[slot] for slot in slots if slot in self.copies}
        every = dict(enumerate(copy for some in copies.values() for copy in some))
        sliced = {
            id(file): file.only(times.values(), area)
            for file, times in _by_file(every)
            if isinstance(file, DatasetImages)
        }
        if sliced:
            copies = {
                slot: [(sliced.get(id(file), file), time) for file, time in some]
                for slot, some in copies.items()
            }
        return replace(self, copies=copies, unreadable=[], passed_over=[])

    def read(self, slots: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox) -> Reading:
        """Values are as the files have them, however implausible: `screening` judges them."""
        with nested_readings() as nested:
            reading = self._read(slots, channels, box)
        for inner in nested:
            for slot in set(slots).intersection([*inner.unreadable, *inner.disputed]):
                if notes := {*reading.unreadable.get(slot, ()), *inner.unreadable.get(slot, ())}:
                    reading.unreadable[slot] = sorted(notes)
                if slot in inner.disputed:
                    reading.disputed[slot] = inner.disputed[slot]
        return reading

    def _read(self, slots: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox) -> Reading:
        reading = Reading(np.empty((len(slots), len(channels), *box.shape), np.float32))
        unread = set(range(len(slots)))
        waiting = {index: self.copies[s] for index, s in enumerate(slots) if s in self.copies}
        versions: dict[int, list[np.ndarray]] = defaultdict(list)
        while waiting:
            for file, times in _by_file({index: copies[0] for index, copies in waiting.items()}):
                for index, image in _read_file(file, times, channels, box):
                    if isinstance(image, UnreadableFileError):
                        reading.unreadable.setdefault(slots[index], []).append(str(image))
                    elif len(self.copies[slots[index]]) == 1:
                        reading.kelvin[index] = image
                        unread.remove(index)
                    else:
                        versions[index].append(image)
                        if not np.isnan(image).any():
                            first, *others = waiting[index]
                            others = [one for one in others if not _twins(first, one, channels)]
                            waiting[index] = [first, *others]
            waiting = {index: copies[1:] for index, copies in waiting.items() if len(copies) > 1}
        reading.kelvin[sorted(unread)] = np.nan
        for index, images in versions.items():
            reading.kelvin[index], note = reconcile(images, channels)
            if note:
                reading.disputed[slots[index]] = note
        return reading


def _twins(one: Copy, other: Copy, channels: Sequence[str]) -> bool:
    """Whether they are a file and its copy, zip or cube. Size and time can match by chance."""
    names = {PurePath(file.path).name.lower() for file, _ in (one, other)}
    products = {name.removesuffix(".zip").removesuffix(".nat") for name in names}
    if len(products) < len(names):
        return True  # a product and its zip, which is hundreds of times slower to read
    return (len(names) == 1 or any(name.endswith(".zarr") for name in names)) and all(
        one[0].fingerprint(one[1], channel) == other[0].fingerprint(other[1], channel)
        for channel in channels
    )


def _read_file(
    file: ImageFile, times: dict[int, dt.datetime], channels: Sequence[str], box: GeoBox
) -> Iterator[tuple[int, np.ndarray | UnreadableFileError]]:
    """If a file of many images fails, try each alone: damage may be confined to one."""
    try:
        yield from zip(times, file.read(list(times.values()), channels, box), strict=True)
    except UnreadableFileError as error:
        for index, time in times.items():
            alone = len(times) == 1
            yield from [(index, error)] if alone else _read_file(file, {index: time}, channels, box)


def _by_file(copies: dict[int, Copy]) -> list[tuple[ImageFile, dict[int, dt.datetime]]]:
    """Gather the images of each file, so that it is opened and inflated once."""
    files: dict[int, ImageFile] = {}
    times: dict[int, dict[int, dt.datetime]] = defaultdict(dict)
    for index, (file, time) in copies.items():
        files[id(file)] = file
        times[id(file)][index] = time
    return [(file, times[key]) for key, file in files.items()]
