"""Permutation importance: how much worse a model does when one input is shuffled among days."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from rainmap.core.text import counted
from rainmap.forecast.examples import LAGS, Examples
from rainmap.forecast.model import Forecaster
from rainmap.forecast.scores import rmse
from rainmap.rain.daily import WEATHER

_SHUFFLES = 5


def permutation_importance(model: Forecaster, examples: Examples, seed: int) -> pd.DataFrame:
    """Give the `mean` and `std` of the rise in RMSE, in mm, with the largest first.

    Inputs are shuffled before features are made of them, so none gets through by another route.
    """
    shufflers: dict[str, Callable[[Examples, np.ndarray], Examples]] = {
        f"rain {counted(lag, 'day')} before": partial(_shuffle_history, day=-lag, variable=0)
        for lag in range(1, LAGS + 1)
    }
    for variable, code in enumerate(examples.weather, 1):
        shuffle = partial(_shuffle_history, day=slice(None), variable=variable)
        shufflers[WEATHER[code].description] = shuffle
    shufflers |= {"month": _shuffle_season, "weekday": _shuffle_weekday}

    def error(some: Examples) -> float:
        return rmse(model.forecast(some).rain_mm, examples.rain)

    random = np.random.default_rng(seed)
    orders = [random.permutation(len(examples)) for _ in range(_SHUFFLES)]
    errors = pd.DataFrame(
        {
            name: [error(each(examples, order)) for order in orders]
            for name, each in shufflers.items()
        }
    )
    return (errors - error(examples)).agg(["mean", "std"]).T.sort_values("mean", ascending=False)


def _shuffle_history(
    examples: Examples, order: np.ndarray, *, day: int | slice, variable: int
) -> Examples:
    history = examples.history.copy()
    history[:, day, variable] = examples.history[order, day, variable]
    return replace(examples, history=history)


def _shuffle_season(examples: Examples, order: np.ndarray) -> Examples:
    return replace(examples, dates=_nearest(examples.dates[order], examples.dates.day_of_week))


def _shuffle_weekday(examples: Examples, order: np.ndarray) -> Examples:
    return replace(examples, dates=_nearest(examples.dates, examples.dates.day_of_week[order]))


def _nearest(dates: pd.DatetimeIndex, weekdays: pd.Index) -> pd.DatetimeIndex:
    """The dates within three days of these that fall on the given weekdays."""
    shift = (weekdays.to_numpy() - dates.day_of_week.to_numpy() + 3) % 7 - 3
    return dates + pd.to_timedelta(shift, unit="D")
