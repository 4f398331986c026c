"""What one table says: its stations, stamps and values, and the conventions that they follow."""

import logging
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.core.text import counted, listed
from rainmap.rain.gauges import reshape, stations, values
from rainmap.rain.gauges.form import BUCKETS, UNITS, GaugeForm, form_option
from rainmap.rain.gauges.record import REJECTED, Readings, station_key
from rainmap.rain.gauges.timing import ZONE_COLUMNS, Days, HourNotGivenError, read_timing
from rainmap.rain.tables import vocabulary
from rainmap.rain.tables.dates import (
    AmbiguousDatesError,
    TimeColumns,
    Times,
    find_times,
    parse_times,
    stated_offset,
)
from rainmap.rain.tables.reader import is_value
from rainmap.rain.tables.table import Table, key, parse_numbers, words
from rainmap.rain.tables.vocabulary import names_rain

logger = logging.getLogger(__name__)

_DAYS_COLUMNS = (
    "days",
    "ndays",
    "n_days",
    "period_days",
    "days_accumulated",
    "accumulated_days",
    "period_over_which_rainfall_was_measured_days",
)
_OTHER_COLUMNS = (
    *("simulated", "sensor", *ZONE_COLUMNS),
    *(*vocabulary.ELEMENT, *vocabulary.ELEVATION, *vocabulary.UNITS),
)
_RAIN_ELEMENT = ("5", "005")  # the code of daily rain in CLICOM and Climsoft
_LEADING_COLUMNS = 12
_MOST_SPELLS_WITHOUT_ZERO = 15
_LEAST_VALID_FRACTION = 0.9  # of a polygon; the pixels along its edge seldom cover all of it
_EXTRACT_COLUMNS = (
    *("name", "start", "end", "rainy_fraction", "rain_mm", "valid_fraction", "lat", "lon"),
    *("amounts_validated", "simulated"),
)
_SHEET_WORDS = {"data", "daily", "hourly", "mm", "donnees", "datos", "dados", *vocabulary.RAIN}
_AFTER_NAME = re.compile(r"([ _,]+rain(fall)?)?([ _,]+[(\[]?(mm|cm|in)[)\]]?)?'*$", re.I)


@dataclass(frozen=True)
class Convention:
    """How to read a value and its stamp. Rows that share one are worked out together."""

    stamp: str  # "start", "end", "day" (manual readings) or "both" (the interval is stated)
    rate_seconds: int | None = None
    tahmo: bool = False
    are_depths: bool = False  # known not to be a running total, whatever the options say


class SheetRows(NamedTuple):
    """A table with a row for each time, and each row's station and start."""

    table: Table
    station: np.ndarray
    start: np.ndarray


@dataclass(frozen=True, eq=False)
class Sheet:
    """Readings whose stations index `names`. A lone stamp stands as both start and end."""

    source: str
    names: list[str]
    batches: list[tuple[Convention, Readings]]
    places: Places
    simulated: bool
    aliases: tuple[str, ...] = ()  # by which a list of stations may know a lone one
    rows: SheetRows | None = None  # kept for daily series, which have other columns too
    keeps_dates: bool = False


