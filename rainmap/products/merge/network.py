"""Gauges and the satellite above them, as tables of the days that are merged."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
import pyproj
from odc.geo.geobox import GeoBox
from scipy import ndimage

from rainmap.core.errors import Unreadable
from rainmap.core.grid import cut, nominal_pixel_km, pixel_coordinates, positions
from rainmap.core.rain import RAIN_THRESHOLD_MM, Places
from rainmap.core.scores import ratio
from rainmap.core.windows import DAY, HOUR, Period, Windows, overlapping
from rainmap.maps.aggregate import Days, Observed
from rainmap.maps.dataset import Maps
from rainmap.rain.gauges.record import DAY_S, HOUR_S, Gauges, Readings

REACH_KM = 50  # of a gauge, on days that the satellite missed
OUTSIDE_KM = 100  # how far past the grid's edge a gauge is still of use
SAME_DAY = 1.5 * HOUR  # daily gauges that are read this near to one another share their days

_SMOOTHING_KM = 14  # storms are seldom just where their cloud tops are
_DRIZZLE_MM_S = 0.1 / DAY_S  # so that a reading is split by time where the satellite is dry


@dataclass(frozen=True, eq=False)
class Plane:
    """A grid as a flat sheet, with its middle pixel's size throughout."""

    grid: GeoBox

    @cached_property
    def pixel_km(self) -> np.ndarray:
        """Down and across."""
        row, column = (size // 2 for size in self.grid.shape.yx)
        lon, lat = positions(cut(self.grid, slice(row, row + 2), slice(column, column + 2)))
        ends = lon[[1, 0], [0, 1]], lat[[1, 0], [0, 1]]
        metres = pyproj.Geod(ellps="WGS84").inv(*ends, lon[[0, 0], 0], lat[[0, 0], 0])[2]
        return np.nan_to_num(metres / 1000, nan=nominal_pixel_km(self.grid))

    @property
    def axes_km(self) -> list[np.ndarray]:
        return [np.arange(n) * km for n, km in zip(self.grid.shape.yx, self.pixel_km, strict=True)]

    @property
    def _box(self) -> np.ndarray:
        return (_SMOOTHING_KM / self.pixel_km // 2 * 2 + 1).astype(int)

    def pixels(self, places: Places) -> np.ndarray:
        """Row and column as (place, 2). They may lie past the edges, and are NaN off the disk."""
        return np.stack(pixel_coordinates(self.grid, places.lon, places.lat), axis=1)

    def km_outside(self, pixels: np.ndarray) -> np.ndarray:
        past = pixels - np.clip(pixels, 0, np.array(self.grid.shape.yx) - 1)
        return np.hypot(*(past * self.pixel_km).T)

    def boxes(self, pixels: np.ndarray) -> np.ndarray:
        """The numbers of the pixels that `smoothed` averages for each, with its own mid-way."""
        rows, columns = (
            np.clip(own[:, None] + np.arange(box) - box // 2, 0, size - 1).astype(int)
            for own, box, size in zip(pixels.T, self._box, self.grid.shape.yx, strict=True)
        )
        numbers = rows[:, :, None] * self.grid.width + columns[:, None, :]
        return numbers.reshape(len(pixels), self._box.prod())

    def smoothed(self, mm: np.ndarray) -> np.ndarray:
        mean = partial(ndimage.uniform_filter, size=self._box, mode="nearest")
        missing = ~np.isfinite(mm)
        if not missing.any():
            return np.maximum(mean(mm), 0)
        seen = np.where(missing, np.nan, mean((~missing).astype(np.float32)))
        return np.maximum(mean(np.where(missing, 0, mm)) / seen, 0)


@dataclass(frozen=True, eq=False)
class Overhead:
    """What the satellite saw above some places, from one reading of the maps."""

    windows: Windows
    mm: np.ndarray  # (window, place), in each place's own pixel
    smoothed_mm: np.ndarray  # as the maps will be
    region: np.ndarray  # the pixels that ever have a value: a folder does not keep its outline
    unreadable: Unreadable

    @classmethod
    def read(cls, maps: Maps, period: Period, plane: Plane, places: Places) -> Self:
        days, pixels = Days.holding(maps, period), plane.pixels(places)
        inside = np.flatnonzero(plane.km_outside(pixels) == 0)
        windows = days.windows(days.starts)
        mm = np.full((2, len(windows), len(places)), np.nan, np.float32)
        region, done = np.zeros(maps.grid.shape.yx, bool), 0
        for values, seen in days.map(partial(_above, plane.boxes(pixels[inside])), "Reading maps"):
            mm[:, done : done + values.shape[1], inside] = values
            region |= seen.reshape(region.shape)
            done += values.shape[1]
        return cls(windows, mm[0], mm[1], region, days.unreadable)

    def totals(self, days: Windows, *, smoothed: bool = False) -> np.ndarray:
        """Give mm as (day, place). A window that two days share is split by its overlap."""
        parts, shares = overlapping(days[:1].period, self.windows)
        mm = self.smoothed_mm if smoothed else self.mm
        held, total = self.windows.starts.to_numpy(), np.zeros((len(days), mm.shape[1]))
        for start, share in zip(parts.starts, shares, strict=True):
            wanted = (days.starts + (start - days.starts[0])).to_numpy()
            steps = np.minimum(held.searchsorted(wanted), len(held) - 1)
            total += np.where((held[steps] == wanted)[:, None], share * mm[steps], np.nan)
        return total

    def fallen(self, place: int, seconds: np.ndarray) -> np.ndarray:
        """A running total at some times, which never stands still."""
        total = np.nan_to_num(self.mm[:, place]).cumsum(dtype=float)
        ends = _seconds(self.windows.ends)
        start = ends[0] - self.windows.length.total_seconds()
        running = np.interp(seconds, np.r_[start, ends], np.r_[0, total])
        return running + _DRIZZLE_MM_S * (seconds - start)


def _above(boxes: np.ndarray, _: Windows, seen: Observed) -> tuple[np.ndarray, np.ndarray]:
    assert seen.mm is not None
    whole = seen.valid[:, boxes] == 1
    mm = ratio(np.where(whole, seen.mm[:, boxes], 0).sum(axis=2), whole.sum(axis=2))
    middle = boxes.shape[1] // 2
    both = np.maximum([seen.mm[:, boxes[:, middle]], mm], 0)
    return np.where(whole[:, :, middle] & np.isfinite(mm), both, np.nan), seen.valid.max(axis=0) > 0


def daily_readings(gauges: Gauges, days: Windows, overhead: Overhead) -> np.ndarray:
    """Give mm as (day, place) for `gauges.places`, NaN unless readings cover the whole day.

    A reading that spans two days is split between them as the satellite's rain was. A daily
    gauge that is read within 90 minutes of the days' start is taken as it is.
    """
    starts = _seconds(days.starts)
    edges = np.stack([starts, starts + DAY_S])
    mm = np.full((len(days), len(gauges.places)), np.nan)
    for place, own in _by_place(gauges, days.period):
        start, end = own.start, own.end
        late = (np.stack([start, end]) - starts[0] + DAY_S // 2) % DAY_S - DAY_S // 2
        start, end = (start, end) - late * (own.is_daily & (abs(late) <= SAME_DAY.seconds))
        at = np.maximum(start.searchsorted(edges, "right") - 1, 0)
        runs = np.cumsum(start != np.r_[start[0], end[:-1]])[at]
        whole = ((start[at] <= edges) & (edges <= end[at])).all(axis=0) & (runs[0] == runs[1])
        share = (edges >= end[at]).astype(float)
        if (split := (start[at] < edges) & (edges < end[at])).any():
            times = np.stack([start[at][split], edges[split], end[at][split]])
            before, now, after = overhead.fallen(place, times)
            share[split] = (now - before) / (after - before)
        running = np.r_[0, own.mm.cumsum()][at] + share * own.mm[at]
        mm[whole, place] = (running[1] - running[0])[whole].round(6).clip(0)
    return mm


def _by_place(gauges: Gauges, period: Period) -> Iterator[tuple[int, Readings]]:
    """The readings of each gauge that has a position, but for totals of several days."""
    placed = ~np.isnan(gauges.stations.lon + gauges.stations.lat)
    readings, (first, last) = (
        gauges.readings,
        _seconds(pd.DatetimeIndex([period.start, period.end])),
    )
    wanted = placed[readings.station] & (readings.end > first) & (readings.start < last)
    wanted &= readings.end - readings.start <= DAY_S + HOUR_S
    numbers = np.cumsum(placed) - 1
    for own in readings[wanted].by_station():
        yield numbers[own.station[0]], own


def wet_days(gauges: Gauges) -> np.ndarray:
    """For each of `gauges.places`, on how many days of its whole record it caught rain."""
    wet = gauges.readings[gauges.readings.mm >= RAIN_THRESHOLD_MM]
    days = pd.DataFrame({"station": wet.station, "day": wet.start // DAY_S}).drop_duplicates()
    counts = np.bincount(days["station"], minlength=len(gauges.stations))
    return counts[~np.isnan(gauges.stations.lon + gauges.stations.lat)]


def usual_day_start(gauges: Gauges, places: Places) -> pd.Timedelta | None:
    """When most of these places' daily gauges are read, if any is daily."""
    starts = pd.Series([gauges.daily[name] for name in places.names if name in gauges.daily])
    return starts.mode().iloc[0] if len(starts) else None


def whole_days(period: Period, day_start: pd.Timedelta) -> Windows:
    days = Windows.touching(period, DAY, day_start)
    return days[(days.starts >= period.start) & (days.ends <= period.end)]


def _seconds(times: pd.DatetimeIndex) -> np.ndarray:
    return times.to_numpy().astype("M8[s]").astype(np.int64)
