"""HRIT: a prologue and up to eight segments for each channel, perhaps compressed."""

import bz2
import datetime as dt
import io
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from odc.geo.geobox import GeoBox

from rainmap.core.errors import UnreadableFileError, reading
from rainmap.core.grid import clip, locate
from rainmap.imagery.seviri import level15
from rainmap.imagery.seviri.names import INTERVAL, SENSOR
from rainmap.imagery.source import (
    CHANNELS,
    SensorInfo,
    combine_fingerprints,
    file_fingerprint,
    no_images,
)

MAX_UNPACKED_BYTES = 2**26  # a segment is 2 MB
_SEGMENT_LINES = 464
_LINE_BYTES = level15.SIZE * 5 // 4
_WELL_ON_EARTH = 1790  # pixels from the centre of the disk, whose radius is about 1,808


@dataclass(frozen=True, slots=True)
class HritImage:
    """The files of one slot from one satellite. The epilogue holds nothing that is needed."""

    stream: str
    time: dt.datetime
    prologue: str | None
    segments: dict[tuple[str, int], str]  # by channel and number

    @classmethod
    def gather(
        cls, stream: str, time: dt.datetime, files: Iterable[tuple[str, str, str]]
    ) -> list["HritImage"]:
        """From the channel, segment and path of each file. Files held twice make two images."""
        prologues: list[str] = []
        segments: dict[tuple[str, int], list[str]] = {}
        # Uncompressed files come first, being much faster to read.
        for channel, segment, path in sorted(files, key=lambda file: not file[2].endswith("-__")):
            if segment == "PRO___":
                prologues.append(path)
            elif channel in CHANNELS and segment.isdigit():
                segments.setdefault((channel, int(segment)), []).append(path)
        count = max(map(len, [prologues, *segments.values()])) if segments else 0
        return [
            cls(
                stream,
                time,
                prologues[copy % len(prologues)] if prologues else None,
                {key: paths[copy % len(paths)] for key, paths in segments.items()},
            )
            for copy in range(count)
        ]

    @property
    def path(self) -> str:
        return next(iter(self.segments.values()))

    @property
    def times(self) -> Sequence[dt.datetime]:
        return (self.time,)

    @property
    def series(self) -> Hashable:
        return "hrit", self.stream, self.time.year, self.time.month, frozenset(self.segments)

    def describe(self) -> SensorInfo:
        grid = self._header().grid
        channels, numbers = zip(*self.segments, strict=True)
        lines = (min(numbers) - 1) * _SEGMENT_LINES + 1, max(numbers) * _SEGMENT_LINES
        covered = level15.scan_layout(grid, *lines).grid
        return SensorInfo(SENSOR, grid, tuple(sorted(set(channels))), INTERVAL, covered)

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        paths = [path for (name, _), path in self.segments.items() if name == channel]
        if paths and self.prologue:
            paths.append(self.prologue)
        return combine_fingerprints(map(file_fingerprint, paths))

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        header = self._header()
        where = locate(box, header.grid)
        if where is None:
            return no_images(times, channels, box)
        layout = level15.scan_layout(header.grid, 1, level15.SIZE)
        return layout.read(partial(self._fetch, header, channels), *where, (len(channels),))[None]

    def absent_segments(self, channels: Sequence[str], box: GeoBox) -> set[int]:
        """Those that the box lies in, but that it lacks."""
        where = locate(box, self._header().grid)
        rows = clip(where[0], level15.SIZE)[0] if where else slice(0, 0)
        numbers = {
            (level15.SIZE - 1 - row) // _SEGMENT_LINES + 1 for row in range(rows.start, rows.stop)
        }
        return {n for n in numbers for channel in channels if (channel, n) not in self.segments}

    def _header(self) -> level15.Header:
        if self.prologue is None:
            raise UnreadableFileError(
                self.path, "its slot has no prologue (-PRO-) to calibrate it. Add that file."
            )
        with reading(self.prologue), _open(self.prologue) as file:
            _read_header(file)
            layout = level15.HRIT_PROLOGUE
            header = level15.Header(np.frombuffer(file.read(layout.itemsize), layout)[0])
        level15.check_time(self.prologue, self.time, header.time)
        return header

    def _fetch(
        self, header: level15.Header, channels: Sequence[str], rows: slice, columns: slice
    ) -> np.ndarray:
        shape = (len(channels), rows.stop - rows.start, columns.stop - columns.start)
        kelvin = np.full(shape, np.nan, np.float32)
        for (channel, number), path in self.segments.items():
            first = (number - 1) * _SEGMENT_LINES
            lines, in_box = clip(slice(rows.start - first, rows.stop - first), _SEGMENT_LINES)
            if channel in channels and lines.start < lines.stop:
                with reading(path):
                    packed, bad = _read_lines(path, channel, number, lines)
                    image = header.kelvin(
                        channel, packed[:, level15.packed_bytes(columns)], columns
                    )
                image[bad] = np.nan
                kelvin[channels.index(channel), in_box] = image
        return kelvin


