"""Opening what `train` and `tune` are given, and reading it into a job."""

import logging
from dataclasses import dataclass

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import Paths
from rainmap.core.regions import parse_region
from rainmap.core.text import listed
from rainmap.core.windows import Period, Windows, parse_window
from rainmap.imagery.opening import Imagery, open_imagery
from rainmap.models.devices import resolve_device
from rainmap.models.model import Model
from rainmap.rain.gauges.reader import GaugesLike, read_gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.rain.imerg import open_imerg
from rainmap.rain.tables.reader import TableLike
from rainmap.training import preparation
from rainmap.training.collection import Collector
from rainmap.training.config import TrainingConfig
from rainmap.training.gauge_checks import check_gauges
from rainmap.training.job import Job
from rainmap.training.labels import Labels, gauge_labels, imerg_cells
from rainmap.training.recipe import Task

logger = logging.getLogger(__name__)

# Of each window. A long record has so many windows that one altered copy of each is enough.
_DISTORTIONS, _DISTORTIONS_IN_A_LONG_RECORD, _LONG_RECORD_WINDOWS = 3, 1, 240


@dataclass(frozen=True)
class Inputs:
    imagery: Imagery
    gauges: GaugesLike | None = None
    stations: TableLike | None = None
    imerg: Paths | None = None


def open_job(
    inputs: Inputs, config: TrainingConfig, base: Model | None, device: str, seed: int
) -> Job:
    if inputs.gauges is None and inputs.imerg is None:
        raise UsageError("Training needs labels. Give --gauges, --imerg or both.")
    chosen_device = resolve_device(device)
    period = Period.parse(config.start, config.end)
    region = parse_region(config.region) if config.region else None
    window = parse_window(base.card.needs.window if base else config.window)
    source = open_imagery(inputs.imagery, period)
    gauges = None
    if inputs.gauges is not None:
        gauges = read_gauges(inputs.gauges, inputs.stations, config.gauges, window=window)
    imerg = None if inputs.imerg is None else _one_imerg(inputs.imerg)
    observed = [one for one in (imerg, gauges) if one is not None]

    simulated = gauges is not None and gauges.simulated
    model = preparation.blank_model(config, source, base, seed=seed, simulated=simulated)
    starts = [preparation.labelled_starts(source, one, period, window) for one in observed]
    windows = Windows(starts[0].union(starts[-1]), window)
    labels = []
    if imerg is not None:
        seen = source.description.covered or source.description.grid
        count = config.imerg_labels // len(starts[0])
        labels.append(Labels(imerg, imerg_cells(imerg.grid, seen, region, count, seed)))
    if gauges is not None:
        labels.append(gauge_labels(gauges, source.description, region))

    long = len(windows) > _LONG_RECORD_WINDOWS
    distortions = _DISTORTIONS_IN_A_LONG_RECORD if long else _DISTORTIONS
    distortions *= config.augment and config.arch == "cloud-stats"
    collector = Collector(source, model.network, model.card.needs, distortions, seed)
    threshold_mm = model.card.rain_threshold_mm
    samples, sources = preparation.read_samples(collector, labels, windows, threshold_mm)
    for doubt in check_gauges(samples, *sources[-1]) if gauges is not None else ():
        logger.warning("%s", doubt)

    unreadable = {*source.unreadable, *collector.unreadable}
    unreadable.update(*(one.unreadable for one in observed))
    task = Task(samples, model.card, config, chosen_device, seed, base)
    return Job(task, sources, sorted(unreadable))


def _one_imerg(paths: Paths) -> GriddedRain:
    products = open_imerg(paths)
    if len(products) > 1:
        names = listed(product.name for product in products)
        raise RainmapError(f"The IMERG files mix {names}. Train on one run and version at a time.")
    return products[0]
