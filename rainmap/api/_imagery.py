import re
from collections.abc import Sequence

import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.grid import clip, cut, geographic_bounds, locate
from rainmap.core.regions import Region, RegionLike, parse_region
from rainmap.core.text import format_bounds, joined, option
from rainmap.core.windows import Period, TimeLike
from rainmap.imagery import opening
from rainmap.imagery.cube.contents import DEFAULT_MARGIN_KM, MAX_MARGIN_KM, pixels_around
from rainmap.imagery.lazy import lazy_dataset, one_grid
from rainmap.imagery.opening import Imagery
from rainmap.imagery.source import CHANNELS


def open_imagery(
    paths: Imagery,
    region: RegionLike | None = None,
    *,
    where: str | Sequence[str] = (),
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    channels: str | Sequence[str] | None = None,
    margin_km: float = DEFAULT_MARGIN_KM,
) -> xr.Dataset:
    """Open imagery as a lazy Dataset, which `predict`, `train` and `ingest` take for the files.

    Args:
        paths: Files, folders, globs, cubes and Zarr stores of one sensor.
        region: A name, (west, south, east, north) in degrees, or a vector file. By default, all
            that the imagery covers.
        where: `FIELD=VALUE` conditions that pick polygons from the vector file.
        start: Take images at or after this time, in UTC.
        end: Take images before this time. A bare date includes that day.
        channels: Thermal channels by SEVIRI's names. By default, all that the imagery has.
        margin_km: How far around the region to take, since models look at the surroundings.

    Returns:
        A dask-backed variable in kelvin for each channel, such as `IR_108`, over (time, y, x) or
        (time, lat, lon), north-up on the sensor's own pixels, with the grid mapping `crs`. Times
        are the slots that have a file. Values are not screened or filled. Missing ones are NaN,
        as are those of an unreadable file, which is named when they are used.

    Raises:
        RainmapError: If there is no image of the region and period, or the grid changes in it.
    """
    if not 0 <= margin_km <= MAX_MARGIN_KM:
        raise UsageError(f"A margin cannot be {margin_km:g} km. Give 0 to {MAX_MARGIN_KM:,}.")
    if where and region is None:
        raise UsageError(f"{option('where')} picks polygons. Give a vector file as the region.")
    area, period = None if region is None else parse_region(region, where), Period.parse(start, end)
    source = opening.open_imagery(paths, period)
    if not (slots := list(source.slots(period).to_pydatetime())):
        raise RainmapError(
            f"No image was taken in the period {period}. "
            f"Widen {option('start')} and {option('end')}."
        )
    grid, covered = one_grid(source, slots), source.description.covered
    if area:
        box = _around(area, margin_km, grid)
    else:
        box = covered if covered is not None and locate(covered, grid) else grid
    return lazy_dataset(source, slots, _choose(channels, source.description.channels), box)


def _around(region: Region, margin_km: float, grid: GeoBox) -> GeoBox:
    if (wanted := pixels_around(grid, region.bounds, margin_km)) is None:
        raise RainmapError(
            f"The region {region.name} has no pixel in the imagery, which lies within "
            f"{format_bounds(geographic_bounds(grid))}. "
            "Check the region: the order is west,south,east,north."
        )
    return cut(grid, *(clip(part, size)[0] for part, size in zip(wanted, grid.shape, strict=True)))


def _choose(channels: str | Sequence[str] | None, held: Sequence[str]) -> list[str]:
    text = channels if isinstance(channels, str) else ",".join(channels or ())
    asked = re.findall(r"[^\s,;]+", text.upper())
    if asked in ([], ["ALL"]):
        asked = list(held)
    if lacking := [name for name in asked if name not in held]:
        raise RainmapError(
            f"The imagery has no {joined(lacking)}, only {joined(held)}. "
            f"Name some of those with {option('channels')}."
        )
    return [name for name in CHANNELS if name in asked]
