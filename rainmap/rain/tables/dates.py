"""The one parser of dates and times in tables."""

import datetime as dt
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.text import listed
from rainmap.core.windows import Period
from rainmap.rain.tables import vocabulary
from rainmap.rain.tables.table import Table, parse_numbers, words

DATE_ORDERS = ("dmy", "mdy", "ymd")
NO_TIME = np.datetime64("NaT", "s")

_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "s")
_EARLIEST = np.datetime64("1800-01-01")
_MONTH_NAME = r"[^\W\d_]{3,10}"
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:h.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[ap])?(?:\.? ?m\.?)? ?(?P<zone>z|utc|gmt|(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?)?"
)
_SPELLED = (
    rf"(?P<a>\d{{1,4}}|{_MONTH_NAME})(?: de |er |[-/. ]+)"
    rf"(?P<b>\d\d?|{_MONTH_NAME})(?: de |[-/., ]+)(?P<c>\d{{1,4}})"
)
_COMPACT = r"((?:19|20)\d\d)(\d\d)(\d\d)"
_BEFORE_CLOCK = re.compile(rf"{_COMPACT}(?=$|[t ]|\d\d)|{_SPELLED}(?=$|[t ,_])")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][012]\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")
_SERIAL = r"[1-7]\d{4}(?:[.,]\d+)?"
_OFFSET = re.compile(r"(?:z|utc|gmt)? ?(?:([-+]) ?(\d\d?)(?::?([0-5]\d))?)?")

_LOOKS_DATED = re.compile(rf"\d{{1,4}}[-/. ]\w+\.?[-/. ]\d|\d\d? de |{_COMPACT}")
_DATE = ("date", "fecha", "data")
_ZONE = re.compile(r"(?<![a-z])(?:utc|gmt)(?![a-z])(?: ?[-+] ?[\d:.]+)?")


class AmbiguousDatesError(RainmapError):
    """The dates can be read in more than one order. The caller knows how a user can settle it."""


@dataclass(frozen=True, eq=False)
class Times:
    """Stamps to the second. Those marked `in_utc` stated a zone; the rest are as written."""

    stamps: np.ndarray
    in_utc: np.ndarray


def parse_offset(text: str) -> dt.timedelta | None:
    """Read `UTC`, `Z`, `+01:00` or `GMT-7` as the time by which a zone is ahead of UTC."""
    if not text or not (match := _OFFSET.fullmatch(text.strip().lower())):
        return None
    offset = dt.timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
    if offset > dt.timedelta(hours=14):
        return None
    return -offset if match[1] == "-" else offset


def parse_times(table: Table, column: str, order: str | None = None) -> Times:
    """Read a column of dates, with or without times of day. A blank or other text is refused.

    `order`, one of `DATE_ORDERS`, is needed only if every date also fits another order.
    """
    cells = table.cells[column]
    if cells.dtype.kind == "M":
        times = Times(_to_seconds(cells), np.full(len(cells), cells.dt.tz is not None))
    else:
        codes, texts = table.distinct(column)
        stamps, in_utc = _parse_iso(texts)
        if (rest := np.isnat(stamps)).any():
            iso_days = pd.DatetimeIndex(stamps[~rest]).day
            readings, in_utc[rest] = _parse_spelled(texts[rest].str.lower().tolist())
            stamps[rest] = _choose(readings, order, table, column, codes, rest)
            if len(iso_days) and iso_days.max() <= 12 < pd.DatetimeIndex(stamps[rest]).day.min():
                table.refuse(
                    column,
                    rest[codes],
                    "while days up to the 12th are spelled otherwise: a spreadsheet may have "
                    "swapped their day and month. Export the dates again in one spelling.",
                )
        times = Times(stamps[codes], in_utc[codes])
    plausible = (times.stamps >= _EARLIEST) & (times.stamps < Period.end.to_datetime64())
    table.refuse(column, ~plausible, "which is not a date. Write it as 2016-08-02 21:00.")
    return times


