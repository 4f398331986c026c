"""NetCDF from EUMETSAT: level 1.5 (`W_XX-EUMETSAT-…`) holds counts, and Data Tailor's radiance."""

import datetime as dt
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import netCDF4
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.errors import reading
from rainmap.core.grid import Layout, locate
from rainmap.core.hdf5 import HDF5_LOCK
from rainmap.core.netcdf import Variables
from rainmap.imagery.seviri import level15
from rainmap.imagery.seviri.names import INTERVAL, SENSOR
from rainmap.imagery.source import CHANNELS, SensorInfo, file_fingerprint, no_images

_EFFECTIVE_RADIANCE_SINCE = dt.datetime(2008, 5, 5, 8)
_FIRST_SATELLITE_ID = 321
# No thermal channel gives this radiance, but counts and kelvin both pass it.
_IMPOSSIBLE_RADIANCE = 250


@dataclass(frozen=True, slots=True)
class SeviriNetcdfFile:
    path: str
    time: dt.datetime
    platform: str = ""

    @classmethod
    def from_header(cls, path: str) -> "SeviriNetcdfFile":
        """For a file whose name does not give its time."""
        with _opened(path) as file:
            return cls(path, _slot(file))

    @property
    def times(self) -> Sequence[dt.datetime]:
        return (self.time,)

    @property
    def series(self) -> Hashable:
        return "seviri-netcdf", self.platform, self.time.year, self.time.month

    def describe(self) -> SensorInfo:
        with _opened(self.path) as file:
            disk, layout = _grids(file)
            channels = tuple(name for name in CHANNELS if _variable(name) in file.variables)
            return SensorInfo(SENSOR, disk, channels, INTERVAL, layout.grid)

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        return file_fingerprint(self.path)

    def read(
        self, times: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
    ) -> np.ndarray:
        kelvin = no_images(times, channels, box)
        with _opened(self.path) as file:
            level15.check_time(self.path, self.time, _slot(file))
            _, layout = _grids(file)
            where = locate(box, layout.grid)
            for index, channel in enumerate(channels):
                if where and _variable(channel) in file.variables:
                    kelvin[0, index] = layout.read(partial(_fetch, file, channel), *where)
        return kelvin


@contextmanager
def _opened(path: str) -> Iterator[netCDF4.Dataset]:
    with reading(path), HDF5_LOCK, netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        yield file


def _variable(channel: str) -> str:
    return f"ch{level15.CHANNEL_ORDER.index(channel) + 1}"


def _number(holder: netCDF4.Dataset | netCDF4.Variable, name: str) -> float:
    value = holder.getncattr(name)
    return int(value, 16) if isinstance(value, str) else np.asarray(value).item()


def _slot(file: netCDF4.Dataset) -> dt.datetime:
    start = (_number(file, f"true_repeat_cycle_start_{part}") for part in ("day", "mi_sec"))
    return level15.nominal_time(*map(int, start))


def _grids(file: netCDF4.Dataset) -> tuple[GeoBox, Layout]:
    number = partial(_number, file)
    level15.check_grid(int(number("vis_ir_grid_origin")), number("vis_ir_column_dir_grid_step"))
    disk = level15.full_disk(round(number("longitude_of_SSP"), 2), number("type_of_earth_model"))
    edges = ("south_most_line", "north_most_line", "east_most_pixel", "west_most_pixel")
    layout = level15.scan_layout(disk, *(int(number(edge)) for edge in edges))
    stored = tuple(len(file.dimensions[f"num_{axis}_vis_ir"]) for axis in ("rows", "columns"))
    if stored != tuple(layout.grid.shape):
        raise ValueError("its size does not match the area that it states")
    return disk, replace(layout, east_first=False)


def _fetch(file: netCDF4.Dataset, channel: str, rows: slice, columns: slice) -> np.ndarray:
    variable, band = file[_variable(channel)], level15.CHANNEL_ORDER.index(channel)
    table = level15.kelvin_by_count(
        int(_number(file, "satellite_id")),
        channel,
        _number(variable, "scale_factor"),
        _number(variable, "add_offset"),
        int(file["planned_chan_processing"][band]),
    )
    counts = variable[rows, columns].astype(int)
    kelvin = table[np.where((counts > 0) & (counts < len(table)), counts, 0)]
    flags = (file[f"channel_data_visir_data_line_{flag}"][rows, band] for flag in level15.FLAGS)
    kelvin[level15.unusable(*flags)] = np.nan
    return kelvin


def tailored_variables(dataset: xr.Dataset) -> dict[str, str]:
    """The variable that holds each thermal channel."""
    names = {name: f"channel_{level15.CHANNEL_ORDER.index(name) + 1}" for name in CHANNELS}
    return {channel: name for channel, name in names.items() if name in dataset}


def tailored_time(file: Variables) -> dt.datetime:
    return dt.datetime.strptime(file.text(None, "date_time"), "%Y%m%d/%H:%M")


def tailored_kelvin(radiance: np.ndarray, file: Variables, channel: str, units: str) -> np.ndarray:
    """The `chNN_cal` attributes have been applied already, and must not be applied again."""
    platform = re.match(r"MSG([1-4])", file.text(None, "EPCT_product_name"))
    if platform is None:
        raise ValueError("its EPCT_product_name does not say which satellite took it")
    if (units and not units.lower().startswith("mw")) or (radiance > _IMPOSSIBLE_RADIANCE).any():
        raise ValueError(f"its values, in units of {units!r}, are neither radiance nor kelvin")
    radiance_type = 2 if tailored_time(file) >= _EFFECTIVE_RADIANCE_SINCE else 1
    satellite_id = _FIRST_SATELLITE_ID + int(platform[1]) - 1
    return level15.radiance_to_kelvin(radiance, satellite_id, channel, radiance_type)
