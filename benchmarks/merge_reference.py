"""mergeplg and wradlib on the arrays that benchmarks/merging.py saved.

It is run by a Python that has those two, since mergeplg needs an older netCDF4 than rainmap does.
"""

import sys
from functools import partial

import numpy as np
import wradlib
import xarray as xr
from mergeplg import merge

from benchmarks.timing import timed


def by_mergeplg(method, given, **settings):
    x, y = np.meshgrid(given["x"], given["y"])
    grid = {"x_grid": (("y", "x"), x), "y_grid": (("y", "x"), y), "x": x[0], "y": y[:, 0]}
    grid |= {"lon": (("y", "x"), x / 111e3), "lat": (("y", "x"), y / 111e3)}
    east, north = given["points"].T
    sites = {"id": np.arange(len(east)), "x": ("id", east), "y": ("id", north)}
    sites |= {"lon": ("id", east / 111e3), "lat": ("id", north / 111e3)}
    merger, days = None, []
    for day, (satellite, mm) in enumerate(zip(given["satellite"], given["mm"], strict=True)):
        time = {"time": np.datetime64(day, "D")}
        rain = xr.DataArray(satellite, grid | time, ("y", "x"))
        gauges = xr.DataArray(mm, sites | time, "id")
        merger = merger or method(rain, ds_gauges=gauges, **settings)
        days.append(merger(rain, da_gauges=gauges)["rainfall"].to_numpy())
    return np.stack(days)


def by_wradlib(given):
    pixels = np.stack(np.meshgrid(given["x"], given["y"]), axis=-1).reshape(-1, 2)
    adjust = wradlib.adjust.AdjustAdd(given["points"], pixels)
    days = zip(given["mm"], given["satellite"], strict=True)
    return np.stack([adjust(mm, rain.ravel()).reshape(rain.shape) for mm, rain in days])


METHODS = {
    "mergeplg, errors kriged": partial(by_mergeplg, merge.MergeDifferenceOrdinaryKriging),
    "mergeplg, errors by inverse distance": partial(by_mergeplg, merge.MergeDifferenceIDW),
    "wradlib, AdjustAdd": by_wradlib,
}

if __name__ == "__main__":
    given, results = dict(np.load(sys.argv[1])), {}
    for name, method in METHODS.items():
        timing = timed(lambda n=name, m=method: results.update({n: m(given)}))
        results[f"time of {name}"] = np.array(timing[:2])
    np.savez(sys.argv[2], **results)
