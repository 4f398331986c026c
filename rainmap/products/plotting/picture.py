"""A map with its headings, legend and boundaries, whose scene can be changed."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import shapely
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rainmap.core.grid import centres, geographic_bounds
from rainmap.core.windows import DAY, Period, format_duration
from rainmap.maps.records import RunRecord
from rainmap.products.plotting.keys import Key
from rainmap.products.plotting.scenes import Scene
from rainmap.report.figures import INK, MUTED, Classes, class_patches, draw_map, drawing, in_degrees

WARNING_RED = "#c0392b"
_HATCH = "/"
_MAP_INCHES = 6.0  # its longer side
_LEAST_WIDTH_INCHES = 7.0
_CAPTION_LETTERS_PER_INCH = 16


class Picture:
    def __init__(
        self,
        figure: Figure,
        run: RunRecord,
        key: Key,
        boundaries: Sequence[shapely.Geometry],
        hatched: bool,
    ) -> None:
        self.figure, self._key, self._grid = figure, key, run.grid.geobox()
        self.axes = figure.add_subplot()
        blank = np.full(self._grid.shape.yx, np.nan)
        self.image = draw_map(self.axes, blank, self._grid, key.legend, boundaries=boundaries)
        self.title = self.axes.set_title("")
        self._hatching: list[Artist] = []
        self._prefix = "SIMULATED: " * run.simulated
        self._add_legend(hatched)
        self._add_caption(run)
        if run.simulated:
            self.axes.text(
                0.02,
                0.02,
                "SIMULATED DATA",
                transform=self.axes.transAxes,
                verticalalignment="bottom",
                color="white",
                fontweight="bold",
                bbox={"facecolor": WARNING_RED, "linewidth": 0},
            )

    def show(self, scene: Scene) -> None:
        layers = np.stack([self._key.positions(scene.values), scene.incomplete])
        (positions, incomplete), grid = in_degrees(layers, self._grid)
        self.image.set_data(positions)
        self.title.set_text(f"{self._prefix}{self._key.heading}\n{describe(scene.windows.period)}")
        while self._hatching:
            self._hatching.pop().remove()
        if (incomplete == 1).any():
            # A border of zeros closes each outline on the edge of its pixels.
            area = np.pad(incomplete == 1, 1)
            self._hatching.append(
                self.axes.contourf(
                    *centres(grid.pad(1)), area, [0.5, 1.5], colors="none", hatches=[_HATCH]
                )
            )

    def _add_legend(self, hatched: bool) -> None:
        legend = self._key.legend
        patches = class_patches(legend if isinstance(legend, Classes) else Classes(()))
        if hatched:
            label = "some windows missing"
            patches.append(Patch(label=label, facecolor="white", edgecolor=INK, hatch=_HATCH * 4))
        self.axes.legend(
            handles=patches, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2, ncols=3
        )

    def _add_caption(self, run: RunRecord) -> None:
        caption = (
            f"{run.region.name}, estimated from infrared imagery by {run.model.name}. Rain means "
            f"at least {run.model.rain_threshold_mm:g} mm in {format_duration(run.window)}."
        )
        width = int(self.figure.get_figwidth() * _CAPTION_LETTERS_PER_INCH)
        lines = textwrap.fill(caption, width, max_lines=3)
        self.figure.supxlabel(lines, fontsize=7.5, color=MUTED)


@contextmanager
def picture(
    run: RunRecord, key: Key, boundaries: Sequence[shapely.Geometry], *, hatched: bool
) -> Iterator[Picture]:
    """`hatched` says whether the legend must explain incomplete pixels."""
    west, south, east, north = geographic_bounds(run.grid.geobox())
    width, height = (east - west) * math.cos(math.radians((south + north) / 2)), north - south
    inches = _MAP_INCHES / max(width, height)
    size = max(width * inches + 1.6, _LEAST_WIDTH_INCHES), max(height * inches, 2) + 1.5
    with drawing(*size) as figure:
        # Boundaries can be far more detailed than any picture of them.
        yield Picture(figure, run, key, shapely.simplify(boundaries, 0.002 / inches), hatched)


def describe(period: Period) -> str:
    """Give "2 Aug 2016, 21:00 to 24:00 UTC", or whole days as "1 Aug 2016 to 3 Aug 2016 (UTC)"."""
    start, end = period.start, period.end
    first, last = (f"{day.day} {day:%b %Y}" for day in (start, end.ceil("D") - DAY))
    until = "24:00" if end == end.normalize() else f"{end:%H:%M}"
    if start == start.normalize() and until == "24:00":
        return f"{first} (UTC)" if first == last else f"{first} to {last} (UTC)"
    if first == last:
        return f"{first}, {start:%H:%M} to {until} UTC"
    return f"{first}, {start:%H:%M} to {last}, {until} UTC"
