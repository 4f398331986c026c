"""What a gauge should have caught, to judge by its neighbours, other years and the satellite.

Each is fitted to the network itself, so a satellite that is five times too wet, or neighbours
that say little, count for just what they are worth there.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special
from scipy.spatial import KDTree

from rainmap.core.rain import RAIN_THRESHOLD_MM, Places
from rainmap.rain.checks.days import Days, row_quantile, running_mean

_EARTH_KM = 6371
_NEIGHBOURS = 12
_REACH_KM = 100, 600  # within these, five times the network's spacing
_SEASON_DAYS = 31
_FEWEST_OTHER_YEARS = 2
_MOST_FITTED = 40_000
_MOST_ROOT_MM = 8.0  # so that one absurd reading cannot sway its neighbours
_MOST_OWN_LEVEL = np.log(1.8)


def on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Points in km, whose straight distances are nearly those along the ground."""
    lon, lat = np.radians(lon), np.radians(lat)
    return _EARTH_KM * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]


class Neighbours:
    """Each station's nearest others that have any `mm`. For want of one, `km` is infinite."""

    def __init__(self, stations: Places, mm: np.ndarray) -> None:
        usable = ~np.isnan(mm).all(axis=1)
        self._usable = np.flatnonzero(usable & ~np.isnan(stations.lon + stations.lat))
        self._tree = KDTree(on_sphere(stations.lon, stations.lat)[self._usable])
        self._count = len(stations)
        self.index, self.km = self.of(np.arange(len(stations)), stations.lon, stations.lat)
        second = self.km[np.isfinite(self.km[:, 1]), 1]
        self.spacing_km = float(np.median(second)) if len(second) else np.inf
        self.reach_km = float(np.clip(5 * self.spacing_km, *_REACH_KM))
        self.weights = self.weigh(self.index, self.km)

    def of(self, own: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, ...]:
        """The numbers and distances of the neighbours that stations would have at these places."""
        km = np.full((len(own), _NEIGHBOURS + 1), np.inf)
        index = np.zeros(km.shape, int)
        if len(self._usable):
            placed = ~np.isnan(lon + lat)
            km[placed], found = self._tree.query(on_sphere(lon, lat)[placed], _NEIGHBOURS + 1)
            index[placed] = self._usable[found.clip(max=len(self._usable) - 1)]
        km[index == own[:, None]] = np.inf
        order = np.argsort(km, axis=1, kind="stable")[:, :_NEIGHBOURS]
        return np.take_along_axis(index, order, 1), np.take_along_axis(km, order, 1)

    def weigh(self, index: np.ndarray, km: np.ndarray) -> sparse.csr_array:
        row, rank = np.nonzero(km <= self.reach_km)
        weights = (km[row, rank] + max(min(self.spacing_km, self.reach_km) / 2, 1)) ** -2
        shape = len(km), self._count
        return sparse.csr_array((weights.astype(np.float32), (row, index[row, rank])), shape)

    def mean(self, values: np.ndarray, weights: sparse.csr_array | None = None) -> np.ndarray:
        """Of the neighbours that have a value each day, or NaN."""
        weights = self.weights if weights is None else weights
        known = ~np.isnan(values)
        total = weights @ known.astype(np.float32)
        return (weights @ np.where(known, values, 0)) / np.where(total > 0, total, np.nan)


def root(mm: np.ndarray) -> np.ndarray:
    """Square roots, in which daily rain is far less skewed."""
    return np.minimum(np.sqrt(np.maximum(mm, 0)), _MOST_ROOT_MM)


def rained(mm: np.ndarray, least_mm: float = RAIN_THRESHOLD_MM) -> np.ndarray:
    return np.where(np.isnan(mm), np.float32("nan"), mm >= least_mm)


