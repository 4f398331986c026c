"""What one table says: its stations, stamps and values, and the conventions that they follow."""

import datetime as dt
import logging
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.core.text import counted, listed
from rainmap.rain.gauges import values
from rainmap.rain.gauges.form import UNITS, GaugeForm, form_option
from rainmap.rain.gauges.record import DAY_S, HOUR_S, REJECTED, Readings, station_key
from rainmap.rain.gauges.stations import STATION_COLUMNS, places_in, position_columns
from rainmap.rain.tables.dates import (
    AmbiguousDatesError,
    TimeColumns,
    Times,
    find_times,
    parse_offset,
    parse_times,
    stated_offset,
)
from rainmap.rain.tables.table import Table, key, parse_numbers, words

logger = logging.getLogger(__name__)

ZONE_COLUMNS = ("timezone", "time_zone", "tz", "utc_offset")
_ZONE_IN_TITLE = re.compile(r"\b(times|stamps|zone|timezone)\b\D*\b(utc|gmt) ?[-+] ?0?[1-9]", re.I)

_DAYS_COLUMNS = ("days", "ndays", "n_days", "period_days", "days_accumulated", "accumulated_days")
_OTHER_COLUMNS = ("simulated", "sensor", "variable", "element", "elevation", "altitude")
_AFTER_NAME = re.compile(r"([ _,]+rain(fall)?)?([ _,]+[(\[]?(mm|cm|in)[)\]]?)?'*$", re.I)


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


@dataclass(frozen=True)
class Convention:
    """How to read a value and its stamp. Rows that share one are worked out together."""

    stamp: str  # "start", "end", "day" (manual readings) or "both" (the interval is stated)
    rate_seconds: int | None = None
    tahmo: bool = False
    are_depths: bool = False  # known not to be a running total, whatever the options say


@dataclass(frozen=True, eq=False)
class Sheet:
    """Readings whose stations index `names`. A lone stamp stands as both start and end."""

    source: str
    names: list[str]
    batches: list[tuple[Convention, Readings]]
    places: Places
    simulated: bool


def read_sheet(table: Table, form: GaugeForm, *, tahmo: bool = False) -> Sheet | None:
    """Interpret a table of rain, or give None if it has no times."""
    table = _only_rain(table)
    try:
        found, ends = _find_times(table, form)
    except AmbiguousDatesError as error:
        raise RainmapError(f"{error} Say which with {form_option('date_order')}.") from error
    if found is None:
        return None
    station_column = named_column(table, form.station_column) or _station_column(table, found.times)
    days_column = table.find(*_DAYS_COLUMNS)
    taken = {station_column, days_column, *found.columns, *position_columns(table)}
    taken.update(map(table.find, (*_OTHER_COLUMNS, *ZONE_COLUMNS, *values.UNITS_COLUMNS)))
    columns = values.rain_columns(table, set(filter(None, taken)), form, long=bool(station_column))
    names, stations = _stations(table, station_column, columns, form)
    is_plain = tahmo or {table.keys[c] for c in (found.columns[0], *columns)} == {"time", "rain_mm"}

    is_manual = manual_rows(stations[0], found.times, form)
    if ends or (is_plain and is_manual.any() and all_have_a_clock(table, found, form)):
        is_manual[:] = False
    units = [_units(table, column, form, tahmo) for column in columns]
    zone = zone_of(table, found.offset, form)
    if is_plain and not zone and not mentions_another_zone(table):
        zone = dt.UTC
    stamp = "end" if tahmo or form.counter else form.stamp or ("end" if is_plain else None)
    _ask_for(
        table,
        stamp=not (stamp or ends or is_manual.all()),
        zone=not (zone or (found.times.in_utc | is_manual).all()),
        units=not all(units),
        counter=form.counter is None
        and any(values.is_headed_as_counter(table, c) for c in columns),
        reading_hour=is_manual.any() and form.reading_hour is None,
        dated=is_manual.any() and form.dated is None,
    )
    if is_plain and stamp == "start":
        logger.warning(
            "%s: stamps are taken as starts, though the plain form has ends", table.source
        )

    start = to_utc(found.times, zone)
    end = to_utc(ends, zone) if ends else start.copy()
    if is_manual.any():
        start[is_manual], end[is_manual] = manual_days(found.times.stamps[is_manual], zone, form)
    if ends:
        table.refuse(found.columns[1], end <= start, "which is not after the start. Correct it.")
    usable = ~(np.isnat(start) | np.isnat(end))
    if not usable.all():
        skipped = counted(int((~usable).sum()), "stamp")
        logger.warning(
            "%s: left out %s that a clock change repeats or skips", table.source, skipped
        )
    usable &= _chosen_sensors(table, names, stations[0], start, form)
    kinds = [
        ("both" if ends else str(stamp), usable & ~is_manual),
        ("both" if days_column else "day", usable & is_manual),
    ]

    batches = []
    for column, station, unit in zip(columns, stations, units, strict=True):
        factor, rate_seconds = UNITS[str(unit)]
        depths = values.read_values(table, column, form, alone=len(columns) == 1)
        depths = np.where(depths == REJECTED, REJECTED, depths * factor)
        if days_column:
            depths[parse_numbers(table, days_column) > 1] = REJECTED
        rows = Readings(station, start.astype(np.int64), end.astype(np.int64), depths)
        batches += [
            (Convention(kind, rate_seconds, tahmo), rows[which])
            for kind, which in kinds
            if which.any()
        ]
    # Coordinates beside a column for each station cannot be those of all of them.
    located = table.rows(np.full(len(table), len(columns) == 1))
    places = places_in(located, np.array(names, object)[stations[0][: len(located)]])
    return Sheet(table.source, names, batches, places, is_simulated(table))


