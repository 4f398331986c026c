"""The grid of a region's maps, and which of the sensor's pixels fills each of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError
from rainmap.core.grid import (
    cut,
    enclosing,
    find_pixels,
    geographic_bounds,
    lattice_box,
    nominal_pixel_km,
    positions,
    satellite_longitude,
    tiles,
)
from rainmap.core.regions import Region
from rainmap.core.text import format_bounds
from rainmap.imagery.source import SensorInfo
from rainmap.maps.records import GridKind, RunRecord

_BLOCK = 1024  # a whole disk's coordinates would take gigabytes at once
_SAMPLES = 64  # along each side, for a first look at where a region lies


@dataclass(frozen=True, eq=False)
class Resampler:
    """Nearest-neighbour resampling from a box of the sensor's grid to a map."""

    box: GeoBox  # the smallest that holds every pixel needed
    needed: np.ndarray  # (y, x) over the box
    sources: np.ndarray  # for each map pixel, a flat index into the box, or -1
    region_pixels: int  # of the map: those inside the outline, whether the sensor sees them or not

    @cached_property
    def sees_all(self) -> bool:
        return np.count_nonzero(self.sources >= 0) == self.region_pixels

    def resample(self, values: np.ndarray, nodata: float) -> np.ndarray:
        return np.append(values.ravel(), values.dtype.type(nodata))[self.sources]


def whole_blocks(part: slice, stride: int, first: int = 0) -> slice:
    """Widen some rows or columns to whole blocks, one of which starts at `first`."""
    return slice(
        part.start - (part.start - first) % stride, part.stop + (first - part.stop) % stride
    )


def find_resampler(
    sensor_grid: GeoBox, map_grid: GeoBox, region: Region, stride: int = 1, margin: int = 0
) -> Resampler | None:
    """None if the sensor sees no part of the region. The box is of a network's whole blocks."""
    sources = np.full(map_grid.shape.yx, -1, np.int32)
    region_pixels, corners = 0, []
    for part in tiles(map_grid.shape.yx, _BLOCK):
        lon, lat = positions(cut(map_grid, *part))
        wanted = region.holds(lon, lat)
        rows, columns, seen = find_pixels(sensor_grid, lon, lat)
        seen &= wanted
        region_pixels += int(wanted.sum())
        sources[part] = np.where(seen, rows * sensor_grid.width + columns, -1)
        if seen.any():
            corners += [(pick(rows[seen]), pick(columns[seen])) for pick in (np.min, np.max)]
    if not corners:
        return None

    # Counted from the projection's origin, which no crop moves. Edges lie at whole or half pixels.
    affine = sensor_grid.affine
    origin = (-int(np.floor(edge + 0.3)) for edge in (affine.f / affine.e, affine.c / affine.a))
    box_rows, box_columns = (
        whole_blocks(part, stride, first + margin)
        for part, first in zip(enclosing(*np.array(corners).T), origin, strict=True)
    )
    box = cut(sensor_grid, box_rows, box_columns)
    needed = np.zeros(box.shape.yx, bool)
    for part in tiles(map_grid.shape.yx, _BLOCK):
        seen = sources[part] >= 0
        rows, columns = np.divmod(sources[part][seen], sensor_grid.width)
        rows, columns = rows - box_rows.start, columns - box_columns.start
        needed[rows, columns] = True
        sources[part][seen] = rows * box.width + columns
    return Resampler(box, needed, sources, region_pixels)


def choose_grid(
    region: Region, kind: GridKind, imagery: SensorInfo, earlier: RunRecord | None
) -> tuple[GeoBox, GeoBox]:
    """Give the maps' grid, and a box of the sensor's grid that holds every pixel under it."""
    lattice = lattice_box(region.bounds)
    # A first look at a few of the pixels spares the client of a cluster from projecting them all.
    coarse = lattice.zoom_to((min(lattice.height, _SAMPLES), min(lattice.width, _SAMPLES)))
    if kind == "latlon" and find_resampler(imagery.grid, coarse, region):
        found = find_resampler(imagery.grid, coarse, Region(region.name, region.bounds))
        assert found is not None
        return lattice, found.box.pad(*(size // _SAMPLES + 2 for size in found.box.shape.wh))
    found = find_resampler(imagery.grid, lattice, region)
    if found is None:
        parts = (cut(lattice, *part) for part in tiles(lattice.shape.yx, _BLOCK))
        if any(region.holds(*positions(part)).any() for part in parts):
            raise outside_imagery(region, imagery)
        raise RainmapError(
            f"The region {region.name} is too small to hold the centre of a pixel, which is "
            "2.8 km across. Map a box around it, and use `extract` with the polygon."
        )
    if kind == "latlon":
        return lattice, found.box
    return _earlier_native_grid(earlier, region, imagery) or found.box, found.box.pad(1)


def outside_imagery(region: Region, imagery: SensorInfo) -> RainmapError:
    covered = geographic_bounds(imagery.covered or imagery.grid)
    disk = "" if imagery.satellite_longitude is None else "the part of the disk within "
    return RainmapError(
        f"The region {region.name} has no pixel in the imagery, which covers {disk}"
        f"{format_bounds(covered)}. Check the region: the order is west,south,east,north."
    )


def _earlier_native_grid(
    earlier: RunRecord | None, region: Region, imagery: SensorInfo
) -> GeoBox | None:
    """A folder keeps its first native grid, though SEVIRI's has since moved half a pixel."""
    if not earlier or earlier.grid.kind != "native" or earlier.region.bounds != region.bounds:
        return None
    grid = earlier.grid.geobox()
    sensor = nominal_pixel_km(grid), satellite_longitude(grid)
    return grid if sensor == (imagery.pixel_km, imagery.satellite_longitude) else None
