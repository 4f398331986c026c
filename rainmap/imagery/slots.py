"""The interval at which images come, and the slot that each belongs to."""

import datetime as dt
import logging
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.text import format_time, option
from rainmap.core.windows import DAY, MINUTE, format_duration
from rainmap.imagery.source import ImageFile

logger = logging.getLogger(__name__)

Copy = tuple[ImageFile, dt.datetime]  # a file, and its own time for the image

STEADY_IMAGES = 6  # so many in a row show an interval
_LONGEST_MINUTES = 60  # a shower can come and go between images that are further apart
_MIDNIGHT = dt.datetime(2000, 1, 1)
_RAPID_SCAN = dt.timedelta(minutes=5)


def usual_interval(times: np.ndarray, given: str) -> pd.Timedelta:
    """The step that explains sorted, distinct times with the fewest strays and short gaps.

    A stray counts as two gaps, so a finer step wins once a third of its extra slots are filled.
    Steps are taken to five minutes, since scans may start a minute or two late.
    """
    minutes = times.astype(int)
    steps = np.round(np.diff(minutes) / 5).astype(int) * 5
    if not steps.any():
        raise RainmapError(f"{given} holds one image. A map needs every image of its window.")
    minutes, steps = minutes[np.r_[True, steps > 0]], steps[steps > 0]
    short = steps[steps <= max(_LONGEST_MINUTES, np.median(steps))]

    def misfit(step: int) -> int:
        crowded = np.count_nonzero(np.diff((minutes + 1) // step) == 0)
        strays = max(2 * crowded, np.count_nonzero(short % step))
        return int(strays + np.maximum(short // step - 1, 0).sum())

    step = min(np.unique(short).tolist(), key=misfit)
    interval = step * MINUTE
    if step > _LONGEST_MINUTES or DAY % interval:
        raise RainmapError(
            f"The images in {given} are usually {format_duration(interval)} apart. "
            "rainmap needs one at least every hour, at a step that divides a day."
        )
    _warn_of_another_interval(minutes, steps, step)
    return interval


def _warn_of_another_interval(minutes: np.ndarray, steps: np.ndarray, usual: int) -> None:
    edges = np.flatnonzero(np.diff(steps, prepend=0, append=0))
    firsts, lasts = edges[:-1], edges[1:]
    odd = (steps[firsts] != usual) & (steps[firsts] <= _LONGEST_MINUTES)
    lengths = np.where(odd, lasts - firsts + 1, 0)
    if lengths[longest := lengths.argmax()] >= STEADY_IMAGES:
        first, last = minutes[[firsts[longest], lasts[longest]]].astype("M8[m]").tolist()
        logger.warning(
            "The images are taken to come every %s, but from %s to %s they come every %s. "
            "To use that interval, give that period alone with %s and %s.",
            format_duration(usual * MINUTE),
            format_time(first),
            format_time(last),
            format_duration(int(steps[firsts[longest]]) * MINUTE),
            option("start"),
            option("end"),
        )


def by_slot(
    files: Iterable[ImageFile], interval: dt.timedelta, *, exact: bool
) -> dict[dt.datetime, list[Copy]]:
    """Key each image on the start of the interval that it falls in.

    With an `exact` interval, images well into one are rapid scans between the regular slots.
    """
    copies: dict[dt.datetime, list[Copy]] = {}
    # A clock may be a minute early. The end of a SEVIRI scan, two minutes early, is not that.
    early = dt.timedelta(minutes=1 if interval > _RAPID_SCAN else 0)
    origin = _MIDNIGHT - early
    for file in files:
        for time in file.times:
            late = (time - origin) % interval - early
            if not (exact and late and not late % _RAPID_SCAN):
                copies.setdefault(time - late, []).append((file, time))
    _drop_strays(copies)
    return copies


def _drop_strays(copies: dict[dt.datetime, list[Copy]]) -> None:
    """Where a slot has images of several times, keep those at the usual point in the slot."""
    crowded = [
        slot for slot, some in copies.items() if len(some) > 1 and len({t for _, t in some}) > 1
    ]
    if not crowded:
        return
    delays = Counter(
        delay for slot, some in copies.items() for delay in {t - slot for _, t in some}
    )
    usual = min(delays, key=lambda delay: (-delays[delay], abs(delay)))
    for slot in crowded:
        _, regular = min((abs(time - slot - usual), time) for _, time in copies[slot])
        copies[slot] = [(file, time) for file, time in copies[slot] if time == regular]
