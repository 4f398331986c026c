import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError, Unreadable
from rainmap.core.grid import cut
from rainmap.maps.dataset import Maps
from tests.support.map_folders import write_maps

MM = np.random.default_rng(0).uniform(0, 2, (16, 5, 7)).astype(np.float32)
MM[3] = MM[4, 1] = np.nan


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("maps"), MM)


def everything(maps):
    return maps.read(maps.windows_in(maps.period), ["mask", "amount"], Unreadable())


@pytest.mark.parametrize(
    "changed",
    [
        lambda maps: maps,
        lambda maps: maps.load(),
        lambda maps: maps.sortby("lat").sortby("time", ascending=False),
        lambda maps: maps.transpose("lon", "time", ...),
        lambda maps: maps[["rain_amount"]],
        lambda maps: maps["rain_amount"],
        lambda maps: maps.drop_attrs(deep=False),
        lambda maps: maps.dropna("time", how="all", subset=["rain_amount"]),
        lambda maps: xr.open_mfdataset(
            f"{maps.folder}/netcdf/*.nc", data_vars="minimal", compat="equals"
        ),
    ],
)
def test_a_dataset_reads_as_its_folder_does(folder, changed):
    maps = Maps.of(changed(api.open_maps(folder)))
    for values in (everything(maps), everything(Maps.of(folder))):
        np.testing.assert_array_equal(values["amount"], MM)
        np.testing.assert_array_equal(values["mask"], np.where(np.isnan(MM), np.nan, MM >= 1))
    assert maps.grid.affine.almost_equals(Maps.of(folder).grid.affine, 1e-9)


def test_a_part_of_the_maps_keeps_its_place_and_time(folder):
    maps = Maps.of(api.open_maps(folder).isel(time=9, lat=[2], lon=slice(3, 6)))
    assert maps.grid == cut(Maps.of(folder).grid, slice(2, 3), slice(3, 6))
    assert str(maps.period) == "2020-01-02T03:00Z to 2020-01-02T06:00Z"
    np.testing.assert_array_equal(everything(maps)["amount"], MM[9:10, 2:3, 3:6])


def test_daily_sums_do_not_pass_for_windows(folder):
    with pytest.raises(RainmapError, match="aggregate"):
        Maps.of(api.open_maps(folder)[["rain_amount"]].resample(time="1D").sum(keep_attrs=True))


def test_lazy_maps_are_saved_by_xarray_without_a_crash(tmp_path):
    mm = np.random.default_rng(1).uniform(0, 2, (240, 40, 40)).astype(np.float32)
    script = (
        "import dask, rainmap.api as api; dask.config.set(num_workers=8)\n"
        "for _ in range(5): api.open_maps('month').to_netcdf('copy.nc')"
    )
    write_maps(tmp_path / "month", mm)
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", script],
        cwd=tmp_path,
        check=True,
        timeout=120,
    )
    np.testing.assert_array_equal(
        everything(Maps.of(xr.load_dataset(tmp_path / "copy.nc")))["amount"], mm
    )
