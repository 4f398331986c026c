"""A site's chosen model as a file, with what is needed to know that site's series again."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, field_validator
from torch import nn

from rainmap.core.windows import DAY
from rainmap.forecast.examples import Split
from rainmap.forecast.model import Forecaster, Settings
from rainmap.models.model import load_model_file, save_model_file
from rainmap.rain.daily import WEATHER, DailySeries

_KIND = "daily forecast"
_SAME_PLACE_DEGREES = 0.02
_FEWEST_SHARED_DAYS = 6
_LAST_DAYS = 90
# Differences between two records, as shares of the values' own spread. Unrelated ones give 1.4.
_ROUNDED, _REVISED = 0.1, 0.5

Sample = dict[str, dict[str, float]]  # by variable, then by date


class Card(BaseModel, frozen=True):
    site: str
    lat: float | None
    lon: float | None
    weather: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]  # of the weather in training
    months: list[int]  # of each day that it was trained or tested on, and the day after
    landmarks: Sample  # the first of each month
    last_days: Sample
    settings: Settings
    networks: int = Field(ge=0, le=100)
    training: str
    test_rmse: dict[str, float]  # of this model and the baselines
    simulated: bool

    @field_validator("weather")
    @classmethod
    def _known(cls, weather: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(weather) - set(WEATHER):
            raise ValueError(f"unknown predictors {sorted(unknown)}")
        return weather

    def fits(self, series: DailySeries, *, revised: bool = False) -> bool | None:
        """Whether the series is this site's, by position or by shared days. None if unknown.

        The days may have been rounded and, if `revised`, corrected.
        """
        here, there = np.array([[self.lat, self.lon], [series.lat, series.lon]], float)
        if not np.isnan(apart := np.abs(here - there).max()):
            return bool(apart <= _SAME_PLACE_DEGREES)
        if not np.isnan(difference := _difference(self.landmarks, series)):
            return difference <= (_REVISED if revised else _ROUNDED)
        # Sources and users both correct the latest days, so these never speak against a series.
        return True if _difference(self.last_days, series) <= _ROUNDED else None


class SiteModel(nn.Module):
    def __init__(self, card: Card, forecaster: Forecaster) -> None:
        super().__init__()
        self.card, self.forecaster = card, forecaster

    @classmethod
    def of(
        cls,
        series: DailySeries,
        split: Split,
        forecaster: Forecaster,
        settings: Settings,
        test_rmse: dict[str, float],
    ) -> Self:
        training, days = split.training, series.days
        dates = training.dates.union(split.test.dates)
        seen = training.history[:, :, 1:]
        ranges = zip(seen.min(axis=(0, 1)), seen.max(axis=(0, 1)), strict=True)
        card = Card(
            site=series.name,
            lat=series.lat,
            lon=series.lon,
            weather=training.weather,
            ranges=dict(zip(training.weather, ranges, strict=True)),
            months=sorted({*dates.month, *(dates + DAY).month}),
            landmarks=_sample(days[days.index.is_month_start]),
            last_days=_sample(days.dropna(how="all").tail(_LAST_DAYS)),
            settings=settings,
            networks=len(forecaster.networks),
            training=training.period,
            test_rmse=test_rmse,
            simulated=series.simulated,
        )
        return cls(card, forecaster)

    def save(self, path: Path) -> None:
        save_model_file(path, _KIND, self.card.model_dump(mode="json"), self)

    @classmethod
    def load(cls, path: Path) -> "SiteModel":
        def build(fields: dict[str, Any]) -> "SiteModel":
            card = Card.model_validate(fields)
            start = Forecaster(card.weather)
            networks = [start.new_network(card.settings) for _ in range(card.networks)]
            return cls(card, start.with_networks(networks))

        return load_model_file(path, _KIND, build)


def _sample(days: pd.DataFrame) -> Sample:
    """Zeros are left out, because every site has them."""
    days = days.replace(0, np.nan).set_axis(days.index.strftime("%Y-%m-%d"))
    return {name: values.dropna().to_dict() for name, values in days.items()}


def _difference(sample: Sample, series: DailySeries) -> float:
    """How far the series typically is from the sample, or NaN if they share too few days."""
    known = pd.DataFrame(sample, dtype=float)
    known.index = pd.DatetimeIndex(known.index)
    differences = (series.days.replace(0, np.nan).reindex_like(known) - known).abs()
    spread = (known - known.median()).abs().median().clip(lower=1e-3)
    telling = differences.count() >= _FEWEST_SHARED_DAYS
    return float((differences.median() / spread)[telling].median())
