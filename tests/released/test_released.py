"""What 0.1.0 wrote opens whole, gives the same answers, and can be carried on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from rainmap import api
from tests.support.mapping import stamps

RELEASE = Path(__file__).parent / "0.1.0"
REGION = "-1.2,10.8,-1,11"
RASTERS = ["rain_mask", "rain_probability", "rain_amount"]
SOUND = {"end": "2020-08-11"}


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "copy")


@pytest.fixture(scope="module")
def written():
    days = [xr.load_dataset(path) for path in sorted(RELEASE.glob("maps/netcdf/*.nc"))]
    return xr.concat([day[RASTERS] for day in days], "time").isel(time=[6, 7, 8])


def assert_same_maps(maps, written):
    for name in RASTERS:
        np.testing.assert_allclose(maps[name], written[name], atol=1e-5, rtol=1e-5)


def predict(rainmap, copy, *options):
    result = rainmap(
        "predict", copy / "cube.zarr", f"--region={REGION}", "-o", copy / "maps", *options
    )
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize("without", ["geotiff", "netcdf"])
def test_the_maps_open_from_either_format(copy, written, without):
    shutil.rmtree(copy / "maps" / without)

    maps = api.open_maps(copy / "maps")

    assert_same_maps(maps, written)
    assert maps.attrs["simulated"] == "true"


def test_the_cube_opens_and_takes_more_images(copy):
    stored = xr.open_zarr(RELEASE / "cube.zarr/grid-1", consolidated=False).load()
    later = (
        stored[["IR_108", "crs"]].isel(time=[0]).assign_coords(time=[np.datetime64("2020-08-13")])
    )

    np.testing.assert_array_equal(api.open_imagery(copy / "cube.zarr")["IR_108"], stored["IR_108"])
    api.ingest(later, REGION, copy / "cube.zarr")
    grown = api.open_imagery(copy / "cube.zarr")["IR_108"]
    np.testing.assert_array_equal(grown.sel(time=stored["time"]), stored["IR_108"])
    assert grown["time"][-1] == later["time"]


def test_the_model_gives_the_answers_that_it_gave(written):
    maps = api.predict(RELEASE / "cube.zarr", REGION, model=RELEASE / "model.safetensors", **SOUND)

    assert_same_maps(maps.load(), written.isel(time=[0, 1]))
    run = json.loads((RELEASE / "maps/run.json").read_text())
    assert maps.attrs["model_digest"] == run["model"]["digest"]


@pytest.mark.parametrize("same_files", [True, False])
def test_a_rerun_keeps_the_sound_maps_and_withdraws_the_corrupt_one(
    rainmap, copy, written, same_files
):
    before = stamps(copy / "maps")
    if not same_files:
        record = copy / "maps/records/2020/08/20200812.json"
        record.write_text(record.read_text().replace('"fingerprint": "', '"fingerprint": "0'))

    result = predict(rainmap, copy)

    assert "(2 already done)" in result.stdout
    assert "2020-08-12T00:30Z" in result.stdout
    assert_same_maps(api.open_maps(copy / "maps"), written.isel(time=[0, 1]))
    rasters = {
        name: stamp
        for name, stamp in stamps(copy / "maps").items()
        if name.endswith((".tif", ".nc"))
    }
    assert rasters == {
        n: s for n, s in before.items() if "20200811" in n and n.endswith((".tif", ".nc"))
    }


def test_sound_maps_outlast_imagery_that_was_spoilt_since(copy, written):
    images = api.open_imagery(copy / "cube.zarr").load().copy(deep=True)
    images["IR_108"][2:6] = 335

    maps = api.predict(images, REGION, copy / "maps", **SOUND)

    assert maps.attrs["windows_kept"] == 1
    assert_same_maps(maps, written.isel(time=[0, 1]))


def test_the_next_run_takes_the_gauges_out_of_the_folder(rainmap, copy):
    def files_with(text):
        files = (path for path in (copy / "maps").rglob("*") if path.is_file())
        return {path.name for path in files if text in path.read_bytes()}

    assert files_with(b"TA00251") == files_with(b"-2.55") == {"run.json", "model.safetensors"}

    predict(rainmap, copy, "--end", "2020-08-11")

    assert files_with(b"TA00251") == files_with(b"-2.55") == set()
    assert "already done" in predict(rainmap, copy).stdout


@pytest.mark.parametrize(
    "emptied", ["run.json", "records/*/*/*.json", "netcdf/*", "geotiff/*/*/*", "**/*.json"]
)
def test_a_released_folder_is_mended_without_its_imagery(rainmap, copy, written, emptied):
    for path in (copy / "maps").glob(emptied):
        path.write_bytes(b"")

    predict(rainmap, copy, "--end", "2020-08-11T21:00")

    assert_same_maps(api.open_maps(copy / "maps"), written)
    assert all(path.stat().st_size for path in (copy / "maps").rglob("*.*") if path.is_file())


def test_its_dataset_names_no_gauge(copy):
    assert "TA00251" in (copy / "maps" / "run.json").read_text()
    said = str(api.open_maps(copy / "maps").attrs)
    assert not any(secret in said for secret in ("TA00251", "-2.55"))
