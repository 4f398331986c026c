"""What the rules work on, and what they can say.

A day with a gap had at least the rain that was seen, and may have had any amount more. So each
rule finds the earliest and the latest date that any such rain could give. A date is given only
when the two agree.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from rainmap.core.rain import is_rain


class State(IntEnum):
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


def count_ahead(flags: np.ndarray, days: int) -> np.ndarray:
    """How many flags are set on each day and the following ones, `days` in all."""
    before = np.zeros((len(flags) + days, *flags.shape[1:]), np.int16)
    np.cumsum(flags, axis=0, dtype=np.int16, out=before[1 : len(flags) + 1])
    before[len(flags) + 1 :] = before[len(flags)]
    return before[days:] - before[:-days]


def first_day(flags: np.ndarray) -> np.ndarray:
    return np.where(flags.any(axis=0), flags.argmax(axis=0), np.nan)


def last_day(flags: np.ndarray) -> np.ndarray:
    return len(flags) - 1 - first_day(flags[::-1])
