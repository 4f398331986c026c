"""Missing is never dry."""

import datetime as dt
import json
import shutil

import numpy as np
import pytest
import rasterio
import torch

from rainmap import api
from tests.support import seviri_native as native
from tests.support.mapping import clouds, region_of, save_images, untrained
from tests.support.skies import clear_sky

HOURLY = ("--region", "north-ghana", "--model", "cold-cloud", "--window", "1h")


def test_the_real_missing_image_is_interpolated_and_recorded(rainmap, real_data, tmp_path):
    result = rainmap("predict", real_data / "seviri-hrit/2020-09-06", *HOURLY, "-o", tmp_path)

    assert result.exit_code == 0
    assert "Interpolated: 1 missing image" in result.stdout
    coverage = json.loads((tmp_path / "run.json").read_text())["coverage"]
    assert coverage["interpolated_images"] == ["2020-09-06T00:30:00"]
    with rasterio.open(tmp_path / "geotiff/2020/09/mask_20200906T0000Z_1h.tif") as raster:
        assert raster.tags()["interpolated_images"] == "2020-09-06T00:30Z"
        assert raster.read().max() <= 1


def test_with_two_real_images_gone_there_is_no_map(rainmap, real_data, tmp_path):
    without = shutil.ignore_patterns("*IR_108*202009060015*")
    shutil.copytree(real_data / "seviri-hrit/2020-09-06", tmp_path / "hrit", ignore=without)

    result = rainmap("predict", tmp_path / "hrit", *HOURLY, "-o", tmp_path / "maps")

    assert result.exit_code == 1
    assert "too many images are missing" in result.stderr
    assert not (tmp_path / "maps").exists()


def test_a_window_that_lacks_two_images_in_a_row_is_nodata(rainmap, tmp_path):
    imagery = clouds(12)
    save_images(imagery.drop_isel(time=[2, 3]), tmp_path / "in", per_file=5)
    options = ("--region", region_of(imagery), "--model", "cold-cloud", "-o", tmp_path / "maps")

    result = rainmap("predict", tmp_path / "in", *options)

    assert result.exit_code == 0
    assert "Mapped: 1 of 2 windows" in result.stdout
    assert "Missing: 1 window, too many images are missing (2020-07-01T00:00Z)" in result.stdout
    assert not list((tmp_path / "maps").rglob("*T0000Z*"))
    with rasterio.open(f"NETCDF:{tmp_path}/maps/netcdf/rainmap_20200701.nc:rain_mask") as day:
        assert (day.read(1) == 255).all()


def test_a_pixel_that_stays_missing_blanks_every_pixel_that_would_see_it():
    imagery, model = clouds(6, (90, 90)), untrained()
    region = region_of(imagery, 16, 15)
    clean = api.predict(imagery, region, model=model).load()
    imagery[2:4, 40, 50] = np.nan

    maps = api.predict(imagery, region, model=model, tile=20)

    # Map pixel (r, c) is made from image rows r to r + 31, and columns c to c + 31.
    blank = np.zeros((1, 59, 59), bool)
    blank[:, 9:41, 19:51] = True
    for name in ("rain_mask", "rain_probability"):
        np.testing.assert_allclose(maps[name], clean[name].where(~blank), atol=1e-5)
    assert maps["problem"].values[0] == "pixels or scan lines are missing"


@pytest.mark.parametrize(("bad_images", "blank"), [((1,), False), ((1, 2), True)])
def test_a_corrupt_scan_line_is_filled_or_nodata(tmp_path, bad_images, blank):
    row, _ = native.pixel_at(-0.85, 9.4)
    for index in range(4):
        warm = native.counts_for(clear_sky(native.GHANA_SHAPE, index))
        slot = dt.datetime(2020, 7, 1, 0, 15 * index)
        flags = {row: native.CORRUPT} if index in bad_images else {}
        native.write_native(tmp_path, slot, warm, flags=flags)

    maps = api.predict(tmp_path, "north-ghana", model="cold-cloud", window="1h", grid="native")

    mask = maps["rain_mask"][0]
    on_the_line = np.isclose(mask["y"], (1856 - row) * native.STEP_M, atol=10)
    assert on_the_line.sum() == 1
    assert (mask[~on_the_line] == 0).all()
    assert mask[on_the_line].isnull().all() if blank else (mask[on_the_line] == 0).all()


def test_without_the_models_margin_the_edge_is_nodata():
    imagery = clouds(6, (40, 40))

    maps = api.predict(imagery, region_of(imagery), model=untrained())

    valid = np.zeros((40, 40), bool)
    valid[16:25, 16:25] = True
    np.testing.assert_array_equal(maps["rain_mask"][0].notnull(), valid)
    assert "margin" in maps["problem"].values[0]


def test_a_probability_that_is_not_a_number_is_nodata():
    def spoil(module, inputs, outputs):
        outputs["logit"][:, 0, 0] = torch.nan

    imagery, model = clouds(6, (35, 35)), untrained()
    model.network.register_forward_hook(spoil)

    maps = api.predict(imagery, region_of(imagery, 16, 15), model=model)

    assert np.argwhere(maps["rain_mask"].isnull().to_numpy()).tolist() == [[0, 0, 0]]


def test_a_period_that_reaches_past_the_imagery_is_pointed_out(rainmap, tmp_path):
    imagery = clouds(6)
    save_images(imagery, tmp_path / "in", per_file=6)
    options = ("--region", region_of(imagery), "--model", "cold-cloud", "-o", tmp_path / "maps")

    result = rainmap("predict", tmp_path / "in", *options, "--start=2020-06-30", "--end=2020-07-01")

    assert "no imagery from 2020-06-30T00:00Z to 2020-07-01T00:00Z" in result.stderr
    assert "no imagery from 2020-07-01T03:00Z to 2020-07-02T00:00Z" in result.stderr
