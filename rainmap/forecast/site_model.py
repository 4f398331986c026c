"""A site's chosen model: its file, knowing its series again, and the next day's forecast."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, field_validator
from torch import nn

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.text import listed, option
from rainmap.core.windows import DAY
from rainmap.forecast.examples import LAGS, ExampleSets, examples_of
from rainmap.forecast.model import Forecaster, Hyperparameters
from rainmap.models.model import load_model_file, save_model_file
from rainmap.rain.daily import RAIN, WEATHER, DailySeries
from rainmap.rain.gauges.record import station_key
from rainmap.rain.tables.table import key

_KIND = "daily forecast"
_SAME_PLACE_DEGREES = 0.02
_FEWEST_SHARED_DAYS = 6
_LAST_DAYS = 90
# Differences between two records, as shares of the values' own spread. Unrelated ones give 1.4.
_ROUNDED, _REVISED = 0.1, 0.5

Sample = dict[str, dict[str, float]]  # by variable, then by date


class SiteCard(BaseModel, frozen=True):
    site: str
    lat: float | None
    lon: float | None
    weather: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]  # of the weather in training
    months: list[int]  # of each day that it was trained or tested on, and the day after
    landmarks: Sample  # the first of each month
    last_days: Sample
    settings: Hyperparameters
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
    def __init__(self, card: SiteCard, forecaster: Forecaster) -> None:
        super().__init__()
        self.card, self.forecaster = card, forecaster

    @classmethod
    def of(
        cls,
        series: DailySeries,
        split: ExampleSets,
        forecaster: Forecaster,
        settings: Hyperparameters,
        test_rmse: dict[str, float],
    ) -> Self:
        training, days = split.training, series.days
        dates = training.dates.union(split.test.dates)
        seen = training.history[:, :, 1:]
        ranges = zip(seen.min(axis=(0, 1)), seen.max(axis=(0, 1)), strict=True)
        card = SiteCard(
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
            card = SiteCard.model_validate(fields)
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


MODEL_FILES = "[!.]*.forecast.safetensors"


def save_models(folder: Path, models: Sequence[SiteModel]) -> None:
    paths: list[Path] = []
    for model in models:
        stem = key(model.card.site)[:50] or "site"
        while (path := folder / f"{stem}.forecast.safetensors") in paths:
            stem += f"-{len(paths)}"
        model.save(path)
        paths.append(path)


def load_models(folder: Path) -> list[SiteModel]:
    """`folder` may also be one model's file."""
    if not (paths := [folder] if folder.is_file() else sorted(folder.glob(MODEL_FILES))):
        raise RainmapError(
            f"{folder} holds no forecast model. Give the folder that `rainmap forecast train` "
            "wrote, then the series."
        )
    return [SiteModel.load(path) for path in paths]


def model_named(models: Sequence[SiteModel], site: str) -> SiteModel:
    for model in models:
        if station_key(model.card.site) == station_key(site):
            return model
    raise RainmapError(
        f"There is no model for {site!r}. Give {option('site')} one of: {_sites(models)}."
    )


def model_for(models: Sequence[SiteModel], series: DailySeries, *, alone: bool) -> SiteModel:
    """The model of the series' own site, whatever its file is called now.

    A series that is `alone` in its file gets the only model there is, unless it is shown to be
    from somewhere else.
    """
    named = [m for m in models if station_key(m.card.site) == station_key(series.name)]
    if named and named[0].card.fits(series, revised=True) is not False:
        return named[0]
    evidence = [model.card.fits(series) for model in models]
    if evidence.count(True) == 1:
        return models[evidence.index(True)]
    if alone and evidence == [None]:
        return models[0]
    if any(evidence):
        problem = "matches several trained sites"
    elif None in evidence and not named:
        problem = "has no name, position or past days that tell which trained site it is"
    else:
        problem = "does not match a trained site in its position or its past days"
    raise UnreadableFileError(
        series.source,
        f"{series.name} {problem}. Train on it, or give {option('site')} one of: {_sites(models)}.",
    )


def outlook(model: SiteModel, series: DailySeries, today: dt.date) -> dict[str, Any]:
    """One row of `forecast_predict`'s result."""
    card = model.card
    recent = _recent_days(card, series)
    date = recent.index[-1] + DAY
    if date.month not in card.months:
        raise UnreadableFileError(
            series.source,
            f"the next day is in {date:%B}, and {card.site}'s model was neither trained nor "
            "tested in that month. Train on a series that includes it.",
        )
    example = examples_of(recent.reindex([*recent.index, date]), card.weather)
    forecasts = model.forecaster.forecast(example)
    return {
        "site": card.site,
        "date": date,
        "rain_mm": forecasts.rain_mm.item(),
        "probability": forecasts.probability.item(),
        "stale": date.date() < today,
        "days_old": max((today - date.date()).days, 0),
        "model": card.settings.architecture,
        "simulated": card.simulated or series.simulated,
    }


def _recent_days(card: SiteCard, series: DailySeries) -> pd.DataFrame:
    """The last day with everything that the model takes, and the nine before it."""

    def refusal(problem: str) -> UnreadableFileError:
        return UnreadableFileError(series.source, f"{series.name} {problem}")

    if absent := [_describe(code) for code in card.weather if code not in series.days]:
        raise refusal(
            f"lacks {listed(absent, 12)}, which the model was trained with. Add what is "
            "missing, or train on this series."
        )
    days = series.days[[RAIN, *card.weather]]
    if (complete := days.dropna()).empty:
        raise refusal(f"has no complete day. A forecast needs {LAGS} in a row.")
    recent = days.reindex(pd.date_range(end=complete.index[-1], periods=LAGS))
    if len(gaps := recent.index[recent.isna().any(axis=1)]):
        raise refusal(
            f"is incomplete on {listed(gaps.strftime('%Y-%m-%d'))}. A forecast needs the {LAGS} "
            f"days up to the last complete one, {recent.index[-1]:%Y-%m-%d}. Fill them in."
        )
    for code, (low, high) in card.ranges.items():
        usual, width = recent[code].median(), high - low
        if width and not low - width <= usual <= high + width:
            raise refusal(
                f"has {_describe(code)} of about {usual:g}, but the model was trained on "
                f"{low:g} to {high:g}. Check the units and the site."
            )
    return recent


def _describe(code: str) -> str:
    return f"{WEATHER[code].description} ({code})"


def _sites(models: Sequence[SiteModel]) -> str:
    return listed((model.card.site for model in models), 10)
