"""Small imagery, and ways to read it that the imagery tests share."""

import datetime as dt

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.grid import cut
from rainmap.core.windows import Period
from rainmap.imagery.opening import open_imagery
from tests.support.seviri_native import GHANA_CORNER, GHANA_SHAPE
from tests.support.skies import drifting

NOON = dt.datetime(2020, 7, 1, 12)
QUARTER = dt.timedelta(minutes=15)


def random_counts(seed=0, shape=GHANA_SHAPE):
    """From about 195 K to 300 K, and rough enough that any shift shows. Seeds follow in time."""
    grain = np.random.default_rng(seed).integers(8, size=shape)
    return (100 + 492 * drifting([seed], shape)[0] + grain).astype(np.uint16)


def slots_of(source):
    return list(source.slots(Period()).to_pydatetime())


def block(grid, corner=GHANA_CORNER, shape=GHANA_SHAPE):
    return cut(
        grid, *(slice(first, first + size) for first, size in zip(corner, shape, strict=True))
    )


def read_block(imagery, slot=NOON, channel="IR_108", corner=GHANA_CORNER, shape=GHANA_SHAPE):
    """One image of readable files, over rows and columns of the slot's own grid."""
    source = open_imagery(imagery)
    reading = source.read([slot], [channel], block(source.grid(slot), corner, shape))
    assert not reading.unreadable
    return reading.kelvin[0, 0]


def read_all(imagery, channel="IR_108"):
    """Every image over the imagery's whole grid, as (time, y, x)."""
    source = open_imagery(imagery)
    reading = source.read(slots_of(source), [channel], source.description.grid)
    assert not reading.unreadable
    return reading.kelvin[:, 0]


def cf_images(count=6, start=NOON, every="30min", seed=0):
    """Whole kelvin on 0.05° pixels over -2,9,1,11: north-up, and as plain as CF allows."""
    kelvin = np.floor(200 + 100 * drifting(range(count), (40, 60), seed)).astype(np.float32)
    described = {"standard_name": "toa_brightness_temperature", "units": "K"}
    return xr.Dataset(
        {"temperature": (("time", "lat", "lon"), kelvin, described)},
        {
            "time": pd.date_range(start, periods=count, freq=every),
            "lat": ("lat", 10.975 - 0.05 * np.arange(40), {"units": "degrees_north"}),
            "lon": ("lon", -1.975 + 0.05 * np.arange(60), {"units": "degrees_east"}),
        },
    )


def saved(dataset, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path, **options)
    return path


def cut_short(path, share=0.5):
    with path.open("r+b") as file:
        file.truncate(int(path.stat().st_size * share))
    return path
