"""From one station's stamps to the interval that each reading covers.

A missing row and a longer step look alike. Where it could be either, it is a missing row.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from rainmap.rain.gauges.readings import DAY_S, HOUR_S, MINUTE_S

SNAP_S = 5 * MINUTE_S
_USUAL_STEPS = np.array([1, 5, 10, 15, 30, *(MINUTE_S * m for m in (1, 2, 5, 10, 15, 20, 30, 60))])
# Equal gaps in a row that show a step: anywhere, and at either end of the record.
_STEADY_RUN, _STEADY_RUN_AT_EDGE = 12, 5
_STEADY_S = 3 * HOUR_S
_NEIGHBOURS = 25


def snap(stamps: np.ndarray) -> np.ndarray:
    """Move rising stamps to the regular times of their step, if within five minutes of them."""
    gaps = np.diff(stamps)
    if not len(gaps):
        return stamps
    finest = min(np.percentile(gaps, 10, method="lower"), HOUR_S)  # a stray row is not a step
    if HOUR_S % finest == 0 and finest >= MINUTE_S and not (stamps % finest).any():
        return stamps
    usual = _USUAL_STEPS
    if HOUR_S % (typical := int(np.median(gaps))) == 0 and (gaps == typical).mean() > 0.5:
        usual = np.union1d(usual, [typical])
    grid = usual[np.searchsorted(np.sqrt(usual[:-1] * usual[1:]), _nearby_step(gaps))]
    regular = (stamps + grid // 2) // grid * grid
    snapped = np.where((abs(regular - stamps) <= SNAP_S) & ~_on_time(stamps), regular, stamps)
    while (clash := np.diff(snapped) <= 0).any():  # two readings cannot share a time
        clash = np.r_[clash, False] | np.r_[False, clash]
        snapped[clash] = stamps[clash]
    return snapped


def _nearby_step(gaps: np.ndarray) -> np.ndarray:
    """For each stamp, the mean of the gaps around it that hide no missing row."""
    gaps = np.r_[gaps[0], gaps]
    # Below the median, because missing rows only ever lengthen a gap.
    rough = ndimage.percentile_filter(gaps, 40, _NEIGHBOURS, mode="reflect")
    neighbours = sliding_window_view(np.pad(gaps, _NEIGHBOURS // 2, "symmetric"), len(gaps))
    return neighbours.mean(axis=0, where=neighbours < 1.8 * rough)


def _on_time(stamps: np.ndarray) -> np.ndarray:
    """Mark stamps in runs of five regular times. A different step nearby must not move them."""
    gaps = np.diff(stamps)
    fits = (HOUR_S % gaps == 0) & (stamps[1:] % gaps == 0)
    middles = np.r_[False, fits[1:] & (gaps[1:] == gaps[:-1]), False]
    return ndimage.binary_dilation(ndimage.binary_erosion(middles), iterations=2)


def lengths(ends: np.ndarray, network_step: int, *, one_step: bool = False) -> np.ndarray:
    """The seconds that each reading covers, given the rising stamps that end them.

    `network_step` stands in for a station with too few stamps to show its own. With `one_step`
    the station is known to keep one step throughout.
    """
    gaps = np.diff(ends)
    if len(gaps) < 2:
        return np.full(len(ends), min([*gaps, network_step, DAY_S]))
    firsts = np.flatnonzero(np.diff(gaps, prepend=0))
    counts, steps = np.diff(firsts, append=len(gaps)), gaps[firsts]
    if len(firsts) == 1:
        return np.full(len(ends), min(steps[0], DAY_S))
    steady = (counts >= _STEADY_RUN) & ((counts * steps >= _STEADY_S) | (steps == steps.min()))
    steady[[0, -1]] |= counts[[0, -1]] >= _STEADY_RUN_AT_EDGE
    steady &= DAY_S % steps == 0
    if one_step and steady.any():
        steady &= steps == steps[steady].min()

    # Elsewhere take the finest of the gaps nearby and of the steady steps on either side.
    fallback = DAY_S if steady.any() else min(np.percentile(gaps, 5, method="lower"), DAY_S)
    shown, passed = np.r_[fallback, steps[steady], fallback], np.cumsum(steady)
    around = np.repeat(np.minimum(shown[passed], shown[passed + 1]), counts)
    nearby = ndimage.minimum_filter1d(gaps, _NEIGHBOURS)
    covered = np.where(np.repeat(steady, counts), gaps, np.minimum(around, nearby))
    return np.r_[covered[0], covered]


def commonest_step(station: np.ndarray, stamps: np.ndarray) -> int:
    """The commonest gap between sorted stamps, or 0 if no station has two."""
    gaps = np.diff(stamps)[np.diff(station) == 0]
    values, counts = np.unique(gaps, return_counts=True)
    return int(values[counts.argmax()]) if len(gaps) else 0
