"""Pictures of maps: one window or a period as a PNG, and animations as a GIF."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, groupby
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import shapely
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import GifImagePlugin, Image

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, replacing
from rainmap.core.grid import centres, geographic_bounds
from rainmap.core.scores import ratio
from rainmap.core.text import format_bounds, option
from rainmap.core.windows import DAY, Period, Windows, format_duration
from rainmap.maps.aggregate import Days, Observed
from rainmap.maps.bands import (
    BANDS,
    PROBABILITY_COLOURS,
    TRACE_MM,
    Ramp,
    rain_ramp,
    ramp_of,
    round_steps,
)
from rainmap.maps.dataset import Maps
from rainmap.maps.records import RunRecord
from rainmap.rain.tables.table import tidy
from rainmap.report.figures import (
    INK,
    MUTED,
    NODATA_GREY,
    Classes,
    Scale,
    class_patches,
    draw_map,
    drawing,
    in_degrees,
    legend_below,
)

_LEAST_COVERAGE = 0.9
_ANY_SHARE = 1e-6  # less than one window in a century
_FRAME_MILLISECONDS = 400
_WARNING_RED = "#c0392b"
_HATCH = "/"
_MAP_INCHES = 6.0  # its longer side
_LEAST_WIDTH_INCHES = 7.0
_CAPTION_LETTERS_PER_INCH = 16


@dataclass(frozen=True, eq=False)
class Scene:
    """What a picture shows: one window, or several summed up."""

    period: Period
    values: np.ndarray  # (y, x), NaN for nodata: total amount, or mean mask or probability
    valid_fraction: np.ndarray  # (y, x): the share of the windows in which a pixel has a value

    @property
    def incomplete(self) -> np.ndarray:
        """Pixels that are shown although they lack some windows."""
        return ~np.isnan(self.values) & (self.valid_fraction < 1)


def read_scenes(days: Days, variable: str, spans: pd.IntervalIndex) -> Iterator[Scene]:
    """A scene for each span, which must be of whole windows, hold some, and not overlap another."""
    window, shape = days.maps.window, days.maps.grid.shape.yx
    parts = days.map(partial(_sums, variable, spans), "Drawing days", depth=variable)
    for number, own in groupby(chain.from_iterable(parts), lambda part: part[0]):
        total, seen, rainy = reduce(np.add, (sums for _, sums in own)).reshape(3, *shape)
        share = seen / (spans[number].length // window)
        # The only rain may have fallen in the gap, so a pixel with one is never drawn dry.
        shown = (share == 1) | ((rainy > 0) & (share >= _LEAST_COVERAGE))
        values = total if variable == "amount" else ratio(total, seen)
        period = Period(spans[number].left, spans[number].right)
        yield Scene(period, np.where(shown, values, np.nan), share)


def _sums(
    variable: str, spans: pd.IntervalIndex, windows: Windows, seen: Observed
) -> list[tuple[int, np.ndarray]]:
    """For each span among the windows: sums of the variable, and of valid and rainy time."""
    layers = (
        seen.rainy if variable == "mask" else cast(np.ndarray, seen.mm),
        seen.valid,
        seen.rainy,
    )
    numbers = spans.get_indexer(windows.starts)
    return [
        (number, np.array([layer[numbers == number].sum(axis=0, dtype=float) for layer in layers]))
        for number in np.unique(numbers[numbers >= 0])
    ]


def frame_spans(days: Days, period: Period, by: str) -> pd.IntervalIndex:
    """The windows that start in the period, or the days that hold them, cut to fit."""
    windows = days.windows(days.starts)
    starts = windows.starts[period.overlap(days.maps.period).holds(windows.starts)]
    firsts = np.arange(len(starts))
    if by == "day":
        firsts = np.unique(starts.searchsorted(days.starts))
    elif by == "all":
        firsts = firsts[:1]
    ends = starts[np.r_[firsts[1:] - 1, -1]] + windows.length
    return pd.IntervalIndex.from_arrays(starts[firsts], ends, closed="left")


@dataclass(frozen=True)
class Key:
    """The heading and colours of a picture."""

    heading: str
    legend: Classes | Scale
    stops: tuple[float, ...] = ()  # the values at a scale's evenly spaced colours

    @classmethod
    def of(cls, heading: str, units: str, ramp: Ramp, *, open_ended: bool = False) -> "Key":
        values, labels, colours = zip(*ramp, strict=True)
        shown = [label.split(" ")[0] if label[0].isdigit() else label for label in labels]
        if open_ended:
            shown[-1] += "+"
        return cls(
            heading, Scale(units, colours, 0, len(ramp) - 1, (range(len(ramp)), shown)), values
        )

    def positions(self, values: np.ndarray) -> np.ndarray:
        """Where values lie on the legend. Uneven stops keep light rain from looking dry."""
        return np.interp(values, self.stops, range(len(self.stops))) if self.stops else values


def key_for_window(variable: str) -> Key:
    band = BANDS[variable]
    if band.classes:
        return Key("Rain or no rain", Classes(band.classes))
    if variable == "amount":
        return Key.of("Rain", "mm", band.ramp, open_ended=True)
    return Key.of("Probability of rain", "probability", band.ramp)


def key_for_period(variable: str, highest: float | None = None) -> Key:
    """With no `highest` value to reach, the colours suit any one day."""
    if variable == "amount":
        steps = round_steps(0, max(100 if highest is None else highest, 20))[1:]
        ramp = rain_ramp([TRACE_MM, *steps])
        return Key.of("Total rain", "mm", ramp, open_ended=highest is None)
    steps = round_steps(0, max(1 if highest is None else highest, 0.05))
    if variable == "mask":
        ramp = rain_ramp(
            [_ANY_SHARE, *steps[1:]], lambda v: "any" if v == _ANY_SHARE else f"{v:.0%}"
        )
        return Key.of("Share of windows with rain", "share of windows", ramp)
    return Key.of("Mean probability of rain", "probability", ramp_of(steps, PROBABILITY_COLOURS))


class MapFigure:
    """A map with its legend and caption, which shows one scene after another."""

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
        self._prefix = "SIMULATED: " if run.simulated else ""
        patches = class_patches(key.legend)
        if hatched:
            label = "some windows missing"
            patches.append(Patch(label=label, facecolor="white", edgecolor=INK, hatch=_HATCH * 4))
        legend_below(self.axes, patches)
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
                bbox={"facecolor": _WARNING_RED, "linewidth": 0},
            )

    def show(self, scene: Scene) -> None:
        layers = np.stack([self._key.positions(scene.values), scene.incomplete])
        (positions, incomplete), grid = in_degrees(layers, self._grid)
        self.image.set_data(positions)
        self.title.set_text(f"{self._prefix}{self._key.heading}\n{describe(scene.period)}")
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

    def _add_caption(self, run: RunRecord) -> None:
        caption = (
            f"{run.region.name}, estimated from infrared imagery by {run.model.name}. Rain means "
            f"at least {run.model.rain_threshold_mm:g} mm in {format_duration(run.window)}."
        )
        width = int(self.figure.get_figwidth() * _CAPTION_LETTERS_PER_INCH)
        lines = textwrap.fill(tidy(caption), width, max_lines=3)
        self.figure.supxlabel(lines, fontsize=7.5, color=MUTED)


@contextmanager
def map_figure(
    run: RunRecord, key: Key, boundaries: Sequence[shapely.Geometry], *, hatched: bool
) -> Iterator[MapFigure]:
    """`hatched` says whether the legend must explain incomplete pixels."""
    west, south, east, north = geographic_bounds(run.grid.geobox())
    width, height = (east - west) * math.cos(math.radians((south + north) / 2)), north - south
    inches = _MAP_INCHES / max(width, height)
    size = max(width * inches + 1.6, _LEAST_WIDTH_INCHES), max(height * inches, 2) + 1.5
    with drawing(*size) as figure:
        # Boundaries can be far more detailed than any picture of them.
        yield MapFigure(figure, run, key, shapely.simplify(boundaries, 0.002 / inches), hatched)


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


def write_gif(path: Path, picture: MapFigure, scenes: Iterable[Scene]) -> None:
    """One frame at a time. Pillow's own writer holds every frame in memory."""
    palette = _palette(picture)
    with replacing(path) as partial, partial.open("wb") as file:
        for frame in _frames(picture, iter(scenes)):
            indexed = frame.quantize(palette=palette, dither=Image.Dither.NONE)
            if not file.tell():
                file.writelines(GifImagePlugin.getheader(indexed, info={"loop": 0})[0])
            file.writelines(GifImagePlugin.getdata(indexed, duration=_FRAME_MILLISECONDS))
        file.write(b";")  # the format's trailer


