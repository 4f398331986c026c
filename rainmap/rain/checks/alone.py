"""Faults that a gauge's own record shows."""

import numpy as np

from rainmap.rain.checks.days import Days
from rainmap.rain.checks.flags import Flag
from rainmap.rain.gauges.record import Readings

_FILLS = (99.9, 99.99, 888)
_MOST_DAY_MM = 1000


def fills(readings: Readings) -> tuple[list[Flag], np.ndarray]:
    found = np.isin(readings.mm.round(2), _FILLS)
    own = readings[found]
    return [
        Flag(station, start, end, "fill", f"{mm:g} is a code for a missing reading.")
        for station, start, end, mm in zip(own.station, own.start, own.end, own.mm, strict=True)
    ], found


def impossible(days: Days) -> None:
    for station, day in np.argwhere(days.mm > _MOST_DAY_MM):
        days.flag(station, day, day + 1, "impossible", f"{days.mm[station, day]:.0f} mm in a day.")
