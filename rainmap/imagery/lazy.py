"""An archive as a dask-backed Dataset."""

import datetime as dt
import logging
import uuid
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import groupby, islice, product

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.cf import coordinate_attributes, grid_mapping
from rainmap.core.errors import RainmapError
from rainmap.core.grid import centres, cut, locate, split
from rainmap.core.text import format_time, option
from rainmap.core.windows import format_duration
from rainmap.imagery import cf
from rainmap.imagery.archive import Archive
from rainmap.imagery.opening import grid_change
from rainmap.imagery.source import CHANNELS, pass_up

logger = logging.getLogger(__name__)

_WHOLE_PIXELS = 2**21  # a larger image is cut into tiles, so that a part of it is quick to read
_TILE = 1024


def one_grid(source: Archive, slots: Sequence[dt.datetime]) -> GeoBox:
    """The slots' grid, judged by the ends of each month. Two are refused, and never aligned."""
    known: dict[dt.datetime, GeoBox] = {}
    for _, run in groupby(slots, lambda slot: (slot.year, slot.month)):
        month = list(run)
        for order in (month, month[::-1]):
            grids = ((slot, grid) for slot in order if (grid := source.grid(slot)) is not None)
            known.update(islice(grids, 1))
    first = known[min(known)] if known else source.description.grid

    def has_moved(slot: dt.datetime) -> bool:
        grid = source.grid(slot)
        return grid is not None and locate(grid, first) is None

    if moved := [slot for slot, grid in known.items() if locate(grid, first) is None]:
        change = slots[bisect_left(slots, True, hi=slots.index(min(moved)), key=has_moved)]
        time = format_time(change)
        raise RainmapError(
            f"{grid_change(source.description, change)} A Dataset has one grid. Open each side "
            f"alone, with {option('end', time)} and {option('start', time)}, and join the maps, "
            "not the images. Or give the files themselves to `predict`, `train` or `ingest`."
        )
    return source.description.grid if locate(source.description.grid, first) else first


def lazy_dataset(
    source: Archive, slots: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
) -> xr.Dataset:
    """A chunk is an hour of one channel: it splits no MERGIR file, and wastes little."""
    about, axes = source.description, coordinate_attributes(box)
    hours = [list(run) for _, run in groupby(slots, lambda slot: (slot.date(), slot.hour))]
    parts = [(source.only(hour), hour) for hour in hours]
    marks = {"simulated": "true"} if about.simulated else {}
    shared = marks | {
        "standard_name": "toa_brightness_temperature",
        "units": "K",
        "grid_mapping": "crs",
        cf.SENSOR: about.sensor,
        cf.INTERVAL: format_duration(source.interval),
    }
    variables = {
        channel: (
            ("time", *axes),
            _lazy_array(parts, channel, box),
            shared | {"long_name": f"brightness temperature at {CHANNELS[channel]} um"},
        )
        for channel in channels
    }
    coordinates = {
        name: (name, values, attributes)
        for (name, attributes), values in zip(axes.items(), centres(box)[::-1], strict=True)
    }
    time = ("time", pd.DatetimeIndex(slots).as_unit("ns"), {"standard_name": "time", "axis": "T"})
    dataset = xr.Dataset(
        variables,
        {"time": time, **coordinates, "crs": ((), np.int32(0), grid_mapping(box))},
        {"Conventions": "CF-1.8", **marks},
    )
    if source.unreadable:
        dataset.attrs["unreadable"] = sorted(source.unreadable)
    return dataset


def _lazy_array(
    parts: list[tuple[Archive, list[dt.datetime]]], channel: str, box: GeoBox
) -> dask.array.Array:
    longest = _TILE if box.width * box.height > _WHOLE_PIXELS else max(box.shape)
    rows, columns = (split(size, longest) for size in box.shape)
    tiles = {
        (down, across): cut(box, rows[down], columns[across])
        for down, across in product(range(len(rows)), range(len(columns)))
    }
    name = f"{channel}-{uuid.uuid4().hex}"
    graph = {
        (name, hour, *place): (partial(_read, source, slots, channel, tile),)
        for hour, (source, slots) in enumerate(parts)
        for place, tile in tiles.items()
    }
    sides = (tuple(part.stop - part.start for part in side) for side in (rows, columns))
    chunks = (tuple(len(slots) for _, slots in parts), *sides)
    return dask.array.Array(graph, name, chunks, meta=np.empty((0, 0, 0), np.float32))


def _read(source: Archive, slots: list[dt.datetime], channel: str, box: GeoBox) -> np.ndarray:
    reading = source.read(slots, [channel], box)
    if not pass_up(reading):
        for note in sorted({note for notes in reading.unreadable.values() for note in notes}):
            logger.warning("%s Its images are NaN.", note)
        for slot, note in reading.disputed.items():
            logger.warning("%s: %s", format_time(slot), note)
    return reading.kelvin[:, 0]
