"""Daily series of rain and weather, from whatever the gauge reader reads."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.windows import DAY, Windows
from rainmap.rain.gauges.form import FormLike, GaugeForm
from rainmap.rain.gauges.layout import Sheet
from rainmap.rain.gauges.reader import read_record
from rainmap.rain.gauges.record import DAY_S, HOUR_S, station_key
from rainmap.rain.gauges.timing import is_from_maps
from rainmap.rain.tables.reader import TableLike
from rainmap.rain.tables.table import Table, parse_numbers

_FILLS = (9999, 9999.9, 99999)
_MOST_PASCALS = 120_000
DIRECTIONS = ("WD2M", "WD10M")
_UNITS = re.compile(
    r"(_(c|f|k|deg|degc|degrees|pct|percent|pa|hpa|kpa|mb|m|s|ms|km|h|kmh|kt|g|kg|1))+$"
)

RAIN = "rain_mm"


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
    """Read one series for each site in a file or a frame, in the order in which they appear.

    A daily total has the date that the table gives it, or that of its `start`, unless `form` gives
    a reading hour. Finer readings are added up over the days of UTC.
    """
    gauges, sheets = read_record(source, None, GaugeForm.of(form), None, "written")
    if gauges.unreadable:  # of several sheets: the sites that are left would pass for all
        raise RainmapError(gauges.unreadable[0])
    numbers = {station_key(name): number for number, name in enumerate(gauges.stations.names)}
    found: dict[int, list[tuple[Sheet, pd.DataFrame]]] = defaultdict(list)
    for sheet in sheets:
        for name, weather in zip(sheet.names, _weather(sheet), strict=True):
            found[numbers[station_key(name)]].append((sheet, weather))

    series = []
    for number, parts in found.items():
        site, sheet = gauges.stations[number : number + 1], parts[0][0]
        days = pd.concat([weather for _, weather in parts]).groupby("date").first().asfreq("D")
        starts = days.index + gauges.daily.get(site.names[0], pd.Timedelta(0))
        days = days.dropna(axis=1, how="all")
        days.insert(0, RAIN, gauges.depth_at(Windows(starts, DAY), site)[:, 0])
        lat, lon = (None, None) if np.isnan(site.lat[0]) else (site.lat.item(), site.lon.item())
        from_maps = sheet.rows is not None and is_from_maps(sheet.rows.table)
        series.append(
            DailySeries(site.names[0], sheet.source, days, lat, lon, sheet.simulated, from_maps)
        )
    return series


def _weather(sheet: Sheet) -> list[pd.DataFrame]:
    """For each of the sheet's stations, its rows by date. Only daily rows give their weather."""
    assert sheet.rows is not None
    table, station, start = sheet.rows
    dates = pd.DatetimeIndex(start.astype("M8[D]").astype("M8[ns]"), name="date")
    is_daily = all((rows.end - rows.start >= DAY_S - HOUR_S).all() for _, rows in sheet.batches)
    is_wide = station.max() + 1 < len(sheet.names)
    columns = weather_columns(table) if is_daily and not is_wide else {}
    rows = pd.DataFrame({code: read_weather(table, code, c) for code, c in columns.items()}, dates)
    if is_wide:
        return [rows] * len(sheet.names)
    return [own for _, own in rows.groupby(station)]
