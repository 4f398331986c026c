"""One pass over the imagery, keeping what a network needs at each labelled place."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import dask.system
import numpy as np
import torch
from odc.geo.geobox import GeoBox

from rainmap.core.grid import cut, enclosing, find_pixels
from rainmap.core.input_spec import InputSpec
from rainmap.core.progress import progress_bar
from rainmap.core.rain import Places, is_rain
from rainmap.core.windows import Windows
from rainmap.imagery.prepare import Batch, by_grid, prepare
from rainmap.imagery.source import ImageSource
from rainmap.models.devices import torch_threads
from rainmap.models.network import Network
from rainmap.training.distortions import distorted
from rainmap.training.labels import Labels
from rainmap.training.row_store import RowStore
from rainmap.training.samples import Samples

_TILE = 384
_JOB_BYTES = 2**25
_LABELLED_AT_ONCE = 248  # windows


class _Rows(NamedTuple):
    place: np.ndarray
    start: np.ndarray
    mm: np.ndarray
    kelvin: np.ndarray
    examples: np.ndarray


@dataclass
class Collector:
    source: ImageSource
    network: Network
    needs: InputSpec
    distortions: int = 0  # altered copies to keep of each row
    seed: int = 0
    unreadable: set[str] = field(default_factory=set)

    def collect(
        self, labels: Sequence[Labels], windows: Windows, threshold_mm: float
    ) -> Samples | None:
        """Rows come in order of time. None if no labelled window has whole imagery."""
        places = Places(
            *(
                np.concatenate([getattr(one.places, key) for one in labels])
                for key in ("names", "lon", "lat")
            )
        )
        examples, parts = RowStore(), []
        threads = dask.system.CPU_COUNT
        running: deque[Future[list[_Rows]]] = deque()

        def keep_oldest() -> None:
            for rows in running.popleft().result():
                examples.append(rows.examples)
                parts.append(rows[:-1])

        with torch_threads(1), ThreadPoolExecutor(threads) as pool:
            for job in self._jobs(labels, places, windows):
                running.append(pool.submit(self._read, places, *job))
                if len(running) > threads:
                    keep_oldest()
            while running:
                keep_oldest()
        if not parts:
            return None
        place, start, mm, kelvin = map(np.concatenate, zip(*parts, strict=True))
        return Samples(
            places, windows.length, place, start, mm, is_rain(mm, threshold_mm), kelvin, examples
        )

    def _jobs(
        self, labels: Sequence[Labels], places: Places, windows: Windows
    ) -> Iterator[tuple[GeoBox, Windows, np.ndarray, np.ndarray]]:
        rows, columns, inside = find_pixels(self.source.description.grid, places.lon, places.lat)
        side = max(np.ptp(rows[inside]), np.ptp(columns[inside])) + 64 if inside.any() else 1
        window_bytes = 4 * side**2 * (windows.length // self.source.interval)
        per_job = int(np.clip(_JOB_BYTES // window_bytes, 1, 8))
        with progress_bar("Reading windows", len(windows)) as advance:
            for first in range(0, len(windows), _LABELLED_AT_ONCE):
                some = windows[first : first + _LABELLED_AT_ONCE]
                mm, wanted = map(np.hstack, zip(*(one.depths(some) for one in labels), strict=True))
                labelled = some[np.flatnonzero(wanted.any(axis=1))]
                advance(len(some) - len(labelled))
                for grid, run in by_grid(self.source, labelled, per_job):
                    which = some.starts.get_indexer(run.starts)
                    yield grid, run, mm[which], wanted[which]
                    advance(len(run))

    def _read(
        self, places: Places, grid: GeoBox, windows: Windows, mm: np.ndarray, wanted: np.ndarray
    ) -> list[_Rows]:
        rows, columns, inside = find_pixels(grid, places.lon, places.lat)
        used = np.flatnonzero(inside & wanted.any(axis=0))
        if not len(used):
            return []
        block = enclosing(rows[used], columns[used])
        margin = self.network.margin(self.source.description.pixel_km)
        prepared = prepare(self.source, windows, cut(grid, *block), self.needs, margin)
        self.unreadable.update(note for gaps in prepared.gaps for note in gaps.unreadable)
        rows, columns = rows - block[0].start, columns - block[1].start

        found = []
        tile_of = rows[used] // _TILE * grid.width + columns[used] // _TILE
        for window in range(len(windows)):
            one = prepared.take(np.array([window]))
            usable = wanted[window, used] & one.valid[0, rows[used], columns[used]]
            for tile in np.unique(tile_of[usable]):
                here = used[usable & (tile_of == tile)]
                kelvin, examples = self._at(one, rows[here], columns[here])
                start = np.repeat(one.windows.starts.to_numpy(), len(here))
                found.append(
                    _Rows(here, start, mm[window, here].astype(np.float32), kelvin, examples)
                )
        return found

    @torch.no_grad()
    def _at(
        self, window: Batch, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        block = enclosing(rows, columns)
        tile = window.tile(*block)
        rows, columns = rows - block[0].start, columns - block[1].start
        kelvin = torch.from_numpy(np.ascontiguousarray(tile.kelvin))
        minute = int(window.windows.starts[0].timestamp() // 60)
        generator = np.random.default_rng([self.seed, minute % 2**32])  # the same on any thread
        versions = chain([kelvin], distorted(kelvin, self.distortions, generator))
        pixels = torch.from_numpy(rows), torch.from_numpy(columns)
        examples = [
            self.network.examples(version, tile.pixel_km, *pixels)[0] for version in versions
        ]
        centre = tile.kelvin[0, :, 0][:, rows + tile.margin.before, columns + tile.margin.before]
        return centre.T, torch.stack(examples, 1).numpy()
