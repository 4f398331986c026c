"""What can be compared with what, on which samples, and why the rest cannot."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError
from rainmap.core.grid import (
    cut,
    enclosing,
    find_pixels,
    geographic_bounds,
    pixel_coordinates,
    positions,
)
from rainmap.core.rain import Places
from rainmap.core.text import counted, format_bounds, listed, option
from rainmap.core.windows import (
    DAY,
    HOUR,
    Period,
    Windows,
    days_touching,
    format_duration,
    time_of_day,
)
from rainmap.maps.aggregate import sharing_note
from rainmap.maps.merged import LeftOut
from rainmap.maps.weights import Weights
from rainmap.rain.daily_grid import DailyGrid
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.verification.inputs import Inputs, Product

Source = Product | GriddedRain | Gauges

_NEARLY_THE_SAME_DAY = 1.5 * HOUR  # as `merge` takes it


class Comparison:
    """One set of samples, on which every product is scored against one reference.

    A sample is a site for one window or day. Sites are stations, or cells row by row.

    Attributes:
        boxes: by name, the one box of each gridded product that is read for all comparisons.
        rivals: the gridded products that are scored at the gauges beside the maps.
        shifts: the sites whose days begin at each time after `day_start`, or before it.
        left_out: by product, its values at the stations that were merged into it.
        times: those worth reading, on days that the first maps hold.
        wanted: which of their samples are to be scored, as (time, site or 1).
        passed_over: how many of the other times were not wanted, and how many were, by site.
    """

    def __init__(
        self,
        inputs: Inputs,
        reference: GriddedRain | Gauges,
        sites: GeoBox | Places,
        times: Windows,
        day_start: pd.Timedelta,
        boxes: Mapping[str, GeoBox],
        rivals: Sequence[GriddedRain] = (),
        shifts: pd.TimedeltaIndex | None = None,
    ) -> None:
        self.reference, self.products, self.rivals = reference, inputs.products, rivals
        self.length, self.day_start, self.boxes = times.length, day_start, boxes
        self.cells = sites if isinstance(sites, GeoBox) else None
        self.stations = sites if isinstance(sites, Places) else None
        grids = {product.name: product.grid for product in self.products}
        if isinstance(sites, GeoBox):
            self.lon, self.lat = (axis.ravel() for axis in positions(sites))
            self.weights = {name: cell_weights(grid, sites) for name, grid in grids.items()}
            grids = {reference.name: boxes[reference.name]}
        else:
            self.lon, self.lat, self.weights = sites.lon, sites.lat, {}
            grids |= {rival.name: boxes[rival.name] for rival in rivals}
        for name, grid in grids.items():
            self.weights[name] = Weights.of_points(grid, self.lon, self.lat)

        self.shifts = {0 * HOUR: np.ones(len(self.lon), bool)}
        if shifts is not None:
            self.shifts = {shift: shifts == shift for shift in shifts.unique()}
        self.left_out = {
            product.name: LeftOut(product, sites)
            for product in self.products
            if product.run.is_merged and isinstance(sites, Places)
        }

        wanted = inputs.wanted(times, self.stations)
        for shift, own in self.shifts.items():
            if shift:
                moved = Windows(times.starts + shift, times.length)
                wanted = np.where(own, inputs.wanted(moved, self.stations), wanted)
        read = wanted.any(axis=1) & _on_mapped_days(times, inputs)
        self.times, self.wanted = times[read], wanted[read]
        self.passed_over = (~wanted[~read]).sum(axis=0), wanted[~read].sum(axis=0)
        self.times_mapped = len(Windows.touching(inputs.whole_period, self.length, day_start))
        self.times_shared = len(times)
        seen = [product.run.provenance.seen for product in self.products]
        self.trained_on = np.array([one.overlaps(self.times) for one in seen])  # (product, time)

    @property
    def sources(self) -> list[Source]:
        """The maps, then their rivals, then the reference."""
        return [*self.products, *self.rivals, self.reference]

    @property
    def names(self) -> list[str]:
        """Of all that is scored."""
        return [source.name for source in self.sources[:-1]]

    @property
    def is_daily(self) -> bool:
        return self.length == DAY

    @property
    def period_label(self) -> str:
        return format_duration(self.length)

    @property
    def days(self) -> pd.DatetimeIndex:
        """The start of the day that holds each time."""
        return (self.times.starts - self.day_start).floor(DAY) + self.day_start


class _LeftOutError(RainmapError):
    """Ends the run only if nothing else of the same family can be used."""


def plan(inputs: Inputs) -> tuple[list[Comparison], list[str]]:
    """Give the comparisons, gauges first, and warnings about what was left out.

    Raises RainmapError, with both extents, for a reference that the maps do not overlap.
    """
    comparisons: list[Comparison] = []
    warnings: list[str] = []
    stations = _stations_in_maps(inputs.gauges, inputs, warnings) if inputs.gauges else None
    boxes: dict[str, GeoBox] = {}
    for family in inputs.families:
        problems = []
        for source in family:
            try:
                against = _against_grid(source, inputs, stations)
            except _LeftOutError as problem:
                problems.append(str(problem))
            else:
                boxes.update(against[0].boxes)
                comparisons += against
        if len(problems) == len(family):
            raise RainmapError(" ".join(problems))
        warnings += problems
    if inputs.gauges and stations:
        comparisons[:0] = _at_gauges(inputs.gauges, stations, boxes, inputs, warnings)
    starts = [one.day_start + shift for one in comparisons if one.is_daily for shift in one.shifts]
    if inputs.window < DAY and (
        note := sharing_note(inputs.products[0], (s % DAY for s in starts))
    ):
        warnings.append(note)
    return comparisons, warnings


def _against_grid(source: GriddedRain, inputs: Inputs, stations: Places | None) -> list[Comparison]:
    shared = _shared_period(source, inputs)
    cells = _whole_cells(source.grid, [product.grid for product in inputs.products])
    if cells is None or not find_pixels(source.grid, *positions(cells))[2].any():
        raise _LeftOutError(
            f"No whole cell of {source.name} lies within the maps: it covers "
            f"{format_bounds(geographic_bounds(source.grid))}, and {_extents(inputs)} "
            "(west,south,east,north). Give both for the same area."
        )
    lon, lat = positions(cells)
    if stations:
        lon, lat = np.append(lon, stations.lon), np.append(lat, stations.lat)
    boxes = {source.name: _box_around(source.grid, lon, lat) or cells}
    day_start = source.day_start * HOUR if isinstance(source, DailyGrid) else inputs.day_start
    starts = {length: inputs.in_step(day_start, length) for length in _lengths(inputs)}
    comparisons = [
        Comparison(inputs, source, cells, Windows.touching(shared, length, start), start, boxes)
        for length, start in starts.items()
        if _resolves(source, length, start)
    ]
    if not comparisons:
        raise _LeftOutError(
            f"{source.name} has totals of {listed(map(format_duration, source.steps))}, which make "
            f"up neither the maps' windows nor days from {time_of_day(day_start)} UTC. Give files "
            f"of shorter intervals, or another {option('day_start')}."
        )
    return comparisons


def _at_gauges(
    gauges: Gauges,
    stations: Places,
    boxes: Mapping[str, GeoBox],
    inputs: Inputs,
    warnings: list[str],
) -> Iterator[Comparison]:
    shared, day_starts = _shared_period(gauges, inputs), _day_starts(gauges, stations, inputs)
    recording = ~np.isin(stations.names, list(gauges.daily))
    usable = np.array([inputs.can_start_at(start) for start in day_starts])
    if (near := ~usable & (abs(_from(inputs.day_start, day_starts)) <= _NEARLY_THE_SAME_DAY)).any():
        warnings.append(
            f"{_their_days(stations[near], day_starts[near])}, and are scored against the maps' "
            f"days from {time_of_day(inputs.day_start)}."
        )
    if (others := ~usable & ~near).any():
        problem = (
            f"{_their_days(stations[others], day_starts[others])}, and those of the maps at "
            f"{time_of_day(inputs.day_start)}, so they cannot be scored. Give maps of windows, "
            "or of the gauges' own days."
        )
        if others.all():
            raise RainmapError(problem)
        warnings.append(problem)
    for length in _lengths(inputs):
        if not (used := stations[~others if length == DAY else recording]):
            continue
        day_start, shifts = (
            inputs.in_step(inputs.day_start, length),
            pd.to_timedelta([0] * len(used)),
        )
        if length == DAY:
            if inputs.window < DAY:
                day_start = pd.Series(day_starts).mode().iloc[0]
            shifts = _from(day_start, day_starts[~others])
        rivals, period, covered = [], shared, np.ones(len(used), bool)
        times = Windows.touching(shared, length, day_start)
        whole = (times.starts >= shared.start) & (times.ends <= shared.end)
        times = times[whole & _on_mapped_days(times, inputs)]
        for grid in inputs.grids:
            if grid.name not in boxes or not len(times):
                continue
            if not all(_resolves(grid, length, (day_start + s) % DAY) for s in shifts.unique()):
                if length == DAY:
                    warnings.append(_not_at_gauges(grid, DAY, "its days begin at another hour"))
                continue
            inside = covered & find_pixels(grid.grid, used.lon, used.lat)[2]
            held = grid.has_files_for(times)
            if not (held.any() and inside.any()):
                warnings.append(_not_at_gauges(grid, length, "no shared sample would be left"))
                continue
            rivals.append(grid)
            period, covered, times = period.overlap(grid.period), inside, times[held]
        times = Windows.touching(period, length, day_start)
        yield Comparison(inputs, gauges, used, times, day_start, boxes, rivals, shifts)


def _day_starts(gauges: Gauges, stations: Places, inputs: Inputs) -> pd.TimedeltaIndex:
    return pd.to_timedelta([gauges.daily.get(name, inputs.day_start) for name in stations.names])


def _from(day_start: pd.Timedelta, others: pd.TimedeltaIndex) -> pd.TimedeltaIndex:
    """How much later each begins, the shorter way round the clock."""
    return (others - day_start + DAY / 2) % DAY - DAY / 2


def _their_days(stations: Places, day_starts: pd.TimedeltaIndex) -> str:
    return (
        f"The days of {counted(len(stations), 'daily gauge')} ({listed(stations.names, 3)}) begin "
        f"at {listed(map(time_of_day, day_starts.unique().sort_values()))} UTC"
    )


def _not_at_gauges(grid: GriddedRain, length: pd.Timedelta, reason: str) -> str:
    each = "day" if length == DAY else "window"
    return f"{grid.name} is not scored at the gauges by {each}, because {reason}."


def _stations_in_maps(gauges: Gauges, inputs: Inputs, warnings: list[str]) -> Places:
    places = gauges.places
    if not places:
        raise RainmapError(
            f"No gauge has coordinates ({listed(gauges.unplaced, 3)}). "
            f"Give a table of station,lat,lon with {option('stations')}."
        )
    grids = (product.grid for product in inputs.products)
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
    each = (format_bounds(geographic_bounds(product.grid)) for product in inputs.products)
    return "the maps cover " + " and ".join(dict.fromkeys(each))


def _lengths(inputs: Inputs) -> list[pd.Timedelta]:
    return sorted({inputs.window, DAY})


def _resolves(source: GriddedRain, length: pd.Timedelta, day_start: pd.Timedelta) -> bool:
    first_day = days_touching(source.period, day_start)[:1]
    return source.resolves(Windows(first_day.starts, length))


def _on_mapped_days(times: Windows, inputs: Inputs) -> np.ndarray:
    """Whether the first maps hold a day that each time touches. If not, nothing can be scored."""
    days, last = inputs.products[0].mapped_days(), times.ends - inputs.window
    return times.starts.floor(DAY).isin(days) | last.floor(DAY).isin(days)


def cell_weights(grid: GeoBox, cells: GeoBox) -> Weights:
    """A cell has the pixels whose centres lie in it, and none if it reaches past the grid.

    A cell too small to hold a centre has the pixel under its own.
    """
    with_rim = cut(grid, slice(-1, grid.height + 1), slice(-1, grid.width + 1))
    under = _flat_pixels(cells, *positions(with_rim))
    own = under[1:-1, 1:-1].ravel()
    whole = np.ones(cells.height * cells.width + 1, bool)
    whole[-1] = False  # where pixels that are in no cell point
    for rim in (under[[0, -1]], under[:, [0, -1]]):
        whole[rim] = False
    pixels = np.flatnonzero(whole[own])
    whole[own] = False
    small = np.flatnonzero(whole)
    nearest = _flat_pixels(grid, *(axis.ravel()[small] for axis in positions(cells)))
    sites = np.r_[own[pixels], small[nearest >= 0]]
    return Weights.of(grid, len(whole) - 1, sites, np.r_[pixels, nearest[nearest >= 0]])


def _whole_cells(lattice: GeoBox, grids: Sequence[GeoBox]) -> GeoBox | None:
    """The smallest box on the lattice that holds each cell that all the grids cover wholly."""
    around = _box_around(lattice, *positions(grids[0]))
    if around is None:
        return None
    sizes = [cell_weights(grid, around).sizes for grid in grids]
    covered = np.all(sizes, axis=0).reshape(around.shape.yx)
    return cut(around, *enclosing(*np.nonzero(covered))) if covered.any() else None


def _box_around(lattice: GeoBox, lon: np.ndarray, lat: np.ndarray) -> GeoBox | None:
    """The smallest box on the lattice that holds the points. It may reach past the edges."""
    rows, columns = pixel_coordinates(lattice, lon, lat)
    known = ~np.isnan(rows + columns)
    return cut(lattice, *enclosing(rows[known], columns[known])) if known.any() else None


def _flat_pixels(grid: GeoBox, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    rows, columns, inside = find_pixels(grid, lon, lat)
    return np.where(inside, rows * grid.width + columns, -1)
