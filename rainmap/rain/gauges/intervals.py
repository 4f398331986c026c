"""From the stamped values of every file to one clean record of intervals.

A missing row and a longer step look alike. Where it could be either, it is a missing row.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from rainmap.core.errors import RainmapError
from rainmap.core.text import counted, listed
from rainmap.rain.gauges.form import GaugeForm, form_option
from rainmap.rain.gauges.layout import Convention, Sheet
from rainmap.rain.gauges.record import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    REJECTED,
    Readings,
    record_mm,
    station_key,
)

logger = logging.getLogger(__name__)

SNAP_S = 5 * MINUTE_S
_USUAL_STEPS = np.array([1, 5, 10, 15, 30, *(MINUTE_S * m for m in (1, 2, 5, 10, 15, 20, 30, 60))])
# Equal gaps in a row that show a step: anywhere, and at either end of the record.
_STEADY_RUN, _STEADY_RUN_AT_EDGE = 12, 5
_STEADY_S = 3 * HOUR_S
_NEIGHBOURS = 25
_LARGEST_BUCKET_MM = 1
_TIPS_AT_ONCE = 3  # more than this in a log's one row is rain from a time when it did not write

_EVENT_COUNTER = re.compile(r"TE\d{5}", re.IGNORECASE)  # TAHMO's codes for such stations
_FEW_CONFLICTS = 10
_REPORTS = {
    "snapped": "Moved %s by up to five minutes to regular times, at %s",
    "tips": "Took the time between tips as dry in %s of single tips, at %s",
    "conflict": "Left out %s given twice with different values, at %s",
    "flagged": "Left out %s flagged as bad, at %s",
    "together": "Left out %s that may hold the rain of unread days, at %s. If each is one day's "
    "rain, add a column headed `days`, with 1 in every row",
    "impossible": "Left out %s above the world's record rainfall, at %s",
    "overlap": "Left out %s overlapping finer ones, at %s",
}


def snap(stamps: np.ndarray) -> np.ndarray:
    """Move rising stamps to the regular times of their step, if within five minutes of them."""
    gaps = np.diff(stamps)
    if not len(gaps):
        return stamps
    finest = min(np.percentile(gaps, 10, method="lower"), HOUR_S)  # a stray row is not a step
    if HOUR_S % finest == 0 and finest >= MINUTE_S and not (stamps % finest).any():
        return stamps
    usual = _USUAL_STEPS
    if HOUR_S % (typical := int(np.median(gaps))) == 0 and (gaps == typical).mean() > 0.5:
        usual = np.union1d(usual, [typical])
    grid = usual[np.searchsorted(np.sqrt(usual[:-1] * usual[1:]), _nearby_step(gaps))]
    regular = (stamps + grid // 2) // grid * grid
    snapped = np.where((abs(regular - stamps) <= SNAP_S) & ~_on_time(stamps), regular, stamps)
    while (clash := np.diff(snapped) <= 0).any():  # two readings cannot share a time
        clash = np.r_[clash, False] | np.r_[False, clash]
        snapped[clash] = stamps[clash]
    return snapped


def _nearby_step(gaps: np.ndarray) -> np.ndarray:
    """For each stamp, the mean of the gaps around it that hide no missing row."""
    gaps = np.r_[gaps[0], gaps]
    # Below the median, because missing rows only ever lengthen a gap.
    rough = ndimage.percentile_filter(gaps, 40, _NEIGHBOURS, mode="reflect")
    neighbours = sliding_window_view(np.pad(gaps, _NEIGHBOURS // 2, "symmetric"), len(gaps))
    return neighbours.mean(axis=0, where=neighbours < 1.8 * rough)


def _on_time(stamps: np.ndarray) -> np.ndarray:
    """Mark stamps in runs of five regular times. A different step nearby must not move them."""
    gaps = np.diff(stamps)
    fits = (HOUR_S % gaps == 0) & (stamps[1:] % gaps == 0)
    middles = np.r_[False, fits[1:] & (gaps[1:] == gaps[:-1]), False]
    return ndimage.binary_dilation(ndimage.binary_erosion(middles), iterations=2)


def lengths(ends: np.ndarray, network_step: int, *, one_step: bool = False) -> np.ndarray:
    """The seconds that each reading covers, given the rising stamps that end them.

    `network_step` stands in for a station with too few stamps to show its own. With `one_step`
    the station is known to keep one step throughout.
    """
    gaps = np.diff(ends)
    if len(gaps) < 2:
        return np.full(len(ends), min([*gaps, network_step, DAY_S]))
    firsts = np.flatnonzero(np.diff(gaps, prepend=0))
    counts, steps = np.diff(firsts, append=len(gaps)), gaps[firsts]
    if len(firsts) == 1:
        return np.full(len(ends), min(steps[0], DAY_S))
    steady = (counts >= _STEADY_RUN) & ((counts * steps >= _STEADY_S) | (steps == steps.min()))
    steady[[0, -1]] |= counts[[0, -1]] >= _STEADY_RUN_AT_EDGE
    steady &= DAY_S % steps == 0
    if one_step and steady.any():
        steady &= steps == steps[steady].min()

    # Elsewhere take the finest of the gaps nearby and of the steady steps on either side.
    fallback = DAY_S if steady.any() else min(np.percentile(gaps, 5, method="lower"), DAY_S)
    shown, passed = np.r_[fallback, steps[steady], fallback], np.cumsum(steady)
    around = np.repeat(np.minimum(shown[passed], shown[passed + 1]), counts)
    nearby = ndimage.minimum_filter1d(gaps, _NEIGHBOURS)
    covered = np.where(np.repeat(steady, counts), gaps, np.minimum(around, nearby))
    return np.r_[covered[0], covered]


def lengths_in_bursts(ends: np.ndarray, wet: np.ndarray) -> np.ndarray | None:
    """As `lengths`, if the logger keeps one step when it is dry and writes faster only in rain."""
    gaps = np.diff(ends)
    dry_gaps = gaps[~wet[1:] & ~wet[:-1]]
    if len(dry_gaps) < _STEADY_RUN_AT_EDGE or not wet.any():
        return None
    step = int(np.median(dry_gaps))
    faster = gaps < step
    if DAY_S % step or not faster.any() or (dry_gaps == step).mean() <= 0.5:
        return None
    rain, reach = ends[wet], max(step, HOUR_S)
    first, last = (np.searchsorted(rain, ends[1:][faster] + shift) for shift in (-reach, reach))
    if (last > first).mean() < 0.9:
        return None
    # A longer gap amid the rain of a burst is a missing row.
    finest = int(np.median(gaps[faster]))
    amid = wet[1:] & wet[:-1] & (np.roll(gaps, 1) == finest) & (np.roll(gaps, -1) == finest)
    covered = np.where(gaps > step, np.where(wet[1:], finest, step), gaps)
    covered = np.where(amid, np.minimum(covered, finest), covered)
    return np.r_[covered[0], covered]


def from_tips(own: Readings, *, counter: bool) -> Readings | None:
    """Totals of five minutes, if a station's sorted rows are each the tip of a bucket."""
    seen = own[own.mm >= 0]
    if (seen.end % MINUTE_S).any() and not counter:  # no bucket tips twice in a second
        seen = seen[np.diff(seen.end, prepend=0) > 0]
    mm = np.diff(seen.mm, prepend=seen.mm[:1]).round(6) if counter else seen.mm
    tips, gaps = mm[mm > 0], np.diff(seen.end)
    if len(tips) < max(3, len(seen) / 2) or (bucket := np.median(tips)) > _LARGEST_BUCKET_MM:
        return None
    is_irregular = (
        np.gcd.reduce(gaps) <= MINUTE_S
        and np.unique(gaps[gaps > 0], return_counts=True)[1].max(initial=0) <= len(gaps) / 2
        and gaps.max() > 10 * np.median(gaps)
    )
    if not is_irregular or (abs(tips - bucket) < 0.1 * bucket).mean() < 0.8:
        return None
    first = seen.end[0] // SNAP_S
    slots = np.maximum(-(-seen.end // SNAP_S) - 1 - first, 0)
    totals = np.bincount(slots, mm.clip(0)).round(6)
    unknown = (mm < 0) | (
        counter & (mm > (_TIPS_AT_ONCE + 0.5) * bucket) & (np.r_[0, gaps] > SNAP_S)
    )
    for row in np.flatnonzero(unknown):
        totals[slots[row - 1] : slots[row] + 1] = np.nan
    for stamp in own.end[own.mm == REJECTED]:
        row = np.searchsorted(seen.end, stamp).clip(1, len(seen) - 1)
        totals[slots[row - 1] : slots[row] + 1] = np.nan
    starts = (first + np.arange(len(totals))) * SNAP_S
    return Readings(np.full(len(totals), own.station[0]), starts, starts + SNAP_S, totals)


def commonest_step(station: np.ndarray, stamps: np.ndarray) -> int:
    """The commonest gap between sorted stamps, or 0 if no station has two."""
    gaps = np.diff(stamps)[np.diff(station) == 0]
    values, counts = np.unique(gaps, return_counts=True)
    return int(values[counts.argmax()]) if len(gaps) else 0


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


def looks_like_counter(own: Readings, *, may_stick: bool = False) -> bool:
    """Rain falls back as often as it rises. A counter rises, holds its value and seldom falls.

    In a dry spell it only holds, and gives itself away by a sum that no rain could reach.
    So does a stuck gauge, which is for the checks to find if it `may_stick`.
    """
    seen = own[own.mm >= 0]
    values = seen.mm
    changes = np.diff(values)[values[:-1] > 0]
    rises, holds, falls = (changes > 0).sum(), (changes == 0).sum(), (changes < 0).sum()
    if holds < max(10, 5 * falls, len(changes) / 3):
        return False
    impossible = np.median(values) * len(values) > record_mm((seen.end - seen.start).sum())
    return bool((impossible and not may_stick) or rises >= max(3, 2 * falls))


class Cleaner:
    """Works out intervals, and keeps count of what it had to change."""

    def __init__(
        self, names: Sequence[str], form: GaugeForm, source: str, sheets: Sequence[Sheet]
    ) -> None:
        self._names, self._form, self._source, self._sheets = names, form, source, sheets
        self._changed: dict[str, list[np.ndarray]] = defaultdict(list)

    def clean(self, batches: Mapping[Convention, Sequence[Readings]]) -> Readings:
        """Give sorted readings, of which those with a depth do not overlap."""
        parts = [
            self._intervals(self._once_each(Readings.join(batch)), convention)
            for convention, batch in self._without_tips(batches).items()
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

    def _without_tips(
        self, batches: Mapping[Convention, Sequence[Readings]]
    ) -> dict[Convention, list[Readings]]:
        """Add up each log of tips alone: the time between two files is not known to be dry."""
        regular = defaultdict(list)
        for convention, batch in batches.items():
            for rows in batch:
                may_be = convention.stamp in ("start", "end") and not convention.rate_seconds
                if not may_be or not (rows.end % SNAP_S).any():
                    regular[convention].append(rows)
                    continue
                for own in rows[np.lexsort((rows.mm, rows.end, rows.station))].by_station():
                    totals = from_tips(own, counter=bool(self._form.counter))
                    if totals is None and self._form.counter is None:
                        totals = from_tips(own, counter=True)  # no rain rises by a bucket a row
                    if totals is None:
                        regular[convention].append(own)
                    else:
                        regular[Convention("both", are_depths=True)].append(totals)
                        self._changed["tips"].append(own.station[:1])
        return regular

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
            name = self._names[rows.station[first]]
            raise RainmapError(
                f"{self._source}: {counted(int(conflicts.sum()), 'stamp')} have two different "
                f"values, as {name} has at {np.datetime64(int(rows.end[first]), 's')}Z. "
                f"{self._remedy_for_mixing(name)}"
            )
        self._discard("conflict", rows, conflicts)
        return rows

    def _remedy_for_mixing(self, name: str) -> str:
        holding = [s.source for s in self._sheets if station_key(name) in map(station_key, s.names)]
        remedy = "Give one record of each station"
        if len(holding) > 1:
            return f"It is in each of: {listed(holding, 3)}. {remedy}."
        column = form_option("station_column")
        return f"{remedy}, or name the column that tells stations apart with {column}."

    def _intervals(self, rows: Readings, convention: Convention) -> Readings:
        if convention.stamp in ("start", "end"):
            stamps = np.concatenate([snap(own.end) for own in rows.by_station()])
            self._changed["snapped"].append(rows.station[stamps != rows.end])
            rows = replace(rows, start=stamps, end=stamps)
            usual = commonest_step(rows.station, stamps)
            rows = Readings.join(
                [self._with_lengths(own, convention, usual) for own in rows.by_station()]
            )
            rows.mm[rows.end == rows.start] = np.nan  # a lone stamp shows no step
        if not convention.are_depths:
            may_stick = rows.station[0] != rows.station[-1] and bool(rows.is_daily.all())
            depths = [self._depths(own, may_stick) for own in rows.by_station()]
            rows = replace(rows, mm=np.concatenate(depths))
        if convention.rate_seconds:
            rows.mm[:] *= (rows.end - rows.start) / convention.rate_seconds
        if convention.stamp != "both" and not self._form.counter:
            after_gap = ~rows.follows_on() | np.isnan(np.roll(rows.mm, 1))
            after_gap &= np.diff(rows.station, prepend=-1) == 0
            self._discard("together", rows, rows.is_daily & after_gap & (rows.mm > 0))
        return rows

    def _with_lengths(self, own: Readings, convention: Convention, usual: int) -> Readings:
        wet = (np.diff(own.mm, prepend=np.nan) if self._form.counter else own.mm) > 0
        way = 1 if convention.stamp == "end" else -1  # read backwards in time, a start is an end
        ends = way * own.end[::way]
        seconds = None if convention.tahmo else lengths_in_bursts(ends, wet[::way])
        if seconds is None:
            seconds = lengths(ends, usual, one_step=convention.tahmo)
        if convention.stamp == "end":
            return replace(own, start=own.end - seconds)
        return replace(own, end=own.start + seconds[::-1])

    def _depths(self, own: Readings, may_stick: bool) -> np.ndarray:
        name, counter = self._names[own.station[0]], self._form.counter
        per_event = bool(_EVENT_COUNTER.fullmatch(name))
        if counter or (counter is None and per_event):
            return increments(own, per_event=per_event)
        if counter is None and looks_like_counter(own, may_stick=may_stick):
            raise RainmapError(
                f"{self._source}: the values of {name} behave like a running total. Add "
                f"{form_option('counter', True)} if they are one, or "
                f"{form_option('counter', False)} if they are not."
            )
        return own.mm

    def _discard(self, reason: str, rows: Readings, which: np.ndarray) -> None:
        self._changed[reason].append(rows.station[which])
        rows.mm[which] = np.nan

    def _report(self) -> None:
        for reason, parts in self._changed.items():
            if len(stations := np.concatenate(parts)):
                names = listed(self._names[number] for number in np.unique(stations))
                noun = "log" if reason == "tips" else "reading"
                logger.warning(_REPORTS[reason], counted(len(stations), noun), names)
