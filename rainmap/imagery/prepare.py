"""From imagery to a model's input: the one path for training and for mapping."""

import datetime as dt
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox
from scipy import ndimage

from rainmap.core.errors import RainmapError
from rainmap.core.grid import cut
from rainmap.core.input_spec import WINDOW_CHANNEL, InputSpec, Margin
from rainmap.core.text import listed
from rainmap.core.windows import Period, Windows, format_duration, split_windows
from rainmap.imagery import screening
from rainmap.imagery.archive import Archive
from rainmap.imagery.jumps import does_not_follow
from rainmap.imagery.plausibility import GROUND_K, impossible, on_earth, wrong_kind
from rainmap.imagery.samples import CELL, WRONG_KIND

MOST_FILLS_PER_WINDOW = 2
_LEAST_PIXELS = 64  # each way: a smaller box is screened with its surroundings
_SURROUNDINGS_KM = 600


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


@dataclass
class _Seen:
    """What is known of some images over one box. Nothing in it depends on any one window."""

    source: Archive
    channels: tuple[str, ...]
    box: GeoBox
    trust: Collection[dt.datetime]
    images: dict[dt.datetime, np.ndarray] = field(default_factory=dict)  # (channel, y, x)
    hottest: dict[dt.datetime, np.ndarray] = field(default_factory=dict)  # of each channel
    holed: set[dt.datetime] = field(default_factory=set)  # with a NaN
    blanked: dict[dt.datetime, np.ndarray] = field(default_factory=dict)  # had impossible values
    unreadable: dict[dt.datetime, list[str]] = field(default_factory=dict)
    disputed: dict[dt.datetime, str] = field(default_factory=dict)

    def read(self, slots: list[dt.datetime]) -> np.ndarray:
        """Read more slots, and make their impossible values NaN."""
        reading = self.source.read(slots, self.channels, self.box)
        kelvin = reading.kelvin
        low, high = kelvin.min(axis=(2, 3)), kelvin.max(axis=(2, 3))
        plain = ~(
            np.isnan(low) | impossible(low, WINDOW_CHANNEL) | impossible(high, WINDOW_CHANNEL)
        )
        for index, at in np.argwhere(~plain):
            slot, image = slots[index], kelvin[index, at]
            channel = None if slot in self.trust else self.channels[at]
            ends = np.array([np.fmin.reduce(image, axis=None), np.fmax.reduce(image, axis=None)])
            if impossible(ends, channel).any():
                blank = impossible(image, channel)
                image[blank] = np.nan
                ends[1] = np.fmax.reduce(image, axis=None)
                self.blanked[slot] = blank & on_earth(self.box) | self.blanked.get(slot, False)
            high[index, at] = ends[1]
            self.holed.add(slot)
        self.images |= zip(slots, kelvin, strict=True)
        self.hottest |= zip(slots, high, strict=True)
        self.unreadable |= reading.unreadable
        self.disputed |= reading.disputed
        return kelvin


