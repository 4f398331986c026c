"""Where labels come from: gauges at their stations, or IMERG at a random set of its cells.

Gauges are also held against the imagery, for signs of a clog or of a wrong clock.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError
from rainmap.core.grid import Bounds, centres, find_pixels, geographic_bounds
from rainmap.core.rain import Places, RainSource, is_rain
from rainmap.core.regions import Region
from rainmap.core.text import counted, format_bounds, listed, option
from rainmap.core.windows import DAY, HOUR, Windows
from rainmap.imagery.source import SensorInfo
from rainmap.rain.gauges.record import Gauges

if TYPE_CHECKING:
    from rainmap.training.samples import Samples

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


_STORM_K = 215.0  # a top this cold for an hour nearly always belongs to a storm
_CLOGGED_STORM_DAYS = 8
_DRY_MM = 0.1
_COLD_K = 235.0
_LAG_HOURS = np.arange(-12, 13)
_FEWEST_RAINY_FOR_LAG = 20
_BETTER_BY = 0.1  # in correlation; rain leads its anvil a little even at a good gauge
_CLEAR_AGREEMENT = 0.3


class GaugeDays(NamedTuple):
    rows: np.ndarray
    day_mm: np.ndarray  # for each row, the reading of the day that holds it
    readings: np.ndarray  # each of those once


def gauge_days(samples: "Samples", rows: np.ndarray, gauges: Labels) -> GaugeDays:
    """The readings of daily gauges, on days that have imagery for every window."""
    found = [GaugeDays(rows[:0], np.empty(0), np.empty(0))]
    for place, own in samples.by_place(rows):
        station = samples.places[np.array([place])]
        if (hour := gauges.day_starts.get(station.names[0])) is None:
            continue
        starts = pd.DatetimeIndex(samples.start[own])
        day, dates = pd.factorize(day_of(starts, hour, samples.window))
        mm, day_before = (
            gauges.source.depth_at(Windows(dates + hour - back * DAY, DAY), station)[:, 0]
            for back in (0, 1)
        )
        # After a gap only dry readings are trusted, and keeping those alone would dry the model.
        whole = ~np.isnan(mm + day_before) & (np.bincount(day) == DAY // samples.window)
        kept = whole[day]
        found.append(GaugeDays(own[kept], mm[day[kept]], mm[whole]))
    return GaugeDays(*map(np.concatenate, zip(*found, strict=True)))


def check_gauges(samples: "Samples", gauges: Labels, rows: np.ndarray) -> list[str]:
    """A sentence for each doubt. `rows` are those of the gauges, in order of time."""
    mm, days = samples.mm.copy(), gauge_days(samples, rows, gauges)
    mm[days.rows] = days.day_mm
    doubts = []
    for place, own in samples.by_place(rows[~np.isnan(mm[rows])]):
        station = samples.places[np.array([place])]
        doubts += _clogged(samples, own, mm[own] < _DRY_MM, station)
        if station.names[0] not in gauges.day_starts:
            doubts += _shifted(samples, own, station, gauges.source)
    return doubts


def _clogged(samples: "Samples", rows: np.ndarray, dry: np.ndarray, station: Places) -> list[str]:
    stormy = (samples.kelvin[rows] < _STORM_K).mean(axis=1) * (samples.window / HOUR) >= 1
    if np.count_nonzero(stormy & dry) < _CLOGGED_STORM_DAYS:
        return []
    run = np.cumsum(~dry)
    days = pd.Series(samples.start[rows].astype("M8[D]"))[stormy & dry].groupby(run[stormy & dry])
    spells = [
        f"from {storms.min():%Y-%m-%d} to {storms.max():%Y-%m-%d} ({storms.nunique()} stormy days)"
        for _, storms in days
        if storms.nunique() >= _CLOGGED_STORM_DAYS
    ]
    doubt = f"{station.names[0]} looks clogged: no rain under deep cloud {listed(spells)}."
    return [doubt] if spells else []


def _shifted(
    samples: "Samples", rows: np.ndarray, station: Places, gauges: RainSource
) -> list[str]:
    cold = pd.Series((samples.kelvin[rows] < _COLD_K).mean(axis=1))
    if samples.rain[rows].sum() < _FEWEST_RAINY_FOR_LAG or not cold.std():
        return []
    starts = pd.DatetimeIndex(samples.start[rows])
    rain = pd.DataFrame(
        {
            lag: is_rain(
                gauges.depth_at(Windows(starts + lag * HOUR, samples.window), station)[:, 0]
            )
            for lag in _LAG_HOURS
        }
    )
    agreement = rain.loc[:, rain.std() > 0].corrwith(cold).dropna()
    if 0 not in agreement:
        return []
    lag = agreement.idxmax()
    if agreement[lag] < max(agreement[0] + _BETTER_BY, _CLEAR_AGREEMENT):
        return []
    return [
        f"{station.names[0]} looks shifted in time: its rain comes {abs(lag)} h "
        f"{'after' if lag > 0 else 'before'} the cold cloud (correlation {agreement[lag]:.2f} at "
        f"that lag, {agreement[0]:.2f} as stamped). Check its time zone."
    ]
