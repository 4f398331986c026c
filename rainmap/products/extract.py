"""Tables of rain at points and over polygons."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import shapely

from rainmap.core.grid import cut, positions
from rainmap.core.scores import ratio
from rainmap.core.text import counted, listed
from rainmap.core.windows import DAY, DayStart, Period, Windows, calendar_spans
from rainmap.maps.aggregate import Days, Observed
from rainmap.maps.dataset import Maps
from rainmap.maps.weights import Weights
from rainmap.products.locations import Locations, find_weights
from rainmap.rain.tables.table import key

logger = logging.getLogger(__name__)

Step = Literal["window", "day", "dekad", "month"]

COLUMNS = (
    *("name", "start", "end", "rainy_fraction", "rain_mm", "valid_fraction"),
    *("observed_mm", "rain_days", "lat", "lon", "amounts_validated", "simulated"),
)
_ROWS_AT_ONCE = 50_000
_LEAST_AREA = 0.5 - 1e-6  # of a polygon. The rain on a sliver is not the polygon's.


class _Sums(NamedTuple):
    """Sums over windows, for each interval and place. Areas are shares of the place."""

    valid_area: np.ndarray
    rainy_area: np.ndarray
    mm: np.ndarray  # of each window's mean over the valid area
    windows: np.ndarray  # that have a mean
    covered_windows: np.ndarray  # whose mean is of enough of the area to stand for it
    rain_days: np.ndarray  # of each day's share of the area where rain was seen
    decided_days: np.ndarray  # above 0 if some pixel was, on some day, surely rainy or dry


class Extraction:
    """Rows come in order of time, then of place. A few are in memory at once."""

    def __init__(
        self, maps: Maps, places: Locations, period: Period, by: Step, day_start: DayStart | None
    ) -> None:
        self._maps, self._places, self._by = maps, places, by
        self._period = period.overlap(maps.period)
        self.days = (
            Days.holding(maps, period) if by == "window" else Days.of(maps, period, day_start)
        )
        self._weights = find_weights(places, maps.grid)
        self._validated = _validated(maps, self._weights)
        codes, names = pd.factorize(places.names)
        self._names = pd.Categorical.from_codes(codes, pd.Index(names))
        self._copied = _copied_columns(places)
        self.rows = 0
        self._seen = np.zeros(len(places), bool)  # whether a place has had any value
        self._covered = np.zeros(len(places), bool)  # and one for enough of its area

    @property
    def places_without_data(self) -> list[str]:
        return self._places.names[~self._seen].tolist()

    def frames(self) -> Iterator[pd.DataFrame]:
        step = max(_ROWS_AT_ONCE // len(self._places), 1)
        for spans, sums in self._intervals():
            for first in range(0, len(spans), step):
                some = slice(first, first + step)
                yield self._frame(spans[some], _Sums(*sums[:, some].reshape(len(sums), -1)))
        placed = ~shapely.is_missing(self._places.shapes)
        for which, message in (
            (placed & ~self._seen, "The maps have no data for %s, whose values are blank: %s"),
            (
                self._seen & ~self._covered,
                "The maps cover under half of %s, whose rain_mm is blank: %s",
            ),
        ):
            if names := self._places.names[which].tolist():
                logger.warning(message, counted(len(names), "place"), listed(names))

    def _intervals(self) -> Iterator[tuple[pd.IntervalIndex, np.ndarray]]:
        """Some intervals at a time, with their sums as (sum, interval, place)."""
        work = partial(_sums, self._weights, self._by != "window")
        per_window = len(_Sums._fields) * 2 * len(self._places)
        parts = self.days.map(work, "Extracting", self._weights.block, per_window)
        if self._by == "window":
            for starts, sums in parts:
                wanted = self._period.holds(starts)
                starts, sums = starts[wanted], sums[:, wanted]
                yield pd.IntervalIndex.from_arrays(starts, starts + self._maps.window), sums
            return
        spans = calendar_spans(self.days.starts, self._by)
        unfinished = np.zeros(0)  # the sums of an interval that goes on in the next part
        for starts, by_day in parts:
            numbers, firsts = np.unique(spans.get_indexer(starts), return_index=True)
            sums = np.add.reduceat(by_day, firsts, axis=1)
            if unfinished.size:
                sums[:, :1] += unfinished
            goes_on = (
                starts[-1] + DAY in spans[numbers[-1]] and starts[-1] + DAY in self.days.starts
            )
            done = len(numbers) - goes_on
            unfinished = sums[:, done:]
            yield spans[numbers[:done]], sums[:, :done]

    def _frame(self, spans: pd.IntervalIndex, sums: _Sums) -> pd.DataFrame:
        run, places = self._maps.run, self._places
        starts, ends = spans.left.repeat(len(places)), spans.right.repeat(len(places))
        place = np.tile(np.arange(len(places)), len(spans))
        expected = ((ends - starts) // self._maps.window).to_numpy()
        columns = {
            "name": self._names.take(place),
            "start": starts,
            "end": ends,
            "rainy_fraction": ratio(sums.rainy_area, sums.valid_area).round(6),
            "rain_mm": np.where(sums.covered_windows == expected, sums.mm, np.nan).round(4),
            "valid_fraction": (sums.valid_area / expected).round(6),
        }
        if self._by != "window":
            columns["observed_mm"] = np.where(sums.windows > 0, sums.mm, np.nan).round(4)
            columns["rain_days"] = np.where(sums.decided_days > 0, sums.rain_days, np.nan).round(4)
        if places.are_points:
            columns["lat"] = shapely.get_y(places.shapes).round(6)[place]
            columns["lon"] = shapely.get_x(places.shapes).round(6)[place]
        # A day that runs past midnight belongs to the month in which it starts.
        columns["amounts_validated"] = self._validated[starts.month - 1, place]
        columns["simulated"] = run.simulated
        self.rows += len(place)
        self._seen[place[sums.windows > 0]] = True
        self._covered[place[sums.covered_windows > 0]] = True
        return pd.DataFrame(columns | {name: own[place] for name, own in self._copied.items()})


def _validated(maps: Maps, weights: Weights) -> np.ndarray:
    """Give (month from 0, place). Every pixel of a place must be validated."""
    lon, lat = (axis.ravel() for axis in positions(cut(maps.grid, *weights.block)))
    return (weights.sums(~maps.run.evidence.validated(lon, lat)) == 0) & (weights.sizes > 0)


def _copied_columns(places: Locations) -> dict[str, np.ndarray]:
    """The user's columns. A heading that could be taken for one of ours gains `place_`."""
    copied = {}
    for heading, texts in places.fields.items():
        if key(heading) == "name" and (texts == places.names).all():
            continue
        name = heading
        while key(name) in COLUMNS or name in copied or (name != heading and name in places.fields):
            name = f"place_{name}"
        copied[name] = texts
    return copied


