from collections.abc import Sequence

import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike
from rainmap.core.grid import geographic_bounds
from rainmap.core.regions import Region, RegionLike, parse_region
from rainmap.core.text import format_bounds, listed
from rainmap.core.windows import Period, TimeLike
from rainmap.imagery.cube.writer import (
    ADDED,
    DIFFERENT,
    FILLED,
    REPLACED,
    IngestReport,
    writing_cube,
)
from rainmap.imagery.opening import Imagery


def ingest(
    imagery: Imagery,
    region: RegionLike,
    output: PathLike,
    *,
    where: str | Sequence[str] = (),
    channels: str | Sequence[str] | None = None,
    margin_km: float | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Keep a region's pixels, without loss, in a compressed cube that stands in for the files.

    Args:
        imagery: Files, folders, globs and cubes of one sensor, or an xarray object in kelvin.
        region: A name, (west, south, east, north) in degrees, or a vector file.
        output: The cube to make or add to. Its name ends in `.zarr`.
        where: `FIELD=VALUE` conditions that pick polygons from the vector file.
        channels: Thermal channels by SEVIRI's names, or "all". By default, the cube's own, or
            else IR_108 and the two water vapour channels.
        margin_km: How far around the region to keep. By default, the cube's own, or else 200.
        start: Keep images taken at or after this time, in UTC.
        end: Keep images taken before this time. A bare date includes that day.
        overwrite: Where the imagery and the cube differ, take the imagery's values.

    Returns:
        For each slot of the imagery (rows) and each channel asked for (columns), the share of the
        region and its margin that the cube now holds: 0 if it was not kept. `attrs` lists the
        slots that were `added`, `filled`, `replaced` or found `different` and left as they were,
        and has `channels_left_out`, the files `passed_over` as not imagery, and those that
        were `unreadable`.

    Raises:
        RainmapError: If the cube holds none of the imagery afterwards. No cube is made then.
    """
    area, period = parse_region(region, where), Period.parse(start, end)
    with writing_cube(output, area, channels, margin_km) as cube:
        receipt = cube.add(imagery, period, overwrite=overwrite)
        held = receipt.held
        if cube.record is None or not held.any(axis=None):
            raise _nothing_kept(receipt, area)
        held.attrs = {
            outcome: [slot for slot, its in receipt.outcomes.items() if its == outcome]
            for outcome in (ADDED, FILLED, REPLACED, DIFFERENT)
        } | {
            "cube": str(output),
            "sensor": cube.record.sensor,
            "simulated": cube.record.simulated,
            "region": area.name,
            "margin_km": cube.record.margin_km,
            "channels_left_out": [name for name in receipt.imagery.channels if name not in held],
            "period": None if period == Period() else str(period),
            "passed_over": receipt.passed_over,
            "unreadable": receipt.unreadable,
        }
    return held


def _nothing_kept(receipt: IngestReport, region: Region) -> RainmapError:
    imagery = receipt.imagery
    if not set(receipt.held) & set(imagery.channels):
        return RainmapError(
            f"The imagery has no {listed(receipt.held)}, only {listed(imagery.channels, 8)}. "
            "Name those to keep with --channels."
        )
    if receipt.unreadable:
        return RainmapError(f"No image could be kept. {receipt.unreadable[0]}")
    if receipt.held.empty:
        return RainmapError("No image was taken in the period. Widen --start and --end.")
    covered = format_bounds(geographic_bounds(imagery.covered or imagery.grid))
    return RainmapError(
        f"The region {region.name} has no pixel in the imagery, which lies within {covered}. "
        "Check the region: the order is west,south,east,north."
    )
