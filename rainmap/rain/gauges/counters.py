"""Gauges that report a running total."""

import numpy as np

from rainmap.rain.gauges.readings import Readings, record_mm


def increments(totals: Readings, *, per_event: bool) -> np.ndarray:
    """The rise since the reading before, at one station.

    A reset hides the rain that fell before it, so that interval is missing. The exception is
    a counter of one event's rain, which returns to zero because the rain has stopped.
    """
    rise = np.diff(totals.mm, prepend=np.nan).round(6)
    if per_event:
        rise[(rise < 0) & (totals.mm == 0)] = 0
    else:
        # A total that drops out and comes back has not risen by all of itself.
        fell = np.flatnonzero(rise[:-1] < 0)
        rise[fell[totals.mm[fell + 1] >= totals.mm[fell - 1]] + 1] = np.nan
    return np.where(totals.follows_on() & (rise >= 0), rise, np.nan)


def looks_like_counter(own: Readings) -> bool:
    """Rain falls back as often as it rises. A counter rises, holds its value and seldom falls.

    In a dry spell it only holds, and gives itself away by a sum that no rain could reach.
    """
    seen = own[own.mm >= 0]
    values = seen.mm
    changes = np.diff(values)[values[:-1] > 0]
    rises, holds, falls = (changes > 0).sum(), (changes == 0).sum(), (changes < 0).sum()
    if holds < max(10, 5 * falls, len(changes) / 3):
        return False
    impossible = np.median(values) * len(values) > record_mm((seen.end - seen.start).sum())
    return bool(impossible or rises >= max(3, 2 * falls))
