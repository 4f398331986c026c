"""The points and polygons that `extract` is given, and the share of each in every pixel."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.grid import centres, find_pixels, geographic_bounds
from rainmap.core.text import counted, format_bounds, listed, option
from rainmap.maps.weights import Weights
from rainmap.rain.gauges.stations import (
    name_column,
    position_columns,
    positions_in,
    read_place_table,
)
from rainmap.rain.tables.reader import TABLE_SUFFIXES, TableLike
from rainmap.rain.tables.table import key, tidy, tidy_column

logger = logging.getLogger(__name__)

_SPREADSHEETS = (*TABLE_SUFFIXES, ".xls", ".ods")  # the last two get the table reader's message
_NAME_WORDS = ("name", "nom", "district", "region", "station", "_en", "_fr")
_LONGEST_EDGE_DEGREES = 0.05  # so that a straight border bends with the satellite's projection

Shares = tuple[np.ndarray, np.ndarray]  # pixels, counted row by row, and the site's share in each


@dataclass(frozen=True, eq=False)
class Locations:
    """One for each row of a table or feature of a vector file, in the user's order."""

    source: str
    names: np.ndarray
    shapes: np.ndarray  # shapely geometries in degrees, or None
    fields: dict[str, np.ndarray]  # the user's other columns, as text

    def __len__(self) -> int:
        return len(self.names)

    @property
    def are_points(self) -> bool:
        kinds = shapely.get_type_id(self.shapes)
        return set(kinds.tolist()) <= {shapely.GeometryType.POINT, shapely.GeometryType.MISSING}


def read_locations(
    at: TableLike, where: str | Sequence[str] = (), name_field: str | None = None
) -> Locations:
    """Read a table of `name,lat,lon`, or the points and polygons of a vector file."""
    source = "the DataFrame" if isinstance(at, pd.DataFrame) else str(at)
    if not isinstance(at, pd.DataFrame) and Path(at).suffix.lower() not in _SPREADSHEETS:
        found = _from_vectors(Path(at).expanduser(), where, name_field)
    elif where or name_field:
        raise UsageError(
            f"{option('where')} and {option('name_field')} are for vector files, but {source} is a "
            "table. Keep the rows that you want in it, and head their names `name`."
        )
    else:
        found = _from_table(at, source)
    unplaced = found.names[shapely.is_missing(found.shapes)]
    if len(unplaced) == len(found):
        raise RainmapError(f"{source} gives no coordinates. Give points or polygons, in degrees.")
    if len(unplaced):
        logger.warning(
            "%s: no coordinates for %s, whose values are blank: %s",
            source,
            counted(len(unplaced), "place"),
            listed(unplaced),
        )
    return found


def _from_table(at: TableLike, source: str) -> Locations:
    table = read_place_table(at)
    lon, lat = positions_in(table)
    names = np.arange(1, len(table) + 1).astype(str).astype(object)
    written = table.cells.drop(columns=position_columns(table))
    fields = {heading: np.asarray(tidy_column(written[heading]), object) for heading in written}
    if column := name_column(table):
        names = np.where(fields[column] != "", fields[column], "#" + names)
    shapes = shapely.points(lon, lat)
    shapes[np.isnan(lon)] = None
    return Locations(source, names, shapes, fields)


def _from_vectors(path: Path, where: str | Sequence[str], name_field: str | None) -> Locations:
    from rainmap.core.vectors import read_features  # loads a second GDAL; tables need none

    if not path.exists():
        raise RainmapError(f"{path}: no such file. Check the path.")
    features = read_features(path, where)
    shapes = features.pop("geometry").to_numpy()
    is_single = features.map(pd.api.types.is_scalar).all().astype(bool)  # a list cannot be a name
    texts = features.map(_as_text)
    names = _names(texts.loc[:, is_single], name_field, path)
    if (lines := (shapely.area(shapes) == 0) & (shapely.length(shapes) > 0)).any():
        raise RainmapError(
            f"{path} has lines, which have no area: {listed(names[lines])}. Give points or "
            f"polygons, or pick them with {option('where')}."
        )
    fields = {tidy(field): column.to_numpy(object) for field, column in texts.items()}
    return Locations(str(path), names, shapes, fields)


def _as_text(value: object) -> str:
    if isinstance(value, list | np.ndarray):
        return ", ".join(map(_as_text, value))
    return tidy(value)


def _names(fields: pd.DataFrame, wanted: str | None, path: Path) -> np.ndarray:
    """A name that is blank or shared gains its feature's number."""
    field = _named_field(fields, wanted, path) if wanted else _likeliest_field(fields)
    numbers = pd.Series(np.arange(1, len(fields) + 1)).astype(str)
    if field is None:
        return numbers.to_numpy(object)
    hint = f"{option('name_field')} picks another field."
    if not wanted and key(field) != "name":
        logger.info("%s: names are from the field %r. %s", path, field, hint)
    names = fields[field].astype(str)
    unclear = names.str.casefold().duplicated(keep=False) | (names == "")
    if unclear.any():
        numbered = listed(map(repr, names[unclear].unique()))
        logger.warning("%s: blank or repeated names were numbered: %s. %s", path, numbered, hint)
    return names.where(~unclear, (names + " #" + numbers).str.strip()).to_numpy(object)


def _named_field(fields: pd.DataFrame, wanted: str, path: Path) -> str:
    for field in fields.columns:
        if key(field) == key(wanted):
            return field
    raise RainmapError(f"{path} has no field {wanted!r}. Use one of: {listed(fields, 20)}.")


def _likeliest_field(fields: pd.DataFrame) -> str | None:
    """Boundary files name every level (NAME_0, NAME_1...): the finest has the most names."""

    def merit(field: str) -> tuple[bool, ...]:
        names = fields[field]
        is_text = names.map(lambda name: any(map(str.isalpha, name))).any()
        tells_apart = names.nunique() > len(names) / 2
        return tells_apart, key(field) == "name", is_text, any(w in key(field) for w in _NAME_WORDS)

    return max(fields.columns, key=lambda f: (merit(f), fields[f].nunique()), default=None)


def find_weights(places: Locations, grid: GeoBox) -> Weights:
    """A place's weights add up to the share of it that lies on the grid."""
    is_area = shapely.area(places.shapes) > 0
    points, owners = shapely.get_coordinates(places.shapes[~is_area], return_index=True)
    owners = np.flatnonzero(~is_area)[owners]
    rows, columns, inside = find_pixels(grid, *points.T)
    shares = 1 / np.bincount(owners)[owners]
    parts = [(owners[inside], (rows * grid.width + columns)[inside], shares[inside])]
    for number in np.flatnonzero(is_area):
        pixels, shares = _polygon_shares(places.shapes[number], grid)
        parts.append((np.full(len(pixels), number), pixels, shares))
    owners, pixels, shares = (np.concatenate(part) for part in zip(*parts, strict=True))
    if not len(pixels):
        raise RainmapError(
            f"{places.source} has nothing within the maps. They cover "
            f"{format_bounds(geographic_bounds(grid))} (west,south,east,north), and it covers "
            f"{format_bounds(shapely.total_bounds(places.shapes))}. "
            "Check its CRS, and that lat and lon are not swapped."
        )
    return Weights.of(grid, len(places), owners, pixels, shares)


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
