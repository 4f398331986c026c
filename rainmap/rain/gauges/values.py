"""Which column holds the rain, in what units, and which of its values can be trusted."""

import re
from collections.abc import Collection

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.text import listed
from rainmap.rain.gauges.form import GaugeForm, form_option
from rainmap.rain.gauges.record import REJECTED
from rainmap.rain.tables.table import Table, key, parse_numbers, words

RAIN_WORDS = {
    *("rain", "rainfall", "precip", "precipitation", "precipitations", "prcp", "prec", "pr"),
    *("ppt", "rr", "prectotcorr", "pluie", "chuva", "lluvia"),
}
UNITS_COLUMNS = ("unit", "units")
_WEATHER_WORDS = {
    *("temp", "temperature", "tmax", "tmin", "t2m", "rh", "humidity", "wind", "pressure"),
    *("radiation", "battery", "level", "flow", "discharge"),
}
_DESCRIBING_WORDS = {"amount", "daily", "depth", "gauge", "hourly", "sum", "tot", "total"}
_COUNTER_WORDS = {"cumulative", "cum", "counter", "running"}
_FLAG_WORDS = {"quality", "flag", "flags", "qc", "qflag", "qa"}
_NOT_STATIONS = re.compile(
    r"|(column|unnamed)_\d+|index|id|no|record|total|mean|average|(note|remark|comment)s?"
)
_FILLS = (888.8, 999, 999.9, 999.99, 6999, 7999, 8888, 9999, 9999.9, 99999)
_NAMED_DEPTHS = {
    **dict.fromkeys(("t", "tr", "tr.", "trace", "traces", "<0.1", "nil"), 0.0),
    **dict.fromkeys(("*", "**", "***", "acc", "accum", "accumulated", "->", "→", "↓"), np.nan),
}
_GOOD = {"good", "ok", "valid", "pass", "passed", "t", "trace"}
_BAD = {
    *("bad", "suspect", "doubtful", "wrong", "error", "erroneous", "invalid", "fail", "failed"),
    *("missing", "m", "estimated", "acc", "accumulated"),
}
_UNIT_PATTERNS = {
    "0.1mm": r"0[.,]1 ?mm|1/10 ?mm|tenths?\b.*mm",
    "mm/h": r"\bmm ?(/|per)? ?(h|hr|hour)\b",
    "mm/day": r"\bmm ?(/|per) ?(d|day)\b",
    "in/h": r"\b(in|inch|inches) ?(/|per) ?(h|hr|hour)\b",
    "mm": r"\b(mm|millimet(er|re)s?)\b(?! ?/)",
    "cm": r"\bcm\b(?! ?/)",
    "in": r"\binch(es)?\b(?! ?/)|\bin\b(?! ?[\w/])",
}


def stated_units(table: Table, column: str) -> str | None:
    """The units in the heading, or else those in a column of units."""
    heading = table.heading(column)
    units = _units_in(heading) or _units_in_rows(table)
    is_rate = bool({"rate", "intensity"} & set(words(heading)))
    return None if is_rate and "/" not in (units or "") else units


def is_headed_as_counter(table: Table, column: str) -> bool:
    return bool(_COUNTER_WORDS.intersection(words(table.heading(column))))


def rain_columns(table: Table, taken: Collection[str], form: GaugeForm, *, long: bool) -> list[str]:
    """The one column of rain, or in a table that is not `long`, perhaps one for each station."""
    free = [c for c in table.columns if c not in taken and not _FLAG_WORDS & set(words(c))]
    if chosen := [column for name in form.column for column in _matching(table, free, name)]:
        if long and len(chosen) > 1:
            raise RainmapError(f"{table.source}: give only one of {listed(chosen)} as the rain.")
        return chosen
    named = [column for column in free if RAIN_WORDS & set(words(column))]
    stations = [column for column in free if not _NOT_STATIONS.fullmatch(table.keys[column])]
    wide = not long and not any(_WEATHER_WORDS & set(words(column)) for column in stations)
    if form.column and "rain_mm" not in table.keys.values():
        problem = f"has no column {listed(map(repr, form.column))}"
    elif plain := table.find("rain_mm"):
        return [plain]
    elif len(named) == 1 and wide and len(stations) > 1 and _may_be_a_place(table, named[0]):
        problem = f"may have a column for each station, or its rain in {named[0]!r} alone"
    elif len(named) == 1:
        return named
    elif named:
        # A logger also notes the gauge's height and the like, in other units or none.
        with_units = [column for column in named if stated_units(table, column)]
        if len(with_units) == 1 and table.notes.get(with_units[0]):
            return with_units
        problem, free = "has several columns that may be the rain", named
    elif value := table.find("value", "amount", "mm"):
        return [value]
    elif stations and wide:
        return stations
    else:
        problem = "has no column named as rain"
    if not free:
        raise table.error("has no column of rain. Add one named rain_mm.")
    raise RainmapError(
        f"{table.source} {problem}. Give {form_option('column')} one of: {listed(free, 20)}."
    )


