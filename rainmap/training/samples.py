"""One pass over the imagery, keeping a row for each labelled window at each place."""

import datetime as dt
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import torch
from odc.geo.geobox import GeoBox
from torch import Tensor
from torch.nn import functional

from rainmap.core.errors import Unreadable
from rainmap.core.grid import cut, enclosing, find_pixels
from rainmap.core.input_spec import InputSpec
from rainmap.core.progress import progress_bar
from rainmap.core.rain import Places, is_rain
from rainmap.core.windows import Windows
from rainmap.core.workers import bounded_map
from rainmap.imagery.archive import Archive
from rainmap.imagery.prepare import Batch, by_grid, prepare
from rainmap.models.devices import torch_threads
from rainmap.models.network import Network
from rainmap.training.labels import Labels

MOST_BYTES_IN_MEMORY = 2**29


class RowStore:
    """Float32 rows of one shape.

    The file is read, not mapped, so that its pages never count against the process.
    """

    def __init__(self, most_bytes: int = MOST_BYTES_IN_MEMORY) -> None:
        self._most_bytes = most_bytes
        self._blocks: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._row: np.ndarray = np.empty(0, np.float32)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def append(self, rows: np.ndarray) -> None:
        self._row = np.empty(rows.shape[1:], np.float32)
        self._count += len(rows)
        self._blocks.append(np.ascontiguousarray(rows, np.float32))
        if self._file is None and self._count * self._row.nbytes > self._most_bytes:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        if self._file is not None:
            self._file.seek(0, 2)
            self._file.writelines(block.data for block in self._blocks)
            self._blocks.clear()

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        if self._file is None:
            if len(self._blocks) > 1:
                self._blocks = [np.concatenate(self._blocks)]
            return self._blocks[0][indices]
        rows = np.empty((len(indices), *self._row.shape), np.float32)
        for index, row in zip(indices.tolist(), rows, strict=True):
            self._file.seek(index * self._row.nbytes)
            self._file.readinto(row.data)  # type: ignore[attr-defined]
        return rows


@dataclass(frozen=True, eq=False)
class Samples:
    """Sets of rows, such as the validation set, are arrays of indices into this."""

    places: Places
    window: pd.Timedelta
    place: np.ndarray  # an index into `places`
    start: np.ndarray  # datetime64
    mm: np.ndarray  # NaN at daily gauges, which know only the day's total
    rain: np.ndarray  # 1, 0 or NaN
    kelvin: np.ndarray  # (row, time): the 10.8 µm images at the place's own pixel
    examples: RowStore  # (row, version, ...): version 0 is as observed, the others are distorted

    def windows(self, rows: np.ndarray) -> Windows:
        """The distinct windows of some rows."""
        return Windows(pd.DatetimeIndex(np.unique(self.start[rows])), self.window)

    def by_place(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each place that has some of the rows, with its own in their given order."""
        rows = rows[np.argsort(self.place[rows], kind="stable")]
        places, firsts = np.unique(self.place[rows], return_index=True)
        return zip(places.tolist(), np.split(rows, firsts[1:]), strict=False)

    def observed(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.examples[rows][:, 0])


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Some rows, as the fitting loop takes them: examples, then 1 for rain or 0 for none."""

    samples: Samples
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.rows[which.numpy()]
        return self.samples.observed(rows), torch.from_numpy(self.samples.rain[rows])


_MOST_BIAS_K = 2.0
_MOST_NOISE_K = 0.7


def distorted(kelvin: Tensor, count: int, generator: np.random.Generator) -> Iterator[Tensor]:
    """Give up to three copies of (batch, time, channel, y, x), each altered in another way."""
    kinds = [_blurred, _sharpened, _interpolated]
    for index in generator.permutation(len(kinds))[:count]:
        yield kinds[index](kelvin, generator)


def turned(patches: Tensor) -> Tensor:
    """Square patches in one of their eight orientations, so that no wind direction is learned."""
    upside_down, mirrored, transposed = (torch.rand(3) < 0.5).tolist()
    patches = patches.flip([axis for axis, flip in ((-2, upside_down), (-1, mirrored)) if flip])
    return patches.transpose(-2, -1) if transposed else patches


def blur(kelvin: Tensor, sigma_pixels: float) -> Tensor:
    """A Gaussian blur of the last two axes, out to two pixels."""
    weights = np.exp(-(np.arange(-2, 3) ** 2) / (2 * sigma_pixels**2))
    weights /= weights.sum()
    images = functional.pad(kelvin.flatten(0, -3), (2, 2, 2, 2), mode="replicate")
    for axis in (-2, -1):
        shifted = [images.narrow(axis, shift, kelvin.shape[axis]) for shift in range(5)]
        images = shifted[0] * weights[0]
        for weight, neighbours in zip(weights[1:], shifted[1:], strict=True):
            images.add_(neighbours, alpha=weight)
    return images.view(kelvin.shape)


def _blurred(kelvin: Tensor, generator: np.random.Generator) -> Tensor:
    return blur(kelvin, generator.uniform(0.5, 1.1)) + _bias(generator)


def _sharpened(kelvin: Tensor, generator: np.random.Generator) -> Tensor:
    detail = (kelvin - blur(kelvin, 1.0)) * generator.uniform(0.4, 1.2)
    noise = torch.from_numpy(generator.standard_normal(kelvin.shape, np.float32))
    return kelvin + detail + noise * generator.uniform(0, _MOST_NOISE_K) + _bias(generator)


def _interpolated(kelvin: Tensor, generator: np.random.Generator) -> Tensor:
    """As if one image, or two that are not neighbours, had been missing."""
    inner = generator.permutation(np.arange(1, kelvin.shape[1] - 1))[:2]
    altered = kelvin.clone()
    for index in inner if np.ptp(inner) > 1 else inner[:1]:
        altered[:, index] = (kelvin[:, index - 1] + kelvin[:, index + 1]) / 2
    return altered


def _bias(generator: np.random.Generator) -> float:
    return generator.uniform(-_MOST_BIAS_K, _MOST_BIAS_K)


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
    source: Archive
    network: Network
    needs: InputSpec
    distortions: int = 0  # altered copies to keep of each row
    seed: int = 0
    unreadable: Unreadable = field(default_factory=Unreadable)
    screened: dict[dt.datetime, str] = field(default_factory=dict)
    wrong_kinds: set[str] = field(default_factory=set)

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
        with torch_threads(1):
            jobs = self._jobs(labels, places, windows)
            for rows in chain.from_iterable(
                bounded_map(lambda job: self._read(places, *job), jobs)
            ):
                examples.append(rows.examples)
                parts.append(rows[:-1])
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
        for gaps in prepared.gaps:
            self.screened.update(gaps.screened)
            if gaps.wrong_kind:
                self.wrong_kinds.add(gaps.wrong_kind)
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
            self.network.features(version, tile.pixel_km, *pixels)[0] for version in versions
        ]
        centre = tile.kelvin[0, :, 0][:, rows + tile.margin.before, columns + tile.margin.before]
        return centre.T, torch.stack(examples, 1).numpy()
