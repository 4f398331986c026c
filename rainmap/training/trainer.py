"""From a job to a finished model: fitting, scoring, and recording what it saw."""

import logging
from collections.abc import Mapping

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.evidence import scores_by_place
from rainmap.core.provenance import Provenance, Split, Station, as_spans
from rainmap.core.rain import is_rain
from rainmap.core.scores import AmountSums, Counts
from rainmap.core.text import counted, option
from rainmap.core.windows import DAY, Windows
from rainmap.models.model import Model
from rainmap.training.job import Job
from rainmap.training.labels import GAUGES, GaugeDays, Labels, gauge_days
from rainmap.training.recipes import RECIPES, with_scaled_amounts
from rainmap.training.samples import Samples
from rainmap.training.splits import (
    DAILY,
    START,
    Assessment,
    Folds,
    fine_tuning,
    score_row,
    split_rows,
)

logger = logging.getLogger(__name__)

_ONLY_A_START = {"method": "time", "test_share": 0.0}

Stages = list[tuple[Labels, Folds]]  # each source of labels, with its rows split


def train_model(job: Job, stages: Stages) -> Model:
    """Fit on each source of labels in turn, starting each time from the last model."""
    model, held_out = job.base, np.full(len(job.samples.mm), np.nan)
    for labels, folds in stages:
        model, held_out = _train_on(job.starting_from(model), folds, labels, job.base)
    if model is None:
        raise RainmapError(
            "No window has a label: daily gauges cannot tell when in the day it rained. Add "
            f"{option('imerg')} or {fine_tuning()}, and they will calibrate its amounts."
        )
    if model is job.base:
        model = job.new_model()
    labels, rows = job.sources[-1]
    if not labels.are_gauges:
        return model
    if labels.day_starts:
        model, held_out = _calibrated_on_daily_gauges(job, model, labels, rows, held_out)
    days = gauge_days(job.samples, _new_to_the_start(job, rows), labels)
    scores = scores_by_place(days.table.assign(predicted=days.shares @ held_out))
    provenance = model.card.provenance.model_copy(update={"amount_scores": scores})
    return model.with_card(provenance=provenance)


def _new_to_the_start(job: Job, rows: np.ndarray) -> np.ndarray:
    """Readings that the starting model was fitted to are not held out, whatever is done now."""
    samples, before = job.samples, job.card.provenance
    known = np.unique(samples.place[rows])
    known = known[before.trained_at(samples.places[known])]
    seen = before.seen.overlaps(Windows(pd.DatetimeIndex(samples.start[rows]), samples.window))
    return rows[~(seen & np.isin(samples.place[rows], known))]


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


def _train_on(
    job: Job, split: Folds, labels: Labels, start: Model | None
) -> tuple[Model, np.ndarray]:
    """Also gives the held-out amount of each sample, or NaN."""
    recipe = RECIPES[job.architecture.recipe]
    assessment = Assessment(job, start)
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
    model = model.with_card(
        provenance=_provenance_of(job, labels, sets),
        scores=assessment.rows(),
        settings=model.card.settings | {"held_out": split.method},
    )
    return model, assessment.amounts


