"""PERSIANN-CCS: CHRS's global binary files, and NetCDF from its data portal."""

import datetime as dt
import gzip
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.cf import CfGrid
from rainmap.core.files import Paths
from rainmap.core.grid import Layout, clip
from rainmap.core.netcdf import SUFFIXES
from rainmap.core.windows import DAY, HOUR
from rainmap.rain.gridded import (
    CfRain,
    GriddedRain,
    RainFile,
    block_under,
    identify_files,
    opened,
    stamps,
    tidied,
    time_axis,
    without_fill,
)

NAME = "persiann-ccs"

_STEP_DEGREES, _ROWS, _COLUMNS = 0.04, 3000, 9000
_LAYOUT = tidied(
    Layout.from_centres(
        (np.arange(_COLUMNS) + 0.5) * _STEP_DEGREES, 60 - (np.arange(_ROWS) + 0.5) * _STEP_DEGREES
    )
)
_LENGTHS = {"1h": HOUR, "3h": 3 * HOUR, "6h": 6 * HOUR, "1d": DAY}
_BINARY_NAME = re.compile(r"rgccs(\d[a-z])(\d+)\b.*\.bin(\.gz)?")
_PORTAL_NAME = re.compile(r"ccs_(\d[hdmy])\d")
_OTHER_PRODUCT = re.compile(r"pdir|(persiann.?)?(ccs.?)?cdr")
_VARIABLE = "precip"
_TOO_LONG = "it holds monthly or yearly totals. Download hourly, 3-hourly or daily files"


def open_persiann(paths: Paths) -> GriddedRain:
    """Open files, folders and globs. Binary files are not opened until they are read.

    Raises:
        RainmapError: If no file can be used.
    """
    remedy = (
        "no PERSIANN-CCS file found. Give binary files with names like rgccs3h1621521.bin.gz, or "
        "NetCDF from the CHRS portal."
    )
    return GriddedRain(NAME, *identify_files(paths, _identify, "PERSIANN-CCS", remedy))


@dataclass(frozen=True)
class _Binary:
    """Rows from 60°N, columns from 0°E, with no header."""

    dtype: str
    mm_each: float

    def grid(self, path: str) -> GeoBox:
        self._check_size(path)
        return _LAYOUT.grid

    def read(self, path: str, positions: Sequence[int], box: GeoBox) -> np.ndarray:
        self._check_size(path)
        block = block_under(box, _LAYOUT)
        rows, _ = clip(block[0], _ROWS)
        # Read whole rows once: both sides of the seam are in them, and gzip cannot seek back.
        with gzip.open(path) if _is_gzip(path) else Path(path).open("rb") as file:
            file.seek(rows.start * self._row_bytes)
            stored = np.frombuffer(
                file.read((rows.stop - rows.start) * self._row_bytes), self.dtype
            )
        values = _LAYOUT.read(lambda _, columns: stored.reshape(-1, _COLUMNS)[:, columns], *block)
        return without_fill(values[None].astype(float) * self.mm_each)

    @property
    def _row_bytes(self) -> int:
        return _COLUMNS * np.dtype(self.dtype).itemsize

    def _check_size(self, path: str) -> None:
        size, whole = Path(path).stat().st_size, _ROWS * self._row_bytes
        if size > 4 and _is_gzip(path):
            with Path(path).open("rb") as file:
                file.seek(-4, os.SEEK_END)  # where gzip records the size unzipped
                size = int.from_bytes(file.read(), "little")
        if size != whole:
            raise EOFError(f"it does not hold the {whole:,} bytes of a global grid")


_HUNDREDTHS, _MILLIMETRES = _Binary(">i2", 0.01), _Binary(">f4", 1)


def _is_gzip(path: str) -> bool:
    """By content, since browsers unzip a download and keep its name."""
    with Path(path).open("rb") as file:
        return file.read(3) == b"\x1f\x8b\x08"


def _identify(path: str) -> RainFile | None:
    name = Path(path).name.lower()
    if binary := _BINARY_NAME.fullmatch(name):
        return _binary_file(path, binary[1], binary[2])
    if _OTHER_PRODUCT.match(name) and name.endswith((".bin", ".gz", *SUFFIXES)):
        raise ValueError("it is another of CHRS's products. Download PERSIANN-CCS")
    portal = _PORTAL_NAME.match(name)
    if portal and portal[1] not in _LENGTHS:
        raise ValueError(_TOO_LONG)
    if name.endswith(SUFFIXES):
        return _portal_file(path, _LENGTHS[portal[1]] if portal else None)
    if portal and name.endswith((".tif", ".asc")):
        raise ValueError("the portal's GeoTIFF and ArcGrid are not read. Download NetCDF")
    return None


def _binary_file(path: str, interval: str, stamp: str) -> RainFile:
    if interval not in _LENGTHS:
        raise ValueError(_TOO_LONG)
    is_daily = _LENGTHS[interval] == DAY
    if len(stamp) != (5 if is_daily else 7):
        raise ValueError("its name does not give a year, day and hour. Keep CHRS's name")
    start = dt.datetime.strptime(stamp.ljust(7, "0"), "%y%j%H")
    return RainFile(path, _MILLIMETRES if is_daily else _HUNDREDTHS, [start], _LENGTHS[interval])


def _portal_file(path: str, length: pd.Timedelta | None) -> RainFile | None:
    with opened(path) as dataset:
        if _VARIABLE not in dataset:
            return None
        step = CfGrid.of(dataset, _VARIABLE).layout.grid.affine.a
        if (axis := time_axis(dataset, _VARIABLE)) is None:
            raise ValueError("it has no time axis. Give the file as the portal wrote it")
        starts = stamps(axis)
    if not np.isclose(step, _STEP_DEGREES, rtol=0.01):
        raise ValueError(f"its cells are {step:.3g}°, not 0.04°. Download PERSIANN-CCS")
    if length is None and starts.nunique() < 2:
        raise ValueError(
            "it holds one time, so its interval is unknown. Download a longer period, or name "
            "it as in CCS_3h2016080221.nc"
        )
    length = length or pd.Timedelta(np.diff(starts.unique().sort_values()).min())
    if length not in _LENGTHS.values():
        raise ValueError(_TOO_LONG if length > DAY else "its times are not 1, 3 or 6 hours apart")
    return RainFile(path, CfRain(_VARIABLE, length, "mm"), list(starts.to_pydatetime()), length)
