"""Imagery in an xarray object or a Zarr store, sliced and fingerprinted by image as files are."""

import datetime as dt
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.core import flatten
from isal import isal_zlib
from odc.geo.geobox import GeoBox

from rainmap.core.errors import UnreadableFileError, read_each, reading
from rainmap.core.grid import locate
from rainmap.core.netcdf import XarrayVariables
from rainmap.imagery.cf import NO_IMAGERY, CfHeader, explained
from rainmap.imagery.source import ScanResult, SensorInfo, nested_readings

IN_MEMORY = "The dataset"  # stands for the path of an xarray object

_PACKING = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?.*")
_REMEDY = "Mend the files behind it, or leave those times out."
_HASH_BYTES = 2**25  # of images read at once
_KEPT_BYTES = 2**27  # of images that one task has fingerprinted, and will want again
_UNREADABLE = 1  # as a fingerprint


def scan_dataset(imagery: xr.Dataset | xr.DataArray, path: str = IN_MEMORY) -> ScanResult:
    """Reads no pixels. A time that is held twice gives two copies, as two files would."""
    if isinstance(imagery, xr.DataArray):
        imagery = imagery.to_dataset(name=imagery.name or "Tb")
    with explained(path):
        if packed := [name for name in imagery.data_vars if _PACKING & set(imagery[name].attrs)]:
            stored = xr.Dataset({name: imagery.variables[name].drop_encoding() for name in packed})
            imagery = imagery.assign(xr.decode_cf(stored, decode_times=False).variables)
        if (header := CfHeader.parse(imagery)) is None:
            if path == IN_MEMORY:
                raise ValueError(NO_IMAGERY)
            return ScanResult(passed_over=[path])
        times = header.times(XarrayVariables(imagery))
    header = replace(header, description=header.describe(times))
    seen: Counter[dt.datetime] = Counter()
    layers: dict[int, dict[dt.datetime, int]] = defaultdict(dict)
    for position, time in sorted(enumerate(times), key=lambda pair: pair[1]):
        layers[seen[time]][time] = position
        seen[time] += 1
    names = [channel.field.name for channel in header.channels.values()]
    pixels = xr.Dataset({name: imagery.variables[name] for name in names}, attrs=imagery.attrs)
    return ScanResult(
        [DatasetImages(path, header, pixels, positions) for positions in layers.values()],
        unreadable=[str(note) for note in np.ravel(imagery.attrs.get("unreadable", ()))],
    )


def scan_zarr(path: str) -> ScanResult:
    """A CF store, on this machine or at any URL that fsspec can open."""
    name = _CREDENTIALS.sub("", path) if "://" in path else path  # it goes into shared records
    open_store = partial(xr.open_zarr, path, chunks=None, decode_times=False)
    try:
        try:
            store = open_store(consolidated=True)  # the only way where folders cannot be listed
        except (KeyError, ValueError):
            store = open_store(consolidated=False)
    except Exception as error:  # each kind of store has its own classes
        cause = str(error).replace(path, name)
        raise UnreadableFileError(
            name, f"cannot be opened as a Zarr store ({cause}). Check the address."
        ) from error
    return scan_dataset(store, name)


