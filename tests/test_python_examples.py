"""The Python examples of the docs, and those of the first release's docs, run as they stand."""

import re
import shutil
import textwrap
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
import torch
import xarray as xr

from rainmap import api
from tests.download.conftest import credentials, home, web  # noqa: F401  (the only server in reach)
from tests.support import services
from tests.support.daily_series import simulated_days
from tests.support.map_folders import write_maps
from tests.support.rain_grids import daily_grid, write_imerg
from tests.support.skies import drifting
from tests.support.training import QUICK
from tests.support.verifying import gauge_rows

ROOT = Path(__file__).parents[1]
DAY = "2020-07-10"
PLACES = {f"S{n}": (-2.5 + 0.5 * (n % 5), 8.6 + 0.5 * (n // 5)) for n in range(20)}


def python_blocks(text):
    blocks = map(textwrap.dedent, re.findall(r"^ *```python\n(.*?)^ *```", text, re.M | re.S))
    return [block for block in blocks if "SLURMCluster" not in block]  # see test_examples.py


def examples():
    """By page. A released page is run too, once today's lacks one of its examples."""
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    found = {page.stem: python_blocks(page.read_text("utf-8")) for page in pages}
    released = (ROOT / "tests/released/examples.md").read_text("utf-8")
    for name, text in re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", released, re.M | re.S):
        if not set(python_blocks(text)) <= set(found.get(name, ())):
            found[f"{name}-released"] = python_blocks(text)
    return {name: blocks for name, blocks in found.items() if blocks}


EXAMPLES = examples()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files that the examples name. Every window of `maps` has 2 mm, and IMERG agrees."""
    folder = tmp_path_factory.mktemp("inputs")
    lat, lon = np.arange(12.4, 6.8, -0.04), np.arange(-4.2, 1.8, 0.04)
    kelvin = 205 + 95 * drifting(np.arange(48) / 2, (len(lat), len(lon))).astype("f4")
    slots = pd.date_range(DAY, periods=48, freq="30min")
    images = xr.DataArray(kelvin, {"time": slots, "lat": lat, "lon": lon}, attrs={"units": "K"})
    (folder / "seviri").mkdir()
    images.rename("IR_108").to_netcdf(folder / "seviri/images.nc")
    at = [images.sel(lon=x, lat=y, method="nearest") for x, y in PLACES.values()]
    cold_hours = (np.transpose(at) < 225).reshape(8, 6, -1).sum(axis=1) / 2
    gauge_rows(np.tile(3 * cold_hours, (2, 1)), PLACES, DAY).to_csv(
        folder / "gauges.csv", index=False
    )

    table = pd.read_csv(folder / "gauges.csv")
    table.to_excel(folder / "gauges.xlsx", index=False)
    table[["station", "lat", "lon"]].drop_duplicates().to_csv(folder / "stations.csv", index=False)

    steady = np.full((24, 8, 8), 2.0)
    write_maps(folder / "maps", steady, "2016-08-01", formats=("netcdf", "geotiff"))
    write_maps(folder / "maps", steady[:8], DAY, formats=("netcdf", "geotiff"))
    write_maps(folder / "maps-new", steady[:8], DAY, name="new")
    write_maps(folder / "maps-old", 0 * steady[:8], DAY, name="old")
    write_imerg(folder / "imerg", steady[:8, :2, :2], DAY)
    daily_grid(np.full((2, 4, 4), 16), DAY).to_netcdf(folder / "chirps.2020.nc")
    pyogrio.raw.write(
        folder / "ghana.gpkg",
        shapely.to_wkb([shapely.box(-1, 9.8, -0.8, 10), shapely.box(-1, 9.9, -0.9, 10)]),
        [np.array(["Northern", "Tolon"], object), np.array([1, 2])],
        ["name", "admin"],
        crs="EPSG:4326",
        geometry_type="Polygon",
    )
    (folder / "power").mkdir()
    for seed, site in enumerate(("Abuja", "Rabat")):
        simulated_days(seed=seed).to_csv(folder / f"power/{site}.csv")
    return folder


@pytest.fixture
def workplace(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def prepare(page, request, monkeypatch):
    """Give a page what only it needs, and cut long jobs short."""
    if page == "predict":
        shutil.rmtree("maps")
        images = xr.load_dataset("seviri/images.nc")
        images.assign_coords(time=images["time"] - pd.Timedelta("9D")).to_netcdf("seviri/first.nc")
    elif page == "imagery":
        api.ingest("seviri", "north-ghana", "ghana.zarr")
    elif page == "training":
        monkeypatch.setattr(api, "train", partial(api.train, config=QUICK))
    elif page == "forecast":
        monkeypatch.setattr(api, "forecast_train", partial(api.forecast_train, trials=1, epochs=1))
    elif page == "download":
        request.getfixturevalue("credentials")
        services.Earthdata(request.getfixturevalue("web")).period = "2020-08-01", "2020-08-01T01:00"
        shutil.rmtree("imerg")


# What a page's examples must leave in their variables.
OUTCOMES = {
    "aggregate": lambda v: v["days"]["rain_amount"].sel(time="2016-08-01T06") == 16,
    "check": lambda v: v["result"].clean.sizes["station"] == len(PLACES),
    "download": lambda v: (v["files"]["status"] == "fetched").sum() == 3,
    "extract": lambda v: v["table"][["name", "observed_mm"]].iloc[0] == ["Tolon", 48],
    "forecast": lambda v: v["scores"]["selected"].sum() == 2,
    "formats": lambda v: v["total"] == 16,
    "gauges": lambda v: v["days"].sizes["station"] == len(PLACES),
    "gis": lambda v: v["total"].notnull().any() and Path("august.png").exists(),
    "imagery": lambda v: v["images"].sizes["time"] == 48,
    "merge": lambda v: v["merged"]["gauges"].max() > 0,
    "predict": lambda v: v["tamale"].notnull().sum() == 16,
    "season": lambda v: v["found"]["dekadal"]["observed_mm"].isel(time=0) == 48,
    "training": lambda v: v["maps"]["rain_mask"].notnull(),
    "verification": lambda v: (v["scores"]["csi"] == 1) == (v["scores"]["product"] == "new"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_of_a_page(name, workplace, request, monkeypatch):
    page = name.removesuffix("-released")
    prepare(page, request, monkeypatch)
    variables = {"__name__": "example", "api": api, "xarray": xr}

    for block in EXAMPLES[name]:
        exec(compile(block, f"{name}.md", "exec"), variables)

    if page in OUTCOMES:
        assert np.all(OUTCOMES[page](variables))


class Coldest(torch.nn.Module):
    def forward(self, kelvin):
        return 235 - kelvin[:, :, 0, 8:-8, 8:-8].amin(1)


def test_one_dataset_goes_from_imagery_to_answers(workplace):
    model = api.custom_model(Coldest(), interval="30min", margin=8)
    images = api.open_imagery("seviri", region="north-ghana")
    maps = api.predict(images, "north-ghana", model=model)
    assert maps["rain_mask"].chunks

    api.write_maps(maps, "mine")
    dekads = api.aggregate(maps, "dekad")
    scores = api.verify(maps, imerg="imerg")

    xr.testing.assert_equal(api.open_maps("mine")["rain_mask"], maps["rain_mask"])
    assert (dekads["valid_fraction"] == np.float32(0.1)).all()
    assert (dekads["rain_days"] == maps["rain_mask"].max("time")).all()
    pd.testing.assert_frame_equal(scores, api.verify("mine", imerg="imerg"))
    gauges = api.read_gauges("gauges.csv")
    assert api.verify(maps, gauges=gauges)["pod"].min() > 0.9  # they are wet under 225 K


def test_a_lazy_prediction_is_merged_added_up_and_written(workplace):
    images = api.open_imagery("seviri", region="north-ghana")
    maps = api.predict(images, "north-ghana", model="cold-cloud")
    merged = api.merge(maps, gauges := api.read_gauges("gauges.xlsx"))
    assert merged["rain_amount"].chunks

    dekads = api.aggregate(merged, "dekad")
    api.write_maps(merged, "merged")

    xr.testing.assert_equal(api.open_maps("merged")["rain_high"], merged["rain_high"])
    np.testing.assert_allclose(dekads["observed_mm"], merged["rain_amount"])
    scores = api.verify(merged, gauges=gauges)
    assert abs(scores["bias_mm"][0]) < 0.1 * 8 * gauges["rain_amount"].mean()
