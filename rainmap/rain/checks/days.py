"""A network as one table of days, from which each check takes what it finds."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import ndimage

from rainmap.rain.checks.flags import RECORD, Flag
from rainmap.rain.gauges.record import DAY_S, MINUTE_S, Readings

_MOST_CELLS = 10**7
_WHOLE_DAY = 0.75  # of a recording gauge's day, for its total to be compared


def day_offset(readings: Readings) -> int:
    """The seconds after 00:00 UTC at which most daily totals begin."""
    starts = readings.start[readings.is_daily]
    return int(np.bincount(starts % DAY_S // MINUTE_S).argmax()) * MINUTE_S if len(starts) else 0


class Days:
    """`mm` is (station, day), NaN where a day is missing or already flagged."""

    def __init__(self, readings: Readings, stations: int, unusable: np.ndarray | None = None):
        offset = day_offset(readings)
        day = ((readings.start + readings.end) // 2 - offset) // DAY_S
        if stations * np.ptp(day) > _MOST_CELLS:  # a mistyped year must not fill the memory
            first, last = np.quantile(day, [0.001, 0.999])
            near = (day > first - 366) & (day < last + 366)
            readings, day = readings[near], day[near]
            unusable = None if unusable is None else unusable[near]
        self.first_s = int(day.min()) * DAY_S + offset
        day -= day.min()
        shape = stations, int(day.max()) + 1
        cell = readings.station.astype(np.int64) * shape[1] + day
        seconds = readings.end - readings.start
        usable = seconds < 1.5 * DAY_S
        if unusable is not None:
            usable &= ~unusable
        firsts = np.flatnonzero(np.diff(cell, prepend=-1))
        whole = np.add.reduceat(seconds * usable, firsts) >= _WHOLE_DAY * DAY_S
        self.mm = np.full(shape, np.nan, np.float32)
        self.mm.flat[cell[firsts[whole]]] = np.add.reduceat(readings.mm * usable, firsts)[whole]
        self.flags: list[Flag] = []

    @cached_property
    def starts(self) -> pd.DatetimeIndex:
        seconds = self.first_s + DAY_S * np.arange(self.mm.shape[1])
        return pd.DatetimeIndex(seconds.astype("M8[s]")).as_unit("ns")

    def flag(
        self, station: int, first: int, stop: int, check: str, reason: str, evidence: str = RECORD
    ) -> None:
        """Flag these days, and hide them from later checks."""
        start, end = (self.first_s + int(day) * DAY_S for day in (first, stop))
        self.flags.append(Flag(int(station), start, end, check, reason, evidence))
        self.mm[station, first:stop] = np.nan

    def hide(self, flags: list[Flag]) -> None:
        """Hide the days that hold the flagged readings."""
        for station, start, end, *_ in flags:
            if 0 <= (day := ((start + end) // 2 - self.first_s) // DAY_S) < self.mm.shape[1]:
                self.mm[station, day] = np.nan


def runs(marked: np.ndarray) -> np.ndarray:
    """A row of (station, first day, day after the last) for each run of marked days."""
    edges = np.diff(marked, axis=1, prepend=False, append=False)
    station, day = np.nonzero(edges)
    return np.column_stack([station[::2], day[::2], day[1::2]])


def sums_over(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The total of (station, day) values over each of `runs`."""
    before = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values, axis=1, out=before[:, 1:])
    return before[spans[:, 0], spans[:, 2]] - before[spans[:, 0], spans[:, 1]]


def best_spans(evidence: np.ndarray, enough: float) -> Iterator[tuple[int, int, int]]:
    """Each station's stretches of days whose evidence adds up to `enough`, the strongest first."""

    def gains(some: np.ndarray) -> np.ndarray:
        total = np.cumsum(some, axis=-1, dtype=float)
        return total - np.minimum.accumulate(np.minimum(total, 0), axis=-1)

    for station in np.flatnonzero(gains(evidence).max(axis=1) >= enough):
        own = evidence[station].copy()
        while (gain := gains(own)).max() >= enough:
            stop = int(gain.argmax()) + 1
            first = int(np.flatnonzero(np.r_[0, gain[:stop]] <= 0)[-1])
            yield int(station), first, stop
            own[first:stop] = 0
            own[first] = -1e6


def running_mean(values: np.ndarray, days: int, mode: str = "constant") -> np.ndarray:
    """Of the values that there are, over `days` around each."""
    known = ~np.isnan(values)
    total, count = (
        ndimage.uniform_filter1d(part, days, axis=-1, mode=mode)
        for part in (np.where(known, values, 0), known.astype(values.dtype))
    )
    return total / np.where(count * days > 0.5, count, np.nan)


def row_quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Of each row's numbers, or NaN. `np.nanquantile` would loop over the rows."""
    last = np.maximum((~np.isnan(values)).sum(axis=1) - 1, 0)
    places = np.column_stack([np.floor(share * last), np.ceil(share * last)]).astype(int)
    return np.take_along_axis(np.sort(values, axis=1), places, axis=1).mean(axis=1)
