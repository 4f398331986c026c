"""The report's figures. A product has one colour throughout, and the reference is black."""

import calendar
import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from odc.geo.geobox import GeoBox

from rainmap.core import scores as counts
from rainmap.core.grid import geographic_bounds
from rainmap.core.text import joined
from rainmap.core.windows import HOUR
from rainmap.maps.bands import BANDS
from rainmap.report.figures import (
    INK,
    MUTED,
    Classes,
    Scale,
    class_patches,
    colour_bar,
    draw_map,
    drawing,
)
from rainmap.report.page import Picture
from rainmap.verification import words
from rainmap.verification.run import Verification
from rainmap.verification.scorecard import Scorecard
from rainmap.verification.tally import Storm

Colours = Mapping[str, str]  # by product

_WIDTH = 10  # inches
_MOST_STATIONS = 24
_GROUPINGS = {"rain_class": "By observed rain", "day_or_night": "By daylight", "month": "By month"}

_SHADES = LinearSegmentedColormap.from_list("csi", ["#ffffff", "#c9dcef"])
_BIASES = (0.25, 0.5, 1, 2, 4)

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


def misclassification(card: Scorecard, colours: Colours) -> Picture:
    groups = card.breakdown
    panels = {title: groups[groups["by"] == by] for by, title in _GROUPINGS.items()}
    panels = {title: rows for title, rows in panels.items() if len(rows)}
    months = panels["By month"]
    panels["By month"] = months.assign(group=[calendar.month_abbr[int(m)] for m in months["group"]])
    stations = groups[groups["by"] == "station"]
    tiers, height = (2, 5.6) if len(stations) else (1, 2.9)
    with drawing(_WIDTH, height) as figure:
        widths = [min(rows["group"].nunique(), 8) + 0.6 for rows in panels.values()]
        layout = figure.add_gridspec(tiers, len(panels), width_ratios=widths, hspace=0.08)
        for column, (title, rows) in enumerate(panels.items()):
            _bars(figure.add_subplot(layout[0, column]), title, rows, colours)
        if len(stations):
            _station_bars(figure.add_subplot(layout[1, :]), stations, colours)
        figure.supylabel("Samples called wrongly", fontsize="medium")
        _legend(figure, card.comparison.names, colours)
        caption = f"The share of {words.adjective(card.comparison.length)} samples called wrongly."
        if not card.comparison.is_daily:
            caption += (
                " Rain is very light under 1 mm/h, light under 2.5, moderate up to 7.6 and heavy "
                "above. Day is 06:00 to 18:00 in local solar time."
            )
        return Picture.of(figure, caption)


def timing_and_scale(card: Scorecard, colours: Colours) -> list[Picture]:
    """The diurnal cycle and the fractions skill score, where each applies."""
    panels, observed = [], []
    if not card.comparison.is_daily:
        panels.append(_diurnal_cycle)
        observed.append(card.comparison.reference.name)
    if len(card.fss_widths) > 1:
        panels.append(_fractions)
    if not panels:
        return []
    with drawing(_WIDTH, 3.3) as figure:
        axes = figure.subplots(1, len(panels), squeeze=False)[0]
        captions = [draw(one, card, colours) for draw, one in zip(panels, axes, strict=True)]
        _legend(
            figure,
            [*card.comparison.names, *observed],
            {**colours, **dict.fromkeys(observed, INK)},
        )
        return [Picture.of(figure, " ".join(captions))]


