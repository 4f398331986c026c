"""Deciding what can be compared with what, and saying why the rest cannot."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.grid import find_pixels, geographic_bounds, positions
from rainmap.core.rain import Places
from rainmap.core.text import counted, format_bounds, listed
from rainmap.core.windows import DAY, HOUR, Period, Windows, days_touching, format_duration
from rainmap.rain.daily_grid import DailyGrid
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.verification.comparison import Area, Comparison, Sites, sample_times
from rainmap.verification.footprints import box_around, whole_cells
from rainmap.verification.inputs import Inputs
from rainmap.verification.products import Product


class _LeftOutError(RainmapError):
    """Ends the run only if nothing else of the same family can be used."""


@dataclass
class Plan:
    comparisons: list[Comparison] = field(default_factory=list)  # gauges first
    warnings: list[str] = field(default_factory=list)


def plan(inputs: Inputs) -> Plan:
    """Raises RainmapError, with both extents, for a reference that the maps do not overlap."""
    made = Plan()
    stations = _stations_in_maps(inputs.gauges, inputs, made.warnings) if inputs.gauges else None
    areas = []
    for family in inputs.families:
        problems = []
        for source in family:
            try:
                area, comparisons = _against_grid(source, inputs, stations)
            except _LeftOutError as problem:
                problems.append(str(problem))
            else:
                areas.append(area)
                made.comparisons += comparisons
        if len(problems) == len(family):
            raise RainmapError(" ".join(problems))
        made.warnings += problems
    if inputs.gauges and stations:
        made.comparisons[:0] = _at_gauges(inputs.gauges, stations, areas, inputs, made.warnings)
    return made


def _against_grid(
    source: GriddedRain, inputs: Inputs, stations: Places | None
) -> tuple[Area, list[Comparison]]:
    shared = _shared_period(source, inputs)
    cells = whole_cells(source.grid, [product.store.grid for product in inputs.products])
    if cells is None or not find_pixels(source.grid, *positions(cells))[2].any():
        raise _LeftOutError(
            f"No whole cell of {source.name} lies within the maps: it covers "
            f"{format_bounds(geographic_bounds(source.grid))}, and {_extents(inputs)} "
            "(west,south,east,north). Give both for the same area."
        )
    lon, lat = positions(cells)
    if stations:
        lon, lat = np.append(lon, stations.lon), np.append(lat, stations.lat)
    area = Area(source, box_around(source.grid, lon, lat) or cells)
    sites = Sites.on_grid(cells, inputs.products, area)
    day_start = source.day_start if isinstance(source, DailyGrid) else inputs.day_start
    comparisons = [
        Comparison(area, inputs.products, sites, length, day_start, shared)
        for length in _lengths(inputs)
        if _resolves(source, length, day_start)
    ]
    if not comparisons:
        raise _LeftOutError(
            f"{source.name} has totals of {listed(map(format_duration, source.steps))}, which make "
            f"up neither the maps' windows nor days from {day_start:02}:00 UTC. Give files of "
            "shorter intervals, or another --day-start."
        )
    return area, comparisons


def _at_gauges(
    gauges: Gauges, stations: Places, areas: list[Area], inputs: Inputs, warnings: list[str]
) -> Iterator[Comparison]:
    shared = _shared_period(gauges, inputs)
    hours = np.array([gauges.daily.get(name, -HOUR) / HOUR for name in stations.names])
    other_days = ~np.isin(hours, (-1, inputs.day_start))
    if other_days.any():
        problem = (
            f"The days of {counted(int(other_days.sum()), 'daily gauge')} "
            f"({listed(stations.names[other_days], 3)}) begin at "
            f"{listed(f'{hour:02.0f}:00' for hour in np.unique(hours[other_days]))} UTC, not "
            f"{inputs.day_start:02}:00, so they cannot be scored. Give that hour as --day-start."
        )
        if other_days.all():
            raise RainmapError(problem)
        warnings.append(problem)
    for length in _lengths(inputs):
        if not (used := stations[~other_days if length == DAY else hours == -1]):
            continue
        rivals, period, covered = [], shared, np.ones(len(used), bool)
        times = sample_times(shared, length, inputs.day_start)
        times = times[(times.starts >= shared.start) & (times.ends <= shared.end)]
        for area in areas if len(times) else ():
            source = area.source
            if not _resolves(source, length, inputs.day_start):
                if length == DAY:
                    warnings.append(_not_at_gauges(area, DAY, "its days begin at another hour"))
                continue
            inside = covered & find_pixels(source.grid, used.lon, used.lat)[2]
            held = source.has_files_for(times)
            if not (held.any() and inside.any()):
                warnings.append(_not_at_gauges(area, length, "no shared sample would be left"))
                continue
            rivals.append(area)
            period, covered, times = period.overlap(source.period), inside, times[held]
        sites = Sites.at(used, inputs.products, rivals)
        products: list[Product | Area] = [*inputs.products, *rivals]
        yield Comparison(gauges, products, sites, length, inputs.day_start, period)


def _not_at_gauges(area: Area, length: pd.Timedelta, reason: str) -> str:
    each = "day" if length == DAY else "window"
    return f"{area.name} is not scored at the gauges by {each}, because {reason}."


def _stations_in_maps(gauges: Gauges, inputs: Inputs, warnings: list[str]) -> Places:
    places = gauges.places
    if not places:
        raise RainmapError(
            f"No gauge has coordinates ({listed(gauges.unplaced, 3)}). "
            "Give a table of station,lat,lon with --stations."
        )
    grids = (product.store.grid for product in inputs.products)
    inside = np.all([find_pixels(grid, places.lon, places.lat)[2] for grid in grids], axis=0)
    if not inside.any():
        bounds = places.lon.min(), places.lat.min(), places.lon.max(), places.lat.max()
        raise RainmapError(
            f"No gauge lies within the maps: the gauges cover {format_bounds(bounds)}, and "
            f"{_extents(inputs)} (west,south,east,north). Check that lat and lon are not "
            "swapped, or map the gauges' area."
        )
    if not inside.all():
        warnings.append(
            f"Outside the maps, and so not scored: {(~inside).sum():,} of "
            f"{counted(len(places), 'gauge')} ({listed(places.names[~inside], 3)})."
        )
    return places[inside]


def _shared_period(reference: GriddedRain | Gauges, inputs: Inputs) -> Period:
    if (shared := inputs.shared_period.overlap(reference.period)).is_empty:
        raise _LeftOutError(
            f"The maps and {reference.name} do not overlap in time: the maps cover "
            f"{inputs.shared_period}, and {reference.name} {reference.period}. "
            "Give both for the same period."
        )
    return shared


def _extents(inputs: Inputs) -> str:
    each = (format_bounds(geographic_bounds(product.store.grid)) for product in inputs.products)
    return "the maps cover " + " and ".join(dict.fromkeys(each))


def _lengths(inputs: Inputs) -> list[pd.Timedelta]:
    return sorted({inputs.window, DAY})


def _resolves(source: GriddedRain, length: pd.Timedelta, day_start: int) -> bool:
    first_day = days_touching(source.period, day_start)[:1]
    return source.resolves(Windows(first_day.starts, length))