def _read_lines(
    path: str, channel: str, number: int, lines: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Give packed lines of a segment, and which of them are flagged as unusable."""
    with _open(path) as file:
        header = _read_header(file)
        holds = level15.CHANNEL_ORDER[header["spectral_channel_id"] - 1]
        if (holds, header["segment_sequence_number"]) != (channel, number):
            raise ValueError("it holds another channel or segment than its name says")
        flags = header["image_segment_line_quality"]
        bad = level15.unusable(*(flags[f"line_{flag}"] for flag in level15.FLAGS))
        if header["compression_flag_for_data"]:
            file.seek(0)
            return _decompress(file.read(), number, bad)[lines], bad[lines]
        file.seek(lines.start * _LINE_BYTES, io.SEEK_CUR)
        count = lines.stop - lines.start
        packed = np.frombuffer(file.read(count * _LINE_BYTES), np.uint8)
    return packed.reshape(count, _LINE_BYTES), bad[lines]


def _decompress(content: bytes, number: int, bad: np.ndarray) -> np.ndarray:
    """The decoder does not report damage. It gives one false block, and then zeros to the end."""
    file = io.BytesIO(level15.decompress_hrit(content))
    _read_header(file)
    packed = np.frombuffer(file.read(_SEGMENT_LINES * _LINE_BYTES), np.uint8)
    packed = packed.reshape(_SEGMENT_LINES, _LINE_BYTES)
    from_equator = np.arange(_SEGMENT_LINES) + (number - 1) * _SEGMENT_LINES - level15.SIZE // 2
    for line in np.flatnonzero(~bad & (np.abs(from_equator) < _WELL_ON_EARTH))[-1:]:
        limb = level15.SIZE // 2 + math.isqrt(_WELL_ON_EARTH**2 - from_equator[line] ** 2)
        if not packed[line, limb * 5 // 4 :].any():
            raise ValueError("its compressed pixels end too soon")
    return packed


def _open(path: str) -> IO[bytes]:
    if not path.lower().endswith(".bz2"):
        return Path(path).open("rb")
    with bz2.open(path) as file:
        content = file.read(MAX_UNPACKED_BYTES + 1)
    if len(content) > MAX_UNPACKED_BYTES:
        raise UnreadableFileError(path, "it unpacks to over 64 MiB, so is not HRIT. Remove it.")
    return io.BytesIO(content)


def _read_header(file: IO[bytes]) -> dict[str, Any]:
    """Check that the file is whole, and leave it at the start of its data."""
    header = level15.read_hrit_header(file)
    start = int(header["total_header_length"])
    expected, size = start + int(header["data_field_length"]) // 8, file.seek(0, io.SEEK_END)
    if size < expected:
        raise ValueError(f"it has {size:,} bytes where its header calls for {expected:,}")
    file.seek(start)
    return header