def read_sheet(
    table: Table, form: GaugeForm, *, tahmo: bool = False, days: Days = "asked"
) -> Sheet | None:
    """Interpret a table of rain, or give None if it has no times."""
    places, long, table = None, None, _with_element_named(table)
    if parted := reshape.without_position_rows(table):
        table, places = parted
    elif long := reshape.day_to_a_row(table, form):
        _refuse_other_variable(long)
        table = _only_rain(long, form)
        form = replace(form, column=("rain",), time_column=None)
    else:
        table = _told_apart(_only_rain(reshape.with_stated_month(table), form))
    found, ends = _find_times(table, form)
    if found is None:
        return None
    station_column = named_column(table, form.station_column) or _station_column(table, found.times)
    if form.units in BUCKETS and {*table.columns} <= {*found.columns}:  # a time for each tip
        table = replace(table, cells=table.cells.assign(tips=1))
    if parted and not form.column:
        columns = table.columns[1:]
    else:
        columns = _rain_columns(table, form, found, station_column)
    is_guessed = not form.column and all(map(values.names_a_station, columns))
    if not form.column and not any(map(names_rain, columns)):
        _refuse_other_variable(table)
    depths = [_depths(table, column, form, alone=len(columns) == 1) for column in columns]
    if (padding := np.isnat(found.times.stamps)).any():
        for mm in depths:  # one large number on all such days is their mark
            if padding.sum() > 1 and mm[padding][0] >= 99 and not np.ptp(mm[padding]):
                mm[mm == mm[padding][0]] = np.nan
        wet = padding & np.any([mm > 0 for mm in depths], axis=0)
        remedy = f"Correct it, or name a fill value with {form_option('fill')}."
        table.refuse(found.columns[2], wet, f"with rain, but its month has no such day. {remedy}")
        table, depths = table.rows(~padding), [mm[~padding] for mm in depths]
        found = replace(
            found, times=Times(found.times.stamps[~padding], found.times.in_utc[~padding])
        )

    names, numbers, aliases = _stations(table, station_column, columns, form, found, days)
    if long:
        _refuse_only_wet_days(table, depths[0][np.lexsort((found.times.stamps, numbers[0]))])
    if parted:
        names, aliases = columns, ()
    timing = read_timing(table, form, found, ends, numbers[0], columns, tahmo=tahmo, days=days)
    # Columns that nothing calls rain must not pass for it without a question.
    usual_units = "mm" if parted or (timing.keeps_dates and not is_guessed) else None
    units = ["mm" if tahmo else _units(table, column, form, usual_units) for column in columns]
    is_counted = any(values.is_headed_as_counter(table, column) for column in columns)
    _ask_for(
        table, **timing.open, units=not all(units), counter=is_counted and form.counter is None
    )

    usable = ~(np.isnat(timing.start) | np.isnat(timing.end))
    if not usable.all():
        skipped = counted(int((~usable).sum()), "stamp")
        logger.warning(
            "%s: left out %s that a clock change repeats or skips", table.source, skipped
        )
    usable &= _chosen_sensors(table, names, numbers[0], timing.start, form)
    for column, mm in zip(columns, depths, strict=True):
        if timing.keeps_dates and table.cells[column].dtype.kind not in "iuf":
            mm[1:][table.test(column, values.is_unread)[:-1] & (mm[1:] > 0)] = REJECTED
    if timing.keeps_dates and len(columns) == 1:
        _refuse_clashes(
            table.rows(usable), numbers[0][usable], timing.start[usable], depths[0][usable]
        )
    is_one_day = timing.keeps_dates or table.find(*_DAYS_COLUMNS)
    kinds = [
        (timing.stamp, usable & ~timing.is_manual),
        ("both" if is_one_day else "day", usable & timing.is_manual),
    ]
    start, end = timing.start.astype(np.int64), timing.end.astype(np.int64)
    batches = []
    for mm, station, unit in zip(depths, numbers, units, strict=True):
        factor, rate_seconds = UNITS[str(unit)]
        rows = Readings(station, start, end, np.where(mm == REJECTED, REJECTED, mm * factor))
        batches += [
            (Convention(kind, rate_seconds, tahmo), rows[which])
            for kind, which in kinds
            if which.any()
        ]
    if places is None:
        places = _places(table, names, numbers, may_move=timing.keeps_dates)
    kept = SheetRows(table, numbers[0], timing.start) if days != "asked" else None
    return Sheet(
        table.source, names, batches, places, is_simulated(table), aliases, kept, timing.keeps_dates
    )


def _refuse_only_wet_days(table: Table, mm: np.ndarray) -> None:
    """With its dry days missing, a register would say that it rains every day."""
    spells = (np.isnan(mm[:-1]) & (mm[1:] > 0)).sum()
    if spells >= _MOST_SPELLS_WITHOUT_ZERO and not (mm == 0).any():
        raise table.error(
            "has no day with 0, so its dry days cannot be told from its missing ones. "
            "Write 0 on the days that were dry."
        )


def _with_element_named(table: Table) -> Table:
    """Know a column of variables, such as PRECIP and TMPMAX, whatever its heading."""
    if table.find(*vocabulary.ELEMENT) or any(map(names_rain, table.columns)):
        return table
    for column in table.columns[:_LEADING_COLUMNS]:
        if table.keys[column] in vocabulary.STATION or is_value(str(table.cells[column].iloc[0])):
            continue
        texts = table.distinct(column)[1].tolist()
        others = sum(bool(values.weather_in(text, short=True)) for text in texts)
        if others and all(texts) and others + sum(map(names_rain, texts)) >= len(texts) / 2:
            return replace(table, cells=table.cells.rename(columns={column: "element"}))
    return table


def _refuse_clashes(table: Table, station: np.ndarray, start: np.ndarray, mm: np.ndarray) -> None:
    """A date may be repeated, but not contradicted."""
    rows = pd.DataFrame({"station": station, "start": start, "mm": mm}, table.cells.index)
    rows = rows[mm >= 0].drop_duplicates()
    if len(clashes := rows[rows.duplicated(["station", "start"], keep=False)]):
        first = next(iter(clashes.groupby(["station", "start"])))[1]
        raise table.error(
            f"lines {listed(first.index, 3)} give different values for "
            f"{first['start'].iloc[0]:%Y-%m-%d}. Give one row a day for each site, and name the "
            "sites in a column headed `station`."
        )


