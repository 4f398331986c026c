"""The report's maps: where each product fails, and the largest storms."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from odc.geo.geobox import GeoBox

from rainmap.core import scores as counts
from rainmap.core.grid import geographic_bounds
from rainmap.core.text import joined
from rainmap.maps.bands import BANDS
from rainmap.report.figures import INK, Classes, Scale, class_patches, draw_map, drawing
from rainmap.report.page import Picture
from rainmap.verification.day import Day
from rainmap.verification.inputs import Inputs
from rainmap.verification.rasters import cell_scores
from rainmap.verification.report import words
from rainmap.verification.report.charts import WIDTH
from rainmap.verification.tally import Tally

_STORMS = 3
_HOURS_APART = np.timedelta64(12, "h")  # closer windows are likely to show the same storm
_DRY = BANDS["mask"].classes[0].colour
_DEPTH_COLOURS = ("#b5dcef", "#3f92d6", "#1b3f9a", "#5b1a86")
_MASK = Classes(BANDS["mask"].classes)
_OUTCOMES = Classes(
    (
        (counts.HIT, "hit", "#1b9e77"),
        (counts.MISS, "miss", "#c0392b"),
        (counts.FALSE_ALARM, "false alarm", "#f2b84b"),
        (counts.CORRECT_NEGATIVE, "dry", _DRY),
    )
)


def errors_by_cell(tally: Tally) -> Picture:
    cells, names = tally.comparison.sites.cells, tally.comparison.names
    assert cells
    most = max(int(tally.by_site[..., [counts.MISS, counts.FALSE_ALARM]].max()), 1)
    keys = {
        "csi": Scale("CSI", "YlGnBu", 0, 1),
        "misses": Scale("Misses", "Reds", 0, most),
        "false_alarms": Scale("False alarms", "Oranges", 0, most),
    }
    with drawing(WIDTH, len(names) * _row_height(cells, 3) + 0.6) as figure:
        panels = figure.subplots(len(names), 3, squeeze=False, sharex=True, sharey=True)
        for column, (field, key) in enumerate(keys.items()):
            for row, name in enumerate(names):
                values = cell_scores(tally, row)[field]
                title = textwrap.fill(f"{key.label} of {words.label(name)}", 32)
                image = draw_map(panels[row, column], values, cells, key, title=title, legend=False)
            figure.colorbar(
                image, ax=panels[:, column], location="bottom", label=key.label, shrink=0.8
            )
        return Picture.of(
            figure,
            f"Scores of {words.adjective(tally.comparison.length)} rain in each cell. Grey cells "
            "were not scored or, for CSI, had no rain in either source.",
        )


def largest_storms(tally: Tally, inputs: Inputs) -> list[Picture]:
    """The times with the most rain in the reference, each beside every folder's map."""
    starts = tally.comparison.times.starts.to_numpy()
    rainy = tally.by_time[0][:, [counts.HIT, counts.MISS]].any(axis=1)
    volume = np.where(rainy, tally.observed_mm, 0)
    pictures: list[Picture] = []
    while len(pictures) < _STORMS and volume.any():
        at = int(volume.argmax())
        pictures.append(_storm(tally, at, inputs))
        volume[abs(starts - starts[at]) < _HOURS_APART] = 0
    return pictures


def _storm(tally: Tally, at: int, inputs: Inputs) -> Picture:
    comparison, sites = tally.comparison, tally.comparison.sites
    start, daily = comparison.times.starts[at], comparison.is_daily
    day = Day(comparison.times[at : at + 1], inputs, set())
    observed = day.estimate(comparison.reference, sites, daily).only(0)
    assert observed.mm is not None
    depth = Scale(
        "mm", _DEPTH_COLOURS, inputs.threshold_mm, float(np.nanmax(observed.mm)) + 1, below=_DRY
    )
    mm = np.where(observed.rain == 1, observed.mm.clip(inputs.threshold_mm), observed.mm)
    shows_outcomes = sites.cells is not None and len(comparison.maps) < 3
    panels = 1 + len(comparison.maps) + shows_outcomes
    columns = min(panels, 4)
    rows, frame = math.ceil(panels / columns), sites.cells or comparison.maps[0].store.grid
    width = WIDTH * min(columns / 3 + 0.1, 1)
    with drawing(width, rows * _row_height(frame, max(columns, 3)) + 0.3) as figure:
        axes = [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]
        _draw_reference(axes[0], tally, mm, depth)
        for panel, product in zip(axes[1:], comparison.maps, strict=False):
            mask, title = day.mask(product, daily)[0], words.wrapped_label(product.name)
            draw_map(panel, mask, product.store.grid, _MASK, title=title, legend=False)
            if sites.stations:
                _draw_gauges(panel, tally, mm, depth)
        keys = class_patches(_MASK)
        if shows_outcomes:
            called = day.estimate(comparison.maps[0], sites, daily).rain[0]
            found = counts.outcomes(called, observed.rain).reshape(frame.shape.yx)
            title = words.wrapped_label(f"Errors of {comparison.names[0]}")
            draw_map(axes[-1], found, frame, _OUTCOMES, title=title, legend=False)
            keys += class_patches(_OUTCOMES, nodata=False)[:-1]
        for panel in axes[1:]:
            panel.set(xlim=axes[0].get_xlim(), ylim=axes[0].get_ylim())
            panel.tick_params(labelleft=False)
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
        csi = counts.table_scores(tally.by_time[:, at])["csi"]
        scores = (
            f"{words.number(value)} for {words.title(name)}"
            for name, value in zip(comparison.names, csi, strict=True)
        )
        when = f"The {words.adjective(comparison.length)} rain from {words.time(start)} UTC"
        return Picture.of(figure, f"{when}. CSI is {joined(scores)}.")


def _draw_reference(axes: Axes, tally: Tally, mm: np.ndarray, depth: Scale) -> None:
    comparison = tally.comparison
    if cells := comparison.sites.cells:
        grid, values = cells, mm.reshape(cells.shape.yx)
    else:
        grid = comparison.maps[0].store.grid
        values = np.zeros(grid.shape.yx)  # a blank ground for the gauges
    title = words.wrapped_label(comparison.reference.name)
    image = draw_map(axes, values, grid, depth, title=title, legend=False)
    axes.figure.colorbar(
        image, ax=axes, location="left", label=depth.label, shrink=0.75, extend="min"
    )
    if not cells:
        image.set_visible(False)
        _draw_gauges(axes, tally, mm, depth)


def _draw_gauges(axes: Axes, tally: Tally, mm: np.ndarray, depth: Scale) -> None:
    sites, read = tally.comparison.sites, ~np.isnan(mm)
    axes.scatter(
        sites.lon[read],
        sites.lat[read],
        np.clip(2500 / len(sites), 8, 60),
        mm[read],
        cmap=depth.palette,
        vmin=depth.low,
        vmax=depth.high,
        edgecolors=INK,
        linewidths=0.5,
    )


def _row_height(grid: GeoBox, columns: int) -> float:
    west, south, east, north = geographic_bounds(grid)
    shape = np.clip((north - south) / (east - west), 0.35, 1.3)
    return float(shape * (WIDTH - 1.4) / columns + 0.65)