def named_column(table: Table, name: str | None) -> str | None:
    if name is None:
        return None
    if column := table.find(name):
        return column
    raise RainmapError(
        f"{table.source} has no column {name!r}. Use one of: {listed(table.columns, 20)}."
    )


def _only_rain(table: Table) -> Table:
    """Keep the rain of a table that has a row for each variable."""
    if not (column := table.find("variable", "element")):
        return table
    is_rain = table.test(column, lambda text: values.RAIN_WORDS & set(words(text)))
    kinds = set(map(key, table.rows(is_rain).distinct(column)[1]))
    if len(kinds) != 1:
        held = listed(sorted(table.distinct(column)[1]), 10)
        raise table.error(f"needs one kind of rain under {column!r}, but has: {held}.")
    return table.rows(is_rain)


def _find_times(table: Table, form: GaugeForm) -> tuple[TimeColumns | None, Times | None]:
    """The stamps, and the ends of the intervals if the table states both."""
    start, end = (table.find(e, f"{e}_time", f"time_{e}", f"{e}_utc") for e in ("start", "end"))
    if start and end and not form.time_column and not table.find("date"):
        first, last = (parse_times(table, column, form.date_order) for column in (start, end))
        return TimeColumns(first, (start, end), stated_offset(table, start)), last
    return find_times(table, form.date_order, named_column(table, form.time_column)), None


def _station_column(table: Table, times: Times) -> str | None:
    """An `id` or `code` names stations only if times recur: it may also number the rows."""
    if column := table.find(*STATION_COLUMNS):
        return column
    if (column := table.find("id", "code")) and pd.Index(times.stamps).has_duplicates:
        is_unique = not pd.MultiIndex.from_arrays([table.text(column), times.stamps]).has_duplicates
        return column if is_unique and len(table.distinct(column)[1]) <= len(table) / 2 else None
    return None


def _stations(
    table: Table, station_column: str | None, columns: list[str], form: GaugeForm
) -> tuple[list[str], list[np.ndarray]]:
    """The names, and for each column of rain the number of each row's station."""
    if station_column:
        codes, texts = table.distinct(station_column)
        table.refuse(
            station_column, (texts == "").to_numpy()[codes], "so it has no station. Name it."
        )
        return texts.tolist(), [codes.astype(np.int32)]
    if len(columns) == 1 and (form.column or not values.names_a_station(columns[0])):
        return [table.name], [np.zeros(len(table), np.int32)]
    names = [_AFTER_NAME.sub("", column) for column in columns]
    return names, [np.full(len(table), number, np.int32) for number in range(len(names))]


def _units(table: Table, column: str, form: GaugeForm, tahmo: bool) -> str | None:
    stated = "mm" if tahmo else values.stated_units(table, column)
    if stated and form.units and stated != form.units:
        logger.warning(
            "%s: %r is in %s, as it says, not %s", table.source, column, stated, form.units
        )
    return stated or form.units


def _ask_for(table: Table, **needed: object) -> None:
    """Name, in one message, everything that the table leaves open."""
    asked = {
        "stamp": "whether a stamp starts or ends its interval "
        f"({form_option('stamp', 'start')} or end)",
        "zone": "which zone its stamps are in "
        f"({form_option('zone', 'UTC')}, +01:00 or Africa/Lagos)",
        "units": f"the units ({form_option('units', 'mm')}, in, 0.1mm or mm/h)",
        "counter": "whether its values are a running total "
        f"({form_option('counter', True)} or {form_option('counter', False)})",
        "reading_hour": f"when its daily gauges are read ({form_option('reading_hour', 9)})",
        "dated": "whether a daily total has the date on which its 24 hours start, or the date of "
        f"the reading that ends them ({form_option('dated', 'start')} or end)",
    }
    if questions := [asked[name] for name in needed if needed[name]]:
        raise RainmapError(f"{table.source} does not say {'; nor '.join(questions)}.")


def _chosen_sensors(
    table: Table, names: list[str], station: np.ndarray, stamps: np.ndarray, form: GaugeForm
) -> np.ndarray:
    """Mark the rows to use. A sensor that replaced another needs no choice; two at once do."""
    if not (column := table.find("sensor")):
        return np.ones(len(table), bool)
    wanted = set(map(station_key, form.sensor))
    chosen = table.test(column, lambda text: station_key(text) in wanted)
    keep = chosen | (np.bincount(station, chosen) == 0)[station]
    rows = pd.DataFrame({"station": station, "time": stamps, "sensor": table.text(column)})
    rows = rows[keep].drop_duplicates()
    if len(shared := rows[rows.duplicated(["station", "time"], keep=False)]):
        number = shared["station"].iloc[0]
        sensors = sorted(set(shared["sensor"][shared["station"] == number]))
        raise RainmapError(
            f"{table.source}: {names[number]} has several rain sensors: {listed(sensors)}. "
            f"Choose one with {form_option('sensor')}."
        )
    return keep


def is_simulated(table: Table) -> bool:
    column = table.find("simulated")
    real = ("", "false", "no", "n", "0")
    return column is not None and bool(table.test(column, lambda t: t.lower() not in real).any())
