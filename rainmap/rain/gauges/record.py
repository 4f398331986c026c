"""The record of a gauge network: readings as intervals, their totals, and their gaps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rainmap.core.rain import Places, is_rain
from rainmap.core.windows import DEFAULT_WINDOW, Period, Windows
from rainmap.rain.tables.table import plain

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86400
REJECTED = -1.0  # a depth that was flagged as bad; unlike a blank, it outweighs a duplicate

_STEPS_PER_MM = 10**6  # running totals are whole numbers, so no rounding builds up
_SECONDS_PER_STATION = 2**36  # two thousand years, so that station and time sort as one number


def station_key(name: object) -> str:
    """Names match whatever their letter case, spacing and closing full stop."""
    return " ".join(plain(name).casefold().split()).removesuffix(".")


def record_mm(seconds: np.ndarray) -> np.ndarray:
    """A curve above the world's record rainfalls, from one minute to one day."""
    return 422 * np.sqrt(seconds / HOUR_S)


@dataclass(frozen=True, eq=False)
class Readings:
    """Four arrays of one length. Times are UTC seconds since 1970; a missing depth is NaN."""

    station: np.ndarray  # index into the list of names
    start: np.ndarray
    end: np.ndarray
    mm: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Readings"]) -> "Readings":
        columns = zip(
            *((part.station, part.start, part.end, part.mm) for part in parts), strict=True
        )
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.mm)

    def __getitem__(self, which: slice | np.ndarray) -> "Readings":
        return Readings(self.station[which], self.start[which], self.end[which], self.mm[which])

    def sorted(self) -> "Readings":
        """By station, then start, with the longest first."""
        return self[np.lexsort((-self.end, self.start, self.station))]

    def by_station(self) -> Iterator["Readings"]:
        """Split sorted readings."""
        firsts = np.flatnonzero(np.diff(self.station, prepend=-1))
        return (self[a:b] for a, b in zip(firsts, [*firsts[1:], len(self)], strict=False))

    def follows_on(self) -> np.ndarray:
        """Whether each sorted reading starts where the station's last one ended."""
        joined = np.zeros(len(self), bool)
        joined[1:] = (self.station[1:] == self.station[:-1]) & (self.start[1:] == self.end[:-1])
        return joined

    @property
    def is_daily(self) -> np.ndarray:
        return abs(self.end - self.start - DAY_S) <= HOUR_S  # clocks change


