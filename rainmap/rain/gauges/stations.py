"""Tables of named points."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.core.text import counted, listed
from rainmap.rain.gauges.record import station_key
from rainmap.rain.tables import vocabulary
from rainmap.rain.tables.reader import TableLike, names_a_coordinate, read_table, table_from_frame
from rainmap.rain.tables.table import Rows, Table, key, parse_degrees, parse_numbers, words
from rainmap.rain.tables.vocabulary import LATITUDE, LONGITUDE

logger = logging.getLogger(__name__)

_NAME_COLUMNS = (*vocabulary.STATION, *vocabulary.CODE, "point", "town", "village")
SAME_PLACE_DEGREES = 0.01  # about a kilometre: rounding, not a move
_MINUTES = {"min", "mins", "minute", "minutes", "mn", "minuto", "minutos"}
_SECONDS = {"sec", "secs", "second", "seconds", "seconde", "secondes", "seg", "segundos"}
_HEMISPHERE_WORDS = {"hem", "hemi", "hemis", "hemisphere", "ns", "ew"}
_PARTS = _MINUTES | _SECONDS | _HEMISPHERE_WORDS
_SIDES = {
    "n": ("n", "north", "nord", "norte"),
    "s": ("s", "south", "sud", "sur", "sul"),
    "e": ("e", "east", "est", "este", "leste"),
    "w": ("w", "west", "o", "ouest", "oeste"),
}
_JOINED = re.compile(r"(lat|long?)(?:_?(d|deg|m|min)|(s|sec))")  # as in Latd and Latm
_PART_LETTERS = {"d": "deg", "m": "min", "s": "sec"}
# What a block of details calls its station, the surest first.
_NAME_LABELS = (
    *("station_name", "nom_de_la_station", "nombre_de_la_estacion", "nome_da_estacao", "station"),
    *("estacao", "estacion", "poste", "device_name", "site_name", "site", "nome", "nombre", "nom"),
    *("name", "station_id", "station_code", "codigo_wmo", "codigo_estacao", "codigo", "code", "id"),
)
_BETWEEN_DETAILS = re.compile(r"[:=]|[ ,;]+(?=(?:lat|lon|alt|elev)\w*\W+\d|[^\s:=]+ ?[:=])", re.I)
_STATED_ANGLE = (
    r"\b(?i:{})\b(?: ?\(([^)]*)\))?[ .:=]*"
    r"((?:[NSEWO] ?)?[-+]?\d(?:[\d.,°:'\"\u2032\u2019\u201d ]|(?<=\d)o)*)([A-Za-z]*)"
)


def read_places(source: TableLike, known: Collection[str] = ()) -> Places:
    """Read `station,lat,lon` from a file or frame, with a row or a column for each place.

    Places without coordinates are logged and left out. Where several columns could be the
    name, such as a code and a title, the one that holds most of the `known` names is used.
    """
    table = read_place_table(source)
    names = place_names(table, known)
    places = places_in(table, names)
    if not len(places):
        raise table.error("gives no coordinates. Fill in lat and lon, in degrees.")
    placed = set(map(station_key, places.names))
    # Gauges without coordinates are listed together, whichever table left them out.
    if not known and (blank := sorted({n for n in names if station_key(n) not in placed})):
        logger.warning(
            "%s: no coordinates for %s: %s",
            table.source,
            counted(len(blank), "place"),
            listed(blank),
        )
    return places


def read_place_table(source: TableLike) -> Table:
    """With a row for each place, and columns for its position."""
    table = upright(read_table(source, (*LATITUDE, *LONGITUDE)))
    if not all(coordinate_columns(table)):
        raise table.error(
            f"has no lat and lon among its columns: {listed(table.columns, 8)}. "
            "Give a table of station,lat,lon in degrees."
        )
    return table


def coordinate_columns(table: Table) -> tuple[str | None, str | None]:
    """The columns of longitude and latitude: of their degrees, if they have several."""
    columns = sorted(table.columns, key=lambda column: not _PARTS.isdisjoint(_words(column)))

    def find(names: Sequence[str], axis: str) -> str | None:
        loose = (column for column in columns if _words(column) & (set(names) - {"long"}))
        worded = (column for column in columns if _spelled_out(column)[:1] == [names[1]])
        return table.find(*names) or next(loose, None) or next(worded, None) or table.find(axis)

    lon, lat = find(LONGITUDE, "x"), find(LATITUDE, "y")
    return (lon, lat) if lon and lat else (None, None)  # "Long Ridge" alone is a station


def upright(table: Table) -> Table:
    """Turn a table that has a column for each place, and rows named lat and lon."""
    labels: list[str] = list(table.text(table.columns[0])) if len(table) < 50 else []
    if not any(names_a_coordinate(label) and _words(label) & {*LATITUDE} for label in labels):
        return table
    turned = table.cells.iloc[:, 1:].astype(object).set_axis(labels).T.rename_axis("station")
    return replace(table, cells=table_from_frame(turned).cells, notes={})


def position_columns(table: Table) -> list[str]:
    """Every column that holds a part of the position."""
    return [column for angle in _angles(table) for column in angle.columns]


def name_column(table: Table, known: Collection[str] = ()) -> str | None:
    positions = position_columns(table)
    others = [column for column in table.columns if column not in positions]
    named = [column for name in _NAME_COLUMNS if (column := table.find(name))]
    wanted = set(map(station_key, known))
    if not others:
        return None
    column = max(
        [*named, *others],
        key=lambda column: len(wanted.intersection(map(station_key, table.distinct(column)[1]))),
    )
    if column not in named and not wanted and not table.test(column, _has_letter).all():
        return None  # such as an elevation
    return column


def place_names(table: Table, known: Collection[str] = ()) -> np.ndarray:
    """Each row's name: from a column of names, or else its number."""
    if (column := name_column(table, known)) is None:
        return np.arange(1, len(table) + 1).astype(str).astype(object)
    table.refuse(column, ~table.test(column, bool), "so the place has no name. Give it one.")
    return table.text(column)


