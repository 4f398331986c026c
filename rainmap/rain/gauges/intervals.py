"""From the stamped values of every file to one clean record of intervals."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.text import counted, listed
from rainmap.rain.gauges import counters, steps
from rainmap.rain.gauges.form import GaugeForm, flag
from rainmap.rain.gauges.layout import Convention
from rainmap.rain.gauges.readings import REJECTED, Readings, record_mm

logger = logging.getLogger(__name__)

_EVENT_COUNTER = re.compile(r"TE\d{5}", re.IGNORECASE)  # TAHMO's codes for such stations
_FEW_CONFLICTS = 10
_REPORTS = {
    "snapped": "Moved %s by up to five minutes to regular times, at %s",
    "conflict": "Left out %s given twice with different values, at %s",
    "flagged": "Left out %s flagged as bad, at %s",
    "together": "Left out %s that may hold the rain of unread days, at %s",
    "impossible": "Left out %s above the world's record rainfall, at %s",
    "overlap": "Left out %s overlapping finer ones, at %s",
}


class Cleaner:
    """Works out intervals, and keeps count of what it had to change."""

    def __init__(self, names: Sequence[str], form: GaugeForm, source: str) -> None:
        self._names, self._form, self._source = names, form, source
        self._changed: dict[str, list[np.ndarray]] = defaultdict(list)

    def clean(self, batches: Mapping[Convention, Sequence[Readings]]) -> Readings:
        """Give sorted readings, of which those with a depth do not overlap."""
        parts = [
            self._intervals(self._once_each(Readings.join(batch)), convention)
            for convention, batch in batches.items()
        ]
        readings = parts[0] if len(parts) == 1 else self._once_each(Readings.join(parts))
        most_mm = record_mm(readings.end - readings.start)
        self._discard("impossible", readings, readings.mm > most_mm)

        seen = np.flatnonzero(~np.isnan(readings.mm))
        overlaps = np.zeros(len(readings), bool)
        overlaps[seen[:-1]] = (np.diff(readings.station[seen]) == 0) & (
            readings.end[seen[:-1]] > readings.start[seen[1:]]
        )
        self._discard("overlap", readings, overlaps)
        self._report()
        return readings

    def _once_each(self, rows: Readings) -> Readings:
        rows = rows.sorted()
        is_new = np.ones(len(rows), bool)
        is_new[1:] = (np.diff(rows.station) | np.diff(rows.start) | np.diff(rows.end)) != 0
        firsts = np.flatnonzero(is_new)
        low, high = np.fmin.reduceat(rows.mm, firsts), np.fmax.reduceat(rows.mm, firsts)
        rows = replace(rows[firsts], mm=low)
        self._discard("flagged", rows, low == REJECTED)
        conflicts = high - rows.mm > 1e-4
        # Dropping many would keep the dry readings, on which two records agree, and lose the rain.
        counts = np.bincount(rows.station, conflicts)
        troubled = counts > np.bincount(rows.station, high > 0) / 10
        if counts[troubled].sum() > _FEW_CONFLICTS:
            first = np.argmax(conflicts & troubled[rows.station])
            raise RainmapError(
                f"{self._source}: {counted(int(conflicts.sum()), 'stamp')} have two different "
                f"values, as {self._names[rows.station[first]]} has at "
                f"{np.datetime64(int(rows.end[first]), 's')}Z. Give one record of each station, "
                f"or name the column that tells stations apart with {flag('station_column')}."
            )
        self._discard("conflict", rows, conflicts)
        return rows

    def _intervals(self, rows: Readings, convention: Convention) -> Readings:
        if convention.stamp in ("start", "end"):
            stamps = np.concatenate([steps.snap(own.end) for own in rows.by_station()])
            self._changed["snapped"].append(rows.station[stamps != rows.end])
            rows = replace(rows, start=stamps, end=stamps)
            usual = steps.commonest_step(rows.station, stamps)
            rows = Readings.join(
                [_with_lengths(own, convention, usual) for own in rows.by_station()]
            )
            rows.mm[rows.end == rows.start] = np.nan  # a lone stamp shows no step
        rows = replace(rows, mm=np.concatenate([self._depths(own) for own in rows.by_station()]))
        if convention.rate_seconds:
            rows.mm[:] *= (rows.end - rows.start) / convention.rate_seconds
        if convention.stamp != "both" and not self._form.counter:
            after_gap = ~rows.follows_on() | np.isnan(np.roll(rows.mm, 1))
            after_gap &= np.diff(rows.station, prepend=-1) == 0
            self._discard("together", rows, rows.is_daily & after_gap & (rows.mm > 0))
        return rows

    def _depths(self, own: Readings) -> np.ndarray:
        name, counter = self._names[own.station[0]], self._form.counter
        per_event = bool(_EVENT_COUNTER.fullmatch(name))
        if counter or (counter is None and per_event):
            return counters.increments(own, per_event=per_event)
        if counter is None and counters.looks_like_counter(own):
            raise RainmapError(
                f"{self._source}: the values of {name} behave like a running total. Add "
                f"{flag('counter')} if they are one, or --gauge-no-counter if they are not."
            )
        return own.mm

    def _discard(self, reason: str, rows: Readings, which: np.ndarray) -> None:
        self._changed[reason].append(rows.station[which])
        rows.mm[which] = np.nan

    def _report(self) -> None:
        for reason, parts in self._changed.items():
            if len(stations := np.concatenate(parts)):
                names = listed(self._names[number] for number in np.unique(stations))
                logger.warning(_REPORTS[reason], counted(len(stations), "reading"), names)


def _with_lengths(own: Readings, convention: Convention, usual: int) -> Readings:
    if convention.stamp == "end":
        return replace(
            own, start=own.end - steps.lengths(own.end, usual, one_step=convention.tahmo)
        )
    # Read backwards in time, a start is an end.
    return replace(own, end=own.start + steps.lengths(-own.start[::-1], usual)[::-1])
