"""Tests for the marks of a fault within an image: fills, noise, lines and blocks."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from rainmap.imagery.jumps import lasting_jumps, offsets, spikes, stuck_frames
from rainmap.imagery.plausibility import GROUND_K, HOT_K
from rainmap.imagery.samples import (
    AREA_STEP,
    BLOCK,
    CELL,
    CONSTANT,
    EDGE_STEP,
    FILL,
    LINE,
    NOISE,
    REVERSAL,
    Finding,
    Images,
    area_findings,
    joined_to,
    positions_of,
    quick_median,
    zigzag_of,
)

Test = Callable[[Images], Iterator[Finding]]

_RUN = 33  # pixels along an edge
_COLD_K = 185  # cloud tops reach it only by degrees
_BYTE_FILL = 255
_SIDES = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])[..., None]  # rows, then columns


def tests_for(channel: str) -> list[Test]:
    """In the order in which to hide what they find: faults of one image come before jumps."""
    if channel == "IR_039":  # fires, glint and noise in cold cloud are real there
        return [_constant, stuck_frames]
    marks: list[Test] = [_garbage, _edges, partial(_edges, turned=True), _noise, _fills, _specks]
    return [_constant, stuck_frames, *marks, spikes, offsets, lasting_jumps]


def _constant(images: Images) -> Iterator[Finding]:
    def ends(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.fmin.reduce(values, axis=(1, 2)), np.fmax.reduce(values, axis=(1, 2))

    if not np.equal(*ends(images.sample)).any():
        return
    kelvin = images.kelvin
    low, high = ends(kelvin)
    for image in np.flatnonzero(low == high).tolist():
        # A small patch of calm sea is flat in whole kelvin, and nearly so at other times.
        calm = (np.abs(high - high[image]) <= 2) & ((low < high) | (high != high[image]))
        seen = ~np.isnan(kelvin[image])
        if seen.sum() > 64**2 or not (calm.any() or seen.sum() < 16):
            yield Finding(image, CONSTANT, seen.copy)


def _garbage(images: Images) -> Iterator[Finding]:
    """Noise so strong that it is all edges, and must go before they are followed."""
    return area_findings(images.noise > 100, NOISE, images.kelvin)


def _noise(images: Images) -> Iterator[Finding]:
    return area_findings(images.noise > 40, NOISE, images.kelvin)


def _fills(images: Images) -> Iterator[Finding]:
    """Values that stand alone among their neighbours, and are too hot or too often the same."""
    kelvin = images.kelvin
    found = _lone_values(kelvin, *images.reversals) | _flat_patches(images)
    for image in np.flatnonzero(images.hottest >= HOT_K).tolist():
        if _starts_abruptly(kelvin[image], images.hottest[image]):
            found.add((image, float(images.hottest[image])))
    for image, value in sorted(found):
        yield Finding(image, FILL, partial(_islands, kelvin[image], value))


def _lone_values(
    kelvin: np.ndarray, time: np.ndarray, row: np.ndarray, column: np.ndarray
) -> set[tuple[int, float]]:
    """The image and value of each fill among some pixels."""
    if not time.size:
        return set()
    values = kelvin[time, row, column]
    down, across = _SIDES
    above = values - kelvin[time, row + down, column + across]
    hole, speck = above.min(axis=0) > 40, above.max(axis=0) < -20
    if speck.any():  # a cold pixel that lasts is a small cloud
        speck &= (values == _BYTE_FILL) | (_usual(kelvin, time, row, column) - values > 30)
    alone = speck | (above.min(axis=0) > 20)
    counts = Counter(zip(time[alone].tolist(), values[alone].tolist(), strict=True))
    totals = np.bincount(time[alone])
    return set(zip(time[hole].tolist(), values[hole].tolist(), strict=True)) | {
        (image, value)
        for (image, value), count in counts.items()
        if count >= max(2 if value == _BYTE_FILL else 3, totals[image] / 3)
    }


def _flat_patches(images: Images) -> set[tuple[int, float]]:
    """The image and value of each small, flat patch that ends in a cliff on all four sides."""
    kelvin, sample = images.kelvin, images.sample
    corner = sample[:, :-1, :-1]
    drop = np.minimum(corner - sample[:, 1:, :-1], corner - sample[:, :-1, 1:])
    time, row, column = positions_of((drop > 15) | (corner == _BYTE_FILL) | (corner <= _COLD_K))
    row, column, values = row * AREA_STEP, column * AREA_STEP, corner[time, row, column]
    level = (kelvin[time, row, column + 1] == values) | (kelvin[time, row, column - 1] == values)
    level &= (kelvin[time, row + 1, column] == values) | (kelvin[time, row - 1, column] == values)
    if not level.any():
        return set()
    time, row, column, values = (axis[level, None] for axis in (time, row, column, values))
    down, across = _SIDES[..., None] * np.arange(1, CELL + 1)
    rows, columns = (row + down) % kelvin.shape[1], (column + across) % kelvin.shape[2]
    rays = values - kelvin[time, rows, columns]  # (side, pixel, distance)
    reach = np.argmax(rays != 0, axis=2, keepdims=True)
    cliffs = np.take_along_axis(rays, reach, axis=2)
    # Any other cold patch may be a cloud.
    cliffs = np.where((values == _BYTE_FILL) | (values <= _COLD_K), 2 * np.abs(cliffs), cliffs)
    wide = (reach[0] + reach[1] >= 3) & (reach[2] + reach[3] >= 3)
    patch = wide & (cliffs.min(axis=0) > 15)
    return set(zip(time[patch].tolist(), values[patch].tolist(), strict=True))


def _specks(images: Images) -> Iterator[Finding]:
    """Blocks of garbage too small to make an area noisy. They reverse both ways, and often."""

    def outline(image: int) -> np.ndarray:
        count = np.pad(reversed_ways(kelvin[image]), 1)
        dense = ndimage.uniform_filter(count, 5) > 0.45
        return ndimage.maximum_filter(joined_to(dense, ndimage.maximum_filter(count > 0, 3)), 5)

    def reversed_ways(pixels: np.ndarray) -> np.ndarray:
        across = zigzag_of(pixels[..., 1:-1, :])
        down = zigzag_of(pixels.swapaxes(-1, -2)[..., 1:-1, :]).swapaxes(-1, -2)
        return np.add(across < REVERSAL, down < REVERSAL, dtype=np.float32)

    kelvin, (time, row, column) = images.kelvin, images.reversals
    if len(time) < 2 or min(kelvin.shape[1:]) < 9:
        return
    close = np.flatnonzero((np.diff(row) == 0) & (np.abs(np.diff(column)) <= 3))
    if close.size:
        top = (row[close] - 4).clip(0, kelvin.shape[1] - 9)
        left = (column[close] - 3).clip(0, kelvin.shape[2] - 9)
        squares = sliding_window_view(kelvin, (9, 9), axis=(1, 2))[time[close], top, left]
        for image in np.unique(time[close][reversed_ways(squares).sum(axis=(1, 2)) >= 18]).tolist():
            yield Finding(image, NOISE, partial(outline, image))


def _starts_abruptly(image: np.ndarray, value: float) -> bool:
    """Whether much colder pixels lie north and west of the value. Hot desert warms by degrees."""
    rows, columns = positions_of(image == value)
    north, west = image[np.maximum(rows - 1, 0), columns], image[rows, np.maximum(columns - 1, 0)]
    others = np.concatenate([north[north < value], west[west < value]])
    return bool(others.size) and bool(np.mean(others < value - 12) > 0.5)


def _islands(image: np.ndarray, value: float) -> np.ndarray:
    """The patches of a value whose shores are mostly far from it."""
    labels, count = ndimage.label(image == value)
    shore = np.where(labels, 0, ndimage.maximum_filter(labels, 3))
    distance = np.abs(image - value)
    far, near = (
        np.bincount(shore[side], minlength=count + 1) for side in (distance > 6, distance <= 6)
    )
    return (far > near)[labels] & (labels > 0)


def _edges(images: Images, *, turned: bool = False) -> Iterator[Finding]:
    """Straight, sharp edges between two rows or, if `turned`, between two columns."""
    kelvin = images.kelvin.swapaxes(1, 2) if turned else images.kelvin
    if kelvin.shape[1] < 4 or kelvin.shape[2] < _RUN // 2:
        return
    sample = kelvin[..., ::EDGE_STEP] if turned else kelvin[..., ::EDGE_STEP].copy()
    steps = sample[:, 1:] - sample[:, :-1]
    steep = np.abs(steps, out=steps) > 8
    time, row, column = positions_of(steep[..., 1:] & steep[..., :-1])
    column = column * EDGE_STEP + EDGE_STEP // 2
    for shift in (0, -2, 2):  # most are the sides of small clouds
        steep = (
            np.abs(kelvin[time, row + 1, column + shift] - kelvin[time, row, column + shift]) > 8
        )
        time, row, column = time[steep], row[steep], column[steep]
    if not time.size:
        return
    rows = (row[:, None] + np.arange(-1, 3)).clip(0, kelvin.shape[1] - 1)
    length = min(_RUN // 2 + 1, kelvin.shape[2])
    first = (column - length // 2).clip(0, kelvin.shape[2] - length)
    strip = sliding_window_view(kelvin, length, axis=2)[time[:, None], rows, first[:, None]]
    flat = np.ptp(strip[:, 1:3, length // 4 : -(length // 4)], axis=2).min(axis=1) == 0
    rough = zigzag_of(strip[:, 1:3]).mean(axis=2).min(axis=1) < -80
    sharp = flat | rough | (np.sum(_sharpness(strip) > 10, axis=1) >= 0.75 * length)

    seeds: dict[tuple[int, int], list[tuple[int, slice]]] = {}
    for image, y, x in zip(time[sharp], row[sharp], column[sharp], strict=True):
        for reason, bad_row, run in _judge_edge(kelvin, image, y, x):
            seeds.setdefault((image, reason), []).append((bad_row, run))
    for (image, reason), runs in seeds.items():
        yield Finding(image, reason, partial(_outline, kelvin, image, reason, runs, turned))


def _sharpness(strip: np.ndarray) -> np.ndarray:
    """The step in the middle of four rows, less the slope that a cloud's side has around it."""
    steps = np.diff(strip, axis=-2)
    slope = np.where(np.isnan(steps), 0, steps)[..., ::2, :].sum(axis=-2) / 2
    return np.abs(steps[..., 1, :] - slope)


