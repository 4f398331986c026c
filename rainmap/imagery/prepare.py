"""From imagery to a model's input: the one path for training and for mapping."""

import datetime as dt
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox
from scipy import ndimage

from rainmap.core.errors import RainmapError
from rainmap.core.grid import cut
from rainmap.core.input_spec import InputSpec, Margin
from rainmap.core.text import listed
from rainmap.core.windows import Period, Windows, format_duration, split_windows
from rainmap.imagery.source import PLAUSIBLE_KELVIN, ImageSource

MOST_FILLS_PER_WINDOW = 2


@dataclass(frozen=True)
class Gaps:
    """What was wrong with one window's images, within the box that was read."""

    images: int  # how many the window calls for
    absent: list[dt.datetime]  # images with no good pixel
    interpolated: list[dt.datetime]  # those of them that were filled from their neighbours
    repaired: list[dt.datetime]  # other images, in which some pixels were filled
    uncovered: bool  # whether some pixel is in none of the images
    unreadable: list[str]
    screened: dict[dt.datetime, str] = field(default_factory=dict)  # why, for each suspect image
    wrong_kind: str | None = None  # why the imagery cannot be the infrared window, and the remedy


def window_inputs(
    start: dt.datetime, length: dt.timedelta, interval: dt.timedelta
) -> list[dt.datetime]:
    """Every slot that can affect a window: its own, and the one on either side."""
    return [start + index * interval for index in range(-1, length // interval + 1)]


def read_windows(
    source: ImageSource, windows: Windows, box: GeoBox, needs: InputSpec
) -> tuple[np.ndarray, list[Gaps]]:
    """Give kelvin as (window, time, channel, y, x), at the interval that the model needs.

    A missing value between two good ones, at the sensor's own interval, becomes their mean.
    A pixel that would need that more than twice in a window stays NaN.
    """
    used = split_windows(windows, pd.Timedelta(needs.interval or source.interval))
    slots = list(used.starts.to_pydatetime())
    reading = source.read(slots, needs.channels, box)
    kelvin, unreadable = reading.kelvin, reading.unreadable
    kelvin[(kelvin <= PLAUSIBLE_KELVIN[0]) | (kelvin >= PLAUSIBLE_KELVIN[1])] = np.nan
    per_window = len(slots) // len(windows)
    missing = {index: gap for index, image in enumerate(kelvin) if (gap := np.isnan(image)).any()}

    # Neighbours are read only for images with gaps, which halves the reading when thinning.
    step = source.interval.to_pytimedelta()
    images = dict(zip(slots, kelvin, strict=True))
    if needs.interpolate:
        wanted = {slots[index] + side * step for index in missing for side in (-1, 1)}
        extra = sorted(wanted - images.keys())
        neighbours = source.read(extra, needs.channels, box)
        around = neighbours.kelvin
        around[(around <= PLAUSIBLE_KELVIN[0]) | (around >= PLAUSIBLE_KELVIN[1])] = np.nan
        images |= zip(extra, neighbours.kelvin, strict=True)
        unreadable |= neighbours.unreadable

    filled: dict[int, np.ndarray] = {}
    for index, gap in missing.items() if needs.interpolate else ():
        # In place is safe: where a value is filled its neighbours are good, so need no filling.
        mean = (images[slots[index] - step][gap] + images[slots[index] + step][gap]) / 2
        if not np.isnan(mean).all():
            kelvin[index][gap] = mean
            filled[index] = (gap & ~np.isnan(kelvin[index])).any(axis=0)

    kelvin = kelvin.reshape(len(windows), per_window, *kelvin.shape[1:])
    gaps = []
    for number, start in enumerate(windows.starts.to_pydatetime()):
        own = range(number * per_window, (number + 1) * per_window)
        fills = [filled[index] for index in own if index in filled]
        if len(fills) > MOST_FILLS_PER_WINDOW:
            kelvin[number][..., np.sum(fills, axis=0, dtype=np.uint16) > MOST_FILLS_PER_WINDOW] = (
                np.nan
            )
        absent = [i for i in own if i in missing and missing[i].all(axis=(1, 2)).any()]
        inputs = window_inputs(start, windows.length.to_pytimedelta(), step)
        gaps.append(
            Gaps(
                images=per_window,
                absent=[slots[index] for index in absent],
                interpolated=[slots[index] for index in absent if index in filled],
                repaired=[slots[i] for i in own if i in filled and i not in absent],
                uncovered=all(index in missing for index in own)
                and bool(reduce(np.logical_and, (missing[index] for index in own)).any()),
                unreadable=sorted({note for slot in inputs for note in unreadable.get(slot, ())}),
                screened={
                    slots[i]: reading.disputed[slots[i]]
                    for i in own
                    if slots[i] in reading.disputed
                },
            )
        )
    return kelvin, gaps


_STAND_IN_KELVIN = 290.0  # for missing values; no pixel that sees one is kept


@dataclass(frozen=True, eq=False)
class Batch:
    """Windows of imagery over `box` and the margin around it."""

    kelvin: np.ndarray  # (window, time, channel, y, x) with the margin, and with no NaN
    valid: np.ndarray  # (window, y, x) without it: pixels whose whole context was observed
    windows: Windows
    box: GeoBox
    margin: Margin
    pixel_km: float
    gaps: list[Gaps]

    def __sizeof__(self) -> int:
        """For dask, which would otherwise move a whole strip between workers as if it were free."""
        return self.kelvin.nbytes + self.valid.nbytes

    def tile(self, rows: slice, columns: slice) -> "Batch":
        """Part of the box, with its own margin. No pixels are copied."""
        down, across = (
            slice(part.start, part.stop + self.margin.total) for part in (rows, columns)
        )
        return replace(
            self,
            kelvin=self.kelvin[..., down, across],
            valid=self.valid[:, rows, columns],
            box=cut(self.box, rows, columns),
        )

    def take(self, which: np.ndarray) -> "Batch":
        """Some of the windows, given by their positions in ascending order."""
        if len(which) == len(self.windows):
            return self
        return replace(
            self,
            kelvin=self.kelvin[which],
            valid=self.valid[which],
            windows=self.windows[which],
            gaps=[self.gaps[index] for index in which],
        )


def prepare(
    source: ImageSource,
    windows: Windows,
    box: GeoBox,
    needs: InputSpec,
    margin: Margin,
    *,
    trust: Collection[dt.datetime] = (),
) -> Batch:
    """Read, fill and thin. `box` must lie on the grid that `by_grid` gives for the windows.

    Slots in `trust` are left unscreened.
    """
    rows, columns = (slice(-margin.before, size + margin.after) for size in box.shape)
    kelvin, gaps = read_windows(source, windows, cut(box, rows, columns), needs)
    valid = np.ones((len(windows), *box.shape), bool)
    for images, window_valid in zip(kelvin, valid, strict=True):
        missing = np.isnan(images.sum(axis=(0, 1)))
        if missing.any():
            np.copyto(images, _STAND_IN_KELVIN, where=missing)
            window_valid &= ~_spread(missing, margin)
    return Batch(kelvin, valid, windows, box, margin, source.description.pixel_km, gaps)


def check_fit(source: ImageSource, needs: InputSpec, model_name: str) -> None:
    """Refuse imagery that a model was not made for, naming everything that differs."""
    description, problems = source.description, []
    if lacking := [name for name in needs.channels if name not in description.channels]:
        problems.append(f"it needs {listed(lacking)}, and they have {listed(description.channels)}")
    every = f"they come every {format_duration(source.interval)}"
    if needs.interval and needs.interval % source.interval:
        problems.append(f"it needs an image every {format_duration(needs.interval)}, and {every}")
    elif needs.window % source.interval:
        problems.append(f"its window is {format_duration(needs.window)}, and {every}")
    if needs.pixel_km and not needs.pixel_km[0] <= description.pixel_km <= needs.pixel_km[1]:
        problems.append(
            f"it needs pixels of {needs.pixel_km[0]:.1f} to {needs.pixel_km[1]:.1f} km, "
            f"and theirs are {description.pixel_km:.1f} km"
        )
    if problems:
        raise RainmapError(
            f"The model {model_name} does not fit these {description.sensor} images: "
            f"{'; '.join(problems)}. Use a model that was trained for them."
        )


def windows_with_imagery(source: ImageSource, period: Period, length: pd.Timedelta) -> Windows:
    """Windows that start in the period and hold at least one image."""
    starts = source.slots(period.padded(length)).floor(length).unique()
    return Windows(starts[period.holds(starts)], length)


def by_grid(source: ImageSource, windows: Windows, most: int) -> Iterator[tuple[GeoBox, Windows]]:
    """Split windows into runs of at most `most` that share a grid."""

    def grid_of(index: int) -> GeoBox:
        slots = pd.date_range(windows.starts[index], periods=per_window, freq=source.interval)
        middle_first = np.roll(slots.to_pydatetime(), -(per_window // 2))
        grids = (grid for slot in middle_first if (grid := source.grid(slot)) is not None)
        return next(grids, source.description.grid)

    per_window = windows.length // source.interval
    for first in range(0, len(windows), most):
        for grid, run in groupby(range(first, min(first + most, len(windows))), grid_of):
            yield grid, windows[np.fromiter(run, int)]


def _spread(missing: np.ndarray, margin: Margin) -> np.ndarray:
    """Which pixels inside the margin have a missing one in their context."""
    size = margin.total + 1
    height, width = (length - margin.total for length in missing.shape)
    first = size // 2  # the filter is centred
    return ndimage.maximum_filter(missing, size)[first : first + height, first : first + width]
