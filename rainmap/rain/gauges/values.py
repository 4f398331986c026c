"""Which column holds the rain, in what units, and which of its values can be trusted."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.text import listed
from rainmap.rain.gauges.form import BUCKETS, GaugeForm, form_option
from rainmap.rain.gauges.record import REJECTED
from rainmap.rain.tables import vocabulary
from rainmap.rain.tables.table import Table, key, parse_numbers, words
from rainmap.rain.tables.vocabulary import names_rain, terms

_NOT_RAIN = {*vocabulary.WEATHER, "battery", "level", "flow", "discharge"}
_DESCRIBING_WORDS = {
    *("amount", "daily", "depth", "gauge", "hourly", "sum", "tot", "total", "journaliere"),
    *("amt", "hauteur", "de", "diaria", "diario", "horaria", "horario"),
}
_COUNTER_WORDS = {"cumulative", "cum", "counter", "running", "cumulee", "compteur", "contador"}
_SUMMED_WORDS = {*_COUNTER_WORDS, "cumul", "acumulada", "acumulado", "accumulated"}
_DERIVED_WORDS = {"rate", "intensity", "intensite", "intensidad", "intensidade", "max"}
_DERIVED_WORDS |= {"duration", "dur", "period", "attributes", "q", "j"}
_FLAG_WORDS = {"quality", "flag", "flags", "qc", "qflag", "qa", "qualite", "calidad", "qualidade"}
_HOUR = re.compile(r"(h|hr|hour|hora|heure)?_?([01]?\d|2[0-4])(_?00|h)?")
_TIP_WORDS = {"event", "events", "tip", "tips"}
_FAULT = re.compile(r"clog|block|error|fault|bad|suspect|missing|invalid")
_NOT_STATIONS = re.compile(
    r"|(column|unnamed)_\d+|index|id|no|record|total|mean|average|(note|remark|comment)s?|"
    r"observations?|observaciones|observacoes|moyenne|promedio|cumul|acumulado|"
    + "|".join((*vocabulary.YEAR, *vocabulary.DAY, *vocabulary.DAY_OF_YEAR, "month", "mois", "mes"))
)
_UNITS_IN_TITLE = re.compile(r"(?=(?:[(\[]|\b(?:in|en|em|unit[eés]*|unidade?s?)\b[: ]+)([^)\]]*))")
_FILLS = (888.8, 999, 999.9, 999.99, 6999, 7999, 8888, 9999, 9999.9, 99999)
_UNREAD = ("*", "acc", "accum", "accumulated", "->", "→", "↓")
_NAMED_DEPTHS = {
    **dict.fromkeys(("t", "tr", "tr.", "trace", "traces", "<0.1", "nil"), 0.0),
    **dict.fromkeys(("<0,1", "traza", "trazas", "traço", "traços", "ip", "néant", "nt"), 0.0),
    **dict.fromkeys((*_UNREAD, "**", "***", "****"), np.nan),
}
_GOOD = {
    *("good", "ok", "valid", "pass", "passed", "t", "trace"),
    *("bon", "bonne", "valide", "validé", "bueno", "buena", "valido", "válido", "bom", "boa"),
}
_BAD = {
    *("bad", "suspect", "doubtful", "wrong", "error", "erroneous", "invalid", "fail", "failed"),
    *("missing", "m", "estimated", "acc", "accumulated", "e", "dubious"),
    *("douteux", "douteuse", "mauvais", "erroné", "invalide", "estimé", "manquant", "dudoso"),
    *("sospechoso", "malo", "erróneo", "inválido", "estimado", "duvidoso", "suspeito", "errado"),
}
_UNIT_PATTERNS = {
    "0.1mm": r"0[.,]1 ?mm|1/10 ?mm|(tenths?|dixi[eè]mes?|d[eé]cim[ao]s?)\b.*mm",
    "mm/h": r"\bmm ?(/|per)? ?(h|hr|hour|heure|hora)\b",
    "mm/day": r"\bmm ?(/|per) ?(d|day|j|jour|d[ií]a)\b",
    "in/h": r"\b(in|inch|inches) ?(/|per) ?(h|hr|hour)\b",
    "mm": r"\b(mm|mill?[ií]m[eè]t(er|re|ro)s?)\b(?! ?/)",
    "cm": r"\bcm\b(?! ?/)",
    "in": r"\b(inch(es)?|pouces|pulgadas|polegadas)\b(?! ?/)|\bin\b(?! ?[\w/])",
}


class NoRainError(RainmapError):
    """A table seems to hold other variables. Beside a sheet of rain, it is passed over."""


class OtherVariableError(NoRainError):
    """A table says that it holds another variable. Beside any rain, it is passed over."""


def stated_units(table: Table, column: str) -> str | None:
    """The units in the heading, or else those in a column of units."""
    heading = table.heading(column)
    units = _units_in(heading) or _units_in_rows(table)
    is_rate = bool({"rate", "intensity"} & terms(heading))
    return None if is_rate and "/" not in (units or "") else units


def units_in_titles(titles: Iterable[str]) -> str | None:
    """As in "Daily rainfall (mm)" or "Units: inches", but not "Rain days have 0.1 mm or more"."""
    subjects = {*vocabulary.RAIN, *vocabulary.UNITS, "unites", "unidades"}
    lines = [line.lower() for line in titles if subjects & set(words(line))]
    found = {
        _units_in(text)
        for line in lines
        for text in _UNITS_IN_TITLE.findall(line)
        if any(re.match(pattern, text) for pattern in _UNIT_PATTERNS.values())
    }
    return found.pop() if len(found) == 1 else None


def is_from_noaa(table: Table) -> bool:
    """NOAA heads rain PRCP whether it is in mm, in tenths of a mm or in inches."""
    if (element := table.find("element")) and table.test(element, "PRCP".__eq__).any():
        return True
    keys = set(table.keys.values())
    marks = {"prcp_attributes", "frshtt"}
    return "prcp" in keys and bool(marks & keys or {"station", "name", "date"} <= keys)


def other_variable(table: Table) -> str | None:
    """The word by which a table's sheet, titles or file say that it does not hold rain."""
    for text in (table.sheet, " ".join(table.preamble), table.file):
        if names_rain(text):
            return None
        if other := weather_in(text, short=text == table.sheet):
            return other
    return None


