"""When each row's rain fell: from its stamp, its zone and the hour at which gauges are read."""

import datetime as dt
import logging
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.windows import format_duration
from rainmap.rain.gauges.form import GaugeForm, form_option
from rainmap.rain.gauges.record import DAY_S, HOUR_S
from rainmap.rain.tables.dates import (
    TimeColumns,
    Times,
    parse_offset,
)
from rainmap.rain.tables.table import Table

logger = logging.getLogger(__name__)

# What to make of a daily total whose hours the options do not give. "asked": stop and ask.
# "dated": a bare date is its day, but one of the plain form ends it. "written": any stamp's date.
Days = Literal["asked", "dated", "written"]

ZONE_COLUMNS = ("timezone", "time_zone", "tz", "utc_offset")
_ZONE_IN_TITLE = re.compile(r"\b(times|stamps|zone|timezone)\b\D*\b(utc|gmt) ?[-+] ?0?[1-9]", re.I)
_INMET_RAIN = "precipitacao_total_horario_mm"  # of the hour before the stamp


class HourNotGivenError(RainmapError):
    """Daily totals have dates, and nothing says when their days begin."""


class Timing(NamedTuple):
    start: np.ndarray
    end: np.ndarray
    stamp: str
    is_manual: np.ndarray
    keeps_dates: bool  # no hour is known, and none is needed
    open: Mapping[str, object]  # the options that the table leaves open


def read_timing(
    table: Table,
    form: GaugeForm,
    found: TimeColumns,
    ends: Times | None,
    station: np.ndarray,
    columns: list[str],
    *,
    tahmo: bool,
    days: Days,
) -> Timing:
    """The interval of each row, in UTC."""
    times, headings = found.times, {table.keys[c] for c in (found.columns[0], *columns)}
    is_plain = tahmo or headings == {"time", "rain_mm"}
    zone = _zone_of(table, found.offset, form)
    if is_plain and not zone and not _mentions_another_zone(table):
        zone = dt.UTC
    if ends:
        is_extract = days != "asked" and is_from_maps(table)
        zone = zone or (dt.UTC if is_extract or days == "written" else None)
        start, end = _to_utc(times, zone), _to_utc(ends, zone)
        table.refuse(found.columns[1], end <= start, "which is not after the start. Correct it.")
        if is_extract and (other := end - start != np.timedelta64(1, "D")).any():
            length = format_duration(pd.Timedelta((end - start)[other][0]))
            raise table.error(
                f"line {table.cells.index[other][0]} covers {length}, not one day. "
                "Give daily totals, as `rainmap extract --by day` writes."
            )
        asked = {"zone": not (zone or times.in_utc.all())}
        keeps = is_extract or days == "written"
        return Timing(start, end, "both", np.zeros(len(table), bool), keeps, asked)

    dates = None
    if days != "asked" and form.reading_hour is None and not form.dated:
        dates = _own_dates(table, found, station, days)
    if dates is not None:
        names_its_end = is_plain and days == "dated" and table.find("station") and not form.stamp
        if names_its_end:
            other_way = form_option("stamp", "start")
            logger.info(
                "%s: each `time` ends its day. If it starts it, add %s.", table.source, other_way
            )
        day = np.timedelta64(DAY_S, "s")
        if names_its_end or (is_plain and days == "dated" and form.stamp == "end"):
            dates = dates - day
        return Timing(dates, dates + day, "both", np.ones(len(table), bool), True, {})

    is_manual = _manual_rows(station, times, form)
    if is_plain and is_manual.any() and _all_have_a_clock(table, found, form):
        is_manual[:] = False
    usual = "end" if is_plain or _INMET_RAIN in headings else None
    stamp = "end" if tahmo or form.counter else form.stamp or usual
    if is_plain and stamp == "start":
        logger.warning(
            "%s: stamps are taken as starts, though the plain form has ends", table.source
        )
    start = _to_utc(times, zone)
    end = start.copy()
    if is_manual.any():
        _refuse_sparse(table, times.stamps[is_manual], fewest_days=7)
        start[is_manual], end[is_manual] = _manual_days(times.stamps[is_manual], zone, form)
    left_open = {
        "stamp": not (stamp or is_manual.all()),
        "zone": not (zone or (times.in_utc | is_manual).all()),
        "reading_hour": is_manual.any() and form.reading_hour is None,
        "dated": is_manual.any() and form.dated is None,
    }
    return Timing(start, end, str(stamp), is_manual, False, left_open)