def probabilities(card: Scorecard, colours: Colours) -> Picture:
    rows = card.scores.set_index("product")
    with drawing(_WIDTH, 3.9) as figure:
        reliability, trade = figure.subplots(1, 2)
        reliability.plot([0, 1], [0, 1], color=MUTED, linestyle="--", linewidth=0.8)
        for name, sums in card.probabilities.items():
            bins, curve = sums.reliability(), sums.precision_recall()
            sizes = 10 + 140 * np.sqrt(bins["samples"] / bins["samples"].sum())
            reliability.plot(bins["probability"], bins["frequency"], color=colours[name])
            reliability.scatter(
                bins["probability"], bins["frequency"], sizes, colours[name], clip_on=False
            )
            trade.plot(curve["recall"], curve["precision"], color=colours[name])
        trade.scatter(
            rows["pod"], rows["sr"], 45, [colours[name] for name in rows.index], clip_on=False
        )
        reliability.set(
            title="Reliability", xlabel="Probability given", ylabel="How often it rained"
        )
        trade.set(title="Precision and recall", xlabel="Recall (POD)", ylabel="Precision (SR)")
        for axes in (reliability, trade):
            axes.set(xlim=(0, 1), ylim=(0, 1))
        _legend(figure, card.comparison.names, colours)
        return Picture.of(
            figure,
            "Left: honest probabilities lie on the diagonal, and larger dots hold more samples. "
            "Right: the curve is what other thresholds would give, and the dot is the product's "
            "own rain call.",
        )


def _bars(axes: Axes, title: str, rows: pd.DataFrame, colours: Colours) -> None:
    products, groups = rows["product"].unique(), rows["group"].unique()
    width = 0.72 / len(products)
    for index, name in enumerate(products):
        wrong = rows[rows["product"] == name].set_index("group")["misclassified"][groups]
        places = np.arange(len(groups)) + (index - (len(products) - 1) / 2) * width
        axes.bar(places, wrong, width * 0.92, color=colours[name])
    axes.set_xticks(range(len(groups)), list(map(words.label, groups)))
    axes.set(title=title, xlim=(-0.7, len(groups) - 0.3), ylim=(0, max(axes.get_ylim()[1], 0.01)))
    axes.yaxis.set_major_formatter(_percent)
    axes.xaxis.grid(False)


def _station_bars(axes: Axes, rows: pd.DataFrame, colours: Colours) -> None:
    first = rows[rows["product"] == rows["product"].iloc[0]]
    worst = first.sort_values("misclassified", ascending=False, kind="stable")[:_MOST_STATIONS]
    shown = rows.set_index("group").loc[worst["group"]].reset_index()
    some = f": the worst {len(worst)} of {len(first):,}" if len(worst) < len(first) else ""
    _bars(axes, f"By station{some}", shown, colours)
    if len(worst) * worst["group"].str.len().max() > 100:
        for name in axes.get_xticklabels():
            name.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")


def _diurnal_cycle(axes: Axes, card: Scorecard, colours: Colours) -> str:
    comparison = card.comparison
    rows = card.breakdown.query("by == 'hour'")
    middles = (pd.to_timedelta(rows["group"] + ":00") + comparison.length / 2) / HOUR
    for name, own in rows.groupby("product", sort=False):
        hours = middles[own.index]
        axes.plot(
            hours, (own["hits"] + own["false_alarms"]) / own["samples"], "o-", color=colours[name]
        )
    axes.plot(hours, (own["hits"] + own["misses"]) / own["samples"], "o--", color=INK, markersize=3)
    axes.set(title="Diurnal cycle", xlabel="Hour, UTC", ylabel="Samples with rain")
    axes.set(xlim=(0, 24), xticks=range(0, 25, 3), ylim=(0, max(axes.get_ylim()[1], 0.01)))
    axes.yaxis.set_major_formatter(_percent)
    return "The diurnal cycle shows whether rain is called at the right time of day."


def _fractions(axes: Axes, card: Scorecard, colours: Colours) -> str:
    widths_km = card.fss["width_km"][: len(card.fss_widths)]
    steps = range(len(widths_km))
    for name, skill in zip(
        card.comparison.names, counts.fractions_skill(card.fractions), strict=True
    ):
        axes.plot(steps, skill, "o-", color=colours[name], clip_on=False)
    hits, misses, *_ = card.by_time[0].sum(axis=0)
    axes.axhline(0.5 + (hits + misses) / card.scored / 2, color=MUTED, linestyle=":", linewidth=1)
    axes.set_xticks(steps, [f"{width:.0f}" for width in widths_km])
    axes.set(title="Skill by scale", xlabel="Width of the area, km", ylabel="Fractions skill score")
    axes.set(ylim=(0, 1))
    return (
        "The fractions skill score compares the rainy share of squares of each width. The maps "
        "are commonly called useful at the widths where it is above the dotted line."
    )


