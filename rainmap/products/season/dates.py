"""Onset and cessation, from days that may have gaps.

A day with a gap had at least the rain that was seen, and may have had any amount more. So each
rule finds the earliest and the latest date that any such rain could give. A date is given only
when the two agree.
"""

import datetime as dt
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from rainmap.core.rain import is_rain
from rainmap.core.workers import bounded_map
from rainmap.maps.aggregate import Observed
from rainmap.products.season.rule import Rule, Timeline

Values = dict[str, np.ndarray]  # by band name, one for each cell

EVENTS = ("onset", "cessation")

_CELLS_AT_ONCE = 2048
_STORED = np.dtype([("mm", "f4"), ("seen", "?"), ("whole", "?"), ("dry", "?")])
_EMPTY_MM = 1e-4  # what rounding can leave after months of sums


class State(IntEnum):
    """Why a date is, or is not, given. docs/season.md lists the numbers."""

    FOUND = 1
    PROVISIONAL = 2  # the days that could make it a false start have not all passed
    NOT_YET = 3  # none so far, and the search is still open
    NONE = 4  # the search is over
    TOO_MUCH_MISSING = 5
    WITHHELD = 6


@dataclass(frozen=True, eq=False)
class SeasonRain:
    """Arrays of (day, cell). Days from `elapsed` on are still to come: whole, and with 0 mm."""

    mm: np.ndarray
    whole: np.ndarray
    elapsed: int

    def wet(self, threshold_mm: float) -> np.ndarray:
        return is_rain(self.mm, threshold_mm) == 1

    def dry(self, threshold_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """The past days that surely were dry, and those that may have been."""
        maybe = ~self.wet(threshold_mm)
        maybe[self.elapsed :] = False
        return maybe & self.whole, maybe


@dataclass(frozen=True, eq=False)
class Verdict:
    """For each cell. Dates count the days of the `SeasonRain`, and are NaN where there is none."""

    state: np.ndarray
    earliest: np.ndarray
    latest: np.ndarray

    def date_if(self, state: State) -> np.ndarray:
        return np.where(self.state == state, self.earliest, np.nan)


@dataclass(frozen=True, eq=False)
class Onset(Verdict):
    false_starts: np.ndarray  # those that were seen; NaN if none was, but a gap could hide one
    last_false_start: np.ndarray


def days_needed(season: Timeline, rule: Rule) -> tuple[dt.date, dt.date]:
    """The first and last day that can bear on the season's dates."""
    by_store = rule.cessation == "store"
    return season.store_empty if by_store else season.onset_start, max(
        season.onset_end + dt.timedelta(rule.onset_days + rule.check_days),
        season.cessation_end + dt.timedelta(0 if by_store else rule.cessation_dry_days),
    )


class SeasonDates:
    """One season's dates, from days that come one at a time.

    The rules need each cell's whole season at once. The days wait in a scratch file, so that a
    grid of any size fits in memory, and no map is read or predicted twice.
    """

    def __init__(self, season: Timeline, rule: Rule, scratch: Path | None) -> None:
        self._season, self._rule = season, rule
        self._first, last = days_needed(season, rule)
        self._length = self._index(last) + 1
        self._added: list[int] = []
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115

    def add(self, date: dt.date, day: Observed) -> None:
        stored = np.empty(len(day), _STORED)
        stored["mm"] = 0 if day.mm is None else day.mm
        stored["seen"], stored["whole"], stored["dry"] = day.valid > 0, day.valid == 1, day.dry
        self._file.write(stored.tobytes())
        self._added.append(self._index(date))

    def values(self, today: dt.date, no_onset: np.ndarray, no_cessation: np.ndarray) -> Values:
        """Dates count the days from 1 January of the season's year, which is day 1.

        Days before `today` that were never added are gaps. The rest are still to come.
        """
        elapsed = min(max(self._index(today), 0), self._length)

        def judge(task: tuple[slice, np.ndarray]) -> Values:
            cells, days = task
            days["whole"][elapsed:] = True
            return self._judge(days, elapsed, no_onset[cells], no_cessation[cells])

        with self._file:
            parts = list(bounded_map(judge, self._blocks(len(no_onset))))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _index(self, date: dt.date) -> int:
        return (date - self._first).days

    def _blocks(self, cells: int) -> Iterator[tuple[slice, np.ndarray]]:
        for first in range(0, cells, _CELLS_AT_ONCE):
            count = min(_CELLS_AT_ONCE, cells - first)
            days = np.zeros((self._length, count), _STORED)
            for number, index in enumerate(self._added):
                self._file.seek((number * cells + first) * _STORED.itemsize)
                days[index] = np.frombuffer(self._file.read(count * _STORED.itemsize), _STORED)
            yield slice(first, first + count), days

    def _judge(
        self, days: np.ndarray, elapsed: int, no_onset: np.ndarray, no_cessation: np.ndarray
    ) -> Values:
        season, rule = self._season, self._rule
        mm, whole = np.ascontiguousarray(days["mm"]), np.ascontiguousarray(days["whole"])
        start, end = self._index(season.onset_start), self._index(season.onset_end)
        checked = slice(start, end + rule.onset_days + rule.check_days + 1)
        onset = _find_onset(
            SeasonRain(mm[checked], whole[checked], max(elapsed - start, 0)), end - start, rule
        )
        first, last = self._index(season.cessation_start), self._index(season.cessation_end)
        cessation = _find_cessation(SeasonRain(mm, whole, elapsed), first, last, rule)

        begins = start + onset.date_if(State.FOUND)
        ends = cessation.date_if(State.FOUND)
        # The days that lie in the rains whatever fell in the gaps, or so far.
        after, until = start + onset.latest, np.nan_to_num(cessation.earliest, nan=last)
        day_one = self._index(dt.date(season.year, 1, 1)) - 1
        of_onset = _dated("onset", onset, start - day_one) | {
            "onset_provisional": onset.date_if(State.PROVISIONAL) + start - day_one,
            "false_starts": onset.false_starts,
            "last_false_start": onset.last_false_start + start - day_one,
        }
        of_both = {
            "season_length": np.where(ends > begins, ends - begins, np.nan),
            "dry_spell_after_onset": _longest_between(days["dry"], after, until),
        }
        blank = ~days["seen"].any(axis=0)
        values = (
            _without(of_onset, no_onset | blank)
            | _without(_dated("cessation", cessation, -day_one), no_cessation | blank)
            | _without(of_both, no_onset | no_cessation | blank)
        )
        for event, verdict, withheld, span in (
            ("onset", onset, no_onset, slice(start, min(end + rule.check_days + 1, elapsed))),
            ("cessation", cessation, no_cessation, slice(first, elapsed)),
        ):
            state = np.where(withheld, State.WITHHELD, verdict.state)
            values[f"{event}_state"] = np.where(blank, np.nan, state)
            past = whole[span]
            values[f"{event}_valid_fraction"] = past.sum(axis=0) / (len(past) or np.nan)
        return values


def _dated(event: str, verdict: Verdict, shift: int) -> Values:
    return {
        event: verdict.date_if(State.FOUND) + shift,
        f"{event}_earliest": verdict.earliest + shift,
        f"{event}_latest": verdict.latest + shift,
    }


def _without(values: Values, cells: np.ndarray) -> Values:
    return {name: np.where(cells, np.nan, own) for name, own in values.items()}


def _longest_between(dry: np.ndarray, after: np.ndarray, until: np.ndarray) -> np.ndarray:
    """The longest run of dry days from the day after `after` up to `until`."""
    run, longest = np.zeros((2, dry.shape[1]), np.int16)
    day = np.arange(len(dry))[:, None]
    for flags in dry & (day > after) & (day <= until):
        run = (run + 1) * flags
        np.maximum(longest, run, out=longest)
    return np.where(until > after, longest, np.nan)


def _find_onset(rain: SeasonRain, last: int, rule: Rule) -> Onset:
    """Search from day 0 for an onset dated up to day `last`.

    `rain` must run `onset_days + check_days` past that. A spell is any `onset_days` days in a
    row, and is known by its first; `offset` counts the days within it.
    """
    spells, offsets = last + 1, range(rule.onset_days)

    def in_spells(values: np.ndarray) -> list[np.ndarray]:
        return [values[offset : offset + spells] for offset in offsets]

    mm, whole = in_spells(rain.mm), in_spells(rain.whole)
    surely_wet = is_rain(np.sum(mm, axis=0, dtype=float), rule.onset_mm) == 1
    has_gap = ~np.all(whole, axis=0)
    dated = _possible_dates(mm, whole, rule) & (surely_wet | has_gap)

    too_late = (np.arange(len(rain.mm)) > last)[:, None]
    surely_fails, may_fail = (_dry_spell_follows(dry, rule) for dry in rain.dry(rule.rain_day_mm))
    may_be_onset = dated & ~np.array(in_spells(surely_fails | too_late))
    surely_passes = surely_wet & ~(dated & in_spells(may_fail | too_late)).any(axis=0)

    # The search cannot have gone past a spell that passes whatever fell in the gaps.
    stop = _first_day(surely_passes)
    searched = ~(np.arange(spells)[:, None] > stop)
    candidates = np.zeros_like(rain.whole)
    for on_that_day, possible in zip(in_spells(candidates), may_be_onset, strict=True):
        on_that_day |= possible & searched
    earliest = _first_day(candidates)
    latest = np.where(np.isnan(stop), np.nan, _last_day(candidates))
    confirmed = latest + rule.check_days < rain.elapsed
    search_over = rain.elapsed >= last + rule.onset_days
    state = np.select(
        [np.isnan(earliest), earliest != latest, confirmed],
        [State.NONE if search_over else State.NOT_YET, State.TOO_MUCH_MISSING, State.FOUND],
        State.PROVISIONAL,
    )

    before_onset = ~(np.arange(spells)[:, None] >= _first_day(may_be_onset.any(axis=0)))
    failed = surely_wet & before_onset & ~(dated & in_spells(too_late)).any(axis=0)
    first_of_storm = failed.copy()  # spells that overlap day after day are one storm
    first_of_storm[1:] &= ~failed[:-1]
    count = first_of_storm.sum(axis=0)
    hidden = (has_gap & searched).any(axis=0) | (state == State.TOO_MUCH_MISSING)
    return Onset(
        state,
        earliest,
        np.where(confirmed, latest, np.nan),
        np.where((count == 0) & hidden, np.nan, count),
        _date_of(_last_day(first_of_storm), dated),
    )


def _possible_dates(mm: list[np.ndarray], whole: list[np.ndarray], rule: Rule) -> np.ndarray:
    """Which days could date each spell, if it was wet enough, as (offset, spell, cell)."""
    seen, gap = np.array(mm), ~np.array(whole)
    if rule.onset_date == "wettest":
        wettest = np.arange(len(seen))[:, None, None] == seen.argmax(axis=0)
        # It stays the wettest only if the gaps hold no more than it does.
        most = np.where(gap, seen.max(axis=0), seen).sum(axis=0, dtype=float)
        return gap | (wettest & (is_rain(most, rule.onset_mm) == 1))
    order = slice(None, None, 1 if rule.onset_date == "first" else -1)
    seen, gap = seen[order], gap[order]
    wet = is_rain(seen, rule.rain_day_mm) == 1
    wet_before = np.cumsum(wet, axis=0, dtype=np.int8) > wet
    # A day is the first rain day only if the gaps before it were dry, and so held little.
    gap_from_here = np.logical_or.accumulate(gap[::-1], axis=0)[::-1]
    most = np.where(gap, np.maximum(seen, rule.rain_day_mm), seen).sum(axis=0, dtype=float)
    can_be_enough = gap_from_here | (is_rain(most, rule.onset_mm) == 1)
    return ((wet | gap) & ~wet_before & can_be_enough)[order]


def _dry_spell_follows(dry: np.ndarray, rule: Rule) -> np.ndarray:
    """Whether the `check_days` after each day hold a run of more than `max_dry_days`."""
    follows = np.zeros_like(dry)
    if (room := rule.check_days - rule.max_dry_days) > 0:
        begins = _count_ahead(dry, rule.max_dry_days + 1) > rule.max_dry_days
        follows[:-1] = _count_ahead(begins, room)[1:] > 0
    return follows


def _date_of(spell: np.ndarray, dated: np.ndarray) -> np.ndarray:
    """The date of one spell in each cell, where no gap leaves it in doubt."""
    own = dated[:, np.nan_to_num(spell).astype(int), np.arange(len(spell))]
    return np.where(own.sum(axis=0) == 1, spell + own.argmax(axis=0), np.nan)


def _find_cessation(rain: SeasonRain, first: int, last: int, rule: Rule) -> Verdict:
    """Search from day `first` to day `last`. The store starts empty, and more rain means later."""
    if rule.cessation == "store":
        with_gaps_dry = _store_is_empty(rain.mm[: rain.elapsed], rule)
        with_gaps_wet = _store_is_empty(np.where(rain.whole, rain.mm, np.inf)[: rain.elapsed], rule)
        search_over = rain.elapsed > last
    else:
        days = rule.cessation_dry_days
        with_gaps_wet, with_gaps_dry = (
            _count_ahead(dry, days)[1:] == days for dry in rain.dry(rule.rain_day_mm)
        )
        search_over = rain.elapsed > last + days

    def search(ends: np.ndarray) -> np.ndarray:
        found = ends[first : last + 1]
        return first + _first_day(found) if len(found) else np.full(ends.shape[1], np.nan)

    earliest, latest = search(with_gaps_dry), search(with_gaps_wet)
    state = np.select(
        [np.isnan(earliest), earliest == latest],
        [State.NONE if search_over else State.NOT_YET, State.FOUND],
        State.TOO_MUCH_MISSING,
    )
    return Verdict(state, earliest, latest)


def _store_is_empty(mm: np.ndarray, rule: Rule) -> np.ndarray:
    """At the end of each day."""
    store, empty = np.zeros(mm.shape[1]), np.empty(mm.shape, bool)
    for day, fallen in enumerate(mm):
        store = (store + fallen - rule.store_loss_mm).clip(0, rule.store_mm)
        empty[day] = store < _EMPTY_MM
    return empty


def _count_ahead(flags: np.ndarray, days: int) -> np.ndarray:
    """How many flags are set on each day and the following ones, `days` in all."""
    before = np.zeros((len(flags) + days, *flags.shape[1:]), np.int16)
    np.cumsum(flags, axis=0, dtype=np.int16, out=before[1 : len(flags) + 1])
    before[len(flags) + 1 :] = before[len(flags)]
    return before[days:] - before[:-days]


def _first_day(flags: np.ndarray) -> np.ndarray:
    return np.where(flags.any(axis=0), flags.argmax(axis=0), np.nan)


def _last_day(flags: np.ndarray) -> np.ndarray:
    return len(flags) - 1 - _first_day(flags[::-1])
