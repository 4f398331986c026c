"""What screening's tests share: samples of the pixels, sums over cells, and findings.

Each test looks at a sample, and yields nothing for sound images. A fault's outline costs far more,
so is drawn only on request. docs/screening.md gives the limits.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

IMPOSSIBLE, CONSTANT, STUCK, NOISE, FILL, LINE, BLOCK, JUMP, WRONG_KIND = range(1, 10)
REASONS = {
    IMPOSSIBLE: "impossible values",
    CONSTANT: "constant image",
    STUCK: "stuck frame",
    NOISE: "noise",
    FILL: "saturated or fill values",
    LINE: "bad lines",
    BLOCK: "bad block",
    JUMP: "a jump that no cloud could make",
    WRONG_KIND: "not the infrared window",
}

CELL = 16  # pixels. Areas are judged by three cells each way
AREA_STEP, EDGE_STEP = 4, 8  # between sampled pixels, and between sampled rows or columns
REVERSAL = -(20**2)  # a zigzag of 20 K


class Finding(NamedTuple):
    image: int
    reason: int
    outline: Callable[[], np.ndarray]  # gives the (y, x) mask


@dataclass(eq=False)
class Images:
    """One channel over time, and the samples of it that the tests share."""

    kelvin: np.ndarray  # (time, y, x), with NaN for impossible values
    pace: float
    hottest: np.ndarray  # of each image

    @cached_property
    def sample(self) -> np.ndarray:
        return self.kelvin[:, ::AREA_STEP, ::AREA_STEP].copy()

    @cached_property
    def before(self) -> np.ndarray:
        """The sample of the image before each but the first."""
        return carried(self.sample)[:-1]

    @cached_property
    def links(self) -> np.ndarray:
        """How much each image but the first has changed, around each cell."""
        return mean_change(self.sample[1:], self.before)

    @cached_property
    def zigzag(self) -> np.ndarray:
        return zigzag_of(self.kelvin[:, ::EDGE_STEP])

    @cached_property
    def reversals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The time, row and column of sampled pixels that stand far from both beside them."""
        time, row, column = positions_of(self.zigzag < REVERSAL)
        inside = (row > 0) & (row * EDGE_STEP < self.kelvin.shape[1] - 1)
        return time[inside], row[inside] * EDGE_STEP, column[inside] + 1

    @cached_property
    def noise(self) -> np.ndarray:
        """Its variance around each cell. Noise reverses from pixel to pixel, and cloud does not."""
        if not self.zigzag.size:
            return self.zigzag
        return -_area_means(self.zigzag, (CELL // EDGE_STEP, CELL), least=256)


def zigzag_of(rows: np.ndarray) -> np.ndarray:
    """The product of the steps to and from each pixel. Its mean is minus the variance of noise."""
    steps = rows[..., 1:] - rows[..., :-1]
    np.clip(steps, -25, 25, out=steps)  # so that a few pixels cannot make it large
    return steps[..., 1:] * steps[..., :-1]


def mean_change(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The mean change around each cell. A few pixels cannot make it large."""
    side, change = CELL // AREA_STEP, one - other
    return _area_means(np.minimum(np.abs(change, out=change), 40, out=change), (side, side), 0)


def carried(sample: np.ndarray) -> np.ndarray:
    """With the image before standing in for missing values."""
    missing = np.isnan(sample)
    if missing.any():
        sample = sample.copy()
        for image in range(1, len(sample)):
            np.copyto(sample[image], sample[image - 1], where=missing[image])
    return sample


def quick_median(values: np.ndarray) -> np.ndarray:
    """Along the first axis. Unlike `nanmedian` it is quick, and NaN for fewer than three values."""
    count = np.sum(~np.isnan(values), axis=0, keepdims=True)
    middle = np.take_along_axis(np.sort(values, axis=0), np.maximum(count - 1, 0) // 2, axis=0)
    return np.where(count >= 3, middle, np.nan)[0]


def positions_of(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.flatnonzero(mask), mask.shape)  # far quicker than `nonzero`


def cell_sums(values: np.ndarray, size: tuple[int, int] = (CELL // AREA_STEP,) * 2) -> np.ndarray:
    values = values.astype(np.float32, copy=False)
    rows = values[..., :: size[0], :].copy()
    for first in range(1, size[0]):
        more = values[..., first :: size[0], :]
        rows[..., : more.shape[-2], :] += more
    return np.add.reduceat(rows, np.arange(0, rows.shape[-1], size[1]), axis=-1)


def sums_around(cells: np.ndarray) -> np.ndarray:
    """Sums over three cells each way."""
    sums = cells.copy()
    sums[..., 1:, :] += cells[..., :-1, :]
    sums[..., :-1, :] += cells[..., 1:, :]
    rows = sums.copy()
    sums[..., 1:] += rows[..., :-1]
    sums[..., :-1] += rows[..., 1:]
    return sums


def _area_means(values: np.ndarray, size: tuple[int, int], least: int) -> np.ndarray:
    """Means over three cells each way. Sums are spread over at least `least` values.

    With no `least`, an area is NaN if it has far fewer values than the fullest.
    """
    sums = cell_sums(values, size)
    if np.isnan(sums).any():
        seen = ~np.isnan(values)
        sums, counts = (
            cell_sums(np.where(seen, values, 0), size),
            sums_around(cell_sums(seen, size)),
        )
    else:
        counts = _full_counts(values.shape[-2:], size)
    sums = sums_around(sums)
    if least:
        return sums / np.maximum(counts, least)
    # One cloud can cover a few pixels, and uncover them again.
    enough = counts > max(0.4 * counts.max(), 8)
    return sums / np.where(enough, np.maximum(counts, 20), np.float32(np.nan))


@lru_cache(maxsize=64)
def _full_counts(shape: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    return sums_around(cell_sums(np.ones(shape), size))


def area_findings(cells: np.ndarray, reason: int, kelvin: np.ndarray) -> Iterator[Finding]:
    def outline(image: int) -> np.ndarray:
        return cell_pixels(ndimage.maximum_filter(cells[image], 5), kelvin)

    for image in np.flatnonzero(cells.any(axis=(1, 2))).tolist():
        yield Finding(image, reason, partial(outline, image))


def cell_pixels(cells: np.ndarray, kelvin: np.ndarray) -> np.ndarray:
    rows, columns = (
        np.minimum(np.arange(size) // CELL, count - 1)
        for size, count in zip(kelvin.shape[1:], cells.shape, strict=True)
    )
    return cells[rows][:, columns]


def joined_to(seeds: np.ndarray, mask: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(mask)
    return np.isin(labels, np.unique(labels[seeds & mask]))
