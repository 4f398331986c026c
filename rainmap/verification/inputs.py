"""Everything that a verification reads, opened and checked."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import Paths
from rainmap.core.rain import Places
from rainmap.core.text import listed, option
from rainmap.core.windows import (
    DAY,
    HOUR,
    Period,
    Windows,
    add_up,
    check_day_start,
    format_duration,
    split_windows,
    time_of_day,
)
from rainmap.maps.aggregate import day_offset
from rainmap.maps.dataset import Maps, MapsLike
from rainmap.rain.daily_grid import DailyGrid, open_daily_grid
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gridded import GriddedRain


@dataclass(frozen=True, eq=False)
class Product(Maps):
    """Maps that are to be scored."""

    name: str = ""  # unlike that of any other product or reference

    @property
    def scored_outputs(self) -> list[str]:
        return [name for name in self.outputs if name in ("mask", "probability", "amount")]

    @property
    def folder(self) -> Path | None:
        """Where the maps are kept, unless they are only in memory."""
        return Path(self.dataset.attrs["folder"]) if "folder" in self.dataset.attrs else None


@dataclass(frozen=True, eq=False)
class Inputs:
    products: list[Product]
    gauges: Gauges | None
    # One list for each thing asked for: IMERG's holds every run and version that was found.
    families: list[list[GriddedRain]]
    day_start: pd.Timedelta  # after midnight UTC
    test_only: bool
    notes: Sequence[str] = ()  # from the checks of the gauges

    def __post_init__(self) -> None:
        if self.shared_period.is_empty:
            each = (f"{product.name} covers {product.period}" for product in self.products)
            raise RainmapError(
                f"The maps do not overlap in time: {listed(each)}. Map the same period."
            )
        for grid in self.grids:
            if isinstance(grid, DailyGrid) and not self.can_start_at(grid.day_start * HOUR):
                raise RainmapError(
                    f"The days of {grid.name} begin at {grid.day_start:02}:00 UTC, and those "
                    f"of the maps at {time_of_day(self.day_start)}. Daily totals cannot be cut."
                )
        # A model that was never trained, such as cold-cloud, can be scored on another's test set.
        for product in self._trained or self.products:
            if self.test_only and not product.run.provenance.test:
                raise RainmapError(
                    f"{option('split', 'test')} needs held-out windows, and the model of "
                    f"{product.folder or product.name} records none. Leave that out, or train "
                    "with a test set."
                )

    @property
    def grids(self) -> list[GriddedRain]:
        return [grid for family in self.families for grid in family]

    @property
    def window(self) -> pd.Timedelta:
        return self.products[0].window

    @property
    def threshold_mm(self) -> float:
        return self.products[0].run.model.rain_threshold_mm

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
        maps = any(product.run.simulated for product in self.products)
        return maps or bool(self.gauges and self.gauges.simulated)

    def can_start_at(self, day_start: pd.Timedelta) -> bool:
        """A window can be shared between two days, but a day cannot."""
        return self.window < DAY or day_start == self.day_start

    def in_step(self, day_start: pd.Timedelta, length: pd.Timedelta) -> pd.Timedelta:
        """Days start where they are asked to, but windows are always the maps' own."""
        late = (day_start - self.products[0].windows.offset) % self.window
        return day_start if length == DAY else (day_start - late) % DAY

    def wanted(self, times: Windows, places: Places | None) -> np.ndarray:
        """Say which samples are to be scored, as (time, place or 1).

        Under `test_only`, every trained model must have held them out. Without places, a window
        must then have been trained on nowhere.
        """
        if not self.test_only:
            return np.ones((len(times), 1), bool)
        windows = split_windows(times, self.window)
        kept = np.ones((len(windows), 1), bool)
        for product in self._trained:
            provenance = product.run.provenance
            if places is not None:
                provenance = provenance.named(places.names)
            test, seen = provenance.test, provenance.seen
            names: list[str | None] = [None]
            if places is not None and (test.by_station or seen.by_station):
                names = list(places.names)
            each = [test.overlaps(windows, name) & ~seen.overlaps(windows, name) for name in names]
            kept = kept & np.stack(each, axis=1)
        return add_up(~kept, times) == 0

    @property
    def _trained(self) -> list[Product]:
        return [one for one in self.products if one.run.provenance.seen or one.run.provenance.test]


def open_maps_to_score(given: MapsLike | Iterable[MapsLike]) -> list[Maps]:
    """A folder or Dataset that is given twice counts once."""
    if isinstance(given, str | os.PathLike | xr.Dataset | xr.DataArray):
        given = [given]
    distinct: dict[object, MapsLike] = {}
    for one in given:
        is_path = isinstance(one, str | os.PathLike)
        distinct.setdefault(Path(one).expanduser().resolve() if is_path else id(one), one)
    if not distinct:
        raise UsageError("There are no maps to verify. Give what `predict` wrote or returned.")
    opened = [Maps.of(one) for one in distinct.values()]
    if len({_event(maps) for maps in opened}) > 1:
        each = (f"{_event(maps)} in {maps.label}" for maps in opened)
        raise RainmapError(
            f"These maps cannot be compared, because rain means {listed(each)}. "
            "Verify each by itself."
        )
    return opened


def name_products(opened: list[Maps], names_taken: Collection[str]) -> list[Product]:
    """Name maps by their model, adding the folder's name or path, or a number, where needed."""
    numbers = [f"Dataset {number}" for number in range(1, len(opened) + 1)]
    folders = [maps.dataset.attrs.get("folder") for maps in opened]
    paths = [folder or number for folder, number in zip(folders, numbers, strict=True)]
    names = [maps.run.model.name for maps in opened]
    for labels in ([Path(path).absolute().name for path in paths], paths, numbers):
        uses = Counter([*names, *names_taken])
        names = [
            f"{maps.run.model.name} ({label})" if uses[name] > 1 else name
            for name, maps, label in zip(names, opened, labels, strict=True)
        ]
    return [
        Product(maps.dataset, maps.run, maps.windows, maps.store, name)
        for name, maps in zip(names, opened, strict=True)
    ]


def open_daily_grids(paths: Mapping[str, Paths], day_starts: Mapping[str, int]) -> list[DailyGrid]:
    for name, hour in day_starts.items():
        if name not in paths:
            raise UsageError(
                f"{option('reference_day_start')} names {name!r}, but no {option('reference')} "
                "does. Give that grid's files under the same name."
            )
        check_day_start(hour, HOUR)
    grids = [open_daily_grid(name, paths[name], day_starts.get(name)) for name in paths]
    for grid in grids:
        if day_starts.get(grid.name, grid.day_start) != grid.day_start:
            raise RainmapError(
                f"The time bounds of {grid.name} say that its days begin at "
                f"{grid.day_start:02}:00 UTC. Leave out {option('reference_day_start')}."
            )
    return grids


def _event(maps: Maps) -> str:
    event = f"{maps.run.model.rain_threshold_mm:g} mm in {format_duration(maps.window)}"
    return f"{event} from {time_of_day(day_offset(maps))}" if day_offset(maps) else event
