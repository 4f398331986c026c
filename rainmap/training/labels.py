"""Where labels come from: gauges at their stations, or IMERG at a random set of its cells.

Recording gauges are also held against the imagery for a wrong clock, which the checks of whole
days cannot see.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox
from scipy import sparse

from rainmap.core.errors import RainmapError
from rainmap.core.grid import Bounds, centres, find_pixels, geographic_bounds
from rainmap.core.rain import Places, RainSource, is_rain
from rainmap.core.regions import Region
from rainmap.core.text import counted, format_bounds, listed, option
from rainmap.core.windows import DAY, HOUR, MINUTE, Windows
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
            for edge in (windows.starts, windows.ends - MINUTE):
                which, days = pd.factorize((edge - hour).floor(DAY))
                totals = self.source.depth_at(Windows(days + hour, DAY), self.places[daily])
                wanted[:, daily] |= ~np.isnan(totals[which])
        return mm, wanted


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


COLD_K = 235.0
_LAG_HOURS = np.arange(-12, 13)
_FEWEST_RAINY_FOR_LAG = 20
_BETTER_BY = 0.1  # in correlation; rain leads its anvil a little even at a good gauge
_CLEAR_AGREEMENT = 0.3


def day_shares(
    samples: "Samples", rows: np.ndarray, hour: pd.Timedelta
) -> tuple[pd.DatetimeIndex, sparse.csr_array]:
    """The days from `hour` that one place's rows fill, and the share of each sample in each."""
    starts = pd.DatetimeIndex(samples.start[rows])
    first = (starts - hour).floor(DAY) + hour
    share = np.minimum((first + DAY - starts) / samples.window, 1).to_numpy()
    day, days = pd.factorize(first.append(first + DAY), sort=True)
    shares = sparse.csr_array(
        (np.r_[share, 1 - share], (day, np.r_[rows, rows])), (len(days), len(samples.start))
    )
    shares.eliminate_zeros()
    whole = np.flatnonzero(np.isclose(shares.sum(axis=1), DAY / samples.window))
    return days[whole], shares[whole]


class GaugeDays(NamedTuple):
    table: pd.DataFrame  # `lon, lat, start, observed`
    shares: sparse.csr_array  # (day, sample): `shares @ mm` adds windows up to these days

    @property
    def rows(self) -> np.ndarray:
        return np.unique(self.shares.indices)

    def only(self, days: np.ndarray) -> "GaugeDays":
        return GaugeDays(self.table[days], self.shares[np.flatnonzero(days)])


def gauge_days(samples: "Samples", rows: np.ndarray, gauges: Labels) -> GaugeDays:
    """Readings of whole days that the rows fill: a daily gauge's own days, or those of UTC."""
    tables, shares = [], []
    for place, own in samples.by_place(rows) if len(rows) else [(0, rows)]:
        station = samples.places[np.array([place])]
        hour = gauges.day_starts.get(station.names[0])
        days, parts = day_shares(samples, own, hour or 0 * HOUR)
        mm = gauges.source.depth_at(Windows(days, DAY), station)[:, 0]
        # After a gap only dry readings are trusted, and keeping those alone would dry the model.
        if hour is not None:
            mm += 0 * gauges.source.depth_at(Windows(days - DAY, DAY), station)[:, 0]
        where = {"lon": station.lon[0], "lat": station.lat[0]}
        tables.append(pd.DataFrame(where | {"start": days, "observed": mm}))
        shares.append(parts)
    found = GaugeDays(pd.concat(tables, ignore_index=True), sparse.vstack(shares, format="csr"))
    return found.only(found.table["observed"].notna().to_numpy())


def wrong_clocks(samples: "Samples", gauges: Labels, rows: np.ndarray) -> list[str]:
    """A sentence for each doubt. `rows` are those of the gauges."""
    return [
        doubt
        for place, own in samples.by_place(rows[~np.isnan(samples.mm[rows])])
        for doubt in _shifted(samples, own, samples.places[np.array([place])], gauges.source)
    ]


def _shifted(
    samples: "Samples", rows: np.ndarray, station: Places, gauges: RainSource
) -> list[str]:
    cold = pd.Series((samples.kelvin[rows] < COLD_K).mean(axis=1))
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
