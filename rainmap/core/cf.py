"""The CF conventions: a variable's axes, its grid and its times."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import netCDF4
import numpy as np
import pyproj
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.grid import Layout

_NAMES = {
    "x": {"lon", "longitude", "x", "projection_x_coordinate", "projection_x_angular_coordinate"},
    "y": {"lat", "latitude", "y", "projection_y_coordinate", "projection_y_angular_coordinate"},
}
_DEGREE_UNITS = {"x": "degrees_east", "y": "degrees_north"}


@dataclass(frozen=True)
class CfGrid:
    """A variable's two spatial dimensions, by name, and how they lie on the ground."""

    x: str
    y: str
    layout: Layout

    @classmethod
    def of(cls, dataset: xr.Dataset, name: str, like: GeoBox | None = None) -> Self:
        """Raises ValueError, saying why, if the variable cannot be placed on a regular grid.

        `like` gives the CRS if none is stated, and the step of an axis that has one pixel.
        """
        variable = dataset[name]
        x, y = _axis(variable, "x"), _axis(variable, "y")
        crs = _crs(dataset, variable)
        if crs is None and like:
            crs = pyproj.CRS(str(like.crs))
        if crs is not None and not crs.is_geographic:
            layout = Layout.from_centres(_metres(x, crs), _metres(y, crs), crs.to_wkt(), like=like)
        elif crs is not None or (_in_degrees(x) and _in_degrees(y)):
            layout = Layout.from_centres(x.to_numpy(), y.to_numpy(), like=like)
        else:
            raise ValueError("it has x and y coordinates but no grid mapping")
        return cls(str(x.dims[0]), str(y.dims[0]), layout)

    def read(self, variable: xr.DataArray, rows: slice, columns: slice) -> np.ndarray:
        """Give rows and columns of `layout.grid`, after the variable's other dimensions."""
        stored = variable.variable
        leading = tuple(size for dim, size in stored.sizes.items() if dim not in (self.x, self.y))

        def fetch(rows: slice, columns: slice) -> np.ndarray:
            block = stored.isel({self.y: rows, self.x: columns}).compute()
            return block.transpose(..., self.y, self.x).to_numpy()

        return self.layout.read(fetch, rows, columns, leading)


def _axis(variable: xr.DataArray, axis: str) -> xr.DataArray:
    found = [
        coordinate
        for name, coordinate in variable.coords.items()
        if coordinate.ndim == 1
        and (
            {str(name).lower(), coordinate.attrs.get("standard_name")} & _NAMES[axis]
            or coordinate.attrs.get("units") == _DEGREE_UNITS[axis]
        )
    ]
    if not found:
        raise ValueError("it has no one-dimensional longitude and latitude, or x and y")
    return found[0]


def _in_degrees(axis: xr.DataArray) -> bool:
    words = (axis.name, axis.attrs.get("standard_name"), axis.attrs.get("units"))
    return any(str(word).lower().startswith(("lon", "lat", "degree")) for word in words)


def _crs(dataset: xr.Dataset, variable: xr.DataArray) -> pyproj.CRS | None:
    name = variable.attrs.get("grid_mapping") or variable.encoding.get("grid_mapping")
    if name not in dataset.variables:
        return None
    attributes = {key: np.asarray(value).tolist() for key, value in dataset[name].attrs.items()}
    return _crs_from_attributes(json.dumps(attributes))


@lru_cache
def _crs_from_attributes(attributes: str) -> pyproj.CRS:
    """Cached, because pyproj searches its database for each one."""
    try:
        return pyproj.CRS.from_cf(json.loads(attributes))
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise ValueError(f"its grid mapping cannot be understood ({error})") from error


def _metres(axis: xr.DataArray, crs: pyproj.CRS) -> np.ndarray:
    units, values = str(axis.attrs.get("units", "m")).lower(), axis.to_numpy().astype(float)
    if units.startswith("rad"):  # scan angles, which CF prefers for geostationary grids
        return values * crs.to_cf()["perspective_point_height"]
    if units in ("km", "kilometer", "kilometers", "kilometre", "kilometres"):
        return values * 1000
    if units in ("m", "meter", "meters", "metre", "metres"):
        return values
    raise ValueError(f"its coordinates are in {units!r}, not metres, kilometres or radians")


def check_whole(path: str) -> None:
    """Raise EOFError if the file is too small for its variables. Hold the HDF5 lock."""
    with Path(path).open("rb") as file:
        if file.read(3) != b"CDF":
            return  # HDF5 notices by itself
    with netCDF4.Dataset(path) as dataset:
        needed = sum(
            variable.size * variable.dtype.itemsize for variable in dataset.variables.values()
        )
    if (size := Path(path).stat().st_size) < needed:
        raise EOFError(f"it has {size:,} bytes, and its variables alone take {needed:,}")


def coordinate_attributes(grid: GeoBox) -> dict[str, dict[str, str]]:
    """The names of the y and x dimensions, in that order, with their CF attributes."""
    if grid_mapping(grid).get("grid_mapping_name") == "latitude_longitude":
        return {
            "lat": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
            "lon": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
        }
    # Metres, not the scan angles of later CF versions: with those GDAL loses the transform.
    return {
        "y": {"standard_name": "projection_y_coordinate", "units": "m", "axis": "Y"},
        "x": {"standard_name": "projection_x_coordinate", "units": "m", "axis": "X"},
    }


def grid_mapping(grid: GeoBox) -> dict[str, Any]:
    return dict(_grid_mapping(str(grid.crs)))


@lru_cache
def _grid_mapping(crs: str) -> dict[str, Any]:
    return pyproj.CRS(crs).to_cf()
