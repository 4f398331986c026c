"""Faults that a gauge's own record shows."""

import numpy as np
import pandas as pd
from scipy import special

from rainmap.core.text import counted
from rainmap.rain.checks.days import Days, row_quantile
from rainmap.rain.checks.flags import Flag
from rainmap.rain.gauges.form import form_option
from rainmap.rain.gauges.record import DAY_S, HOUR_S, Readings, record_mm

_CODES = (99.9, 99.99, 888, 888.8, 999, 999.9)  # hardly ever rain
_POSSIBLE_CODES = (9.99, 66.6, 77.7, 88, 88.8, 88.88, 99, 255, 327.67, 555, 666, 777)
_FEWEST_AMOUNTS = 8  # a table with fewer different ones was made up, and repeats itself by design
_STUCK_DAYS, _STUCK_DRIZZLE_DAYS, _DRIZZLE_MM = 5, 12, 1.1
_STUCK_READINGS, _STUCK_HOURS, _STUCK_DRIZZLE_HOURS = 8, 12, 48
_BURST = 0.5  # of the world's record, for readings shorter than a day
_FEWEST_REPEATED = 3


def is_made_up(readings: Readings) -> bool:
    wet = readings.mm[readings.mm > 0]
    return len(pd.unique(wet)) < min(_FEWEST_AMOUNTS, len(wet) / 2) and len(wet) > 0


def fills(readings: Readings) -> list[Flag]:
    """Codes for "missing" that turn up more often than the amounts around them."""
    large = np.flatnonzero(readings.mm > 5)
    mm, station = readings.mm[large].round(2), readings.station[large]
    flags = []
    for code in np.intersect1d([*_CODES, *_POSSIBLE_CODES], mm):
        is_code = mm == code
        around = mm[(mm > 0.7 * code) & (mm < 1.3 * code) & ~is_code]
        # Observers favour whole numbers, so those are compared only with one another.
        step = 1 if code % 1 == 0 else 0.1
        by_chance = ((around % 1 == 0).sum() if step == 1 else len(around)) * step / (0.6 * code)
        if code in _CODES:
            guilty = is_code & (is_code.sum() > 3 * by_chance or (code == 99.9 and by_chance < 3))
        else:
            guilty = is_code & _too_often(is_code.sum(), by_chance)
        if not guilty.any():  # in a large network, one gauge's habit is lost among the rest
            counts = np.bincount(station[is_code], minlength=station.max() + 1)
            guilty = (
                is_code & _too_often(counts, by_chance * np.bincount(station) / len(mm))[station]
            )
        own = readings[large[guilty]]
        reason = f"{code:g} looks like a code for a missing reading."
        firsts = np.flatnonzero(~own.follows_on())
        flags += [
            Flag(int(own.station[a]), int(own.start[a]), int(own.end[b - 1]), "fill", reason)
            for a, b in zip(firsts, [*firsts[1:], len(own)], strict=False)
        ]
    return flags


def _too_often(count: np.ndarray, by_chance: np.ndarray) -> np.ndarray:
    unlikely = special.pdtrc(np.maximum(count - 1, 0), by_chance + 0.02) < 1e-4
    return unlikely & (count > 4 * by_chance)


def stuck(readings: Readings) -> list[Flag]:
    """One amount, reading after reading. A slow drizzle can do that for a while."""
    wet = np.flatnonzero(readings.mm > 0)
    mm, station = readings.mm[wet], readings.station[wet]
    same = (np.diff(wet) == 1) & (np.diff(station) == 0) & (abs(np.diff(mm)) < 1e-4)
    firsts = np.flatnonzero(np.r_[True, ~same][: len(wet)])
    counts = np.diff(firsts, append=len(wet))
    firsts, counts = firsts[counts >= _STUCK_DAYS], counts[counts >= _STUCK_DAYS]
    own = readings[wet[firsts]]
    drizzle = own.mm < _DRIZZLE_MM
    hours = counts * (own.end - own.start) / HOUR_S
    too_long = np.where(
        own.is_daily,
        ~drizzle | (counts >= _STUCK_DRIZZLE_DAYS),
        (counts >= _STUCK_READINGS)
        & (hours >= np.where(drizzle, _STUCK_DRIZZLE_HOURS, _STUCK_HOURS)),
    )
    return [
        Flag(
            int(station[first]),
            int(readings.start[wet[first]]),
            int(readings.end[wet[first + count - 1]]),
            "stuck",
            f"{mm[first]:g} mm in {count:,} readings in a row.",
        )
        for first, count in zip(firsts[too_long], counts[too_long], strict=True)
    ]


def bursts(readings: Readings, scale: float) -> list[Flag]:
    """More than can fall in so short a time. `scale` is 10 if all seem to be in tenths."""
    own = readings[readings.mm > 10]
    seconds = own.end - own.start
    own = own[(seconds < DAY_S - HOUR_S) & (own.mm > scale * _BURST * record_mm(seconds))]
    return [
        Flag(
            int(station),
            int(start),
            int(end),
            "impossible",
            f"{mm:g} mm in {(end - start) / 60:g} minutes is over half of the world's record.",
        )
        for station, start, end, mm in zip(own.station, own.start, own.end, own.mm, strict=True)
    ]


