"""Which values a channel can have, and whether imagery can be the infrared window at all."""

import math
from functools import lru_cache

import numpy as np
from odc.geo.geobox import GeoBox
from scipy import ndimage

from rainmap.core.grid import cut, nominal_pixel_km, positions, satellite_longitude
from rainmap.core.input_spec import WINDOW_CHANNEL

ANY_CHANNEL_K = (140, 380)
_WINDOW_K = (160, 345)  # beyond the coldest cloud top and the hottest desert
GROUND_K = 272  # somewhere in any wide tropical scene the window is warmer, and water vapour is not
HOT_K = 320  # only desert is hotter, and it warms by degrees

_SHIELD_KM, _WIDE_KM = 350, 700  # sides of a square: one storm can fill the first, not the second


def impossible(kelvin: np.ndarray, channel: str | None) -> np.ndarray:
    """Where a value is a fill that nobody declared, or no temperature. NaN is neither."""
    low, high = _WINDOW_K if channel == WINDOW_CHANNEL else ANY_CHANNEL_K
    return (kelvin <= low) | (kelvin >= high)


def on_earth(box: GeoBox) -> np.ndarray | bool:
    """Files may hold anything for space."""
    return True if satellite_longitude(box) is None else _on_disk(box)


@lru_cache(maxsize=8)
def _on_disk(box: GeoBox) -> np.ndarray:
    """Real images stop up to 16 pixels short of the limb."""
    return ndimage.minimum_filter(np.isfinite(positions(box)[0]), 33)


def wrong_kind(kelvin: np.ndarray, box: GeoBox) -> str | None:
    """Why some (time, y, x) images cannot be the window channel, if most of them show it."""
    step = max(math.isqrt(box.height * box.width) // 256, 1)
    sample = kelvin[:, ::step, ::step]
    images = [values for image in sample if (values := image[np.isfinite(image)]).size]
    if not images:
        return None
    if all(np.ptp(values) == 0 and impossible(values[0], WINDOW_CHANNEL) for values in images):
        return (
            f"Every pixel of the imagery is {images[0][0]:g} K, which is a fill value and no "
            "temperature. Download or export the files again."
        )
    scaled = [values for values in images if _out_of_scale(values)]
    if 2 * len(scaled) > len(images):
        return _refusal(values := np.concatenate(scaled), _scale_cause(values))
    images = [kept for values in images if (kept := values[~impossible(values, None)]).size]
    if not images:
        return None
    side_km = math.sqrt(max(map(len, images))) * step * nominal_pixel_km(box)
    values = np.concatenate([values for values in images if np.ptp(values)] or images)
    if np.ptp(values) and _too_cold(values, side_km, _latitude(box)):
        cause = "a water vapour channel. Give the 10.8 µm channel"
        if np.median(values) < 228:
            cause = (
                "stored with an offset, as MERGIR's bytes are (kelvin less 75), or a water vapour "
                "channel. Add the offset, or give the 10.8 µm channel"
            )
        return _refusal(values, cause, f", with nothing as warm as ground in {side_km:,.0f} km")
    return None


def _out_of_scale(values: np.ndarray) -> bool:
    """A few impossible values, however often repeated, are fills. Many are the wrong units."""
    distinct, counts = np.unique(values[impossible(values, WINDOW_CHANNEL)], return_counts=True)
    fills = np.sort(counts)[-2:].sum()
    return len(distinct) > 4 and counts.sum() - fills > 0.1 * (values.size - fills)


def _too_cold(values: np.ndarray, side_km: float, latitude: float) -> bool:
    median, warmest = np.percentile(values, [50, 99.9])
    if side_km >= _WIDE_KM:  # away from the tropics, winter ground can be nearly as cold
        return bool(warmest < (GROUND_K if latitude < 25 else 255))
    # A storm's shield has a cold core and warmer rims. Other imagery lies near its own ceiling.
    level = warmest - median < 15 and median > 210
    return bool(side_km >= _SHIELD_KM and latitude < 35 and warmest < 255 and level)


def _latitude(box: GeoBox) -> float:
    """Of the box's middle, north or south. Off the disk it is that of a pole."""
    row, column = box.height // 2, box.width // 2
    middle = positions(cut(box, slice(row, row + 1), slice(column, column + 1)))[1].item()
    return 90 if math.isnan(middle) else abs(middle)


def _scale_cause(values: np.ndarray) -> str:
    low, median, high = np.percentile(values, [1, 50, 99])
    if low > -110 and high < 70 and (low < 0 or np.any(values % 1)):
        return "in degrees Celsius, or radiances. Correct the units, or convert them to kelvin"
    if low >= 0 and high <= 255 and median > 150:
        return (
            "stored with an offset, as MERGIR's bytes are (kelvin less 75), or raw counts. "
            "Convert them to kelvin"
        )
    if low > 240 and high < 420:
        return "too high by an offset, such as 75 K added twice. Correct the offset"
    return "raw counts, radiances or packed values. Calibrate or unpack them to kelvin"


def _refusal(values: np.ndarray, cause: str, extent: str = "") -> str:
    low, high = np.percentile(values, [0.1, 99.9])
    return (
        f"The imagery cannot be the infrared window: its values run from {low:.4g} to {high:.4g}"
        f"{extent}. They are probably {cause}."
    )