def positions_in(table: Table) -> np.ndarray:
    """Longitude and latitude, as (2, row). Both are NaN where a row has no position."""
    if not (angles := _angles(table)):
        return np.full((2, len(table)), np.nan)
    lon, lat = (_degrees(table, angle) for angle in angles)
    unset = np.isnan(lon + lat) | ((lon == 0) & (lat == 0))  # 0, 0 is a logger's "unset"
    return np.where(unset, np.nan, [np.where(lon > 180, lon - 360, lon), lat])


def places_in(table: Table, names: np.ndarray) -> Places:
    """The position of each different name, given for every row, that has one."""
    if not all(coordinate_columns(table)):
        return Places(np.array([], object), np.array([]), np.array([]))
    lon, lat = positions_in(table)
    rows = pd.DataFrame({"name": names, "lon": lon, "lat": lat}).dropna().drop_duplicates()
    found = Places(rows["name"].to_numpy(object), rows["lon"].to_numpy(), rows["lat"].to_numpy())
    return one_place_each([found], table.source)


def one_place_each(parts: Sequence[Places], source: str) -> Places:
    """Join lists of places, refusing a name that stands at two."""
    first: dict[str, tuple[str, float, float]] = {}
    for part in parts:
        for name, lon, lat in zip(part.names, part.lon, part.lat, strict=True):
            _, first_lon, first_lat = first.setdefault(station_key(name), (name, lon, lat))
            if max(abs(lon - first_lon), abs(lat - first_lat)) > SAME_PLACE_DEGREES:
                raise RainmapError(
                    f"{source}: {name} is both at lat {first_lat:g}, lon {first_lon:g} and at "
                    f"lat {lat:g}, lon {lon:g}. Correct one, or give each place its own name."
                )
    names, lons, lats = zip(*first.values(), strict=True) if first else ((), (), ())
    return Places(np.array(names, object), np.array(lons, float), np.array(lats, float))


def stated_names(titles: Rows) -> list[str]:
    """What a block of details such as "Station: Wa" calls its station, the surest name first."""
    stated: dict[str, str] = {}
    for row in titles:
        parts = [text.strip(" ,;") for cell in row for text in _details(cell) if text.strip(" ,;")]
        for label, value in pairwise(parts):
            if key(value) not in (*_NAME_LABELS, *LATITUDE, *LONGITUDE, *vocabulary.YEAR):
                stated.setdefault(key(label), value)
    return [stated[label] for label in _NAME_LABELS if label in stated]


def _details(cell: str) -> list[str]:
    label, *rest = re.split("[:=]", cell, maxsplit=1)
    return [label, *(part for text in rest for part in _BETWEEN_DETAILS.split(text))]


def stated_place(titles: Rows, name: str) -> Places:
    """The one position in a block of details, or no place if that is not clear."""
    lines = [" ".join(filter(None, row)) for row in titles]
    cells = {}
    for labels in (LATITUDE, LONGITUDE):
        pattern = re.compile(_STATED_ANGLE.format("|".join(labels)))
        angles = set()
        for note, angle, after in (found for line in lines for found in pattern.findall(line)):
            sides = [word for word in (after, *words(note)) if _side(word)]
            angles.add(f"{angle.strip(' ,.:')} {''.join(sides[:1]).upper()}".strip())
        if len(angles) == 1:
            cells[labels[0]] = list(angles)
    try:
        return places_in(table_from_frame(pd.DataFrame(cells)), np.array([name], object))
    except RainmapError:
        return one_place_each([], name)


class _Angle(NamedTuple):
    """The columns that make up a longitude or a latitude."""

    sides: str  # "ew" or "ns"
    degrees: str
    minutes: str | None
    seconds: str | None
    hemisphere: str | None

    @property
    def columns(self) -> list[str]:
        return [column for column in self[1:] if column]


