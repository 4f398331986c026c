"""The style of every figure, and the drawing of maps."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
import shapely
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from odc.geo.geobox import GeoBox

from rainmap.core.grid import find_pixels, geographic_bounds, lattice_box, positions

INK, MUTED, FAINT = "#1c2733", "#5d6b7a", "#dfe4ea"
# Told apart with any common colour blindness.
COLOURS = ("#1f6fc4", "#e08214", "#1b9e77", "#b2478f", "#56b4e9", "#8c6d1f", "#c0392b", "#555555")

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a station may be called "$5 farm $"
    "font.size": 9,
    "text.color": INK,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "figure.titlesize": 11,
    "figure.titleweight": "bold",
}


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """Give a figure of that size in inches. The style holds for what is drawn within the block."""
    with _styled():
        figure = Figure((width, height), layout="constrained")
        FigureCanvasAgg(figure)
        yield figure


def to_png(figure: Figure, dpi: int = 130) -> bytes:
    """Render a figure, within its `drawing` block or after it."""
    png = io.BytesIO()
    with _styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.set_dpi(dpi)
        FigureCanvasAgg(figure).print_png(png)  # savefig would draw it all twice
    return png.getvalue()


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis as 0.01, 0.1, 1: its own labels are mathtext, which is off."""
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def _styled() -> Any:
    return matplotlib.style.context(["default", _STYLE])


NODATA_GREY = "#9a9a9a"
_MOST_PIXELS_ACROSS = 1200


@dataclass(frozen=True)
class Classes:
    """A (value, label, colour) for each class, as in `Band.classes`. Other values are nodata."""

    classes: Sequence[tuple[int, str, str]]


@dataclass(frozen=True)
class Scale:
    """Continuous values. With no limits, the colours span the data."""

    label: str
    colours: str | Sequence[str] = "YlGnBu"  # a matplotlib colour map's name, or its colours
    low: float | None = None
    high: float | None = None
    ticks: tuple[Sequence[float], Sequence[str]] | None = None  # positions and labels
    below: str | None = None  # the colour of values under `low`

    @property
    def palette(self) -> colors.Colormap:
        palette = (
            colormaps[self.colours]
            if isinstance(self.colours, str)
            else colors.LinearSegmentedColormap.from_list(self.label, self.colours)
        )
        return palette.with_extremes(under=self.below)


def draw_map(
    axes: Axes,
    values: np.ndarray,
    grid: GeoBox,
    key: Classes | Scale,
    *,
    title: str = "",
    boundaries: Iterable[shapely.Geometry] = (),
    legend: bool = True,
    legend_columns: int = 3,
) -> AxesImage:
    """Draw a north-up (y, x) array, with NaN in grey. The axes and `boundaries` are in degrees.

    A projected grid is resampled by nearest neighbour. For one legend under several maps, pass
    `legend=False` and put `class_patches` in a figure legend.
    """
    values, grid = in_degrees(np.asarray(values, np.float32), grid)
    west, south, east, north = grid.boundingbox
    if isinstance(key, Classes):
        matches = [values == value for value, _, _ in key.classes]
        values = np.select(matches, range(len(matches)), np.nan)
        palette: colors.Colormap = colors.ListedColormap([colour for *_, colour in key.classes])
        norm = colors.Normalize(-0.5, len(matches) - 0.5)
    else:
        palette, norm = key.palette, colors.Normalize(key.low, key.high)
    image = axes.imshow(
        values,
        palette.with_extremes(bad=NODATA_GREY),
        norm,
        extent=(west, east, south, north),
        interpolation="nearest",
        aspect=1 / math.cos(math.radians((south + north) / 2)),
    )
    lines = [shapely.get_coordinates(line) for line in _outlines(boundaries)]
    axes.add_collection(LineCollection(lines, colors=INK, linewidths=0.5), autolim=False)
    axes.set(title=title, xlim=(west, east), ylim=(south, north))
    _frame(axes)
    if legend and isinstance(key, Scale):
        beyond = key.high is not None and (values > key.high).any()
        beside = axes.inset_axes((1.03, 0, 0.04, 1))
        colour_bar(image, key, cax=beside, extend="max" if beyond else "neither")
    if legend and (patches := class_patches(key, nodata=bool(np.isnan(values).any()))):
        legend_below(axes, patches, legend_columns)
    return image


def class_patches(key: Classes | Scale, *, nodata: bool = True) -> list[Patch]:
    """Legend entries for the classes, if the key has any, and for nodata."""
    entries = [entry[1:] for entry in key.classes] if isinstance(key, Classes) else []
    if nodata:
        entries.append(("no data", NODATA_GREY))
    return [
        Patch(label=label, facecolor=colour, edgecolor=MUTED, linewidth=0.5)
        for label, colour in entries
    ]


def legend_below(axes: Axes, patches: Sequence[Patch], columns: int = 3) -> None:
    axes.legend(
        handles=patches, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2, ncols=columns
    )


def colour_bar(image: AxesImage, key: Scale, **placing: Any) -> None:
    """`placing` is as for matplotlib's `colorbar`."""
    bar = image.axes.figure.colorbar(image, label=key.label, **placing)
    if key.ticks:
        bar.set_ticks(key.ticks[0], labels=key.ticks[1])


def in_degrees(values: np.ndarray, grid: GeoBox) -> tuple[np.ndarray, GeoBox]:
    """Resample (..., y, x) on a projected grid to longitude and latitude."""
    if grid.crs is None or grid.crs.geographic:
        return values, grid
    west, south, east, north = bounds = geographic_bounds(grid)
    across = min(3 * max(grid.shape.yx), _MOST_PIXELS_ACROSS)
    box = lattice_box(bounds, max(east - west, north - south) / across)
    rows, columns, inside = find_pixels(grid, *positions(box))
    return np.where(inside, values[..., rows, columns], np.nan), box


def _outlines(geometries: Iterable[shapely.Geometry]) -> np.ndarray:
    parts = shapely.get_parts(np.array(list(geometries), object))
    return shapely.get_parts([part.boundary if part.area else part for part in parts])


def _frame(axes: Axes) -> None:
    axes.grid(False)
    axes.spines[:].set_visible(True)
    for axis, signs in ((axes.xaxis, "WE"), (axes.yaxis, "SN")):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(partial(_coordinate, signs))


def _coordinate(signs: str, degrees: float, _position: int) -> str:
    degrees = round(float(degrees), 4)
    return f"{abs(degrees):g}°{signs[degrees > 0] if degrees else ''}"