def chance_of_rain(
    days: Days, near: Neighbours, satellite: np.ndarray | None, least_mm: float, doubted: np.ndarray
) -> np.ndarray:
    """Of `least_mm` on each day, or NaN with nothing to go by. `doubted` days teach nothing."""
    mm = np.where(doubted, np.nan, days.mm)
    wet = rained(mm, least_mm)
    share = near.mean(wet)
    signs = [share, np.sqrt(near.mean(root(mm))), running_mean(share, 7)]
    if (season := _in_other_years(days, wet)) is not None:
        signs.append(special.logit(season.clip(0.002, 0.98)))
    if satellite is not None:
        signs.append(np.sqrt(root(satellite)))
    chance = special.expit(odds := _fitted(signs, wet, logistic=True))
    # A gauge in a dry valley has fewer wet days than its neighbours, and that is no fault.
    both = ~np.isnan(wet + chance)
    surplus = (wet - chance).sum(axis=1, where=both)
    own = surplus / ((chance * (1 - chance)).sum(axis=1, where=both) + 5)
    chance = special.expit(odds + own.clip(-1.5, 0.5)[:, None])
    return np.where(np.isnan(signs).all(axis=0), np.nan, chance)


def usual_log_mm(days: Days, near: Neighbours, satellite: np.ndarray | None) -> np.ndarray:
    """The logarithm of the median amount on each day, given that it rains."""
    log_mm = np.log(np.where(days.mm > 0, days.mm, np.nan))
    signs = [np.sqrt(near.mean(root(days.mm)))]
    if satellite is not None:
        signs.append(np.sqrt(root(satellite)))
    usual = _fitted(signs, log_mm, logistic=False)
    errors = log_mm - usual
    typical = np.nanmedian(errors)
    wet_days = (days.mm > 0).sum(axis=1)
    own = np.nan_to_num(row_quantile(errors, 0.5) - typical) * wet_days / (wet_days + 30)
    return usual + typical + own.clip(-_MOST_OWN_LEVEL, _MOST_OWN_LEVEL)[:, None]


def _in_other_years(days: Days, wet: np.ndarray) -> np.ndarray | None:
    """How often it rained at each station at that time of year, leaving that year out."""
    stations, length = wet.shape
    if length < (_FEWEST_OTHER_YEARS + 0.5) * 365:
        return None
    year, day = np.divmod(np.arange(length), 365.25)
    year, day = year.astype(int), day.astype(int).clip(max=364)
    by_year = np.full((stations, year[-1] + 1, 365), np.nan, np.float32)
    by_year[:, year, day] = wet
    share = running_mean(by_year, _SEASON_DAYS, "wrap")
    known = ~np.isnan(share)
    share = np.nan_to_num(share)
    others = known.sum(axis=1, keepdims=True, dtype=np.float32) - known
    others[others < _FEWEST_OTHER_YEARS] = np.nan
    return ((share.sum(axis=1, keepdims=True) - share) / others)[:, year, day]


def _fitted(signs: Sequence[np.ndarray], target: np.ndarray, *, logistic: bool) -> np.ndarray:
    """A ridge regression's value in every cell. A missing sign has a term of its own."""
    cells = np.flatnonzero(~np.isnan(target))
    if len(cells) > _MOST_FITTED:
        cells = np.random.default_rng(0).choice(cells, _MOST_FITTED)
    known = [sign.ravel()[cells] for sign in signs]
    terms = np.column_stack([np.ones(len(cells)), *map(np.nan_to_num, known), *np.isnan(known)])
    seen, weights = target.ravel()[cells], np.zeros(terms.shape[1])
    ridge = np.diag([1e-3, *[0.5] * (len(weights) - 1)])
    for _ in range(8 if logistic else 1):
        value = special.expit(terms @ weights) if logistic else terms @ weights
        slope = value * (1 - value) if logistic else 1
        curvature = (terms.T * slope) @ terms + ridge
        weights += np.linalg.solve(curvature, terms.T @ (seen - value) - ridge @ weights)
    constant, *rest = weights.astype(np.float32)
    result = np.full(target.shape, constant)
    for sign, weight, if_missing in zip(signs, rest, rest[len(signs) :], strict=False):
        result += np.where(np.isnan(sign), if_missing, weight * sign)
    return result