def _angles(table: Table) -> list[_Angle]:
    lon, lat = coordinate_columns(table)
    if not (lon and lat):
        return []
    return [_angle(table, lon, "ew", LONGITUDE, lat), _angle(table, lat, "ns", LATITUDE, lon)]


def _angle(table: Table, degrees: str, sides: str, names: Sequence[str], other: str) -> _Angle:
    """A part's heading names its axis, or else it follows the degrees and their other parts."""
    headings = {c: _words(table.heading(c)) for c in table.columns if c not in (degrees, other)}
    named = [column for column, heading in headings.items() if heading & set(names)]
    if any("max" in headings[column] for column in named):  # the edges of a box, not minutes
        named = []
    following = table.columns[table.columns.index(degrees) + 1 :]

    def part(units: set[str]) -> str | None:
        bare = [c for c in following[:1] if c in headings and _bare(headings[c]) <= units]
        found = next((c for c in (*named, *bare) if headings[c] & units), None)
        if found in following:
            following.remove(found)
        return found

    minutes, seconds = part(_MINUTES), part(_SECONDS)
    beside = [column for column in following[:1] if column in headings]
    own = {sides, "hem", "hemi", "hemis", "hemisphere"}
    for column, heading in headings.items():
        letters = {word[0] for word in heading if _side(word)}
        is_headed = heading & own or letters == set(sides)
        may_be = column in named or (column in beside and _bare(heading) <= {"dir", "direction"})
        if column in (minutes, seconds) or not (is_headed or may_be or column in beside):
            continue
        texts = table.distinct(column)[1]
        found = {_side(text) for text in texts if text}
        if found and found <= set(sides):
            if is_headed or may_be:
                return _Angle(sides, degrees, minutes, seconds, column)
            if sides[1] in found and (texts.str.len() <= 1).all():
                raise table.error(
                    f"may have the hemisphere of {degrees!r} under {column!r}. Head that column "
                    f"{'/'.join(sides.upper())} if so, or else move it."
                )
        elif sides in heading or letters == set(sides) or (is_headed and None in found):
            odd = table.test(column, lambda text: text and _side(text) not in set(sides))
            table.refuse(column, odd, f"which is not {' or '.join(sides.upper())}. Correct it.")
    return _Angle(sides, degrees, minutes, seconds, None)


def _words(heading: str) -> set[str]:
    return set(_spelled_out(heading))


def _spelled_out(heading: str) -> list[str]:
    if match := _JOINED.fullmatch(key(heading)):
        return [match[1], _PART_LETTERS[(match[2] or match[3])[0]]]
    return words(heading)


def _bare(heading: set[str]) -> set[str]:
    """Without the name that a blank heading is given."""
    return {word for word in heading if not re.fullmatch(r"column|\d+", word)}


def _side(text: str) -> str | None:
    return next((side for side, spelt in _SIDES.items() if text.casefold() in spelt), None)


def _degrees(table: Table, angle: _Angle) -> np.ndarray:
    column, (plus, minus) = angle.degrees, tuple(angle.sides)
    limit = 90 if angle.sides == "ns" else 360
    degrees = parse_degrees(table, column, angle.sides)
    degrees[np.isin(abs(degrees), (999, 999.9, 9999))] = np.nan
    if angle.sides == "ns":
        degrees[degrees == -99] = np.nan  # CDT's mark
    negative = np.signbit(degrees)
    if angle.minutes:
        negative |= table.test(column, lambda text: text.startswith("-"))  # as in -0 and 18
        table.refuse(column, degrees % 1 > 0, f"and {angle.minutes!r} too. Give whole degrees.")
    for part, per_degree in ((angle.minutes, 60), (angle.seconds, 3600)):
        if part:
            count = parse_numbers(table, part, unit="'" if per_degree == 60 else '"')
            odd = (count < 0) | (count >= 60) | (np.isnan(count) & (per_degree == 60))
            table.refuse(part, odd & ~np.isnan(degrees), "which is not from 0 to 60. Correct it.")
            degrees = degrees + np.where(negative, -1, 1) * np.nan_to_num(count) / per_degree
    table.refuse(
        column,
        (degrees > limit) | (degrees < -min(limit, 180)),
        "which is not on the Earth. Give degrees, and check that lat and lon are not swapped.",
    )
    if angle.hemisphere:
        side = np.array([_side(text) for text in table.text(angle.hemisphere)], object)
        unsure = np.where(degrees < 0, side == plus, (degrees > 0) & pd.isna(side))
        table.refuse(angle.hemisphere, unsure, f"which leaves the sign of {column!r} in doubt.")
        return np.where(side == minus, -abs(degrees), degrees)
    if _words(table.heading(column)) & (set(_SIDES[minus]) - {"o", "sur"}):
        table.refuse(column, degrees < 0, "whose sign is in doubt. Head the column lat or lon.")
        return -degrees
    return degrees


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))
