"""Skill against IMERG on 3 August 2016, of models trained on 1-2 August.

python -m benchmarks.skill headline | robustness | few-gauges | architectures [ARCH ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

from rainmap import api
from rainmap.core.scores import Counts
from rainmap.core.windows import DAY, Windows
from rainmap.maps.store import MapStore
from rainmap.models.architectures import ARCHITECTURES
from rainmap.rain.imerg import open_imerg
from rainmap.training.config import load_config
from rainmap.training.job import open_job
from rainmap.training.samples import blur

DATA = Path(__file__).resolve().parents[2] / "shared/data/west-africa-2016"
MERGIR, IMERG = DATA / "mergir", DATA / "imerg"
AREA, TEST_DAY = "-15,4,18,16", "2016-08-03"
SEEDS = (0, 1, 2)
SAMPLED_CELLS = 2000
HEAVY_DAY_MM = 20
NETWORKS = {arch: {"arch": arch} for arch in ARCHITECTURES} | {
    "rainrunner-padded": {"arch": "rainrunner", "layout": {"padded": True, "image_units": 13}}
}


def trained(points=None, seed=0, **settings):
    """On all of the stand-in gauges, or on as many as `points`, drawn by the seed."""
    gauges, stations = DATA / "points/train.csv", DATA / "points/stations.csv"
    if points:
        gauges = pd.read_csv(gauges)
        drawn = np.random.default_rng(seed).choice(gauges["station"].unique(), points, False)
        gauges = gauges[gauges["station"].isin(drawn)]
    return api.train(MERGIR, gauges=gauges, stations=stations, seed=seed, **settings).model


def scored(model, imagery=MERGIR):
    """Map the test day and verify it, as a user would."""
    with tempfile.TemporaryDirectory() as folder:
        api.predict(imagery, AREA, folder, model=model, start=TEST_DAY, format="netcdf")
        windows, days = (row for _, row in api.verify(folder, imerg=IMERG).iterrows())
        row = {"CSI": windows["csi"], "bias": windows["fbias"]}
        if np.isnan(windows["rmse_mm"]):
            return row
        return row | {
            "RMSE 3h": windows["rmse_mm"],
            "RMSE 1d": days["rmse_mm"],
            "total": windows["mean_predicted_mm"] / windows["mean_observed_mm"],
            "bias 1 mm days": days["fbias"],
            "bias 20 mm days": heavy_day_bias(MapStore(folder)),
        }


def heavy_day_bias(maps):
    day = Windows(pd.DatetimeIndex([TEST_DAY]), DAY)
    cells = maps.grid.zoom_out(4)
    mapped = maps.read(Windows.touching(day.period), ["amount"])["amount"].sum(axis=0)
    mapped = mapped.reshape(cells.height, 4, cells.width, 4).mean(axis=(1, 3))
    observed = open_imerg(IMERG)[0].read(day, cells)
    return (mapped >= HEAVY_DAY_MM).sum() / (observed >= HEAVY_DAY_MM).sum()


def headline(*archs):
    rows = {name: scored(name) for name in ("cold-cloud", "west-africa-v1")}
    for arch in archs or ("cloud-stats", "rainrunner"):
        clock = time.perf_counter()
        model = trained(arch=arch)
        seconds = time.perf_counter() - clock
        rows[arch] = scored(model) | {"training s": seconds}
    return rows


def robustness():
    files = sorted(MERGIR.glob("merg_20160803*"))
    images = xr.concat([xr.load_dataset(file)["Tb"] for file in files], "time")
    images = images.sel(lon=slice(-17, 20), lat=slice(2, 18))
    finer = {
        axis: np.arange(*images[axis][[0, -1]].values.astype(float), 3 / 111.195)
        for axis in ("lat", "lon")
    }
    changed = {
        "blurred by a pixel": images.copy(data=blur(torch.from_numpy(images.values), 1.0).numpy()),
        "warmed by 2 K": images.copy(data=images.values + 2),
        "3 km, bilinear": images.interp(finer),
        "3 km, nearest": images.interp(finer, method="nearest"),
        "one image in six missing": images.drop_isel(time=range(2, 48, 6)),
    }
    models = {
        "cold-cloud": "cold-cloud",
        "west-africa-v1": "west-africa-v1",
        "cloud-stats": trained(),
    }
    return {
        change: {name: scored(model, imagery)["CSI"] for name, model in models.items()}
        for change, imagery in changed.items()
    }


def few_gauges():
    return {
        f"{points} points, from {start or 'nothing'}": {
            f"CSI, draw {seed}": scored(trained(points, seed, from_model=start))["CSI"]
            for seed in SEEDS
        }
        for points in (8, 50)
        for start in (None, "west-africa-v1")
    }


def architectures(*archs):
    """At the centres of IMERG cells: RainRunner-R would take hours over every pixel."""
    rows = {}
    for arch in archs or NETWORKS:
        models = [trained(seed=seed, config=NETWORKS[arch]) for seed in SEEDS]
        rows[arch] = {"parameters": models[0].parameter_count}
        for region in (AREA, "north-ghana"):
            settings = {"start": TEST_DAY, "region": region, "imerg_labels": 8 * SAMPLED_CELLS}
            config = load_config(settings | NETWORKS[arch] | {"augment": False}, {})
            job = open_job(MERGIR, config, imerg=IMERG)
            rain = job.samples.rain
            masks = (job.predict(model, np.arange(len(rain)))["mask"] for model in models)
            scores = pd.DataFrame(Counts.of(mask.astype(float), rain).scores() for mask in masks)
            rows[arch] |= {
                f"CSI {region}": "{:.3f} ({:.3f}-{:.3f})".format(
                    *scores["csi"].agg(["mean", "min", "max"])
                ),
                f"bias {region}": scores["fbias"].mean(),
            }
        print(arch, rows[arch], file=sys.stderr, flush=True)
    return rows


if __name__ == "__main__":
    parts = {
        part.__name__.replace("_", "-"): part
        for part in (headline, robustness, few_gauges, architectures)
    }
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    table = pd.DataFrame.from_dict(parts[sys.argv[1]](*sys.argv[2:]), orient="index")
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