def _percent(share: float, _position: float) -> str:
    return f"{round(share * 100, 6):g}%"


def _legend(figure: Figure, names: Sequence[str], colours: Colours) -> None:
    figure.legend(
        [
            Line2D([], [], color=colours[name], marker="s", linestyle="", markersize=7)
            for name in names
        ],
        list(map(words.label, names)),
        loc="outside lower center",
        ncols=min(len(names), 5),
    )


def performance_diagram(verification: Verification, colours: Colours) -> Picture:
    rows = verification.table("scores")
    lengths = {t.comparison.period_label: t.comparison.length for t in verification.cards}
    markers = dict(zip(rows["reference"].unique(), cycle("osD^vPX")))
    with drawing(_WIDTH if len(lengths) > 1 else 6.5, 4.3) as figure:
        panels = figure.subplots(1, len(lengths), squeeze=False)[0]
        for axes, period in zip(panels, sorted(lengths, key=lengths.__getitem__), strict=True):
            _background(axes, f"{words.adjective(lengths[period]).capitalize()} rain")
            for _, row in rows[rows["period"] == period].iterrows():
                _point(axes, row, colours[row["product"]], markers[row["reference"]])
        keys = {
            words.label(name): Patch(color=colours[name]) for name in rows["product"].unique()
        } | {
            f"against {words.label(name)}": Line2D(
                [], [], color=MUTED, marker=marker, fillstyle="none", linestyle="", markersize=7
            )
            for name, marker in markers.items()
        }
        figure.legend(list(keys.values()), list(keys), loc="outside right center", handlelength=1)
        return Picture.of(
            figure,
            "Performance (Roebber) diagram. A perfect product stands at the top right. Curves join "
            "points of equal CSI, and dashed lines those of equal frequency bias: above the "
            "diagonal, rain is called too often. Crosshairs, where drawn, are 95% intervals.",
        )


def _background(axes: Axes, title: str) -> None:
    sr, pod = np.meshgrid(*[np.linspace(0.001, 1, 100)] * 2)
    csi = 1 / (1 / sr + 1 / pod - 1)
    axes.contourf(sr, pod, csi, np.linspace(0, 1, 11), cmap=_SHADES)
    axes.contour(sr, pod, csi, np.linspace(0.1, 0.9, 9), colors="#a9bfd6", linewidths=0.5)
    small: dict[str, Any] = {"fontsize": 7, "color": MUTED}
    for level in (0.1, 0.3, 0.5, 0.7):
        axes.annotate(f"CSI {level}", (0.985, level + 0.015), ha="right", **small)
    for bias in _BIASES:
        end = min(1, 1 / bias), min(1, bias)
        axes.plot([0, end[0]], [0, end[1]], color=MUTED, linestyle="--", linewidth=0.6)
        axes.annotate(f"{bias:g}×", end, (2, 2), textcoords="offset points", **small)
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1)
    axes.set(xlabel="Rain calls that are right (SR)", ylabel="Rain that is found (POD)")
    axes.set_title(title, pad=14)
    axes.grid(False)


def _point(axes: Axes, row: pd.Series, colour: str, marker: str) -> None:
    line: dict[str, Any] = {"color": colour, "linewidth": 1, "zorder": 3}
    axes.plot([row["sr_low"], row["sr_high"]], [row["pod"]] * 2, **line)
    axes.plot([row["sr"]] * 2, [row["pod_low"], row["pod_high"]], **line)
    axes.scatter(
        row["sr"],
        row["pod"],
        60,
        colour,
        marker=marker,
        edgecolors="white",
        zorder=4,
        clip_on=False,
    )


