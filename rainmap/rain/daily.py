"""The one reader of daily series: NASA POWER, `rainmap extract`, or any table of date and rain."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.text import listed
from rainmap.core.windows import DAY, format_duration
from rainmap.rain.gauges import values
from rainmap.rain.gauges.form import UNITS, FormLike, GaugeForm, form_option
from rainmap.rain.gauges.layout import is_simulated, named_column
from rainmap.rain.gauges.record import station_key
from rainmap.rain.gauges.stations import (
    STATION_COLUMNS,
    coordinate_columns,
    position_columns,
    positions_in,
)
from rainmap.rain.tables.dates import (
    DATE_ORDERS,
    TIME_WORDS,
    AmbiguousDatesError,
    find_times,
    parse_times,
)
from rainmap.rain.tables.reader import TableLike, read_table
from rainmap.rain.tables.table import Table, parse_numbers

RAIN_COLUMNS = ("PRECTOTCORR", "PRECTOT")

_FILLS = (9999, 9999.9, 99999)
_MOST_PASCALS = 120_000
_DEGREES = r"\D*?(-?\d+(?:[.,]\d+)?)"
_LOCATION = re.compile(rf"latitude{_DEGREES}\W+longitude{_DEGREES}", re.IGNORECASE)
DIRECTIONS = ("WD2M", "WD10M")
_UNITS = re.compile(
    r"(_(c|f|k|deg|degc|degrees|pct|percent|pa|hpa|kpa|mb|m|s|ms|km|h|kmh|kt|g|kg|1))+$"
)

RAIN = "rain_mm"

_RAIN_COLUMNS = (*RAIN_COLUMNS, RAIN, "mean_amount_mm", "mean_amount", "amount_mm")
_WORLD_RECORD_MM = 1825  # La Réunion, January 1966
_LEAST_VALID_FRACTION = 0.9  # of a polygon; the pixels along its edge seldom cover all of it


@dataclass(frozen=True)
class WeatherVariable:
    kind: str  # humidity, temperature, pressure or wind
    description: str
    other_names: tuple[str, ...] = ()  # in tables that are not POWER's


WEATHER = {
    "RH2M": WeatherVariable(
        "humidity", "relative humidity", ("humidity", "relative_humidity", "rh")
    ),
    "QV2M": WeatherVariable("humidity", "specific humidity", ("specific_humidity",)),
    "T2MDEW": WeatherVariable("humidity", "dew point", ("dew_point", "dewpoint")),
    "T2M": WeatherVariable(
        "temperature", "mean temperature", ("temperature", "temp", "tmean", "tavg")
    ),
    "T2M_MAX": WeatherVariable("temperature", "maximum temperature", ("tmax", "max_temperature")),
    "T2M_MIN": WeatherVariable("temperature", "minimum temperature", ("tmin", "min_temperature")),
    "PS": WeatherVariable("pressure", "surface pressure", ("pressure", "surface_pressure")),
    "WS2M": WeatherVariable("wind", "wind speed", ("wind", "wind_speed", "windspeed")),
    "WS2M_MAX": WeatherVariable("wind", "maximum wind speed", ("max_wind_speed",)),
    "WS10M": WeatherVariable("wind", "wind speed at 10 m"),
    "WD2M": WeatherVariable("wind", "wind direction", ("wind_direction",)),
    "WD10M": WeatherVariable("wind", "wind direction at 10 m"),
}


def weather_columns(table: Table) -> dict[str, str]:
    """The table's column for each variable of `WEATHER` that it has. Units may follow a name."""
    found = {}
    for code, variable in WEATHER.items():
        names = {code.lower(), *variable.other_names}
        matches = [c for c, its_key in table.keys.items() if _UNITS.sub("", its_key) in names]
        if len(matches) > 1:
            raise table.error(
                f"has {variable.description} under both {matches[0]!r} and {matches[1]!r}. "
                "Keep one."
            )
        if matches:
            found[code] = matches[0]
    return found


