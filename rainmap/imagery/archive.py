"""Imagery of one sensor by slot, the nominal start of each scan, from any mix of files."""

import datetime as dt
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.archive import FileArchive, by_file
from rainmap.core.errors import UnreadableFileError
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
class Archive(FileArchive[ImageFile, dt.datetime]):
    """A slot may have several copies. They are reconciled, whatever their order."""

    description: SensorInfo
    interval: pd.Timedelta
    unreadable: list[str] = field(default_factory=list)  # found so while opening the archive
    # Stands for the area that cubes keep. A cube has the fingerprints of its files, but a map
    # with nodata from the cube may be whole from them.
    crop: int = 0
    passed_over: list[str] = field(default_factory=list)  # files that are not imagery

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
        """The slot's own grid, since SEVIRI's moved in December 2017. None if it has no image."""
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
            for file, times in by_file(every)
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
        versions: dict[int, list[np.ndarray]] = defaultdict(list)
        for index, image in self.read_copies(
            slots,
            read=lambda file, times: file.read(times, channels, box),
            adds_nothing=lambda whole, other: _twins(whole, other, channels),
        ):
            if isinstance(image, UnreadableFileError):
                reading.unreadable.setdefault(slots[index], []).append(str(image))
            elif len(self.copies[slots[index]]) == 1:
                reading.kelvin[index] = image
                unread.remove(index)
            else:
                versions[index].append(image)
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
