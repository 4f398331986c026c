"""Daily gauges cannot label a window, but they can set a model's amounts."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.text import counted
from rainmap.core.windows import DAY, Windows
from rainmap.models.model import Model
from rainmap.training import history
from rainmap.training.amounts import with_scaled_amounts
from rainmap.training.labels import Labels, day_of
from rainmap.training.recipe import Task, with_card
from rainmap.training.samples import Samples

logger = logging.getLogger(__name__)


class GaugeDays(NamedTuple):
    rows: np.ndarray
    day_mm: np.ndarray  # for each row, the reading of the day that holds it
    readings: np.ndarray  # each of those once


def calibrated_on_daily_gauges(task: Task, model: Model, gauges: Labels, rows: np.ndarray) -> Model:
    """`rows` are those of every gauge. Times and stations held out for a test stay out."""
    samples, provenance = task.samples, model.card.provenance
    test = provenance.named(gauges.places.names).test
    usable = [
        own[~test.overlaps(samples.windows(own), samples.places.names[place])]
        for place, own in samples.by_place(rows)
    ]
    rows = np.sort(np.concatenate(usable))
    days = gauge_days(samples, rows, gauges)
    problem = None
    if not {"probability", "amount"} <= set(model.outputs):
        problem = f"they calibrate the amounts of cloud-stats, and this is {model.card.arch}"
    elif not len(days.readings):
        problem = "no day has both a reading and imagery for all of its windows"
    if problem and not model.card.scores:
        raise RainmapError(f"The daily gauges cannot be used: {problem}. Nothing was trained.")
    if problem:
        logger.warning("Leaving out the daily gauges: %s.", problem)
        return model

    mapped = task.predict(model, days.rows)["amount"].sum()
    logger.info(
        "Daily gauges caught %s mm on %s, where the uncalibrated model gave %s mm.",
        f"{days.readings.sum():,.0f}",
        counted(len(days.readings), "station-day"),
        f"{mapped:,.0f}",
    )
    labelled = rows[~np.isnan(samples.mm[rows])]
    used = np.r_[days.rows, labelled]
    model = with_scaled_amounts(task, model, used, np.r_[days.readings, samples.mm[labelled]])
    return with_card(model, provenance=history.with_calibration(provenance, samples, np.sort(used)))


def gauge_days(samples: Samples, rows: np.ndarray, gauges: Labels) -> GaugeDays:
    """The readings of daily gauges, on days that have imagery for every window."""
    found = [GaugeDays(rows[:0], np.empty(0), np.empty(0))]
    for place, own in samples.by_place(rows):
        station = samples.places[np.array([place])]
        if (hour := gauges.day_starts.get(station.names[0])) is None:
            continue
        starts = pd.DatetimeIndex(samples.start[own])
        day, dates = pd.factorize(day_of(starts, hour, samples.window))
        mm, day_before = (
            gauges.source.depth_at(Windows(dates + hour - back * DAY, DAY), station)[:, 0]
            for back in (0, 1)
        )
        # After a gap only dry readings are trusted, and keeping those alone would dry the model.
        whole = ~np.isnan(mm + day_before) & (np.bincount(day) == DAY // samples.window)
        kept = whole[day]
        found.append(GaugeDays(own[kept], mm[day[kept]], mm[whole]))
    return GaugeDays(*map(np.concatenate, zip(*found, strict=True)))
