"""Reading a folder day by day, past any damaged files."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.rain import NODATA, RAIN
from rainmap.core.windows import (
    DAY,
    HOUR,
    Period,
    Windows,
    check_day_start,
    days_touching,
    split_windows,
)
from rainmap.maps.store import Block, MapStore


@dataclass(frozen=True, eq=False)
class DayOfMaps:
    """Each array is (window, pixel), with the pixels of one row after another."""

    start: pd.Timestamp
    valid: np.ndarray
    rain: np.ndarray  # False where not valid
    mm: np.ndarray | None  # 0 where not valid; None if the model gives no amounts


class DayReader:
    """The days of a folder that start in a period. A damaged file becomes a gap."""

    def __init__(self, store: MapStore, period: Period, day_start: int) -> None:
        check_day_start(day_start, store.window)
        self.store = store
        self.mapped = store.period
        days = days_touching(self.mapped, day_start)
        self.days = days.starts[period.holds(days.starts)]
        if self.days.empty:
            raise RainmapError(
                f"{store.paths.root} has no day that starts in the period {period}. "
                f"It covers {self.mapped}."
            )
        self.has_amounts = "amount" in store.outputs
        self._outputs = ["mask", "amount"] if self.has_amounts else ["mask"]
        self._offset = day_start * HOUR
        self._problems: set[str] = set()

    @property
    def unreadable(self) -> list[str]:
        """A message for each damaged file met so far."""
        return sorted(self._problems)

    def read(self, block: Block | None = None) -> Iterator[DayOfMaps]:
        grid = self.store.grid
        block = block or (slice(0, grid.height), slice(0, grid.width))
        if not self._offset:
            for start in self.days:
                yield _as_day(start, self._utc_day(start, block))
            return
        # Such a day lies in two files. Each is opened once.
        cut = self._offset // self.store.window
        later = self._utc_day(self.days[0].floor("D"), block)
        for start in self.days:
            earlier, later = later, self._utc_day(start.floor("D") + DAY, block)
            joined = {key: np.concatenate([earlier[key][cut:], later[key][:cut]]) for key in later}
            yield _as_day(start, joined)

    def _utc_day(self, day: pd.Timestamp, block: Block) -> dict[str, np.ndarray]:
        windows = split_windows(Windows(pd.DatetimeIndex([day]), DAY), self.store.window)
        return self.store.read_around_damage(windows, self._outputs, self._problems, block)


def _as_day(start: pd.Timestamp, maps: dict[str, np.ndarray]) -> DayOfMaps:
    mask = maps["mask"].reshape(len(maps["mask"]), -1)
    valid, mm = mask != NODATA, None
    if "amount" in maps:
        amount = maps["amount"].reshape(mask.shape)
        valid &= ~np.isnan(amount)
        mm = np.where(valid, amount, np.float32(0))
    return DayOfMaps(start, valid, valid & (mask == RAIN), mm)
