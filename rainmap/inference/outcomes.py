"""From a window mapped on the sensor's pixels to its rasters and its record."""

import datetime as dt

import numpy as np

from rainmap.core.rain import NODATA
from rainmap.imagery.prepare import Gaps
from rainmap.imagery.source import ImageSource
from rainmap.inference.placement import Resampler
from rainmap.inference.plan import with_crop
from rainmap.maps.bands import BANDS
from rainmap.maps.records import WindowRecord
from rainmap.maps.writer import WindowMap

UNREADABLE = "its files are unreadable"
OUTSIDE = "its images hold nothing over the region"
TOO_FEW_IMAGES = "too many images are missing"
NO_MARGIN = "the imagery does not cover all of the region and the model's margin around it"
MISSING_PIXELS = "pixels or scan lines are missing"


def window_map(
    start: dt.datetime,
    rasters: dict[str, np.ndarray],
    gaps: Gaps,
    placement: Resampler,
    fingerprint: str,
    source: ImageSource,
) -> WindowMap:
    placed = {name: placement.place(values, BANDS[name].nodata) for name, values in rasters.items()}
    valid_fraction = int(np.count_nonzero(placed["mask"] != NODATA)) / placement.region_pixels
    if valid_fraction < 1:
        fingerprint = with_crop(fingerprint, source)
    record = WindowRecord(
        start=start,
        fingerprint=None if gaps.unreadable else fingerprint,
        sensor=source.description.sensor,
        images_found=1 - len(gaps.absent) / gaps.images,
        valid_fraction=valid_fraction,
        problem=None if valid_fraction == 1 else _problem(gaps, placement, valid_fraction),
        interpolated_images=gaps.interpolated if valid_fraction else [],
        repaired_images=gaps.repaired if valid_fraction else [],
    )
    return WindowMap(record, placed if valid_fraction else {})


def _problem(gaps: Gaps, placement: Resampler, valid_fraction: float) -> str:
    if gaps.absent and not valid_fraction:
        if gaps.unreadable:
            return UNREADABLE
        return OUTSIDE if len(gaps.absent) == gaps.images else TOO_FEW_IMAGES
    unseen = np.count_nonzero(placement.sources >= 0) < placement.region_pixels
    return NO_MARGIN if gaps.uncovered or unseen else MISSING_PIXELS
