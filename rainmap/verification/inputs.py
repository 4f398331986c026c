"""Everything that a verification reads, opened and checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import pandas as pd

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import Paths
from rainmap.core.text import listed
from rainmap.core.windows import HOUR, Period, check_day_start, format_duration
from rainmap.rain.daily_grid import DailyGrid, open_daily_grid
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.verification.products import Product


@dataclass(frozen=True, eq=False)
class Inputs:
    products: list[Product]
    gauges: Gauges | None
    # One list for each thing asked for: IMERG's holds every run and version that was found.
    families: list[list[GriddedRain]]
    day_start: int
    test_only: bool

    def __post_init__(self) -> None:
        check_day_start(self.day_start, self.window)
        if self.shared_period.is_empty:
            each = (f"{product.name} covers {product.period}" for product in self.products)
            raise RainmapError(
                f"The maps do not overlap in time: {listed(each)}. Map the same period."
            )
        for grid in self.grids:
            if isinstance(grid, DailyGrid) and (grid.day_start * HOUR) % self.window:
                raise RainmapError(
                    f"The days of {grid.name} begin at {grid.day_start:02}:00 UTC, within a "
                    f"{format_duration(self.window)} window. Give totals of whole windows."
                )

    @property
    def grids(self) -> list[GriddedRain]:
        return [grid for family in self.families for grid in family]

    @property
    def window(self) -> pd.Timedelta:
        return self.products[0].store.window

    @property
    def threshold_mm(self) -> float:
        return self.products[0].store.run.model.rain_threshold_mm

    @property
    def shared_period(self) -> Period:
        return reduce(Period.overlap, (product.period for product in self.products))

    @property
    def whole_period(self) -> Period:
        """From the first map of any product to the last."""
        periods = [product.period for product in self.products]
        return Period(min(one.start for one in periods), max(one.end for one in periods))

    @property
    def simulated(self) -> bool:
        maps = any(product.store.run.simulated for product in self.products)
        return maps or bool(self.gauges and self.gauges.simulated)


def open_daily_grids(paths: Mapping[str, Paths], day_starts: Mapping[str, int]) -> list[DailyGrid]:
    for name, hour in day_starts.items():
        if name not in paths:
            raise UsageError(
                f"--reference-day-start names {name!r}, but no --reference does. "
                f"Add --reference {name}=PATH."
            )
        check_day_start(hour, HOUR)
    grids = [open_daily_grid(name, paths[name], day_starts.get(name)) for name in paths]
    for grid in grids:
        if day_starts.get(grid.name, grid.day_start) != grid.day_start:
            raise RainmapError(
                f"The time bounds of {grid.name} say that its days begin at "
                f"{grid.day_start:02}:00 UTC. Leave out --reference-day-start."
            )
    return grids
