import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import UsageError
from rainmap.core.windows import Period
from rainmap.maps.aggregate import Days, read_chunks_once
from rainmap.maps.dataset import Maps
from tests.support.map_folders import write_maps


def windows(start="2021-01-01", days=43):
    """Showers on 3 by 4 pixels. One pixel lacks a window on the 13th day."""
    rng = np.random.default_rng(1)
    mm = (rng.gamma(0.2, 4, (days * 8, 3, 4))).astype("float32")
    mm[100:101, 1, 1] = np.nan
    dims, times = ("time", "lat", "lon"), pd.date_range(start, periods=len(mm), freq="3h")
    return xr.Dataset(
        {"rain_amount": (dims, mm), "rain_mask": (dims, np.where(np.isnan(mm), np.nan, mm >= 1))},
        {"time": times, "lat": [9.2, 9.1, 9.0], "lon": [0.0, 0.1, 0.2, 0.3]},
        {"simulated": "true"},
    )


@pytest.mark.parametrize("chunks", [None, {"time": 5, "lon": 3}])
@pytest.mark.parametrize("hour", [0, 6])
def test_days_equal_those_of_xarray(hour, chunks):
    maps = windows()
    days = api.aggregate(maps.chunk(chunks) if chunks else maps, "day", day_start=hour)
    assert days["rain_amount"].chunks
    groups = maps.resample(time="24h", offset=f"{hour}h")
    whole, counts = groups.sum(min_count=8), groups.count()["rain_mask"]
    np.testing.assert_array_equal(days["time"], whole["time"])
    np.testing.assert_allclose(days["rain_amount"], whole["rain_amount"], rtol=1e-6)
    np.testing.assert_array_equal(days["rain_mask"], whole["rain_mask"].clip(max=1))
    np.testing.assert_allclose(days["valid_fraction"], counts / 8)
    np.testing.assert_allclose(days["rainy_fraction"], groups.mean()["rain_mask"], rtol=1e-6)
    assert days.attrs["simulated"] == "true"


def test_saved_days_add_up_to_the_same_dekads_as_windows(tmp_path):
    maps = windows()
    api.aggregate(maps, "day", day_start=6).to_netcdf(tmp_path / "days.nc")
    dekads = api.aggregate(maps, "dekad", day_start=6).load()
    with xr.open_dataset(tmp_path / "days.nc") as days:
        xr.testing.assert_allclose(api.aggregate(days, "dekad"), dekads)
        with pytest.raises(UsageError, match="begin at 06:00"):
            api.aggregate(days, "dekad", day_start=9)
    assert [str(edge)[:13] for edge in dekads["time_bounds"].to_numpy()[3]] == [
        "2021-01-21T06",
        "2021-02-01T06",
    ]
    second = maps["rain_amount"].sel(time=slice("2021-01-11T06", "2021-01-21T03"))
    np.testing.assert_allclose(dekads["rain_amount"][2], second.sum("time", skipna=False), 1e-6)
    np.testing.assert_allclose(dekads["observed_mm"][2], second.sum("time"), 1e-6)
    assert dekads["rain_amount"][[0, -1]].isnull().all()


def test_maps_without_amounts_give_rain_days():
    mask = windows()["rain_mask"]
    month = api.aggregate(mask, "month").isel(time=0)
    assert "rain_amount" not in month
    expected = mask.sel(time="2021-01").resample(time="D").max().sum("time")
    np.testing.assert_array_equal(month["rain_days"], expected)


@pytest.mark.parametrize("size", [1, 8, 20])
def test_lazy_maps_are_computed_once(size):
    maps, computed = windows(), []

    def predict(chunk):
        computed.append(len(chunk))
        return chunk

    mm = dask.array.from_array(maps["rain_amount"].data, (size, -1, -1))
    maps["rain_amount"].data = mm = mm.map_blocks(predict, meta=mm._meta)
    maps["rain_mask"].data = dask.array.where(np.isnan(mm), np.nan, mm >= 1)
    api.aggregate(maps, "dekad", day_start=6).load()
    assert sum(computed) == len(mm)
    days = Days.of(Maps.of(maps), Period(), 6)
    total = sum(days.map(lambda _, seen: seen.mm.sum(), "Adding"))
    assert sum(computed) == 2 * len(mm)
    assert total == pytest.approx(float(windows()["rain_amount"].sum()), 1e-5)


def test_decades_without_a_map_are_left_out(caplog):
    days = api.aggregate(xr.concat([windows("1974-01-01", 1), windows(days=2)], "time"), "day")
    assert list(days["time"].dt.year) == [1974, 2021, 2021]
    assert "1 day up to 1974-01-01, and then none until 2021-01-01" in caplog.text


@pytest.mark.parametrize("chunk", [1, 3, 8, 13, 200])
@pytest.mark.parametrize("most_pixels", [1, 10**6])
def test_overlapping_tasks_get_their_own_windows_and_none_is_read_twice(
    tmp_path, monkeypatch, chunk, most_pixels
):
    monkeypatch.setattr("rainmap.maps.aggregate._MOST_CHUNK_PIXELS", most_pixels)
    maps = Maps.of(api.open_maps(write_maps(tmp_path, np.ones((64, 1, 1)))).chunk(time=chunk))
    tasks = [maps.windows[first : first + 8] for first in (0, 2, 8, 10, 30, 38, 39, 60)]
    asked = []

    def read(windows):
        asked.extend(windows.starts)
        return {"start": windows.starts.to_numpy()}

    for task, given in zip(tasks, read_chunks_once(maps, tasks, read), strict=True):
        np.testing.assert_array_equal(given["start"], task.starts)
    assert len(asked) == len(set(asked))


@pytest.mark.parametrize("chunks", [None, {"time": 5}])
@pytest.mark.parametrize(("start", "half_hours"), [(5, 10), ("08:30", 17)])
def test_a_window_is_shared_between_two_days_by_its_overlap(start, half_hours, chunks):
    maps = windows(days=15)
    days = api.aggregate(maps.chunk(chunks) if chunks else maps, "day", day_start=start)
    even = np.repeat(maps["rain_amount"].to_numpy() / 6, 6, axis=0)[half_hours:][: 14 * 48]
    assert days["time"][1] == pd.Timestamp("2021-01-01") + half_hours * pd.Timedelta("30min")
    np.testing.assert_allclose(
        days["rain_amount"][1:-1], even.reshape(14, 48, 3, 4).sum(axis=1), atol=1e-4
    )
    assert days["rain_amount"][[0, -1]].isnull().all()


def test_days_from_any_minute_can_be_kept_in_a_folder(tmp_path):
    days = api.aggregate(windows(days=4), "day", day_start="08:30").isel(time=slice(1, -1))
    api.write_maps(days, tmp_path)
    np.testing.assert_array_equal(api.open_maps(tmp_path)["rain_amount"], days["rain_amount"])
    with xr.open_dataset(tmp_path / "netcdf/rainmap_20210102.nc") as file:
        assert file.indexes["time"].tolist() == [pd.Timestamp("2021-01-02 08:30")]
