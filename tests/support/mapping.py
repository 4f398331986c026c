"""Small imagery, untrained models and folder comparisons, for tests of `predict`."""

import dataclasses
import datetime as dt
import subprocess
import sys
import time

import netCDF4
import numpy as np
import pandas as pd
import rasterio
import torch
import xarray as xr

from rainmap.core.input_spec import InputSpec
from rainmap.models.architectures import complete_layout
from rainmap.models.model import Model, ModelCard
from rainmap.models.rainrunner import RainRunnerLayout
from tests.support.skies import drifting

STEP = 0.025  # the maps' own, so that a map pixel is an image pixel
WEST, NORTH = -2.0, 11.0
SMALL_RAINRUNNER = {"filters": (4, 8), "image_units": 8, "window_units": 8}
FULL_RAINRUNNER = dataclasses.asdict(RainRunnerLayout())
RAINMAP = (sys.executable, "-c", "from rainmap.cli.main import main; main()")


def clouds(images, shape=(12, 10), *, start="2020-07-01", interval="30min", seed=0):
    """Drifting cloud, about a tenth of it cold, on the maps' lattice from (WEST, NORTH)."""
    kelvin = (228 + 72 * drifting(range(images), shape, seed)).astype(np.float32)
    coordinates = {
        "time": pd.date_range(start, periods=images, freq=interval),
        "lat": NORTH - STEP * (np.arange(shape[0]) + 0.5),
        "lon": WEST + STEP * (np.arange(shape[1]) + 0.5),
    }
    return xr.DataArray(kelvin, coordinates, name="Tb", attrs={"units": "K"})


def region_of(imagery, before=0, after=0):
    """The imagery's box, less a margin in pixels."""
    height, width = imagery.shape[-2:]
    west, east = WEST + STEP * before, WEST + STEP * (width - after)
    south, north = NORTH - STEP * (height - after), NORTH - STEP * before
    return ",".join(f"{edge:.3f}" for edge in (west, south, east, north))


def save_images(imagery, folder, per_file=1):
    folder.mkdir(exist_ok=True)
    paths = []
    for first in range(0, len(imagery), per_file):
        paths.append(folder / f"tb_{imagery.indexes['time'][first]:%Y%m%d%H%M}.nc")
        imagery[first : first + per_file].to_netcdf(paths[-1])
    return paths


def untrained(arch="rainrunner", *, minutes=30, pixel_km=None, seed=0, **layout):
    """With weights of its own: those that training starts from may answer alike everywhere."""
    layout = (SMALL_RAINRUNNER if arch == "rainrunner" else {}) | layout
    needs = InputSpec(
        dt.timedelta(hours=3), interval=dt.timedelta(minutes=minutes), pixel_km=pixel_km
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = Model(ModelCard(arch=arch, layout=complete_layout(arch, layout), needs=needs))
        for weights in model.parameters():
            if weights.ndim > 1:
                torch.nn.init.kaiming_normal_(weights)
            else:
                torch.nn.init.uniform_(weights, 0.05, 0.2)
    return model


def contents(folder):
    """Every file under a folder: the values of rasters, and the bytes of the rest."""
    found = {}
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.suffix == ".nc":
            with netCDF4.Dataset(path) as file:
                file.set_auto_mask(False)
                found[name] = {key: value[...].tobytes() for key, value in file.variables.items()}
        elif path.suffix == ".tif":
            with rasterio.open(path) as raster:
                found[name] = raster.read().tobytes(), raster.tags()
        else:
            found[name] = path.read_bytes()
    return found


def stamps(folder):
    """What changes when a file is written again."""
    files = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    return {path.name: (status.st_ino, status.st_mtime_ns) for path, status in files.items()}


def start_rainmap(*arguments, **options):
    command = [*RAINMAP, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
