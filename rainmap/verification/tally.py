"""Counting one day's samples. Only sums are kept, and they add up across days and workers."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from rainmap.core.errors import Unreadable
from rainmap.core.rain import NODATA, is_rain
from rainmap.core.scores import (
    AmountSums,
    ProbabilitySums,
    count_by,
    fraction_sums,
    outcomes,
)
from rainmap.core.windows import DAY, HOUR, Windows, add_up, split_windows
from rainmap.maps.aggregate import Arrays, Observed
from rainmap.rain.gauges.record import Gauges
from rainmap.verification.comparison import Comparison, Source
from rainmap.verification.inputs import Inputs, Product

DAYLIGHT = ("day", "night")
RAIN_CLASSES = ("dry", "very light", "light", "moderate", "heavy")
# mm/h: light and moderate begin at these rates, and heavy just above the last.
_CLASS_EDGES = np.array([1, 2.5, 7.6]) + np.array([-1, -1, 1]) * 1e-5
_FSS_WIDTHS = (1, 3, 5, 9, 17, 33)  # cells
_STORMS = 3
_STORMS_APART = 12 * HOUR  # closer windows are likely to show the same storm


class Estimate(NamedTuple):
    """What a product or reference says, each as (time, site) with NaN where it is missing."""

    rain: np.ndarray  # 1 or 0
    mm: np.ndarray | None = None
    probability: np.ndarray | None = None

    def only(self, times: np.ndarray) -> "Estimate":
        optional = (None if values is None else values[times] for values in self[1:])
        return Estimate(self.rain[times], *optional)


class Storm(NamedTuple):
    """One rainy time, kept so that the report can draw it without reading or predicting again."""

    volume: float  # the reference's mm, summed over the scored sites
    start: pd.Timestamp
    rain: np.ndarray  # the reference's, by site
    mm: np.ndarray
    called: np.ndarray  # the first product's rain, by site
    masks: list[np.ndarray]  # each product's own map


class DayReader:
    """One day of every input, read when first asked for, and once for all comparisons."""

    def __init__(
        self, start: pd.Timestamp, inputs: Inputs, held: Windows, maps: dict[str, Arrays]
    ) -> None:
        """`held` are the windows of the maps to read, and `maps` has those loaded, by name."""
        self.whole = Windows(pd.DatetimeIndex([start]), DAY)
        self.windows = split_windows(self.whole, inputs.window)
        self.unreadable = Unreadable()
        self._inputs, self._held, self._maps = inputs, held, maps
        self._threshold_mm = inputs.threshold_mm
        self._days: dict[str, Arrays] = {}
        self._depths: dict[str, np.ndarray] = {}

    def times(self, daily: bool) -> Windows:
        return self.whole if daily else self.windows

    def estimate(self, source: Source, comparison: Comparison) -> Estimate:
        """Each station has the day that begins at its own hour."""
        found = None
        for shift, sites in comparison.shifts.items():
            day = self
            if shift and not (isinstance(source, Product) and source.window == DAY):
                day = DayReader(self.whole.starts[0] + shift, self._inputs, self._held, self._maps)
                day.unreadable = self.unreadable
            own = day._estimate(source, comparison)
            if found is not None:
                pairs = zip(own, found, strict=True)
                own = Estimate._make(
                    None if a is None or b is None else np.where(sites, a, b) for a, b in pairs
                )
            found = own
        assert found is not None
        return found

    def _estimate(self, source: Source, comparison: Comparison) -> Estimate:
        daily = comparison.is_daily
        if isinstance(source, Product):
            means = comparison.weights[source.name].means
            at_sites = {name: means(maps) for name, maps in self.maps(source, daily).items()}
            if (left_out := comparison.left_out.get(source.name)) and left_out.merged.any():
                at_sites = {
                    name: left_out.in_place_of(self.whole, name, values)
                    for name, values in at_sites.items()
                }
            share = at_sites["mask"]
            rain = np.where(np.isnan(share), share, share >= 0.5)
            return Estimate(rain, at_sites.get("amount"), at_sites.get("probability"))
        if isinstance(source, Gauges):
            assert comparison.stations
            depth_at = source.shared_depth_at if daily else source.depth_at
            mm = depth_at(self.times(daily), comparison.stations)
        else:
            if source.name not in self._depths:
                times = self.times(daily=not source.resolves(self.windows))
                self._depths[source.name] = source.read(times, comparison.boxes[source.name])
                self.unreadable.update(list(source.unreadable))
            depth = self._depths[source.name]
            mm = comparison.weights[source.name].means(
                add_up(depth, self.whole) if daily else depth
            )
        return Estimate(is_rain(mm, self._threshold_mm), mm)

    def maps(self, product: Product, daily: bool) -> Arrays:
        """A day is rain if all of it is mapped and a window is rain. It has no probability."""
        name = product.name
        if name not in self._maps:
            self._maps[name] = product.read(self._held, product.scored_outputs, self.unreadable)
        first = self._held.starts.searchsorted(self.windows.starts[0], "right") - 1
        if not daily or len(self.windows) == 1:
            steps = slice(first, first + len(self.windows))
            return {output: values[steps] for output, values in self._maps[name].items()}
        if name not in self._days:
            seen = Observed.of(self._maps[name])
            if self._held.period != self.whole.period:
                seen = seen.shared(self._held, self.windows, self._threshold_mm)
            day = seen.added_up(1)
            self._days[name] = {
                output: values.reshape(1, *product.grid.shape.yx)
                for output, values in (("mask", day.mask), ("amount", day.amount))
                if values is not None
            }
        return self._days[name]


class Tally:
    """The sums of a comparison over some of its times.

    Contingency tables are (product, group, outcome). `lost` is (reason, site): not wanted, then
    missing in each source. Other sums are by product name.
    """

    def __init__(self, comparison: Comparison, times: slice) -> None:
        self.times = comparison.times[times]
        self._span = times
        products, sites = len(comparison.names), len(comparison.lon)
        self.by_time, self.by_site, self.by_daylight, self.by_class = (
            np.zeros((products, groups, 4), np.int64)
            for groups in (len(self.times), sites, len(DAYLIGHT), len(RAIN_CLASSES))
        )
        self.amounts: dict[str, AmountSums] = defaultdict(AmountSums)
        self.unseen_amounts: dict[str, AmountSums] = defaultdict(AmountSums)
        # Of one day: the reference's mm at each site, and each product's.
        self.day_mm: tuple[np.ndarray, dict[str, np.ndarray]] | None = None
        self.probabilities: dict[str, ProbabilitySums] = defaultdict(ProbabilitySums)
        across = min(comparison.cells.shape.yx) if comparison.cells else 0
        self.fss_widths = [width for width in _FSS_WIDTHS if width <= across]
        self.fractions = np.zeros((products, len(self.fss_widths), 2))
        self.lost = np.zeros((products + 2, sites), np.int64)
        self.ever_mapped = np.zeros(sites, bool)
        self._storms: list[Storm] = []

    @classmethod
    def of_day(cls, comparison: Comparison, day: DayReader) -> "Tally":
        period = day.whole.period
        span = slice(*comparison.times.starts.searchsorted([period.start, period.end]))
        tally = cls(comparison, span)
        steps = day.times(comparison.is_daily).starts.get_indexer(tally.times.starts)
        scored = np.ones((len(steps), len(comparison.lon)), bool)
        tally._keep(scored, comparison.wanted[span], 0)
        estimates = []
        for number, source in enumerate(comparison.sources, 1):
            if not scored.any():  # so that nothing more is read
                return tally
            estimates.append(day.estimate(source, comparison).only(steps))
            tally._keep(scored, ~np.isnan(estimates[-1].rain), number)
            if number == len(comparison.products):
                tally.ever_mapped |= scored.any(axis=0)

        *estimates, reference = estimates
        assert reference.mm is not None
        rain, mm = (np.where(scored, values, np.nan) for values in (reference.rain, reference.mm))
        tally._count(comparison, estimates, rain, mm)
        if comparison.is_daily:
            named = zip(comparison.names, estimates, strict=True)
            tally.day_mm = mm[0], {name: one.mm[0] for name, one in named if one.mm is not None}
        masks = [day.maps(one, comparison.is_daily)["mask"] for one in comparison.products]
        for at in np.flatnonzero((rain == 1).any(axis=1)):
            storm = Storm(
                np.nansum(mm[at]),
                tally.times.starts[at],
                reference.rain[at].copy(),
                reference.mm[at].copy(),
                estimates[0].rain[at].copy(),
                [np.fmin(mask[steps[at]], NODATA).astype(np.uint8) for mask in masks],
            )
            tally._storms.append(storm)
        return tally

    def add(self, day: "Tally") -> None:
        """Add a day's sums to those of all the times. In order, so that rounding never varies."""
        self.by_time[:, day._span] += day.by_time
        self.by_site += day.by_site
        self.by_daylight += day.by_daylight
        self.by_class += day.by_class
        self.fractions += day.fractions
        self.lost += day.lost
        self.ever_mapped |= day.ever_mapped
        for name, amounts in day.amounts.items():
            self.amounts[name] += amounts
        for name, amounts in day.unseen_amounts.items():
            self.unseen_amounts[name] += amounts
        for name, probabilities in day.probabilities.items():
            self.probabilities[name] += probabilities
        # A chosen storm rules out only the times near it, so no more than these can be needed.
        needed = 1 + (_STORMS - 1) * (2 * -(-_STORMS_APART // self.times.length) - 1)
        self._storms = sorted([*self._storms, *day._storms], key=lambda one: -one.volume)[:needed]

    def largest_storms(self) -> list[Storm]:
        chosen: list[Storm] = []
        for storm in self._storms:
            if all(abs(storm.start - other.start) >= _STORMS_APART for other in chosen):
                chosen.append(storm)
        return chosen[:_STORMS]

    def _keep(self, scored: np.ndarray, usable: np.ndarray, reason: int) -> None:
        self.lost[reason] += (scored & ~usable).sum(axis=0)
        scored &= usable

    def _count(
        self, comparison: Comparison, estimates: list[Estimate], rain: np.ndarray, mm: np.ndarray
    ) -> None:
        times = np.arange(len(self.times))[:, None]
        groups = [(self.by_time, times), (self.by_site, np.arange(len(comparison.lon)))]
        if not comparison.is_daily:
            groups.append((self.by_daylight, _is_night(self.times, comparison.lon)))
            groups.append((self.by_class, _rain_class(rain, mm, comparison.length)))
        for index, (name, estimate) in enumerate(zip(comparison.names, estimates, strict=True)):
            found = outcomes(estimate.rain, rain)
            for tables, group in groups:
                tables[index] = count_by(found, group, tables.shape[1])
            if estimate.mm is not None:
                self.amounts[name] = AmountSums.of(estimate.mm, mm)
                if comparison.trained_on.any():
                    unseen = ~comparison.trained_on[:, self._span].any(axis=0)
                    self.unseen_amounts[name] = AmountSums.of(estimate.mm[unseen], mm[unseen])
            if estimate.probability is not None:
                self.probabilities[name] = ProbabilitySums.of(estimate.probability, rain)
            if comparison.cells:
                shape = (len(times), *comparison.cells.shape.yx)
                self.fractions[index] = fraction_sums(
                    estimate.rain.reshape(shape), rain.reshape(shape), self.fss_widths
                )


def _is_night(windows: Windows, lon: np.ndarray) -> np.ndarray:
    """Whether the middle of each window is from 18:00 to 06:00 in mean solar time."""
    middles = windows.starts + windows.length / 2
    hours = ((middles - middles.normalize()) / HOUR).to_numpy()
    return (hours[:, None] + lon / 15 - 6) % 24 >= 12


def _rain_class(rain: np.ndarray, mm: np.ndarray, length: pd.Timedelta) -> np.ndarray:
    return np.where(rain == 1, 1 + np.searchsorted(_CLASS_EDGES, mm / (length / HOUR)), 0)
