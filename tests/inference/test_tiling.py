"""However the work is cut up, the maps are the same."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from rainmap import api
from rainmap.core import workers
from rainmap.inference import mapper
from rainmap.models.model import cold_cloud
from tests.support.mapping import clouds, region_of, untrained


def probabilities(imagery, model, region=None, **options):
    region = region or region_of(imagery, *model.margin(2.78))
    return api.predict(imagery, region, model=model, **options)["rain_probability"]


@pytest.fixture(scope="module")
def odd_grid():
    """70 × 53 pixels, and what the patch adapter makes of them without the engine."""
    imagery, model = clouds(6, (70 + 31, 53 + 31)), untrained()
    with torch.inference_mode():
        logit = model.network.slide(torch.from_numpy(imagery.to_numpy())[None, :, None], 64)
    return imagery, model, logit["logit"].sigmoid().numpy()


@pytest.mark.parametrize("tile", [None, 7, 32, 53, 69, 70])
def test_any_tile_size_gives_the_patch_adapters_map(odd_grid, tile):
    imagery, model, expected = odd_grid

    found = probabilities(imagery, model, tile=tile)

    assert found.shape == (1, 70, 53)
    assert expected.std() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(before=st.integers(16, 41), after=st.integers(15, 41), tile=st.integers(9, 60))
def test_a_smaller_region_is_a_crop_of_a_larger(odd_grid, before, after, tile):
    imagery, model, expected = odd_grid

    found = probabilities(imagery, model, region_of(imagery, before, after), tile=tile)

    crop = expected[:, before - 16 : 85 - after, before - 16 : 68 - after]
    np.testing.assert_allclose(found, crop, atol=1e-5, rtol=0)


@pytest.mark.parametrize("arch", ["rainrunner-r", "cloud-stats"])
def test_other_architectures_do_not_depend_on_the_tiling(arch):
    model = untrained(arch)
    margin = model.margin(2.78).total
    imagery = clouds(12, (7 + margin, 5 + margin))

    whole, tiled = (probabilities(imagery, model, tile=tile) for tile in (None, 3))

    assert whole.notnull().all()
    np.testing.assert_allclose(tiled, whole, atol=1e-5, rtol=0)


def test_reading_in_strips_changes_neither_the_maps_nor_their_records(monkeypatch):
    imagery, model = clouds(18, (120, 40)), untrained()
    imagery[2] = np.nan
    imagery[8, :60] = np.nan  # all of some strips, but only part of the image
    imagery[13:15, 100] = np.nan
    region = region_of(imagery, 16, 15)
    whole = api.predict(imagery, region, model=model).load()

    monkeypatch.setattr(mapper, "_READ_BYTES", 4 * 6 * 9 * 20)
    strips = api.predict(imagery, region, model=model)

    assert whole["interpolated_images"].to_numpy().tolist() == [1, 0, 0]
    xr.testing.assert_allclose(strips, whole, atol=1e-5, rtol=0)


@pytest.mark.parametrize("cores", [1, 3, 16])
def test_any_number_of_cores_gives_the_same_folder(monkeypatch, tmp_path, cores):
    imagery, model = clouds(30, (40, 45), interval="1h"), untrained(minutes=60)
    region = region_of(imagery, 16, 15)
    expected = api.predict(imagery, region, model=model).load()
    monkeypatch.setattr(workers, "core_count", lambda: cores)

    found = api.predict(imagery, region, tmp_path, model=model, tile=4)

    xr.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


def test_only_a_few_days_are_under_way_however_long_the_archive(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "core_count", lambda: 2)
    imagery, model, staged = clouds(24 * 20, interval="1h"), cold_cloud(), []
    model.register_forward_pre_hook(
        lambda *_: staged.extend(
            len(list(days.iterdir())) for days in tmp_path.glob(".rainmap-*/*/days")
        )
    )

    maps = api.predict(imagery, region_of(imagery), tmp_path, model=model, format="netcdf")

    assert (maps["valid_fraction"] == 1).all()
    assert 1 <= max(staged) <= 8


def test_the_default_model_maps_a_real_storm_alike_for_any_region_and_tile(west_africa):
    storm = {"start": "2016-08-02T21:00", "end": "2016-08-02"}

    north = api.predict(west_africa / "mergir", "north-ghana", **storm)
    whole = api.predict(west_africa / "mergir", "ghana", tile=50, **storm)

    assert north["rain_mask"].sel(lon=-0.85, lat=9.4, method="nearest") == 1
    assert 0.3 < north["rain_mask"].mean() < 0.9
    crop = whole["rain_probability"].sel(lon=north["lon"], lat=north["lat"])
    np.testing.assert_allclose(crop, north["rain_probability"], atol=1e-5, rtol=0)
