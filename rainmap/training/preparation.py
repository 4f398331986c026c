"""Checking that imagery, labels and settings go together, and reading the samples."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rainmap import __version__
from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.input_spec import InputSpec
from rainmap.core.provenance import Provenance
from rainmap.core.text import listed
from rainmap.core.windows import MINUTE, Period, Windows, parse_window
from rainmap.imagery.prepare import check_fit, windows_with_imagery
from rainmap.imagery.source import ImageSource
from rainmap.models.architectures import complete_layout
from rainmap.models.cloud_stats import FEWEST_IMAGES
from rainmap.models.model import Model, ModelCard
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.training.collection import Collector
from rainmap.training.config import TrainingConfig
from rainmap.training.labels import Labels
from rainmap.training.samples import Samples

logger = logging.getLogger(__name__)

_PIXEL_TOLERANCE = 0.05  # for networks that count in pixels
# cloud-stats counts in kilometres. At this interval one model serves SEVIRI and MERGIR alike.
_SHARED_PIXEL_KM, _SHARED_INTERVAL = (2.5, 5.0), 30 * MINUTE


def blank_model(
    config: TrainingConfig, source: ImageSource, base: Model | None, *, seed: int, simulated: bool
) -> Model:
    """A model that fits the imagery and is yet to be trained."""
    before = base.card.provenance if base else Provenance()
    simulated = simulated or source.description.simulated or before.simulated
    seen = {"sensor": source.description.sensor, "simulated": simulated}
    started = {"seed": seed, "from": base and base.name, "rainmap_version": __version__}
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
        return Model(card)
    except ValueError as error:
        raise UsageError(f"Cannot build this model: {error}. Change its settings.") from error


def _needs(config: TrainingConfig, source: ImageSource) -> InputSpec:
    pixel_km, interval = source.description.pixel_km, source.interval
    window = parse_window(config.window)
    sizes = pixel_km * (1 - _PIXEL_TOLERANCE), pixel_km * (1 + _PIXEL_TOLERANCE)
    if config.arch == "cloud-stats":
        if _SHARED_PIXEL_KM[0] <= pixel_km <= _SHARED_PIXEL_KM[1]:
            sizes = _SHARED_PIXEL_KM
        divides = not _SHARED_INTERVAL % interval and not window % _SHARED_INTERVAL
        if divides and window // _SHARED_INTERVAL >= FEWEST_IMAGES:
            interval = _SHARED_INTERVAL
    pixelwise = config.arch == "cold-cloud"
    return InputSpec(
        window.to_pytimedelta(),
        config.channels[:1] if pixelwise else config.channels,
        parse_window(config.interval or interval).to_pytimedelta(),
        None if pixelwise else sizes,
        config.interpolate,
    )


def labelled_starts(
    source: ImageSource, rain: Gauges | GriddedRain, period: Period, length: pd.Timedelta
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


def read_samples(
    collector: Collector, labels: Sequence[Labels], windows: Windows, threshold_mm: float
) -> tuple[Samples, list[tuple[Labels, np.ndarray]]]:
    """Also gives each source of labels with its rows. None may be without any."""
    samples = collector.collect(labels, windows, threshold_mm)
    source_of = np.repeat(np.arange(len(labels)), [len(one.places) for one in labels])
    of_rows = source_of[samples.place] if samples else source_of[:0]
    sources = [(one, np.flatnonzero(of_rows == number)) for number, one in enumerate(labels)]
    empty = [one.source.name for one, rows in sources if not len(rows)]
    side = collector.network.margin(collector.source.description.pixel_km).total + 1
    need = f"a complete window of rain, and whole images of the {side} × {side} pixels around it"
    if samples is None or empty:
        unreadable = "".join(f" {note}" for note in sorted(collector.unreadable)[:1])
        raise RainmapError(
            f"No window has a label from {listed(empty)}: no place has {need}. "
            f"Check the inputs with `rainmap info`.{unreadable}"
        )
    gauge_names = {name for one in labels if one.are_gauges for name in one.places.names}
    if unused := sorted(gauge_names - set(samples.places.names[np.unique(samples.place)])):
        logger.warning("Leaving out %s, for want of %s.", listed(unused), need)
    return samples, sources
