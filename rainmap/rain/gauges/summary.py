"""Gaps and rain events by station and year."""

import numpy as np
import pandas as pd

from rainmap.core.rain import is_rain
from rainmap.core.windows import DEFAULT_WINDOW
from rainmap.rain.gauges.readings import HOUR_S, Readings


def whole_windows(seen: Readings, length: int) -> Readings:
    """Total sorted readings over each window of `length` seconds that they fill exactly."""
    inside = seen[seen.start // length == (seen.end - 1) // length]
    windows = _merge(inside, ~inside.follows_on() | (inside.start % length == 0))
    return windows[windows.end - windows.start == length]


def unbroken_runs(seen: Readings) -> Readings:
    return _merge(seen, ~seen.follows_on())


def station_table(names: np.ndarray, seen: Readings, span: tuple[int, int]) -> pd.DataFrame:
    """See `Gauges.station_table`. `seen` holds no missing depth."""
    years = np.arange(int(_year(span[0])), int(_year(span[1] - 1)) + 1)
    new_years = (np.r_[years, years[-1] + 1] - 1970).astype("M8[Y]").astype("M8[s]").astype(int)
    edges = np.clip(new_years // HOUR_S, _hour_up(span[0]), span[1] // HOUR_S)
    shape = len(names), len(years)

    def count(items: Readings, weights: np.ndarray | None = None) -> np.ndarray:
        cells = np.ravel_multi_index((items.station, _year(items.start) - years[0]), shape)
        return np.bincount(cells, weights, len(names) * len(years))

    runs = unbroken_runs(seen)
    observed = np.zeros(shape)
    for year in range(len(years)):
        first, end = (
            np.clip(hours, edges[year], edges[year + 1])
            for hours in (_hour_up(runs.start), runs.end // HOUR_S)
        )
        observed[:, year] = np.bincount(runs.station, (end - first).clip(0), len(names))
    hours = np.broadcast_to(np.diff(edges), shape).ravel()
    windows = whole_windows(seen, int(DEFAULT_WINDOW.total_seconds()))
    events = pd.Series(count(_events(seen)), dtype="Int64")
    table = pd.DataFrame(
        {
            "station": np.repeat(names, len(years)),
            "year": np.tile(years, len(names)),
            "gap_percent": (100 - 100 * observed.ravel() / hours.clip(1)).round(2),
            "rain_events": events.mask(count(seen[seen.is_daily]) > 0),
            "rain_mm": np.where(count(seen) > 0, count(seen, seen.mm).round(2), np.nan),
            "windows": count(windows),
            "rainy_windows": count(windows[is_rain(windows.mm) == 1]),
        }
    )
    return table[hours > 0].reset_index(drop=True)


def _events(seen: Readings) -> Readings:
    wet = seen[seen.mm > 0]
    begins = np.diff(wet.station, prepend=-1) != 0
    begins[1:] |= wet.start[1:] // HOUR_S > _hour_up(wet.end[:-1])
    spells = _merge(wet, begins)
    return spells[is_rain(spells.mm) == 1]


def _merge(readings: Readings, begins: np.ndarray) -> Readings:
    """Join each reading that `begins` marks with those that follow it."""
    firsts, lasts = np.flatnonzero(begins), np.flatnonzero(np.roll(begins, -1))
    totals = np.add.reduceat(readings.mm, firsts)
    return Readings(readings.station[firsts], readings.start[firsts], readings.end[lasts], totals)


def _hour_up(seconds: np.ndarray | int) -> np.ndarray:
    return -(-np.asarray(seconds) // HOUR_S)


def _year(seconds: np.ndarray | int) -> np.ndarray:
    return np.asarray(seconds).astype("M8[s]").astype("M8[Y]").astype(int) + 1970
