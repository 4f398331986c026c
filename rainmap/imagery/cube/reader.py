"""A cube as image files, one for each shard, so that a worker is sent only those it needs."""

import datetime as dt
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from odc.geo.geobox import GeoBox

from rainmap.core.grid import Layout, locate
from rainmap.imagery.cube.store import COLUMNS, CubeRecord, Part
from rainmap.imagery.source import ScanResult, SensorInfo, no_images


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