def _rain_columns(
    table: Table, form: GaugeForm, found: TimeColumns, station_column: str | None
) -> list[str]:
    taken = {station_column, *found.columns, *stations.position_columns(table)}
    taken.update(map(table.find, (*_OTHER_COLUMNS, *_DAYS_COLUMNS)))
    columns = values.rain_columns(table, set(filter(None, taken)), form, long=bool(station_column))
    if "fraction" in table.keys[columns[0]]:
        raise table.error("has rainy fractions but no amounts. Use a model that gives amounts.")
    return columns


def _depths(table: Table, column: str, form: GaugeForm, *, alone: bool) -> np.ndarray:
    mm = values.read_values(table, column, form, alone=alone)
    if days_column := table.find(*_DAYS_COLUMNS):
        mm[parse_numbers(table, days_column) > 1] = REJECTED
    if share := table.find("valid_fraction"):
        mm[parse_numbers(table, share) < _LEAST_VALID_FRACTION] = np.nan
        if np.isnan(mm).all():
            raise table.error(
                f"has no value under {column!r}. Give a table with rain amounts and a "
                f"valid_fraction of {_LEAST_VALID_FRACTION} or more."
            )
    return mm


def _told_apart(table: Table) -> Table:
    """In a table from `extract`, drop the user's columns, and number places that share a name."""
    if not table.find("amounts_validated"):
        return table
    ours = [column for column, its_key in table.keys.items() if its_key in _EXTRACT_COLUMNS]
    rows = table.cells[ours].set_axis([table.keys[column] for column in ours], axis=1)
    if {"name", "start"} <= set(rows):
        rows["name"] = rows["name"].astype(object)
        keys = rows["name"].map({name: station_key(name) for name in rows["name"].unique()})
        shared = keys.isin(keys[pd.concat([keys, rows["start"]], axis=1).duplicated()])
        if shared.any():
            numbers = rows.groupby("start").cumcount() + 1
            rows.loc[shared, "name"] = rows["name"].astype(str) + " #" + numbers.astype(str)
    return replace(table, cells=rows)


def _refuse_other_variable(table: Table) -> None:
    if (other := values.other_variable(table)) and not table.find(*vocabulary.ELEMENT):
        raise values.OtherVariableError(
            f"{table.source} seems to hold {other}, not rain. If it is rain, say so in its title "
            "or its name."
        )


def named_column(table: Table, name: str | None) -> str | None:
    if name is None:
        return None
    if column := table.find(name):
        return column
    raise RainmapError(
        f"{table.source} has no column {name!r}. Use one of: {listed(table.columns, 20)}."
    )


def _only_rain(table: Table, form: GaugeForm) -> Table:
    """Keep the rain of a table that has a row for each variable."""
    if not (column := table.find(*vocabulary.ELEMENT)):
        return table
    is_rain = table.test(column, lambda text: key(text) in map(key, form.column))
    if not is_rain.any():
        is_rain = table.test(column, lambda t: t in _RAIN_ELEMENT or names_rain(t))
    kinds = set(map(key, table.rows(is_rain).distinct(column)[1]))
    if len(kinds) != 1:
        held = listed(sorted(table.distinct(column)[1]), 10)
        problem = f"needs one kind of rain under {column!r}, but has: {held}."
        if kinds:
            raise table.error(problem)
        raise values.OtherVariableError(f"{table.source} {problem}")
    return table.rows(is_rain)


def _find_times(table: Table, form: GaugeForm) -> tuple[TimeColumns | None, Times | None]:
    """The stamps, and the ends of the intervals if the table states both."""
    start, end = (table.find(e, f"{e}_time", f"time_{e}", f"{e}_utc") for e in ("start", "end"))
    try:
        if start and end and not form.time_column and not table.find("date"):
            first, last = (parse_times(table, column, form.date_order) for column in (start, end))
            return TimeColumns(first, (start, end), stated_offset(table, start)), last
        column = named_column(table, form.time_column)
        found = find_times(table, form.date_order, column, padded=True)
        if not (found and (hours := table.find("ob_hour_count"))):
            return found, None
        # The Met Office mixes totals of 1, 12 and 24 hours.
        starts = found.times.stamps - (parse_numbers(table, hours) * 3600).astype("m8[s]")
        times = Times(starts, found.times.in_utc)
        return TimeColumns(
            times, (found.columns[0], hours, *found.columns), found.offset
        ), found.times
    except AmbiguousDatesError as error:
        raise RainmapError(f"{error} Say which with {form_option('date_order')}.") from error


