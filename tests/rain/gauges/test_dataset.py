"""Gauges as a Dataset: what it holds, and that every job takes it as it takes the files."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.windows import Windows
from rainmap.rain.gauges.reader import read_gauges
from tests.support.gauge_files import plain, rows, save, totals
from tests.support.map_folders import write_maps
from tests.support.training import world
from tests.support.verifying import gauge_rows, in_pixels

PLACES = {"Daily": (-0.85, 9.95), "Hourly": (-0.95, 9.85), "Quick": (-0.85, 9.85)}


@pytest.fixture
def mixed(tmp_path):
    """Four days of gauges read daily at 09:00, hourly and half-hourly, with gaps."""
    random = np.random.default_rng(1)
    for (name, place), step in zip(PLACES.items(), ("1D", "1h", "30min"), strict=True):
        count = pd.Timedelta("4D") // pd.Timedelta(step)
        mm = random.choice([0, 0, 0, 0.2, 3.4], (count, 1))
        mm[40:42] = np.nan
        frame = gauge_rows(mm, {name: place}, "2020-01-01 09:00", step)
        (tmp_path / "gauges").mkdir(exist_ok=True)
        frame.to_csv(tmp_path / "gauges" / f"{name}.csv", index=False)
    return tmp_path / "gauges"


def test_readings_stand_at_their_starts_and_a_missing_row_is_nan(tmp_path):
    path = plain(tmp_path, rows([0.4, 6.2, None, 0, -9999, 1]))
    gauges = api.read_gauges(path, stations=pd.DataFrame({"name": ["A"], "lat": 9.4, "lon": -0.8}))
    hours = pd.date_range("2020-08-12", periods=7, freq="h")
    assert gauges["rain_amount"].dims == ("time", "station")
    np.testing.assert_array_equal(gauges["rain_amount"][:, 0], [0.4, 6.2, np.nan, 0, np.nan, 1])
    np.testing.assert_array_equal(gauges["time_bounds"], np.c_[hours[:-1], hours[1:]])
    assert (gauges["lat"].item(), gauges["lon"].item()) == (9.4, -0.8)


def test_a_window_with_a_gap_is_nan_and_daily_gauges_keep_their_days(tmp_path):
    hourly = rows([1] * 6 + [None] + [1] * 5, "2020-08-12 02:00")
    daily = rows([7, 8, 0], "2020-08-13 09:00", "1D", station="B")
    gauges = api.read_gauges(plain(tmp_path, hourly, daily), window="3h", day_start=1)
    found = gauges["rain_amount"].to_series().dropna()
    assert {f"{name} {time:%d %H}": mm for (time, name), mm in found.items()} == {
        "A 12 01": 3,
        "A 12 04": 3,
        "A 12 10": 3,
        "B 12 09": 7,
        "B 13 09": 8,
        "B 14 09": 0,
    }


@pytest.mark.parametrize("names", [list(PLACES), ["Quick", "Daily"], "Hourly", "Daily"])
def test_a_saved_and_narrowed_dataset_gives_what_its_files_give(tmp_path, mixed, names):
    api.read_gauges(mixed).to_netcdf(tmp_path / "gauges.nc")
    gauges = xr.load_dataset(tmp_path / "gauges.nc").sel(station=names)
    files = [mixed / f"{name}.csv" for name in np.atleast_1d(names)]
    mm = np.random.default_rng(2).choice([0, 0, 0, 4.0], (40, 2, 2))
    maps = write_maps(tmp_path / "maps", in_pixels(mm))
    scores = (api.verify(maps, gauges=one, day_start=9) for one in (gauges, files))
    pd.testing.assert_frame_equal(*scores)
    for path in set(mixed.iterdir()) - set(files):
        path.unlink()
    xr.testing.assert_equal(api.season(gauges), api.season(mixed))


def test_training_takes_the_dataset():
    frame = world().gauges(2)
    one, other = (
        api.train(world().imagery, gauges=gauges, arch="cold-cloud").model
        for gauges in (frame, api.read_gauges(frame))
    )
    assert one.digest == other.digest


def test_a_users_corrections_count_and_options_are_not_applied_twice(tmp_path):
    path = plain(tmp_path, rows([0, 1, 3, 6, 6, 6, 8], "2020-08-12 00:00", station="TE00001"))
    gauges = api.read_gauges(path)
    assert totals(read_gauges(gauges, form={"counter": True})) == {"12 00": 6, "12 03": 2}
    assert totals(read_gauges(gauges.where(gauges < 3) * 2)) == {"12 03": 4}
    later = gauges.assign_coords(time=gauges["time"] + np.timedelta64(3, "h"))
    assert totals(read_gauges(later)) == {"12 03": 6, "12 06": 2}


def test_simulated_gauges_and_damaged_files_stay_marked(tmp_path):
    save(tmp_path, ["station,time,rain_mm,simulated", *rows(["1,true"] * 3)])
    (tmp_path / "broken.xlsx").write_text("cut short")
    api.read_gauges(tmp_path).to_netcdf(tmp_path / "gauges.nc")
    gauges = read_gauges(xr.load_dataset(tmp_path / "gauges.nc"))
    assert gauges.simulated
    assert ["broken.xlsx" in problem for problem in gauges.unreadable] == [True]


def test_resampled_gauges_are_refused_since_their_gaps_have_become_dry(mixed):
    with pytest.raises(RainmapError, match=r'no `time_bounds`.*window="1d"'):
        read_gauges(api.read_gauges(mixed).resample(time="1D").sum())


@pytest.mark.parametrize("time", ["08:30", "08:20", "05:45"])
def test_daily_gauges_may_be_read_at_any_time(tmp_path, rainmap, time):
    days = pd.date_range("2020-01-01", periods=4).strftime("%Y-%m-%d")
    path = save(tmp_path, ["station,date,rain_mm,lat,lon", *(f"A,{d},2,9.9,-0.9" for d in days)])
    form = {"reading_hour": time, "dated": "start"}
    first = pd.DatetimeIndex([f"2020-01-01 {time}"])
    assert read_gauges(path, form=form).depth_at(Windows(first, pd.Timedelta("1D"))) == 2
    assert api.info(path, gauge_form=form)["read_daily"] == ["A"]
    assert api.season(path, gauge_form=form)["overall"]["rain_mm"].item() == 8
