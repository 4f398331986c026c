"""Which pixels of a grid stand for each place where it is scored."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from odc.geo.geobox import GeoBox
from scipy import sparse

from rainmap.core.grid import cut, enclosing, find_pixels, pixel_coordinates, positions
from rainmap.core.scores import ratio


class Footprints:
    """A set of pixels for each site. A site with none is always missing."""

    def __init__(self, sites: np.ndarray, pixels: np.ndarray, shape: tuple[int, int]) -> None:
        self._members = sparse.csr_array((np.ones(len(sites), np.float32), (sites, pixels)), shape)
        self.sizes = np.diff(self._members.indptr).astype(np.float32)

    @classmethod
    def of_points(cls, grid: GeoBox, lon: np.ndarray, lat: np.ndarray) -> Self:
        pixels = _flat_pixels(grid, lon, lat)
        sites = np.flatnonzero(pixels >= 0)
        return cls(sites, pixels[sites], (len(lon), grid.height * grid.width))

    @classmethod
    def of_cells(cls, grid: GeoBox, cells: GeoBox) -> Self:
        """A cell has the pixels whose centres lie in it, and none if it reaches past the grid.

        A cell too small to hold a centre has the pixel under its own.
        """
        under = _flat_pixels(cells, *positions(_with_rim(grid)))
        own = under[1:-1, 1:-1].ravel()
        whole = np.ones(cells.height * cells.width + 1, bool)
        whole[-1] = False  # where pixels that are in no cell point
        for rim in (under[[0, -1]], under[:, [0, -1]]):
            whole[rim] = False
        pixels = np.flatnonzero(whole[own])
        whole[own] = False
        small = np.flatnonzero(whole)
        nearest = _flat_pixels(grid, *(axis.ravel()[small] for axis in positions(cells)))
        return cls(
            np.r_[own[pixels], small[nearest >= 0]],
            np.r_[pixels, nearest[nearest >= 0]],
            (len(whole) - 1, len(own)),
        )

    def means(self, values: np.ndarray) -> np.ndarray:
        """Turn (time, y, x) into (time, site). One missing pixel makes its site NaN."""
        return ratio(np.stack([self._members @ one.ravel() for one in values]), self.sizes)


def whole_cells(lattice: GeoBox, grids: Sequence[GeoBox]) -> GeoBox | None:
    """The smallest box on the lattice that holds each cell that all the grids cover wholly."""
    around = box_around(lattice, *positions(grids[0]))
    if around is None:
        return None
    sizes = [Footprints.of_cells(grid, around).sizes for grid in grids]
    covered = np.all(sizes, axis=0).reshape(around.shape.yx)
    return cut(around, *enclosing(*np.nonzero(covered))) if covered.any() else None


def box_around(lattice: GeoBox, lon: np.ndarray, lat: np.ndarray) -> GeoBox | None:
    """The smallest box on the lattice that holds the points. It may reach past the edges."""
    rows, columns = pixel_coordinates(lattice, lon, lat)
    known = ~np.isnan(rows + columns)
    return cut(lattice, *enclosing(rows[known], columns[known])) if known.any() else None


def _with_rim(grid: GeoBox) -> GeoBox:
    return cut(grid, slice(-1, grid.height + 1), slice(-1, grid.width + 1))


def _flat_pixels(grid: GeoBox, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    rows, columns, inside = find_pixels(grid, lon, lat)
    return np.where(inside, rows * grid.width + columns, -1)
