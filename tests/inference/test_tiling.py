"""However the work is cut up, the maps are the same."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from rainmap import api
from rainmap.inference import sizes
from rainmap.inference.schedulers import Scheduler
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
    whole = api.predict(imagery, region, model=model)

    monkeypatch.setattr(sizes, "_READ_BYTES", 4 * 6 * 9 * 20)
    strips = api.predict(imagery, region, model=model)

    assert whole["interpolated_images"].to_numpy().tolist() == [1, 0, 0]
    xr.testing.assert_allclose(strips, whole, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("workers", "job_bytes", "most"),
    [([2], 1, 4), ([4, 4, 4], 1, 14), ([16], 2**31, 1), ([16, 16], 2**29, 4), ([], 1, 1)],
)
def test_only_a_few_jobs_are_under_way_however_long_the_archive(workers, job_bytes, most):
    started = []

    def submit(graph):
        started.append(graph)
        return lambda: graph

    jobs = Scheduler(submit, lambda: workers).stream(((n, n) for n in range(100)), job_bytes)
    results, under_way = zip(*((result, len(started) - n) for n, result in jobs), strict=True)

    assert results == tuple(range(100))
    assert max(under_way) == most


def test_workers_that_join_late_are_given_work():
    workers, started = [1], []
    scheduler = Scheduler(lambda graph: started.append(graph) or (lambda: graph), lambda: workers)
    jobs = scheduler.stream(((n, n) for n in range(100)), 1)
    next(jobs)

    workers += [8] * 5
    next(jobs)

    assert len(started) > 41


def test_the_default_model_maps_a_real_storm_alike_for_any_region_and_tile(west_africa):
    storm = {"start": "2016-08-02T21:00", "end": "2016-08-02"}

    north = api.predict(west_africa / "mergir", "north-ghana", **storm)
    whole = api.predict(west_africa / "mergir", "ghana", tile=50, **storm)

    assert north["rain_mask"].sel(lon=-0.85, lat=9.4, method="nearest") == 1
    assert 0.3 < north["rain_mask"].mean() < 0.9
    crop = whole["rain_probability"].sel(lon=north["lon"], lat=north["lat"])
    np.testing.assert_allclose(crop, north["rain_probability"], atol=1e-5, rtol=0)