def weather_in(text: str, *, short: bool = False) -> str | None:
    """The word for another variable. A `short` one may be a scratch file, Texas or Tunisia."""
    said = terms(text) if short else terms(text) - {"temp", "tx", "tn"}
    return min(vocabulary.WEATHER & said, default=None)


def has_dry_spells(table: Table) -> bool:
    is_zero = re.compile(r"0([.,]0*)?").fullmatch
    return any(table.test(column, is_zero).mean() > 0.2 for column in table.columns)


def is_seldom_dry(table: Table) -> bool:
    """Whether too few cells are zero, or without a number, for a table of rain."""
    if has_dry_spells(table):
        return False
    is_positive = re.compile("[1-9]").search
    return bool(np.mean([table.test(c, is_positive).mean() for c in table.columns]) > 0.85)


@lru_cache(maxsize=2**15)
def is_flag(column: str) -> bool:
    return any(word in _FLAG_WORDS or word.endswith("flag") for word in words(column))


def is_headed_as_counter(table: Table, column: str) -> bool:
    return bool(_COUNTER_WORDS & terms(table.heading(column)))


def rain_columns(table: Table, taken: Collection[str], form: GaugeForm, *, long: bool) -> list[str]:
    """The one column of rain, or in a table that is not `long`, perhaps one for each station."""
    free = [c for c in table.columns if c not in taken and not is_flag(c)]
    if chosen := [column for name in form.column for column in _matching(table, free, name)]:
        if long and len(chosen) > 1:
            raise RainmapError(f"{table.source}: give only one of {listed(chosen)} as the rain.")
        return chosen
    # A word of its own outranks a part of one, as in rain and rainRate.
    named = [column for column in free if vocabulary.RAIN & set(words(column))]
    named = named or list(filter(names_rain, free))
    named = [column for column in named if not _is_derived(table, column)] or named
    named = [column for column in named if not _SUMMED_WORDS & terms(column)] or named
    stations = [column for column in free if not _NOT_STATIONS.fullmatch(table.keys[column])]
    wide = not long and not any(_NOT_RAIN & terms(column) for column in stations)
    error = RainmapError
    if form.column and "rain_mm" not in table.keys.values():
        problem, error = f"has no column {listed(map(repr, form.column))}", NoRainError
    elif plain := table.find("rain_mm", "prectotcorr", "mean_amount_mm", "mean_amount"):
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
    elif value := table.find(*vocabulary.VALUE, "amount_mm"):
        return [value]
    elif len(tips := [column for column in free if counts_tips(column, form)]) == 1:
        return tips
    elif len(stations) == 24 and all(_HOUR.fullmatch(table.keys[column]) for column in stations):
        problem = "may have a column for each hour, which is not read, or for each station"
    elif stations and wide:
        return stations
    elif letter := table.find("p", "pp"):  # too short to be told from a station's name, or pressure
        if not np.nanmin(parse_numbers(table, letter), initial=np.inf) > 0:
            return [letter]
        problem = f"may have rain or pressure under {letter!r}"
    else:
        problem, error = "has no column named as rain", NoRainError
    if not free:
        raise table.error("has no column of rain. Add one named rain_mm.")
    raise error(
        f"{table.source} {problem}. Give {form_option('column')} one of: {listed(free, 20)}."
    )


