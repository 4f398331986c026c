import numpy as np
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.windows import DAY, Windows
from rainmap.rain.daily_grid import open_daily_grid
from tests.support.rain_grids import daily_grid

DEPTHS = np.array([[[0, 7, 0], [np.nan, 0, 0]], [[1, 2, 3], [4, 5, 6]]])


def opened(dataset, folder, day_start=None):
    dataset.to_netcdf(folder / "grid.nc")
    return open_daily_grid("grid", folder, day_start)


def everything(source):
    return source.read(Windows(pd.date_range(source.period.start, periods=2), DAY), source.grid)


def with_bounds(dataset, first, last):
    times = dataset["time"].to_numpy()[:, None]
    dataset["time_bnds"] = ("time", "nv"), times + pd.to_timedelta([first, last]).to_numpy()
    dataset["time"].attrs["bounds"] = "time_bnds"
    return dataset


@pytest.mark.parametrize(
    ("name", "units", "per_mm"),
    [("precip", "mm/day", 1), ("RR", "mm", 1), ("pr", "kg m-2 s-1", 1 / 86400), ("tp", "m", 1e-3)],
)
def test_usual_names_and_units(tmp_path, name, units, per_mm):
    source = opened(daily_grid(DEPTHS * per_mm, name=name, units=units), tmp_path)
    np.testing.assert_allclose(everything(source), DEPTHS, rtol=1e-6)
    assert source.grid.boundingbox.bbox == pytest.approx((-1, 9.9, -0.85, 10))


def test_a_file_for_each_day_as_tamsat_has(tmp_path):
    both = daily_grid(DEPTHS, name="rfe_filled", units="mm", step=0.0375)
    both["rfe"] = both["rfe_filled"] * np.nan
    for day in range(2):
        both.isel(time=[day]).to_netcdf(tmp_path / f"rfe2020_01_0{day + 1}.v3.1.nc")
    np.testing.assert_array_equal(everything(open_daily_grid("tamsat", tmp_path)), DEPTHS)


@pytest.mark.parametrize(
    ("stamp", "bounds", "given", "start", "assumed"),
    [
        ("2020-01-01", None, None, "2020-01-01", True),
        ("2020-01-01 12:00", None, None, "2020-01-01", True),
        ("2020-01-01 09:00", None, None, "2020-01-01 09:00", True),
        ("2020-01-01", None, 6, "2020-01-01 06:00", False),
        ("2020-01-02 06:00", ("-24h", "0h"), None, "2020-01-01 06:00", False),
    ],
)
def test_when_a_day_begins(tmp_path, stamp, bounds, given, start, assumed):
    dataset = daily_grid(DEPTHS, stamp)
    source = opened(with_bounds(dataset, *bounds) if bounds else dataset, tmp_path, given)
    assert (source.period.start, source.day_start_is_assumed) == (pd.Timestamp(start), assumed)


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (daily_grid(DEPTHS, freq="3h"), "several times a day"),
        (daily_grid(DEPTHS, freq="MS"), "31 days apart"),
        (with_bounds(daily_grid(DEPTHS[:1]), "0h", "240h"), "not one day apart"),
        (daily_grid(DEPTHS, name="t2m", units="K"), "'K', are not a depth"),
        (daily_grid(DEPTHS).isel(time=0, drop=True), "no time axis"),
        (daily_grid(DEPTHS, name="rain_a").assign(rain_b=lambda d: d.rain_a), "rain_a, rain_b"),
    ],
)
def test_what_is_not_daily_rain_is_refused(tmp_path, dataset, cause):
    with pytest.raises(RainmapError, match=cause):
        opened(dataset, tmp_path)
