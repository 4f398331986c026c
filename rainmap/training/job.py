"""A training job: imagery, labels and settings, checked against one another and read once."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from rainmap import __version__
from rainmap.core.errors import RainmapError, Unreadable, UsageError
from rainmap.core.files import Paths
from rainmap.core.input_spec import InputSpec
from rainmap.core.provenance import Provenance
from rainmap.core.rain import Places, is_rain
from rainmap.core.regions import parse_region
from rainmap.core.text import listed, option
from rainmap.core.windows import DAY, HOUR, Period, Windows, parse_window
from rainmap.imagery import screening
from rainmap.imagery.archive import Archive
from rainmap.imagery.opening import Imagery, open_imagery
from rainmap.imagery.prepare import check_fit, windows_with_imagery
from rainmap.models.architectures import Architecture, complete_layout, find_architecture
from rainmap.models.devices import resolve_device
from rainmap.models.fitting import seeded
from rainmap.models.model import Model, ModelCard
from rainmap.rain.checks import FlagsLike, check_gauges
from rainmap.rain.gauges.form import GaugeForm, form_option
from rainmap.rain.gauges.reader import read_gauges
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.rain.imerg import open_imerg
from rainmap.rain.tables.reader import TableLike
from rainmap.training.config import TrainingConfig
from rainmap.training.labels import (
    COLD_K,
    Labels,
    day_shares,
    gauge_labels,
    imerg_cells,
    wrong_clocks,
)
from rainmap.training.samples import Collector, Samples

logger = logging.getLogger(__name__)

_BATCH_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class Job:
    """The inputs, read once, and everything else that a fit needs but its rows."""

    samples: Samples
    sources: list[tuple[Labels, np.ndarray]]  # IMERG, then gauges, each with its rows
    unreadable: Unreadable
    card: ModelCard
    config: TrainingConfig
    device: torch.device
    seed: int
    base: Model | None = None  # the model to start from

    @property
    def architecture(self) -> Architecture:
        return find_architecture(self.card.arch)

    def starting_from(self, base: Model | None) -> "Job":
        if base is self.base or base is None:
            return self
        card = base.card.model_copy(update={"settings": self.card.settings, "scores": []})
        return replace(self, card=card, base=base)

    def new_model(self) -> Model:
        model = Model(self.card)
        if self.base:
            model.load_state_dict(self.base.state_dict())
        return model

    @torch.no_grad()
    def predict(self, model: Model, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The model's outputs for some rows: what its maps hold at those pixels."""
        size = max(_BATCH_BYTES // self.samples.observed(rows[:1]).nbytes, 1)
        model.to(self.device).eval()
        parts = [
            model.interpret(model.network.head(self.samples.observed(some).to(self.device)))
            for some in np.split(rows, range(size, len(rows), size))
        ]
        model.cpu()
        return {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}


# Of each window. A long record has so many windows that one altered copy of each is enough.
_DISTORTIONS, _DISTORTIONS_IN_A_LONG_RECORD, _LONG_RECORD_WINDOWS = 3, 1, 240


def open_job(
    imagery: Imagery,
    config: TrainingConfig,
    *,
    gauges: Paths | pd.DataFrame | None = None,
    stations: TableLike | None = None,
    flags: FlagsLike = None,
    imerg: Paths | None = None,
    base: Model | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Job:
    if gauges is None and imerg is None:
        raise UsageError(
            f"Training needs labels. Give {option('gauges')}, {option('imerg')} or both."
        )
    chosen_device = resolve_device(device)
    period = Period.parse(config.start, config.end)
    region = parse_region(config.region) if config.region else None
    window = parse_window(base.card.needs.window if base else config.window)
    source = open_imagery(imagery, period)
    record = None
    if gauges is not None:
        record = read_gauges(gauges, stations, config.gauges, window=window)
    gridded = None if imerg is None else _one_imerg(imerg)
    observed = [one for one in (gridded, record) if one is not None]

    simulated = record is not None and record.simulated
    model = _blank_model(config, source, base, seed=seed, simulated=simulated)
    starts = [_labelled_starts(source, one, period, window) for one in observed]
    windows = Windows(starts[0].union(starts[-1]), window)
    labels = []
    if gridded is not None:
        seen = source.description.covered or source.description.grid
        count = config.imerg_labels // len(starts[0])
        labels.append(Labels(gridded, imerg_cells(gridded.grid, seen, region, count, seed)))
    if record is not None:
        labels.append(gauge_labels(record, source.description, region))

    distortions = 0
    if config.augment and find_architecture(config.arch).recipe == "statistics":
        long = len(windows) > _LONG_RECORD_WINDOWS
        distortions = _DISTORTIONS_IN_A_LONG_RECORD if long else _DISTORTIONS
    collector = Collector(source, model.network, model.card.needs, distortions, seed)
    threshold_mm = model.card.rain_threshold_mm
    samples, sources = _read_samples(collector, labels, windows, threshold_mm)

    unreadable = Unreadable({*source.unreadable, *collector.unreadable})
    unreadable.update(*(one.unreadable for one in observed))
    job = Job(samples, sources, unreadable, model.card, config, chosen_device, seed, base)
    return job if record is None else _with_checked_gauges(job, record, flags)


_MM_PER_COLD_HOUR = 3.0  # the GOES precipitation index


def _with_checked_gauges(job: Job, record: Gauges, flags: FlagsLike) -> Job:
    """Take the labels from the readings that pass. The satellite is the starting model's rain."""
    samples, (labels, rows) = job.samples, job.sources[-1]
    mapped = np.full(len(samples.mm), np.nan)
    if job.base and "amount" in job.base.outputs:
        judge = job.base.name
        mapped[rows] = job.predict(job.base, rows)["amount"]
    else:
        judge = f"{_MM_PER_COLD_HOUR:g} mm for each hour of cloud under {COLD_K:g} K"
        cold_hours = (samples.kelvin[rows] < COLD_K).mean(axis=1) * (samples.window / HOUR)
        mapped[rows] = cold_hours * _MM_PER_COLD_HOUR

    def satellite(days: Windows, places: Places) -> np.ndarray:
        totals = {}
        for place, own in samples.by_place(rows):
            starts, shares = day_shares(samples, own, days.starts[0] - days.starts[0].floor(DAY))
            totals[samples.places.names[place]] = pd.Series(shares @ mapped, starts)
        return pd.DataFrame(totals).reindex(index=days.starts, columns=places.names).to_numpy()

    checked = check_gauges(record, satellite=satellite, overrules=flags)
    if checked.units_doubt and not GaugeForm.of(job.config.gauges).units:
        raise RainmapError(
            f"{checked.units_doubt} If they truly are in mm, say so with "
            f"{form_option('units', 'mm')}. Nothing was trained."
        )
    clean, mm = checked.clean, samples.mm.copy()
    for place, own in samples.by_place(rows) if checked.left_out.any() else ():
        windows = Windows(pd.DatetimeIndex(samples.start[own]), samples.window)
        mm[own] = clean.depth_at(windows, samples.places[np.array([place])])[:, 0]
    samples = replace(samples, mm=mm, rain=is_rain(mm, job.card.rain_threshold_mm))
    labels = replace(labels, source=clean)
    if checked.warnings:
        checked.warnings[-1] += f" The satellite's rain here is that of {judge}."
    for note in (*checked.notes, *wrong_clocks(samples, labels, rows)):
        logger.warning("%s", note)
    return replace(job, samples=samples, sources=[*job.sources[:-1], (labels, rows)])


def _one_imerg(paths: Paths) -> GriddedRain:
    products = open_imerg(paths)
    if len(products) > 1:
        names = listed(product.name for product in products)
        raise RainmapError(f"The IMERG files mix {names}. Train on one run and version at a time.")
    return products[0]


_PIXEL_TOLERANCE = 0.05  # for networks that count in pixels


def _blank_model(
    config: TrainingConfig, source: Archive, base: Model | None, *, seed: int, simulated: bool
) -> Model:
    """A model that fits the imagery and is yet to be trained."""
    before = base.card.provenance if base else Provenance()
    simulated = simulated or source.description.simulated or before.simulated
    seen = {"sensor": source.description.sensor, "simulated": simulated}
    started = {"seed": seed, "from": base and base.name, "rainmap_version": __version__}
    if package := find_architecture(config.arch).package:
        started["package"] = package  # so that whoever lacks it can be told
    about: dict[str, Any] = {
        "notes": config.notes,
        "provenance": before.model_copy(update=seen),
        "settings": config.recorded() | started,
        "scores": [],
    }
    if base:
        card = base.card.model_copy(update=about)
    else:
        card = ModelCard(
            arch=config.arch,
            layout=complete_layout(config.arch, config.layout),
            needs=_needs(config, source),
            rain_threshold_mm=config.rain_threshold_mm,
            **about,
        )
    check_fit(source, card.needs, base.name if base else config.arch)
    try:
        with seeded(seed):
            model = Model(card)
    except ValueError as error:
        raise UsageError(f"Cannot build this model: {error}. Change its settings.") from error
    model.network.check()
    return model


def _needs(config: TrainingConfig, source: Archive) -> InputSpec:
    pixel_km = source.description.pixel_km
    needs = find_architecture(config.arch).needs(
        InputSpec(
            parse_window(config.window).to_pytimedelta(),
            config.channels,
            source.interval.to_pytimedelta(),
            (pixel_km * (1 - _PIXEL_TOLERANCE), pixel_km * (1 + _PIXEL_TOLERANCE)),
            config.interpolate,
        )
    )
    if config.interval:
        return replace(needs, interval=parse_window(config.interval).to_pytimedelta())
    return needs


def _labelled_starts(
    source: Archive, rain: Gauges | GriddedRain, period: Period, length: pd.Timedelta
) -> pd.DatetimeIndex:
    """The starts of windows that have imagery, within the time that the labels cover."""
    windows = windows_with_imagery(source, period, length)
    covered = rain.period.padded(length).holds(windows.starts)
    if not covered.any():
        imagery = windows.period if len(windows) else period
        raise RainmapError(
            f"The imagery ({imagery}) and {rain.name} ({rain.period}) share no window. "
            "Give both for the same period."
        )
    return windows.starts[covered]


def _read_samples(
    collector: Collector, labels: Sequence[Labels], windows: Windows, threshold_mm: float
) -> tuple[Samples, list[tuple[Labels, np.ndarray]]]:
    """Also gives each source of labels with its rows. None may be without any."""
    samples = collector.collect(labels, windows, threshold_mm)
    if samples is None and collector.wrong_kinds:
        raise RainmapError(min(collector.wrong_kinds))
    if collector.screened:
        logger.warning("Screened: %s", screening.summary(collector.screened))
    source_of = np.repeat(np.arange(len(labels)), [len(one.places) for one in labels])
    of_rows = source_of[samples.place] if samples else source_of[:0]
    sources = [(one, np.flatnonzero(of_rows == number)) for number, one in enumerate(labels)]
    empty = [one.source.name for one, rows in sources if not len(rows)]
    side = collector.network.margin(collector.source.description.pixel_km).total + 1
    need = f"a complete window of rain, and whole images of the {side} × {side} pixels around it"
    if samples is None or empty:
        unreadable = f" {collector.unreadable.summary()}" if collector.unreadable else ""
        raise RainmapError(
            f"No window has a label from {listed(empty)}: no place has {need}. "
            f"Check the inputs with `rainmap info`.{unreadable}"
        )
    gauge_names = {name for one in labels if one.are_gauges for name in one.places.names}
    if unused := sorted(gauge_names - set(samples.places.names[np.unique(samples.place)])):
        logger.warning("Leaving out %s, for want of %s.", listed(unused), need)
    return samples, sources
