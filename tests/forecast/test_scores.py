import numpy as np
import pandas as pd
import pytest
import scipy.linalg

from rainmap.core.scores import rmse_gain
from rainmap.forecast.examples import examples_of, split_series
from rainmap.forecast.model import Forecasts
from rainmap.forecast.study import best_ridge_penalty, climatology, persistence, ridge, score
from rainmap.rain.daily import read_daily
from tests.support.daily_series import as_series, simulated_days


def test_scores_worked_by_hand():
    forecasts = Forecasts(np.array([0.5, 1, 2]), np.array([0.1, 0.8, 0.6]))
    reference = Forecasts(np.zeros(3), np.full(3, 0.5))
    assert score(forecasts, np.array([0, 1, 5.0]), reference) == pytest.approx(
        {
            "mse": 9.25 / 3,
            "rmse": (9.25 / 3) ** 0.5,
            "mae": 3.5 / 3,
            "huber": (0.125 + 2.5) / 3,
            "brier": 0.07,
            "brier_skill": 1 - 0.07 / 0.25,
        }
    )


def test_the_interval_tells_a_real_gain_from_luck():
    observed, (small, other, large) = np.zeros(900), np.random.default_rng(1).normal(size=(3, 900))
    gain, low, high = rmse_gain(small, 2 * large, observed, seed=0)
    assert 0.8 < low < gain < high < 1.2
    _, low, high = rmse_gain(small, other, observed, seed=0)
    assert low < 0 < high


def test_climatology_and_persistence_agree_with_pandas():
    days = simulated_days()
    split, rain = split_series(as_series(days)), days["rain_mm"]
    past, yesterday = rain[split.training.dates], rain.shift()
    by_month = [past[past.index.month == date.month] for date in split.test.dates]
    forecasts = climatology(split.training, split.test)
    np.testing.assert_allclose(forecasts.rain_mm, [month.mean() for month in by_month])
    chances = [(month >= 1).mean() for month in by_month]
    np.testing.assert_allclose(forecasts.probability, chances)

    forecasts = persistence(split.training, split.test)
    np.testing.assert_array_equal(forecasts.rain_mm, yesterday[split.test.dates])
    after = (past >= 1).groupby(yesterday[past.index] >= 1).mean()
    np.testing.assert_allclose(forecasts.probability, (yesterday[split.test.dates] >= 1).map(after))


def test_ridge_agrees_with_augmented_least_squares():
    days = simulated_days()[["rain_mm"]].clip(upper=12)  # ties at the top: nothing is winsorized
    examples = examples_of(days, ())
    dates = examples.dates
    design = np.column_stack(
        [days["rain_mm"].shift(lag)[dates] for lag in range(1, 11)]
        + [dates.month == month for month in range(1, 13)]
        + [dates.day_of_week == weekday for weekday in range(7)]
    )
    design = (design - design[:500].mean(axis=0)) / design[:500].std(axis=0)
    mean = examples.rain[:500].mean()
    weights = scipy.linalg.lstsq(
        np.vstack([design[:500], np.sqrt(50) * np.eye(29)]),
        np.r_[examples.rain[:500] - mean, np.zeros(29)],
    )[0]
    forecasts = ridge(examples[:500], examples[500:], 0.1)
    np.testing.assert_allclose(forecasts.rain_mm, design[500:] @ weights + mean, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "prototype"),
    [
        ("kenya", (4.12, 4.76)),
        ("nigeria", (5.28, 5.68)),
        ("sudan", (2.55, 3.55)),
        ("Bangalore", (6.30, 6.83)),
    ],
)
def test_climatology_and_persistence_match_a_separate_prototype(real_data, name, prototype):
    split = split_series(read_daily(real_data / "power" / f"{name}.csv")[0])
    methods = climatology, persistence
    errors = [method(split.training, split.test).rain_mm - split.test.rain for method in methods]
    assert np.sqrt(np.mean(np.square(errors), axis=1)) == pytest.approx(prototype, abs=0.01)


@pytest.mark.parametrize("name", ["kenya", "nigeria", "sudan"])
def test_ridge_matches_its_description_worked_from_the_raw_file(real_data, name):
    """The prototype's regressors are not known, so its ridge cannot serve as the reference."""
    path = real_data / "power" / f"{name}.csv"
    raw = pd.read_csv(path)
    dates = pd.to_datetime((raw["YEAR"] * 1000 + raw["DOY"]).astype(str), format="%Y%j").dt
    rain = raw["PRECTOTCORR"]
    weather = raw.drop(columns=["YEAR", "DOY", "T2M_RANGE", "PRECTOTCORR"]).shift()
    calendar = map(pd.get_dummies, (dates.month, dates.day_of_week))
    design = np.column_stack([rain.shift(list(range(1, 11))), weather, *calendar])[10:]
    rain = rain.to_numpy()[10:]

    def forecast(start, end, penalty):
        x = design.clip(*np.quantile(design[:start], [0.001, 0.999], axis=0))
        x, mean = (x - x[:start].mean(axis=0)) / x[:start].std(axis=0), rain[:start].mean()
        weights = scipy.linalg.lstsq(
            np.vstack([x[:start], np.sqrt(penalty * start) * np.eye(x.shape[1])]),
            np.r_[rain[:start] - mean, np.zeros(x.shape[1])],
        )[0]
        return np.maximum(x[start:end] @ weights + mean, 0)

    fitting, training = 2622, 3278  # of 4,098 days
    penalty = min(
        10.0 ** np.arange(-4, 2),
        key=lambda p: np.sum((forecast(fitting, training, p) - rain[fitting:training]) ** 2),
    )
    split = split_series(read_daily(path)[0])
    ours = ridge(split.training, split.test, best_ridge_penalty(split))
    np.testing.assert_allclose(ours.rain_mm, forecast(training, None, penalty), atol=1e-3)
