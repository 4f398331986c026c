"""Every value encodes its own position, so a flip or a shift shows."""

import numpy as np
import pytest
import xarray as xr

from rainmap.core.cf import CfGrid
from rainmap.core.netcdf import GridVariable, XarrayVariables

HEIGHT = 35785831.0


def field(lon, lat):
    lon, lat = np.asarray(lon, float), np.asarray(lat, float)
    values = 1000 * lat[:, None] + (lon + 180) % 360 - 180
    return xr.Dataset({"rain": (("lat", "lon"), values)}, {"lat": lat, "lon": lon})


def read(dataset, rows, columns):
    return GridVariable.of(dataset, "rain", ()).read(XarrayVariables(dataset), [0], rows, columns)[
        0
    ]


def projected(units, metres_per_unit):
    mapping = {
        "grid_mapping_name": "geostationary",
        "perspective_point_height": HEIGHT,
        "longitude_of_projection_origin": 0.0,
        "semi_major_axis": 6378169.0,
        "semi_minor_axis": 6356583.8,
        "sweep_angle_axis": "y",
    }
    axis = np.array([1500.0, 4500.0]) / metres_per_unit
    return xr.Dataset(
        {"rain": (("y", "x"), np.eye(2), {"grid_mapping": "crs"}), "crs": ((), 0, mapping)},
        {name: (name, axis, {"units": units}) for name in "xy"},
    )


@pytest.mark.parametrize("lat", [[5, 15, 25], [25, 15, 5]])
@pytest.mark.parametrize(
    "lon",
    [
        [-15, -5, 5],
        [5, -5, -15],
        [335, 345, 355],
        [345, 355, 5],
        [5, 345, 355],
        [355, 345, 5],
        [5, 15, 355],
        np.arange(355, 0, -10),
        np.arange(5, 360, 10),
    ],
)
@pytest.mark.parametrize("order", [("lat", "lon"), ("lon", "lat")])
def test_any_storage_order_reads_north_up(lon, lat, order):
    dataset = field(lon, lat).transpose(*order)
    found = CfGrid.of(dataset, "rain")
    expected_lon = np.sort((np.asarray(lon) + 180) % 360 - 180)
    assert found.layout.grid.affine[:6] == (10, 0, expected_lon[0] - 5, 0, -10, 30)
    values = read(dataset, slice(0, 3), slice(0, len(lon)))
    np.testing.assert_array_equal(values, field(expected_lon, [25, 15, 5])["rain"])


def test_what_lies_past_the_edges_is_nan():
    dataset = field([5, 15], [5, 15])
    values = read(dataset, slice(-1, 1), slice(1, 3))
    np.testing.assert_array_equal(values, [[np.nan, np.nan], [15015, np.nan]])


@pytest.mark.parametrize(("units", "metres"), [("m", 1), ("km", 1000), ("radian", HEIGHT)])
def test_projected_coordinates_become_metres(units, metres):
    grid = CfGrid.of(projected(units, metres), "rain").layout.grid
    np.testing.assert_allclose(grid.affine[:6], (3000, 0, 0, 0, -3000, 6000), atol=1e-6)


@pytest.mark.parametrize(
    ("dataset", "words"),
    [
        (field([0, 1, 5], [0, 1]), "not evenly spaced"),
        (field([0], [0, 1]), "less than two pixels"),
        (field([0, 1], [0, 1]).drop_vars("lon"), "no one-dimensional longitude"),
        (projected("m", 1).drop_vars("crs"), "no grid mapping"),
        (projected("feet", 1), "'feet'"),
    ],
)
def test_a_grid_that_cannot_be_placed_is_refused(dataset, words):
    with pytest.raises(ValueError, match=words):
        CfGrid.of(dataset, "rain")