class _Window:
    """Screens and fills one window's images, without changing those that others share."""

    def __init__(
        self, seen: _Seen, slots: list[dt.datetime], inputs: list[dt.datetime], fills: bool
    ) -> None:
        self.seen, self.slots, self.inputs, self.fills = seen, slots, inputs, fills
        self.step = inputs[1] - inputs[0]
        self.thinned = len(slots) < len(inputs) - 2
        self.screened: dict[dt.datetime, np.ndarray] = {}  # images with their faults made NaN
        self.reasons: dict[dt.datetime, np.ndarray] = {}
        self.wrong_kind: str | None = None
        self.unreadable: set[str] = set()

    def neighbours(self) -> list[dt.datetime]:
        """The other slots that gaps would be filled from."""
        holed = self.seen.holed.intersection(self.slots) if self.fills else ()
        around = {slot + side * self.step for slot in holed for side in (-1, 1)}
        return sorted(around.difference(self.slots))

    def in_doubt(self, own: np.ndarray) -> bool:
        seen, slots = self.seen, self.slots
        if any(seen.blanked[slot].any() for slot in slots if slot in seen.blanked):
            return True
        interval = self.step * ((len(self.inputs) - 2) // len(slots))
        if others := self.neighbours():
            slots = sorted(slots + others)
            own = np.stack([seen.images[slot] for slot in slots])
        hottest = np.array([seen.hottest[slot] for slot in slots])
        pace = screening.pace(interval, seen.source.description.pixel_km)
        for at, channel in enumerate(seen.channels):
            before = None if self.thinned else seen.images[self.inputs[0]][at]
            if (
                len(slots) < 3  # too few to judge by
                or (channel == WINDOW_CHANNEL and np.fmax.reduce(hottest[:, at]) < GROUND_K)
                or (before is not None and does_not_follow(before, seen.images[self.slots[0]][at]))
                or screening.suspect(own[:, at], channel, pace, hottest[:, at])
            ):
                return True
        return False

    def look_closely(self) -> None:
        """Judge every input again with wide surroundings, so that the box matters little."""
        seen = self.seen
        wide, inside = surroundings(seen.box, seen.source.description.pixel_km)
        reading = seen.source.read(self.inputs, seen.channels, wide)
        self.unreadable.update(*reading.unreadable.values())
        pace = screening.pace(self.step, seen.source.description.pixel_km)
        reasons = np.zeros(reading.kelvin[..., *inside].shape, np.uint8)
        judged = [index for index, slot in enumerate(self.inputs) if slot not in seen.trust]
        own = [index for index in judged if self.inputs[index] in self.slots]
        for at, channel in enumerate(seen.channels):
            kelvin = reading.kelvin[:, at]
            if channel == WINDOW_CHANNEL and (problem := wrong_kind(kelvin[own], wide)):
                self.wrong_kind = problem
                reasons[judged, at] = WRONG_KIND
            else:
                reasons[judged, at] = screening.find_faults(kelvin, channel, pace)[judged, *inside]
        for slot, image, found in zip(self.inputs, reading.kelvin, reasons, strict=True):
            image = image[..., *inside]
            self.screened[slot] = np.where(found | impossible(image, None), np.nan, image)
            self.reasons[slot] = found * ~np.isnan(image) * on_earth(seen.box)

    def filled(self, part: tuple[slice, slice]) -> tuple[dict[int, np.ndarray], np.ndarray, Gaps]:
        """Within part of the box: the images that change, the pixels left missing, and why.

        A missing value between two good ones, at the sensor's own interval, becomes their mean.
        A pixel that would need that more than twice in a window stays missing.
        """
        images = self.screened or self.seen.images
        changed, absent, filled = {}, [], []
        shape = images[self.slots[0]][0][part].shape
        missing, uncovered = np.zeros(shape, bool), np.ones(shape, bool)
        fills, holed = np.zeros(shape, np.uint8), 0
        for index, slot in enumerate(self.slots):
            image = images[slot][:, *part]
            if not (self.screened or slot in self.seen.holed) or not (gap := np.isnan(image)).any():
                continue
            changed[index] = image = image.copy()
            holed += 1
            uncovered &= gap.any(axis=0)
            if slot in self.reasons:
                uncovered &= ~self.reasons[slot][:, *part].any(axis=0)
            if gap.all(axis=(1, 2)).any():
                absent.append(slot)
            if self.fills:
                before, after = (images[slot + side * self.step][:, *part] for side in (-1, 1))
                image[gap] = (before[gap] + after[gap]) / 2
                if (mended := (gap & ~np.isnan(image)).any(axis=0)).any():
                    filled.append(slot)
                    fills += mended
            missing |= np.isnan(image).any(axis=0)
        if len(filled) > MOST_FILLS_PER_WINDOW:
            missing |= fills > MOST_FILLS_PER_WINDOW
        for slot in (*self.slots, *self.neighbours()):
            self.unreadable.update(self.seen.unreadable.get(slot, ()))
        gaps = Gaps(
            images=len(self.slots),
            absent=absent,
            interpolated=[slot for slot in absent if slot in filled],
            repaired=[slot for slot in filled if slot not in absent],
            uncovered=holed == len(self.slots) and bool(uncovered.any()),
            unreadable=sorted(self.unreadable),
            screened={slot: why for slot in self.slots if (why := self._why(slot, part))},
            wrong_kind=self.wrong_kind,
        )
        return changed, missing, gaps

    def _why(self, slot: dt.datetime, part: tuple[slice, slice]) -> str:
        fault = screening.describe(self.reasons[slot][:, *part]) if self.reasons else ""
        return fault or self.seen.disputed.get(slot, "")


def surroundings(box: GeoBox, pixel_km: float) -> tuple[GeoBox, tuple[slice, slice]]:
    """A wider box with its corner on the sensor's lattice of cells, and the box's place in it."""
    reach = max(round(_SURROUNDINGS_KM / pixel_km), 8 * CELL)
    corner = (box.affine.f / box.affine.e, box.affine.c / box.affine.a)
    # Edges lie at whole or half pixels, so the 0.3 keeps rounding noise from deciding.
    before = [reach + (math.floor(edge + 0.3) - reach) % CELL for edge in corner]
    return _widened(box, before, [reach, reach])


def _widened(
    box: GeoBox, before: list[int], after: list[int]
) -> tuple[GeoBox, tuple[slice, slice]]:
    sides = list(zip(before, box.shape, after, strict=True))
    rows, columns = (slice(first, first + size) for first, size, _ in sides)
    return cut(box, *(slice(-first, size + last) for first, size, last in sides)), (rows, columns)


def _read_windows(
    source: Archive,
    windows: Windows,
    box: GeoBox,
    needs: InputSpec,
    trust: Collection[dt.datetime],
) -> tuple[np.ndarray, list[np.ndarray], list[Gaps]]:
    """Give kelvin as (window, time, channel, y, x), and each window's missing pixels and gaps."""
    used = split_windows(windows, pd.Timedelta(needs.interval or source.interval))
    slots = list(used.starts.to_pydatetime())
    count, step = len(slots) // len(windows), source.interval.to_pytimedelta()
    extra = [max(_LEAST_PIXELS - size + 1, 0) // 2 for size in box.shape]
    wider, part = _widened(box, extra, extra)
    seen = _Seen(source, needs.channels, wider, trust)
    each = [
        _Window(
            seen,
            slots[number * count : (number + 1) * count],
            window_inputs(start, windows.length.to_pytimedelta(), step),
            needs.interpolate,
        )
        for number, start in enumerate(windows.starts.to_pydatetime())
    ]
    # A first image may be stuck on the one before. Other neighbours are read only to fill gaps.
    earlier = sorted({one.inputs[0] for one in each if not one.thinned}.difference(slots))
    kelvin = seen.read(earlier + slots)[len(earlier) :]
    kelvin = kelvin.reshape(len(windows), count, *kelvin.shape[1:])
    if wanted := {slot for one in each for slot in one.neighbours()} - seen.images.keys():
        seen.read(sorted(wanted))
    results = []
    for own in kelvin:
        window = each.pop(0)  # so that only one window's screened copies are held
        if any(slot not in trust for slot in window.slots) and window.in_doubt(own):
            window.look_closely()
        results.append(window.filled(part))
    kelvin = np.ascontiguousarray(kelvin[..., *part])
    for own, (changed, _, _) in zip(kelvin, results, strict=True):
        for index, image in changed.items():
            own[index] = image
    return kelvin, [missing for _, missing, _ in results], [gaps for *_, gaps in results]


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
    source: Archive,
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
    kelvin, holes, gaps = _read_windows(source, windows, cut(box, rows, columns), needs, trust)
    valid = np.ones((len(windows), *box.shape), bool)
    for images, missing, window_valid in zip(kelvin, holes, valid, strict=True):
        if missing.any():
            np.copyto(images, _STAND_IN_KELVIN, where=missing)
            window_valid &= ~_spread(missing, margin)
    return Batch(kelvin, valid, windows, box, margin, source.description.pixel_km, gaps)


def check_fit(source: Archive, needs: InputSpec, model_name: str) -> None:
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


def windows_with_imagery(source: Archive, period: Period, length: pd.Timedelta) -> Windows:
    """Windows that start in the period and hold at least one image."""
    starts = source.slots(period.padded(length)).floor(length).unique()
    return Windows(starts[period.holds(starts)], length)


def by_grid(source: Archive, windows: Windows, most: int) -> Iterator[tuple[GeoBox, Windows]]:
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
