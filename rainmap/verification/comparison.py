"""One set of samples, on which every product is scored against one reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.grid import positions
from rainmap.core.rain import Places
from rainmap.core.windows import DAY, Period, Windows, days_touching, format_duration
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.verification.footprints import Footprints
from rainmap.verification.products import Product


@dataclass(frozen=True, eq=False)
class Area:
    """A gridded product, and the one box of it that is read for all comparisons."""

    source: GriddedRain
    box: GeoBox

    @property
    def name(self) -> str:
        return self.source.name


@dataclass(frozen=True, eq=False)
class Sites:
    """Where samples are taken: the cells of a grid, row by row, or stations."""

    lon: np.ndarray
    lat: np.ndarray
    footprints: Mapping[str, Footprints]  # by the name of a product or an area
    cells: GeoBox | None = None
    stations: Places | None = None

    @classmethod
    def on_grid(cls, cells: GeoBox, products: Sequence[Product], area: Area) -> Self:
        lon, lat = (axis.ravel() for axis in positions(cells))
        found = {one.name: Footprints.of_cells(one.store.grid, cells) for one in products}
        return cls(lon, lat, found | {area.name: Footprints.of_points(area.box, lon, lat)}, cells)

    @classmethod
    def at(cls, stations: Places, products: Sequence[Product], areas: Sequence[Area]) -> Self:
        lon, lat = stations.lon, stations.lat
        grids = {one.name: one.store.grid for one in products} | {a.name: a.box for a in areas}
        found = {name: Footprints.of_points(grid, lon, lat) for name, grid in grids.items()}
        return cls(lon, lat, found, stations=stations)

    def __len__(self) -> int:
        return len(self.lon)


@dataclass(frozen=True, eq=False)
class Comparison:
    reference: Area | Gauges
    products: Sequence[Product | Area]  # maps first, then the gridded products scored at gauges
    sites: Sites
    length: pd.Timedelta  # of a sample: the maps' window, or a day
    day_start: int
    shared: Period  # what the reference and all products span

    @property
    def names(self) -> list[str]:
        return [product.name for product in self.products]

    @property
    def maps(self) -> list[Product]:
        return [product for product in self.products if isinstance(product, Product)]

    @property
    def is_daily(self) -> bool:
        return self.length == DAY

    @property
    def period_label(self) -> str:
        return format_duration(self.length)

    @cached_property
    def times(self) -> Windows:
        return self.times_in(self.shared)

    def times_in(self, period: Period) -> Windows:
        return sample_times(period, self.length, self.day_start)


def sample_times(period: Period, length: pd.Timedelta, day_start: int) -> Windows:
    return days_touching(period, day_start) if length == DAY else Windows.touching(period, length)
