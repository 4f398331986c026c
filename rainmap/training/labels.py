"""Where labels come from: gauges at their stations, or IMERG at a random set of its cells."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError
from rainmap.core.grid import Bounds, centres, find_pixels, geographic_bounds
from rainmap.core.rain import Places, RainSource
from rainmap.core.regions import Region
from rainmap.core.text import counted, format_bounds, listed, option
from rainmap.core.windows import DAY, Windows
from rainmap.imagery.source import SensorInfo
from rainmap.rain.gauges.record import Gauges

logger = logging.getLogger(__name__)

GAUGES = "gauges"
_FEWEST_CELLS = 20


@dataclass(frozen=True, eq=False)
class Labels:
    source: RainSource
    places: Places
    day_starts: Mapping[str, pd.Timedelta] = field(default_factory=dict)  # UTC, for daily gauges

    @property
    def are_gauges(self) -> bool:
        return self.source.name == GAUGES

    def depths(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Give mm as (window, place), and which of those are worth reading imagery for."""
        mm = self.source.depth_at(windows, self.places)
        wanted = ~np.isnan(mm)
        for hour in set(self.day_starts.values()):
            daily = np.array([self.day_starts.get(name) == hour for name in self.places.names])
            which, days = pd.factorize(day_of(windows.starts, hour, windows.length))
            totals = self.source.depth_at(Windows(days + hour, DAY), self.places[daily])
            wanted[:, daily] |= ~np.isnan(totals[which])
        return mm, wanted


def day_of(starts: pd.DatetimeIndex, hour: pd.Timedelta, window: pd.Timedelta) -> pd.DatetimeIndex:
    """The date of the gauge day, begun at `hour`, that holds the middle of each window."""
    return (starts + window / 2 - hour).floor("D")


def gauge_labels(gauges: Gauges, imagery: SensorInfo, region: Region | None) -> Labels:
    """The gauges that have coordinates within the region and the imagery."""
    places = gauges.places
    if not len(places):
        raise RainmapError(
            f"No gauge has coordinates ({listed(gauges.unplaced)}). "
            f"Give {option('stations')}, a table of station,lat,lon."
        )
    if region:
        places = places[region.contains(places.lon, places.lat)]
        if not len(places):
            raise RainmapError(f"No gauge lies in the region {region.name}. Leave the region out.")
    inside = find_pixels(imagery.grid, places.lon, places.lat)[2]
    if not inside.all():
        outside = places[~inside]
        names = map("{} (lat {:g}, lon {:g})".format, outside.names, outside.lat, outside.lon)
        problem = (
            "outside the imagery, which covers "
            f"{format_bounds(geographic_bounds(imagery.covered or imagery.grid))}: "
            f"{listed(names, 3)}. Check that lat and lon are not swapped."
        )
        if not inside.any():
            raise RainmapError(f"Every gauge is {problem}")
        logger.warning("Leaving out %s %s", counted(len(outside), "gauge"), problem)
    return Labels(gauges, places[inside], gauges.daily)


def imerg_cells(
    imerg_grid: GeoBox, imagery: GeoBox, region: Region | None, count: int, seed: int
) -> Places:
    """Draw cells from those whose centres lie in the imagery and the region."""
    x, y = centres(imerg_grid)
    bounds: list[Bounds] = [geographic_bounds(imagery), *([region.bounds] if region else [])]
    for west, south, east, north in bounds:
        x, y = x[(x > west) & (x < east)], y[(y > south) & (y < north)]
    lon, lat = (axis.ravel() for axis in np.meshgrid(x, y))
    usable = np.flatnonzero(
        find_pixels(imagery, lon, lat)[2] & (region.holds(lon, lat) if region else True)
    )
    if not len(usable):
        raise RainmapError(
            f"IMERG, which covers {format_bounds(geographic_bounds(imerg_grid))}, has no cell in "
            f"{' and '.join(map(format_bounds, bounds))}. Give IMERG for the imagery's area."
        )
    count = min(max(count, _FEWEST_CELLS), len(usable))
    drawn = np.sort(np.random.default_rng(seed).choice(usable, count, replace=False))
    names = np.array([f"{lat[index]:.2f},{lon[index]:.2f}" for index in drawn], object)
    return Places(names, lon[drawn], lat[drawn])
