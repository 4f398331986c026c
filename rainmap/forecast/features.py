"""From examples to the numbers that models take."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rainmap.forecast.examples import Examples
from rainmap.rain.daily import DIRECTIONS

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
