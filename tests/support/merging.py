"""Made-up storms with a known truth, a satellite that errs, and gauges under them."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

FIRST = pd.Timestamp("2020-08-01")
STEP = 0.05


def storms(days=6, shape=(30, 40), seed=0):
    """mm as (window, y, x), with a day to spare for gauges that are read after midnight."""
    noise = np.random.default_rng(seed).normal(size=(8 * days + 8, *shape))
    field = ndimage.gaussian_filter(noise, (0.5, 6, 6), mode="wrap")
    return (7 * np.maximum(field / field.std() - 0.9, 0)).astype("float32")


def as_maps(mm):
    """North-west corner at 1°W, 10°N."""
    lat, lon = (STEP * (np.arange(size) + 0.5) for size in mm.shape[1:])
    times = pd.date_range(FIRST, periods=len(mm), freq="3h")
    return xr.Dataset(
        {"rain_amount": (("time", "lat", "lon"), mm)},
        {"time": times, "lat": 10 - lat, "lon": lon - 1},
    )


def daily(mm, hour=6):
    """Totals from that hour, with each window's rain spread evenly over it."""
    days = len(mm) // 8 - 1
    halves = np.repeat(mm / 6, 6, axis=0)[round(2 * hour) :][: 48 * days]
    return halves.reshape(days, 48, *mm.shape[1:]).sum(axis=1)


def scattered(count, shape=(30, 40), seed=0):
    """The rows and columns of some pixels."""
    numbers = np.random.default_rng(seed).choice(shape[0] * shape[1], count, replace=False)
    return np.divmod(numbers, shape[1])


def as_gauges(mm, rows, columns, hour=6, length="1D", prefix="Village"):
    """A Dataset of gauges, from (time, gauge)."""
    starts = pd.date_range(FIRST + pd.Timedelta(hours=hour), periods=len(mm), freq=length)
    return xr.Dataset(
        {"rain_amount": (("time", "station"), np.array(mm, float))},
        {
            "time": starts,
            "time_bounds": (("time", "bounds"), np.c_[starts, starts + pd.Timedelta(length)]),
            "station": [f"{prefix} {number}" for number in range(len(rows))],
            "lat": ("station", 10 - STEP * (np.asarray(rows) + 0.5)),
            "lon": ("station", STEP * (np.asarray(columns) + 0.5) - 1),
        },
    )


def gauges_under(mm, rows, columns, hour=6, **more):
    return as_gauges(daily(mm, hour)[:, rows, columns], rows, columns, hour, **more)


def as_table(gauges):
    """As a file has them, each with the date on which its day starts."""
    table = gauges["rain_amount"].to_dataframe("rain_mm").reset_index().dropna()
    table["date"] = table.pop("time").dt.strftime("%Y-%m-%d")
    return table.round({"rain_mm": 2})
