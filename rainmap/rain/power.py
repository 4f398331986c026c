"""What is particular to NASA POWER's daily files: their columns and their header block."""

import re
from dataclasses import dataclass

import numpy as np

from rainmap.rain.tables.numbers import parse_numbers
from rainmap.rain.tables.table import Table

RAIN_COLUMNS = ("PRECTOTCORR", "PRECTOT")

_FILLS = (9999, 9999.9, 99999)
_MOST_PASCALS = 120_000
_DEGREES = r"\D*?(-?\d+(?:[.,]\d+)?)"
_LOCATION = re.compile(rf"latitude{_DEGREES}\W+longitude{_DEGREES}", re.IGNORECASE)


@dataclass(frozen=True)
class Variable:
    kind: str  # humidity, temperature, pressure or wind
    description: str
    other_names: tuple[str, ...] = ()  # in tables that are not POWER's


WEATHER = {
    "RH2M": Variable("humidity", "relative humidity", ("humidity", "relative_humidity", "rh")),
    "QV2M": Variable("humidity", "specific humidity", ("specific_humidity",)),
    "T2MDEW": Variable("humidity", "dew point", ("dew_point", "dewpoint")),
    "T2M": Variable("temperature", "mean temperature", ("temperature", "temp", "tmean", "tavg")),
    "T2M_MAX": Variable("temperature", "maximum temperature", ("tmax", "max_temperature")),
    "T2M_MIN": Variable("temperature", "minimum temperature", ("tmin", "min_temperature")),
    "PS": Variable("pressure", "surface pressure", ("pressure", "surface_pressure")),
    "WS2M": Variable("wind", "wind speed", ("wind", "wind_speed", "windspeed")),
    "WS2M_MAX": Variable("wind", "maximum wind speed", ("max_wind_speed",)),
    "WS10M": Variable("wind", "wind speed at 10 m"),
    "WD2M": Variable("wind", "wind direction", ("wind_direction",)),
    "WD10M": Variable("wind", "wind direction at 10 m"),
}
DIRECTIONS = ("WD2M", "WD10M")
_UNITS = re.compile(
    r"(_(c|f|k|deg|degc|degrees|pct|percent|pa|hpa|kpa|mb|m|s|ms|km|h|kmh|kt|g|kg|1))+$"
)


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