def _own_dates(
    table: Table, found: TimeColumns, station: np.ndarray, days: Days
) -> np.ndarray | None:
    """The date of each row, if they are all daily totals that may keep it."""
    stamps, in_utc = found.times.stamps, found.times.in_utc.any()
    dates = stamps.astype("M8[D]").astype("M8[s]")
    if in_utc or (stamps != dates).any():
        rows = pd.DataFrame({"station": station, "stamp": stamps, "date": dates}).drop_duplicates()
        if days != "written" or rows.duplicated(["station", "date"]).any():
            return None
    if in_utc:  # midnight in Nairobi is the day before in UTC
        written = pd.Series(table.text(found.columns[0])).str[:10]
        local = pd.to_datetime(written, format="%Y-%m-%d", errors="coerce").to_numpy("M8[s]")
        dates = np.where(np.isnat(local), dates, local)
    _refuse_sparse(table, dates, fewest_days=2)
    return dates


def _refuse_sparse(table: Table, stamps: np.ndarray, fewest_days: int) -> None:
    """Totals of dekads or months are not those of their first days."""
    steps = np.diff(np.sort(pd.unique(stamps)).astype("M8[D]")).astype(int)
    if len(steps) > 1 and steps.min() >= fewest_days:
        raise table.error(
            f"has rows that are at least {steps.min()} days apart. Give one row for each day."
        )


def is_from_maps(table: Table) -> bool:
    """Whether `rainmap extract` wrote it."""
    return table.find("valid_fraction") is not None


def _all_have_a_clock(table: Table, found: TimeColumns, form: GaugeForm) -> bool:
    """A midnight that is written out is a time, unless the options speak of daily readings."""
    if form.reading_hour is not None or form.dated:
        return False
    return bool(table.test(found.columns[0], lambda text: ":" in text).all())


def _manual_rows(station: np.ndarray, times: Times, form: GaugeForm) -> np.ndarray:
    """Mark the rows of stations whose stamps are dates, and so do not say when the day ends."""
    seconds = times.stamps.astype(np.int64)
    timed = (seconds % DAY_S != 0) | times.in_utc
    if not timed.any():
        return ~timed
    is_manual = (np.bincount(station, timed) == 0) & (np.bincount(station) > 1)
    if form.reading_hour is not None:  # observers may note when they got to the gauge
        rows = pd.DataFrame({"station": station, "second": seconds}).drop_duplicates()
        days = (rows["second"] // DAY_S).groupby(rows["station"]).agg(["size", "nunique"])
        once_a_day = days.index[(days["size"] == days["nunique"]) & (days["size"] > 1)]
        is_manual[once_a_day] |= np.bincount(station, times.in_utc)[once_a_day] == 0
    return is_manual[station]


def _manual_days(
    stamps: np.ndarray, zone: dt.tzinfo | None, form: GaugeForm
) -> tuple[np.ndarray, np.ndarray]:
    day = np.timedelta64(DAY_S, "s")
    read = stamps.astype("M8[D]") + np.timedelta64(round((form.reading_hour or 0) * HOUR_S), "s")
    read += day * (form.dated == "start")
    local = np.zeros(len(read), bool)
    return _to_utc(Times(read - day, local), zone), _to_utc(Times(read, local), zone)


def _to_utc(times: Times, zone: dt.tzinfo | None) -> np.ndarray:
    local = pd.DatetimeIndex(times.stamps).tz_localize(zone or dt.UTC, "NaT", "NaT")
    return np.where(times.in_utc, times.stamps, local.tz_convert(None).to_numpy())


def _zone_of(table: Table, stated: dt.timedelta | None, form: GaugeForm) -> dt.tzinfo | None:
    if stated is None:
        return form.tzinfo
    if form.tzinfo not in (None, zone := dt.timezone(stated)):
        logger.warning("%s: stamps are in %s, as it says, not %s", table.source, zone, form.zone)
    return zone


def _mentions_another_zone(table: Table) -> bool:
    """A title or a column may speak of the stamps, or only of where the station is."""
    column = table.find(*ZONE_COLUMNS)
    zones = table.distinct(column)[1] if column else ()
    in_column = any(text and parse_offset(text) != dt.timedelta(0) for text in zones)
    return in_column or any(map(_ZONE_IN_TITLE.search, table.preamble))
