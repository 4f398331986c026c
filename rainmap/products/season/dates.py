"""One season's dates, from days that come one at a time."""

import datetime as dt
import tempfile
from pathlib import Path

import numpy as np

from rainmap.products.season.cessation import find_cessation
from rainmap.products.season.onset import find_onset
from rainmap.products.season.rule import Rule, Timeline
from rainmap.products.season.source import Day
from rainmap.products.season.tally import Values
from rainmap.products.season.verdict import SeasonRain, State, Verdict
from rainmap.products.season.withholding import Withholding

_CELLS_AT_ONCE = 2048
_STORED = np.dtype([("mm", "f4"), ("seen", "?"), ("whole", "?"), ("dry", "?")])


def days_needed(season: Timeline, rule: Rule) -> tuple[dt.date, dt.date]:
    """The first and last day that can bear on the season's dates."""
    by_store = rule.cessation == "store"
    return season.store_empty if by_store else season.onset_start, max(
        season.onset_end + dt.timedelta(rule.onset_days + rule.check_days),
        season.cessation_end + dt.timedelta(0 if by_store else rule.cessation_dry_days),
    )


class SeasonDates:
    """Keeps the days in a scratch file, so that a grid of any size fits in memory."""

    def __init__(
        self, season: Timeline, rule: Rule, first_added: dt.date, scratch: Path | None
    ) -> None:
        self._season, self._rule = season, rule
        self._first, last = days_needed(season, rule)
        self._length = (last - self._first).days + 1
        self._missing_before = self._index(first_added)
        self._added = 0
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115

    def add(self, day: Day) -> None:
        stored = np.empty(len(day.valid), _STORED)
        stored["mm"] = 0 if day.mm is None else day.mm
        stored["seen"], stored["whole"], stored["dry"] = day.valid > 0, day.valid == 1, day.dry
        self._file.write(stored.tobytes())
        self._added += 1

    def values(self, withholding: Withholding) -> Values:
        """Dates count the days from 1 January of the season's year, which is day 1."""
        cells, parts = len(withholding.cells), []
        with self._file:
            for first in range(0, cells, _CELLS_AT_ONCE):
                block = range(first, min(first + _CELLS_AT_ONCE, cells))
                southern = withholding.cells[first : block.stop]
                events = withholding.events[self._season.year]
                parts.append(
                    self._judge(
                        self._read(block, cells),
                        southern | ("onset" in events),
                        southern | ("cessation" in events),
                    )
                )
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _index(self, date: dt.date) -> int:
        return (date - self._first).days

    def _read(self, block: range, cells: int) -> np.ndarray:
        days = np.zeros((self._length, len(block)), _STORED)
        for number in range(self._added):
            self._file.seek((number * cells + block.start) * _STORED.itemsize)
            stored = self._file.read(len(block) * _STORED.itemsize)
            days[self._missing_before + number] = np.frombuffer(stored, _STORED)
        days["whole"][self._missing_before + self._added :] = True
        return days

    def _judge(self, days: np.ndarray, no_onset: np.ndarray, no_cessation: np.ndarray) -> Values:
        season, rule = self._season, self._rule
        mm, whole = np.ascontiguousarray(days["mm"]), np.ascontiguousarray(days["whole"])
        elapsed = self._missing_before + self._added
        start, end = self._index(season.onset_start), self._index(season.onset_end)
        checked = slice(start, end + rule.onset_days + rule.check_days + 1)
        onset = find_onset(
            SeasonRain(mm[checked], whole[checked], max(elapsed - start, 0)), end - start, rule
        )
        first, last = self._index(season.cessation_start), self._index(season.cessation_end)
        cessation = find_cessation(SeasonRain(mm, whole, elapsed), first, last, rule)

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
