"""Cutting a series into examples, and splitting them in time order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from rainmap.core.errors import UnreadableFileError
from rainmap.core.text import counted
from rainmap.rain.daily import RAIN, WEATHER, DailySeries

LAGS = 10
FEWEST_EXAMPLES = 300
_EARLIER_SHARE = 0.8  # of all days for training, and of those for fitting during the search
_KEPT_SHARE = 0.8  # of the days in each part, after the gaps in the weather


@dataclass(frozen=True, eq=False)
class Examples:
    """Target days, each with the days before it. This alone is what a forecast can see."""

    dates: pd.DatetimeIndex
    history: np.ndarray  # (example, day, variable): oldest day first, and rain the first variable
    rain: np.ndarray  # mm on the target day
    weather: tuple[str, ...]  # the other variables

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, which: np.ndarray | slice) -> "Examples":
        return Examples(self.dates[which], self.history[which], self.rain[which], self.weather)

    @property
    def period(self) -> str:
        return f"{self.dates[0]:%Y-%m-%d} to {self.dates[-1]:%Y-%m-%d}"


@dataclass(frozen=True, eq=False)
class Split:
    """`training` is `fitting` followed by `validation`, and `test` comes after both."""

    training: Examples
    fitting: Examples
    validation: Examples
    test: Examples
    left_out: list[str]  # predictors, each with the reason


def examples_of(days: pd.DataFrame, weather: tuple[str, ...]) -> Examples:
    """An example for every day of an unbroken calendar after the first ten, gaps and all."""
    values = days[[RAIN, *weather]].to_numpy(float)
    padded = np.vstack([np.full((LAGS, values.shape[1]), np.nan), values])
    history = sliding_window_view(padded[:-1], LAGS, axis=0).transpose(0, 2, 1)
    return Examples(days.index, history, values[:, 0], weather)[LAGS:]


def split_series(series: DailySeries) -> Split:
    """Keep the examples without a gap. The rain alone decides where the parts meet."""
    usable = series.rain.notna().to_numpy()[LAGS:] & _is_unbroken(series.rain)
    if (count := int(usable.sum())) < FEWEST_EXAMPLES:
        raise UnreadableFileError(
            series.source,
            f"{series.name} has {counted(count, 'day')} with rain known on that day and the "
            f"{LAGS} before. Training needs {FEWEST_EXAMPLES}: give a longer series, with a row "
            "for dry days too.",
        )
    training = int(count * _EARLIER_SHARE)
    part = np.digitize(usable.cumsum() - 1, [int(training * _EARLIER_SHARE), training])
    needed = _KEPT_SHARE * np.bincount(part, usable)

    weather, left_out = [], []
    for code in filter(series.days.__contains__, WEATHER):
        kept = usable & _is_unbroken(series.days[code])
        if (np.bincount(part, kept) >= needed).all():
            usable = kept
            weather.append(code)
        else:
            left_out.append(f"{WEATHER[code].description} (too many gaps)")
    present = {WEATHER[code].kind for code in series.days if code in WEATHER}
    kinds = dict.fromkeys(variable.kind for variable in WEATHER.values())
    left_out += [f"{kind} (absent)" for kind in kinds if kind not in present]

    every = examples_of(series.days, tuple(weather))
    parts = (part < 2, part == 0, part == 1, part == 2)
    training_part, fitting, validation, test = (every[usable & which] for which in parts)
    return Split(training_part, fitting, validation, test, left_out)


def _is_unbroken(values: pd.Series) -> np.ndarray:
    """Say of each example whether the variable is known on all the days before it."""
    return (values.notna().rolling(LAGS).sum().shift() == LAGS).to_numpy()[LAGS:]
