"""Cutting a series into examples, splitting them in time order, and making their features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from rainmap.core.errors import UnreadableFileError
from rainmap.core.text import counted
from rainmap.rain.daily import DIRECTIONS, RAIN, WEATHER, DailySeries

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
class ExampleSets:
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


def split_series(series: DailySeries) -> ExampleSets:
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
    return ExampleSets(training_part, fitting, validation, test, left_out)


def _is_unbroken(values: pd.Series) -> np.ndarray:
    """Say of each example whether the variable is known on all the days before it."""
    return (values.notna().rolling(LAGS).sum().shift() == LAGS).to_numpy()[LAGS:]


_HARMONICS = np.array([1, 2, 3])
_WINSORIZED_SHARE = 0.001  # at each end


class Features(NamedTuple):
    sequence: np.ndarray  # (example, day, channel)
    summary: np.ndarray  # (example, feature): the latest weather, its trends, and the season
    calendar: np.ndarray  # (example, 19): month and weekday, one-hot


class Scaler(nn.Module):
    """Winsorizes and standardizes the last axis. It is a module so as to be saved with weights."""

    low: Tensor
    high: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        for name in ("low", "high", "mean", "spread"):
            self.register_buffer(name, torch.ones(size))

    def fit(self, values: np.ndarray) -> "Scaler":
        rows = values.reshape(-1, values.shape[-1])
        low, high = np.quantile(rows, [_WINSORIZED_SHARE, 1 - _WINSORIZED_SHARE], axis=0)
        rows = rows.clip(low, high)
        spread = np.where(high - low > 1e-6, rows.std(axis=0), 1)
        for buffer, value in zip(self.buffers(), (low, high, rows.mean(0), spread), strict=True):
            buffer.copy_(torch.from_numpy(value))
        return self

    def forward(self, values: np.ndarray) -> Tensor:
        clipped = torch.tensor(values, dtype=torch.float32).clamp(self.low, self.high)
        return (clipped - self.mean) / self.spread


def features_of(examples: Examples) -> Features:
    """Each example's features come from its own history and date, and from nothing else."""
    rain, weather = examples.history[:, :, 0], weather_channels(examples)
    root = np.sqrt(rain)  # so that one storm does not outweigh a wet week
    angle = 2 * np.pi / 365.25 * examples.dates.day_of_year.to_numpy()[:, None] * _HARMONICS
    season = np.stack([np.sin(angle), np.cos(angle)], axis=2)
    latest = weather[:, -1]
    summary = np.column_stack(
        [
            *(rain[:, -1], root[:, -1], root[:, -2], root.mean(axis=1)),
            *(latest, latest - weather[:, -2], latest - weather.mean(axis=1)),
            season.reshape(len(examples), -1),
        ]
    )
    sequence = np.dstack([root, weather, season[:, :1].repeat(rain.shape[1], axis=1)])
    return Features(sequence, summary, calendar_of(examples))


def weather_channels(examples: Examples) -> np.ndarray:
    """The weather, with each direction as a sine and a cosine: 359° is next to 1°."""
    weather = examples.history[:, :, 1:]
    is_direction = np.isin(examples.weather, DIRECTIONS)
    angles = np.radians(weather[:, :, is_direction])
    return np.dstack([weather[:, :, ~is_direction], np.sin(angles), np.cos(angles)])


def calendar_of(examples: Examples) -> np.ndarray:
    return np.hstack([np.eye(12)[examples.dates.month - 1], np.eye(7)[examples.dates.day_of_week]])
