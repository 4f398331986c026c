"""NetCDF from EUMETSAT's Data Tailor: radiance, with the time and platform as attributes."""

import datetime as dt
import re

import numpy as np
import xarray as xr

from rainmap.core.netcdf import Variables
from rainmap.imagery.seviri import satpy_parts
from rainmap.imagery.source import CHANNELS

_EFFECTIVE_RADIANCE_SINCE = dt.datetime(2008, 5, 5, 8)
_FIRST_SATELLITE_ID = 321
# No thermal channel gives this radiance, but counts and kelvin both pass it.
_IMPOSSIBLE_RADIANCE = 250


def channel_variables(dataset: xr.Dataset) -> dict[str, str]:
    """The variable that holds each thermal channel."""
    names = {name: f"channel_{satpy_parts.CHANNEL_ORDER.index(name) + 1}" for name in CHANNELS}
    return {channel: name for channel, name in names.items() if name in dataset}


def scan_time(file: Variables) -> dt.datetime:
    return dt.datetime.strptime(file.text(None, "date_time"), "%Y%m%d/%H:%M")


def to_kelvin(radiance: np.ndarray, file: Variables, channel: str, units: str) -> np.ndarray:
    """The `chNN_cal` attributes have been applied already, and must not be applied again."""
    platform = re.match(r"MSG([1-4])", file.text(None, "EPCT_product_name"))
    if platform is None:
        raise ValueError("its EPCT_product_name does not say which satellite took it")
    if (units and not units.lower().startswith("mw")) or (radiance > _IMPOSSIBLE_RADIANCE).any():
        raise ValueError(f"its values, in units of {units!r}, are neither radiance nor kelvin")
    radiance_type = 2 if scan_time(file) >= _EFFECTIVE_RADIANCE_SINCE else 1
    satellite_id = _FIRST_SATELLITE_ID + int(platform[1]) - 1
    return satpy_parts.radiance_to_kelvin(radiance, satellite_id, channel, radiance_type)
