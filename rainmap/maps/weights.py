"""Which pixels of a grid stand for each site, and how much each counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from odc.geo.geobox import GeoBox
from scipy import sparse

from rainmap.core.grid import enclosing, find_pixels
from rainmap.core.scores import ratio
from rainmap.maps.store import Block


@dataclass(frozen=True, eq=False)
class Weights:
    """A site may be a point, a polygon or a cell of another grid. It may have no pixel."""

    block: Block  # holds every pixel with a weight, so nothing else need be read
    matrix: sparse.csr_array  # (site, pixel of the block)

    @classmethod
    def of(
        cls,
        grid: GeoBox,
        count: int,
        sites: np.ndarray,
        pixels: np.ndarray,
        shares: np.ndarray | None = None,
    ) -> Self:
        """For `count` sites, from pairs of a site and a pixel. Pixels are numbered row by row."""
        rows, columns = np.divmod(pixels, grid.width)
        block = enclosing(rows, columns) if len(pixels) else (slice(0, 1), slice(0, 1))
        height, width = (part.stop - part.start for part in block)
        in_block = (rows - block[0].start) * width + columns - block[1].start
        if shares is None:
            shares = np.ones(len(pixels), np.float32)
        return cls(block, sparse.csr_array((shares, (sites, in_block)), (count, height * width)))

    @classmethod
    def of_points(cls, grid: GeoBox, lon: np.ndarray, lat: np.ndarray) -> Self:
        rows, columns, inside = find_pixels(grid, lon, lat)
        return cls.of(grid, len(lon), np.flatnonzero(inside), (rows * grid.width + columns)[inside])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The sum of each site's weights: its number of pixels, unless shares were given."""
        return self.matrix.sum(axis=1)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Turn (time, pixel of the block) into (time, site)."""
        pixels, matrix = self._used
        return (matrix @ values.T[pixels]).T

    def means(self, values: np.ndarray) -> np.ndarray:
        """Turn (time, y, x) over the whole grid into (time, site).

        A site is NaN if one of its pixels is missing, or if it has none.
        """
        sums = [self.matrix @ one[self.block].ravel() for one in values]
        return ratio(np.stack(sums), self.sizes)

    @cached_property
    def _used(self) -> tuple[np.ndarray, sparse.csr_array]:
        """Scattered points use few of their block's pixels."""
        pixels = np.unique(self.matrix.indices)
        return pixels, self.matrix[:, pixels]
