"""Reading many like NetCDF files quickly, from any number of threads.

xarray takes 15 ms to open a file, under the HDF5 lock. So it opens only the first of each kind,
to parse a header. The others are known by a signature, and h5py fetches their bytes.
"""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import h5py
import netCDF4
import numpy as np
import xarray as xr
from h5py import h5a, h5d, h5f, h5g, h5o, h5p, h5s, h5t, h5z

from rainmap.core.cf import CfGrid, decode_times, is_time_units, times_of
from rainmap.core.hdf5 import HDF5_LOCK, fetch_block

Parsed = TypeVar("Parsed")
Slices = tuple[slice, ...]

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")

_MOST_HEADERS = 64
_LONGEST_STEP = 3  # up to this, the images in between are fetched too, since they may share a chunk
_MEANINGFUL = re.compile(
    rb"units|(standard|long)_name|_FillValue|missing_value|scale_factor|add_offset|_Unsigned"
    rb"|valid_\w+|\w*wavelength|grid_mapping|coordinates|DimensionNames"
    rb"|simulated|rainmap_\w+"
)
_FILLS = ("_FillValue", "missing_value")
_SIGNS = {"true": "u", "false": "i"}  # by `_Unsigned`
_BUILT_IN_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}


class Variables(Protocol):
    """What differs between files that have one header."""

    def read(self, name: str, block: Slices) -> np.ndarray:
        """Unpacked values, with NaN for fills. They may be the caller's own: do not change them."""

    def times(self, name: str) -> np.ndarray: ...

    def text(self, name: str | None, attribute: str) -> str:
        """An attribute of a variable, or of the whole file."""


@dataclass(frozen=True)
class GridVariable:
    """A variable on a grid, with at most one other dimension that is longer than 1."""

    name: str
    dims: tuple[Hashable, ...]
    grid: CfGrid
    time: Hashable | None  # that dimension

    @classmethod
    def of(cls, dataset: xr.Dataset, name: str, time_dims: Collection[Hashable]) -> Self:
        variable, grid = dataset.variables[name], CfGrid.of(dataset, name)
        others = [dim for dim in variable.dims if dim not in (grid.x, grid.y)]
        timed = [dim for dim in others if dim in time_dims]
        time = max(timed, key=lambda dim: variable.sizes[dim], default=None)
        if any(variable.sizes[dim] > 1 for dim in others if dim != time):
            raise ValueError(f"{name} has more dimensions than time, y and x; keep one band")
        return cls(name, variable.dims, grid, time)

    def read(
        self, variables: Variables, positions: Sequence[int], rows: slice, columns: slice
    ) -> np.ndarray:
        """Give a new array of float32, as (position in time, row, column) of the north-up grid."""
        order = [self.dims.index(d) for d in (self.time, self.grid.y, self.grid.x) if d is not None]

        def fetch_run(run: slice, rows: slice, columns: slice) -> np.ndarray:
            parts = {self.time: run, self.grid.y: rows, self.grid.x: columns}
            block = variables.read(self.name, tuple(parts.get(d, slice(0, 1)) for d in self.dims))
            block = np.moveaxis(block, order, range(-len(order), 0))
            return block.reshape(-1, *block.shape[-2:])

        def fetch(rows: slice, columns: slice) -> np.ndarray:
            blocks = [fetch_run(run, rows, columns) for run in _runs(positions)]
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

        return self.grid.layout.read(fetch, rows, columns, (len(positions),))


def _runs(positions: Sequence[int]) -> Iterator[slice]:
    """Evenly spaced positions as one slice each, which every format reads faster than a list."""
    first = 0
    while first < len(positions):
        last = first
        step = max(positions[first + 1] - positions[first], 1) if first + 1 < len(positions) else 1
        while last + 1 < len(positions) and positions[last + 1] - positions[last] == step:
            last += 1
        yield slice(int(positions[first]), int(positions[last]) + 1, int(step))
        first = last + 1


@dataclass(frozen=True)
class XarrayVariables:
    """Those of a dataset in memory, opened lazily or backed by dask."""

    dataset: xr.Dataset

    def read(self, name: str, block: Slices) -> np.ndarray:
        return self.dataset.variables[name][block].compute(scheduler="synchronous").to_numpy()

    def times(self, name: str) -> np.ndarray:
        return times_of(self.dataset[name])

    def text(self, name: str | None, attribute: str) -> str:
        return str((self.dataset[name] if name else self.dataset).attrs[attribute])


