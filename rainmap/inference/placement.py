"""Which of the sensor's pixels fills each pixel of a map."""

from dataclasses import dataclass

import numpy as np
from odc.geo.geobox import GeoBox

from rainmap.core.grid import cut, enclosing, find_pixels, positions, tiles
from rainmap.core.regions import Region

_STRIP = 1024  # a whole disk's coordinates would take gigabytes at once


@dataclass(frozen=True, eq=False)
class Resampler:
    """Nearest-neighbour resampling from a box of the sensor's grid to a map."""

    box: GeoBox  # the smallest that holds every pixel needed
    needed: np.ndarray  # (y, x) over the box
    sources: np.ndarray  # for each map pixel, a flat index into the box, or -1
    region_pixels: int  # of the map: those inside the outline, whether the sensor sees them or not

    def place(self, values: np.ndarray, nodata: float) -> np.ndarray:
        return np.append(values.ravel(), values.dtype.type(nodata))[self.sources]


def find_placement(sensor_grid: GeoBox, map_grid: GeoBox, region: Region) -> Resampler | None:
    """None if the sensor sees no part of the region."""
    sources = np.full(map_grid.shape.yx, -1, np.int32)
    region_pixels, corners = 0, []
    for part in tiles(map_grid.shape.yx, _STRIP):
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

    box_rows, box_columns = enclosing(*np.array(corners).T)
    box = cut(sensor_grid, box_rows, box_columns)
    needed = np.zeros(box.shape.yx, bool)
    for part in tiles(map_grid.shape.yx, _STRIP):
        seen = sources[part] >= 0
        rows, columns = np.divmod(sources[part][seen], sensor_grid.width)
        rows, columns = rows - box_rows.start, columns - box_columns.start
        needed[rows, columns] = True
        sources[part][seen] = rows * box.width + columns
    return Resampler(box, needed, sources, region_pixels)