def read_weather(table: Table, code: str, column: str) -> np.ndarray:
    """The column's numbers, with NaN for -999 and its like, and for a column of words."""
    is_text = table.cells[column].dtype.kind not in "iuf"
    if is_text and not table.distinct(column)[1].str.contains(r"\d").any():  # compass points, say
        return np.full(len(table), np.nan)
    values = parse_numbers(table, column, unit="%")
    ceiling = _MOST_PASCALS if code == "PS" else 999  # 999 hPa is a real pressure
    is_fill = (values <= -99) | (values >= ceiling) | np.isin(values, _FILLS)
    return np.where(is_fill, np.nan, values)


def stated_location(table: Table) -> tuple[float, float] | None:
    """The latitude and longitude in the header block."""
    match = _LOCATION.search("\n".join(table.preamble))
    if match is None:
        return None
    return float(match[1].replace(",", ".")), float(match[2].replace(",", "."))


@dataclass(frozen=True, eq=False)
class DailySeries:
    """One site's record.

    Attributes:
        days: a row for every date from the table's first to its last, NaN where missing. The
            columns are `rain_mm` and those of `WEATHER` that hold a value.
        from_maps: whether the rain was estimated from imagery, and not observed or reanalysed.
    """

    name: str
    source: str
    days: pd.DataFrame
    lat: float | None = None
    lon: float | None = None
    simulated: bool = False
    from_maps: bool = False

    @property
    def rain(self) -> pd.Series:
        return self.days[RAIN]


def read_daily(source: TableLike, form: FormLike = None) -> list[DailySeries]:
    """Read one series for each site in a CSV file, an XLSX file or a frame.

    A day has the date that the table gives it, or that of its `start`. Rain is in millimetres
    unless its heading or `form` says otherwise. `form` also settles which columns to use, the
    order of dates, fill values and flags; its other fields do not apply.
    """
    form = GaugeForm.of(form)
    table = read_table(source, {*TIME_WORDS, "start"})
    dates, time_columns = _dates(table, form)
    site_column = named_column(table, form.station_column) or table.find(*STATION_COLUMNS)
    weather = weather_columns(table)
    taken = {site_column, *time_columns, *weather.values(), *position_columns(table)}
    rain_column = _rain_column(table, set(filter(None, taken)), form)
    rows = pd.DataFrame(
        {
            RAIN: _millimetres(table, rain_column, form),
            **{code: read_weather(table, code, column) for code, column in weather.items()},
        },
        index=pd.DatetimeIndex(dates.astype("M8[ns]"), name="date"),
    )
    series = []
    for name, own in _sites(table, site_column, rain_column if form.column else None):
        part = table.rows(own)
        series.append(
            DailySeries(
                name,
                table.source,
                _every_day(part, rows[own]),
                *_location(part),
                simulated=is_simulated(part),
                from_maps=table.find("valid_fraction") is not None,
            )
        )
    if all(one.rain.isna().all() for one in series):
        needed = "rain amounts"
        if series[0].from_maps:
            needed += f" and a valid_fraction of {_LEAST_VALID_FRACTION} or more"
        raise table.error(f"has no value under {rain_column!r}. Give a table with {needed}.")
    return series


def _dates(table: Table, form: GaugeForm) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's date, and the columns that speak of time."""
    try:
        return _dates_in_order(table, form, form.date_order)
    except AmbiguousDatesError as error:
        # Only the right order makes a long run of consecutive days.
        for order in DATE_ORDERS:
            with contextlib.suppress(RainmapError):
                dates, columns = _dates_in_order(table, form, order)
                steps = np.abs(np.diff(dates[dates != np.roll(dates, 1)]).astype(int))
                if len(steps) > 12 and np.mean(steps == 1) > 0.95:
                    return dates, columns
        raise RainmapError(f"{error} Say which with {form_option('date_order')}.") from error


