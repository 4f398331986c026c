"""The forecast for the day after a series ends."""

import datetime as dt
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.text import listed
from rainmap.core.windows import DAY
from rainmap.forecast.examples import LAGS, examples_of
from rainmap.forecast.site_model import Card, SiteModel
from rainmap.rain.daily import RAIN, WEATHER, DailySeries
from rainmap.rain.gauges.record import station_key


def model_named(models: Sequence[SiteModel], site: str) -> SiteModel:
    for model in models:
        if station_key(model.card.site) == station_key(site):
            return model
    raise RainmapError(f"There is no model for {site!r}. Give --site one of: {_sites(models)}.")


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
        f"{series.name} {problem}. Train on it, or give --site one of: {_sites(models)}.",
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


def _recent_days(card: Card, series: DailySeries) -> pd.DataFrame:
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
