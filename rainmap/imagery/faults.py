"""The tests that find each kind of fault. docs/screening.md gives their limits.

Each looks at a sample of the pixels, and yields nothing for sound images. A fault's outline costs
far more, so is drawn only on request.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from rainmap.imagery.plausibility import GROUND_K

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
_AREA_STEP, _EDGE_STEP = 4, 8  # between sampled pixels, and between sampled rows or columns
_RUN = 33  # pixels along an edge
_COLD_K, _HOT_K = 185, 320  # weather reaches these only by degrees
_BYTE_FILL = 255
_SHIFT_K = 11
_SIDES = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])[..., None]  # rows, then columns
_REVERSAL = -(20**2)  # a zigzag of 20 K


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
        return self.kelvin[:, ::_AREA_STEP, ::_AREA_STEP].copy()

    @cached_property
    def before(self) -> np.ndarray:
        """The sample of the image before each but the first."""
        return _carried(self.sample)[:-1]

    @cached_property
    def links(self) -> np.ndarray:
        """How much each image but the first has changed, around each cell."""
        return _distance(self.sample[1:], self.before)

    @cached_property
    def zigzag(self) -> np.ndarray:
        return _zigzag(self.kelvin[:, ::_EDGE_STEP])

    @cached_property
    def reversals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The time, row and column of sampled pixels that stand far from both beside them."""
        time, row, column = _where(self.zigzag < _REVERSAL)
        inside = (row > 0) & (row * _EDGE_STEP < self.kelvin.shape[1] - 1)
        return time[inside], row[inside] * _EDGE_STEP, column[inside] + 1

    @cached_property
    def noise(self) -> np.ndarray:
        """Its variance around each cell. Noise reverses from pixel to pixel, and cloud does not."""
        if not self.zigzag.size:
            return self.zigzag
        return -_area_means(self.zigzag, (CELL // _EDGE_STEP, CELL), least=256)


def does_not_follow(before: np.ndarray, image: np.ndarray) -> bool:
    """Whether part of an image is stuck on the one before it, or all has leapt to great heat."""
    pair = np.stack([one[::_AREA_STEP, ::_AREA_STEP] for one in (before, image)])
    return bool(_stuck_cells(pair).any() or (_hot(pair[1]) and _shifts(pair)[0] > _SHIFT_K))


def tests_for(channel: str) -> list[Callable[[Images], Iterator[Finding]]]:
    """In the order in which to hide what they find: faults of one image come before jumps."""
    if channel == "IR_039":  # fires, glint and noise in cold cloud are real there
        return [_constant, _stuck]
    across = partial(_edges, turned=True)
    return [
        _constant,
        _stuck,
        _garbage,
        _edges,
        across,
        _noise,
        _fills,
        _specks,
        _offsets,
        _spikes,
        _steps,
    ]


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


def _stuck(images: Images) -> Iterator[Finding]:
    def outline(image: int) -> np.ndarray:
        same = kelvin[image] == kelvin[image - 1]
        inner = ndimage.minimum_filter(same | np.isnan(kelvin[image] + kelvin[image - 1]), 5)
        seeds = _pixels(cells[image - 1], kelvin)
        return ndimage.maximum_filter(_joined_to(seeds, inner), 5) & same

    kelvin, cells = images.kelvin, _stuck_cells(images.sample)
    for image in (np.flatnonzero(cells.any(axis=(1, 2))) + 1).tolist():
        # A stuck part is a rectangle. What surrounds a moving cloud is still ground.
        change = np.abs(images.sample[image] - images.sample[image - 1])
        moved, seen = _cell_sums(change > 0) > 0, _cell_sums(change >= 0) > 0
        if np.count_nonzero(change > 5) < 4 or _spans(moved, seen):
            yield Finding(image, STUCK, partial(outline, image))


def _stuck_cells(sample: np.ndarray) -> np.ndarray:
    """Where each image but the first repeats a pattern. Flat ground repeats by itself."""
    same = sample[1:] == sample[:-1]
    varied = np.zeros_like(same)
    varied[..., 1:] = same[..., 1:] & same[..., :-1] & (sample[1:, :, 1:] != sample[1:, :, :-1])
    if not (varied[:, 1:] & varied[:, :-1]).any():
        return np.zeros((len(same), 1, 1), bool)
    still = _cell_sums((sample[1:] < sample[:-1]) | (sample[1:] > sample[:-1])) == 0
    pattern = _cell_sums(varied) * still
    # Imagery too small for the usual evidence must repeat as a whole.
    whole = still.all(axis=(1, 2))
    if whole.any():
        whole &= pattern.sum(axis=(1, 2)) > 3 + same.sum(axis=(1, 2)) / 4
    return (pattern > 0) & ((_around(pattern) >= 48) | whole[:, None, None])


def _garbage(images: Images) -> Iterator[Finding]:
    """Noise so strong that it is all edges, and must go before they are followed."""
    return _areas(images.noise > 100, NOISE, images.kelvin)


def _noise(images: Images) -> Iterator[Finding]:
    return _areas(images.noise > 40, NOISE, images.kelvin)


def _fills(images: Images) -> Iterator[Finding]:
    """Values that stand alone among their neighbours, and are too hot or too often the same."""
    kelvin = images.kelvin
    found = _lone_values(kelvin, *images.reversals) | _flat_patches(images)
    for image in np.flatnonzero(images.hottest >= _HOT_K).tolist():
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
    time, row, column = _where((drop > 15) | (corner == _BYTE_FILL) | (corner <= _COLD_K))
    row, column, values = row * _AREA_STEP, column * _AREA_STEP, corner[time, row, column]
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
        return ndimage.maximum_filter(_joined_to(dense, ndimage.maximum_filter(count > 0, 3)), 5)

    def reversed_ways(pixels: np.ndarray) -> np.ndarray:
        across = _zigzag(pixels[..., 1:-1, :])
        down = _zigzag(pixels.swapaxes(-1, -2)[..., 1:-1, :]).swapaxes(-1, -2)
        return np.add(across < _REVERSAL, down < _REVERSAL, dtype=np.float32)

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
    rows, columns = _where(image == value)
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
    sample = kelvin[..., ::_EDGE_STEP] if turned else kelvin[..., ::_EDGE_STEP].copy()
    steps = sample[:, 1:] - sample[:, :-1]
    steep = np.abs(steps, out=steps) > 8
    time, row, column = _where(steep[..., 1:] & steep[..., :-1])
    column = column * _EDGE_STEP + _EDGE_STEP // 2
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
    rough = _zigzag(strip[:, 1:3]).mean(axis=2).min(axis=1) < -80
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
    zigzag = _zigzag(picture[row : row + 2, long]).mean(axis=1)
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
            return 0 if _mostly((band > GROUND_K) & (band < _HOT_K)) else len(band)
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
            mask |= _joined_to(mask, picture == value)
    elif reason == LINE:  # it goes on where it happens to match the scene
        mask = ndimage.maximum_filter1d(mask, 6 * _RUN, axis=1)
    elif reason == NOISE:
        zigzag = np.pad(np.nan_to_num(_zigzag(picture)), ((0, 0), (1, 1)))
        noisy = ndimage.uniform_filter(zigzag, (3, 17)) < -40
        mask = ndimage.maximum_filter(mask | _joined_to(mask, noisy), (3, 17))
    else:
        changed = np.abs(picture - _median(kelvin[_nearest(image, len(kelvin))])) > 10
        mask = ndimage.maximum_filter(mask | _joined_to(mask, changed), 5)
    return mask.T if turned else mask


def _offsets(images: Images) -> Iterator[Finding]:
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
    shifts = _shifts(_carried(sample))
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
    return _median(np.diff(sample, axis=0).reshape(len(sample) - 1, -1).T)


def _hot(image: np.ndarray) -> bool:
    return bool(np.count_nonzero(image >= _HOT_K) > 0.1 * np.count_nonzero(image > 0))


def _spikes(images: Images) -> Iterator[Finding]:
    """Weather drifts, so an image is closer to each neighbour than they are to one another."""
    kelvin, sample, pace = images.kelvin, images.sample, images.pace
    if len(kelvin) < 3 or not (images.links[:-1] > 3 * pace).any():
        return
    after = _carried(sample[::-1])[::-1][2:]
    entering, leaving = images.links[:-1], images.links[1:]
    if np.isnan(leaving).any():
        leaving = np.where(np.isnan(leaving), _distance(sample[1:-1], after), leaving)
    bridging = _distance(images.before[:-1], after)
    excess = np.minimum(entering, leaving) - 1.2 * bridging
    if not (excess > 3 * pace).any():
        return
    # Within a storm the same fault stands out less, so it is followed in from calmer places.
    spike = ndimage.binary_dilation(
        excess > 3 * pace, np.ones((1, 3, 3)), 6, np.minimum(entering, leaving) > 0.9 * bridging
    )
    spike = np.pad(spike, ((3, 3), (0, 0), (0, 0)))
    between_two = spike[1:-3] & spike[3:-1] & ~spike[:-4] & ~spike[4:]
    yield from _areas(spike[2:-2] & ~between_two, JUMP, kelvin)


def _steps(images: Images) -> Iterator[Finding]:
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
    missing = _around(_cell_sums(np.isnan(images.sample[present])))
    holed = missing > missing.min(axis=0) + 12
    links[holed[1:] | holed[:-1]] = np.nan
    broken = breaks()
    broken[_storms(images.sample[present], broken.any(axis=(1, 2)))] = False
    odd = np.insert(np.cumsum(broken, axis=0) % 2 == 1, 0, False, axis=0)
    surplus = 2 * odd.sum(axis=0) - len(odd)
    cells = np.zeros((len(kelvin), *surplus.shape), bool)
    cells[present] = np.where(odd, surplus <= 0, surplus >= 0)
    yield from _areas(ndimage.maximum_filter(cells, (1, 5, 5)), JUMP, kelvin)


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
    covered = changed & (cooling > 0) & (clear > GROUND_K) & (clear < _HOT_K)
    return bool(
        covered.sum() > 0.95 * changed.sum()
        and cloudy[covered].min() < 240
        and not _spans(changed, ~np.isnan(cooling))
    )


def _spans(mask: np.ndarray, seen: np.ndarray) -> bool:
    """Whether a mask takes up some row or column of what is seen."""
    return any((mask.sum(axis) > 0.9 * seen.sum(axis)).any() for axis in (0, 1))


def _zigzag(rows: np.ndarray) -> np.ndarray:
    """The product of the steps to and from each pixel. Its mean is minus the variance of noise."""
    steps = rows[..., 1:] - rows[..., :-1]
    np.clip(steps, -25, 25, out=steps)  # so that a few pixels cannot make it large
    return steps[..., 1:] * steps[..., :-1]


def _distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The mean change around each cell. A few pixels cannot make it large."""
    side, change = CELL // _AREA_STEP, one - other
    return _area_means(np.minimum(np.abs(change, out=change), 40, out=change), (side, side), 0)


def _carried(sample: np.ndarray) -> np.ndarray:
    """With the image before standing in for missing values."""
    missing = np.isnan(sample)
    if missing.any():
        sample = sample.copy()
        for image in range(1, len(sample)):
            np.copyto(sample[image], sample[image - 1], where=missing[image])
    return sample


def _nearest(image: np.ndarray | int, count: int) -> np.ndarray:
    """Five images around each, along a new first axis."""
    first = np.clip(np.asarray(image) - 2, 0, max(count - 5, 0))
    return np.add.outer(np.arange(min(count, 5)), first)


def _usual(kelvin: np.ndarray, time: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """What some pixels hold around the same time."""
    time, row, column = np.broadcast_arrays(time, row, column)
    return _median(kelvin[_nearest(time, len(kelvin)), row, column])


def _median(values: np.ndarray) -> np.ndarray:
    """Along the first axis. Unlike `nanmedian` it is quick, and NaN for fewer than three values."""
    count = np.sum(~np.isnan(values), axis=0, keepdims=True)
    middle = np.take_along_axis(np.sort(values, axis=0), np.maximum(count - 1, 0) // 2, axis=0)
    return np.where(count >= 3, middle, np.nan)[0]


def _where(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.flatnonzero(mask), mask.shape)  # far quicker than `nonzero`


def _cell_sums(values: np.ndarray, size: tuple[int, int] = (CELL // _AREA_STEP,) * 2) -> np.ndarray:
    values = values.astype(np.float32, copy=False)
    rows = values[..., :: size[0], :].copy()
    for first in range(1, size[0]):
        more = values[..., first :: size[0], :]
        rows[..., : more.shape[-2], :] += more
    return np.add.reduceat(rows, np.arange(0, rows.shape[-1], size[1]), axis=-1)


def _around(cells: np.ndarray) -> np.ndarray:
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
    sums = _cell_sums(values, size)
    if np.isnan(sums).any():
        seen = ~np.isnan(values)
        sums, counts = _cell_sums(np.where(seen, values, 0), size), _around(_cell_sums(seen, size))
    else:
        counts = _full_counts(values.shape[-2:], size)
    sums = _around(sums)
    if least:
        return sums / np.maximum(counts, least)
    # One cloud can cover a few pixels, and uncover them again.
    enough = counts > max(0.4 * counts.max(), 8)
    return sums / np.where(enough, np.maximum(counts, 20), np.float32(np.nan))


@lru_cache(maxsize=64)
def _full_counts(shape: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    return _around(_cell_sums(np.ones(shape), size))


def _areas(cells: np.ndarray, reason: int, kelvin: np.ndarray) -> Iterator[Finding]:
    def outline(image: int) -> np.ndarray:
        return _pixels(ndimage.maximum_filter(cells[image], 5), kelvin)

    for image in np.flatnonzero(cells.any(axis=(1, 2))).tolist():
        yield Finding(image, reason, partial(outline, image))


def _pixels(cells: np.ndarray, kelvin: np.ndarray) -> np.ndarray:
    rows, columns = (
        np.minimum(np.arange(size) // CELL, count - 1)
        for size, count in zip(kelvin.shape[1:], cells.shape, strict=True)
    )
    return cells[rows][:, columns]


def _joined_to(seeds: np.ndarray, mask: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(mask)
    return np.isin(labels, np.unique(labels[seeds & mask]))
