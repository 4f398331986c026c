"""What a picture shows: one window, or several summed up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from rainmap.core.progress import progress_bar
from rainmap.core.rain import NODATA, RAIN
from rainmap.core.windows import Windows
from rainmap.maps.store import MapStore

LEAST_COVERAGE = 0.9
_PIXELS_PER_READ = 2**23


@dataclass(frozen=True, eq=False)
class Scene:
    windows: Windows
    values: np.ndarray  # (y, x), NaN for nodata: total amount, or mean mask or probability
    valid_fraction: np.ndarray  # (y, x): the share of the windows in which a pixel has a value

    @property
    def incomplete(self) -> np.ndarray:
        """Pixels that are shown although they lack some windows."""
        return ~np.isnan(self.values) & (self.valid_fraction < 1)


@dataclass
class SceneReader:
    """Reads a few windows at a time, so that a period of any length fits in memory."""

    store: MapStore
    variable: str
    unreadable: set[str] = field(default_factory=set)

    def scenes(self, windows: Windows, sizes: Iterable[int]) -> Iterator[Scene]:
        """Cut the windows into scenes of so many windows each."""
        maps, first = self._maps(windows), 0
        with progress_bar("Drawing windows", len(windows)) as advance:
            for size in sizes:
                total = np.zeros(self.store.grid.shape.yx)
                seen, rained = np.zeros(total.shape, np.int32), np.zeros(total.shape, bool)
                for mask, values in islice(maps, size):
                    valid = mask != NODATA
                    np.add(total, values, out=total, where=valid)
                    seen += valid
                    rained |= mask == RAIN
                    advance(1)
                if self.variable != "amount":
                    total /= np.maximum(seen, 1)
                # The only rain may have fallen in the gap, so a pixel with one is never drawn dry.
                shown = (seen == size) | (rained & (seen / size >= LEAST_COVERAGE))
                yield Scene(
                    windows[first : first + size], np.where(shown, total, np.nan), seen / size
                )
                first += size

    def _maps(self, windows: Windows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each window's mask and variable."""
        names, shape = list({"mask", self.variable}), self.store.grid.shape.yx
        step = max(_PIXELS_PER_READ // (shape[0] * shape[1]), 1)
        end = 0
        for size in windows_per_day(windows):
            start, end = end, end + size
            for first in range(start, end, step):
                some = windows[first : min(first + step, end)]
                maps = self.store.read_around_damage(some, names, self.unreadable)
                yield from zip(maps["mask"], maps[self.variable], strict=True)


def windows_per_day(windows: Windows) -> list[int]:
    return np.unique(windows.starts.floor("D"), return_counts=True)[1].tolist()