@dataclass(eq=False)
class DatasetImages:
    """An `ImageFile` whose fingerprints are checksums of its pixels, for want of a date."""

    path: str
    header: CfHeader
    pixels: xr.Dataset  # the channels' variables, without coordinates
    positions: dict[dt.datetime, int]  # along its time axis, in order of time
    area: GeoBox | None = None  # what the fingerprints cover, if not everything
    room: int = 0  # bytes of fingerprinted images that it may yet keep, to save a second reading
    _checksums: dict[tuple[dt.datetime, str], int] = field(default_factory=dict, init=False)
    _kept: dict[tuple[dt.datetime, str], np.ndarray] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.times: Sequence[dt.datetime] = list(self.positions)

    @property
    def series(self) -> Hashable:
        return self.header.description

    def describe(self) -> SensorInfo:
        return self.header.description

    def only(self, times: Iterable[dt.datetime], area: GeoBox | None) -> "DatasetImages":
        positions = {time: self.positions[time] for time in sorted(times)}
        if area and locate(area, self.header.description.grid) is None:
            area = None  # it lies on another grid, so would hold none of these pixels
        return replace(self, positions=positions, area=area or self.area, room=_KEPT_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only its own images travel, or the tasks that make them."""
        pixels = self.pixels
        if dimension := next(iter(self.header.channels.values())).field.time:
            pixels = pixels.isel({dimension: _as_index(list(self.positions.values()))})
        pixels = xr.Dataset({name: _culled(v) for name, v in pixels.variables.items()})
        positions = {time: position for position, time in enumerate(self.positions)}
        pixels.attrs = self.pixels.attrs
        return DatasetImages, (self.path, self.header, pixels, positions, self.area, self.room)

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        if channel not in self.header.channels:
            return 0
        if (time, channel) not in self._checksums:
            self._hash(self._stored_with(time, channel), channel)
        return self._checksums[time, channel]

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        kept = [self._kept.get((time, channel)) for time in times for channel in channels]
        if all(image is not None for image in kept) and (part := _within(box, self._hashed)):
            images = np.stack([image[part] for image in kept if image is not None])
            return images.reshape(len(times), len(channels), *box.shape)
        with reading(self.path, _REMEDY), explained(self.path):
            positions = [self.positions[time] for time in times]
            return self.header.read(XarrayVariables(self.pixels), positions, channels, box)

    @property
    def _hashed(self) -> GeoBox:
        return self.area or self.header.description.grid

    def _stored_with(self, time: dt.datetime, channel: str) -> list[dt.datetime]:
        """It and the next images: as many as make a chunk, or as are worth a call to dask."""
        stored = self.header.channels[channel].field
        variable = self.pixels.variables[stored.name]
        chunk = variable.encoding.get("preferred_chunks", {}).get(stored.time, 1)
        if variable.chunks and stored.time:
            chunk = variable.chunksizes[stored.time][0]
        most = max(_HASH_BYTES // (4 * self._hashed.width * self._hashed.height), 1)
        count = min(len(self.times) if self.room else chunk, most)
        first = bisect_left(self.times, time)
        return [t for t in self.times[first : first + count] if (t, channel) not in self._checksums]

    def _hash(self, times: list[dt.datetime], channel: str) -> None:
        area = self._hashed
        place = isal_zlib.crc32(
            repr((self.header.description.grid.affine[:6], area.shape)).encode()
        )
        with nested_readings() as nested:
            images = list(read_each(partial(self.read, channels=[channel], box=area), times))  # type: ignore[arg-type]
        has_notes = any(one.unreadable or one.disputed for one in nested)  # which `read` must give
        for time, image in zip(times, images, strict=True):
            if isinstance(image, UnreadableFileError):
                self._checksums[time, channel] = _UNREADABLE
                continue
            self._checksums[time, channel] = (place >> 2 | 1) << 32 | isal_zlib.crc32(image.data)
            if image.nbytes <= self.room and not has_notes:
                self._kept[time, channel] = image[0]
                self.room -= image.nbytes


def _within(box: GeoBox, area: GeoBox) -> tuple[slice, slice] | None:
    part = locate(box, area)
    sides = zip(part or (), area.shape, strict=False)
    return part if all(side.start >= 0 and side.stop <= size for side, size in sides) else None


def _as_index(positions: list[int]) -> slice | list[int]:
    """A slice where it can be, since that leaves dask's chunks as they are."""
    first, stop = positions[0], positions[-1] + 1
    return slice(first, stop) if positions == list(range(first, stop)) else positions


def _culled(variable: xr.Variable) -> xr.Variable:
    """Without the tasks for other images. Chunks in memory may hold those too, so are cut now."""
    if not dask.is_dask_collection(variable):
        return variable
    array = variable.data
    graph = dict(array.dask.cull(set(flatten(array.__dask_keys__()))))
    held = (getattr(node, "value", node) for node in graph.values())
    if sum(one.nbytes for one in held if isinstance(one, np.ndarray)) > array.nbytes:
        return variable.compute(scheduler="synchronous")
    return variable.copy(data=type(array)(graph, array.name, array.chunks, dtype=array.dtype))
