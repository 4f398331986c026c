"""The running sums of one comparison. Samples pass through a day at a time, and none is kept."""

from collections import defaultdict
from functools import cached_property

import numpy as np
import pandas as pd

from rainmap.core.scores import (
    AmountSums,
    ProbabilitySums,
    count_by,
    fraction_sums,
    outcomes,
    resampled_scores,
)
from rainmap.core.windows import HOUR, Period, Windows, add_up, split_windows
from rainmap.verification.comparison import Comparison
from rainmap.verification.day import Day, Estimate
from rainmap.verification.exposure import held_out
from rainmap.verification.inputs import Inputs

DAYLIGHT = ("day", "night")
RAIN_CLASSES = ("dry", "very light", "light", "moderate", "heavy")
# mm/h: light and moderate begin at these rates, and heavy just above the last.
_CLASS_EDGES = np.array([1, 2.5, 7.6]) + np.array([-1, -1, 1]) * 1e-5
_FSS_WIDTHS = (1, 3, 5, 9, 17, 33)  # cells


class Tally:
    """Contingency tables are (product, group, outcome); other sums are by product name."""

    def __init__(self, comparison: Comparison, inputs: Inputs) -> None:
        self.comparison = comparison
        times, sites = comparison.times, comparison.sites
        self.by_time, self.by_site, self.by_daylight, self.by_class = (
            np.zeros((len(comparison.products), groups, 4), np.int64)
            for groups in (len(times), len(sites), len(DAYLIGHT), len(RAIN_CLASSES))
        )
        self.observed_mm = np.zeros(len(times))  # summed over the scored sites
        self.amounts: dict[str, AmountSums] = defaultdict(AmountSums)
        self.probabilities: dict[str, ProbabilitySums] = defaultdict(ProbabilitySums)
        across = min(sites.cells.shape.yx) if sites.cells else 0
        self.fss_widths = [width for width in _FSS_WIDTHS if width <= across]
        self.fractions = np.zeros((len(comparison.products), len(self.fss_widths), 2))

        self._dropped: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(sites), np.int64))
        self._ever_mapped = np.zeros(len(sites), bool)
        self._times_mapped = len(comparison.times_in(inputs.whole_period))
        self._wanted = np.ones((len(times), 1), bool)
        if inputs.test_only:
            kept = held_out(inputs.products, split_windows(times, inputs.window), sites.stations)
            self._wanted = add_up(~kept, times) == 0

    @property
    def scored(self) -> int:
        return int(self.by_time[0].sum())

    @property
    def scored_times(self) -> np.ndarray:
        return self.by_time[0].any(axis=1)

    @property
    def scored_period(self) -> Period:
        return self.comparison.times[self.scored_times].period

    def by_day(self) -> np.ndarray:
        starts = self.comparison.times.starts - self.comparison.day_start * HOUR
        _, firsts = np.unique(starts.floor("D"), return_index=True)
        return np.add.reduceat(self.by_time, firsts, axis=1)

    @cached_property
    def draws(self) -> dict[str, np.ndarray] | None:
        """Scores of resampled days. Ask only when every day has been added."""
        return resampled_scores(self.by_day())

    def dropped(self) -> dict[str, int]:
        """How many samples of the maps' period were not scored, each under its first reason."""
        sites = self.comparison.sites
        inside = self._ever_mapped | (sites.cells is None or not self.scored)
        unshared = self._times_mapped - len(self.comparison.times)
        reasons = {
            "outside the region, or never mapped": self._times_mapped * (~inside).sum(),
            "outside the period that all share": unshared * inside.sum(),
        } | {reason: counts[inside].sum() for reason, counts in self._dropped.items()}
        return {reason: int(count) for reason, count in reasons.items() if count}

    def add(self, day: Day) -> None:
        comparison = self.comparison
        at = comparison.times.starts.get_indexer(day.times(comparison.is_daily).starts)
        shared = at >= 0
        at = at[shared]
        scored = np.ones((len(at), len(comparison.sites)), bool)
        self._keep(scored, self._wanted[at], "not held out for the test")
        estimates = []
        for source in (*comparison.products, comparison.reference):
            if not scored.any():  # so that nothing is read for a day without maps
                return
            estimates.append(
                day.estimate(source, comparison.sites, comparison.is_daily).only(shared)
            )
            present = ~np.isnan(estimates[-1].rain)
            self._keep(scored, present, f"missing in {source.name}")
            if len(estimates) == len(comparison.maps):
                self._ever_mapped |= scored.any(axis=0)
        self._count(at, scored, estimates[:-1], estimates[-1])

    def _keep(self, scored: np.ndarray, usable: np.ndarray, reason: str) -> None:
        self._dropped[reason] += (scored & ~usable).sum(axis=0)
        scored &= usable

    def _count(
        self, at: np.ndarray, scored: np.ndarray, estimates: list[Estimate], reference: Estimate
    ) -> None:
        comparison, sites = self.comparison, self.comparison.sites
        assert reference.mm is not None
        rain, mm = (np.where(scored, values, np.nan) for values in (reference.rain, reference.mm))
        self.observed_mm[at] = np.nansum(mm, axis=1)
        groups = [(self.by_site, np.arange(len(sites)))]
        if not comparison.is_daily:
            groups.append((self.by_daylight, _is_night(comparison.times[at], sites.lon)))
            groups.append((self.by_class, _rain_class(rain, mm, comparison.length)))
        for index, (name, estimate) in enumerate(zip(comparison.names, estimates, strict=True)):
            found = outcomes(estimate.rain, rain)
            self.by_time[index, at] = count_by(found, np.arange(len(at))[:, None], len(at))
            for tables, group in groups:
                tables[index] += count_by(found, group, tables.shape[1])
            if estimate.mm is not None:
                self.amounts[name] += AmountSums.of(estimate.mm, mm)
            if estimate.probability is not None:
                self.probabilities[name] += ProbabilitySums.of(estimate.probability, rain)
            if sites.cells:
                shape = (len(at), *sites.cells.shape.yx)
                self.fractions[index] += fraction_sums(
                    estimate.rain.reshape(shape), rain.reshape(shape), self.fss_widths
                )


def _is_night(windows: Windows, lon: np.ndarray) -> np.ndarray:
    """Whether the middle of each window is from 18:00 to 06:00 in mean solar time."""
    middles = windows.starts + windows.length / 2
    hours = ((middles - middles.normalize()) / HOUR).to_numpy()
    return (hours[:, None] + lon / 15 - 6) % 24 >= 12


def _rain_class(rain: np.ndarray, mm: np.ndarray, length: pd.Timedelta) -> np.ndarray:
    return np.where(rain == 1, 1 + np.searchsorted(_CLASS_EDGES, mm / (length / HOUR)), 0)
