"""What a raster band holds, and how a GIS is to draw it.

Left to itself, a GIS lists 256 palette entries, stretches each file's numbers differently, and
leaves nodata clear, so that it looks dry. Here the dry colour is kept for no rain.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple, Self
from xml.sax.saxutils import quoteattr

import numpy as np

from rainmap.core.rain import DRY, NODATA, RAIN

NODATA_COLOUR = "#9a9a9a"
DRY_COLOUR = "#f7f3e8"
NONE_SEEN_COLOUR = "#d5c8d8"  # no rain so far as is known, but some time is missing
RAIN_COLOURS = ("#cfe9ef", "#9fd0ea", "#62aee0", "#1f6fc4", "#1b2f8a", "#7a1a86")
PROBABILITY_COLOURS = ("#dfdcf0", "#c0b8e4", "#a091d2", "#8065ba", "#5f389d", "#3f007d")
PLAIN_COLOURS = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")  # viridis
TRACE_MM = 0.1  # the least that a gauge records


class Category(NamedTuple):
    value: int
    label: str
    colour: str  # "#rrggbb"


class Stop(NamedTuple):
    """Between two stops of a ramp, the colours blend."""

    value: float
    label: str
    colour: str


Ramp = tuple[Stop, ...]


def ramp_of(
    values: Sequence[float], colours: Sequence[str], label: Callable[[float], str] = "{:,g}".format
) -> Ramp:
    """Spread the colours over ascending values."""
    picks = np.linspace(0, len(colours) - 1, len(values)).round().astype(int)
    return tuple(Stop(v, label(v), colours[pick]) for v, pick in zip(values, picks, strict=True))


def rain_ramp(values: Sequence[float], label: Callable[[float], str] = "{:,g}".format) -> Ramp:
    """Dry at 0, and plainly wet from the first value on."""
    colours = RAIN_COLOURS if len(values) > 1 else RAIN_COLOURS[3:]
    return Stop(0, label(0), DRY_COLOUR), *ramp_of(values, colours, label)


def round_steps(low: float, high: float, count: int = 5, least: float = 0) -> list[float]:
    """Multiples of a round step, from at most `low` to at least `high`, in up to `count` steps."""
    rough = max((high - low) / count, least) or 1
    power = 10 ** math.floor(math.log10(rough))
    for step in (power * factor for factor in (1, 2, 3, 4, 5, 10, 20)):
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        if step >= least and last - first <= count:
            break
    return [round(step * number, 9) for number in range(first, last + 1)]


def value_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 1)


@dataclass(frozen=True)
class Band:
    """Float32 with NaN as nodata or, given `classes`, uint8 with 255 as nodata."""

    name: str
    description: str
    units: str = "1"
    classes: tuple[Category, ...] = ()
    standard_name: str | None = None
    cell_methods: str | None = None
    ramp: Ramp = ()

    @property
    def dtype(self) -> str:
        return "uint8" if self.classes else "float32"

    @property
    def nodata(self) -> float:
        return NODATA if self.classes else np.nan

    @property
    def palette(self) -> dict[int, tuple[int, ...]]:
        colours = {kind.value: kind.colour for kind in self.classes} | {NODATA: NODATA_COLOUR}
        return {value: (*bytes.fromhex(colour[1:]), 255) for value, colour in colours.items()}

    def fitted_to(self, values: np.ndarray) -> Self:
        """This band, with colours that span the values if it has none of its own."""
        if self.classes or self.ramp:
            return self
        steps = round_steps(*value_range(values))
        return replace(self, ramp=ramp_of(steps, PLAIN_COLOURS, self.in_units))

    def in_units(self, value: float) -> str:
        units = {"1": "", "day": "day" if value == 1 else "days"}.get(self.units, self.units)
        return f"{value:,g} {units}".strip()

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, self.nodata, self.dtype)


class Source(IntEnum):
    """What a merged value rests on."""

    SATELLITE = 0
    BOTH = 1
    GAUGES = 2


_DEPTHS = rain_ramp((TRACE_MM, 1, 5, 10, 20, 50), "{:g} mm".format)

# Keyed by the model's name for each output, which also begins its GeoTIFF's name.
BANDS = {
    "mask": Band(
        "rain_mask",
        "Rain or no rain in the window",
        classes=(Category(DRY, "dry", DRY_COLOUR), Category(RAIN, "rain", "#1f6fc4")),
    ),
    "probability": Band(
        "rain_probability",
        "Probability of rain in the window",
        ramp=ramp_of((0, 0.2, 0.4, 0.6, 0.8, 1), PROBABILITY_COLOURS),
    ),
    "amount": Band(
        "rain_amount",
        "Rain in the window",
        units="mm",
        standard_name="lwe_thickness_of_precipitation_amount",
        cell_methods="time: sum",
        ramp=_DEPTHS,
    ),
    # Only merged maps have the rest.
    "low": Band("rain_low", "Lower end of the 80% interval of the rain", "mm", ramp=_DEPTHS),
    "high": Band("rain_high", "Upper end of the 80% interval of the rain", "mm", ramp=_DEPTHS),
    "source": Band(
        "rain_source",
        "What the value rests on",
        classes=(
            Category(Source.SATELLITE.value, "satellite", "#e6d9a8"),
            Category(Source.BOTH.value, "both", "#4c9f70"),
            Category(Source.GAUGES.value, "gauges", "#d1603d"),
        ),
    ),
}

# One number for each window.
VALID_FRACTION = Band("valid_fraction", "Share of the region's pixels that have a value")
INTERPOLATED_IMAGES = Band("interpolated_images", "Missing images filled from their neighbours")


QGIS_VERSION = "3.22.0"
_NODATA_RGBA = ",".join(map(str, (*bytes.fromhex(NODATA_COLOUR[1:]), 255)))


def style_file(band: Band) -> str:
    """A `.qml`, which QGIS applies to the raster of the same name."""
    return f'<qgis version="{QGIS_VERSION}" styleCategories="Symbology">\n{pipe(band)}\n</qgis>\n'


@lru_cache
def pipe(band: Band, number: int = 1) -> str:
    """The element that styles a layer, given which of its file's bands to draw."""
    common = f'band="{number}" opacity="1" alphaBand="-1" nodataColor="{_NODATA_RGBA}"'
    if band.classes:
        entries = "".join(
            f'<paletteEntry value="{value}" label={quoteattr(label)} color="{colour}" alpha="255"/>'
            for value, label, colour in (*band.classes, (NODATA, "no data", NODATA_COLOUR))
        )
        return (
            f'<pipe><rasterrenderer type="paletted" {common}>'
            f"<colorPalette>{entries}</colorPalette></rasterrenderer></pipe>"
        )
    low, high = band.ramp[0][0], band.ramp[-1][0]
    stops = "".join(
        f'<item value="{value}" label={quoteattr(label)} color="{colour}" alpha="255"/>'
        for value, label, colour in band.ramp
    )
    return (
        f'<pipe><rasterrenderer type="singlebandpseudocolor" {common} '
        f'classificationMin="{low}" classificationMax="{high}"><rastershader>'
        f'<colorrampshader colorRampType="INTERPOLATED" minimumValue="{low}" '
        f'maximumValue="{high}" clip="0">{stops}<rampLegendSettings useContinuousLegend="0"/>'
        "</colorrampshader></rastershader></rasterrenderer></pipe>"
    )
