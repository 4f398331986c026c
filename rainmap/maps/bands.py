"""What a raster band holds, and how a GIS is to draw it.

Left to itself, it lists 256 palette entries, stretches each file's numbers differently, and
leaves nodata clear, so that it looks dry.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self
from xml.sax.saxutils import quoteattr

import numpy as np

from rainmap.core.rain import DRY, NODATA, RAIN

NODATA_COLOUR = "#9a9a9a"
RAMP_COLOURS = ("#f7f3e8", "#bfe0ee", "#62aee0", "#1f6fc4", "#1b2f8a", "#7a1a86")


class Category(NamedTuple):
    value: int
    label: str
    colour: str  # "#rrggbb"


@dataclass(frozen=True)
class Band:
    """Float32 with NaN as nodata or, given `classes`, uint8 with 255 as nodata."""

    name: str
    description: str
    units: str = "1"
    classes: tuple[Category, ...] = ()
    standard_name: str | None = None
    cell_methods: str | None = None
    ramp: tuple[tuple[float, str], ...] = ()  # ascending values, each with its colour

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
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        stops = np.linspace(low, high if high > low else low + 1, len(RAMP_COLOURS))
        return replace(self, ramp=tuple(zip(stops.tolist(), RAMP_COLOURS, strict=True)))

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, self.nodata, self.dtype)


# Keyed by the model's name for each output, which also begins its GeoTIFF's name.
BANDS = {
    "mask": Band(
        "rain_mask",
        "Rain or no rain in the window",
        classes=(Category(DRY, "dry", "#f7f3e8"), Category(RAIN, "rain", "#1f6fc4")),
    ),
    "probability": Band(
        "rain_probability",
        "Probability of rain in the window",
        ramp=tuple(zip((0, 0.2, 0.4, 0.6, 0.8, 1), RAMP_COLOURS, strict=True)),
    ),
    "amount": Band(
        "rain_amount",
        "Rain in the window",
        units="mm",
        standard_name="lwe_thickness_of_precipitation_amount",
        cell_methods="time: sum",
        ramp=tuple(zip((0, 1, 5, 10, 20, 50), RAMP_COLOURS, strict=True)),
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
    units = "" if band.units == "1" else f" {band.units}"
    stops = "".join(
        f'<item value="{value}" label={quoteattr(f"{value:g}{units}")} color="{colour}" '
        'alpha="255"/>'
        for value, colour in band.ramp
    )
    return (
        f'<pipe><rasterrenderer type="singlebandpseudocolor" {common} '
        f'classificationMin="{low}" classificationMax="{high}"><rastershader>'
        f'<colorrampshader colorRampType="INTERPOLATED" minimumValue="{low}" '
        f'maximumValue="{high}" clip="0">{stops}<rampLegendSettings useContinuousLegend="0"/>'
        "</colorrampshader></rastershader></rasterrenderer></pipe>"
    )
