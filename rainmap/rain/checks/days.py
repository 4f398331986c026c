"""A network as one table of days, from which each check takes what it finds."""

from functools import cached_property

import numpy as np
import pandas as pd

from rainmap.rain.checks.flags import RECORD, Flag
from rainmap.rain.gauges.record import DAY_S, MINUTE_S, Readings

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
