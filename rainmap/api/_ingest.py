from collections.abc import Sequence

import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike
from rainmap.core.grid import geographic_bounds
from rainmap.core.regions import Region, RegionLike, parse_region
from rainmap.core.text import format_bounds, listed, option
from rainmap.core.windows import Period, TimeLike
from rainmap.imagery import screening
from rainmap.imagery.cube.filling import ADDED, DIFFERENT, FILLED, REPAIRED, REPLACED
from rainmap.imagery.cube.writer import IngestReport, writing_cube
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
        region and its margin that the cube gave back: 0 if it was not kept. `attrs` lists the
        slots that were `added`, `filled`, `replaced`, `repaired` or found `different` and left as
        they were. It gives the reason for each slot that is `suspect`, and has
        `channels_left_out`, the files `passed_over` as not imagery, and those that were
        `unreadable`.

    Raises:
        RainmapError: If the imagery cannot be the infrared window, or the cube holds none of it
            afterwards. No cube is made then.
    """
    area, period = parse_region(region, where), Period.parse(start, end)
    with writing_cube(output, area, channels, margin_km) as cube:
        report = cube.add(imagery, period, overwrite=overwrite, review=True)
        held = report.held
        if cube.record is None or not held.any(axis=None):
            raise _nothing_kept(report, area)
        outcomes = report.outcomes | dict.fromkeys(sorted(report.repaired), REPAIRED)
        held.attrs = {
            outcome: [slot for slot, its in outcomes.items() if its == outcome]
            for outcome in (ADDED, FILLED, REPLACED, REPAIRED, DIFFERENT)
        } | {
            "cube": str(output),
            "sensor": cube.record.sensor,
            "simulated": cube.record.simulated,
            "region": area.name,
            "margin_km": cube.record.margin_km,
            "channels_left_out": [name for name in report.imagery.channels if name not in held],
            "period": None if period == Period() else str(period),
            "passed_over": report.passed_over,
            "unreadable": sorted(report.unreadable),
            "suspect": dict(sorted(report.suspect.items())),
        }
    return held


def _nothing_kept(report: IngestReport, region: Region) -> RainmapError:
    imagery = report.imagery
    if not set(report.held) & set(imagery.channels):
        return RainmapError(
            f"The imagery has no {listed(report.held)}, only {listed(imagery.channels, 8)}. "
            f"Name those to keep with {option('channels')}."
        )
    if report.unreadable:
        return RainmapError(f"No image could be kept. {report.unreadable.summary()}")
    if report.suspect:
        return RainmapError(
            f"No image could be kept: {screening.summary(report.suspect)}. "
            "Give one file for each time."
        )
    if report.held.empty:
        return RainmapError(
            f"No image was taken in the period. Widen {option('start')} and {option('end')}."
        )
    covered = format_bounds(geographic_bounds(imagery.covered or imagery.grid))
    return RainmapError(
        f"The region {region.name} has no pixel in the imagery, which lies within {covered}. "
        "Check the region: the order is west,south,east,north."
    )
