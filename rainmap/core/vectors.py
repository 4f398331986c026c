"""Features from any vector file that GDAL reads."""

import difflib
import unicodedata
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike
from rainmap.core.text import listed, option

_LAYER_FILES = (".shp", ".gpkg", ".geojson", ".kml")


def read_features(path: PathLike, where: str | Sequence[str] = ()) -> pd.DataFrame:
    """Give a row for each feature: its fields, and a shapely `geometry` in degrees on WGS 84.

    The geometry is None where a feature has none. Each `where` is `FIELD=VALUE`, matched without
    regard to case. Values given for one field are alternatives; different fields must all match.
    `layer=NAME` picks from several layers.
    """
    wanted = _parse_conditions([where] if isinstance(where, str) else where)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Non closed ring")
            layers = [_read_layer(path, *layer) for layer in _choose_layers(path, wanted)]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise RainmapError(
            f"{path}: cannot be read as a vector file ({error}). "
            "Save it as GeoPackage, GeoJSON or a shapefile."
        ) from error
    features = pd.concat(layers, ignore_index=True)
    stored = features.pop("geometry")
    for field, values in wanted.items():
        features = _select(features, field, values, path)
    features["geometry"] = shapely.make_valid(stored[features.index].to_numpy())
    return features.reset_index(drop=True)


def _read_layer(path: PathLike, source: str, layer: str) -> pd.DataFrame:
    meta, _, stored, fields = _decoded(source, layer)
    if meta["crs"] is None:
        raise RainmapError(f"{path} does not state its CRS. Assign one in a GIS and save it again.")
    features = pd.DataFrame(dict(zip(meta["fields"], fields, strict=True)), range(len(stored)))
    shapes = shapely.from_wkb(stored, on_invalid="fix")  # which closes an open ring
    move = pyproj.Transformer.from_crs(meta["crs"], "EPSG:4326", always_xy=True).transform
    shapes = shapely.transform(shapes, lambda xy: np.column_stack(move(*xy.T)))
    return features.assign(geometry=np.where(shapely.is_empty(shapes), None, shapes))


def _decoded(source: str, layer: str) -> tuple[Any, ...]:
    """Shapefiles often lack the file that names their encoding, or have a wrong one."""
    read = partial(pyogrio.raw.read, source, layer=layer, force_2d=True)
    about = pyogrio.read_info(source, layer=layer, encoding="ISO-8859-1")
    if about["driver"] != "ESRI Shapefile":
        return read()
    raw = read(encoding="ISO-8859-1")  # a letter for each byte
    texts = [*raw[0]["fields"], *(text for field in raw[3] for text in field if type(text) is str)]
    with suppress(UnicodeError):
        " ".join(texts).encode("latin-1").decode()  # other encodings hardly ever pass for UTF-8
        return read(encoding="UTF-8")
    with suppress(UnicodeError):
        return read()
    return raw


def _parse_conditions(where: Sequence[str]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for condition in where:
        field, equals, value = condition.partition("=")
        if not equals:
            raise UsageError(
                f"Cannot read {option('where', condition)}. Write it as name=Savannah."
            )
        wanted.setdefault(_folded(field), []).append(_folded(value.strip(" '\"")))
    return wanted


def _folded(text: str) -> str:
    """Without what differs between typing a value and storing it: case, spaces, a float's .0."""
    return unicodedata.normalize("NFC", text).strip().removesuffix(".0").casefold()


def _choose_layers(path: PathLike, wanted: dict[str, list[str]]) -> list[tuple[str, str]]:
    """The file and the name of each."""
    layers = {
        _folded(name): (source, name)
        for source in _sources(path)
        for name, kind in pyogrio.list_layers(source)
        if kind
    }
    if len(layers) == 1:
        if wanted.get("layer") == list(layers):  # otherwise it is a field, as QGIS's Merge makes
            del wanted["layer"]
        return list(layers.values())
    if (names := wanted.pop("layer", [])) and set(names) <= set(layers):
        return [layers[name] for name in dict.fromkeys(names)]
    held = listed((name for _, name in layers.values()), 20)
    raise RainmapError(
        f"{path} has {len(layers)} layers with geometry: {held or 'none'}. "
        f"Pick one with {option('where', 'layer=NAME')}."
    )


def _sources(path: PathLike) -> list[str]:
    """GDAL looks only at the top of a zip file."""
    if Path(path).suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return [str(path)]
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not Path(name).name.startswith(".")]
    inner = [name for name in names if name.lower().endswith(_LAYER_FILES)]
    return [f"/vsizip/{Path(path).absolute().as_posix()}/{name}" for name in inner] or [str(path)]


def _select(features: pd.DataFrame, field: str, values: list[str], path: PathLike) -> pd.DataFrame:
    columns = {_folded(name): name for name in features.columns}
    if field not in columns:
        raise RainmapError(f"{path} has no field {field!r}. Use one of: {listed(features, 20)}.")
    column = features[columns[field]].map(lambda value: str(value).strip().removesuffix(".0"))
    folded = column.map(_folded)
    if absent := sorted(set(values) - set(folded)):
        spelt = dict(zip(folded, column, strict=True))
        nearest_first = difflib.get_close_matches(absent[0], spelt, len(spelt) + 1, cutoff=0)
        raise RainmapError(
            f"{path} has no feature whose {field} is {listed(absent)}. "
            f"Use one of: {listed((spelt[value] for value in nearest_first), 10)}."
        )
    return features[folded.isin(values)]
