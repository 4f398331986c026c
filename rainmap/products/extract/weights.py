"""The share of each site that lies in each pixel."""

from dataclasses import dataclass

import numpy as np
import pyproj
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from odc.geo.geobox import GeoBox
from scipy import sparse

from rainmap.core.errors import RainmapError
from rainmap.core.grid import centres, enclosing, find_pixels, geographic_bounds
from rainmap.core.text import format_bounds
from rainmap.maps.store import Block
from rainmap.products.extract.sites import Sites

_LONGEST_EDGE_DEGREES = 0.05  # so that a straight border bends with the satellite's projection

Shares = tuple[np.ndarray, np.ndarray]  # pixels, counted row by row, and the site's share in each


@dataclass(frozen=True, eq=False)
class Weights:
    """A site's weights add up to the share of it that lies on the grid."""

    block: Block  # holds every pixel with a weight
    matrix: sparse.csr_array  # (site, pixel of the block)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Weighted sums of (..., pixel), as (..., site)."""
        return (self.matrix @ values.T).T


def find_weights(sites: Sites, grid: GeoBox) -> Weights:
    shares = [
        _polygon_shares(shape, grid) if shape.area else _point_shares(shape, grid)
        for shape in sites.shapes
    ]
    pixels, weights = (np.concatenate(part) for part in zip(*shares, strict=True))
    if not len(pixels):
        raise RainmapError(
            f"{sites.source} has nothing within the maps. They cover "
            f"{format_bounds(geographic_bounds(grid))} (west,south,east,north), and it covers "
            f"{format_bounds(shapely.total_bounds(sites.shapes))}. "
            "Check its CRS, and that lat and lon are not swapped."
        )
    site = np.repeat(np.arange(len(sites)), [len(own) for own, _ in shares])
    rows, columns = np.divmod(pixels, grid.width)
    block = enclosing(rows, columns)
    height, width = (part.stop - part.start for part in block)
    in_block = (rows - block[0].start) * width + columns - block[1].start
    return Weights(
        block, sparse.csr_array((weights, (site, in_block)), (len(sites), height * width))
    )


def _point_shares(shape: shapely.Geometry, grid: GeoBox) -> Shares:
    rows, columns, inside = find_pixels(grid, *shapely.get_coordinates(shape).T)
    return (rows * grid.width + columns)[inside], np.ones(inside.sum()) / max(len(inside), 1)


def _polygon_shares(shape: shapely.Geometry, grid: GeoBox) -> Shares:
    whole = _polygons(shape)
    # Cut first: far from the grid, a polygon may reach off the satellite's disk.
    west, south, east, north = geographic_bounds(grid)
    near = _polygons(whole & shapely.box(west - 0.5, south - 0.5, east + 0.5, north + 0.5))
    placed = _in_crs_of(near, grid)
    inside = _polygons(placed & shapely.box(*grid.boundingbox))
    if inside.area <= 1e-9 * placed.area:  # at most it touches the edge
        return np.array([], int), np.array([])
    pixels, covered = _coverage(inside, grid)
    if grid.crs is not None and grid.crs.geographic:
        covered = covered * np.cos(np.radians(centres(grid)[1][pixels // grid.width]))
    share_on_grid = near.area / whole.area * inside.area / placed.area
    return pixels, covered / covered.sum() * share_on_grid


def _coverage(polygons: shapely.Geometry, grid: GeoBox) -> Shares:
    raster = NumPyRasterSource(np.zeros(grid.shape.yx, np.int8), *grid.boundingbox)
    feature = {"type": "Feature", "geometry": polygons.__geo_interface__}
    found = exact_extract(raster, feature, ["cell_id", "coverage"])[0]["properties"]
    if not np.sum(found["coverage"]):  # a sliver too thin to measure
        left, top = ~grid.affine * polygons.representative_point().coords[0]
        return np.array([int(top) * grid.width + int(left)]), np.ones(1)
    return np.asarray(found["cell_id"], int), np.asarray(found["coverage"], float)


def _polygons(shape: shapely.Geometry) -> shapely.Geometry:
    """Without the stray lines and points that repairs and cuts leave."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))


def _in_crs_of(shape: shapely.Geometry, grid: GeoBox) -> shapely.Geometry:
    if grid.crs is None or grid.crs.geographic:
        return shape
    transformer = pyproj.Transformer.from_crs("EPSG:4326", str(grid.crs), always_xy=True)
    dense = shapely.segmentize(shape, _LONGEST_EDGE_DEGREES)
    moved = shapely.transform(dense, lambda xy: np.column_stack(transformer.transform(*xy.T)))
    return shapely.make_valid(moved)
