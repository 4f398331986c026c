"""HDF5 under threads: the library's lock, and compression done outside it."""

import threading
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import deflate
import h5py
import netCDF4
import numpy as np
import xarray as xr
from h5py._objects import phil
from isal import isal_zlib
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK, NetCDF4DataStore

Corner = tuple[int, ...]

_DEFLATED = (h5py.h5z.FILTER_DEFLATE,)
_SHUFFLED = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE)


class _LibraryLock(threading.local):
    """xarray's own lock, since callers use xarray on other threads, but made re-entrant.

    It also holds h5py's. That library calls HDF5 on whichever thread frees one of its objects,
    and its older versions do not take their own lock to read or write a raw chunk.
    """

    depth = 0

    def __enter__(self) -> None:
        if not self.depth:
            NETCDF4_PYTHON_LOCK.acquire()
        self.depth += 1
        phil.__enter__()

    def __exit__(self, *error: object) -> None:
        phil.__exit__(*error)
        self.depth -= 1
        if not self.depth:
            NETCDF4_PYTHON_LOCK.release()


# netCDF-C and HDF5 crash when two threads call them at once, even on different files.
# While it is held, xarray may touch only files that were opened with `lock=False`.
HDF5_LOCK = _LibraryLock()


def save_netcdf(
    dataset: xr.Dataset, path: Path, group: str | None = None, encoding: dict | None = None
) -> None:
    """As `to_netcdf`, which is not safe beside other threads: it locks only to write values."""
    with HDF5_LOCK, netCDF4.Dataset(path, "w") as file:
        store = NetCDF4DataStore(file.createGroup(group) if group else file, lock=False)
        dataset.dump_to_store(store, encoding=encoding)


def fetch_block(stored: h5py.h5d.DatasetID, block: tuple[slice, ...]) -> Callable[[], np.ndarray]:
    """Take a block's bytes from the file. Hold the lock for this, but not for calling the result.

    The slices have a start and a stop within the array, and no step.
    """
    layout, dtype = stored.get_create_plist(), stored.dtype
    filters = tuple(layout.get_filter(index)[0] for index in range(layout.get_nfilters()))
    chunks = _raw_chunks(stored, block) if filters in (_DEFLATED, _SHUFFLED) else None
    if chunks is None:
        values = h5py.Dataset(stored)[block]
        return lambda: values
    shape, fill = layout.get_chunk(), np.zeros(1, dtype)
    if not all(chunks.values()):
        layout.get_fill_value(fill)

    def inflated() -> np.ndarray:
        values = np.empty([part.stop - part.start for part in block], dtype)
        for corner, raw in chunks.items():
            inside, target = _overlap(block, corner, shape)
            if not raw:
                values[target] = fill[0]
                continue
            plain = _inflate(raw, int(np.prod(shape)) * dtype.itemsize)
            if filters == _DEFLATED:
                values[target] = plain.view(dtype).reshape(shape)[inside]
            else:
                planes = values.view(np.uint8).reshape(*values.shape, dtype.itemsize)
                for byte, plane in enumerate(plain.reshape(dtype.itemsize, *shape)):
                    planes[..., byte][target] = plane[inside]
        return values

    return inflated


def deflate_chunks(
    values: np.ndarray, shape: tuple[int, ...], fill: float
) -> Iterator[tuple[Corner, bytes]]:
    """Give each chunk as the shuffle and deflate filters would store it."""
    whole = tuple(slice(0, size) for size in values.shape)
    for corner in _corners(whole, shape):
        inside, source = _overlap(whole, corner, shape)
        chunk = np.full(shape, fill, values.dtype)
        chunk[inside] = values[source]
        planes = np.ascontiguousarray(chunk.view(np.uint8).reshape(-1, values.itemsize).T)
        yield corner, isal_zlib.compress(planes.data, 1)


def _raw_chunks(stored: h5py.h5d.DatasetID, block: tuple[slice, ...]) -> dict[Corner, bytes] | None:
    """A chunk that was never written is empty. None if one skipped a filter, which is rare."""
    chunks = dict.fromkeys(_corners(block, stored.get_create_plist().get_chunk()), b"")
    for corner in chunks:
        if stored.get_chunk_info_by_coord(corner).size:
            skipped, chunks[corner] = stored.read_direct_chunk(corner)
            if skipped:
                return None
    return chunks


def _inflate(raw: bytes, size: int) -> np.ndarray:
    try:
        plain = deflate.zlib_decompress(raw, size)
    except deflate.DeflateError as error:
        raise OSError("a compressed chunk is corrupt") from error
    if len(plain) != size:
        raise OSError("a compressed chunk is cut short")
    return np.frombuffer(plain, np.uint8)


def _corners(block: tuple[slice, ...], shape: tuple[int, ...]) -> Iterator[Corner]:
    sides = zip(block, shape, strict=True)
    return product(*(range(part.start // size * size, part.stop, size) for part, size in sides))


def _overlap(
    block: tuple[slice, ...], corner: Corner, shape: tuple[int, ...]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """What a chunk and a block share: where it lies in the chunk, and where in the block."""
    in_chunk, in_block = [], []
    for part, first, size in zip(block, corner, shape, strict=True):
        start, stop = max(part.start, first), min(part.stop, first + size)
        in_chunk.append(slice(start - first, stop - first))
        in_block.append(slice(start - part.start, stop - part.start))
    return tuple(in_chunk), tuple(in_block)