def whole_windows(seen: Readings, length: int) -> Readings:
    """Total sorted readings over each window of `length` seconds that they fill exactly."""
    inside = seen[seen.start // length == (seen.end - 1) // length]
    windows = _merge(inside, ~inside.follows_on() | (inside.start % length == 0))
    return windows[windows.end - windows.start == length]


def unbroken_runs(seen: Readings) -> Readings:
    return _merge(seen, ~seen.follows_on())


def station_table(names: np.ndarray, seen: Readings, span: tuple[int, int]) -> pd.DataFrame:
    """See `Gauges.station_table`. `seen` holds no missing depth."""
    years = np.arange(int(_year(span[0])), int(_year(span[1] - 1)) + 1)
    new_years = (np.r_[years, years[-1] + 1] - 1970).astype("M8[Y]").astype("M8[s]").astype(int)
    edges = np.clip(new_years // HOUR_S, _hour_up(span[0]), span[1] // HOUR_S)
    shape = len(names), len(years)

    def count(items: Readings, weights: np.ndarray | None = None) -> np.ndarray:
        cells = np.ravel_multi_index((items.station, _year(items.start) - years[0]), shape)
        return np.bincount(cells, weights, len(names) * len(years))

    runs = unbroken_runs(seen)
    observed = np.zeros(shape)
    for year in range(len(years)):
        first, end = (
            np.clip(hours, edges[year], edges[year + 1])
            for hours in (_hour_up(runs.start), runs.end // HOUR_S)
        )
        observed[:, year] = np.bincount(runs.station, (end - first).clip(0), len(names))
    hours = np.broadcast_to(np.diff(edges), shape).ravel()
    windows = whole_windows(seen, int(DEFAULT_WINDOW.total_seconds()))
    events = pd.Series(count(_events(seen)), dtype="Int64")
    table = pd.DataFrame(
        {
            "station": np.repeat(names, len(years)),
            "year": np.tile(years, len(names)),
            "gap_percent": (100 - 100 * observed.ravel() / hours.clip(1)).round(2),
            "rain_events": events.mask(count(seen[seen.is_daily]) > 0),
            "rain_mm": np.where(count(seen) > 0, count(seen, seen.mm).round(2), np.nan),
            "windows": count(windows),
            "rainy_windows": count(windows[is_rain(windows.mm) == 1]),
        }
    )
    return table[hours > 0].reset_index(drop=True)


def _events(seen: Readings) -> Readings:
    wet = seen[seen.mm > 0]
    begins = np.diff(wet.station, prepend=-1) != 0
    begins[1:] |= wet.start[1:] // HOUR_S > _hour_up(wet.end[:-1])
    spells = _merge(wet, begins)
    return spells[is_rain(spells.mm) == 1]


def _merge(readings: Readings, begins: np.ndarray) -> Readings:
    """Join each reading that `begins` marks with those that follow it."""
    firsts, lasts = np.flatnonzero(begins), np.flatnonzero(np.roll(begins, -1))
    totals = np.add.reduceat(readings.mm, firsts)
    return Readings(readings.station[firsts], readings.start[firsts], readings.end[lasts], totals)


def _hour_up(seconds: np.ndarray | int) -> np.ndarray:
    return -(-np.asarray(seconds) // HOUR_S)


def _year(seconds: np.ndarray | int) -> np.ndarray:
    return np.asarray(seconds).astype("M8[s]").astype("M8[Y]").astype(int) + 1970


class Gauges:
    """A `RainSource`. Make one with `read_gauges`.

    Attributes:
        readings: those that have a depth, sorted.
        stations: every station, with NaN for coordinates that are not known.
        places: the stations that have coordinates.
        unplaced: the names of the others.
        daily: for each gauge that is read once a day, how long after 00:00 UTC its totals begin.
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
        self.readings = seen = readings[~np.isnan(readings.mm)]
        self._numbers = {station_key(name): number for number, name in enumerate(stations.names)}
        self._starts = _position(seen.station, seen.start)
        self._ends = _position(seen.station, seen.end)
        self._unbroken_run = np.cumsum(~seen.follows_on())
        self._total_before = np.r_[0, np.cumsum(np.rint(seen.mm * _STEPS_PER_MM).astype(np.int64))]
        self.period = Period(*pd.to_datetime([seen.start.min(), seen.end.max()], unit="s"))
        self.daily: Mapping[str, pd.Timedelta] = {
            stations.names[own.station[0]]: pd.Timedelta(
                minutes=np.bincount(own.start % DAY_S // MINUTE_S).argmax()
            )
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

    def shared_depth_at(self, days: Windows, places: Places) -> np.ndarray:
        """As `depth_at`, but a reading of up to 3 hours that straddles an edge is shared."""
        numbers = np.array([self._numbers.get(station_key(n), -1) for n in places.names], np.int64)
        starts = _position(numbers[:, None], days.starts.as_unit("s").asi8)
        ends = starts + int(days.length.total_seconds())
        first = (np.searchsorted(self._starts, starts, "right") - 1).clip(0)
        last = np.searchsorted(self._ends, ends).clip(max=len(self._ends) - 1)
        whole = self._unbroken_run[first] == self._unbroken_run[last]
        depth = (self._total_before[last + 1] - self._total_before[first]) / _STEPS_PER_MM
        for at, outside in ((first, starts - self._starts[first]), (last, self._ends[last] - ends)):
            length = self._ends[at] - self._starts[at]
            whole &= (outside == 0) | ((outside > 0) & (outside < length) & (length <= 3 * HOUR_S))
            depth -= self.readings.mm[at] * outside / length
        return np.where(whole, depth.clip(0), np.nan).T

    def station_table(self) -> pd.DataFrame:
        """Give `station, year, gap_percent, rain_events, rain_mm, windows, rainy_windows`.

        Gaps are the hours not wholly observed, within the period that the files span. An event
        is a run of wet hours that adds up to 1 mm; daily gauges cannot tell. `rain_mm` is all
        that was observed, and the windows are the complete 3-hour ones.
        """
        return station_table(self.stations.names, self.readings, self._span)


def _position(station: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    return station.astype(np.int64) * _SECONDS_PER_STATION + seconds