def _judge_edge(
    kelvin: np.ndarray, image: int, row: int, column: int
) -> Iterator[tuple[int, int, slice]]:
    """The reason, row and columns of whatever is corrupt along the edge below `row`."""

    def run(length: int) -> slice:
        first = max(min(column - length // 2, width - length), 0)
        return slice(first, min(first + length, width))

    picture, (height, width) = kelvin[image], kelvin.shape[1:]
    tiny, short, long = run(_RUN // 4 + 1), run(_RUN // 2 + 1), run(_RUN)
    for side, other in ((row, row + 1), (row + 1, row)):
        value, contrast = picture[side, tiny.start], picture[side] - picture[other]
        flat = picture[side] == value
        # A cold box may be weather, and so may the warm ground around it.
        warm = contrast[column] > 0 and np.ptp(picture[other, tiny]) > 0
        fill = warm or value == _BYTE_FILL or value <= _COLD_K
        wide = flat.sum() >= 96 or (flat.all() and np.any(kelvin[:, side, column] != value))
        if (fill and flat[tiny].all() and _mostly(np.abs(contrast[tiny]) > 20)) or (
            (fill or wide) and flat[long].all() and _mostly(np.abs(contrast[short]) > 8)
        ):
            yield FILL, side, tiny
            return
    around = np.arange(row - 1, row + 3).clip(0, height - 1)
    sharpness = _sharpness(picture[around])
    zigzag = zigzag_of(picture[row : row + 2, long]).mean(axis=1)
    if zigzag.min() < -135 and zigzag.max() > -30:  # a noisy line beside a quiet one
        yield LINE, row + int(zigzag.argmin()), long
    if _mostly(sharpness[long] > 10):
        for side, beyond in ((row, row - 1), (row + 1, row + 2)):
            if zigzag[side - row] < -120:
                yield NOISE, side, long
            outermost = not 0 <= beyond < height or np.isnan(picture[beyond, long]).all()
            if outermost and _mostly(np.abs(picture[row] - picture[row + 1])[long] > 15):
                yield LINE, side, long
    for part, least, thin in ((long, 10, 6), (short, 18, 2)):
        if _mostly(sharpness[part] > least) and (rows := _band(picture[row:, part], least, thin)):
            yield from ((LINE, row + bad, part) for bad in range(1, rows + 1))
            return
    inner = 0 < image < len(kelvin) - 1  # at either end, growing clouds are unusual too
    if _mostly(sharpness[short] > 15) if inner else _mostly(sharpness[run(23)] > 20):
        # A block is far from its usual values right up to the edge, and beyond it nothing is.
        columns = np.arange(short.start, short.stop)
        near = (row + np.array([[-6], [-3], [0], [1], [4], [7]])).clip(0, height - 1)
        change = np.abs(picture[near, columns] - _usual(kelvin, np.array(image), near, columns))
        for side, within, beyond in ((0, change[:3], change[3:]), (1, change[3:], change[:3])):
            if all(map(_mostly, within > 15 + np.sort(beyond, axis=0)[1])):
                yield BLOCK, row + side, short


def _band(strip: np.ndarray, least: float, thin: int) -> int:
    """How many rows after the first stand `least` K from those on both sides. 0 if none do."""
    for end in range(2, min(2 * CELL + 2, len(strip))):
        band = strip[1:end]
        up, down = band - strip[0], band - strip[end]
        if len(band) <= thin:
            apart = (up * down > 0) & (np.minimum(np.abs(up), np.abs(down)) > least - 2)
            if _mostly(apart) and _mostly(np.abs(down[-1]) > least):
                return len(band)
        # A thick one may be a cloud if it is cold, or a gap between clouds if it is like ground.
        elif _mostly(up[0] > least) and _mostly(down[-1] > least):
            return 0 if _mostly((band > GROUND_K) & (band < HOT_K)) else len(band)
    return 0


def _mostly(condition: np.ndarray) -> bool:
    return int(np.count_nonzero(condition)) >= 0.75 * condition.size


def _outline(
    kelvin: np.ndarray, image: int, reason: int, runs: list[tuple[int, slice]], turned: bool
) -> np.ndarray:
    picture = kelvin[image]
    mask = np.zeros(picture.shape, bool)
    for row, columns in runs:
        mask[row, columns] = True
    if reason == FILL:
        for value in np.unique(picture[mask]):
            mask |= joined_to(mask, picture == value)
    elif reason == LINE:  # it goes on where it happens to match the scene
        mask = ndimage.maximum_filter1d(mask, 6 * _RUN, axis=1)
    elif reason == NOISE:
        zigzag = np.pad(np.nan_to_num(zigzag_of(picture)), ((0, 0), (1, 1)))
        noisy = ndimage.uniform_filter(zigzag, (3, 17)) < -40
        mask = ndimage.maximum_filter(mask | joined_to(mask, noisy), (3, 17))
    else:
        changed = np.abs(picture - quick_median(kelvin[_nearest(image, len(kelvin))])) > 10
        mask = ndimage.maximum_filter(mask | joined_to(mask, changed), 5)
    return mask.T if turned else mask


def _nearest(image: np.ndarray | int, count: int) -> np.ndarray:
    """Five images around each, along a new first axis."""
    first = np.clip(np.asarray(image) - 2, 0, max(count - 5, 0))
    return np.add.outer(np.arange(min(count, 5)), first)


def _usual(kelvin: np.ndarray, time: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """What some pixels hold around the same time."""
    time, row, column = np.broadcast_arrays(time, row, column)
    return quick_median(kelvin[_nearest(time, len(kelvin)), row, column])