def _may_be_a_place(table: Table, column: str) -> bool:
    """Such as Rain Valley."""
    others = set(words(column)) - RAIN_WORDS - _DESCRIBING_WORDS
    return bool(others) and not stated_units(table, column)


def names_a_station(column: str) -> bool:
    parts = set(words(column))
    return not (parts & RAIN_WORDS or parts <= {"value", "amount", "mm"})


def read_values(table: Table, column: str, form: GaugeForm, *, alone: bool) -> np.ndarray:
    """The column in its own units: NaN for blanks and fill values, `REJECTED` if flagged."""
    units = stated_units(table, column) or form.units or ""
    values = parse_numbers(table, column, _NAMED_DEPTHS, units if units[:1].isalpha() else "")
    values[(values < 0) | np.isin(values.astype("f4"), np.array(form.fill, "f4"))] = np.nan
    if not form.counter:  # which passes through every number
        values[np.isin(values.astype("f4"), np.array(_FILLS, "f4"))] = np.nan
    for flags in _flag_columns(table, column, alone):
        values[~_is_good(table, flags, form)] = REJECTED
    return values


def _units_in(text: str) -> str | None:
    text = text.lower().replace("_", " ")
    return next((u for u, pattern in _UNIT_PATTERNS.items() if re.search(pattern, text)), None)


def _units_in_rows(table: Table) -> str | None:
    if not (column := table.find(*UNITS_COLUMNS)):
        return None
    if len(found := set(filter(None, map(_units_in, table.distinct(column)[1])))) > 1:
        raise table.error(f"mixes units under {column!r}: {listed(sorted(found))}. Use one.")
    return next(iter(found), None)


def _matching(table: Table, columns: list[str], name: str) -> list[str]:
    """Columns with this name or, since loggers append serial numbers, the one that begins so."""
    exact = [column for column in columns if table.keys[column] == key(name)]
    begun = [column for column in columns if table.keys[column].startswith(key(name) + "_")]
    return exact or (begun if len(begun) == 1 else [])


def _flag_columns(table: Table, column: str, alone: bool) -> list[str]:
    own = set(table.keys[column].split("_"))
    found = []
    for other, other_key in table.keys.items():
        if _FLAG_WORDS.intersection(parts := other_key.split("_")):
            subject = set(parts) - _FLAG_WORDS - {"code", "control", "data"}
            if subject <= own or (alone and subject <= RAIN_WORDS):
                found.append(other)
    # A status may also be a logger's own code, which says nothing of the rain.
    if (status := table.find("status")) and table.test(status, lambda t: _flag(t) in _BAD).any():
        found.append(status)
    return found


def _is_good(table: Table, column: str, form: GaugeForm) -> np.ndarray:
    flags = {_flag(text) for text in table.distinct(column)[1]}
    is_tahmo_scale = "quality" in words(column) and flags <= {"1", "2", "3", "4", "blank"}
    if "flag" in words(column) and flags == {"1", "blank"}:  # 1 may as well mean "flagged"
        is_tahmo_scale = False
    if form.good_flag:
        good = set(map(_flag, form.good_flag))
    elif flags <= {"blank", *_GOOD, *_BAD}:
        # Where good readings are marked, an unmarked one is not known to be good.
        good = _GOOD if flags & (_GOOD - {"t", "trace"}) else {"blank", *_GOOD}
    elif is_tahmo_scale:
        good = {"1"}
    else:
        raise RainmapError(
            f"{table.source}: cannot tell which flags under {column!r} mark good readings: "
            f"{listed(sorted(flags), 10)}. Name each good one with {form_option('good_flag')}."
        )
    return table.test(column, lambda text: _flag(text) in good)


def _flag(text: str) -> str:
    return re.sub(r"[.,]0$", "", text.strip().casefold()) or "blank"
