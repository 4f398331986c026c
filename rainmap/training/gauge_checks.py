"""Gauges beside the imagery: their whole days, and signs of a clog or of a wrong clock."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rainmap.core.rain import Places, RainSource, is_rain
from rainmap.core.text import listed
from rainmap.core.windows import DAY, HOUR, Windows
from rainmap.training.labels import Labels, day_of
from rainmap.training.samples import Samples

_STORM_K = 215.0  # a top this cold for an hour nearly always belongs to a storm
_CLOGGED_STORM_DAYS = 8
_DRY_MM = 0.1
_COLD_K = 235.0
_LAG_HOURS = np.arange(-12, 13)
_FEWEST_RAINY_FOR_LAG = 20
_BETTER_BY = 0.1  # in correlation; rain leads its anvil a little even at a good gauge
_CLEAR_AGREEMENT = 0.3


class GaugeDays(NamedTuple):
    rows: np.ndarray
    day_mm: np.ndarray  # for each row, the reading of the day that holds it
    readings: np.ndarray  # each of those once


def gauge_days(samples: Samples, rows: np.ndarray, gauges: Labels) -> GaugeDays:
    """The readings of daily gauges, on days that have imagery for every window."""
    found = [GaugeDays(rows[:0], np.empty(0), np.empty(0))]
    for place, own in samples.by_place(rows):
        station = samples.places[np.array([place])]
        if (hour := gauges.day_starts.get(station.names[0])) is None:
            continue
        starts = pd.DatetimeIndex(samples.start[own])
        day, dates = pd.factorize(day_of(starts, hour, samples.window))
        mm, day_before = (
            gauges.source.depth_at(Windows(dates + hour - back * DAY, DAY), station)[:, 0]
            for back in (0, 1)
        )
        # After a gap only dry readings are trusted, and keeping those alone would dry the model.
        whole = ~np.isnan(mm + day_before) & (np.bincount(day) == DAY // samples.window)
        kept = whole[day]
        found.append(GaugeDays(own[kept], mm[day[kept]], mm[whole]))
    return GaugeDays(*map(np.concatenate, zip(*found, strict=True)))


def check_gauges(samples: Samples, gauges: Labels, rows: np.ndarray) -> list[str]:
    """A sentence for each doubt. `rows` are those of the gauges, in order of time."""
    mm, days = samples.mm.copy(), gauge_days(samples, rows, gauges)
    mm[days.rows] = days.day_mm
    doubts = []
    for place, own in samples.by_place(rows[~np.isnan(mm[rows])]):
        station = samples.places[np.array([place])]
        doubts += _clogged(samples, own, mm[own] < _DRY_MM, station)
        if station.names[0] not in gauges.day_starts:
            doubts += _shifted(samples, own, station, gauges.source)
    return doubts


def _clogged(samples: Samples, rows: np.ndarray, dry: np.ndarray, station: Places) -> list[str]:
    stormy = (samples.kelvin[rows] < _STORM_K).mean(axis=1) * (samples.window / HOUR) >= 1
    if np.count_nonzero(stormy & dry) < _CLOGGED_STORM_DAYS:
        return []
    run = np.cumsum(~dry)
    days = pd.Series(samples.start[rows].astype("M8[D]"))[stormy & dry].groupby(run[stormy & dry])
    spells = [
        f"from {storms.min():%Y-%m-%d} to {storms.max():%Y-%m-%d} ({storms.nunique()} stormy days)"
        for _, storms in days
        if storms.nunique() >= _CLOGGED_STORM_DAYS
    ]
    doubt = f"{station.names[0]} looks clogged: no rain under deep cloud {listed(spells)}."
    return [doubt] if spells else []


def _shifted(samples: Samples, rows: np.ndarray, station: Places, gauges: RainSource) -> list[str]:
    cold = pd.Series((samples.kelvin[rows] < _COLD_K).mean(axis=1))
    if samples.rain[rows].sum() < _FEWEST_RAINY_FOR_LAG or not cold.std():
        return []
    starts = pd.DatetimeIndex(samples.start[rows])
    rain = pd.DataFrame(
        {
            lag: is_rain(
                gauges.depth_at(Windows(starts + lag * HOUR, samples.window), station)[:, 0]
            )
            for lag in _LAG_HOURS
        }
    )
    agreement = rain.loc[:, rain.std() > 0].corrwith(cold).dropna()
    if 0 not in agreement:
        return []
    lag = agreement.idxmax()
    if agreement[lag] < max(agreement[0] + _BETTER_BY, _CLEAR_AGREEMENT):
        return []
    return [
        f"{station.names[0]} looks shifted in time: its rain comes {abs(lag)} h "
        f"{'after' if lag > 0 else 'before'} the cold cloud (correlation {agreement[lag]:.2f} at "
        f"that lag, {agreement[0]:.2f} as stamped). Check its time zone."
    ]
