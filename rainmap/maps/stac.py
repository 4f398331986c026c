"""A static STAC 1.1 catalogue: a collection, a catalogue for each month, an item for each map.

Plain dictionaries, because a month is rebuilt on every run and pystac is slow to import and save.
"""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyproj
from pydantic_core import to_json

from rainmap.core.files import remove, write_if_changed
from rainmap.core.grid import geographic_bounds
from rainmap.core.text import format_time
from rainmap.core.windows import format_duration
from rainmap.maps.bands import BANDS, Band
from rainmap.maps.store import MapStore, WindowFiles, window_name

Json = dict[str, Any]

_VERSION = "1.1.0"
_PROJECTION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"
_CLASSIFICATION = "https://stac-extensions.github.io/classification/v2.0.0/schema.json"
_COG = "image/tiff; application=geotiff; profile=cloud-optimized"
_ITEM_TO_FOLDER = "../../../"


class Catalogue:
    """Children are written before the links to them, and removed after."""

    def __init__(self, store: MapStore) -> None:
        self._paths, self._run = store.paths, store.run
        run = store.run
        self._id = f"rainmap-{'simulated-' if run.simulated else ''}{run.identity_digest}"
        self._bounds = [round(edge, 6) for edge in geographic_bounds(store.grid)]
        self._assets = {name: _geotiff_asset(BANDS[name]) for name in store.outputs}
        crs = pyproj.CRS(run.grid.crs)
        self._shared = {
            "proj:code": run.grid.crs if crs.is_geographic else None,
            **({} if crs.is_geographic else {"proj:wkt2": crs.to_wkt()}),
            "proj:shape": run.grid.shape,
            "proj:transform": run.grid.transform,
            "rainmap:model": run.model.name,
            "rainmap:model_digest": run.model.digest,
            "rainmap:rain_threshold_mm": run.model.rain_threshold_mm,
            "rainmap:simulated": run.simulated,
        }

    def write_month(self, month: dt.datetime, windows: Sequence[WindowFiles]) -> None:
        path, names = self._paths.month_catalog(month), []
        for window in windows:
            item = self._item(window)
            names.append(f"{item['id']}.json")
            _write(path.with_name(names[-1]), item)
        links = [_link("root", "../../catalog.json"), _link("parent", "../../collection.json")]
        links += [_link("item", f"./{name}", "application/geo+json") for name in names]
        title = f"{self._run.title}, {month:%Y-%m}"
        _write(path, self._node("Catalog", f"{month:%Y-%m}", title, links))
        for stale in set(self._paths.stac_items(month)) - set(map(path.with_name, names)):
            stale.unlink()

    def remove_month(self, month: dt.datetime) -> None:
        remove([self._paths.month_catalog(month), *self._paths.stac_items(month)], self._paths.root)

    def write_top(
        self, months: Sequence[dt.datetime], start: dt.datetime, end: dt.datetime
    ) -> None:
        title, root = self._run.title, _link("root", "./catalog.json")
        links = [root, _link("parent", "./catalog.json")]
        links += [_link("child", f"./{month:%Y/%m}/catalog.json") for month in months]
        collection = self._node("Collection", self._id, title, links) | {
            "license": "other",
            "extent": {
                "spatial": {"bbox": [self._bounds]},
                "temporal": {"interval": [[_time(start), _time(end)]]},
            },
        }
        _write(self._paths.collection, collection)
        links = [root, _link("child", "./collection.json")]
        _write(self._paths.catalog, self._node("Catalog", "rainmap", title, links))

    def _node(self, kind: str, name: str, title: str, links: list[Json]) -> Json:
        run = self._run
        return {
            "type": kind,
            "stac_version": _VERSION,
            "id": name,
            "title": title,
            "description": f"{title}, by {run.model.name}. Rain means at least "
            f"{run.model.rain_threshold_mm:g} mm in {format_duration(run.window)}. "
            "A window with no item is missing, not dry.",
            "links": links,
        }

    def _item(self, window: WindowFiles) -> Json:
        record, run = window.record, self._run
        west, south, east, north = self._bounds
        ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
        assets = {
            name: {"href": _ITEM_TO_FOLDER + link, **self._assets[name]}
            for name, link in window.geotiffs.items()
        }
        if window.netcdf:
            assets["netcdf"] = {
                "href": _ITEM_TO_FOLDER + window.netcdf,
                "type": "application/netcdf",
                "title": "Every window of the day",
                "roles": ["data"],
            }
        return {
            "type": "Feature",
            "stac_version": _VERSION,
            "stac_extensions": [_PROJECTION, _CLASSIFICATION]
            if "mask" in assets
            else [_PROJECTION],
            "id": window_name(record.start, run.window),
            "collection": self._id,
            "bbox": self._bounds,
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {
                "title": f"{run.title}, {format_time(record.start)}",
                "datetime": (start := _time(record.start)),
                "start_datetime": start,
                "end_datetime": _time(record.start + run.window),
                **self._shared,
                "rainmap:sensor": record.sensor,
                "rainmap:valid_fraction": record.valid_fraction,
                "rainmap:interpolated_images": len(record.interpolated_images),
            },
            "assets": assets,
            "links": [
                _link("root", "../../catalog.json"),
                _link("collection", "../../collection.json"),
                _link("parent", "./catalog.json"),
            ],
        }


def _geotiff_asset(band: Band) -> Json:
    asset = {"type": _COG, "title": band.description, "roles": ["data"], "data_type": band.dtype}
    if not band.classes:
        return asset | {"nodata": "nan", "unit": band.units}
    classes = [
        {"value": value, "name": label, "color_hint": colour[1:].upper()}
        for value, label, colour in band.classes
    ]
    return asset | {"nodata": band.nodata, "classification:classes": classes}


def _link(relation: str, href: str, media_type: str = "application/json") -> Json:
    return {"rel": relation, "href": href, "type": media_type}


def _time(time: dt.datetime) -> str:
    return f"{time.isoformat(timespec='seconds')}Z"


def _write(path: Path, content: Json) -> None:
    write_if_changed(path, to_json(content, indent=1))