def parse_clock(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Read times of day as the time since midnight, NaT if they are not, and which are UTC."""
    codes, texts = table.distinct(column)
    # A workbook holds 24:00 as a duration, or as a day of its own calendar.
    texts = texts.str.lower().replace(["1 day, 0:00:00", "1900-01-01"], "24:00")
    texts = texts.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if texts.str.fullmatch(r"\d{3,4}").any():  # then 30 is 00:30
        texts = texts.where(~texts.str.isdecimal(), texts.str.zfill(4))
    clock, in_utc = _since_midnight(texts)
    clock[texts.str.fullmatch(r"\d\d?\.\d+").to_numpy(bool)] = "NaT"  # 9.50: minutes or a fraction?
    return clock[codes], in_utc[codes]


def dates_from_parts(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Midnight of each date, or NaT if there is no such date."""
    valid = (year >= 1) & (year <= 9999) & np.isin(month, range(1, 13)) & np.isin(day, range(1, 32))
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(int).astype("M8[M]")
    dates = months.astype("M8[D]") + np.where(valid, day - 1, 0).astype(int)
    return np.where(valid & (dates.astype("M8[M]") == months), dates, NO_TIME)


def full_year(year: np.ndarray) -> np.ndarray:
    """A year of two digits is the latest one that does not lie beyond next year."""
    century = np.where(year <= dt.date.today().year % 100 + 1, 2000, 1900)
    return np.where(year < 100, year + century, year)


def _to_seconds(times: pd.Series) -> np.ndarray:
    utc = times if times.dt.tz is None else times.dt.tz_convert(None)
    return utc.dt.round("s").to_numpy().astype("M8[s]")


def _parse_iso(texts: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The quick path, for the usual spelling."""
    matches = map(_ISO.fullmatch, texts.tolist())
    groups = np.array([(match.lastindex or 0) if match else -1 for match in matches], int)
    stamps = np.full(len(texts), NO_TIME)
    for alike in (groups == 0, groups == 1):  # pandas 2 lends one stamp's offset to the next
        if alike.any():
            parsed = pd.to_datetime(texts[alike], format="ISO8601", utc=True, errors="coerce")
            stamps[alike] = _to_seconds(parsed)
    return stamps, groups == 1


def _parse_spelled(texts: list[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Read the texts in each order, parsing each different date and time of day only once."""
    cuts = [match.end() if (match := _BEFORE_CLOCK.match(text)) else len(text) for text in texts]
    day_of, days = _distinct([text[:cut] for text, cut in zip(texts, cuts, strict=True)])
    clock_of, clocks = _distinct([text[cut:] for text, cut in zip(texts, cuts, strict=True)])
    clock, in_utc = _since_midnight(clocks.str.lstrip("t ,_").replace("", "0"))
    readings = {order: day[day_of] + clock[clock_of] for order, day in _parse_days(days).items()}
    return readings, in_utc[clock_of]


def _distinct(texts: list[str]) -> tuple[np.ndarray, pd.Series]:
    codes, different = pd.factorize(np.array(texts, object))
    return codes, pd.Series(different, dtype=object)


def _parse_days(texts: pd.Series) -> dict[str, np.ndarray]:
    """Read dates in each order. Those that state their order read the same in all."""
    parts = texts.str.replace(f"^{_COMPACT}$", r"\1-\2-\3", regex=True).str.extract(f"^{_SPELLED}$")
    fields = parts[["a", "b", "c"]].fillna("").to_numpy(str).T
    is_name, is_year = np.char.isalpha(fields), np.char.str_len(fields) == 4
    distinct, codes = np.unique(fields, return_inverse=True)
    numbers = np.array([_field_number(text) for text in distinct])[codes].reshape(fields.shape)
    stated = np.select(
        [is_name[0], is_year[0], is_name[1] & is_year[2]], ["mdy", "ymd", "dmy"], default=""
    )
    is_serial = texts.str.fullmatch(_SERIAL).to_numpy(bool)
    days = texts.where(is_serial).str.replace(",", ".").astype(float).to_numpy()
    serials = _SPREADSHEET_EPOCH + np.round(days * 86400).astype("m8[s]")

    readings = {}
    for order in DATE_ORDERS:
        year, month, day = (numbers[order.index(letter)] for letter in "ymd")
        dates = dates_from_parts(full_year(year), month, day)
        readings[order] = np.where(is_name[order.index("d")], NO_TIME, dates)
    fixed = np.select([stated == order for order in readings], list(readings.values()), serials)
    is_fixed = is_serial | (stated != "")
    return {order: np.where(is_fixed, fixed, each) for order, each in readings.items()}


def _field_number(text: str) -> float:
    if (whole := re.sub(r"[.,]0+$", "", text)).isdecimal():
        return float(whole)
    return vocabulary.month_number(text) or np.nan


def _since_midnight(texts: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    parts = texts.str.extract(f"^{_CLOCK}$")
    hour, minute = (parts[name].astype(float).fillna(0).to_numpy() for name in ("hour", "minute"))
    second = parts["second"].fillna("0").str.replace(",", ".").astype(float).to_numpy()
    halved, in_utc = parts["half"].notna().to_numpy(), parts["zone"].notna().to_numpy()
    valid = parts["hour"].notna().to_numpy() & (minute < 60) & (second <= 60)
    valid &= ~(halved & (hour > 12))
    hour = np.where(halved, hour % 12 + 12 * (parts["half"] == "p").to_numpy(bool), hour)
    seconds = np.round(hour * 3600 + minute * 60 + second)
    seconds[~valid | (seconds > 86400)] = np.nan
    for zone in parts["zone"].dropna().unique():
        offset = parse_offset(zone)
        ahead = np.nan if offset is None else offset.total_seconds()
        seconds[(parts["zone"] == zone).to_numpy(bool)] -= ahead
    return seconds.astype("m8[s]"), in_utc


def _choose(
    readings: dict[str, np.ndarray],
    order: str | None,
    table: Table,
    column: str,
    codes: np.ndarray,
    spelled: np.ndarray,
) -> np.ndarray:
    """The reading in the order given, or else in the only order that fits."""
    failures = {name: np.isnat(stamps).sum() for name, stamps in readings.items()}
    if order is not None:
        return readings[order]
    first, *others = (name for name in readings if failures[name] == min(failures.values()))
    if others and not failures[first]:
        # Only the right order makes a long run of consecutive days.
        first, *others = [n for n in (first, *others) if _run_on(readings[n])] or (first, *others)
    for other in others if not failures[first] else ():
        differs = np.zeros(len(spelled), bool)
        differs[spelled] = readings[first] != readings[other]
        if differs.any():
            raise AmbiguousDatesError(
                f"{table.source}: {table.quote(column, differs[codes])}, and every date can be "
                f"read as {first} or as {other}."
            )
    return readings[first]


def _run_on(stamps: np.ndarray) -> bool:
    steps = np.diff(np.unique(stamps.astype("M8[D]"))).astype(int)
    return len(steps) > 12 and np.mean(steps == 1) > 0.95


@dataclass(frozen=True, eq=False)
class TimeColumns:
    times: Times
    columns: tuple[str, ...]  # all that speak of time, used or not
    offset: dt.timedelta | None  # from UTC, if a heading states it


def stated_offset(table: Table, *columns: str) -> dt.timedelta | None:
    """The zone in a heading such as "Date Time, GMT-07:00"."""
    heading = " ".join(map(table.heading, columns)).lower()
    match = _ZONE.search(heading.replace("(tu)", "utc"))  # temps universel
    return parse_offset(match[0]) if match else None


def find_times(
    table: Table, order: str | None = None, column: str | None = None, *, padded: bool = False
) -> TimeColumns | None:
    """Read each row's time, or give None if the table has none.

    It may stand in one column, in a date and a time of day, or in year, month, day (or day of
    the year), hour and minute. `column` names the one with the date, where that is in doubt.
    If months may be `padded` to 31 days, a day that its month lacks is NaT.
    """
    named = _stamp_columns(table)
    parts = _date_parts(table)
    named = [name for name in named if name not in parts]
    clocks = [name for name in named if name != column and _holds_clock(table, name)]
    dated = [column] if column else [name for name in named if name not in clocks]
    hour, minute = table.find(*vocabulary.HOUR), table.find(*vocabulary.MINUTE)
    if minute and not hour and table.keys[minute] == "min":  # a temperature, more likely
        minute = None

    # A date outranks a day of the year, which some count to 366 in every year.
    beside_date = len(parts) == 3 and all(table.keys[name] in _DATE for name in dated)
    if parts and not column and (beside_date or not dated):
        used, times = parts, _from_parts(table, parts, padded)
    elif stamp := _choose_stamp(table, dated):
        used, times = [stamp], parse_times(table, stamp, order)
    else:
        return None
    if not (times.stamps > times.stamps.astype("M8[D]")).any() and not times.in_utc.any():
        if len(clocks) > 1:
            raise table.error(f"has several times of day: {listed(clocks)}. Keep one.")
        if clock := next(iter(clocks), hour):
            used = [*used, clock]
            is_whole = table.test(clock, lambda text: len(text) <= 2).all()
            times = _add_clock(table, times, clock, minute if clock == hour or is_whole else None)
        elif minute and (minutes := parse_numbers(table, minute)).max() >= 60:
            odd = ~np.isin(minutes, range(1441))
            table.refuse(minute, odd, "which is not a minute of the day.")
            times = Times(times.stamps + minutes.astype("m8[m]"), times.in_utc)
    every = dict.fromkeys(filter(None, [*used, *named, *parts, hour, minute]))
    return TimeColumns(times, tuple(every), stated_offset(table, *used))


def _stamp_columns(table: Table) -> list[str]:
    headings = {column: set(words(column)) for column in table.columns}
    named = [c for c, parts in headings.items() if parts & vocabulary.STAMP and "zone" not in parts]
    # "Temperature in the hour before" is no time.
    named = [c for c in named if not headings[c] & (vocabulary.WEATHER | vocabulary.RAIN)] or named
    if len(named) > 1:  # such as a time of observation that nobody filled in
        named = [column for column in named if table.test(column, bool).any()] or named
    if any(_looks_dated(table, column) for column in named):
        return named
    maybe = (c for c, parts in headings.items() if parts & vocabulary.MAYBE_STAMP)
    return [*named, *[c for c in maybe if c not in named and _looks_dated(table, c)][:1]]


def _looks_dated(table: Table, column: str) -> bool:
    return bool(_LOOKS_DATED.match(str(table.cells[column].iloc[0]).strip()))


def _holds_clock(table: Table, column: str) -> bool:
    first = table.rows(np.arange(len(table)) < 20)
    short = first.test(column, re.compile(r".{0,4}$|.{0,2}[:h]|\d{1,4} ?[A-Za-z]+$").match)
    return bool((short & ~np.isnat(parse_clock(first, column)[0])).any())


def _choose_stamp(table: Table, dated: list[str]) -> str | None:
    if len(dated) > 1:
        in_utc = [name for name in dated if stated_offset(table, name) == dt.timedelta(0)]
        exact = table.find("time", "timestamp", "datetime", "date_time")
        if exact in dated:
            return exact
        if len(observed := [name for name in dated if {"ob", "obs"} & set(words(name))]) == 1:
            return observed[0]  # the others say when it was filed
        if len(in_utc) != 1:
            raise table.error(f"has several columns of dates: {listed(dated)}. Keep one.")
        return in_utc[0]
    if dated:
        return dated[0]
    first = table.columns[0]  # an index that was saved without a name, or under another one
    is_compact = str(table.cells[first].iloc[0]).isdecimal()  # may as well be a station's code
    return first if _looks_dated(table, first) and not is_compact else None


def _date_parts(table: Table) -> list[str]:
    year, month, day = (
        table.find(*names) for names in (vocabulary.YEAR, vocabulary.MONTH, vocabulary.DAY)
    )
    if year and month and not day and (date := table.find(*_DATE)):
        day = date if table.test(date, lambda text: len(text) <= 2).all() else None
    if year and month and day and not _looks_dated(table, day):
        return [year, month, day]
    day = table.find(*vocabulary.DAY_OF_YEAR)
    return [year, day] if year and day and not _looks_dated(table, day) else []


def month_numbers(table: Table, column: str) -> np.ndarray:
    """Each cell's whole number, or that of the month that it names. NaN for anything else."""
    codes, texts = table.distinct(column)
    return np.array([_field_number(text) for text in texts], float)[codes]


def _parse_months(table: Table, column: str) -> np.ndarray:
    months = month_numbers(table, column)
    table.refuse(column, ~np.isin(months, range(1, 13)), "which is not a month.")
    return months


def _from_parts(table: Table, columns: list[str], padded: bool) -> Times:
    year, day = parse_numbers(table, columns[0]), parse_numbers(table, columns[-1])
    table.refuse(columns[0], ~np.isin(year, range(1800, 2200)), "which is not a four-digit year.")
    if len(columns) == 3:
        dates = dates_from_parts(year, _parse_months(table, columns[1]), day)
        invalid = np.isnat(dates) & ~(padded & np.isin(day, (29, 30, 31)))
    else:
        ones = np.ones_like(year)
        is_short = np.isnat(dates_from_parts(year, 2 * ones, 29 * ones))
        if 366 in day[is_short] and 60 not in day[is_short]:  # 1 March is day 61 in every year
            day = day - (is_short & (day > 60))
        new_year = dates_from_parts(year, ones, ones)
        dates = new_year + ((day - 1) * 86400).astype("m8[s]")
        invalid = (dates.astype("M8[Y]") != new_year) | (day % 1 != 0)
    table.refuse(columns[-1], invalid, "and there is no such day. Correct or delete the row.")
    return Times(dates, np.zeros(len(table), bool))


def _add_clock(table: Table, dates: Times, clock: str, minute: str | None) -> Times:
    since_midnight, in_utc = parse_clock(table, clock)
    table.refuse(clock, np.isnat(since_midnight), "which is not a time of day. Write it as 21:00.")
    if minute:
        minutes = parse_numbers(table, minute)
        table.refuse(minute, ~np.isin(minutes, range(60)), "which is not a minute from 0 to 59.")
        since_midnight = since_midnight + minutes.astype("m8[m]")
    return Times(dates.stamps + since_midnight, in_utc)
