"""What a cube is to keep, and whether imagery belongs in it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.grid import (
    Bounds,
    clip,
    cut,
    enclosing,
    lattice_box,
    nominal_pixel_km,
    pixel_coordinates,
    positions,
    tiles,
)
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.regions import Region
from rainmap.core.text import listed, option
from rainmap.imagery.cube.store import CubeRecord, PartRecord
from rainmap.imagery.seviri.names import SENSOR
from rainmap.imagery.source import CHANNELS, SensorInfo

DEFAULT_CHANNELS = ("WV_062", "WV_073", WINDOW_CHANNEL)
DEFAULT_MARGIN_KM = 200
MAX_MARGIN_KM = 5000


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves the choice to the cube, or else to the defaults."""

    path: Path
    region: Region
    channels: tuple[str, ...] | None
    margin_km: float | None

    @classmethod
    def parse(
        cls,
        path: Path,
        region: Region,
        channels: str | Sequence[str] | None,
        margin_km: float | None,
    ) -> Self:
        if path.suffix.lower() != ".zarr":
            raise UsageError(f"A cube's name ends in .zarr, and {path} does not. Add that.")
        if margin_km is not None and not 0 <= margin_km <= MAX_MARGIN_KM:
            raise UsageError(f"A margin cannot be {margin_km:g} km. Give 0 to {MAX_MARGIN_KM:,}.")
        return cls(path, region, _parse_channels(channels) if channels else None, margin_km)

    def check_cube(self, cube: CubeRecord) -> None:
        same_margin = self.margin_km is None or math.isclose(self.margin_km, cube.margin_km)
        if not (same_margin and np.allclose(self.region.bounds, cube.bounds, rtol=0, atol=1e-6)):
            edges = ",".join(f"{edge:.10g}" for edge in cube.bounds)
            margin = int(cube.margin_km) if cube.margin_km.is_integer() else cube.margin_km
            raise RainmapError(
                f"{self.path} keeps {option('region', edges)} {option('margin_km', margin)}, and "
                "a cube's area cannot change. Give the same ones, or name a new cube."
            )

    def new_cube(self, imagery: SensorInfo) -> CubeRecord:
        usual = [c for c in DEFAULT_CHANNELS if imagery.sensor == SENSOR or c in imagery.channels]
        return CubeRecord(
            sensor=imagery.sensor,
            pixel_km=imagery.pixel_km,
            satellite_longitude=imagery.satellite_longitude,
            simulated=imagery.simulated,
            bounds=self.region.bounds,
            margin_km=DEFAULT_MARGIN_KM if self.margin_km is None else self.margin_km,
            channels=self.channels or tuple(usual) or DEFAULT_CHANNELS,
        )

    def check_imagery(self, cube: CubeRecord, imagery: SensorInfo) -> None:
        held, given = _kind(cube), _kind(imagery)
        if held != given:
            raise RainmapError(
                f"{self.path} holds {held}, and these are {given}. Name a new cube for them."
            )


def _parse_channels(channels: str | Sequence[str]) -> tuple[str, ...]:
    text = channels if isinstance(channels, str) else ",".join(channels)
    words = re.findall(r"[^\s,;]+", text)
    if [word.lower() for word in words] == ["all"]:
        return tuple(CHANNELS)
    known = {name.replace("_", ""): name for name in CHANNELS}
    names = {word: known.get(re.sub(r"[_.-]", "", word.upper())) for word in words or [text]}
    if unknown := [repr(word) for word, name in names.items() if name is None]:
        raise UsageError(
            f"A cube cannot keep {listed(unknown)}. Give all, or some of the thermal channels: "
            f"{','.join(CHANNELS)}."
        )
    return tuple(name for name in CHANNELS if name in names.values())


def _kind(imagery: CubeRecord | SensorInfo) -> str:
    longitude = imagery.satellite_longitude
    return (
        f"{'simulated' if imagery.simulated else 'real'} {imagery.sensor} images of "
        f"{imagery.pixel_km:.1f} km{'' if longitude is None else f' from {longitude + 0:g}°E'}"
    )


_SAMPLES = 257  # along each side of the region
_SHARD_PIXELS = 2**25  # adding an image rewrites its shard, so this bounds the cost
_MOST_SHARD_IMAGES = 96


def new_part(cube: CubeRecord, imagery: SensorInfo) -> PartRecord | None:
    """None if the imagery's grid has no pixel in the region."""
    grid = imagery.grid
    wanted = pixels_around(grid, cube.bounds, cube.margin_km)
    if wanted is None:
        return None
    rows, columns = (clip(part, size)[0] for part, size in zip(wanted, grid.shape, strict=True))
    pixels = (rows.stop - rows.start) * (columns.stop - columns.start)
    return PartRecord(
        name=f"grid-{len(cube.parts) + 1}",
        crs=str(grid.crs),
        transform=grid.affine[:6],
        shape=grid.shape.yx,
        rows=(rows.start, rows.stop),
        columns=(columns.start, columns.stop),
        wanted_pixels=_on_earth(cut(grid, *wanted)),
        interval=imagery.interval,
        shard_images=min(max(_SHARD_PIXELS // pixels, 1), _MOST_SHARD_IMAGES),
    )


def pixels_around(grid: GeoBox, bounds: Bounds, margin_km: float) -> tuple[slice, slice] | None:
    """Rows and columns of the region and its margin, which may reach past the grid's edges."""
    west, south, east, north = lattice_box(bounds).boundingbox
    lon, lat = np.meshgrid(np.linspace(west, east, _SAMPLES), np.linspace(south, north, _SAMPLES))
    rows, columns = pixel_coordinates(grid, lon, lat)
    seen = np.isfinite(rows)
    if not seen.any():
        return None
    region = enclosing(rows[seen], columns[seen])
    if any(p.stop <= 0 or p.start >= size for p, size in zip(region, grid.shape, strict=True)):
        return None
    margin = math.ceil(margin_km / nominal_pixel_km(grid)) + 1  # one more, for the sampling
    down, across = (slice(part.start - margin, part.stop + margin) for part in region)
    return down, across


def _on_earth(box: GeoBox) -> int:
    pieces = (cut(box, *part) for part in tiles(box.shape.yx, 1024))
    return sum(int(np.isfinite(positions(piece)[0]).sum()) for piece in pieces)
