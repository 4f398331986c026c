"""One month's merge: fitted at the gauges, and then mapped a day at a time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rainmap.core.rain import RAIN_THRESHOLD_MM
from rainmap.maps.bands import Source
from rainmap.products.merge.blend import (
    BIAS_RANGE_KM,
    Blend,
    Fields,
    Sample,
    local_factor,
    screened,
)
from rainmap.products.merge.kriging import Canvas, inverse_distance
from rainmap.products.merge.network import REACH_KM, Plane

_ENOUGH_RAINY, _ENOUGH_DAYS = 150, 10  # readings and days, for a month to need no others
_MOST_BORROWED_DAYS = 31
_FEW_SITES, _FOLDS = 30, 10
_LEAST_SAY = 0.1  # for a pixel to count as following the gauges


@dataclass(frozen=True, eq=False)
class Month:
    """Tables are (day, site), for the month's own days."""

    blend: Blend
    km: np.ndarray
    weights: np.ndarray  # (field, day, site)
    bias_weights: np.ndarray
    used: np.ndarray  # whether each reading was merged

    @classmethod
    def fit(cls, sample: Sample, own: np.ndarray) -> tuple[Self, "AtSites"]:
        """`own` numbers the month's days among the sample's."""
        days = np.union1d(own, _borrowed_days(sample.mm, own))
        sample, own = sample.on(days), days.searchsorted(own)
        clean, suspect = screened(sample)
        blend, solution = Blend.fit(clean)
        used = ~np.isnan(clean.mm)
        mm = np.where(used, sample.mm, np.nan)[own]
        alone, nearest = inverse_distance(sample.km, mm)
        fill = np.zeros_like(used)
        fill[own] = np.isnan(sample.satellite[own]) & (nearest <= REACH_KM)
        outputs = blend.outputs(solution.left_out, fill)
        # One of a few gauges has much say in what is fitted, so then all is fitted without it.
        if len(sites := np.flatnonzero(used.any(axis=0))) <= _FEW_SITES:
            for fold in (sites[first::_FOLDS] for first in range(min(_FOLDS, len(sites)))):
                others = sample.mm.copy()
                others[:, fold] = np.nan
                without, solved = Blend.fit(screened(replace(sample, mm=others))[0])
                for name, values in without.outputs(solved.left_out, fill).items():
                    outputs[name][:, fold] = values[:, fold]
        month = cls(blend, sample.km, solution.weights[:, own], solution.bias_weights, used[own])
        left_out = {name: values[own] for name, values in outputs.items()}
        held_down = int((clean.mm[own] < 0.8 * mm - RAIN_THRESHOLD_MM).sum())
        return month, AtSites(mm, left_out, alone, suspect, held_down)


@dataclass(frozen=True, eq=False)
class AtSites:
    """What a month's fit found, as (day, site)."""

    mm: np.ndarray  # the readings that were merged, as they were read
    left_out: dict[str, np.ndarray]  # by output
    gauges_alone: np.ndarray
    suspect: np.ndarray  # by site
    held_down: int  # readings


def _borrowed_days(mm: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Those that a month with little rain or few gauges also learns from.

    Earlier days come first, so that a new month seldom changes the one before.
    """
    reported, rainy = ~np.isnan(mm).all(axis=1), (mm >= RAIN_THRESHOLD_MM).sum(axis=1)
    others = np.r_[np.arange(own[0])[::-1], np.arange(own[-1] + 1, len(mm))]
    others = others[reported[others]][:_MOST_BORROWED_DAYS]
    lacking = _ENOUGH_RAINY - rainy[own].sum()
    for_rain = rainy[others].cumsum().searchsorted(lacking) + 1 if lacking > 0 else 0
    return others[: max(for_rain, _ENOUGH_DAYS - reported[own].sum())]


class Painter:
    """Maps the days of one month. It holds a few grids, so only the latest is kept."""

    def __init__(self, month: Month, plane: Plane, region: np.ndarray) -> None:
        self.month, self._plane, self._region = month, plane, region
        down, across = plane.axes_km
        self._canvas = Canvas(month.km, down, across, month.blend.covariance.range_km)
        excess = Canvas(month.km, down, across, BIAS_RANGE_KM).spread(month.bias_weights)
        self._factor = np.where(region, month.blend.factor * local_factor(excess), np.nan)
        self._say = np.empty(0), np.empty(0)  # the last day's weights, and their field

    def paint(self, day: int, satellite: np.ndarray) -> dict[str, np.ndarray]:
        """Give every output as a float32 (y, x), from the satellite's total for that day."""
        month, canvas = self.month, self._canvas
        guess = self._factor * self._plane.smoothed(satellite)
        fill = np.isnan(guess) & self._region
        if fill.any():
            fill &= canvas.within(REACH_KM, month.used[day])
        errors, readings, ones = month.weights[:, day]
        weights, say = self._say
        if not np.array_equal(weights, ones):  # most days, the same gauges report
            _, say = self._say = ones, canvas.spread(ones)
        fields = Fields(guess, canvas.spread(errors), canvas.spread(readings), say)
        outputs = month.blend.outputs(fields, fill)
        source = np.where(say < _LEAST_SAY, np.float32(Source.SATELLITE), np.float32(Source.BOTH))
        source[fill] = Source.GAUGES
        return outputs | {"source": source + 0 * outputs["mask"]}
