import calendar
import json
from pathlib import Path
from typing import Any

import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError
from rainmap.core.evidence import Evidence
from rainmap.core.files import PathLike, Paths, find_files
from rainmap.core.grid import Bounds, geographic_bounds
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.provenance import Provenance, Split
from rainmap.core.text import counted, format_time
from rainmap.core.windows import Period, Windows, format_duration, merge_windows
from rainmap.imagery.opening import discover, open_imagery
from rainmap.maps.dataset import Maps
from rainmap.maps.store import FolderPaths
from rainmap.rain.gauges.form import FormLike
from rainmap.rain.gauges.reader import GAUGE_SUFFIXES, OnlyPositionsError, read_gauges
from rainmap.rain.gauges.stations import place_names, places_in, read_place_table
from rainmap.rain.imerg import open_imerg
from rainmap.rain.tables.reader import TableLike

_BUILT_IN_MODELS = ("west-africa-", "cold-cloud")
_PARTS_OF_MAPS = ("run.json", "netcdf", "geotiff", "stac", "records")


def info(
    path: PathLike, *, stations: TableLike | None = None, gauge_form: FormLike = None
) -> dict[str, Any]:
    """Describe imagery, a cube, a model, a folder of maps, gauges, a list of stations or IMERG.

    Args:
        path: A file, folder or glob, the URL of Zarr imagery, or the name of a built-in model.
        stations: For gauges, a table of `station,lat,lon`.
        gauge_form: For gauges, what their files cannot tell.

    Returns:
        What `rainmap info --json` prints. `kind` says which of those it is. Times are UTC, an
        `end` is exclusive, and an `extent` is west, south, east and north.
    """
    if "://" in str(path):  # only Zarr imagery is read from a URL
        return _describe_imagery(path)
    local = Path(path).expanduser()
    if FolderPaths(local).run.exists():
        return _describe_maps(path)
    if folder := _maps_holding(local):
        raise RainmapError(f"{local} is part of a folder of maps. Run: rainmap info {folder}")
    built_in = str(path).lower().startswith(_BUILT_IN_MODELS) and not local.exists()
    if built_in or _is_model_file(local):
        return _describe_model(path)

    # A folder of mixed files is taken for its imagery, or else its IMERG, or else its gauges.
    files = find_files(local)
    if any(discover([file]).files for file in files):
        return _describe_imagery(path)
    if any("3imerg" in Path(file).name.lower() for file in files):
        return _describe_imerg(path)
    if (report := local / "report.html").is_file():  # whose tables would be taken for gauges
        raise RainmapError(f"{local} holds results, which its report describes. Open {report}.")
    if any(file.lower().endswith(GAUGE_SUFFIXES) for file in files):
        try:
            return _describe_gauges(path, stations, gauge_form)
        except OnlyPositionsError:
            if len(files) > 1 or not (facts := _describe_stations(files[0])):
                raise
            return facts
    return _describe_imagery(path)  # whose reader has the most useful thing to say


def _maps_holding(path: Path) -> Path | None:
    parts = (part for part in (path, *path.parents) if part.name in _PARTS_OF_MAPS)
    return next((part.parent for part in parts if FolderPaths(part.parent).run.exists()), None)


def _is_model_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:  # safetensors: a length of eight bytes, then JSON
        return path.suffix.lower() == ".safetensors" or file.read(10)[5:] == b'\0\0\0{"'


def _describe_model(name: PathLike) -> dict[str, Any]:
    from rainmap.models.model import load_model  # imports torch

    model = load_model(name)
    card, needs = model.card, model.card.needs
    return {
        "kind": "model",
        "name": model.name,
        "digest": model.digest,
        "simulated": card.provenance.simulated,
        "arch": card.arch,
        "layout": card.model_dump(mode="json")["layout"],
        "parameters": model.parameter_count,
        "outputs": list(model.outputs),
        "window": format_duration(needs.window),
        "rain_threshold_mm": card.rain_threshold_mm,
        "decision_threshold": card.decision_threshold if "probability" in model.outputs else None,
        "channels": list(needs.channels),
        "interval": needs.interval and format_duration(needs.interval),
        "pixel_km": needs.pixel_km and [round(size, 2) for size in needs.pixel_km],
        **_of_provenance(card.provenance),
        **_of_evidence(Evidence(card.provenance.amount_scores)),
        "notes": card.notes,
        "settings": card.settings,
        "scores": card.scores,
    }


def _describe_maps(folder: PathLike) -> dict[str, Any]:
    maps = Maps.of(folder)
    run = maps.run
    coverage = run.coverage
    return {
        "kind": "maps",
        "model": run.model.name,
        "digest": run.model.digest,
        "simulated": run.simulated,
        "sensors": list(run.sensors),
        "region": run.region.name,
        "extent": _extent(maps.grid),
        "grid": {"kind": run.grid.kind, "columns": maps.grid.width, "rows": maps.grid.height},
        "window": format_duration(run.window),
        "outputs": list(maps.outputs),
        "formats": list(run.formats),
        **({"merged_gauges": len(run.merge.gauge_marks)} if run.merge else {}),
        "period": _span(maps.period),
        "windows_mapped": coverage.windows_mapped,
        "windows_partly_nodata": coverage.windows_partly_nodata,
        "windows_missing": coverage.windows_missing,
        "gaps": [
            {"start": format_time(gap.start), "end": format_time(gap.end), "reason": gap.reason}
            for gap in coverage.missing
        ],
        "interpolated_images": [format_time(time) for time in coverage.interpolated_images],
        **_of_provenance(run.provenance),
        **_of_evidence(run.evidence, geographic_bounds(maps.grid)),
    }


