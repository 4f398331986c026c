"""NCEP/CPC merged infrared, cropped into a cube."""

from functools import partial
from pathlib import Path

import pandas as pd
from affine import Affine
from odc.geo.geobox import GeoBox

from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.regions import Region
from rainmap.core.windows import HOUR, Period
from rainmap.download import earthdata
from rainmap.download.cubes import destination
from rainmap.download.transfer import Item, Job, transfer
from rainmap.imagery.cf import MERGIR, MERGIR_INTERVAL
from rainmap.imagery.source import SensorInfo

_ROWS, _COLUMNS = 3298, 9896
_GRID = GeoBox((_ROWS, _COLUMNS), Affine(360 / _COLUMNS, 0, -180, 0, -120 / _ROWS, 60), "EPSG:4326")
_SPARE_PIXELS = 2  # the file's float32 coordinates may round the cube's edges another way


def fetch(
    job: Job, *, region: Region, margin_km: float | None = None, subset: bool = True
) -> pd.DataFrame:
    imagery = SensorInfo(MERGIR, _GRID, (WINDOW_CHANNEL,), MERGIR_INTERVAL)
    period = job.period.padded(pd.Timedelta(MERGIR_INTERVAL))  # windows need the slot either side
    with (
        destination(job, imagery, region, WINDOW_CHANNEL, margin_km) as cube,
        earthdata.connected(signed_in=not job.dry_run) as client,
    ):
        (top, bottom), (left, right) = cube.part.rows, cube.part.columns
        axes = {
            "time": range(2),
            "lat": _widened(_ROWS - bottom, _ROWS - top, _ROWS),  # files start in the south
            "lon": _widened(left, right, _COLUMNS),
        }
        wanted = earthdata.Subset("Tb", axes) if subset else None

        def fetch_one(granule: earthdata.Granule, folder: Path) -> bool:
            client.save(granule, wanted, folder / granule.name)
            return cube.add(folder / granule.name)

        items = [
            Item(
                granule.name,
                hour,
                earthdata.expected_bytes(granule, wanted),
                cube.holds(granule.start, granule.start + MERGIR_INTERVAL),
                partial(fetch_one, granule),
            )
            for granule in client.search("GPM_MERGIR", "1", period)
            if not period.overlap(hour := Period(granule.start, granule.start + HOUR)).is_empty
        ]
        return transfer(job, client.service, items, earthdata.WORKERS)


def _widened(start: int, stop: int, size: int) -> range:
    return range(max(start - _SPARE_PIXELS, 0), min(stop + _SPARE_PIXELS, size))