def _station_column(table: Table, times: Times) -> str | None:
    """An `id` or `code` names stations only if times recur: it may also number the rows."""
    if column := table.find(*vocabulary.STATION):
        return column
    dated = ~np.isnat(times.stamps)
    if (column := table.find(*vocabulary.CODE)) and pd.Index(times.stamps[dated]).has_duplicates:
        pairs = pd.MultiIndex.from_arrays([table.text(column), times.stamps])[dated]
        is_few = len(table.distinct(column)[1]) <= len(table) / 2
        return column if is_few and not pairs.has_duplicates else None
    return None


def _stations(
    table: Table,
    station_column: str | None,
    columns: list[str],
    form: GaugeForm,
    found: TimeColumns,
    days: Days,
) -> tuple[list[str], list[np.ndarray], tuple[str, ...]]:
    """The names, each row's station for each column of rain, and a lone station's other names."""
    if station_column:
        codes, texts = table.distinct(station_column)
        table.refuse(
            station_column, (texts == "").to_numpy()[codes], "so it has no station. Name it."
        )
        return texts.tolist(), [codes.astype(np.int32)], ()
    is_chosen = (bool(form.column) and days == "asked") or values.counts_tips(columns[0], form)
    if len(columns) > 1 or (values.names_a_station(columns[0]) and not is_chosen):
        names = [_AFTER_NAME.sub("", column) for column in columns]
        return names, [np.full(len(table), number, np.int32) for number in range(len(names))], ()
    lon, lat = stations.positions_in(table)
    placed = ~np.isnan(lon)
    if placed.any() and max(np.ptp(lon[placed]), np.ptp(lat[placed])) > stations.SAME_PLACE_DEGREES:
        # As in POWER's regional files.
        column = str(stations.coordinate_columns(table)[1])
        table.refuse(column, ~placed, "so it has no station. Give its position.")
        codes, points = pd.factorize(lon + 1j * lat)
        names = [f"{table.name} {point.imag:.9g} {point.real:.9g}" for point in points]
        return names, [codes.astype(np.int32)], ()
    names = stations.stated_names(table.titles)
    if _is_workbooks_own(table, found.times):
        names += [*stations.stated_names(table.about), table.file]
    name, *aliases = *names, table.name
    return [name], [np.zeros(len(table), np.int32)], tuple(aliases)


def _is_workbooks_own(table: Table, times: Times) -> bool:
    """Whether a sheet is named after a period, a variable or a logger's set-up, not a station."""
    if not table.sheet or table.name not in (table.sheet, table.file):
        return False
    year = str(np.sort(times.stamps)[len(table) // 2].astype("M8[Y]"))
    rest = [w for w in words(table.name) if w != year and not vocabulary.month_number(w)]
    return table.name == table.file or set(rest) <= _SHEET_WORDS or "config" in rest


def _places(table: Table, names: list[str], numbers: list[np.ndarray], *, may_move: bool) -> Places:
    if len(numbers) > 1:  # coordinates beside a column for each station cannot be those of all
        return stations.one_place_each([], table.source)
    if all(stations.coordinate_columns(table)):
        rows = np.ones(len(table), bool)
        if may_move:  # only the hemisphere matters, so each station's first position will do
            rows = ~np.isnan(stations.positions_in(table)[0])
            rows[rows] = ~pd.Index(numbers[0][rows]).duplicated()
        return stations.places_in(table.rows(rows), np.array(names, object)[numbers[0][rows]])
    if len(names) > 1:
        return stations.one_place_each([], table.source)
    is_described = names[0] in (table.file, *stations.stated_names(table.about))
    return stations.stated_place([*table.titles, *(table.about if is_described else ())], names[0])


def _units(table: Table, column: str, form: GaugeForm, usual: str | None) -> str | None:
    stated = values.stated_units(table, column)
    if stated and form.units and stated != form.units:
        logger.warning(
            "%s: %r is in %s, as it says, not %s", table.source, column, stated, form.units
        )
    if usual and values.is_from_noaa(table):
        usual = None
    return stated or form.units or values.units_in_titles((*table.preamble, table.sheet)) or usual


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
    if questions := [asked[name] for name in asked if needed.get(name)]:
        error = HourNotGivenError if needed.get("reading_hour") else RainmapError
        raise error(f"{table.source} does not say {'; nor '.join(questions)}.")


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
