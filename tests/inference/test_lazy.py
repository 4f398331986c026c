"""`predict` without an output, and `write_maps`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from tests.support.imagery import cut_short
from tests.support.mapping import clouds, contents, region_of, save_images, stamps, untrained

IMAGERY = clouds(48, (36, 38), interval="1h")  # two days
REGION = region_of(IMAGERY, 16, 15)


@pytest.fixture
def model():
    """It counts the tiles that it is given, even in a copy."""
    model, tiles = untrained(minutes=60), []
    model.register_forward_pre_hook(lambda _, given: tiles.extend([1] * len(given[0])))
    model.tiles_seen = lambda: len(tiles)
    return model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return save_images(
        IMAGERY.drop_isel(time=[4, 9, 10]), tmp_path_factory.mktemp("in"), per_file=9
    )


def test_imagery_is_read_only_when_values_are_used(model):
    read = []

    def noting(block):
        read.extend(block["time"].values)
        return block

    lazy = IMAGERY.chunk(time=1)
    maps = api.predict(lazy.map_blocks(noting, template=lazy), REGION, model=model)
    assert read == []

    maps.isel(time=15).load()

    assert 3 <= len(read) <= 24
    assert min(read) >= np.datetime64("2020-07-02")


def test_lazy_maps_equal_the_folders_and_run_the_model_once(files, model, tmp_path):
    maps = api.predict(files, REGION, model=model).load()

    assert model.tiles_seen() == 15
    assert maps["problem"].values[3] == "too many images are missing"
    xr.testing.assert_allclose(maps, api.predict(files, REGION, tmp_path, model=model), atol=1e-6)


def test_later_training_does_not_change_lazy_maps(files, model):
    expected, maps = (api.predict(files, REGION, model=model) for _ in range(2))
    expected.load()
    with torch.no_grad():
        model.network.window_mlp[-1].bias -= 5

    xr.testing.assert_equal(maps.load(), expected)


def test_an_unreadable_file_is_a_gap_that_is_reported(tmp_path):
    halves = clouds(8, (36, 38))
    for hour in range(4):
        halves[2 * hour : 2 * hour + 2].to_netcdf(
            tmp_path / f"merg_20200701{hour:02}_4km-pixel.nc4"
        )
    cut_short(tmp_path / "merg_2020070100_4km-pixel.nc4")

    maps = api.predict(tmp_path, REGION, model="cold-cloud", window="1h").load()

    assert maps["valid_fraction"].values.tolist() == [0, 1, 1, 1]
    assert ["merg_2020070100" in problem for problem in maps.attrs["unreadable"]] == [True]


def test_writing_a_prediction_gives_the_commands_folder_and_resumes(files, model, tmp_path):
    maps = api.predict(files, REGION, model=model)

    api.write_maps(maps.sel(time="2020-07-02"), tmp_path / "a")
    assert model.tiles_seen() == 8
    written = api.write_maps(api.predict(files, REGION, model=model), tmp_path / "a")

    assert (model.tiles_seen(), written.attrs["windows_reused"]) == (15, 8)
    api.predict(files, REGION, tmp_path / "b", model=model)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


CHANGES = {
    "loaded": lambda maps: maps.load(),
    "halved": lambda maps: maps.assign(rain_probability=maps["rain_probability"] / 2),
    "masked": lambda maps: maps.assign(rain_mask=maps["rain_mask"].where(maps["lon"] > -1.55)),
    "cropped": lambda maps: maps.isel(lon=slice(2, 5)),
    "moved in time": lambda maps: maps.assign_coords(time=maps["time"] + np.timedelta64(3, "h")),
    "reversed": lambda maps: maps.assign(rain_probability=maps["rain_probability"].variable[::-1]),
    "without probabilities": lambda maps: maps.drop_vars("rain_probability"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_maps_are_written_as_they_are(files, model, tmp_path, change):
    maps = CHANGES[change](api.predict(files, REGION, model=model))

    api.write_maps(maps, tmp_path)
    before = stamps(tmp_path)
    again = api.write_maps(maps, tmp_path)

    rasters = maps[[name for name in maps if name.startswith("rain")]].load()
    rasters = rasters.where(rasters.to_dataarray().notnull().all("variable"))
    for name in rasters:
        np.testing.assert_allclose(api.open_maps(tmp_path)[name], rasters[name], atol=1e-6)
    assert stamps(tmp_path) == before
    assert again["interpolated_images"].sum() == 1


def test_a_folder_can_be_copied_into_another_format_and_carried_on(files, model, tmp_path):
    first = api.predict(
        files, REGION, tmp_path / "a", model=model, format="netcdf", end="2020-07-01"
    )

    copied = api.write_maps(tmp_path / "a", tmp_path / "b", format="geotiff")

    xr.testing.assert_equal(copied, first)
    assert api.predict(files, REGION, tmp_path / "b").attrs["model_digest"] == model.digest


def test_maps_with_no_value_write_nothing(files, model, tmp_path):
    maps = api.predict(files, REGION, model=model).load().isel(time=[3])

    with pytest.raises(RainmapError, match="no value in any window"):
        api.write_maps(maps, tmp_path / "maps")
    assert not (tmp_path / "maps").exists()


def test_processes_run_a_module_from_a_script_with_no_main_guard(files, tmp_path):
    script = f"""
import os, torch
from rainmap import api
from rainmap.core import workers
workers.core_count = lambda: 2
workers.Workers._threads_fall_short = lambda self: bool(self._tasks)
class Cold(torch.nn.Module):
    def forward(self, kelvin):
        open(f"pid-{{os.getpid()}}", "w").close()
        return (260 - kelvin.mean((1, 2))) / 10
model = api.custom_model(Cold(), interval="1h", margin=0)
api.predict({str(files[0].parent)!r}, {REGION!r}, "maps", model=model, start="2020-07-02")
os.unlink(f"pid-{{os.getpid()}}") if os.path.exists(f"pid-{{os.getpid()}}") else None
"""
    (tmp_path / "script.py").write_text(script)

    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)

    mean = IMAGERY[24:, 16:-15, 16:-15].coarsen(time=3).mean()
    expected = 1 / (1 + np.exp((mean - 260) / 10))
    np.testing.assert_allclose(
        api.open_maps(tmp_path / "maps")["rain_probability"], expected, atol=1e-5
    )
    assert list(tmp_path.glob("pid-*"))
