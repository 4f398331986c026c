import numpy as np
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.forecast.examples import Scaler, examples_of, features_of, split_series
from tests.support.daily_series import as_series, simulated_days


def test_an_example_holds_the_ten_days_before_its_date():
    days = pd.DataFrame({"rain_mm": np.arange(12.0)}, pd.date_range("2020-02-20", periods=12))
    examples = examples_of(days.assign(PS=days["rain_mm"] + 90), ("PS",))
    assert list(examples.dates.strftime("%m-%d")) == ["03-01", "03-02"]
    assert examples.rain.tolist() == [10, 11]
    assert examples.history[1].tolist() == [[day, day + 90] for day in range(1, 11)]


def test_the_split_is_in_time_order():
    days = simulated_days(1010)
    split = split_series(as_series(days))
    assert list(split.fitting.dates) == list(days.index[10:650])
    assert list(split.validation.dates) == list(days.index[650:810])
    assert list(split.training.dates) == list(days.index[10:810])
    assert list(split.test.dates) == list(days.index[810:])


@pytest.mark.parametrize(("column", "first_lost"), [("rain_mm", 100), ("RH2M", 101)])
def test_no_lag_reaches_across_a_gap(column, first_lost):
    days = simulated_days()
    days.loc[days.index[100], column] = np.nan
    split = split_series(as_series(days))
    lost = days.index[10:].difference(split.training.dates.union(split.test.dates))
    assert list(lost) == list(days.index[first_lost:111])
    assert not np.isnan(split.training.history).any()


def test_absent_and_patchy_predictors_are_left_out_and_named():
    days = simulated_days()
    days.loc[days.index[::15], "PS"] = np.nan
    split = split_series(as_series(days))
    assert split.test.weather == ("RH2M",)
    assert split.left_out == [
        "surface pressure (too many gaps)",
        "temperature (absent)",
        "wind (absent)",
    ]
    assert len(split.training) + len(split.test) == 690


@pytest.mark.parametrize(("count", "usable"), [(3, "0 days"), (309, "299 days")])
def test_a_short_series_is_refused(count, usable):
    with pytest.raises(RainmapError, match=f"Wa has {usable}.*needs 300"):
        split_series(as_series(simulated_days(count)))


def test_the_scaler_clips_and_scales_by_what_it_was_fitted_on():
    fitted_on = np.column_stack([np.arange(1001.0), np.full(1001, 7)])
    scaled = Scaler(2).fit(fitted_on)(np.array([[500, 7], [1e6, 9], [-1e6, 0]]))
    spread = np.std([1, *range(1, 1000), 999])
    np.testing.assert_allclose(scaled, [[0, 0], [499 / spread, 0], [-499 / spread, 0]], atol=1e-5)


def test_a_wind_from_just_west_of_north_is_like_one_from_just_east():
    days = simulated_days(11)[["rain_mm"]]
    west, east = (features_of(examples_of(days.assign(WD2M=d), ("WD2M",))) for d in (359.9, 0.1))
    np.testing.assert_allclose(west.sequence, east.sequence, atol=0.01)
