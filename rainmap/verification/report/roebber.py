"""The performance diagram (Roebber, 2009)."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rainmap.report.figures import MUTED, drawing
from rainmap.report.page import Picture
from rainmap.verification import results
from rainmap.verification.report import words
from rainmap.verification.report.charts import WIDTH, Colours
from rainmap.verification.run import Verification

_SHADES = LinearSegmentedColormap.from_list("csi", ["#ffffff", "#c9dcef"])
_BIASES = (0.25, 0.5, 1, 2, 4)


def performance_diagram(verification: Verification, colours: Colours) -> Picture:
    rows = results.for_all(results.scores, verification)
    lengths = {t.comparison.period_label: t.comparison.length for t in verification.tallies}
    markers = dict(zip(rows["reference"].unique(), cycle("osD^vPX")))
    with drawing(WIDTH if len(lengths) > 1 else 6.5, 4.3) as figure:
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
