"""A prediction as a Dataset of dask arrays, which reads imagery only when its values are used."""

import copy
import logging
import threading
import uuid
from dataclasses import replace
from itertools import pairwise
from operator import getitem

import dask.array
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from rainmap.core.errors import RainmapError
from rainmap.core.windows import DAY, Windows
from rainmap.core.workers import core_count
from rainmap.inference.mapper import WRONG_KIND, Job, Mapper
from rainmap.inference.prediction import Prediction
from rainmap.maps.bands import BANDS
from rainmap.maps.dataset import SERIES, Maps, maps_dataset, series_of
from rainmap.maps.records import NO_IMAGERY, WindowRecord
from rainmap.maps.staging import Staged, WindowMap
from rainmap.maps.writer import Outcome

logger = logging.getLogger(__name__)

_MAPPER = "rainmap-mapper-"


class _Chunks:
    """The one object in the graph that every chunk needs. In this process, it keeps the report."""

    def __init__(self, mapper: Mapper, prediction: Prediction | None = None) -> None:
        self.mapper, self.prediction = mapper, prediction
        self.unreadable = sorted(prediction.imagery.unreadable) if prediction else []
        self.arrays: dict[str, dask.array.Array] = {}
        self._outcome, self._lock = Outcome(), threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Mapper]]:
        return _Chunks, (self.mapper,)

    def __deepcopy__(self, memo: object) -> "_Chunks":
        return self

    def compute(self, windows: Windows, job: Job | None) -> dict[str, np.ndarray]:
        shape = (len(windows), *self.mapper.grid.shape)
        arrays = {name: np.full(shape, np.nan, np.float32) for name in self.mapper.model.outputs}
        starts = windows.starts.to_pydatetime().tolist()
        records = [WindowRecord(start=start, problem=NO_IMAGERY) for start in starts]
        for window in self.mapper.maps(job) if job else ():
            records[index := starts.index(window.record.start)] = window.record
            for name, values in window.rasters.items():
                np.copyto(arrays[name][index], values, where=values != BANDS[name].nodata)
            self._report(window)
        if job and all(record.problem in (WRONG_KIND, NO_IMAGERY) for record in records):
            raise RainmapError(str(window.cause))
        return arrays | series_of(records)

    def _report(self, window: WindowMap) -> None:
        with self._lock:
            for message in sorted(window.unreadable.difference(self.unreadable)):
                logger.warning("Going on without %s", message)
                self.unreadable.append(message)
            outcome = self._outcome
            outcome.add(Staged(window.record, "new", frozenset(self.unreadable), window.cause))
            if self.prediction and len(outcome.records) == len(self.prediction.windows):
                raise self.prediction.nothing_mapped(outcome)


def lazy_maps(prediction: Prediction) -> xr.Dataset:
    # The caller may go on training the model before these maps are used.
    mapper = replace(prediction.mapper, model=copy.deepcopy(prediction.mapper.model))
    prediction = replace(prediction, mapper=mapper)
    windows = Windows.touching(prediction.windows.period, prediction.windows.length)
    parts, token = _chunks_of(windows, prediction), uuid.uuid4().hex
    shared, mapping = _MAPPER + token, f"predict-{token}"
    chunks = _Chunks(mapper, prediction)
    threads = -(-core_count() // len(parts))
    tasks = {}
    for index, part in enumerate(parts):
        first, last = prediction.windows.starts.searchsorted([part.starts[0], part.ends[-1]])
        job = prediction.job(prediction.windows[first:last], threads) if first < last else None
        tasks[mapping, index] = Task((mapping, index), _Chunks.compute, TaskRef(shared), part, job)
    layers: dict = {shared: {shared: DataNode(shared, chunks)}, mapping: tasks}

    def array(name: str, dtype: type, shape: tuple[int, ...]) -> dask.array.Array:
        own = f"{name}-{token}"
        keys: list = [(own, index, *[0] * len(shape)) for index in range(len(parts))]
        layer = {key: Task(key, getitem, TaskRef((mapping, key[1])), name) for key in keys}
        needs = {shared: set(), mapping: {shared}, own: {mapping}}
        graph = HighLevelGraph(layers | {own: layer}, needs)
        sizes = (tuple(map(len, parts)), *((size,) for size in shape))
        return dask.array.Array(graph, own, sizes, meta=np.empty((0,) * len(sizes), dtype))

    variables = {
        name: array(name, np.float32, mapper.grid.shape.yx) for name in mapper.model.outputs
    }
    chunks.arrays = dict(variables)
    variables |= {name: array(name, kind, ()) for name, (kind, _) in SERIES.items()}
    dataset = maps_dataset(prediction.run, windows, variables)
    return dataset.assign_attrs(windows_reused=0, unreadable=chunks.unreadable)


def prediction_of(maps: Maps) -> Prediction | None:
    """The prediction that these maps are, if all that was done to them was to pick a period."""
    arrays = {
        name: variable.data
        for name, band in BANDS.items()
        if (variable := maps.dataset.variables.get(band.name)) is not None and variable.chunks
    }
    layers = arrays["mask"].dask.layers if "mask" in arrays else {}
    shared = next((name for name in layers if name.startswith(_MAPPER)), None)
    chunks = layers[shared][shared].value if shared else None
    if not chunks or not chunks.prediction or chunks.prediction.run != maps.run:
        return None
    prediction = chunks.prediction
    every = Windows.touching(prediction.windows.period, prediction.windows.length)
    first, last = every.starts.get_indexer(maps.windows.starts[[0, -1]])
    # dask names an array for how it was made, so equal names mean equal values.
    picked = {name: chunks.arrays[name][first : last + 1].name for name in maps.outputs}
    if min(first, last) < 0 or picked != {name: array.name for name, array in arrays.items()}:
        return None
    windows = prediction.windows[maps.period.holds(prediction.windows.starts)]
    return replace(prediction, windows=windows) if len(windows) else None


def _chunks_of(windows: Windows, prediction: Prediction) -> list[Windows]:
    """Counted from midnight, and a power of two long, so that days are made of whole chunks."""
    share = max(len(windows) // (2 * core_count()), 1)
    size = 2 ** int(np.log2(min(share, prediction.windows_per_job)))
    numbers = (windows.starts - windows.starts[0].floor(DAY)) // (size * windows.length)
    edges = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
    return [windows[first:last] for first, last in pairwise(edges)]