def _frames(picture: MapFigure, scenes: Iterator[Scene]) -> Iterator[Image.Image]:
    """Lay out and draw the ticks and legend once: they take most of a figure's time."""
    axes, canvas = picture.axes, cast(FigureCanvasAgg, picture.figure.canvas)
    picture.show(first := next(scenes))
    picture.title.set_alpha(0)
    canvas.draw()
    picture.title.set_alpha(1)
    background = canvas.copy_from_bbox(picture.figure.bbox)
    for scene in chain([first], scenes):
        picture.show(scene)
        canvas.restore_region(background)
        for artist in (picture.image, *axes.collections, *axes.texts, picture.title):
            axes.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _palette(picture: MapFigure) -> Image.Image:
    """The map's colours, and the blends at the edges of lines and letters, for every frame."""
    fills = np.unique(picture.image.get_cmap()(np.linspace(0, 1, 160))[:, :3], axis=0)
    grounds = [to_rgb("white"), *picture.image.get_cmap()([0.0, 0.5, 1.0])[:, :3]]
    blends = [np.linspace(ground, to_rgb(INK), 16) for ground in grounds]
    blends += [np.linspace(to_rgb(NODATA_GREY), to_rgb(INK), 8)]
    blends += [np.linspace(to_rgb(_WARNING_RED), to_rgb("white"), 8)]
    palette = Image.new("P", (1, 1))
    palette.putpalette((np.concatenate([fills, *blends]) * 255).round().astype(np.uint8).tobytes())
    return palette


def read_boundaries(
    path: PathLike | None, where: str | Sequence[str], maps: Maps
) -> list[shapely.Geometry]:
    if path is None:
        if where:
            raise UsageError(
                f"{option('where')} picks features from a vector file. Add {option('boundaries')}."
            )
        return []
    from rainmap.core.vectors import read_features  # loads a second GDAL

    shapes = read_features(Path(path).expanduser(), where)["geometry"].to_numpy()
    bounds = geographic_bounds(maps.grid)
    shapes = shapes[shapely.intersects(shapes, shapely.box(*bounds)) & (shapely.length(shapes) > 0)]
    if not len(shapes):
        raise RainmapError(
            f"{path} has no polygon or line within the maps, which cover {format_bounds(bounds)}. "
            f"Check the file and {option('where')}."
        )
    return list(shapes)
