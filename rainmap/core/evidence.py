"""Where and when amounts count as validated: the one rule, for models and for merged maps."""

import calendar
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from rainmap.core.rain import is_rain
from rainmap.core.scores import AmountSums, Counts
from rainmap.core.text import counted, joined

MONTH_NUMBERS = range(1, 13)

# docs/season.md gives the grounds for each.
_FEWEST_GAUGES = 3
_FEWEST_GAUGE_DAYS = 50
_FEWEST_DAYS_A_GAUGE = 7
_FEWEST_RAINY = 10
_LEAST_RATIO, _MOST_RATIO = 0.7, 1.4
_LEAST_SKILL = 0.1
_LITTLE_MM = 0.3  # a day, which is under 10 mm in a month

_NO_SCORES = "no held-out scores of amounts at gauges are on record"
_NONE_NEAR = "no gauge was scored within 1°"
_ONLY_DRY = "the gauges near saw too little rain to judge by"

Box = tuple[int, int]  # its west and south edges


class PlaceScores(BaseModel, frozen=True):
    """Daily amounts against the held-out gauge readings of one box of 1°, in one month."""

    west: int
    south: int
    year: int
    month: int
    gauges: int
    counts: Counts
    amounts: AmountSums


def scores_by_place(days: pd.DataFrame) -> list[PlaceScores]:
    """From rows of `lon, lat, start, predicted, observed`. Gauges at one spot count as one."""
    days = days.assign(x=days["lon"].round(2), y=days["lat"].round(2)).dropna()
    days = days.drop_duplicates(["x", "y", "start"])
    edges = (np.floor(days[axis]).astype(int) for axis in ("lon", "lat"))
    groups = days.groupby([*edges, days["start"].dt.year, days["start"].dt.month])
    return [
        PlaceScores(
            west=west,
            south=south,
            year=year,
            month=month,
            gauges=len(own.drop_duplicates(["x", "y"])),
            counts=Counts.of(*is_rain(own[["predicted", "observed"]].to_numpy().T)),
            amounts=AmountSums.of(own["predicted"], own["observed"]),
        )
        for (west, south, year, month), own in groups
    ]


class _Pool(NamedTuple):
    """The evidence of a calendar month, from every year and from some boxes."""

    gauges: int = 0
    rainy: int = 0
    amounts: AmountSums = AmountSums()

    def joined(self, other: "_Pool", gauges: int) -> "_Pool":
        return _Pool(gauges, self.rainy + other.rainy, self.amounts + other.amounts)

    @property
    def is_dry(self) -> bool:
        """Whether there is too little rain to show skill on."""
        return self.rainy < _FEWEST_RAINY or self.amounts.observed < _LITTLE_MM * self.amounts.count

    def fault(self) -> str | None:
        sums = self.amounts
        if self.gauges < _FEWEST_GAUGES:
            return f"only {counted(self.gauges, 'gauge')} lay near, of {_FEWEST_GAUGES} needed"
        if sums.count < (needed := max(_FEWEST_GAUGE_DAYS, _FEWEST_DAYS_A_GAUGE * self.gauges)):
            return f"only {counted(sums.count, 'gauge-day')} were held out, of {needed:,} needed"
        in_bounds = _LEAST_RATIO * sums.observed <= sums.predicted <= _MOST_RATIO * sums.observed
        if not in_bounds and abs(sums.predicted - sums.observed) > _LITTLE_MM * sums.count:
            return (
                f"they gave {sums.predicted / sums.count:.1f} mm a day where held-out gauges "
                f"caught {sums.observed / sums.count:.1f}"
            )
        spread = sums.observed_squared - sums.observed**2 / sums.count
        if not self.is_dry and sums.error_squared > (1 - _LEAST_SKILL) * spread:
            return "at held-out gauges they did little or no better than the month's mean rain"
        return None


class Evidence:
    """Judges each box of 1° by the scores in it and in the eight boxes around it."""

    def __init__(self, scores: Sequence[PlaceScores]) -> None:
        own: dict[tuple[int, int, int], _Pool] = defaultdict(_Pool)
        for one in scores:
            before = own[key := (one.west, one.south, one.month)]
            year = _Pool(one.gauges, one.counts.hits + one.counts.misses, one.amounts)
            own[key] = before.joined(year, max(before.gauges, one.gauges))
        near: dict[Box, dict[int, _Pool]] = defaultdict(lambda: defaultdict(_Pool))
        for (west, south, month), pool in own.items():
            for box in product(range(west - 1, west + 2), range(south - 1, south + 2)):
                before = near[box][month]
                near[box][month] = before.joined(pool, before.gauges + pool.gauges)
        self._faults = {box: _faults(pools) for box, pools in near.items()}
        sizes = {
            (box, month): pool.amounts.count for box in near for month, pool in near[box].items()
        }
        self._best_known = max(sizes, key=sizes.__getitem__, default=None)
        self._elsewhere = _NONE_NEAR if scores else _NO_SCORES

    def validated(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Give (month from 0, point)."""
        which, boxes = _boxes(lon, lat)
        passed = [[self._fault(box, month) is None for box in boxes] for month in MONTH_NUMBERS]
        return np.array(passed, bool)[:, which]

    def reason(self, lon: np.ndarray, lat: np.ndarray, months: Iterable[int]) -> str:
        """What fails at most of the points in these months, as a clause."""
        which, boxes = _boxes(lon, lat)
        faults: Counter[str] = Counter()
        for month, (box, points) in product(months, zip(boxes, np.bincount(which), strict=True)):
            if fault := self._fault(box, month):
                faults[fault] += points
        # Evidence that falls short tells the user more than its absence elsewhere.
        return max(faults, key=lambda fault: (fault != _NONE_NEAR, faults[fault]), default="")

    def areas(self) -> dict[int, list[Box]]:
        """For each month that is validated somewhere, the boxes in which it is."""
        found = {
            month: [box for box in sorted(self._faults) if self._fault(box, month) is None]
            for month in MONTH_NUMBERS
        }
        return {month: boxes for month, boxes in found.items() if boxes}

    def summary(self) -> str:
        """A sentence on what has been earned."""
        if areas := self.areas():
            months = joined(calendar.month_name[month] for month in areas)
            return f"Its amounts are validated near some or all of the gauges in {months}."
        why = self._fault(*self._best_known) if self._best_known else _NO_SCORES
        return f"Its amounts are not validated, so `season` will withhold dates: {why}."

    def _fault(self, box: Box, month: int) -> str | None:
        return self._faults.get(box, {}).get(month, self._elsewhere)


def _faults(pools: dict[int, _Pool]) -> dict[int, str | None]:
    """Anything is right in a dry month, so one counts only beside a rainy month that passes."""
    faults = {month: pool.fault() for month, pool in pools.items()}
    if any(faults[month] is None and not pool.is_dry for month, pool in pools.items()):
        return faults
    return {month: fault or _ONLY_DRY for month, fault in faults.items()}


def _boxes(lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, list[Box]]:
    """Each point's number among the distinct boxes. Points with no position share one off Earth."""
    west, south = (np.floor(np.where(np.isfinite(v), v, 999)).astype(int) for v in (lon, lat))
    which, keys = pd.factorize((west + 1000) * 2000 + south + 1000)
    return which, [(key // 2000 - 1000, key % 2000 - 1000) for key in keys.tolist()]