@dataclass(frozen=True)
class _Packing:
    """How xarray would unpack a variable, step for step, so that the values are the same."""

    dtype: np.dtype
    encoding: Mapping[Any, Any]

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        """It may overwrite `stored`."""
        encoding = self.encoding
        fills = [fill for key in _FILLS for fill in np.ravel(encoding.get(key, ())) if fill == fill]
        if (kind := _SIGNS.get(encoding.get("_Unsigned", ""))) and stored.dtype.kind in "iu":
            meant = stored.dtype.str.replace(stored.dtype.kind, kind)
            stored, fills = stored.view(meant), [fill.astype(meant).item() for fill in fills]
        values = stored.astype(self.dtype, copy=False)
        for fill in fills:
            if (gap := values == fill).any():
                values[gap] = np.nan
        if encoding.get("scale_factor", 1) != 1:
            values *= encoding["scale_factor"]
        if encoding.get("add_offset", 0) != 0:
            values += encoding["add_offset"]
        return values


class _Hdf5Variables:
    """It keeps to h5py's low-level calls, since its objects cost as much as inflating a subset."""

    def __init__(self, path: str, group: bytes | None) -> None:
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_file_locking(False, True)
        file = h5f.open(bytes(Path(path)), h5f.ACC_RDONLY, access)
        self._group = h5g.open(file, group if group and file.links.exists(group) else b"/")
        self._names: list[bytes] = []
        self._group.links.iterate(self._names.append)
        self._stored = {
            name.decode(): stored
            for name in self._names
            if isinstance(stored := h5o.open(self._group, name), h5d.DatasetID)
        }
        self._time_axes: dict[str, dict[str, str]] = {}
        self.packings: dict[str, _Packing] = {}

    def close(self) -> None:
        self._stored.clear()
        del self._group  # the file closes with its last object

    def signature(self, marks: Collection[bytes]) -> Hashable:
        """All that a header may depend on: every name, shape, axis and meaningful attribute."""
        present = tuple(h5a.exists(self._group, mark) for mark in marks)
        parts = [self._names, present, _attributes(self._group, every=False)]
        shapes = [stored.shape for stored in self._stored.values()]
        if any(len(set(shape)) < len(shape) for shape in shapes):  # a square may be transposed
            parts.append([*map(_dimensions, self._stored.values())])
        for (name, stored), shape in zip(self._stored.items(), shapes, strict=True):
            kind = stored.get_type()
            attributes = _attributes(stored, every=not shape)  # a scalar may be a CRS
            parts.append([shape, kind.encode(), attributes])
            if len(shape) > 1:
                continue
            if is_time_units(units := _decoded(attributes.get(b"units", b""))):
                del attributes[b"units"]  # each file may have its own origin
                self._time_axes[name] = {"units": units}
            else:
                parts.append(_whole(stored, shape, kind).tobytes())
        return tuple(map(_frozen, parts))

    def can_read(self, name: str, variable: xr.Variable) -> bool:
        """Not if it stops short of an unlimited dimension, or HDF5 has it under another name."""
        return name in self._stored and self._stored[name].shape == variable.shape

    def needs_plugins(self) -> bool:
        """netCDF comes with filters that h5py lacks."""
        layouts = (stored.get_create_plist() for stored in self._stored.values())
        filters = {one.get_filter(i)[0] for one in layouts for i in range(one.get_nfilters())}
        return not filters <= _BUILT_IN_FILTERS

    def read(self, name: str, block: Slices) -> np.ndarray:
        if max(part.step or 1 for part in block) > _LONGEST_STEP:
            axis = int(np.argmax([part.step or 1 for part in block]))
            each = (slice(at, at + 1) for at in range(*block[axis].indices(block[axis].stop)))
            blocks = ((*block[:axis], part, *block[axis + 1 :]) for part in each)
            return np.concatenate([self.read(name, one) for one in blocks], axis)
        with HDF5_LOCK:
            inflated = fetch_block(self._stored[name], tuple(slice(p.start, p.stop) for p in block))
        steps = tuple(slice(None, None, part.step) for part in block)
        return self.packings[name].unpack(inflated()[steps])

    def times(self, name: str) -> np.ndarray:
        with HDF5_LOCK:
            stated, stored = self._time_axes[name], self._stored[name]
            if h5a.exists(stored, b"calendar"):
                stated["calendar"] = self.text(name, "calendar")
            numbers = _whole(stored, stored.shape, stored.get_type())
        return decode_times(self.packings[name].unpack(numbers.ravel()), stated)

    def text(self, name: str | None, attribute: str) -> str:
        with HDF5_LOCK:
            return _decoded(
                _attribute(self._stored[name] if name else self._group, attribute.encode())
            )


def _frozen(part: object) -> Hashable:
    if isinstance(part, dict):
        return tuple(part.items())
    return tuple(map(_frozen, part)) if isinstance(part, list) else part


def _attributes(owner: Any, *, every: bool) -> dict[bytes, bytes]:
    names: list[bytes] = []
    h5a.iterate(owner, names.append)
    return {name: _attribute(owner, name) for name in names if every or _MEANINGFUL.fullmatch(name)}