def _describe_imagery(paths: Paths) -> dict[str, Any]:
    """From names and headers. No pixel is read, so damage within a file can go unseen."""
    source = open_imagery(paths)
    about, slots = source.description, source.slots(Period())
    channel = WINDOW_CHANNEL if WINDOW_CHANNEL in about.channels else about.channels[0]
    held = slots[[source.holds(slot, channel) for slot in slots.to_pydatetime()]]
    period = Windows(slots, source.interval).period
    missing = pd.DatetimeIndex(Windows.touching(period, source.interval).starts.difference(held))
    return {
        "kind": "imagery",
        "sensor": about.sensor,
        "simulated": about.simulated,
        "satellite_longitude": about.satellite_longitude,
        "channels": list(about.channels),
        "pixel_km": about.pixel_km,
        "interval": format_duration(source.interval),
        "extent": _extent(about.covered or about.grid),
        "period": _span(period),
        "images": len(held),
        "missing_images": len(missing),
        "gaps": [_span(gap) for gap in merge_windows(Windows(missing, source.interval))],
        "unreadable": source.unreadable,
    }


def _describe_gauges(paths: Paths, stations: TableLike | None, form: FormLike) -> dict[str, Any]:
    gauges = read_gauges(paths, stations, form)
    table = gauges.station_table()
    return {
        "kind": "gauges",
        "simulated": gauges.simulated,
        "period": _span(gauges.period),
        "stations": gauges.stations.names.tolist(),
        "without_coordinates": gauges.unplaced,
        "read_daily": list(gauges.daily),
        "windows": int(table["windows"].sum()),
        "rainy_windows": int(table["rainy_windows"].sum()),
        "station_table": json.loads(table.to_json(orient="records")),
        "unreadable": gauges.unreadable,
    }


def _describe_stations(path: PathLike) -> dict[str, Any] | None:
    """None if most rows repeat a name: those are readings that were not understood."""
    table = read_place_table(path)
    names = place_names(table)
    places = places_in(table, names)
    if not len(places) or len(set(names)) <= len(names) / 2:
        return None
    return {
        "kind": "stations",
        "stations": list(dict.fromkeys(names)),
        "without_coordinates": sorted(set(names) - set(places.names)),
        "positions": [
            {"station": name, "lat": round(float(lat), 5), "lon": round(float(lon), 5)}
            for name, lat, lon in zip(places.names, places.lat, places.lon, strict=True)
        ],
        "unreadable": [],
    }


def _describe_imerg(paths: Paths) -> dict[str, Any]:
    products = open_imerg(paths)
    return {
        "kind": "imerg",
        "products": [
            {"name": one.name, **_span(one.period), "extent": _extent(one.grid)} for one in products
        ],
        "unreadable": sorted({note for one in products for note in one.unreadable}),
    }


def _span(period: Period) -> dict[str, Any]:
    return {"start": format_time(period.start), "end": format_time(period.end)}


def _extent(grid: GeoBox) -> list[float]:
    return [round(edge, 3) for edge in geographic_bounds(grid)]


def _of_evidence(evidence: Evidence, within: Bounds = (-180, -90, 180, 90)) -> dict[str, Any]:
    west, south, east, north = within
    boxes = {
        month: [
            [x, y, x + 1, y + 1] for x, y in own if west - 1 < x < east and south - 1 < y < north
        ]
        for month, own in evidence.areas().items()
    }
    found = {calendar.month_name[month]: own for month, own in boxes.items() if own}
    each = (f"{month} in {counted(len(own), 'square')} of 1°" for month, own in found.items())
    return {"amounts_validated": ", ".join(each) or "nowhere", "validated_squares": found}


def _of_provenance(provenance: Provenance) -> dict[str, Any]:
    return {
        "trained_on": provenance.label_sources,
        "trained_with_sensor": provenance.sensor,
        "training_period": _whole_period(provenance.seen),
        "stations": [station.name for station in provenance.stations],
        "unnamed_stations": len(provenance.station_marks) or None,  # maps keep only their marks
        "months_with_amounts_from_gauges": provenance.gauge_amount_months,
    }


def _whole_period(split: Split) -> dict[str, Any] | None:
    spans = [one for spans in (split.everywhere, *split.by_station.values()) for one in spans]
    if not spans:
        return None
    starts, ends = zip(*spans, strict=True)
    return _span(Period(pd.Timestamp(min(starts)), pd.Timestamp(max(ends))))
