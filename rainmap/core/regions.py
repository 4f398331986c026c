"""The area to map: a named box, four edges, or the polygons of a vector file."""

import hashlib
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np
import shapely

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike
from rainmap.core.grid import MAP_STEP_DEGREES, Bounds
from rainmap.core.text import format_bounds, option

RegionLike = PathLike | Sequence[float]

MAX_PIXELS = 80_000_000  # of a map. Meteosat's disk has 42 million, and all of MERGIR 69 million.


@dataclass(frozen=True)
class Region:
    name: str
    bounds: Bounds
    outline: shapely.Geometry | None = None  # None for a box

    @property
    def outline_digest(self) -> str | None:
        if self.outline is None:
            return None
        corners = shapely.get_coordinates(shapely.normalize(self.outline)).round(6)
        return hashlib.sha256(corners.tobytes()).hexdigest()[:16]

    def contains(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Say which points are within both the bounds and any outline."""
        west, south, east, north = self.bounds
        return (
            (lon >= west) & (lon <= east) & (lat >= south) & (lat <= north) & self.holds(lon, lat)
        )

    def holds(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Say which points are within the outline. A box keeps every pixel of its grid."""
        if self.outline is None:
            return np.ones(lon.shape, bool)
        shapely.prepare(self.outline)
        return shapely.intersects_xy(self.outline, lon, lat)


def named_regions() -> dict[str, list[float]]:
    return tomllib.loads(resources.files("rainmap.core").joinpath("regions.toml").read_text())


def parse_region(region: RegionLike, where: str | Sequence[str] = ()) -> Region:
    """Read `--region` and `--where`."""
    text = str(region) if isinstance(region, str | os.PathLike) else ",".join(map(str, region))
    if not text.strip():  # an unset shell variable, which as a path would be this folder
        raise UsageError("The region is empty. Give a name, west,south,east,north or a file.")
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    named = named_regions()
    if name not in named and Path(text).expanduser().exists():
        return _from_polygons(Path(text).expanduser(), where)
    typed = text.strip(" []()").replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    try:
        edges = named.get(name) or re.split(r"\s*[,;]\s*|\s+", typed)
        west, south, east, north = map(float, edges)
    except ValueError:
        raise UsageError(
            f"The region {text!r} is not a file, a name or four numbers. Give "
            f"west,south,east,north in degrees, a vector file, or one of: {', '.join(named)}."
        ) from None
    if where:
        raise UsageError(
            f"{option('where')} picks polygons from a vector file, but {text} is a box."
        )
    bounds = west, south, east, north
    _check_bounds(text, bounds)
    return Region(name if name in named else ",".join(f"{edge:g}" for edge in bounds), bounds)


def _check_bounds(text: str, bounds: Bounds) -> None:
    west, south, east, north = bounds
    if not (abs(west) <= 180 >= abs(east) and abs(south) <= 90 >= abs(north)):
        raise UsageError(
            f"The region {text} is not on the Earth. Give west,south,east,north in degrees, "
            "with longitudes from -180 to 180 and latitudes from -90 to 90."
        )
    if west >= east or south >= north:
        ordered = (min(west, east), min(south, north), max(west, east), max(south, north))
        hint = f", as in {format_bounds(ordered)}" if west != east and south != north else ""
        raise UsageError(
            f"The region {text} has swapped corners: west must be less than east, and south "
            f"less than north. Give west,south,east,north{hint}."
        )
    if (pixels := (east - west) * (north - south) / MAP_STEP_DEGREES**2) > MAX_PIXELS:
        raise UsageError(
            f"The region {text} has {pixels / 1e6:.0f} million pixels, and the limit is "
            f"{MAX_PIXELS / 1e6:.0f} million. Map it in parts; Meteosat's disk is -81,-81,81,81."
        )


def _from_polygons(path: Path, where: str | Sequence[str]) -> Region:
    from rainmap.core.vectors import read_features  # loads a second GDAL; boxes need none

    shapes = read_features(path, where)["geometry"].to_numpy()
    outline = shapely.union_all(shapes[shapely.area(shapes) > 0])
    if outline.is_empty:
        raise RainmapError(f"{path} holds no polygon. A region needs an area, not points or lines.")
    _check_bounds(str(path), outline.bounds)
    conditions = [where] if isinstance(where, str) else where
    return Region(" ".join([path.name, *conditions]), outline.bounds, outline)
