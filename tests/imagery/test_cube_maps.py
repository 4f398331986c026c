"""Maps from a cube equal maps from the files."""

import datetime as dt

import numpy as np
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from tests.support.imagery import NOON, QUARTER, cf_images, random_counts, saved
from tests.support.seviri_native import CORRUPT, write_native

RULE = {"model": "cold-cloud", "window": "1h"}


def assert_same_maps(files, cube, region, **options):
    ours, theirs = (api.predict(imagery, region, **options) for imagery in (cube, files))
    assert set(np.unique(theirs["rain_mask"])) >= {0, 1}
    xr.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("grid", ["latlon", "native"])
def test_across_december_2017_with_gaps(tmp_path, grid):
    start = dt.datetime(2017, 12, 6, 7)
    for number in (0, 1, 3, 4, 5, 6, 7, 8):
        flags = {1500: CORRUPT} if number in (5, 6) else {}
        counts, slot = random_counts(number), start + number * QUARTER
        write_native(tmp_path / "raw", slot, counts, earth_model=1 + (number >= 4), flags=flags)
    api.ingest(tmp_path / "raw", "north-ghana", tmp_path / "cube.zarr")
    assert_same_maps(tmp_path / "raw", tmp_path / "cube.zarr", "north-ghana", grid=grid, **RULE)


def test_real_mergir_with_the_default_model(west_africa, tmp_path):
    files, cube = list(west_africa.glob("mergir/*201608022[123]*")), tmp_path / "cube.zarr"
    api.ingest(files, "north-ghana", cube)
    assert_same_maps(files, cube, "north-ghana")


def test_real_hrit_with_its_missing_image(real_data, tmp_path):
    files, cube = list(real_data.glob("seviri-hrit/2020-09-06/*")), tmp_path / "cube.zarr"
    api.ingest([file for file in files if "0015-" not in file.name], "north-ghana", cube)
    with pytest.raises(RainmapError, match="too many images are missing"):
        api.predict(cube, "north-ghana", **RULE).load()
    api.ingest(files, "north-ghana", cube)
    ours, theirs = (api.predict(imagery, "north-ghana", **RULE).load() for imagery in (cube, files))
    xr.testing.assert_equal(ours, theirs)
    assert (ours["interpolated_images"].values.item(), ours["valid_fraction"].item()) == (1, 1)


def test_switching_to_the_cube_maps_nothing_again(tmp_path):
    for number in range(4):
        write_native(tmp_path / "raw", NOON + number * QUARTER, random_counts(number))
    api.predict(tmp_path / "raw", "north-ghana", tmp_path / "maps", **RULE)
    api.ingest(tmp_path / "raw", "north-ghana", cube := tmp_path / "cube.zarr")
    for imagery in (cube, [cube, tmp_path / "raw"]):
        assert api.predict(imagery, "north-ghana", tmp_path / "maps").attrs["windows_reused"] == 1


def test_the_files_complete_a_map_that_a_small_cube_left_partly_empty(tmp_path):
    path, cube = saved(cf_images(2), tmp_path / "images.nc"), tmp_path / "cube.zarr"
    api.ingest(path, "-1,9.5,0,10.5", cube, margin_km=0)
    shares = [
        api.predict(imagery, "-2,9,1,11", tmp_path / "maps", **RULE)["valid_fraction"].item()
        for imagery in (cube, path)
    ]
    assert shares[0] < shares[1] == 1


def test_maps_from_a_simulated_cube_are_marked(tmp_path):
    api.ingest(cf_images(2).assign_attrs(simulated=1), "-2,9,1,11", tmp_path / "cube.zarr")
    assert "simulated" in api.predict(tmp_path / "cube.zarr", "-2,9,1,11", **RULE).title.lower()
