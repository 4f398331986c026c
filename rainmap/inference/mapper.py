"""What a worker does with some windows: read them, run the model, and resample."""

import copy
import datetime as dt
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from odc.geo.geobox import GeoBox

from rainmap.core.grid import cut, enclosing, nominal_pixel_km, split
from rainmap.core.rain import NODATA
from rainmap.core.regions import Region
from rainmap.core.windows import Windows
from rainmap.core.workers import Workers
from rainmap.imagery import screening
from rainmap.imagery.archive import Archive
from rainmap.imagery.opening import why_no_pixels
from rainmap.imagery.prepare import Batch, Gaps, by_grid, prepare, window_inputs
from rainmap.imagery.samples import JUMP, REASONS
from rainmap.inference.resampling import Resampler, find_resampler, whole_blocks
from rainmap.maps.bands import BANDS
from rainmap.maps.records import WindowRecord
from rainmap.maps.staging import Stage, Staged, WindowMap
from rainmap.maps.store import Block, Rasters
from rainmap.models.devices import resolve_device, run_in_batches, torch_threads
from rainmap.models.model import Model

UNREADABLE = "its files are unreadable"
SCREENED = "its images are corrupt"
WRONG_KIND = "its images are not of the infrared window"
OUTSIDE = "its images hold nothing over the region"
TOO_FEW_IMAGES = "too many images are missing"
NO_MARGIN = "the imagery does not cover all of the region and the model's margin around it"
MISSING_PIXELS = "pixels or scan lines are missing"
CORRUPT_PIXELS = "pixels or scan lines are corrupt"

_READ_BYTES = 2**27
_SAME_MAP = 1e-3  # the most by which a map differs when it is made again, on any device


@dataclass(frozen=True)
class Job:
    """A few windows, with just the imagery that they need."""

    imagery: Archive
    windows: Windows
    threads: int = 1  # above 1 where there are too few jobs to fill the cores
    fingerprints: Mapping[dt.datetime, str] = field(default_factory=dict)  # those that are known


