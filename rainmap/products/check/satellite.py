"""The maps' daily rain at gauges."""

from functools import partial

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError, Unreadable
from rainmap.core.rain import Places
from rainmap.core.text import option
from rainmap.core.windows import DAY, Period, Windows
from rainmap.maps.aggregate import Days, Observed
from rainmap.maps.dataset import Maps
from rainmap.maps.weights import Weights


class MapsAtGauges:
    """A `Satellite` for the checks. It keeps its answer, as (day, place), for the report."""

    def __init__(self, maps: Maps) -> None:
        if "amount" not in maps.outputs:
            raise RainmapError(
                f"{maps.label} has no amounts to compare with gauges. Leave out {option('maps')}."
            )
        self._maps = maps
        self.unreadable = Unreadable()
        self.mm = pd.DataFrame()

    def __call__(self, days: Windows, places: Places) -> np.ndarray:
        """Each day is matched with the nearest 24 hours that the maps can give."""
        maps, mm = self._maps, np.full((len(days), len(places)), np.nan, np.float32)
        early = (maps.period.start - days.starts[0] + maps.window / 2) % maps.window
        starts = days.starts + early - maps.window / 2
        shared = Period(starts[0], starts[-1] + DAY).overlap(maps.period)
        weights = Weights.of_points(maps.grid, places.lon, places.lat)
        if shared.holds(starts).any() and weights.sizes.any():
            mapped = Days.of(maps, shared, starts[0] - starts[0].floor(DAY))
            parts = mapped.map(partial(_totals, weights), "Reading maps", weights.block)
            mm[starts.get_indexer(mapped.starts)] = np.concatenate(list(parts))
            self.unreadable = mapped.unreadable
        self.mm = pd.DataFrame(mm, days.starts, places.names).dropna(how="all")
        return mm


def _totals(weights: Weights, windows: Windows, seen: Observed) -> np.ndarray:
    days = seen.added_up(len(windows) // (DAY // windows.length))
    assert days.amount is not None
    return np.where(weights.sizes > 0, weights.sums(days.amount), np.nan)