def _typical_fold(samples: Samples, split: Folds) -> np.ndarray:
    """The fold with the middle amount of rain, which leaves some on both sides if any does."""
    by_rain = sorted(split.folds, key=lambda fold: samples.rain[fold].sum())
    rainy = [fold for fold in by_rain if samples.rain[fold].any()]
    return rainy[(len(rainy) - 1) // 2] if len(rainy) > 1 else by_rain[0]


def _calibrated_on_daily_gauges(
    job: Job, model: Model, gauges: Labels, rows: np.ndarray, held_out: np.ndarray
) -> tuple[Model, np.ndarray]:
    """`rows` are those of every gauge. Times and stations held out for a test stay out.

    `held_out` comes back as the calibrated model would have it, with the daily gauges' samples.
    """
    samples, provenance = job.samples, model.card.provenance
    test = provenance.named(gauges.places.names).test
    usable = [
        own[~test.overlaps(samples.windows(own), samples.places.names[place])]
        for place, own in samples.by_place(rows)
    ]
    rows = np.sort(np.concatenate(usable))
    is_daily = np.array([name in gauges.day_starts for name in samples.places.names])
    days = gauge_days(samples, rows[is_daily[samples.place[rows]]], gauges)
    problem = None
    if not {"probability", "amount"} <= set(model.outputs):
        problem = f"they calibrate the amounts of cloud-stats, and this is {model.card.arch}"
    elif days.table.empty:
        problem = "no day has both a reading and imagery for all of its windows"
    if problem and not model.card.scores:
        raise RainmapError(f"The daily gauges cannot be used: {problem}. Nothing was trained.")
    if problem:
        logger.warning("Leaving out the daily gauges: %s.", problem)
        return model, held_out

    logger.info(
        "Daily gauges caught %s mm on %s, where the uncalibrated model gave %s mm.",
        f"{days.table['observed'].sum():,.0f}",
        counted(len(days.table), "station-day"),
        f"{_day_totals(job, model, days).sum():,.0f}",
    )
    labelled = rows[~np.isnan(samples.mm[rows])]

    def scaled(some: GaugeDays, windows: np.ndarray) -> Model:
        observed = np.r_[some.table["observed"], samples.mm[windows]]
        shares = np.r_[some.shares.sum(axis=0)[some.rows], np.ones(len(windows))]
        return with_scaled_amounts(job, model, np.r_[some.rows, windows], observed, shares)

    calibrated = scaled(days, labelled)
    if len(labelled) and (before := job.predict(model, labelled)["amount"].sum()):
        held_out = held_out * (job.predict(calibrated, labelled)["amount"].sum() / before)
    # Whole dates are held out, since one storm wets many gauges.
    fold = pd.factorize(days.table["start"].dt.floor(DAY), sort=True)[0] % job.config.split.folds
    for number in np.unique(fold) if fold.any() else ():
        own = days.only(fold == number).rows
        others = labelled[~np.isin(samples.start[labelled], samples.start[own])]
        held_out[own] = job.predict(scaled(days.only(fold != number), others), own)["amount"]

    totals = {model.card.arch: days.shares @ held_out}
    if job.base:
        totals[START] = _day_totals(job, job.base, days)
    observed = days.table["observed"].to_numpy()
    seen = bool(job.card.provenance.seen.overlaps(samples.windows(days.rows)).any())
    scores = [
        score_row(
            DAILY,
            name,
            Counts.of(is_rain(mm), is_rain(observed)),
            AmountSums.of(mm, observed),
            seen_before=seen,
        )
        for name, mm in totals.items()
        if fold.any()
    ]
    calibrated = calibrated.with_card(
        provenance=_with_calibration(provenance, samples, np.sort(np.r_[days.rows, labelled])),
        scores=[*model.card.scores, *scores],
        settings={"held_out": "whole days"} | model.card.settings,
    )
    return calibrated, held_out


def _day_totals(job: Job, model: Model, days: GaugeDays) -> np.ndarray:
    return days.shares[:, days.rows] @ job.predict(model, days.rows)["amount"]


_DAYS_TO_VOUCH_FOR_A_MONTH = 10


def _provenance_of(job: Job, labels: Labels, sets: Mapping[str, np.ndarray]) -> Provenance:
    """`sets` has the training, validation and test rows. What the first model saw is included."""
    samples, before = job.samples, job.card.provenance
    by_station = labels.are_gauges and job.config.split.method != "time"
    splits = {name: _split(samples, rows, by_station=by_station) for name, rows in sets.items()}
    splits["training"] = splits["training"].joined(before.seen)
    # New amounts replace the old, and with them all that gauges showed of those.
    provenance = before.model_copy(update=splits | {"gauge_amount_months": [], "amount_scores": []})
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