@dataclass(eq=False)
class Mapper:
    """All that is the same for every job. A worker process is sent it once."""

    model: Model
    device: str
    region: Region
    grid: GeoBox
    tile: int  # the longest side, in pixels
    redo: bool = False

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: tuple[Model, torch.device] | None = None
        self._resamplers: dict[GeoBox, Resampler | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Mapper, (self.model, self.device, self.region, self.grid, self.tile, self.redo)

    def __call__(self, job: Job, stage: Stage) -> Iterator[Staged]:
        """Stage the windows whose maps in the folder are out of date."""
        fingerprints, due, unscreened = {}, [], {}
        for start in job.windows.starts.to_pydatetime():
            fingerprints[start] = job.fingerprints.get(start) or self.fingerprint(
                job.imagery, start
            )
            old = None if self.redo else stage.earlier(start)
            if not old or not has_inputs(old, fingerprints[start], job.imagery):
                due.append(start)
            elif old.screening < screening.VERSION:
                unscreened[start] = old
            else:
                yield Staged(old, "reused")
        # A map from before screening stands if its images pass, which takes no run of the model.
        for start, gaps in self._gaps(job, unscreened):
            if gaps and not (gaps.screened or _no_longer_filled(unscreened[start], gaps)):
                passed = unscreened[start].model_copy(update={"screening": screening.VERSION})
                yield Staged(passed, "reused")
            else:
                due.append(start)
        some = Job(job.imagery, _among(job.windows, due), job.threads, fingerprints)
        yield from map(stage.add, self.maps(some, stage.check_running))

    def fingerprint(self, imagery: Archive, start: dt.datetime) -> str:
        needs = self.model.card.needs
        slots = window_inputs(start, needs.window, imagery.interval.to_pytimedelta())
        return imagery.fingerprint(slots, needs.channels)

    def maps(
        self,
        job: Job,
        check_running: Callable[[], None] = lambda: None,
        trust: Collection[dt.datetime] = (),
    ) -> Iterator[WindowMap]:
        """Give a map for each window, in order. Images in `trust` are not screened."""
        for grid, windows in by_grid(job.imagery, job.windows, max(len(job.windows), 1)):
            starts = windows.starts.to_pydatetime()
            if (resampler := self.resampler(grid)) is None:
                yield from (WindowMap(WindowRecord(start=at, problem=OUTSIDE)) for at in starts)
                continue
            shape = (len(windows), *resampler.needed.shape)
            rasters = {name: BANDS[name].empty(shape) for name in self.model.outputs}
            gaps = []
            for strip, batch in self._read(job.imagery, windows, resampler, trust):
                parts = {name: values[:, strip[0], strip[1]] for name, values in rasters.items()}
                self._predict(batch, resampler.needed[strip], parts, job.threads, check_running)
                gaps.append(batch.gaps)
            for index, start in enumerate(starts):
                own = {name: values[index] for name, values in rasters.items()}
                joined = _join_gaps([strip[index] for strip in gaps])
                yield self._window_map(job, start, own, joined, resampler)

    def resampler(self, sensor_grid: GeoBox) -> Resampler | None:
        with self._lock:
            if sensor_grid not in self._resamplers:
                if len(self._resamplers) >= 2:  # they are large, and grids seldom come back
                    del self._resamplers[next(iter(self._resamplers))]
                margin = self.model.margin(nominal_pixel_km(sensor_grid)).before
                self._resamplers[sensor_grid] = find_resampler(
                    sensor_grid, self.grid, self.region, self.model.network.stride, margin
                )
            return self._resamplers[sensor_grid]

    def on_device(self) -> tuple[Model, torch.device]:
        """One copy of the model for each worker process, shared by its threads."""
        with self._lock:
            if self._loaded is None:
                device = resolve_device(self.device)
                self._loaded = copy.deepcopy(self.model).to(device).eval(), device
            return self._loaded

    def _read(
        self,
        imagery: Archive,
        windows: Windows,
        resampler: Resampler,
        trust: Collection[dt.datetime] = (),
    ) -> Iterator[tuple[Block, Batch]]:
        """In bands of rows, which is how files are laid out, trimmed to the pixels needed."""
        needs, (height, width) = self.model.card.needs, resampler.needed.shape
        margin = self.model.margin(imagery.description.pixel_km)
        row_bytes = 4 * images_per_window(self.model, imagery) * len(windows) * width
        stride = self.model.network.stride
        for rows in _split(height, _READ_BYTES // row_bytes, stride):
            if (band := resampler.needed[rows]).any():
                down, across = rows.start + np.flatnonzero(band.any(1)), np.flatnonzero(band.any(0))
                tall, wide = (whole_blocks(part, stride) for part in enclosing(down, across))
                box = cut(resampler.box, tall, wide)
                batch = prepare(imagery, windows, box, needs, margin, trust=trust)
                if stride > 1:  # a pixel may see all that its block sees
                    blocks = batch.valid.reshape(
                        len(windows), -1, stride, box.width // stride, stride
                    )
                    blocks &= blocks.all(axis=(2, 4), keepdims=True)
                yield (tall, wide), batch

    def _gaps(
        self, job: Job, starts: Collection[dt.datetime]
    ) -> Iterator[tuple[dt.datetime, Gaps | None]]:
        for grid, windows in by_grid(job.imagery, _among(job.windows, starts), len(job.windows)):
            resampler = self.resampler(grid)
            strips = self._read(job.imagery, windows, resampler) if resampler else ()
            gaps = [batch.gaps for _, batch in strips]
            for index, start in enumerate(windows.starts.to_pydatetime()):
                yield start, _join_gaps([strip[index] for strip in gaps]) if gaps else None

    def _predict(
        self,
        batch: Batch,
        needed: np.ndarray,
        rasters: Rasters,
        threads: int,
        check_running: Callable[[], None],
    ) -> None:
        """Fill `rasters`. Tiles are of one shape, so that a batch can span tiles and windows."""
        model, device = self.on_device()
        down, across = (_split(size, self.tile, model.network.stride) for size in needed.shape)
        height, width = (max(part.stop - part.start for part in side) for side in (down, across))
        wanted = batch.valid & needed
        tiles = [
            (window, rows, columns)
            for window, rows, columns in product(range(len(wanted)), down, across)
            if wanted[window, rows, columns].any()
        ]

        def with_margin(window: int, rows: slice, columns: slice) -> np.ndarray:
            """A tile that is a block short takes one more from the north or west."""
            top, left = max(rows.stop - height, 0), max(columns.stop - width, 0)
            tall, wide = height + batch.margin.total, width + batch.margin.total
            return batch.kelvin[window, ..., top : top + tall, left : left + wide]

        def run(some: list[tuple[int, slice, slice]]) -> None:
            inputs = [with_margin(*tile) for tile in some]
            working_bytes = inputs[0].size * model.network.bytes_per_value
            compute = partial(model, pixel_km=batch.pixel_km)
            with torch_threads(1):  # the workers supply the parallelism
                answers = run_in_batches(compute, inputs, device, working_bytes)
                for tile, outputs in zip(some, answers, strict=True):
                    check_running()
                    _place(outputs, tile, (height, width), batch.valid, rasters)

        if threads == 1 or device.type != "cpu" or len(tiles) < 2:
            if tiles:
                run(tiles)
            return
        with Workers(run, threads) as workers:
            list(workers.map([tile] for tile in tiles))

    def _window_map(
        self, job: Job, start: dt.datetime, rasters: Rasters, gaps: Gaps, resampler: Resampler
    ) -> WindowMap:
        mask = resampler.resample(rasters["mask"], NODATA)
        valid_fraction = int(np.count_nonzero(mask != NODATA)) / resampler.region_pixels
        fingerprint = job.fingerprints.get(start)
        if fingerprint and valid_fraction < 1:
            fingerprint = _with_crop(fingerprint, job.imagery)
        record = WindowRecord(
            start=start,
            fingerprint=None if gaps.unreadable else fingerprint,
            sensor=job.imagery.description.sensor,
            images_found=1 - len(gaps.absent) / gaps.images,
            valid_fraction=valid_fraction,
            problem=None if valid_fraction == 1 else _problem(gaps, resampler, valid_fraction),
            interpolated_images=gaps.interpolated if valid_fraction else [],
            repaired_images=gaps.repaired if valid_fraction else [],
            screened_images=gaps.screened,
            screening=screening.VERSION,
        )
        resampled = {
            name: mask if name == "mask" else resampler.resample(values, BANDS[name].nodata)
            for name, values in (rasters.items() if valid_fraction else ())
        }
        cause = (
            None if valid_fraction else gaps.wrong_kind or self._cause(job, start, gaps, resampler)
        )
        discredits = partial(self._was_made_from_screened_images, job, gaps)
        return WindowMap(record, resampled, frozenset(gaps.unreadable), cause, discredits)

    def _cause(self, job: Job, start: dt.datetime, gaps: Gaps, resampler: Resampler) -> str | None:
        if gaps.screened or gaps.unreadable or not gaps.absent:
            return None
        needs, interval = self.model.card.needs, job.imagery.interval.to_pytimedelta()
        slots = window_inputs(start, needs.window, interval)[1:-1]
        return why_no_pixels(job.imagery, slots, needs.channels, resampler.box)

    def _was_made_from_screened_images(
        self, job: Job, gaps: Gaps, old: WindowRecord, rasters: Rasters
    ) -> bool:
        """Files may have been copied or spoilt since, so make the map again from them, and see."""
        suspects = gaps.screened.keys() - old.screened_images.keys()
        if old.screening < screening.VERSION:
            if has_inputs(old, job.fingerprints[old.start], job.imagery):
                return bool(suspects) or _no_longer_filled(old, gaps)
        elif old.images_found == 1:
            # Its own images passed, so only those next door can have shown up a fault since. Any
            # other fault is new, though a dry map may well come out the same in spite of it.
            interval = self.model.card.needs.interval or job.imagery.interval
            ends = old.start, old.start + job.windows.length - interval
            if any(at not in ends and gaps.screened[at] != REASONS[JUMP] for at in suspects):
                return False
        if not suspects:
            return False
        alone = Job(job.imagery, _among(job.windows, [old.start]), job.threads)
        (again,) = self.maps(alone, trust=suspects)
        if not again.rasters:
            return False
        name = self.model.outputs[1] if len(self.model.outputs) > 1 else "mask"
        both = (again.rasters["mask"] != NODATA) & (rasters["mask"] != NODATA)
        values, earlier = again.rasters[name][both], rasters[name][both]
        return bool(both.any()) and np.allclose(values, earlier, rtol=0, atol=_SAME_MAP)


def has_inputs(record: WindowRecord, fingerprint: str, imagery: Archive) -> bool:
    """Whether a window was made from the images that there are now."""
    return record.fingerprint in (fingerprint, _with_crop(fingerprint, imagery))


def images_per_window(model: Model, imagery: Archive) -> int:
    needs = model.card.needs
    return needs.window // (needs.interval or imagery.interval) * len(needs.channels)


def _no_longer_filled(old: WindowRecord, gaps: Gaps) -> bool:
    """From the same files, that means that an image was filled from a corrupt one next door."""
    lost = set(old.interpolated_images).difference(gaps.interpolated)
    return bool(lost) and not gaps.unreadable and len(gaps.absent) < gaps.images


def _with_crop(fingerprint: str, imagery: Archive) -> str:
    """For a window with nodata: the same images may fill it, from files or a larger cube."""
    return f"{fingerprint}-{imagery.crop}" if imagery.crop else fingerprint


def _split(length: int, most: int, stride: int) -> list[slice]:
    parts = split(length // stride, max(most // stride, 1))
    return [slice(part.start * stride, part.stop * stride) for part in parts]


def _among(windows: Windows, starts: Collection[dt.datetime]) -> Windows:
    return windows[np.array([start in starts for start in windows.starts.to_pydatetime()])]


def _place(
    outputs: Rasters,
    tile: tuple[int, slice, slice],
    shape: tuple[int, int],
    observed: np.ndarray,
    rasters: Rasters,
) -> None:
    own = tuple(
        slice(part.start - (first := max(part.stop - size, 0)), part.stop - first)
        for part, size in zip(tile[1:], shape, strict=True)
    )
    valid = observed[tile]
    for values in outputs.values():
        valid = valid & np.isfinite(values[own])  # NaN is under any threshold, so would read as dry
    for name, values in outputs.items():
        np.copyto(rasters[name][tile], values[own], where=valid, casting="unsafe")


def _join_gaps(strips: list[Gaps]) -> Gaps:
    """Give what one read of the whole box would have: an image is absent only if all of it is."""
    absent = set.intersection(*(set(part.absent) for part in strips))
    filled = {slot for part in strips for slot in (*part.interpolated, *part.repaired)}
    return Gaps(
        images=strips[0].images,
        absent=sorted(absent),
        interpolated=sorted(filled & absent),
        repaired=sorted(filled - absent),
        uncovered=any(part.uncovered for part in strips),
        unreadable=sorted({note for part in strips for note in part.unreadable}),
        screened=dict(sorted(pair for part in strips for pair in part.screened.items())),
        wrong_kind=next(filter(None, (part.wrong_kind for part in strips)), None),
    )


def _problem(gaps: Gaps, resampler: Resampler, valid_fraction: float) -> str:
    if not valid_fraction:
        if gaps.wrong_kind:
            return WRONG_KIND
        if gaps.screened:
            return SCREENED
        if gaps.absent and gaps.unreadable:
            return UNREADABLE
        if gaps.absent:
            return OUTSIDE if len(gaps.absent) == gaps.images else TOO_FEW_IMAGES
    if gaps.screened:
        return CORRUPT_PIXELS
    return NO_MARGIN if gaps.uncovered or not resampler.sees_all else MISSING_PIXELS