def whole_record_units(days: Days) -> None:
    """Long records whose wet days are like those of no climate that rainmap maps."""
    wet = np.where(days.mm > 0, days.mm, np.nan)
    count = (days.mm > 0).sum(axis=1)
    heavy, heaviest = row_quantile(wet, 0.8), row_quantile(wet, 0.99)
    whole = (wet % 1 == 0).sum(axis=1) > 0.98 * count
    tenths = (count >= 30) & (heavy > np.where(whole, 80, 150))
    tenths &= row_quantile(wet, 0.1) >= 1
    inches = (count >= 100) & (heavy < 1.6) & (heaviest < 8) & (heaviest > 2 * heavy)
    for found, units, name in ((tenths, "0.1mm", "tenths of a mm"), (inches, "in", "inches")):
        for station in np.flatnonzero(found).tolist():
            reason = (
                f"The record looks like {name}: a fifth of its {count[station]:,} wet days have "
                f"over {heavy[station]:.3g} mm. If every gauge is so, give "
                f"{form_option('units', units)}."
            )
            days.flag(station, 0, wet.shape[1], "units", reason)


def repeated_months(days: Days, others: np.ndarray) -> None:
    """Months that match another of the gauge, day for day. `others` is the rain around it.

    The later one is taken for the copy, unless the rain around fits it clearly better.
    """
    dates = days.starts + pd.Timedelta(hours=12)
    found = set()
    # A daily total may be dated by its start or by its end, so months begin on either day.
    for dated in (dates, dates + pd.Timedelta(days=1), dates - pd.Timedelta(days=1)):
        month = (dated.year * 12 + dated.month).to_numpy()
        edges = np.r_[0, np.flatnonzero(np.diff(month)) + 1, len(month)]
        month, day = month - month[0], dated.day.to_numpy() - 1
        pairs = [pair for pair in _alike(days.mm, month, day) if pair not in found]
        if not pairs:
            continue
        sheets = np.full((2, month[-1] + 1, 31), np.nan, np.float32)
        for station in {pair[0] for pair in pairs}:
            sheets[:, month, day] = days.mm[station], others[station]
            copies = [
                (a, b) for own, a, b in pairs if own == station and _match(*sheets[0, [a, b]])
            ]
            if any(_is_periodic(days.mm[station], edges[b] - edges[a]) for a, b in copies[:24]):
                continue
            for a, b in copies:
                found.add((station, a, b))
                if _fit(*np.sqrt(sheets[:, a])) < _fit(*np.sqrt(sheets[:, b])) - 0.4:
                    a, b = b, a
                wet = counted(int((sheets[0, b] > 0).sum()), "wet day")
                reason = f"The month repeats {dated[edges[a]]:%B %Y}, with the same {wet}."
                days.flag(station, edges[b], edges[b + 1], "repeated", reason)


def _alike(mm: np.ndarray, month: np.ndarray, day: np.ndarray) -> list[tuple[int, int, int]]:
    """(station, month, later month) that share two wet days in succession, found by sorting."""
    station, when = np.nonzero(mm > 0)
    amounts = np.rint(mm[station, when] * 1000).astype(np.uint64)
    marks = pd.util.hash_array(amounts << 32 | (station * 32 + day[when]).astype(np.uint64))
    paired = np.flatnonzero((np.diff(month[when]) == 0) & (np.diff(amounts) != 0))
    keys = marks[paired] * np.uint64(31) + marks[paired + 1]
    shared = pd.Series(keys).duplicated(keep=False).to_numpy()
    order = np.argsort(keys[shared], kind="stable")
    keys, paired = keys[shared][order], paired[shared][order]
    same = np.flatnonzero(keys[1:] == keys[:-1])
    earlier, later = paired[same], paired[same + 1]
    pairs = np.c_[station[earlier], month[when[earlier]], month[when[later]]]
    return list(map(tuple, np.unique(pairs, axis=0).tolist()))


def _match(one: np.ndarray, other: np.ndarray) -> bool:
    both = ~np.isnan(one + other)
    equal = both & (abs(one - other) < 1e-3)
    amounts = one[equal & (one > 0)]
    different = len(np.unique(amounts))
    slips = (both & ~equal).sum()  # of the pen, or the day that a longer month adds
    enough = different >= _FEWEST_REPEATED and amounts.max() >= 2
    return bool(enough and different >= len(amounts) / 3 and slips <= different // 8)


def _is_periodic(mm: np.ndarray, lag: int) -> bool:
    """Whether the whole record goes round more than twice, as only a made-up one does."""
    wet = mm[lag:] + mm[:-lag] > 0
    return len(mm) > 2.05 * lag and wet.any() and (mm[lag:] == mm[:-lag])[wet].mean() > 0.9


def _fit(own: np.ndarray, around: np.ndarray) -> float:
    both = ~np.isnan(own + around)
    if both.sum() < 15 or not own[both].std() * around[both].std():
        return np.nan
    return float(np.corrcoef(own[both], around[both])[0, 1])
