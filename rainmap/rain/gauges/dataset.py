"""Gauges as an xarray Dataset, and back.

`rain_amount` is mm over (time, station), NaN where no reading starts. `time_bounds` has each
reading's start and end. It runs over `station` too if gauges differ in length at one time.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.core.text import option
from rainmap.rain.gauges.layout import Convention, Sheet
from rainmap.rain.gauges.record import HOUR_S, Gauges, Readings, whole_windows

DATES_ONLY = "dates_only"  # an attribute: the days start at 00:00 for want of a reading hour
SOURCE = "the Dataset"

_MOST_VALUES = 2**28  # 2 GB
_TIMES = {"units": "seconds since 1970-01-01", "dtype": "float64", "_FillValue": None}


def is_gauge_dataset(source: object) -> bool:
    """Whether it is xarray's, and runs over stations as maps do not."""
    return isinstance(source, xr.Dataset | xr.DataArray) and "station" in source.coords


def gauges_dataset(
    gauges: Gauges, window: pd.Timedelta | None = None, day_start: int = 0
) -> xr.Dataset:
    """Every reading as it is or, but for daily gauges, the totals of whole windows."""
    readings, stations = gauges.readings, gauges.stations
    if window is not None:
        readings = _totals(gauges, int(window.total_seconds()), day_start * HOUR_S)
    starts, ends = _time_axis(readings, len(stations))
    cells = np.searchsorted(starts, readings.start), readings.station
    mm = np.full((len(starts), len(stations)), np.nan)
    mm[cells] = readings.mm
    if (ends[cells[0]] == readings.end).all():
        dimensions, link = ["time"], {"bounds": "time_bounds"}
    else:
        dimensions, link = ["time", "station"], {}  # CF has no such bounds
        ends = np.repeat(ends[:, None], len(stations), axis=1)
        ends[cells] = readings.end
    bounds = np.stack([np.broadcast_to(starts, ends.T.shape).T, ends], axis=-1)
    described = {"standard_name": "lwe_thickness_of_precipitation_amount", "units": "mm"}
    return xr.Dataset(
        {"rain_amount": (("time", "station"), mm, described | {"cell_methods": "time: sum"})},
        {
            "time": ("time", _as_times(starts), {}, _TIMES | link),
            "time_bounds": ((*dimensions, "bounds"), _as_times(bounds), {}, _TIMES),
            "station": ("station", stations.names, {"cf_role": "timeseries_id"}),
            "lat": ("station", stations.lat, {"units": "degrees_north"}),
            "lon": ("station", stations.lon, {"units": "degrees_east"}),
        },
        {
            "featureType": "timeSeries",
            "simulated": str(gauges.simulated).lower(),
            "unreadable": gauges.unreadable,
        },
    )


def read_dataset(dataset: xr.Dataset | xr.DataArray) -> Sheet:
    """Take the values as they now stand, since a user may have chosen or corrected some."""
    if not is_gauge_dataset(dataset):
        raise _refusal("it has no `station`")
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset(name="rain_amount")
    if missing := [name for name in ("rain_amount", "time") if name not in dataset.variables]:
        raise _refusal(f"it has no `{missing[0]}`")
    if "time_bounds" not in dataset.variables:
        raise _refusal(
            "it has no `time_bounds`, which `resample` and a lone variable drop. Keep the whole "
            f"Dataset, and for longer totals give `read_gauges` {option('window', '1d')}"
        )
    dataset = dataset.expand_dims(
        [name for name in ("time", "station") if name not in dataset.dims]
    )
    rain = dataset["rain_amount"]
    if set(rain.dims) != {"time", "station"} or dataset["time"].dtype.kind != "M":
        raise _refusal("`rain_amount` must run over just a `time` of dates and `station`")
    if (units := rain.attrs.get("units", "mm")) != "mm":
        raise _refusal(f"`rain_amount` is in {units}, not mm")
    rain = rain.transpose("station", "time")
    mm = rain.to_numpy().astype(float)
    station, step = np.nonzero(mm >= 0)
    bounds = dataset["time_bounds"].variable
    lengths = (bounds.isel(bounds=1) - bounds.isel(bounds=0)).set_dims(dict(rain.sizes))
    seconds = lengths.to_numpy()[station, step] / np.timedelta64(1, "s")
    if not (seconds >= 1).all():
        raise _refusal("some `time_bounds` are missing, or do not end after they start")
    start = pd.DatetimeIndex(dataset.indexes["time"]).round("s").as_unit("s").asi8[step]
    readings = Readings(station, start, start + seconds.round().astype(int), mm[station, step])
    names = np.array([str(name) for name in dataset["station"].to_numpy()], object)
    lon, lat = (_degrees(dataset, axis) for axis in ("lon", "lat"))
    return Sheet(
        SOURCE,
        names.tolist(),
        [(Convention("both", are_depths=True), readings)] if len(readings) else [],
        Places(names, lon, lat)[~np.isnan(lon + lat)],
        str(dataset.attrs.get("simulated")).lower() == "true",
    )


def _totals(gauges: Gauges, length: int, offset: int) -> Readings:
    is_daily = np.array([name in gauges.daily for name in gauges.stations.names])
    daily = is_daily[gauges.readings.station]
    fine = gauges.readings[~daily]
    whole = whole_windows(replace(fine, start=fine.start - offset, end=fine.end - offset), length)
    whole = Readings(whole.station, whole.start + offset, whole.end + offset, whole.mm.round(6))
    if not len(totals := Readings.join([whole, gauges.readings[daily]])):
        raise RainmapError(
            f"No gauge's readings fill a window of that length. Leave out {option('window')}."
        )
    return totals


def _time_axis(readings: Readings, stations: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts, and the earliest end at each. They are regular if the readings allow."""
    starts, step = np.unique(readings.start, return_inverse=True)
    if len(starts) * stations > _MOST_VALUES:
        raise RainmapError(
            f"{len(starts):,} times at {stations:,} stations are too many for one Dataset. "
            f"Add the readings up with {option('window', '3h')}, or read fewer files."
        )
    lengths = readings.end - readings.start
    if (lengths == lengths[0]).all() and not (np.diff(starts) % lengths[0]).any():
        if (starts[-1] - starts[0]) // lengths[0] * stations <= _MOST_VALUES:
            starts = np.arange(starts[0], starts[-1] + 1, lengths[0])
        return starts, starts + lengths[0]
    ends = np.full(len(starts), readings.end.max())
    np.minimum.at(ends, step, readings.end)
    return starts, ends


def _as_times(seconds: np.ndarray) -> np.ndarray:
    return seconds.astype("M8[s]").astype("M8[ns]")


def _degrees(dataset: xr.Dataset, axis: str) -> np.ndarray:
    degrees = dataset[axis].to_numpy().astype(float) if axis in dataset.variables else np.nan
    return np.broadcast_to(degrees, dataset.sizes["station"])


def _refusal(problem: str) -> RainmapError:
    return RainmapError(f"The Dataset cannot be used as gauges: {problem}.")