def _sums(
    weights: Weights, by_day: bool, windows: Windows, seen: Observed
) -> tuple[pd.DatetimeIndex, np.ndarray]:
    """The start of each window or day, and its `_Sums` as (sum, start, place)."""
    valid, rainy = weights.sums(seen.valid), weights.sums(seen.rainy)
    any_of, all_of = valid, valid
    if seen.valid.dtype != bool:  # days from `aggregate`, of which a part may have been seen
        any_of, all_of = weights.sums(seen.valid > 0), weights.sums(seen.valid == 1)
    mm = np.full_like(valid, np.nan)
    if seen.mm is not None:
        mm = np.nan_to_num(ratio(weights.sums(seen.mm), any_of))
    sums = np.array([valid, rainy, mm, valid > 0, all_of >= _LEAST_AREA, 0 * valid, 0 * valid])
    if not by_day:
        return windows.starts, sums
    per_day = DAY // windows.length
    days = Observed(seen.valid, seen.rainy).added_up(len(windows) // per_day)
    sums = sums.reshape(len(sums), len(days), per_day, -1).sum(axis=2)
    sums[-2] = np.nan_to_num(ratio(weights.sums(days.rained), weights.sums(days.valid > 0)))
    sums[-1] = weights.sums(days.rained | days.dry)
    return windows.starts[::per_day], sums
