"""Tests for images that do not follow from those beside them: stuck frames and jumps."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import ndimage

from rainmap.imagery.plausibility import GROUND_K, HOT_K
from rainmap.imagery.samples import (
    AREA_STEP,
    JUMP,
    STUCK,
    Finding,
    Images,
    area_findings,
    carried,
    cell_pixels,
    cell_sums,
    joined_to,
    mean_change,
    quick_median,
    sums_around,
)

_SHIFT_K = 11  # of a whole scene, in half an hour


def does_not_follow(before: np.ndarray, image: np.ndarray) -> bool:
    """Whether part of an image is stuck on the one before it, or most of it is far warmer."""
    pair = np.stack([one[::AREA_STEP, ::AREA_STEP] for one in (before, image)])
    warming = pair[1] - pair[0]
    leaps = np.count_nonzero(warming > _SHIFT_K) > np.count_nonzero(warming <= _SHIFT_K)
    return bool(leaps or _stuck_cells(pair).any())


def stuck_frames(images: Images) -> Iterator[Finding]:
    def outline(image: int) -> np.ndarray:
        same = kelvin[image] == kelvin[image - 1]
        inner = ndimage.minimum_filter(same | np.isnan(kelvin[image] + kelvin[image - 1]), 5)
        seeds = cell_pixels(cells[image - 1], kelvin)
        return ndimage.maximum_filter(joined_to(seeds, inner), 5) & same

    kelvin, cells = images.kelvin, _stuck_cells(images.sample)
    for image in (np.flatnonzero(cells.any(axis=(1, 2))) + 1).tolist():
        # A stuck part is a rectangle. What surrounds a moving cloud is still ground.
        change = np.abs(images.sample[image] - images.sample[image - 1])
        moved, seen = cell_sums(change > 0) > 0, cell_sums(change >= 0) > 0
        if np.count_nonzero(change > 5) < 4 or _spans(moved, seen):
            yield Finding(image, STUCK, partial(outline, image))


def _stuck_cells(sample: np.ndarray) -> np.ndarray:
    """Where each image but the first repeats a pattern. Flat ground repeats by itself."""
    same = sample[1:] == sample[:-1]
    varied = np.zeros_like(same)
    varied[..., 1:] = same[..., 1:] & same[..., :-1] & (sample[1:, :, 1:] != sample[1:, :, :-1])
    if not (varied[:, 1:] & varied[:, :-1]).any():
        return np.zeros((len(same), 1, 1), bool)
    still = cell_sums((sample[1:] < sample[:-1]) | (sample[1:] > sample[:-1])) == 0
    pattern = cell_sums(varied) * still
    # Imagery too small for the usual evidence must repeat as a whole.
    whole = still.all(axis=(1, 2))
    if whole.any():
        whole &= pattern.sum(axis=(1, 2)) > 3 + same.sum(axis=(1, 2)) / 4
    return (pattern > 0) & ((sums_around(pattern) >= 48) | whole[:, None, None])


def offsets(images: Images) -> Iterator[Finding]:
    """A whole scene that warms or cools at once. Storms hide that from the tests by area."""
    sample = images.sample
    if len(sample) < 3 or sample[0].size < 12**2:
        return
    change = sample[1:] - images.before
    # Counting is far quicker than the median, and nearly always settles the matter.
    warmer, cooler, seen = (
        np.count_nonzero(some, axis=(1, 2)) for some in (change > 6, change < -6, change == change)
    )
    together = (np.maximum(warmer, cooler) > 0.7 * seen) & (seen >= 12**2)
    if not together.any():
        return
    shifts = _shifts(carried(sample))
    sizes = np.pad(np.abs(shifts), 1, constant_values=np.nan)
    broken = together & (sizes[1:-1] > _SHIFT_K * images.pace)
    broken[_storms(sample, broken)] = False
    sudden = sizes[1:-1] > _SHIFT_K * images.pace + 2 * np.fmin(sizes[:-2], sizes[2:])
    if not (broken & sudden).any():
        return
    levels = np.insert(np.cumsum(np.where(broken, shifts, 0)), 0, 0)
    alike = np.abs(levels - levels[:, None]) < _SHIFT_K
    present = ~np.isnan(sample).all(axis=(1, 2))
    votes = (alike & present).sum(axis=1) * present  # the level that most images share is sound
    hot = np.array([*map(_hot, sample)])
    if not hot[present][[0, -1]].all():  # unless it is a spell of the greatest heat
        votes[hot] = 0
    for image in np.flatnonzero(~alike[votes == votes.max()].all(axis=0)).tolist():
        yield Finding(image, JUMP, partial(np.ones, images.kelvin.shape[1:], bool))


def _shifts(sample: np.ndarray) -> np.ndarray:
    """The median change from each image to the next."""
    return quick_median(np.diff(sample, axis=0).reshape(len(sample) - 1, -1).T)


def _hot(image: np.ndarray) -> bool:
    return bool(np.count_nonzero(image >= HOT_K) > 0.1 * np.count_nonzero(image > 0))


def spikes(images: Images) -> Iterator[Finding]:
    """Weather drifts, so an image is closer to each neighbour than they are to one another."""
    kelvin, sample, pace = images.kelvin, images.sample, images.pace
    if len(kelvin) < 3 or not (images.links[:-1] > 3 * pace).any():
        return
    after = carried(sample[::-1])[::-1][2:]
    entering, leaving = images.links[:-1], images.links[1:]
    if np.isnan(leaving).any():
        leaving = np.where(np.isnan(leaving), mean_change(sample[1:-1], after), leaving)
    bridging = mean_change(images.before[:-1], after)
    excess = np.minimum(entering, leaving) - 1.2 * bridging
    if not (excess > 3 * pace).any():
        return
    # Within a storm the same fault stands out less, so it is followed in from calmer places.
    spike = ndimage.binary_dilation(
        excess > 3 * pace, np.ones((1, 3, 3)), 6, np.minimum(entering, leaving) > 0.9 * bridging
    )
    spike = np.pad(spike, ((3, 3), (0, 0), (0, 0)))
    between_two = spike[1:-3] & spike[3:-1] & ~spike[:-4] & ~spike[4:]
    yield from area_findings(spike[2:-2] & ~between_two, JUMP, kelvin)


def lasting_jumps(images: Images) -> Iterator[Finding]:
    """A change far greater than those beside it parts the images, and the fewer are corrupt."""
    kelvin, pace = images.kelvin, images.pace
    present = np.flatnonzero(~np.isnan(images.sample).all(axis=(1, 2)))
    if len(present) < 3:
        return
    links = images.links[present[1:] - 1]
    spans = np.diff(present)[:, None, None]

    def breaks() -> np.ndarray:
        beside = np.full((2, *links.shape), np.nan, np.float32)
        beside[0, 1:], beside[1, :-1] = links[:-1], links[1:]
        # A storm's birth is sudden too, but it goes on growing.
        limit = np.minimum(2 * np.fmax(*beside) + 11 * pace, 2 * np.fmin(*beside) + 28 * pace)
        return links > limit * spans

    if not breaks().any():
        return
    # Changes over different pixels cannot be compared.
    missing = sums_around(cell_sums(np.isnan(images.sample[present])))
    holed = missing > missing.min(axis=0) + 12
    links[holed[1:] | holed[:-1]] = np.nan
    broken = breaks()
    broken[_storms(images.sample[present], np.asarray(broken.any(axis=(1, 2))))] = False
    odd = np.insert(np.cumsum(broken, axis=0) % 2 == 1, 0, False, axis=0)
    surplus = 2 * odd.sum(axis=0) - len(odd)
    cells = np.zeros((len(kelvin), *surplus.shape), bool)
    cells[present] = np.where(odd, surplus <= 0, surplus >= 0)
    yield from area_findings(ndimage.maximum_filter(cells, (1, 5, 5)), JUMP, kelvin)


def _storms(sample: np.ndarray, broken: np.ndarray) -> list[int]:
    """Which sudden changes are a storm that comes or goes.

    A clear spell within a storm is not, and nor is one clear image at either end.
    """
    links = np.flatnonzero(broken).tolist()
    comes = [_clouds_over(sample[link], sample[link + 1]) for link in links]
    goes = [_clouds_over(sample[link + 1], sample[link]) for link in links]
    return [
        link
        for at, link in enumerate(links)
        if (comes[at] and link > 0 and at == 0)
        or (goes[at] and link < len(broken) - 1 and at == len(links) - 1)
    ]


def _clouds_over(clear: np.ndarray, cloudy: np.ndarray) -> bool:
    """Whether the only change is a cold cloud over open ground, with ground left around it."""
    cooling = clear - cloudy
    changed = np.abs(cooling) > 20
    covered = changed & (cooling > 0) & (clear > GROUND_K) & (clear < HOT_K)
    return bool(
        covered.sum() > 0.95 * changed.sum()
        and cloudy[covered].min() < 240
        and not _spans(changed, ~np.isnan(cooling))
    )


def _spans(mask: np.ndarray, seen: np.ndarray) -> bool:
    """Whether a mask takes up some row or column of what is seen."""
    return any((mask.sum(axis) > 0.9 * seen.sum(axis)).any() for axis in (0, 1))
