import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.windows import Period, Windows
from rainmap.maps.dataset import Maps
from rainmap.maps.store import MapStore
from tests.support.map_folders import write_maps

START = "2020-02-28 21:00"
AMOUNTS = np.random.default_rng(0).gamma(0.5, 2, (10, 3, 4)).astype(np.float32)
AMOUNTS[9, 0, 0] = AMOUNTS[3, 2] = np.nan


@pytest.fixture(scope="module", params=["netcdf", "geotiff"])
def store(request, tmp_path_factory):
    return MapStore(
        write_maps(tmp_path_factory.mktemp("m"), AMOUNTS, START, formats=(request.param,))
    )


def test_either_format_gives_the_maps_and_nodata_around_them(store):
    windows = Windows(pd.date_range("2020-02-28 18:00", periods=12, freq="3h"))
    maps = store.read(windows)
    expected = np.pad(AMOUNTS, ((1, 1), (0, 0), (0, 0)), constant_values=np.nan)
    np.testing.assert_array_equal(maps["amount"], expected)
    np.testing.assert_array_equal(maps["mask"], np.where(np.isnan(expected), 255, expected >= 1))
    block = store.read(windows[::5], ["amount"], (slice(1, 3), slice(2, 3)))
    np.testing.assert_array_equal(block["amount"], expected[::5, 1:3, 2:3])


def test_period_days_and_windows(store):
    assert store.period == Period(pd.Timestamp(START), pd.Timestamp("2020-03-01 03:00"))
    assert list(store.days().day) == [28, 29, 1]
    some = Maps.of(store.paths.root).windows_in(
        Period.parse("2020-02-29T01:00", "2020-02-29T06:01")
    )
    assert list(some.starts.hour) == [3, 6]


def test_the_dataset_matches_the_netcdf_files(tmp_path):
    folder = write_maps(tmp_path, AMOUNTS, START)
    maps = api.open_maps(folder, start="2020-02-29", end="2020-02-29")
    with xr.open_dataset(folder / "netcdf/rainmap_20200229.nc") as day:
        for name in ("rain_mask", "rain_amount", "valid_fraction", "time", "lat", "lon"):
            np.testing.assert_allclose(maps[name].astype(float), day[name].astype(float))


def test_a_damaged_map_is_named_rather_than_read_as_dry(tmp_path):
    store = MapStore(write_maps(tmp_path, AMOUNTS, START))
    (tmp_path / "netcdf/rainmap_20200229.nc").write_bytes(b"")
    with pytest.raises(UnreadableFileError, match=r"rainmap_20200229\.nc"):
        store.read(Maps.of(tmp_path).windows)


def test_reading_around_damage_loses_only_the_damaged_window(tmp_path):
    held, problems = Maps.of(write_maps(tmp_path, AMOUNTS, START, formats=("geotiff",))), set()
    (tmp_path / "geotiff/2020/02/amount_20200229T0000Z_3h.tif").write_bytes(b"")
    expected = AMOUNTS.copy()
    expected[1] = np.nan
    maps = held.read(held.windows, ["amount"], problems)
    np.testing.assert_array_equal(maps["amount"], expected)
    assert ["amount_20200229T0000Z" in problem for problem in problems] == [True]


def test_a_folder_that_is_not_maps(tmp_path):
    with pytest.raises(RainmapError, match="is not a folder of maps"):
        MapStore(tmp_path)