def _dates_in_order(
    table: Table, form: GaugeForm, order: str | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    start, end = table.find("start"), table.find("end")
    if start and end and not form.time_column:
        starts, ends = (parse_times(table, column, order).stamps for column in (start, end))
        if (other := ends - starts != DAY).any():
            length = format_duration(pd.Timedelta((ends - starts)[other][0]))
            raise table.error(
                f"line {table.cells.index[other][0]} covers {length}, not one day. "
                "Give daily totals, as `rainmap extract --by day` writes."
            )
        return starts.astype("M8[D]"), (start, end)
    found = find_times(table, order, named_column(table, form.time_column))
    if found is None:
        raise table.error(
            f"has no date among its columns: {listed(table.columns, 8)}. Give a daily table "
            "with a date column, with YEAR and DOY, or with YEAR, MO and DY."
        )
    dates = found.times.stamps.astype("M8[D]")
    if found.times.in_utc.any():  # midnight in Nairobi is the day before in UTC
        written = pd.Series(table.text(found.columns[0])).str[:10]
        as_written = pd.to_datetime(written, format="%Y-%m-%d", errors="coerce").to_numpy("M8[D]")
        dates = np.where(np.isnat(as_written), dates, as_written)
    return dates, found.columns


def _rain_column(table: Table, taken: set[str], form: GaugeForm) -> str:
    usual = None if form.column else table.find(*_RAIN_COLUMNS)
    column = usual or values.rain_columns(table, taken, form, long=True)[0]
    if "fraction" in table.keys[column]:
        raise table.error("has rainy fractions but no amounts. Use a model that gives amounts.")
    return column


def _millimetres(table: Table, column: str, form: GaugeForm) -> np.ndarray:
    factor, rate_seconds = UNITS[values.stated_units(table, column) or form.units or "mm"]
    if rate_seconds:
        factor *= DAY.total_seconds() / rate_seconds
    mm = values.read_values(table, column, form, alone=True) * factor
    if share := table.find("valid_fraction"):
        mm = np.where(parse_numbers(table, share) < _LEAST_VALID_FRACTION, np.nan, mm)
    return np.where((mm >= 0) & (mm <= _WORLD_RECORD_MM), mm, np.nan)


def _sites(
    table: Table, column: str | None, chosen_rain: str | None
) -> Iterator[tuple[str, np.ndarray]]:
    """The rows of each site, told apart by name or, as in POWER's regional files, by position."""
    if column:
        names = table.text(column)
        table.refuse(column, names == "", "so it has no site. Name it.")
    elif len((places := _positions(table)).dropna().drop_duplicates()) > 1:
        for heading, degrees in places.items():
            table.refuse(
                heading, degrees.isna().to_numpy(), "so it has no site. Give its position."
            )
        names = np.array([f"{table.name} {y:.9g} {x:.9g}" for y, x in places.to_numpy()], object)
    else:
        is_site = chosen_rain is not None and values.names_a_station(chosen_rain)
        names = np.full(len(table), chosen_rain if is_site else table.name, object)
    codes, spellings = pd.factorize(names)
    numbers, _ = pd.factorize(np.array([station_key(name) for name in spellings], object))
    firsts = np.unique(numbers, return_index=True)[1]
    sites = numbers[codes]
    return ((spellings[first], sites == number) for number, first in enumerate(firsts))


def _positions(table: Table) -> pd.DataFrame:
    """Each row's latitude and longitude, under the table's own headings. Empty if it has none."""
    lon, lat = coordinate_columns(table)
    if not (lat and lon):
        return pd.DataFrame()
    return pd.DataFrame(dict(zip((lat, lon), positions_in(table)[::-1], strict=True)))


def _location(table: Table) -> tuple[float | None, float | None]:
    if (places := _positions(table).dropna()).empty:
        return stated_location(table) or (None, None)
    lat, lon = places.iloc[0].tolist()
    return lat, lon


def _every_day(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """Put one site's rows on an unbroken calendar. A date may be repeated, but not contradicted."""
    if rows.index.has_duplicates:
        by_date = rows.groupby("date")
        if (clash := (by_date.transform("nunique") > 1).any(axis=1).to_numpy()).any():
            date = rows.index[clash][0]
            raise table.error(
                f"lines {listed(table.cells.index[rows.index == date], 3)} give different values "
                f"for {date:%Y-%m-%d}. Give one row a day for each site, and name the sites in a "
                "column headed `station`."
            )
        rows = by_date.first()
    rows = rows.sort_index()
    if len(rows) > 2 and (step := rows.index.diff().min()) > DAY:
        raise table.error(
            f"has rows that are at least {step.days} days apart. Give one row for each day."
        )
    return rows.loc[:, rows.notna().any() | (rows.columns == RAIN)].asfreq("D")
