"""Native files (`.nat`), whole or subset, bare or in the zip that the Data Store delivers."""

import datetime as dt
import os
import zipfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from odc.geo.geobox import GeoBox

from rainmap.core.errors import UnreadableFileError, reading
from rainmap.core.grid import locate
from rainmap.imagery.seviri import level15
from rainmap.imagery.seviri.names import INTERVAL, SENSOR, is_zip, native_members
from rainmap.imagery.source import CHANNELS, SensorInfo, file_fingerprint, no_images

MAX_UNPACKED_BYTES = 2**30  # a full disk is 271 MB
_SKIP_BYTES = 2**20
_LINE_PREFIX = 65  # bytes before the pixels of each channel's line; the last three are flags
_LINE_NUMBER_AT = 51  # within those


@dataclass(frozen=True, slots=True)
class NativeFile:
    path: str
    time: dt.datetime
    platform: str = ""
    thorough: bool = False  # test a zip's checksum, even where that means inflating more of it

    @classmethod
    def from_header(cls, path: str, thorough: bool) -> "NativeFile":
        """For a file whose name does not give its time."""
        with _opened(path) as product:
            return cls(path, product.header.time, thorough=thorough)

    @property
    def times(self) -> Sequence[dt.datetime]:
        return (self.time,)

    @property
    def series(self) -> Hashable:
        return "native", self.platform, self.time.year, self.time.month

    def describe(self) -> SensorInfo:
        with _opened(self.path) as product:
            channels = tuple(name for name in product.channels if name in CHANNELS)
            return SensorInfo(SENSOR, product.header.grid, channels, INTERVAL, product.layout.grid)

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        return file_fingerprint(self.path)

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        with _opened(self.path) as product:
            where = locate(box, product.layout.grid)
            # Rapid scans at five and ten past share the slot's quarter of an hour.
            if where is None or dt.timedelta(0) < product.header.time - self.time < INTERVAL:
                return no_images(times, channels, box)
            level15.check_time(self.path, self.time, product.header.time)
            kelvin = product.layout.read(partial(product.fetch, channels), *where, (len(channels),))
            if isinstance(file := product.file, _ZipMember) and (
                self.thorough or not product.next_line_is_in_place()
            ):
                file.test_checksum()
        return kelvin[None]


class _ZipMember:
    """A zipped file that is read forwards only, and so is inflated at most once."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.read, self.tell, self.size = file.read, file.tell, size

    def seek(self, position: int) -> None:
        """By reading: since Python 3.12, a real seek can switch the checksum off."""
        left = position - self.tell()
        while left > 0 and (skipped := len(self.read(min(left, _SKIP_BYTES)))):
            left -= skipped

    def test_checksum(self) -> None:
        self.seek(self.size)


class _Product:
    """An open file. Each of its records holds one scan line of every channel."""

    def __init__(self, file: IO[bytes] | _ZipMember, size: int) -> None:
        self.file = file
        start = file.read(10)
        layout = level15.native_header(start == b"FormatName")
        if size < layout.itemsize:
            raise ValueError(f"{size:,} bytes is less than a header")
        record = np.frombuffer(start + file.read(layout.itemsize - len(start)), layout)[0]
        self.header = level15.Header(record["15_DATA_HEADER"])
        selection = (
            record["15_SECONDARY_PRODUCT_HEADER"]
            if start == b"FormatName"
            else level15.NATIVE_FULL_DISK
        )
        south, north, east, west = (
            int(selection[f"{edge}SelectedRectangle"]["Value"])
            for edge in ("SouthLine", "NorthLine", "EastColumn", "WestColumn")
        )
        self.layout = level15.scan_layout(self.header.grid, south, north, east, west)
        bands = np.bytes_(selection["SelectedBandIDs"]["Value"]).decode()
        self.channels = [
            name for name, mark in zip(level15.CHANNEL_ORDER, bands, strict=False) if mark == "X"
        ]

        width = west - east + 1
        self._first_record, self._first_line = layout.itemsize, south
        self._line_bytes = _LINE_PREFIX + level15.packed_bytes(slice(0, width)).stop
        self._record_bytes = self._line_bytes * sum(name != "HRV" for name in self.channels)
        if "HRV" in self.channels:  # three lines of it, and of a full disk only half the width
            columns = int(selection["NumberColumnsHRV"]["Value"]) // (1 + (width == level15.SIZE))
            self._record_bytes += 3 * (_LINE_PREFIX + columns * 5 // 4)
        records = (north - south + 1) * self._record_bytes
        expected = layout.itemsize + records + level15.NATIVE_TRAILER.itemsize
        if not expected <= size < expected + records // 10:
            raise ValueError(f"it has {size:,} bytes where its header calls for {expected:,}")

    def fetch(self, channels: Sequence[str], rows: slice, columns: slice) -> np.ndarray:
        shape = (len(channels), rows.stop - rows.start, columns.stop - columns.start)
        kelvin = np.full(shape, np.nan, np.float32)
        held = [name for name in self.channels if name in channels]  # in the file's order
        offsets = [self.channels.index(name) * self._line_bytes + _LINE_PREFIX - 3 for name in held]
        pixels = level15.packed_bytes(columns)
        length = 3 + pixels.stop
        first = self._first_record + rows.start * self._record_bytes
        records = range(first, first + shape[1] * self._record_bytes, self._record_bytes)
        read_at = _reader_at(self.file)  # only ever forwards, for a zip
        pieces = [read_at(length, record + offset) for record in records for offset in offsets]
        lines = np.frombuffer(b"".join(pieces), np.uint8).reshape(shape[1], len(held), length)
        for index, name in enumerate(held):
            image = self.header.kelvin(name, lines[:, index, 3:][:, pixels], columns)
            image[level15.unusable(*lines[:, index, :3].T)] = np.nan
            kelvin[channels.index(name)] = image
        return kelvin

    def next_line_is_in_place(self) -> bool:
        """Damage in a zip can shift all that follows it, which the lines' own numbers show."""
        row = -((self._first_record - self.file.tell()) // self._record_bytes)
        self.file.seek(self._first_record + row * self._record_bytes + _LINE_NUMBER_AT)
        return int.from_bytes(self.file.read(4), "big") == self._first_line + row


def _reader_at(file: IO[bytes] | _ZipMember) -> Callable[[int, int], bytes]:
    """One system call for a line where there can be, since each hands the GIL to another thread."""
    if hasattr(os, "pread") and not isinstance(file, _ZipMember):
        return partial(os.pread, file.fileno())

    def read_at(length: int, position: int) -> bytes:
        file.seek(position)
        return file.read(length)

    return read_at


@contextmanager
def _opened(path: str) -> Iterator[_Product]:
    with reading(path):
        if is_zip(path):
            with _open_in_zip(path) as member:
                yield _Product(member, member.size)
        else:
            with Path(path).open("rb", buffering=0) as file:
                yield _Product(file, os.fstat(file.fileno()).st_size)


@contextmanager
def _open_in_zip(path: str) -> Iterator[_ZipMember]:
    with zipfile.ZipFile(path) as archive:
        members = native_members(archive)
        if len(members) != 1:
            raise UnreadableFileError(
                path, f"it holds {len(members)} .nat files, not one. Unzip it."
            )
        if (size := members[0].file_size) > MAX_UNPACKED_BYTES:
            raise UnreadableFileError(
                path, "it unpacks to over 1 GiB, so is no SEVIRI image. Remove it."
            )
        with archive.open(members[0]) as file:
            yield _ZipMember(file, size)
