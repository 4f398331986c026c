"""Station series as daily rain: gauges, NASA POWER, or a daily table from `extract`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, UnreadableFileError, UsageError
from rainmap.core.files import find_files
from rainmap.core.rain import is_rain
from rainmap.core.text import counted, listed, option
from rainmap.core.windows import (
    DAY,
    HOUR,
    Period,
    Windows,
    check_day_start,
    days_touching,
    split_windows,
)
from rainmap.maps.aggregate import Observed
from rainmap.products.extract import COLUMNS
from rainmap.products.season.analysis import DailyRain
from rainmap.rain.daily import DailySeries, read_daily
from rainmap.rain.gauges.form import GaugeForm
from rainmap.rain.gauges.reader import read_gauges
from rainmap.rain.gauges.record import Gauges, station_key
from rainmap.rain.tables.dates import AmbiguousDatesError, find_times, parse_times
from rainmap.rain.tables.reader import TABLE_SUFFIXES, TableLike, read_tables
from rainmap.rain.tables.table import Table, tidy, words
from rainmap.rain.tables.vocabulary import RAIN as RAIN_WORDS
from rainmap.rain.tables.vocabulary import STATION as STATION_COLUMNS
from rainmap.rain.tables.vocabulary import TIME_WORDS

logger = logging.getLogger(__name__)

_PLAIN_FORM = ("station", "time", "rain_mm")
_PARTS_OF_A_DAY = (HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR)
_HEADER_BYTES = 8000  # POWER's header block has a line for each of up to 20 variables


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
    day_start: int | None,
    rain_day_mm: float,
) -> StationRain:
    """A day that is already a total keeps its hours. Finer readings are added up."""
    if isinstance(series, xr.Dataset):
        label, rain = "the Dataset", _from_gauges(series, form, day_start or 0)
    else:
        label = "the DataFrame" if isinstance(series, pd.DataFrame) else tidy(Path(series).name)
        rain = _from_tables(series, label, form, day_start or 0)
    if day_start is not None and (other := rain.day_starts != day_start * HOUR).any():
        raise UsageError(
            f"{label} has daily totals for {listed(rain.names[other])}, which cannot be cut into "
            f"days that start at hour {day_start}. Leave out {option('day_start')}."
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
        origin=f"the maps behind {label}" if rain.unvalidated_months else label,
        starts=rain.dates[kept],
        whole_days=slice(0, len(mm)),
        read=read,
        lat=rain.lat,
        unvalidated_months=rain.unvalidated_months,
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
    unvalidated_months: frozenset[int] = frozenset()
    unreadable: tuple[str, ...] = ()


def _from_tables(series: TableLike, label: str, form: GaugeForm, day_start: int) -> _SideBySide:
    table = _daily_table(series, form)
    if table is not None and all(map(table.find, _PLAIN_FORM)) and not table.find("valid_fraction"):
        if form.stamp is None:
            other = option("gauge_form.stamp", "start")
            logger.info("%s: each `time` ends its day. If it starts it, add %s.", label, other)
        table, form = None, replace(form, reading_hour=0, dated=form.stamp or "end")
    if table is not None:
        return _from_days(series, table, form)
    if files := _power_files(series):
        return _from_power(files, form)
    return _from_gauges(series, form, day_start)


def _daily_table(series: TableLike, form: GaugeForm) -> Table | None:
    """The table, if it is one of dated totals. Anything else is for the gauge reader."""
    if not isinstance(series, pd.DataFrame):
        path = Path(series).expanduser()
        if not path.is_file() or path.suffix.lower() not in TABLE_SUFFIXES:
            _refuse_extracts(path)
            return None
    table, *other_sheets = read_tables(series, {*TIME_WORDS, "start"})
    if table.find("valid_fraction"):
        return table
    if other_sheets or form.reading_hour is not None or form.dated or form.counter:
        return None
    has_rain = any(RAIN_WORDS.intersection(words(column)) for column in table.columns)
    if len(form.column) > 1 or not (
        has_rain or form.column or table.find(*STATION_COLUMNS, "prectot")
    ):
        return None  # a column for each station
    try:
        found = find_times(table, form.date_order, table.find(form.time_column or ""))
    except AmbiguousDatesError:  # only the time of day matters here
        timed = any(table.test(column, lambda text: ":" in text).all() for column in table.columns)
        return None if timed else table
    if found is None or found.times.in_utc.any():
        return None
    return table if (found.times.stamps == found.times.stamps.astype("M8[D]")).all() else None


def _refuse_extracts(folder: Path) -> None:
    """Read as gauges, estimates from maps would escape the check on their amounts."""
    for name in find_files(folder):
        if name.lower().endswith(".csv"):
            with Path(name).open("rb") as file:
                if b"amounts_validated" in file.readline(1000):
                    raise RainmapError(
                        f"{name} is a table from `rainmap extract`, not a gauge record. "
                        "Give it alone, or move it away from the gauge files."
                    )


def _from_days(series: TableLike, table: Table, form: GaugeForm) -> _SideBySide:
    sites = read_daily(_told_apart(table) if table.find("amounts_validated") else series, form)
    day_start, unvalidated = pd.Timedelta(0), frozenset[int]()
    if column := table.find("start"):
        starts = pd.DatetimeIndex(parse_times(table, column, form.date_order).stamps)
        day_start = starts[0] - starts[0].floor(DAY)
        if any(site.from_maps for site in sites):
            unvalidated = frozenset(starts.month[~_says_validated(table)])
    return replace(_side_by_side(sites, day_start), unvalidated_months=unvalidated)


def _told_apart(table: Table) -> pd.DataFrame:
    """A table from `extract`, without the user's columns. A shared name gains a number."""
    ours = [column for column, its_key in table.keys.items() if its_key in COLUMNS]
    rows = table.cells[ours].astype(object).set_axis([table.keys[c] for c in ours], axis=1)
    if {"name", "start"} <= set(rows):
        keys = rows["name"].map(station_key)
        shared = keys.isin(keys[pd.concat([keys, rows["start"]], axis=1).duplicated()])
        numbers = rows.groupby("start").cumcount() + 1
        rows.loc[shared, "name"] += " #" + numbers[shared].astype(str)
    return rows


