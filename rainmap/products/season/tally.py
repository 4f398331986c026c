"""Totals and dry spells, counted a day at a time."""

import numpy as np

from rainmap.products.season.source import Day

Values = dict[str, np.ndarray]  # by band name, one for each cell


class Totals:
    """The rain of a span of `length` days. Days that are never added are missing."""

    def __init__(self, cells: int, length: int) -> None:
        self._length = length
        self._mm, self._valid = np.zeros((2, cells))
        self._rain_days, self._dry_days = np.zeros((2, cells), np.int32)

    def add(self, day: Day) -> None:
        if day.mm is not None:
            self._mm += day.mm
        self._valid += day.valid
        self._rain_days += day.rainy
        self._dry_days += day.dry

    def values(self) -> Values:
        decided = self._rain_days + self._dry_days > 0
        return {
            "rain_mm": np.where(self._valid == self._length, self._mm, np.nan),
            "observed_mm": np.where(self._valid > 0, self._mm, np.nan),
            "rain_days": np.where(decided, self._rain_days, np.nan),
            "dry_days": np.where(decided, self._dry_days, np.nan),
            "valid_fraction": self._valid / self._length,
        }


class DrySpells:
    """Runs of days known to be dry and, as their upper limit, of days not known to be rainy."""

    def __init__(self, cells: int, missing_before: int = 0) -> None:
        self._run, self._longest = np.zeros((2, cells), np.int32)
        self._run_at_most, self._longest_at_most = np.full((2, cells), missing_before, np.int32)
        self._any_rain, self._any_dry = np.zeros((2, cells), bool)

    def add(self, day: Day) -> None:
        dry = day.dry
        self._run = (self._run + 1) * dry
        self._run_at_most = (self._run_at_most + 1) * ~day.rainy
        np.maximum(self._longest, self._run, out=self._longest)
        np.maximum(self._longest_at_most, self._run_at_most, out=self._longest_at_most)
        self._any_rain |= day.rainy
        self._any_dry |= dry

    def add_unfinished(self, day: Day) -> None:
        """Rain in a day that is not over ends a spell, but its dry hours do not lengthen one."""
        self._run *= ~day.rainy
        self._run_at_most *= ~day.rainy
        self._any_rain |= day.rainy

    def longest(self) -> Values:
        decided = self._any_rain | self._any_dry
        return {
            "longest_dry_spell": np.where(decided, self._longest, np.nan),
            "longest_dry_spell_at_most": np.where(decided, self._longest_at_most, np.nan),
        }

    def current(self) -> Values:
        """Unknown if the last day is missing. With no rain on record, there is no upper limit."""
        just_rained = self._any_rain & (self._run_at_most == 0)
        return {
            "current_dry_spell": np.where((self._run > 0) | just_rained, self._run, np.nan),
            "current_dry_spell_at_most": np.where(self._any_rain, self._run_at_most, np.nan),
        }
