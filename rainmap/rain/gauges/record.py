"""The record of a gauge network, and its totals for any windows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from rainmap.core.rain import Places
from rainmap.core.windows import Period, Windows
from rainmap.rain.gauges.readings import DAY_S, HOUR_S, Readings, station_key
from rainmap.rain.gauges.summary import station_table

_STEPS_PER_MM = 10**6  # running totals are whole numbers, so no rounding builds up
_SECONDS_PER_STATION = 2**36  # two thousand years, so that station and time sort as one number


class Gauges:
    """A `RainSource`. Make one with `read_gauges`.

    Attributes:
        stations: every station, with NaN for coordinates that are not known.
        places: the stations that have coordinates.
        unplaced: the names of the others.
        daily: for each gauge that is read once a day, the UTC hour at which its totals begin.
        unreadable: a message for each file that had to be left out.
    """

    name = "gauges"

    def __init__(
        self,
        stations: Places,
        readings: Readings,
        *,
        simulated: bool = False,
        unreadable: Sequence[str] = (),
    ) -> None:
        """`readings` are sorted, and those with a depth do not overlap."""
        placed = ~np.isnan(stations.lon + stations.lat)
        self.stations = stations
        self.places = stations[placed]
        self.unplaced: list[str] = stations.names[~placed].tolist()
        self.simulated = simulated
        self.unreadable = list(unreadable)

        self._span = int(readings.start.min()), int(readings.end.max())
        self._readings = seen = readings[~np.isnan(readings.mm)]
        self._numbers = {station_key(name): number for number, name in enumerate(stations.names)}
        self._starts = _position(seen.station, seen.start)
        self._ends = _position(seen.station, seen.end)
        self._unbroken_run = np.cumsum(~seen.follows_on())
        self._total_before = np.r_[0, np.cumsum(np.rint(seen.mm * _STEPS_PER_MM).astype(np.int64))]
        self.period = Period(*pd.to_datetime([seen.start.min(), seen.end.max()], unit="s"))
        self.daily: Mapping[str, int] = {
            stations.names[own.station[0]]: int(np.bincount(own.start % DAY_S // HOUR_S).argmax())
            for own in seen.by_station()
            if own.is_daily.all()
        }

    def depth_at(self, windows: Windows, places: Places | None = None) -> np.ndarray:
        """Give mm as (window, place), NaN unless readings fill the window exactly.

        Places are matched by name alone. The default is `stations`, with or without coordinates.
        """
        names = (self.stations if places is None else places).names
        numbers = np.array([self._numbers.get(station_key(name), -1) for name in names], np.int64)
        starts = _position(numbers[:, None], windows.starts.as_unit("s").asi8)
        ends = starts + int(windows.length.total_seconds())
        first = np.searchsorted(self._starts, starts).clip(max=len(self._starts) - 1)
        last = np.searchsorted(self._ends, ends).clip(max=len(self._ends) - 1)
        whole = (self._starts[first] == starts) & (self._ends[last] == ends)
        whole &= self._unbroken_run[first] == self._unbroken_run[last]
        depth = (self._total_before[last + 1] - self._total_before[first]) / _STEPS_PER_MM
        return np.where(whole, depth, np.nan).T

    def station_table(self) -> pd.DataFrame:
        """Give `station, year, gap_percent, rain_events, rain_mm, windows, rainy_windows`.

        Gaps are the hours not wholly observed, within the period that the files span. An event
        is a run of wet hours that adds up to 1 mm; daily gauges cannot tell. `rain_mm` is all
        that was observed, and the windows are the complete 3-hour ones.
        """
        return station_table(self.stations.names, self._readings, self._span)


def _position(station: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    return station.astype(np.int64) * _SECONDS_PER_STATION + seconds
