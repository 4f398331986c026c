"""From a table's stamps to UTC: their zone, and the days of gauges that are read by hand."""

import datetime as dt
import logging
import re

import numpy as np
import pandas as pd

from rainmap.rain.gauges.form import GaugeForm
from rainmap.rain.gauges.readings import DAY_S, HOUR_S
from rainmap.rain.tables.dates import TimeColumns, Times, parse_offset
from rainmap.rain.tables.table import Table

logger = logging.getLogger(__name__)

ZONE_COLUMNS = ("timezone", "time_zone", "tz", "utc_offset")
_ZONE_IN_TITLE = re.compile(r"\b(times|stamps|zone|timezone)\b\D*\b(utc|gmt) ?[-+] ?0?[1-9]", re.I)


def all_have_a_clock(table: Table, found: TimeColumns, form: GaugeForm) -> bool:
    """A midnight that is written out is a time, unless the options speak of daily readings."""
    if form.reading_hour is not None or form.dated:
        return False
    return bool(table.test(found.columns[0], lambda text: ":" in text).all())


def manual_rows(station: np.ndarray, times: Times, form: GaugeForm) -> np.ndarray:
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


def manual_days(
    stamps: np.ndarray, zone: dt.tzinfo | None, form: GaugeForm
) -> tuple[np.ndarray, np.ndarray]:
    day = np.timedelta64(DAY_S, "s")
    read = stamps.astype("M8[D]") + np.timedelta64(round((form.reading_hour or 0) * HOUR_S), "s")
    read += day * (form.dated == "start")
    local = np.zeros(len(read), bool)
    return to_utc(Times(read - day, local), zone), to_utc(Times(read, local), zone)


def to_utc(times: Times, zone: dt.tzinfo | None) -> np.ndarray:
    local = pd.DatetimeIndex(times.stamps).tz_localize(zone or dt.UTC, "NaT", "NaT")
    return np.where(times.in_utc, times.stamps, local.tz_convert(None).to_numpy())


def zone_of(table: Table, stated: dt.timedelta | None, form: GaugeForm) -> dt.tzinfo | None:
    if stated is None:
        return form.tzinfo
    if form.tzinfo not in (None, zone := dt.timezone(stated)):
        logger.warning("%s: stamps are in %s, as it says, not %s", table.source, zone, form.zone)
    return zone


def mentions_another_zone(table: Table) -> bool:
    """A title or a column may speak of the stamps, or only of where the station is."""
    column = table.find(*ZONE_COLUMNS)
    zones = table.distinct(column)[1] if column else ()
    in_column = any(text and parse_offset(text) != dt.timedelta(0) for text in zones)
    return in_column or any(map(_ZONE_IN_TITLE.search, table.preamble))
