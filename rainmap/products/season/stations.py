"""Station series as daily rain: gauges, NASA POWER, or a daily table from `extract`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.rain import Places, is_rain
from rainmap.core.text import counted, listed, option
from rainmap.core.windows import (
    DAY,
    HOUR,
    DayStart,
    Period,
    Windows,
    check_day_start,
    days_touching,
    split_windows,
)
from rainmap.maps.aggregate import Observed
from rainmap.products.season.analysis import DailyRain
from rainmap.rain.gauges.form import GaugeForm
from rainmap.rain.gauges.layout import Sheet
from rainmap.rain.gauges.reader import read_record
from rainmap.rain.gauges.record import Gauges, station_key
from rainmap.rain.gauges.timing import is_from_maps
from rainmap.rain.tables.reader import TableLike
from rainmap.rain.tables.table import Table, tidy

_PARTS_OF_A_DAY = (HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR)


@dataclass(frozen=True, eq=False)
class StationRain:
    source: DailyRain
    names: np.ndarray
    day_starts: pd.TimedeltaIndex  # after midnight UTC, at each station
    unreadable: list[str]


def read_stations(
    series: TableLike | xr.Dataset,
    form: GaugeForm,
    period: Period,
    day_start: DayStart | None,
    rain_day_mm: float,
) -> StationRain:
    """A day that is already a total keeps its hours. Finer readings are added up."""
    if isinstance(series, xr.Dataset | pd.DataFrame):
        label = f"the {type(series).__name__}"
    else:
        label = tidy(Path(series).name)
    offset = check_day_start(day_start or 0)
    rain = _side_by_side(series, form, offset)
    if day_start is not None and (other := rain.day_starts != offset).any():
        raise UsageError(
            f"{label} has daily totals for {listed(rain.names[other])}, which cannot be cut into "
            f"days that start at hour {offset / HOUR:g}. Leave out {option('day_start')}."
        )
    wanted = period.holds(rain.dates + rain.day_starts[0])
    if not (held := np.flatnonzero(wanted & (rain.valid == 1).any(axis=1))).size:
        within = "" if period == Period() else f" in the period {period}"
        raise RainmapError(f"{label} has no complete day{within}. Give a record that has some.")
    kept = slice(held[0], held[-1] + 1)  # POWER ends with days that are not yet computed
    valid, mm = rain.valid[kept].astype(np.float32), np.nan_to_num(rain.mm[kept])

    def read() -> Iterator[Observed]:
        return map(Observed, valid, is_rain(mm, rain_day_mm) == 1, mm)

    source = DailyRain(
        title=rain.names[0] if len(rain.names) == 1 else counted(len(rain.names), "station"),
        origin=f"the maps behind {label}" if rain.validated is not None else label,
        starts=rain.dates[kept],
        whole_days=slice(0, len(mm)),
        read=read,
        lat=rain.lat,
        validated=rain.validated,
        simulated=rain.simulated,
        facts={"Series": label, "Rain day": f"A day with {rain_day_mm:g} mm or more."},
    )
    return StationRain(source, rain.names, rain.day_starts, list(rain.unreadable))


@dataclass(frozen=True, eq=False)
class _SideBySide:
    dates: pd.DatetimeIndex
    names: np.ndarray
    lat: np.ndarray
    day_starts: pd.TimedeltaIndex
    mm: np.ndarray  # (day, station): what was seen
    valid: np.ndarray
    simulated: bool
    validated: np.ndarray | None  # (month from 0, station), for estimates from maps
    unreadable: tuple[str, ...]


def _validated(sheets: list[Sheet], names: np.ndarray, *, alone: bool) -> np.ndarray | None:
    """Of a table from `extract`, whose estimates must not pass for a gauge's readings."""
    for sheet in sheets:
        if sheet.rows and is_from_maps(sheet.rows.table):
            if len(sheets) > 1 or not alone:
                raise RainmapError(
                    f"{sheet.source} is a table from `rainmap extract`, not a gauge record. "
                    "Give it alone, or move it away from the gauge files."
                )
            table, station, start = sheet.rows
            validated, failing = np.ones((12, len(sheet.names)), bool), ~_says_validated(table)
            validated[pd.DatetimeIndex(start).month[failing] - 1, station[failing]] = False
            keys = [station_key(name) for name in sheet.names]
            return validated[:, [keys.index(station_key(name)) for name in names]]
    return None


def _says_validated(table: Table) -> np.ndarray:
    if (column := table.find("amounts_validated")) is None:
        return np.zeros(len(table), bool)
    return table.test(column, lambda text: text.lower() in ("true", "vrai", "yes", "1"))


def _side_by_side(
    series: TableLike | xr.Dataset, form: GaugeForm, day_start: pd.Timedelta
) -> _SideBySide:
    gauges, sheets = read_record(series, None, form, None, "dated")
    stations = gauges.stations
    if all(sheet.keeps_dates for sheet in sheets):  # such tables keep their order too
        order = pd.Index([station_key(name) for sheet in sheets for name in sheet.names]).unique()
        stations = stations[pd.Index(map(station_key, stations.names)).get_indexer(order)]
    dates = days_touching(gauges.period.padded(DAY)).starts
    # A station with no reading has no hour of its own.
    is_all_daily = gauges.readings.is_daily.all() and gauges.daily
    usual = next(iter(gauges.daily.values())) if is_all_daily else day_start
    day_starts = pd.to_timedelta([gauges.daily.get(name, usual) for name in stations.names])
    mm, valid = np.zeros((2, len(dates), len(stations)))
    for number, offset in enumerate(day_starts):
        days, station = Windows(dates + offset, DAY), stations[number : number + 1]
        mm[:, number], valid[:, number] = _seen(gauges, days, station)
    is_path = not isinstance(series, pd.DataFrame | xr.Dataset)
    return _SideBySide(
        dates,
        stations.names,
        stations.lat,
        day_starts,
        mm,
        valid,
        gauges.simulated,
        _validated(
            sheets, stations.names, alone=not is_path or Path(str(series)).expanduser().is_file()
        ),
        tuple(gauges.unreadable),
    )


def _seen(gauges: Gauges, days: Windows, station: Places) -> tuple[np.ndarray, np.ndarray]:
    """Each day's rain and valid share. A day with a gap keeps the hours that it has."""
    mm = gauges.shared_depth_at(days, station)[:, 0]
    valid = np.isfinite(mm).astype(float)
    for length in () if station.names[0] in gauges.daily else _PARTS_OF_A_DAY:
        if (broken := np.flatnonzero(valid == 0)).size:
            parts = gauges.depth_at(split_windows(days[broken], length), station)
            parts = parts.reshape(len(broken), -1)
            mm[broken], valid[broken] = np.nansum(parts, axis=1), np.isfinite(parts).mean(axis=1)
    return mm, valid