def _power_files(series: TableLike) -> list[str]:
    """The CSV files of a folder or glob of NASA POWER, such as `download power` writes."""
    if isinstance(series, pd.DataFrame):
        return []
    files = [name for name in find_files(series) if name.lower().endswith(TABLE_SUFFIXES)]
    return files if all(b"PRECTOT" in _first_bytes(name) for name in files) else []


def _first_bytes(name: str) -> bytes:
    with Path(name).open("rb") as file:
        return file.read(_HEADER_BYTES)


def _from_power(files: list[str], form: GaugeForm) -> _SideBySide:
    sites: dict[str, DailySeries] = {}
    unreadable = []
    for name in files:
        try:
            found = read_daily(name, form)
        except UnreadableFileError as problem:
            unreadable.append(str(problem))
            continue
        for site in found:
            if (namesake := sites.setdefault(site.name, site)) is not site:
                raise RainmapError(
                    f"{namesake.source} and {site.source} both hold a site called {site.name}. "
                    "Join them into one table, or give them different names."
                )
    if not sites:
        raise RainmapError(unreadable[0])
    return replace(_side_by_side([*sites.values()], pd.Timedelta(0)), unreadable=tuple(unreadable))


def _side_by_side(sites: list[DailySeries], day_start: pd.Timedelta) -> _SideBySide:
    mm = pd.concat([site.rain for site in sites], axis=1, sort=True).asfreq("D")
    return _SideBySide(
        pd.DatetimeIndex(mm.index),
        np.array([site.name for site in sites], object),
        np.array([site.lat for site in sites], float),
        pd.TimedeltaIndex([day_start] * len(sites)),
        mm.to_numpy(),
        mm.notna().to_numpy(),
        any(site.simulated for site in sites),
    )


def _says_validated(table: Table) -> np.ndarray:
    if (column := table.find("amounts_validated")) is None:
        return np.zeros(len(table), bool)
    return table.test(column, lambda text: text.lower() in ("true", "vrai", "yes", "1"))


def _from_gauges(series: TableLike | xr.Dataset, form: GaugeForm, day_start: int) -> _SideBySide:
    check_day_start(day_start, HOUR)
    gauges = read_gauges(series, form=form)
    dates = days_touching(gauges.period.padded(DAY)).starts
    names = gauges.stations.names
    day_starts = pd.to_timedelta([gauges.daily.get(name, day_start * HOUR) for name in names])
    mm, valid = np.zeros((2, len(dates), len(names)))
    for number, offset in enumerate(day_starts):
        mm[:, number], valid[:, number] = _seen(gauges, Windows(dates + offset, DAY), number)
    return _SideBySide(
        dates,
        names,
        gauges.stations.lat,
        day_starts,
        mm,
        valid,
        gauges.simulated,
        unreadable=tuple(gauges.unreadable),
    )


def _seen(gauges: Gauges, days: Windows, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Each day's rain and valid share. A day with a gap keeps the hours that it has."""
    station = gauges.stations[number : number + 1]
    mm = gauges.depth_at(days, station)[:, 0]
    valid = np.isfinite(mm).astype(float)
    for length in _PARTS_OF_A_DAY:
        if (broken := np.flatnonzero(valid == 0)).size:
            parts = gauges.depth_at(split_windows(days[broken], length), station)
            parts = parts.reshape(len(broken), -1)
            mm[broken], valid[broken] = np.nansum(parts, axis=1), np.isfinite(parts).mean(axis=1)
    return mm, valid
