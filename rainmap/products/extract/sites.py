"""The named points and polygons of `--at`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.text import listed
from rainmap.rain.gauges.stations import read_places
from rainmap.rain.tables.reader import TABLE_SUFFIXES, TableLike
from rainmap.rain.tables.table import key, tidy

logger = logging.getLogger(__name__)

_SPREADSHEETS = (*TABLE_SUFFIXES, ".xls", ".ods")  # the last two get the table reader's message
_NAME_WORDS = ("name", "nom", "district", "region", "station", "_en", "_fr")


@dataclass(frozen=True, eq=False)
class Sites:
    source: str
    names: np.ndarray  # all different
    shapes: np.ndarray  # shapely geometries in degrees

    def __len__(self) -> int:
        return len(self.names)


def read_sites(
    at: TableLike, where: str | Sequence[str] = (), name_field: str | None = None
) -> Sites:
    """Read a table of `name,lat,lon`, or the points and polygons of a vector file."""
    if not isinstance(at, pd.DataFrame) and Path(at).suffix.lower() not in _SPREADSHEETS:
        return _from_vectors(Path(at).expanduser(), where, name_field)
    source = "the DataFrame" if isinstance(at, pd.DataFrame) else str(at)
    if where or name_field:
        raise UsageError(
            f"--where and --name-field are for vector files, but {source} is a table. "
            "Keep the rows that you want in it, and head their names `name`."
        )
    places = read_places(at)
    return Sites(source, places.names, shapely.points(places.lon, places.lat))


def _from_vectors(path: Path, where: str | Sequence[str], name_field: str | None) -> Sites:
    from rainmap.core.vectors import read_features  # loads a second GDAL; tables need none

    if not path.exists():
        raise RainmapError(f"{path}: no such file. Check the path.")
    features = read_features(path, where)
    if features.empty:
        raise RainmapError(f"{path} has no feature with a shape. Give points or polygons.")
    shapes = features.pop("geometry").to_numpy()
    is_single = features.map(pd.api.types.is_scalar).all()  # a list cannot be a name
    names = _names(features.loc[:, is_single.astype(bool)].map(tidy), name_field, path)
    if (lines := (shapely.area(shapes) == 0) & (shapely.length(shapes) > 0)).any():
        raise RainmapError(
            f"{path} has lines, which have no area: {listed(names[lines])}. Give points or "
            "polygons, or pick them with --where."
        )
    return Sites(str(path), names, shapes)


def _names(fields: pd.DataFrame, wanted: str | None, path: Path) -> np.ndarray:
    """A name that is blank or shared gains its feature's number."""
    field = _named_field(fields, wanted, path) if wanted else _likeliest_field(fields)
    numbers = pd.Series(np.arange(1, len(fields) + 1)).astype(str)
    if field is None:
        return numbers.to_numpy(object)
    if not wanted and key(field) != "name":
        logger.info("%s: names are from the field %r. --name-field picks another.", path, field)
    names = fields[field].astype(str)
    unclear = names.str.casefold().duplicated(keep=False) | (names == "")
    if unclear.any():
        logger.warning(
            "%s: blank or repeated names were numbered: %s. --name-field picks another field.",
            path,
            listed(map(repr, names[unclear].unique())),
        )
    return names.where(~unclear, (names + " #" + numbers).str.strip()).to_numpy(object)


def _named_field(fields: pd.DataFrame, wanted: str, path: Path) -> str:
    for field in fields.columns:
        if key(field) == key(wanted):
            return field
    raise RainmapError(f"{path} has no field {wanted!r}. Use one of: {listed(fields, 20)}.")


def _likeliest_field(fields: pd.DataFrame) -> str | None:
    """Boundary files name every level (NAME_0, NAME_1...): the finest has the most names."""

    def merit(field: str) -> tuple[bool, ...]:
        names = fields[field]
        is_text = names.map(lambda name: any(map(str.isalpha, name))).any()
        tells_apart = names.nunique() > len(names) / 2
        return tells_apart, key(field) == "name", is_text, any(w in key(field) for w in _NAME_WORDS)

    return max(fields.columns, key=lambda f: (merit(f), fields[f].nunique()), default=None)
