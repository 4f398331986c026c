"""From a job to a finished model: fitting, scoring, and recording what it saw."""

import logging
from collections.abc import Mapping

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.provenance import Provenance, Split, Station, as_spans
from rainmap.core.text import counted, option
from rainmap.models.model import Model
from rainmap.training.job import Job
from rainmap.training.labels import GAUGES, Labels, gauge_days
from rainmap.training.recipes import RECIPES, with_scaled_amounts
from rainmap.training.samples import Samples
from rainmap.training.splits import Assessment, Folds, fine_tuning, split_rows

logger = logging.getLogger(__name__)

_ONLY_A_START = {"method": "time", "test_share": 0.0}

Stages = list[tuple[Labels, Folds]]  # each source of labels, with its rows split


def train_model(job: Job, stages: Stages) -> Model:
    """Fit on each source of labels in turn, starting each time from the last model."""
    model = job.base
    for labels, folds in stages:
        model = _train_on(job.starting_from(model), folds, labels)
    if model is None:
        raise RainmapError(
            "No window has a label: daily gauges cannot tell when in the day it rained. Add "
            f"{option('imerg')} or {fine_tuning()}, and they will calibrate its amounts."
        )
    if model is job.base:
        model = job.new_model()
    labels, rows = job.sources[-1]
    return _calibrated_on_daily_gauges(job, model, labels, rows) if labels.day_starts else model


def plan_stages(job: Job) -> Stages:
    """Times that test the finished model are kept from the earlier fits too."""
    samples, split = job.samples, job.config.split
    stages: Stages = []
    tested = samples.start[:0]
    for labels, rows in reversed(job.sources):
        rows = rows[~np.isnan(samples.rain[rows]) & ~np.isin(samples.start[rows], tested)]
        if not len(rows):
            continue
        own = split.model_copy(update=_ONLY_A_START) if stages else split
        folds = split_rows(samples, rows, own, job.seed)
        is_first = labels is job.sources[0][0] and not job.base
        if is_first or job.architecture.recipe == "rule":  # which keeps nothing of its start
            _check_both_kinds(samples.rain[folds.pool])
        stages.insert(0, (labels, folds))
        if split.method != "stations":  # which are tested at every time
            tested = np.unique(samples.start[stages[-1][1].test])
    return stages


def _check_both_kinds(rain: np.ndarray) -> None:
    if rain.min() == rain.max():
        raise RainmapError(
            f"All {counted(len(rain), 'labelled window')} are {'rainy' if rain[0] else 'dry'}, and "
            "a model must see both kinds. Train on a longer period, or check the units of the rain."
        )


def _train_on(job: Job, split: Folds, labels: Labels) -> Model:
    recipe = RECIPES[job.architecture.recipe]
    assessment = Assessment(job)
    if job.config.split.cross_validate and len(split.folds) > 1:
        for fold in split.folds:
            others = split.without(fold)
            assessment.add("cross-validation", recipe(job, others, None), others, fold)
        training, validation = split.pool, split.pool[:0]
        model = recipe(job, training, None)
    else:
        validation = _typical_fold(job.samples, split)
        training = split.without(validation)
        model = recipe(job, training, validation)
        assessment.add("validation", model, training, validation)
    if len(split.test):
        assessment.add("test", model, training, split.test)

    sets = {"training": training, "validation": validation, "test": split.test}
    return model.with_card(
        provenance=_provenance_of(job, labels, sets),
        scores=assessment.rows(),
        settings=model.card.settings | {"held_out": split.method},
    )


def _typical_fold(samples: Samples, split: Folds) -> np.ndarray:
    """The fold with the middle amount of rain, which leaves some on both sides if any does."""
    by_rain = sorted(split.folds, key=lambda fold: samples.rain[fold].sum())
    rainy = [fold for fold in by_rain if samples.rain[fold].any()]
    return rainy[(len(rainy) - 1) // 2] if len(rainy) > 1 else by_rain[0]


def _calibrated_on_daily_gauges(job: Job, model: Model, gauges: Labels, rows: np.ndarray) -> Model:
    """`rows` are those of every gauge. Times and stations held out for a test stay out."""
    samples, provenance = job.samples, model.card.provenance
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

    mapped = job.predict(model, days.rows)["amount"].sum()
    logger.info(
        "Daily gauges caught %s mm on %s, where the uncalibrated model gave %s mm.",
        f"{days.readings.sum():,.0f}",
        counted(len(days.readings), "station-day"),
        f"{mapped:,.0f}",
    )
    labelled = rows[~np.isnan(samples.mm[rows])]
    used = np.r_[days.rows, labelled]
    model = with_scaled_amounts(job, model, used, np.r_[days.readings, samples.mm[labelled]])
    return model.with_card(provenance=_with_calibration(provenance, samples, np.sort(used)))


_DAYS_TO_VOUCH_FOR_A_MONTH = 10


def _provenance_of(job: Job, labels: Labels, sets: Mapping[str, np.ndarray]) -> Provenance:
    """`sets` has the training, validation and test rows. What the first model saw is included."""
    samples, before = job.samples, job.card.provenance
    by_station = labels.are_gauges and job.config.split.method != "time"
    splits = {name: _split(samples, rows, by_station=by_station) for name, rows in sets.items()}
    splits["training"] = splits["training"].joined(before.seen)
    # New amounts replace the old, and with them the months for which gauges vouched.
    provenance = before.model_copy(update=splits | {"gauge_amount_months": []})
    if not labels.are_gauges:
        return _with_source(provenance, labels.source.name)
    provenance = _with_gauges(provenance, samples, np.r_[sets["training"], sets["validation"]])
    if "amount" not in job.new_model().outputs:
        return provenance
    months = _months(samples, sets["training"])
    return provenance.model_copy(update={"gauge_amount_months": months})


def _with_calibration(provenance: Provenance, samples: Samples, rows: np.ndarray) -> Provenance:
    """Add the rows of gauges that set the amounts."""
    changes = {
        "training": provenance.training.joined(_split(samples, rows, by_station=True)),
        "gauge_amount_months": _months(samples, rows),
    }
    return _with_gauges(provenance.model_copy(update=changes), samples, rows)


def _with_source(provenance: Provenance, name: str) -> Provenance:
    sources = list(dict.fromkeys([*provenance.label_sources, name]))
    return provenance.model_copy(update={"label_sources": sources})


def _with_gauges(provenance: Provenance, samples: Samples, rows: np.ndarray) -> Provenance:
    places = samples.places[np.unique(samples.place[rows])]
    new = [
        Station(name=str(name), lat=lat, lon=lon)
        for name, lat, lon in zip(places.names, places.lat, places.lon, strict=True)
    ]
    stations = list(dict.fromkeys([*provenance.stations, *new]))
    return _with_source(provenance.model_copy(update={"stations": stations}), GAUGES)


def _months(samples: Samples, rows: np.ndarray) -> list[int]:
    days = pd.DatetimeIndex(np.unique(samples.start[rows].astype("M8[D]"))).month.value_counts()
    return sorted(days.index[days >= _DAYS_TO_VOUCH_FOR_A_MONTH].tolist())


def _split(samples: Samples, rows: np.ndarray, *, by_station: bool) -> Split:
    if not by_station:
        return Split.of(samples.windows(rows))
    return Split(
        by_station={
            str(samples.places.names[place]): as_spans(samples.windows(own))
            for place, own in samples.by_place(rows)
        }
    )
