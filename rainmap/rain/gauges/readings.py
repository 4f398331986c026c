"""Readings as intervals: the form that every kind of gauge file is brought to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rainmap.rain.tables.table import tidy

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86400
REJECTED = -1.0  # a depth that was flagged as bad; unlike a blank, it outweighs a duplicate


def station_key(name: object) -> str:
    """Names match whatever their letter case, spacing and closing full stop."""
    return " ".join(tidy(name).casefold().split()).removesuffix(".")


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