def errors_by_cell(card: Scorecard) -> Picture:
    cells, names = card.comparison.cells, card.comparison.names
    assert cells
    most = max(int(card.by_site[..., [counts.MISS, counts.FALSE_ALARM]].max()), 1)
    keys = {
        "csi": Scale("CSI", "YlGnBu", 0, 1),
        "misses": Scale("Misses", "Reds", 0, most),
        "false_alarms": Scale("False alarms", "Oranges", 0, most),
    }
    with drawing(_WIDTH, len(names) * _row_height(cells, 3) + 0.6) as figure:
        panels = figure.subplots(len(names), 3, squeeze=False, sharex=True, sharey=True)
        for column, (field, key) in enumerate(keys.items()):
            for row, name in enumerate(names):
                values = card.cell_scores(row)[field]
                title = textwrap.fill(f"{key.label} of {words.label(name)}", 32)
                image = draw_map(panels[row, column], values, cells, key, title=title, legend=False)
            colour_bar(image, key, ax=panels[:, column], location="bottom", shrink=0.8)
        return Picture.of(
            figure,
            f"Scores of {words.adjective(card.comparison.length)} rain in each cell. Grey cells "
            "were not scored or, for CSI, had no rain in either source.",
        )


def storm_maps(card: Scorecard, storm: Storm, threshold_mm: float) -> Picture:
    """A time with much rain in the reference, beside every product's map."""
    comparison, cells = card.comparison, card.comparison.cells
    depth = Scale("mm", _DEPTH_COLOURS, threshold_mm, float(np.nanmax(storm.mm)) + 1, below=_DRY)
    mm = np.where(storm.rain == 1, storm.mm.clip(threshold_mm), storm.mm)
    shows_outcomes = cells is not None and len(comparison.products) < 3
    panels = len(comparison.products) + (2 if shows_outcomes else 1)
    columns = min(panels, 4)
    rows, frame = math.ceil(panels / columns), cells or comparison.products[0].grid
    width = _WIDTH * min(columns / 3 + 0.1, 1)
    with drawing(width, rows * _row_height(frame, max(columns, 3)) + 0.3) as figure:
        axes = [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]
        _draw_reference(axes[0], card, mm, depth)
        for panel, product, mask in zip(axes[1:], comparison.products, storm.masks, strict=False):
            title = words.wrapped_label(product.name)
            draw_map(panel, mask, product.grid, _MASK, title=title, legend=False)
            if comparison.stations:
                _draw_gauges(panel, card, mm, depth)
        keys = class_patches(_MASK)
        if shows_outcomes:
            found = counts.outcomes(storm.called, storm.rain).reshape(frame.shape.yx)
            title = words.wrapped_label(f"Errors of {comparison.names[0]}")
            draw_map(axes[-1], found, frame, _OUTCOMES, title=title, legend=False)
            keys += class_patches(_OUTCOMES, nodata=False)[:-1]
        for panel in axes[1:]:
            panel.set(xlim=axes[0].get_xlim(), ylim=axes[0].get_ylim())
            panel.tick_params(labelleft=False)
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
        csi = counts.table_scores(card.by_time[:, card.times.starts.get_loc(storm.start)])["csi"]
        scores = (
            f"{words.number(value)} for {words.title(name)}"
            for name, value in zip(comparison.names, csi, strict=True)
        )
        when = f"The {words.adjective(comparison.length)} rain from {words.time(storm.start)} UTC"
        return Picture.of(figure, f"{when}. CSI is {joined(scores)}.")


def _draw_reference(axes: Axes, card: Scorecard, mm: np.ndarray, depth: Scale) -> None:
    comparison = card.comparison
    if cells := comparison.cells:
        grid, values = cells, mm.reshape(cells.shape.yx)
    else:
        grid = comparison.products[0].grid
        values = np.zeros(grid.shape.yx)  # a blank ground for the gauges
    title = words.wrapped_label(comparison.reference.name)
    image = draw_map(axes, values, grid, depth, title=title, legend=False)
    colour_bar(image, depth, ax=axes, location="left", shrink=0.75, extend="min")
    if not cells:
        image.set_visible(False)
        _draw_gauges(axes, card, mm, depth)


def _draw_gauges(axes: Axes, card: Scorecard, mm: np.ndarray, depth: Scale) -> None:
    comparison, read = card.comparison, ~np.isnan(mm)
    axes.scatter(
        comparison.lon[read],
        comparison.lat[read],
        np.clip(2500 / len(mm), 8, 60),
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
    return float(shape * (_WIDTH - 1.4) / columns + 0.65)
