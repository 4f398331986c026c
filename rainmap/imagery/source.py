"""The interfaces between image formats and the rest of rainmap."""

import datetime as dt
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from odc.geo.geobox import GeoBox

from rainmap.core.grid import nominal_pixel_km, satellite_longitude

# Thermal channels go by SEVIRI's names, whatever the sensor. Wavelengths are in µm.
CHANNELS = {
    "IR_039": 3.9,
    "WV_062": 6.2,
    "WV_073": 7.3,
    "IR_087": 8.7,
    "IR_097": 9.7,
    "IR_108": 10.8,
    "IR_120": 12.0,
    "IR_134": 13.4,
}

_FINGERPRINTS = 2**63  # a cube keeps them as int64
_SCATTER = 0x9E3779B97F4A7C15  # so that no change of size is undone by a change of time


@dataclass(frozen=True)
class SensorInfo:
    """What a file's header says."""

    sensor: str
    grid: GeoBox
    channels: tuple[str, ...]
    interval: dt.timedelta | None  # None where only the spacing of the images can tell
    covered: GeoBox | None = None  # the part of `grid` that the file holds, if not all
    simulated: bool = False

    @property
    def pixel_km(self) -> float:
        return nominal_pixel_km(self.grid)

    @property
    def satellite_longitude(self) -> float | None:
        return satellite_longitude(self.grid)


class ImageFile(Protocol):
    """One file, or the set of files that makes up an image. Picklable, and cheap to make.

    Its methods raise `UnreadableFileError` if it is damaged.
    """

    @property
    def path(self) -> str: ...

    @property
    def times(self) -> Sequence[dt.datetime]: ...

    @property
    def series(self) -> Hashable:
        """Equal for files that are likely to have the same description."""

    def describe(self) -> SensorInfo: ...

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        """A number that changes when the image does. 0 says that the file is without it."""

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        """Kelvin as (time, channel, y, x), NaN for whatever the file lacks.

        All is NaN if the file's pixels do not line up with the box.
        """


@dataclass
class ScanResult:
    files: list[ImageFile] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # files that are not imagery
    crops: list[str] = field(default_factory=list)  # the areas that any cubes keep

    def extend(self, other: "ScanResult") -> None:
        self.files += other.files
        self.unreadable += other.unreadable
        self.passed_over += other.passed_over
        self.crops += other.crops


@dataclass
class Reading:
    kelvin: np.ndarray  # (slot, channel, y, x), NaN where missing
    unreadable: dict[dt.datetime, list[str]] = field(default_factory=dict)
    disputed: dict[dt.datetime, str] = field(default_factory=dict)  # how a slot's files differ


_nested: ContextVar[list[Reading] | None] = ContextVar("nested", default=None)


@contextmanager
def nested_readings() -> Iterator[list[Reading]]:
    """Gather the readings made by dask tasks on this thread, whose arrays cannot carry notes."""
    readings: list[Reading] = []
    token = _nested.set(readings)
    try:
        yield readings
    finally:
        _nested.reset(token)


def pass_up(reading: Reading) -> bool:
    """Hand a task's notes to `nested_readings`. False if nobody is gathering them."""
    if (readings := _nested.get()) is not None:
        readings.append(replace(reading, kelvin=np.empty(0)))
    return readings is not None


def no_images(times: Sized, channels: Sequence[str], box: GeoBox) -> np.ndarray:
    return np.full((len(times), len(channels), *box.shape), np.nan, np.float32)


def as_slice(positions: list[int]) -> slice | np.ndarray:
    """netCDF and Zarr read a slice much faster than a list."""
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    regular = step > 0 and positions == list(range(positions[0], positions[-1] + 1, step))
    return slice(positions[0], positions[-1] + 1, step) if regular else np.array(positions)


def file_fingerprint(path: str) -> int:
    """From size and modification time, not the folder, so that a moved archive is not new."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return 0
    return (status.st_size * _SCATTER + status.st_mtime_ns) % _FINGERPRINTS


def combine_fingerprints(fingerprints: Iterable[int]) -> int:
    """One alone stays as it is, so that a cube can stand for the files that it was made from."""
    return sum(fingerprints) % _FINGERPRINTS
