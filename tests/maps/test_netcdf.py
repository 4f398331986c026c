import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from rainmap.core.grid import lattice_box
from rainmap.core.netcdf import check_whole
from rainmap.maps.bands import Band, Category
from rainmap.maps.netcdf import netcdf_writer

DEPTH = Band("depth", "Depth", "mm")
STATE = Band(
    "state", "State", classes=(Category(0, "no onset", "#ffffff"), Category(1, "wet", "#000000"))
)
LATLON = lattice_box((-3, 10.925, -2.9, 11))
NATIVE = GeoBox(
    (3, 4),
    Affine(3000, 0, -3e5, 0, -3000, 1.2e6),
    "+proj=geos +lon_0=0 +h=35785831 +a=6378169 +b=6356583.8",
)
TIMES = pd.interval_range(pd.Timestamp("2020-02-29"), periods=3, freq="3h", closed="left")
VALUES = np.arange(12, dtype="float32").reshape(3, 4)


def test_what_is_never_put_is_nodata(tmp_path):
    share = Band("share", "Share")
    with netcdf_writer(tmp_path / "a.nc", LATLON, [DEPTH, STATE], {}, TIMES, [share]) as put:
        put("depth", VALUES, 1)
        put("state", np.array([[0, 1, 255, 1]] * 3, "uint8"), 1)
        put("share", 0.5, 1)
    with xr.open_dataset(tmp_path / "a.nc") as file:
        np.testing.assert_array_equal(file["depth"][1], VALUES)
        np.testing.assert_array_equal(file["state"][1, 0], [0, 1, np.nan, 1])
        np.testing.assert_array_equal(file["share"], [np.nan, 0.5, np.nan])
        assert file[["depth", "state"]].isel(time=[0, 2]).to_array().isnull().all()
        assert file["state"].attrs["flag_meanings"] == "no_onset wet"
        np.testing.assert_array_equal(file["time_bounds"], np.c_[TIMES.left, TIMES.right])
        np.testing.assert_array_equal(file["lat"], [10.9875, 10.9625, 10.9375])


@pytest.mark.parametrize("grid", [LATLON, NATIVE])
def test_gdal_finds_the_grid(tmp_path, grid):
    with netcdf_writer(tmp_path / "a.nc", grid, [DEPTH], {}) as put:
        put("depth", VALUES, None)
    with rasterio.open(f"netcdf:{tmp_path}/a.nc:depth") as raster:
        np.testing.assert_allclose(raster.transform[:6], grid.affine[:6])
        np.testing.assert_array_equal(raster.read(1), VALUES)
        assert raster.crs == rasterio.CRS.from_user_input(str(grid.crs))


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "a.nc").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), netcdf_writer(path, LATLON, [DEPTH], {}):
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_classic_file_cut_short_is_noticed(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 1000)
        file.createVariable("depth", "f4", ("x",))[:] = 1
    check_whole(str(path))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(EOFError, match="2,000 bytes"):
        check_whole(str(path))
