"""The cube that imagery is cropped into as it arrives."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.grid import geographic_bounds
from rainmap.core.regions import Region
from rainmap.core.text import format_bounds
from rainmap.download.transfer import Job, checking
from rainmap.imagery.cube.contents import Request, new_part
from rainmap.imagery.cube.writer import CubeWriter, writing_cube
from rainmap.imagery.source import SensorInfo


class Destination:
    """Many threads may add to it. `part` gives the pixels that it keeps of the sensor's grid."""

    def __init__(self, writer: CubeWriter, imagery: SensorInfo) -> None:
        request = writer.request
        cube = writer.record or request.new_cube(imagery)
        request.check_imagery(cube, imagery)
        if (part := new_part(cube, imagery)) is None:
            raise RainmapError(
                f"The region {request.region.name} is outside the imagery, which lies within "
                f"{format_bounds(geographic_bounds(imagery.grid))}. Check the region: the order "
                "is west,south,east,north."
            )
        self.part = part
        self.channels = writer.channels
        self._slots = set(writer.slots())
        self._writer = writer
        self._lock = threading.Lock()

    def holds(self, *slots: pd.Timestamp) -> bool:
        return self._slots.issuperset(slots)

    def add(self, path: Path) -> bool:
        """Crop a file, and say whether it had any valid pixel in the region."""
        with self._lock, checking(path):
            receipt = self._writer.add(path)
            if receipt.unreadable:
                raise RainmapError(receipt.unreadable[0])
        return bool(receipt.held.any(axis=None))


@contextmanager
def destination(
    job: Job,
    imagery: SensorInfo,
    region: Region,
    channels: str | Sequence[str] | None,
    margin_km: float | None,
) -> Iterator[Destination]:
    if job.dry_run:  # takes no lock, so it can show how far another run has come
        yield Destination(
            CubeWriter(Request.parse(job.output, region, channels, margin_km)), imagery
        )
    else:
        with writing_cube(job.output, region, channels, margin_km) as writer:
            yield Destination(writer, imagery)
