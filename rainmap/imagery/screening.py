"""Telling corrupt imagery from weather, and making one image of several copies."""

import datetime as dt
from collections.abc import Mapping, Sequence

import numpy as np
from odc.geo.geobox import GeoBox
from scipy import ndimage

from rainmap.core.grid import nominal_pixel_km
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.text import counted, format_time, listed
from rainmap.imagery.faults import tests_for
from rainmap.imagery.plausibility import GROUND_K, impossible, on_earth, wrong_kind
from rainmap.imagery.samples import IMPOSSIBLE, REASONS, WRONG_KIND, Images

VERSION = 2  # raise it when a verdict can change, so that saved maps are looked at again

DISAGREE = "files disagree"
DIFFER = "files differ slightly, and their mean is used"
ONE_CORRUPT = "files disagree, and the sound one is used"

_ROUNDING_K = 0.51  # repacking to whole kelvin


def pace(interval: dt.timedelta, pixel_km: float) -> float:
    """How far clouds move between images, in pixels, against half-hourly ones of 4 km."""
    return max(interval / dt.timedelta(minutes=30) * 4 / pixel_km, 1)


def suspect(kelvin: np.ndarray, channel: str, pace: float, hottest: np.ndarray) -> bool:
    """Whether `find_faults` has anything to do. Impossible values must be NaN already."""
    images = Images(kelvin, pace, hottest)
    return any(next(test(images), None) for test in tests_for(channel))


def find_faults(kelvin: np.ndarray, channel: str, pace: float) -> np.ndarray:
    """A key of `REASONS` for each corrupt pixel, and 0 for the rest.

    What one test finds is hidden from the next, so that it cannot condemn its neighbours.
    """
    reasons = impossible(kelvin, channel) * np.uint8(IMPOSSIBLE)
    kelvin = np.where(reasons, np.float32(np.nan), kelvin)
    for test in tests_for(channel):
        images = Images(kelvin, pace, np.fmax.reduce(kelvin, axis=(1, 2)))
        for image, reason, mask in [(*one[:2], one.outline()) for one in test(images)]:
            reasons[image][mask & ~np.isnan(kelvin[image])] = reason
            kelvin[image][mask] = np.nan
    return reasons


def review(kelvin: np.ndarray, channel: str, box: GeoBox, interval: dt.timedelta) -> list[str]:
    """What is wrong with each image, with no more to judge by than these."""
    speed = pace(interval, nominal_pixel_km(box))
    low, high = np.fmin.reduce(kelvin, axis=(1, 2)), np.fmax.reduce(kelvin, axis=(1, 2))
    beyond = impossible(low, channel).any() or impossible(high, channel).any()
    strange = channel == WINDOW_CHANNEL and (beyond or (high < GROUND_K).any())
    if strange and wrong_kind(kelvin, box):
        return [REASONS[WRONG_KIND]] * len(kelvin)
    if not (beyond or suspect(kelvin, channel, speed, high)):
        return [""] * len(kelvin)
    return [describe(found * on_earth(box)) for found in find_faults(kelvin, channel, speed)]


def describe(reasons: np.ndarray) -> str:
    """Name what most of an image's corrupt pixels have. Empty if it has none."""
    return REASONS[int(np.bincount(reasons[reasons > 0]).argmax())] if reasons.any() else ""


def summary(screened: Mapping[dt.datetime, str]) -> str:
    """Count some suspect images, and name the first few."""
    first = (f"{format_time(slot)}: {screened[slot]}" for slot in sorted(screened))
    return f"{counted(len(screened), 'image')} ({listed(first, 3)})"


def reconcile(copies: Sequence[np.ndarray], channels: Sequence[str]) -> tuple[np.ndarray, str]:
    """One (channel, y, x) image from several, whatever their order, and how they differed."""
    stack = np.stack(copies)
    low, high = np.fmin.reduce(stack), np.fmax.reduce(stack)
    if not (high > low + _ROUNDING_K).any():
        return low / 2 + high / 2, ""
    for copy in stack:
        for image, channel in zip(copy, channels, strict=True):
            image[find_faults(image[None], channel, 1)[0] > 0] = np.nan
    shared = np.where(low == high, low, np.nan)  # a fault of every copy is left for screening
    low, high = np.fmin.reduce(stack), np.fmax.reduce(stack)
    spread = np.nan_to_num(high - low)
    disputed = (spread > 25) | (ndimage.uniform_filter(spread, (1, 5, 5)) > 6)
    note = DISAGREE if disputed.any() else DIFFER if spread.max() > _ROUNDING_K else ONE_CORRUPT
    return np.where(disputed, np.nan, np.where(np.isnan(low), shared, (low + high) / 2)), note