def _attribute(owner: Any, name: bytes) -> bytes:
    """Text as it is, and numbers with their type."""
    attribute = h5a.open(owner, name)
    kind = attribute.get_type()
    is_text = isinstance(kind, h5t.TypeStringID)
    if is_text and kind.is_variable_str():
        texts = np.empty(attribute.shape, attribute.dtype)
        attribute.read(texts)
        return b" ".join(texts.flat)
    try:
        value = np.empty((), f"V{attribute.get_storage_size()}")
    except RuntimeError:  # how h5py says that it is empty
        return b""
    attribute.read(value, kind)
    return value.tobytes() if is_text else value.tobytes() + kind.encode()


def _decoded(text: bytes) -> str:
    return text.rstrip(b"\0").decode(errors="replace")


def _whole(stored: h5d.DatasetID, shape: tuple[int, ...], kind: h5t.TypeID) -> np.ndarray:
    if (dtype := kind.dtype).hasobject:
        return np.array(repr(h5py.Dataset(stored)[()]))
    values = np.empty(shape, dtype)
    stored.read(h5s.ALL, h5s.ALL, values, kind)
    return values


def _dimensions(stored: h5d.DatasetID) -> Hashable:
    if h5a.exists(stored, b"_Netcdf4Coordinates"):
        return _attribute(stored, b"_Netcdf4Coordinates")
    return tuple(scale.name for dim in h5py.Dataset(stored).dims for scale in dim.values())


class NetcdfReader(Generic[Parsed]):
    """Opens files, and parses each header once.

    `parse` may look at the variables' names, shapes, axes and usual attributes, and at whether
    the file has the attributes in `marks`. It must leave times to `Variables`. A `group`
    is read in place of the root if it is present.
    """

    def __init__(
        self,
        parse: Callable[[xr.Dataset], Parsed],
        *,
        marks: Collection[str] = (),
        group: str | None = None,
    ) -> None:
        self._parse, self._group = parse, group
        self._marks = [mark.encode() for mark in marks]
        self._known: dict[Hashable, tuple[Parsed, dict[str, _Packing]]] = {}

    @contextmanager
    def open(self, path: str) -> Iterator[tuple[Parsed, Variables]]:
        with ExitStack() as stack:
            with HDF5_LOCK:
                found = self._open_hdf5(path, stack)
            if found is None:
                dataset = stack.enter_context(open_dataset(path, self._group))
                found = self._parse(dataset), XarrayVariables(dataset)
            yield found

    def _open_hdf5(self, path: str, stack: ExitStack) -> tuple[Parsed, Variables] | None:
        """None for classic NetCDF, an odd file, or a damaged one, which netCDF explains better."""
        signature = None
        with suppress(OSError, RuntimeError, KeyError, TypeError, ValueError):
            file = _Hdf5Variables(path, self._group.encode() if self._group else None)
            stack.callback(_close, file)
            signature = None if file.needs_plugins() else file.signature(self._marks)
        if signature is None:
            return None
        if signature not in self._known:
            with open_dataset(path, self._group) as dataset:
                variables = {str(name): one for name, one in dataset.variables.items()}
                if not all(file.can_read(*named) for named in variables.items()):
                    return None
                packings = {name: _Packing(v.dtype, v.encoding) for name, v in variables.items()}
                if len(self._known) >= _MOST_HEADERS:
                    del self._known[next(iter(self._known))]
                self._known[signature] = self._parse(dataset), packings
        header, file.packings = self._known[signature]
        return header, file


def _close(file: _Hdf5Variables) -> None:
    with HDF5_LOCK:
        file.close()


@contextmanager
def open_dataset(path: str, group: str | None = None) -> Iterator[xr.Dataset]:
    """Open a file under the lock, or its `group` if it has one, with times left as numbers."""
    with HDF5_LOCK:
        check_whole(path)
        with netCDF4.Dataset(path) as file:
            store = xr.backends.NetCDF4DataStore(file.groups.get(group or "", file), lock=False)
            dataset = xr.open_dataset(
                store,
                engine="store",
                decode_times=False,
                decode_timedelta=False,
                cache=False,
                create_default_indexes=False,
            )
            yield dataset.assign_attrs(file.__dict__)


def check_whole(path: str) -> None:
    """Raise EOFError if the file is too small for its variables. Hold the HDF5 lock."""
    with Path(path).open("rb") as file:
        if file.read(3) != b"CDF":
            return  # HDF5 notices by itself
    with netCDF4.Dataset(path) as dataset:
        needed = sum(
            variable.size * variable.dtype.itemsize for variable in dataset.variables.values()
        )
    if (size := Path(path).stat().st_size) < needed:
        raise EOFError(f"it has {size:,} bytes, and its variables alone take {needed:,}")
