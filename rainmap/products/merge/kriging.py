"""Spreading values from sites: to each site as if it were left out, and over a grid.

Positions are km, as (site, 2), down and across from the centre of the grid's first pixel.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

# Widths, in ranges, and shares of Gaussians that add up to about 0.75 exp(-d) + 0.25 exp(-d / 5):
# storms, and the systems that they belong to. A Gaussian is the product of one along the rows and
# one along the columns, so a whole grid costs a matrix product. It also has no peak at a gauge.
_BELLS = ((0.3, 0.3), (1.3, 0.5), (6.0, 0.2))
_NEIGHBOURS = 12


class Covariance(NamedTuple):
    range_km: float
    nugget: float  # the variance that a gauge shares with no other, over that which it shares


@dataclass(frozen=True, eq=False)
class Kriging:
    """Simple kriging, whose estimates fall to 0 far from every site."""

    km: np.ndarray
    range_km: float
    nugget: float | np.ndarray

    @cached_property
    def _precision(self) -> np.ndarray:
        squares = cdist(self.km, self.km, "sqeuclidean")
        matrix = np.diag(np.broadcast_to(self.nugget, len(self.km)).astype(float))
        for width, share in _BELLS:
            matrix += share * _bell(squares, width * self.range_km)
        inverse, _ = linalg.lapack.dpotri(linalg.cholesky(matrix, check_finite=False))
        return inverse + np.triu(inverse, 1).T

    def solve(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the weights for `spread`, and each site's estimate from the other sites.

        All three are (field, day, site). A site is absent on days when its first field is NaN.
        """
        precision, absent = self._precision, np.isnan(values[0])
        values = np.where(absent, 0, values)
        weights = values @ precision
        left_out = np.empty_like(weights)
        patterns: dict[bytes, list[int]] = {}
        for day, sites in enumerate(absent):
            patterns.setdefault(sites.tobytes(), []).append(day)
        for days in patterns.values():
            # Taking sites out of the one inverse is far cheaper than a new inverse for each day.
            gone = np.flatnonzero(absent[days[0]])
            own, diagonal = weights[:, days], precision.diagonal()
            undo = np.linalg.inv(precision[np.ix_(gone, gone)])
            at_gone, rows = own[..., gone] @ undo, precision[gone]
            own -= at_gone @ rows
            diagonal = diagonal - np.einsum("ij,ij->j", rows, undo @ rows)
            own[..., gone], diagonal[gone] = 0, 1
            estimates = values[:, days] - own / diagonal
            estimates[..., gone] = -at_gone
            weights[:, days], left_out[:, days] = own, estimates
        return weights, left_out


@dataclass(frozen=True, eq=False)
class Canvas:
    """The pixels onto which weights at some sites are spread."""

    km: np.ndarray
    down_km: np.ndarray  # of each row
    across_km: np.ndarray  # of each column
    range_km: float

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        rows, row_of_site = np.unique(self.km[:, 0], return_inverse=True)
        down = np.square(self.down_km[:, None] - rows, dtype=np.float32)
        across = np.square(self.km[:, 1:] - self.across_km, dtype=np.float32)
        left = [share * _bell(down, width * self.range_km) for width, share in _BELLS]
        right = [_bell(across, width * self.range_km) for width, _ in _BELLS]
        return row_of_site, np.hstack(left), right

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """Turn one weight for each site into a float32 (y, x)."""
        row_of_site, left, right = self._factors
        by_row = sparse.csr_array(
            (weights.astype(np.float32), (row_of_site, np.arange(len(weights))))
        )
        return left @ np.vstack([by_row @ one for one in right])

    def within(self, reach_km: float, sites: np.ndarray) -> np.ndarray:
        """Which pixels lie within reach of any of the chosen sites."""
        near = np.zeros((len(self.down_km), len(self.across_km)), bool)
        for down, across in self.km[sites]:
            rows = slice(*self.down_km.searchsorted([down - reach_km, down + reach_km]))
            columns = slice(*self.across_km.searchsorted([across - reach_km, across + reach_km]))
            apart = np.hypot(self.down_km[rows, None] - down, self.across_km[columns] - across)
            near[rows, columns] |= apart <= reach_km
        return near


def _bell(squares: np.ndarray, width: float) -> np.ndarray:
    """The tail is held at 1e-13, since arithmetic on denormal numbers is very slow."""
    return np.exp(np.maximum(squares / float(-2 * width**2), -30))


def inverse_distance(km: np.ndarray, mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each site's value from the 12 nearest others that reported, weighted by 1 / distance².

    Also gives the distance to the nearest of those. All are (day, site), NaN if none reported.
    """
    estimates, nearest = np.full((2, *mm.shape), np.nan)
    before = None
    for day, values in enumerate(mm):
        held = np.flatnonzero(~np.isnan(values))
        if not len(held):
            continue
        if before is None or not np.array_equal(held, before):
            ranks = range(1, min(_NEIGHBOURS + 1, len(held)) + 1)
            apart, others = KDTree(km[held]).query(km, list(ranks))
            apart[apart == 0] = np.inf  # the site itself
            apart[np.isfinite(apart[:, 0]), _NEIGHBOURS:] = np.inf
            weights, before = apart**-2.0, held
        total = weights.sum(axis=1)
        estimates[day] = (weights * values[held][others]).sum(axis=1) / np.where(
            total, total, np.nan
        )
        nearest[day] = np.where(total, apart.min(axis=1), np.nan)
    return estimates, nearest
