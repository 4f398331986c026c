"""SEVIRI from 0°, cropped into a cube."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from rainmap.core.grid import Bounds, geographic_bounds
from rainmap.core.regions import Region
from rainmap.core.windows import Period
from rainmap.download import eumetsat
from rainmap.download.cubes import Destination, destination
from rainmap.download.transfer import Item, Job, transfer
from rainmap.imagery.seviri import level15, names
from rainmap.imagery.seviri.satpy_parts import CHANNEL_ORDER
from rainmap.imagery.source import CHANNELS, SensorInfo

_WHOLE_BYTES = 271_175_723  # unzipped
_HEADER_AND_TRAILER_BYTES = 830_763
_SPARE_DEGREES = 0.1  # for the rounding of a box to pixels, and the grid's shift in 2017


def fetch(
    job: Job,
    *,
    region: Region,
    channels: str | Sequence[str] | None = None,
    margin_km: float | None = None,
    subset: bool = True,
) -> pd.DataFrame:
    imagery = SensorInfo(names.SENSOR, level15.full_disk(), tuple(CHANNELS), names.INTERVAL)
    period = job.period.padded(pd.Timedelta(names.INTERVAL))  # windows need the slot either side
    with (
        destination(job, imagery, region, channels, margin_km) as cube,
        eumetsat.connected(signed_in=not job.dry_run) as client,
    ):
        bounds = _bounds(cube)
        bands = [CHANNEL_ORDER.index(channel) + 1 for channel in cube.channels]

        def fetch_one(name: str, folder: Path) -> bool:
            path = folder / f"{name}{'.nat' if subset else '.zip'}"
            if subset:
                client.save_subset(name, bounds, bands, path)
            else:
                client.save_whole(name, path)
            return cube.add(path)

        pixels = cube.part.box.width * cube.part.box.height * len(bands)
        size = _HEADER_AND_TRAILER_BYTES + pixels * 10 / 8 if subset else _WHOLE_BYTES
        items = [
            Item(
                name,
                Period(slot, slot + names.INTERVAL),
                size,
                cube.holds(slot),
                partial(fetch_one, name),
            )
            for slot, name in _by_slot(client.search(period))
            if period.start <= slot < period.end
        ]
        return transfer(job, client.service, items, eumetsat.JOBS_AT_ONCE)


def _by_slot(products: set[str]) -> list[tuple[pd.Timestamp, str]]:
    """Where two satellites ran side by side, take the newer one's product."""
    found = {
        pd.Timestamp(names.named_slot(match["time"])): name
        for name in sorted(products)
        if (match := names.NATIVE.match(name)) and Path(name).name == name
    }
    return sorted(found.items())


def _bounds(cube: Destination) -> Bounds:
    west, south, east, north = geographic_bounds(cube.part.box)
    west, south = (round(edge - _SPARE_DEGREES, 2) for edge in (west, south))
    east, north = (round(edge + _SPARE_DEGREES, 2) for edge in (east, north))
    return west, south, east, north
