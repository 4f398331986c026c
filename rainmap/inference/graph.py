"""The dask graph for a few windows: a read, a task for each tile, and a gathering."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from dask.task_spec import Task

from rainmap.core.grid import cut, enclosing, split, tiles
from rainmap.core.windows import Windows
from rainmap.imagery.prepare import Batch, Gaps, prepare
from rainmap.imagery.source import ImageSource
from rainmap.inference.placement import Resampler
from rainmap.inference.sizes import Sizes
from rainmap.inference.worker import Rasters, TileMapper
from rainmap.maps.bands import BANDS
from rainmap.maps.store import Block


@dataclass(frozen=True)
class Graph:
    tasks: dict[str, Task]
    result: str  # the key of the task that gives a `Mapped`


@dataclass(frozen=True, eq=False)
class Mapped:
    """Windows mapped on the sensor's own pixels."""

    rasters: Rasters
    gaps: list[Gaps]


def build_graph(
    source: ImageSource, windows: Windows, placement: Resampler, mapper: TileMapper, sizes: Sizes
) -> Graph:
    """Tiles share a read, because a compressed file inflates whole for any part of it."""
    job, needs = uuid.uuid4().hex, mapper.model.card.needs
    margin = mapper.model.margin(source.description.pixel_km)
    tasks: dict[str, Task] = {}

    def add(kind: str, *call: object) -> Task:
        key = f"{kind}-{job}-{len(tasks)}"
        tasks[key] = Task(key, *call)  # type: ignore[arg-type]
        return tasks[key]

    gaps, pieces, places = [], [], []
    for strip in _strips(placement.needed, sizes.pixels_per_read):
        box = cut(placement.box, *strip)
        read = add("read", prepare, source, windows, box, needs, margin)
        gaps.append(add("gaps", attrgetter("gaps"), read.ref()).ref())
        for part in tiles(box.shape.yx, sizes.tile):
            if placement.needed[strip][part].any():
                # Cutting is a task of its own, so that a cluster moves a tile and not the strip.
                piece = add("cut", Batch.tile, read.ref(), *part)
                pieces.append(add("map", mapper, piece.ref()).ref())
                places.append((strip[0].start + part[0].start, strip[1].start + part[1].start))
    joined = add("gaps", _join_gaps, *gaps)
    result = add("gather", _gather, placement.needed.shape, places, joined.ref(), *pieces)
    return Graph(tasks, str(result.key))


def _strips(needed: np.ndarray, most_pixels: int) -> Iterator[Block]:
    """Bands of rows, which is how files are laid out, trimmed to the pixels that are needed."""
    height, width = needed.shape
    for rows in split(height, max(most_pixels // width, 1)):
        if (band := needed[rows]).any():
            yield enclosing(rows.start + np.flatnonzero(band.any(1)), np.flatnonzero(band.any(0)))


def _join_gaps(*strips: list[Gaps]) -> list[Gaps]:
    """Give what one read of the whole box would have: an image is absent only if all of it is."""

    def join(parts: tuple[Gaps, ...]) -> Gaps:
        absent = set.intersection(*(set(part.absent) for part in parts))
        filled = {slot for part in parts for slot in (*part.interpolated, *part.repaired)}
        return Gaps(
            images=parts[0].images,
            absent=sorted(absent),
            interpolated=sorted(filled & absent),
            repaired=sorted(filled - absent),
            uncovered=any(part.uncovered for part in parts),
            unreadable=sorted({note for part in parts for note in part.unreadable}),
        )

    return [join(parts) for parts in zip(*strips, strict=True)]


def _gather(
    shape: tuple[int, int], corners: list[tuple[int, int]], gaps: list[Gaps], *pieces: Rasters
) -> Mapped:
    rasters = {name: BANDS[name].empty((len(gaps), *shape)) for name in pieces[0]}
    for (top, left), piece in zip(corners, pieces, strict=True):
        for name, values in piece.items():
            _, height, width = values.shape
            rasters[name][:, top : top + height, left : left + width] = values
    return Mapped(rasters, gaps)
