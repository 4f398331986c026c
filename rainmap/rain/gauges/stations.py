"""Tables of named points."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.core.text import counted, listed
from rainmap.rain.gauges.record import station_key
from rainmap.rain.tables.reader import TableLike, read_table, table_from_frame
from rainmap.rain.tables.table import Table, parse_degrees, words

logger = logging.getLogger(__name__)

STATION_COLUMNS = (
    *("station", "station_id", "stationid", "station_code", "station_name", "stn", "stn_id"),
    *("station_no", "station_number", "stn_no", "wmo_id", "gauge", "gauge_id", "gauge_name"),
    *("site", "site_id", "site_code", "site_name", "name", "location", "place"),
)
_NAME_COLUMNS = (*STATION_COLUMNS, "id", "code", "point", "town", "village")
_LATITUDE = ("lat", "latitude")
_LONGITUDE = ("lon", "long", "lng", "longitude")
_SAME_PLACE_DEGREES = 0.01  # about a kilometre: rounding, not a move


def read_places(source: TableLike, known: Collection[str] = ()) -> Places:
    """Read `station,lat,lon` from a file or frame, with a row or a column for each place.

    Places without coordinates are logged and left out. Where several columns could be the
    name, such as a code and a title, the one that holds most of the `known` names is used.
    """
    table = upright(read_table(source, (*_LATITUDE, *_LONGITUDE)))
    if not all(coordinate_columns(table)):
        raise table.error(
            f"has no lat and lon among its columns: {listed(table.columns, 8)}. "
            "Give a table of station,lat,lon in degrees."
        )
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


def coordinate_columns(table: Table) -> tuple[str | None, str | None]:
    """The columns of longitude and latitude."""

    def find(names: Sequence[str], axis: str) -> str | None:
        loose = (column for column in table.columns if set(words(column)) & (set(names) - {"long"}))
        worded = (column for column in table.columns if words(column)[:1] == [names[1]])
        return table.find(*names) or next(loose, None) or next(worded, None) or table.find(axis)

    lon, lat = find(_LONGITUDE, "x"), find(_LATITUDE, "y")
    return (lon, lat) if lon and lat else (None, None)  # "Long Ridge" alone is a station


def upright(table: Table) -> Table:
    """Turn a table that has a column for each place, and rows named lat and lon."""
    labels: list[str] = list(table.text(table.columns[0])) if len(table) < 50 else []
    if not {word for label in labels for word in words(label)[:1]} & set(_LATITUDE):
        return table
    turned = table.cells.iloc[:, 1:].astype(object).set_axis(labels).T.rename_axis("station")
    return replace(table, cells=table_from_frame(turned).cells, notes={})


def place_names(table: Table, known: Collection[str] = ()) -> np.ndarray:
    """Each row's name: from a column of names, or else its number."""
    others = [column for column in table.columns if column not in coordinate_columns(table)]
    named = [column for name in _NAME_COLUMNS if (column := table.find(name))]
    wanted = set(map(station_key, known))
    if not others:
        return np.arange(1, len(table) + 1).astype(str).astype(object)
    column = max(
        [*named, *others],
        key=lambda column: len(wanted.intersection(map(station_key, table.distinct(column)[1]))),
    )
    if column not in named and not wanted and not table.test(column, _has_letter).all():
        return np.arange(1, len(table) + 1).astype(str).astype(object)  # such as an elevation
    table.refuse(column, ~table.test(column, bool), "so the place has no name. Give it one.")
    return table.text(column)


def places_in(table: Table, names: np.ndarray) -> Places:
    """The position of each different name, given for every row, that has one."""
    lon_column, lat_column = coordinate_columns(table)
    if not (lon_column and lat_column):
        return Places(np.array([], object), np.array([]), np.array([]))
    lon, lat = _degrees(table, lon_column, "ew", 360), _degrees(table, lat_column, "ns", 90)
    rows = pd.DataFrame({"name": names, "lon": np.where(lon > 180, lon - 360, lon), "lat": lat})
    rows = rows[(lon != 0) | (lat != 0)].dropna().drop_duplicates()  # 0, 0 is a logger's "unset"
    found = Places(rows["name"].to_numpy(object), rows["lon"].to_numpy(), rows["lat"].to_numpy())
    return one_place_each([found], table.source)


def one_place_each(parts: Sequence[Places], source: str) -> Places:
    """Join lists of places, refusing a name that stands at two."""
    first: dict[str, tuple[str, float, float]] = {}
    for part in parts:
        for name, lon, lat in zip(part.names, part.lon, part.lat, strict=True):
            _, first_lon, first_lat = first.setdefault(station_key(name), (name, lon, lat))
            if max(abs(lon - first_lon), abs(lat - first_lat)) > _SAME_PLACE_DEGREES:
                raise RainmapError(
                    f"{source}: {name} is both at lat {first_lat:g}, lon {first_lon:g} and at "
                    f"lat {lat:g}, lon {lon:g}. Correct one, or give each place its own name."
                )
    names, lons, lats = zip(*first.values(), strict=True) if first else ((), (), ())
    return Places(np.array(names, object), np.array(lons, float), np.array(lats, float))


def _degrees(table: Table, column: str, hemispheres: str, limit: int) -> np.ndarray:
    degrees = parse_degrees(table, column, hemispheres)
    degrees[np.isin(abs(degrees), (999, 999.9, 9999))] = np.nan
    table.refuse(
        column,
        (degrees > limit) | (degrees < -min(limit, 180)),
        "which is not on the Earth. Give degrees, and check that lat and lon are not swapped.",
    )
    if set(words(table.heading(column))) & (
        {"w", "west"} if hemispheres == "ew" else {"s", "south"}
    ):
        table.refuse(column, degrees < 0, "whose sign is in doubt. Head the column lat or lon.")
        return -degrees
    return degrees


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))