def _is_derived(table: Table, column: str) -> bool:
    """Such as the peak rate, which a logger writes beside the depth."""
    return bool(_DERIVED_WORDS & terms(table.heading(column)))


def _may_be_a_place(table: Table, column: str) -> bool:
    """Such as Rain Valley."""
    others = set(words(column)) - vocabulary.RAIN - _DESCRIBING_WORDS
    return bool(others) and not stated_units(table, column)


def counts_tips(column: str, form: GaugeForm) -> bool:
    return form.units in BUCKETS and bool(_TIP_WORDS & terms(column))


def is_unread(text: str) -> bool:
    """Whether a day's mark says that its rain is in the next reading."""
    return text.casefold() in _UNREAD


def names_a_station(column: str) -> bool:
    is_value = set(words(column)) <= {*vocabulary.VALUE, "p", "pp"} or key(column) == "data_value"
    return not (names_rain(column) or is_value)


def read_values(table: Table, column: str, form: GaugeForm, *, alone: bool) -> np.ndarray:
    """The column in its own units: NaN for blanks and fill values, `REJECTED` if flagged."""
    units = stated_units(table, column) or form.units or ""
    values = parse_numbers(table, column, _NAMED_DEPTHS, units if units[:1].isalpha() else "")
    values[(values < 0) | np.isin(values.astype("f4"), np.array(form.fill, "f4"))] = np.nan
    if not form.counter:  # which passes through every number
        values[np.isin(values.astype("f4"), np.array(_FILLS, "f4"))] = np.nan
    for flags in _flag_columns(table, column, alone):
        values[~_is_good(table, flags, form, ~np.isnan(values))] = REJECTED
    if attributes := table.find(f"{column} attributes"):  # GHCN's second one marks a failed check
        values[table.test(attributes, re.compile(r"[^,]*,[A-Z]").match)] = REJECTED
    return values


def _units_in(text: str) -> str | None:
    text = text.lower().replace("_", " ")
    return next((u for u, pattern in _UNIT_PATTERNS.items() if re.search(pattern, text)), None)


def _units_in_rows(table: Table) -> str | None:
    if not (column := table.find(*vocabulary.UNITS)):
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
    flags = {other: set(k.split("_")) for other, k in table.keys.items() if is_flag(k)}
    subjects = {
        other: {w for w in parts if not (is_flag(w) or _FAULT.match(w))}
        - {"code", "control", "data", "de"}
        for other, parts in flags.items()
    }
    found = [
        other
        for other, subject in subjects.items()
        if subject == own
        or (alone and {w for w in subject if not w.isdecimal()} <= own | vocabulary.RAIN)
        or (subject <= own and not any(subject == set(words(c)) for c in table.columns))
    ]
    if alone and table.find("s_flag") and (failed := table.find("q_flag")):  # GHCN's
        found.append(failed)
    if not alone and sum(not subject for subject in subjects.values()) > 1:
        beside = table.columns[table.columns.index(column) + 1 :][:1]  # each has its own "Flag"
        found = [other for other in found if subjects[other] or other in beside]
    # A status may also be a logger's own code, which says nothing of the rain.
    status = table.find("status", "statut", "etat", "estado")
    if status and table.test(status, lambda t: _flag(t) in _BAD).any():
        found.append(status)
    return found


def _is_good(table: Table, column: str, form: GaugeForm, has_value: np.ndarray) -> np.ndarray:
    flags = {_flag(text) for text in table.rows(has_value).distinct(column)[1]}
    is_tahmo_scale = "quality" in words(column) and flags <= {"1", "2", "3", "4", "blank"}
    if "flag" in words(column) and flags == {"1", "blank"}:  # 1 may as well mean "flagged"
        is_tahmo_scale = False
    if form.good_flag:
        good = set(map(_flag, form.good_flag))
    elif flags <= {"blank", *_GOOD, *_BAD}:
        # Where good readings are marked, an unmarked one is not known to be good.
        good = _GOOD if flags & (_GOOD - {"t", "trace"}) else {"blank", *_GOOD}
    elif _FAULT.search(table.keys[column]) and flags <= {"0", "1", "false", "true", "blank"}:
        good = {"0", "false", "blank"}
    elif is_tahmo_scale:
        good = {"1"}
    else:
        raise RainmapError(
            f"{table.source}: cannot tell which flags under {column!r} mark good readings: "
            f"{listed(sorted(flags), 10)}. Name each good one with {form_option('good_flag')}."
        )
    is_known = has_value | table.test(column, lambda text: _flag(text) in _BAD - {"m", "missing"})
    return table.test(column, lambda text: _flag(text) in good) | ~is_known


def _flag(text: str) -> str:
    return re.sub(r"[.,]0$", "", text.strip().casefold()) or "blank"
